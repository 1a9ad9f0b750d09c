"""Evaluates formulas over columns. A result is missing wherever its inputs leave it unknown. No code is run."""

import ast
import operator
import re
import warnings
from collections.abc import Callable
from functools import reduce
from typing import Any, Protocol

import numpy as np
import pandas as pd

from fmtsa_jax.data import columns
from fmtsa_jax.errors import InputError, suggestion

_ARITHMETIC = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide,
}  # fmt: skip
_COMPARISONS = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt,
    ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "mean": lambda values: np.nanmean(values, 0),
    "sum": lambda values: values.sum(0),
    "min": lambda values: values.min(0),
    "max": lambda values: values.max(0),
}
_OF_ONE: dict[str, Callable[[np.ndarray], np.ndarray]] = {"abs": np.abs, "log": np.log, "exp": np.exp, "sqrt": np.sqrt}
_TOKENS = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`|([&|~^])""")
_SYMBOLS = {"&": " and ", "|": " or ", "~": " not ", "^": "**"}


class Table(Protocol):
    def column(self, name: str) -> pd.Series: ...

    def labels(self, name: str) -> pd.Series: ...

    def numbers(self, name: str, allowed: tuple[float, ...] = ()) -> np.ndarray: ...


def evaluate(formula: str, table: Table) -> Any:
    quoted: list[str] = []

    def translate(token: re.Match[str]) -> str:
        if token[2] is None:
            return token[1] or _SYMBOLS[token[3]]
        quoted.append(token[2])
        return f" _quoted_{len(quoted) - 1} "

    try:
        tree = ast.parse(_TOKENS.sub(translate, formula).strip(), mode="eval")
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            values = _Evaluator(table, quoted, tree).number(tree.body)
    except (SyntaxError, RecursionError, OverflowError, MemoryError) as error:
        raise InputError(
            f"Cannot read the formula {formula!r}. Use arithmetic, comparisons, in, and, or, not and the functions "
            f"{', '.join([*_FUNCTIONS, *_OF_ONE])}, missing; put names with spaces or dots in `backticks`."
        ) from error
    return np.where(np.isfinite(values), values, np.nan)


class _Evaluator:
    """Truth is 1, 0 or NaN."""

    def __init__(self, table: Table, quoted: list[str], tree: ast.AST) -> None:
        self.table, self.quoted = table, quoted
        # A formula that mentions 99 knows that the value occurs.
        constants = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        self.mentioned = tuple(
            sign * float(value) for value in constants if isinstance(value, int | float) for sign in (1, -1)
        )

    def number(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as value):
                return np.float64(value)
            case ast.Name():
                return self.table.numbers(self._name(node), self.mentioned)
            case ast.UnaryOp(op=ast.Not()):
                return 1 - np.sign(abs(self.number(node.operand)))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return self.number(node.operand) * (-1 if isinstance(node.op, ast.USub) else 1)
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return _ARITHMETIC[type(node.op)](self.number(node.left), self.number(node.right))
            case ast.BoolOp():
                return _combine(list(map(self.number, node.values)), decisive=isinstance(node.op, ast.Or))
            case ast.Compare():
                return _combine(
                    list(map(self._compare, [node.left, *node.comparators], node.ops, node.comparators)), False
                )
            case ast.Call(func=ast.Name(id="missing"), args=[ast.Name() as name], keywords=[]):
                return self.table.column(self._name(name)).isna().to_numpy(float)
            case ast.Call(func=ast.Name(id=function), args=[argument], keywords=[]) if function in _OF_ONE:
                return _OF_ONE[function](self.number(argument))
            case ast.Call(func=ast.Name(id=function), args=[_, _, *_], keywords=[]) if function in _FUNCTIONS:
                return _FUNCTIONS[function](np.stack(np.broadcast_arrays(*map(self.number, node.args))))
        raise SyntaxError

    def _compare(self, left: ast.expr, how: ast.cmpop, right: ast.expr) -> Any:
        match left, how, right:
            case _, ast.In() | ast.NotIn(), ast.List(elts=[_, *_] as options) | ast.Tuple(elts=[_, *_] as options):
                among = _combine([self._compare(left, ast.Eq(), option) for option in options], decisive=True)
                return among if isinstance(how, ast.In) else 1 - among
            case ast.Constant(value=str(option)), ast.In() | ast.NotIn(), ast.Name() as name:
                codes, lists = pd.factorize(column := self.table.labels(self._name(name)))
                if columns.is_numeric(column) and (lists % 1 != 0).any():
                    raise InputError(
                        f"{column.name!r} was read as decimal numbers. If its commas part ticked options, pass "
                        "decimal='.'."
                    )
                ticked = [
                    columns.fold(option) in map(columns.fold, re.split("[,;]", re.sub(r"\.0$", "", str(one))))
                    for one in lists
                ]
                return np.append(np.array(ticked, bool) == isinstance(how, ast.In), np.nan)[codes]
            case ast.Name() as name, _, ast.Constant(value=str(text)) if type(how) in _COMPARISONS:
                return self._compare_text(self.table.labels(self._name(name)), how, text)
            case _ if type(how) in _COMPARISONS:
                one, other = self.number(left), self.number(right)
                return np.where(np.isnan(one) | np.isnan(other), np.nan, _COMPARISONS[type(how)](one, other))
        raise SyntaxError

    def _compare_text(self, column: pd.Series, how: ast.cmpop, text: str) -> np.ndarray:
        if pd.api.types.is_datetime64_any_dtype(column) and re.fullmatch(r"\d{4}-\d\d-\d\d.*", text):
            return np.where(column.isna(), np.nan, _COMPARISONS[type(how)](column.astype("str").str[: len(text)], text))
        codes, levels = pd.factorize(column)
        matches = np.array([columns.fold(level) == columns.fold(text) for level in levels])
        if not isinstance(how, ast.Eq | ast.NotEq):
            raise InputError(f"{column.name!r} can only be equal or unequal to the text {text!r}.")
        if not matches.any():
            raise InputError(f"{column.name!r} is never {text!r}. {suggestion(text, levels[:1000])}")
        return np.append(matches == isinstance(how, ast.Eq), np.nan)[codes]

    def _name(self, node: ast.Name) -> str:
        return {f"_quoted_{number}": name for number, name in enumerate(self.quoted)}.get(node.id, node.id)


def _combine(truths: list[Any], decisive: bool) -> Any:
    """`or` if `decisive` is true, else `and`. One decisive operand settles the result even if others are unknown."""
    unknown = reduce(np.logical_or, map(np.isnan, truths))
    settled = reduce(np.logical_or, (abs(truth) > 0 if decisive else truth == 0 for truth in truths))
    return np.where(settled, float(decisive), np.where(unknown, np.nan, float(not decisive)))
