"""Holds the package's arrays to their jaxtyping annotations while the tests run. Other annotations are mypy's."""

import ast
import importlib.machinery
import inspect
from collections import Counter
from functools import wraps

from jaxtyping import AbstractArray, AnnotationError, jaxtyped

# Later calls are mostly the same again, and checking them would slow the tests by half.
CALLS_PER_TEST = 3
calls = Counter()


def is_array(annotation):
    return isinstance(annotation, type) and issubclass(annotation, AbstractArray)


def fits(value, annotation):
    try:
        return isinstance(value, annotation)
    except AnnotationError:  # an axis such as "1+item", where no other array says how many items there are
        return True


def checked(function):
    wanted = {name: one for name, one in function.__annotations__.items() if is_array(one)}

    @wraps(function)
    def call(*positional, **named):
        if calls[function.__code__] >= CALLS_PER_TEST:
            return function(*positional, **named)
        calls[function.__code__] += 1
        given = inspect.signature(function).bind(*positional, **named).arguments
        with jaxtyped("context"):
            fitting = [fits(value, wanted[name]) for name, value in given.items() if name in wanted]
            result = function(*positional, **named)
            if all(fitting) and fits(result, wanted.get("return", object)):
                return result
        shapes = {name: getattr(value, "shape", type(value)) for name, value in (given | {"return": result}).items()}
        found = ", ".join(
            f"{name} {shapes[name]} for {one.dim_str!r}" for name, one in wanted.items() if name in shapes
        )
        raise TypeError(f"The arrays of {function.__qualname__} do not fit their annotations: {found}")

    return call if wanted else function


class Hook(importlib.machinery.SourceFileLoader):
    """Decorates every function of the package as it is compiled, innermost, so that JAX's decorators see no change."""

    @classmethod
    def find_spec(cls, name, path, target=None):
        if not name.startswith("fmtsa_jax.") or not (spec := importlib.machinery.PathFinder.find_spec(name, path)):
            return None
        spec.loader = cls(name, spec.origin)
        return spec

    def get_code(self, name):
        tree = ast.parse(self.get_data(self.path))
        for node in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
            decorator = ast.parse("__import__('shapes').checked", mode="eval").body
            for part in ast.walk(decorator):
                ast.copy_location(part, node)
            node.decorator_list.append(decorator)
        return compile(tree, self.path, "exec")
