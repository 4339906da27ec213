"""The shapes and dtypes of an op's results, found by running its rule and keeping nothing."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import starmap
from typing import Any, TypeVar, cast

from lanewise.core.device import CPU
from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape
from lanewise.core.sizes import Size
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_tuple
from lanewise.graph.op import Op
from lanewise.graph.stand_ins import NumberStandIn, StandIn
from lanewise.ir.expr import Buffer
from lanewise.lower.lowering import Lowering

Answer = TypeVar("Answer")

_PLAIN = int, float, str, type(None), type(...), DType, Op


def infer(op: Op, args: Sequence[object]) -> tuple[list[Shape], list[DType]]:
    """Each array is an ArraySpec or a stand-in. Raises as the op would."""
    scratch = Lowering(CPU)

    def lowered(position: int, arg: object) -> object:
        if isinstance(arg, StandIn):
            arg = ArraySpec(arg._shape, (), arg.element, CPU)
        if isinstance(arg, ArraySpec):  # with no strides to compare, and so to guard
            return scratch.input(arg._replace(strides=(0,) * len(arg.shape)), Buffer())
        if isinstance(arg, NumberStandIn | float | complex) and op.parameter(position).takes_floats:
            kind = complex if isinstance(arg, complex) else float
            return scratch.host.argument(0, arg.kind if isinstance(arg, NumberStandIn) else kind)
        return arg

    given = list(starmap(lowered, enumerate(args)))
    results = as_tuple(scratch.apply(op, given))
    return [each.shape for each in results], [each.element for each in results]


class Memo:
    """A long formula repeats a few steps. For one set of Sizes, their guards are made only once."""

    def __init__(self) -> None:
        self._answers: dict[Hashable, Any] = {}

    def __call__(self, function: Callable[..., Answer], *args: object) -> Answer:
        key = function, *map(_key_of, args)
        if key not in self._answers:
            self._answers[key] = function(*args)
        return cast(Answer, self._answers[key])


def _key_of(arg: object) -> Hashable:
    """What it cannot look into gets a key that is never met again. A Size lives as long as its
    Sizes, so its address stays its own. The sign of a zero changes no shape."""
    if isinstance(arg, Size):
        return Size, id(arg)
    if isinstance(arg, _PLAIN):
        return cast(Hashable, (type(arg), arg))
    if isinstance(arg, StandIn):
        return arg.element, *map(_key_of, arg._shape)
    if isinstance(arg, slice):
        return slice, *map(_key_of, (arg.start, arg.stop, arg.step))
    if isinstance(arg, tuple | list):
        return type(arg), *map(_key_of, arg)
    return arg.kind if isinstance(arg, NumberStandIn) else object()
