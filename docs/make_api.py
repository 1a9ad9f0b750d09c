"""Writes api.md from the public names' signatures and docstrings. Usage: python docs/make_api.py"""

import ast
import dataclasses
import inspect
import itertools
import re
import textwrap
from pathlib import Path

import fmtsa_jax as fm

# In a class, what comes after this comment is not public.
END = "    # What follows serves"
INHERITED = ("SeriesModel", "TwoLevel", "PanelModel", "MultilevelFit", "CausalQueries", "OutcomeTables")


def tree(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing).split(END)[0])).body[0]


def call(node):
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return re.sub(r"^(self|cls)(, /)?(, )?", "", ast.unparse(node.args))


def fields(thing):
    own = sorted(dataclasses.fields(thing), key=lambda one: one.kw_only) if dataclasses.is_dataclass(thing) else []
    for before, one in itertools.pairwise([None, *own]):
        yield from ["*"] * (one.kw_only and not (before and before.kw_only))
        default = {} if one.default_factory is dict else one.default
        yield one.name + f"={default!r}" * (default is not dataclasses.MISSING)


def words(node):
    text = re.sub(r"\n {8}", " ", (ast.get_docstring(node) or "").replace("Args:\n", "").replace("Attributes:\n", ""))
    return re.sub(r"^ {4}([\w, ]+):", r"- `\1`:", text, flags=re.MULTILINE)


def entry(name, thing):
    node = tree(thing)
    if isinstance(node, ast.FunctionDef):
        return [f"### `{name}({call(node)})`", words(node)]
    bodies = [tree(base) for base in thing.__mro__ if base is thing or base.__name__ in INHERITED]
    methods = {line.name: line for body in reversed(bodies) for line in body.body if isinstance(line, ast.FunctionDef)}
    made_by_users = hasattr(thing, "fit") or name in ("fm.Design", "fm.Study", "fm.Parameter")
    arguments = call(methods["__init__"]) if "__init__" in methods else ", ".join(fields(thing)) * made_by_users
    lines = [f"### `{name}{f'({arguments})' * bool(arguments)}`", words(node)]
    for method in (one for own, one in methods.items() if not own.startswith("_")):
        is_property = any("property" in ast.unparse(one) for one in method.decorator_list)
        lines.append(f"**`.{method.name}{f'({call(method)})' * (not is_property)}`** {words(method)}".strip())
    return lines


def page():
    lines = [
        "# API reference",
        "Written from the docstrings by `docs/make_api.py`. The [engine](engine.md) has its own page.",
    ]
    names = {f"fm.{name}": getattr(fm, name) for name in fm.__all__ if name not in ("engine", "plot")}
    names |= {f"fm.plot.{name}": getattr(fm.plot, name) for name in fm.plot.__all__}
    for layer in (
        "data",
        "models",
        "results",
        "networks",
        "studies",
        "plot",
        "reporting",
        "storage",
        "estimation",
        "errors",
    ):
        lines.append(f"## {layer.capitalize()}")
        for name in sorted(name for name, thing in names.items() if thing.__module__.split(".")[1] == layer):
            lines += entry(name, names[name])
    return "\n\n".join(filter(None, lines)) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
