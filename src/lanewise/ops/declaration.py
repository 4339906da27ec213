"""How an op is declared.

The annotations on its *rule* say what each argument is, and the rule's defaults are examples for
the registry. The decorated function is what users call.

    def _flip(x: Array, axis: Annotated[object, option(as_axes)] = None) -> Value: ...

    @declare(_flip, gradient=_flip_gradient)
    def flip(x: A | Data, axis: AxesLike = None, *, out: A | Data | None = None) -> A:
        return OPS["flip"].call(out, x, axis)

An op that has the name of one of Paddle's also takes Paddle's `name=`, and ignores it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Annotated, Any, Protocol, TypeVar, get_args

from lanewise.core.dtypes import as_dtype
from lanewise.core.errors import Error, absolve
from lanewise.core.shapes import as_axis
from lanewise.graph.graph import as_result
from lanewise.graph.op import Op, Parameter, Role
from lanewise.graph.stand_ins import StandIn, graph_of
from lanewise.lower import values
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops.types import Binary, Unary
from lanewise.runtime.compilers import opaque
from lanewise.runtime.dispatch import define

Gradients = tuple[StandIn | None, ...]
Gradient = Callable[..., Gradients]
Public = TypeVar("Public", bound=Callable[..., object])

#: The functions that users call on arrays, by name.
FUNCTIONS: dict[str, Callable[..., object]] = {}


class Declarer(Protocol):
    def __call__(self, function: Public, /) -> Public: ...


def option(for_kernel: Callable[[Any, int], object] | None = None) -> Parameter:
    return Parameter(Role.OPTION, for_kernel=for_kernel)


def _numpy_dtype(dtype: object, _rank: int) -> object:
    return None if dtype is None else as_dtype(dtype).numpy


Array = Annotated[Value, Parameter(Role.ARRAY)]
OptionalArray = Annotated[Value | None, Parameter(Role.ARRAY, optional=True)]
Mask = Annotated[Value | None, Parameter(Role.ARRAY, optional=True)]  # a reduction's `where`
Index = Annotated[Value, Parameter(Role.ARRAY, is_index=True)]
Hint = Annotated[Value | None, Parameter(Role.HINT)]
Operand = Annotated[values.Operand, Parameter(Role.OPERAND)]
OptionalOperand = Annotated[values.Operand | None, Parameter(Role.OPERAND, optional=True)]
Traced = Annotated[StandIn, Parameter(Role.ARRAY)]  # an array, in a composition
TracedIndex = Annotated[StandIn, Parameter(Role.ARRAY, is_index=True)]
OptionalTraced = Annotated[StandIn | None, Parameter(Role.ARRAY, optional=True)]
# These are as the caller gave them, and the rule must check them.
Number = Annotated[object, Parameter(Role.NUMBER)]
Ints = Annotated[object, Parameter(Role.SIZE)]
Option = Annotated[object, option()]
Flag = Annotated[object, Parameter(Role.OPTION, is_private=True)]
Axis = Annotated[object, option(as_axis)]
Dtype = Annotated[object, option(_numpy_dtype)]


def public(function: Public) -> Public:
    """Marks a function that users call on arrays, and whose result follows from its arguments."""
    FUNCTIONS[function.__name__] = function
    return opaque(function)


def is_public(function: object) -> bool:
    return type(function) is FunctionType and FUNCTIONS.get(function.__name__) is function


def declare(rule: Callable[..., object], gradient: Gradient | None = None) -> Declarer:
    """Make an op with the decorated function's name."""

    def decorate(function: Public) -> Public:
        define(Op(function.__name__, rule, _parameters_of(rule), gradient))
        return public(function)

    return decorate


def compose(composition: Callable[..., object], gradient: Gradient | None = None) -> Declarer:
    """As `declare`, for an op that is other ops. Theirs are its gradient, unless it has its own."""

    def decorate(function: Public) -> Public:
        composed(function.__name__, composition, gradient)
        return public(function)

    return decorate


def composed(
    name: str, composition: Callable[..., object], gradient: Gradient | None, part_of: str = ""
) -> Op:
    rule, parameters = partial(run_composition, composition), _parameters_of(composition)
    return define(Op(name, rule, parameters, gradient, bool(part_of), part_of, False, composition))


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
) -> Callable[[Callable[..., object]], Op]:
    """Make the decorated rule into an op that only other ops use."""
    return lambda rule: define(
        Op(name, rule, _parameters_of(rule), gradient, True, part_of, as_view=as_view)
    )


def unary(
    name: str, like: Callable[..., object], rule: Callable[..., Value], gradient: Gradient | None
) -> Unary:
    """An op of one operand, and its function, which takes the place of the function `like`."""
    op = define(Op(name, rule, (Parameter(Role.OPERAND, "x"),), gradient))

    def function(x: Any, *, out: Any = None, name: str | None = None) -> Any:
        return op.call(out, x)

    return _in_place_of(like, function)


def binary(
    name: str, like: Callable[..., object], rule: Callable[..., Value], gradient: Gradient | None
) -> Binary:
    operands = Parameter(Role.OPERAND, "x"), Parameter(Role.OPERAND, "y")
    op = define(Op(name, rule, operands, gradient))

    def function(x: Any, y: Any, *, out: Any = None, name: str | None = None) -> Any:
        return op.call(out, x, y)

    return _in_place_of(like, function)


def _in_place_of(like: Callable[..., object], function: Public) -> Public:
    for name in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(function, name, getattr(like, name))
    return public(function)


def _parameters_of(rule: Callable[..., object]) -> tuple[Parameter, ...]:
    parameters = []
    for each in inspect.signature(rule, eval_str=True).parameters.values():
        example = None if each.default is each.empty else each.default
        parameters.append(replace(get_args(each.annotation)[1], name=each.name, example=example))
    return tuple(parameters)
