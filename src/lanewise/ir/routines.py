"""Long expressions with names, such as `exp`. Each is one node until a back end writes it out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

from lanewise.core.dtypes import DType
from lanewise.ir.expr import Expr, variables, walk
from lanewise.ir.reducer import dtypes_of

_ROUTINES: dict[str, Routine] = {}


class Routine:
    """Decorates a function whose result has the type of its first argument."""

    def __init__(self, function: Callable[..., Expr], name: str = "", is_slow: bool = True) -> None:
        self.function, self.name = function, name or function.__name__.lstrip("_")
        self.is_slow = is_slow  # unless it only stands by, for the rare cases of a few plain steps
        assert self.name not in _ROUTINES, self.name
        _ROUTINES[self.name] = self

    def __call__(self, *args: Expr) -> Expr:
        return Expr("call", args[0].dtype, args, self.name)

    def only_if(self, condition: Expr, *args: Expr, otherwise: Expr) -> Expr:
        """For a rare condition, as the routine runs on a branch."""
        return Expr("call_if", args[0].dtype, (condition, otherwise, *args), self.name)


class Body(NamedTuple):
    name: str  # which tells the argument types too
    parameters: tuple[Expr, ...]
    result: Expr

    @property
    def is_long(self) -> bool:
        """If it is rare too, it is kept out of line, and takes one value at a time."""
        return len(walk([self.result])) > 100


def is_any_call(node: Expr) -> bool:
    return node.op in ("call", "call_if")


def is_call(node: Expr) -> bool:
    """Of a slow routine."""
    return is_any_call(node) and _ROUTINES[node.attr].is_slow


def is_costly(roots: Iterable[Expr]) -> bool:
    """Whether computing these takes about as long as reading them from memory would."""
    return any(map(is_call, walk(roots)))


def cost_of(roots: Iterable[Expr], stop: Iterable[Expr] = ()) -> int:
    """About the time that a vector of these takes, in that of an addition."""

    def own(node: Expr) -> int:
        if is_call(node):
            return 50
        if node.op in ("div", "sqrt"):
            return 10 if node.dtype.is_float else 60
        is_scalar_work = (
            node.op == "convert"
            and node.dtype.size == 8
            and node.dtype.is_float != node.args[0].dtype.is_float
        )
        if is_scalar_work or (node.op == "load" and node.args):
            return 10
        return int(node.op not in ("const", "scalar", "bitcast"))

    return sum(map(own, walk(roots, stop)))


def body_of(call: Expr) -> Body:
    args = call.args[2:] if call.op == "call_if" else call.args
    return _body(call.attr, dtypes_of(args))


@cache
def _body(name: str, dtypes: tuple[DType, ...]) -> Body:
    parameters = variables("parameter", dtypes)
    full_name = "_".join([name, *(dtype.name for dtype in dtypes)])
    return Body(full_name, parameters, _ROUTINES[name].function(*parameters))
