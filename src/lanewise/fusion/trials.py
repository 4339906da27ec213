"""A library says which dtype a call gives, by making it on tiny arrays. See Note [Dialects]."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple, Protocol

import numpy as np

from lanewise.core.device import Device
from lanewise.core.dtypes import DType
from lanewise.core.errors import quietly
from lanewise.core.shapes import Shape
from lanewise.core.sizes import SYMBOLS
from lanewise.graph import trees
from lanewise.graph.operators import OPERATORS
from lanewise.graph.stand_ins import NumberStandIn, StandIn
from lanewise.translation.table import NoTranslation

Settings = Sequence[Callable[[], Hashable]]

_MOST_LONG_AXES = 6
# An exponent can choose the loop, and so the dtype.
_OPERATOR_FUNCTIONS = {f for x in OPERATORS if x.name != "pow" for f in (x.function, x.in_place)}


class Examiner(Protocol):
    def example(self, shape: Shape, sample: Sample, device: Device) -> object:
        """An array of ones."""

    def verdict(self, call: Callable[..., object], examples: Sequence[object]) -> Verdict | None:
        """None if the trial says nothing."""

    def settings(self) -> Settings:
        """Each gives one more thing that a verdict depends on."""


class Sample(NamedTuple):
    """All that a trial is told of an array."""

    library: Examiner
    dtype: DType
    rank: int
    variant: bool


class Verdict(NamedTuple):
    dtype: DType
    rank: int
    variant: bool
    is_operand: bool  # the library gave back the array that it was given

    def confirm(self, result: StandIn) -> None:
        """So a builder that has missed one of the library's ways is refused."""
        if (result.element, result.ndim) != (self.dtype, self.rank):
            raise NoTranslation(f"its library would give {self.dtype} of rank {self.rank}")


def tried(
    library: Examiner,
    function: Callable[..., object],
    structure: trees.Structure | None,
    leaves: Sequence[object],
    device: Device,
) -> Verdict | None:
    """The call's leaves have a Sample for each array."""
    are_operands = function in _OPERATOR_FUNCTIONS or type(function) is np.ufunc
    given = tuple([x if type(x) is Sample else _typical(x, are_operands) for x in leaves])
    remembered: Callable[..., Verdict | None] = _remembered
    settings = tuple([ask() for ask in library.settings()])
    return remembered(library, function, structure, given, device, settings)


def _typical(leaf: object, is_operand: bool) -> tuple[type, Hashable]:
    """A number counts by its type alone, unless it is an int that may be an axis."""
    kind: type = (
        leaf.kind if isinstance(leaf, NumberStandIn) else SYMBOLS.get(type(leaf), type(leaf))
    )
    is_unknown = kind is not type(leaf) or kind in (float, complex)
    if is_unknown or (is_operand and issubclass(kind, int | np.number)):
        return kind, kind(1)
    if not isinstance(leaf, Hashable):
        raise NoTranslation(f"an argument is a {kind.__name__}")
    return kind, leaf


@lru_cache(4096)
def _remembered(
    library: Examiner,
    function: Callable[..., object],
    structure: trees.Structure | None,
    given: tuple[Sample | tuple[type, Hashable], ...],
    device: Device,
    _settings: Hashable,
) -> Verdict | None:
    def call(*examples: object) -> object:
        arrays = iter(examples)
        leaves = [next(arrays) if type(each) is Sample else each[1] for each in given]
        args, options = trees.rebuild_call(structure, leaves)
        return quietly(partial(function, *args, **options))[0]

    examples = [
        each.library.example((2 if each.rank <= _MOST_LONG_AXES else 1,) * each.rank, each, device)
        for each in given
        if type(each) is Sample
    ]
    return library.verdict(call, examples)
