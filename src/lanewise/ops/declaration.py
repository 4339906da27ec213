"""How an op is declared.

The annotations on its *rule*, from `ops.roles`, say what each argument is, and the rule's defaults
are examples for the registry. The decorated function is what users call.

    def _flip(x: Array, axis: Annotated[object, option(as_axes)] = None) -> Value: ...

    @declare(_flip, gradient=_flip_gradient)
    def flip(x: A | Data, axis: AxesLike = None, *, out: A | Data | None = None) -> A:
        return OPS["flip"].call(out, x, axis)

Keywords give the op's other `Facts`, such as the unit of its result.

An op that has the name of one of Paddle's also takes Paddle's `name=`, and ignores it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Protocol, TypedDict, TypeVar, Unpack, get_args

from lanewise.core.errors import Error, absolve
from lanewise.graph.graph import as_result
from lanewise.graph.op import Op, Parameter
from lanewise.graph.stand_ins import StandIn, graph_of
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.marks.units import UnitRule
from lanewise.ops.roles import OWN_UNIT
from lanewise.ops.types import A, Binary, Data, Unary
from lanewise.runtime.compilers import opaque
from lanewise.runtime.dispatch import define

Gradients = tuple[StandIn | None, ...]
Gradient = Callable[..., Gradients]
Public = TypeVar("Public", bound=Callable[..., object])

#: The functions that users call on arrays, by name.
FUNCTIONS: dict[str, Callable[..., object]] = {}


class Facts(TypedDict, total=False):
    """See the fields of `Op`."""

    unit: UnitRule | None
    starts_afresh: bool
    picks_by_index: bool
    is_elementwise: bool
    takes_complex: bool


class Declarer(Protocol):
    def __call__(self, function: Public, /) -> Public: ...


def public(function: Public) -> Public:
    """Marks a function that users call on arrays, and whose result follows from its arguments."""
    FUNCTIONS[function.__name__] = function
    return opaque(function)


def is_public(function: object) -> bool:
    return type(function) is FunctionType and FUNCTIONS.get(function.__name__) is function


def declare(
    rule: Callable[..., object], gradient: Gradient | None = None, **facts: Unpack[Facts]
) -> Declarer:
    """Make an op with the decorated function's name."""

    def decorate(function: Public) -> Public:
        define(Op(function.__name__, rule, _parameters_of(rule), gradient, **facts))
        return public(function)

    return decorate


def compose(
    composition: Callable[..., object], gradient: Gradient | None = None, **facts: Unpack[Facts]
) -> Declarer:
    """As `declare`, for an op that is other ops. Theirs are its gradient, unless it has its own."""

    def decorate(function: Public) -> Public:
        composed(function.__name__, composition, gradient, **facts)
        return public(function)

    return decorate


def composed(
    name: str,
    composition: Callable[..., object],
    gradient: Gradient | None,
    part_of: str = "",
    **facts: Unpack[Facts],
) -> Op:
    rule, parameters = partial(run_composition, composition), _parameters_of(composition)
    op = Op(name, rule, parameters, gradient, bool(part_of), part_of, False, composition, **facts)
    return define(op)


def run_composition(composition: Callable[..., object], *args: object) -> Value:
    """In a rule, run the rules of other ops."""
    try:
        graph = graph_of(composition, args)
    except Error as error:
        absolve(error)  # so that the running op is named, and not its step
        raise
    result: Value = as_result(graph.evaluate(args, lowering().step))
    return result


def private(
    name: str,
    gradient: Gradient | None = None,
    part_of: str = "",
    as_view: Callable[..., object] | None = None,
    **facts: Unpack[Facts],
) -> Callable[[Callable[..., object]], Op]:
    """Make the decorated rule into an op that only other ops use."""
    return lambda rule: define(
        Op(name, rule, _parameters_of(rule), gradient, True, part_of, as_view=as_view, **facts)
    )


def unary(op: Op, like: Callable[..., object]) -> Unary:
    """Define an op of one operand, and give its function, which takes the place of `like`."""

    def function(x: A | Data, *, out: A | Data | None = None, name: str | None = None) -> A:
        return op.call(out, x)

    return _in_place_of(like, function, op)


def binary(op: Op, like: Callable[..., object]) -> Binary:
    def function(
        x: A | Data, y: A | Data, *, out: A | Data | None = None, name: str | None = None
    ) -> A:
        return op.call(out, x, y)

    return _in_place_of(like, function, op)


def _in_place_of(like: Callable[..., object], function: Public, op: Op) -> Public:
    op.is_elementwise = True
    define(op)
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(function, name, getattr(like, name))
    return public(function)


def _parameters_of(rule: Callable[..., object]) -> tuple[Parameter, ...]:
    parameters = []
    for each in inspect.signature(rule, eval_str=True).parameters.values():
        example = None if each.default is each.empty else each.default
        _, parameter, *notes = get_args(each.annotation)
        own_unit = parameter.has_own_unit or OWN_UNIT in notes
        parameters.append(
            replace(parameter, name=each.name, example=example, has_own_unit=own_unit)
        )
    return tuple(parameters)
