"""How an ATen op is declared, and what its builders share.

A builder gets the dtype of PyTorch's result, and then the op's arguments, with a stand-in for each
tensor. So PyTorch itself has done the promotion. The caller casts the results and lays them out. A
builder that raises `NoTranslation`, or any error of ours, leaves that call to PyTorch.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar, cast

import torch

from lanewise.core.device import Device
from lanewise.core.dtypes import FLOAT32, DType
from lanewise.core.shapes import Shape
from lanewise.graph.graph import Ref
from lanewise.graph.stand_ins import Recording, StandIn
from lanewise.ops import elementwise
from lanewise.ops.views import filled
from lanewise.translation.table import NoTranslation

Builder = TypeVar("Builder", bound=Callable[..., object])
Operand = StandIn | float


class Kind(Enum):
    VIEW = auto()  # in PyTorch too, so it is never stored
    MAP = auto()  # each element comes from a few others, so it fuses into whatever reads it
    PASS = auto()  # a reduction, scatter, scan or sort


class Record(NamedTuple):
    build: Callable[..., Any]
    kind: Kind


#: By the name of an op, which stands for its other overloads, or of one overload.
TABLE: dict[str, Record] = {}


def record_for(target: object) -> Record | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    name = str(target).removeprefix("aten.")
    return TABLE.get(name) or TABLE.get(name.rpartition(".")[0])


def builds(names: str, kind: Kind = Kind.MAP) -> Callable[[Builder], Builder]:
    def declare(build: Builder) -> Builder:
        TABLE.update(dict.fromkeys(names.split(), Record(build, kind)))
        return build

    return declare


def called(build: Callable[..., Any], *args: object, **options: object) -> Any:
    try:
        inspect.signature(build).bind(*args, **options)
    except TypeError:
        raise NoTranslation("it is another overload") from None
    return build(*args, **options)


def computes(names: str, kind: Kind = Kind.MAP) -> Callable[[Builder], Builder]:
    """For a formula whose tensors all come in the type in which PyTorch works out its result."""

    def declare(formula: Builder) -> Builder:
        def build(dtype: DType, *args: object, **options: object) -> object:
            return called(formula, *(widened(arg, dtype) for arg in args), **options)

        TABLE.update(dict.fromkeys(names.split(), Record(build, kind)))
        return formula

    return declare


class AtenRecording(Recording):
    def __init__(self, device: Device) -> None:
        super().__init__(device, symbolic=True)
        self._stretched: dict[Ref, Shape] = {}
        #: The sums that a builder has known without adding, by the value and the axis.
        self.totals: dict[tuple[Ref, int], StandIn] = {}

    def note_stretched(self, x: object, axes: Shape) -> None:
        """PyTorch's stride is 0 along these axes."""
        if axes and isinstance(x, StandIn):
            self._stretched[x.ref] = axes


def is_the_same_along(x: StandIn, axis: int) -> bool:
    return axis in recording_for(x)._stretched.get(x.ref, ()) or x.shape[axis] == 1


def recording_for(x: StandIn) -> AtenRecording:
    return cast(AtenRecording, x.recording)


def working(dtype: DType) -> DType:
    return FLOAT32 if dtype.is_half else dtype


def held(x: Operand, dtype: DType) -> StandIn:
    if not isinstance(x, StandIn):
        return filled((), x, dtype)
    return x if x.element is dtype else elementwise.cast(x, dtype)


def widened(x: Any, dtype: DType) -> Any:
    """A tensor is rounded to the op's dtype first, but a number is not."""
    return held(held(x, dtype), working(dtype)) if isinstance(x, StandIn) else x


def permuted_back(x: StandIn, order: Shape) -> StandIn:
    return x._permuted(tuple(map(order.index, range(x.ndim))))


def only_if(condition: object) -> None:
    if not condition:
        raise NoTranslation("PyTorch must make this call")
