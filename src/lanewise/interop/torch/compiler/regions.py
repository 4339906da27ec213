"""A region: some of a graph's ops, which run as one fused function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import fx
from torch.utils._python_dispatch import _disable_current_modes

from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError
from lanewise.core.shapes import Shape, common_order, dense_strides
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import Graph, as_tuple
from lanewise.graph.stand_ins import StandIn, stand_in_for
from lanewise.interop.torch.compiler.aten import AtenRecording, Kind
from lanewise.interop.torch.compiler.aten.table import permuted_back
from lanewise.interop.torch.compiler.steps import Slot, Step, order_of, shape_of, stretched_axes
from lanewise.interop.torch.state import mode_count
from lanewise.native.function import Function
from lanewise.ops.movement import transpose
from lanewise.ops.views import stored_if_slow
from lanewise.runtime.dispatch import connect

_MOST_NAMED = 4  # ops, in a region's name


class Output(NamedTuple):
    slot: Slot
    order: Shape  # of its axes in memory
    #: PyTorch gives its axes of one element other strides than we do. Those can choose the
    #: layout of a later result, on which a view may then rely.
    needs_strides: bool

    @classmethod
    def of(cls, slot: Slot, x: torch.Tensor) -> Output:
        shape, order = shape_of(x), order_of(x)
        strides = dense_strides(shape, 1, order)
        own = dense_strides(shape, 1, common_order(shape, [strides]))
        return cls(slot, order, own != strides)


class Recipe(NamedTuple):
    """It holds no size but those that PyTorch has fixed."""

    steps: tuple[Step, ...]
    outputs: tuple[Output, ...]
    #: For each slot, as `AtenRecording.note_stretched`.
    stretched: tuple[Shape, ...]
    #: For the slots whose values are needed again and again, the cost beyond which they are stored.
    allowances: dict[int, int]


class Region(Function):
    """Its builders run for each new template, on Sizes, so one region serves changing shapes."""

    stores_freely = True

    def __init__(self, name: str, recipe: Recipe) -> None:
        super().__init__(name)
        self._recipe, self.otherwise = recipe, partial(_in_pytorch, recipe)
        self._restrided = [x for x in enumerate(recipe.outputs) if x[1].needs_strides]

    def graph(self, args: Sequence[object]) -> Graph:
        recording = AtenRecording(next(x.device for x in args if isinstance(x, ArraySpec)))
        return recording.run(self._recorded, recording, args)

    def _recorded(self, recording: AtenRecording, args: Sequence[object]) -> Graph:
        steps, outputs, stretched, allowances = self._recipe
        values = [stand_in_for(recording, *each) for each in enumerate(args)]
        for value, axes in zip(values, stretched, strict=False):
            recording.note_stretched(value, axes)
        for number, step in enumerate(steps, len(args)):
            value = step.built(values)
            if number in allowances:
                value = stored_if_slow.call(None, value, allowances[number])
            values.append(value)
            recording.note_stretched(values[number], stretched[number])
        return recording.graph(_laid_out(values[x.slot.number], x.order) for x in outputs)

    def run(self, *args: object) -> tuple[torch.Tensor, ...]:
        if mode_count():  # AOTAutograd watches a graph's first run through one.
            with _disable_current_modes():
                return self.run(*args)
        try:
            results = as_tuple(self.call(None, *args))
        except (InvalidArgumentError, InvalidTypeError, OutOfRangeError):
            results = ()
        results = results or _in_pytorch(self._recipe, None, *args)
        for at, output in self._restrided:
            _restride(results[at], output.order)
        return results


def _in_pytorch(recipe: Recipe, _out: None, *args: object) -> tuple[torch.Tensor, ...]:
    """A region writes to no argument. So PyTorch can make a call that we refuse, as for a bad
    index, and any exception is the real one."""
    values = list(args)
    for step in recipe.steps:
        values.append(step.run(values))
    return tuple(values[output.slot.number] for output in recipe.outputs)


def _restride(x: torch.Tensor, order: Shape) -> None:
    axes = zip(x.shape, x.stride(), dense_strides(x.shape, 1, order), strict=True)
    x.as_strided_(x.shape, [wanted if extent == 1 else own for extent, own, wanted in axes])


def _laid_out(x: StandIn, order: Shape) -> StandIn:
    return permuted_back(transpose(x, order), order)


#: Equal layers share their plans.
_regions: WeakValueDictionary[str, Region] = WeakValueDictionary()


def region_for(
    inputs: Sequence[fx.Node],
    nodes: Sequence[fx.Node],
    outputs: Sequence[fx.Node],
    allowances: dict[fx.Node, int],
    kinds: dict[fx.Node, Kind],
) -> Callable[..., tuple[torch.Tensor, ...]]:
    slots = {node: Slot(number) for number, node in enumerate([*inputs, *nodes])}
    recipe = Recipe(
        tuple(Step.of(node, slots) for node in nodes),
        tuple(Output.of(slots[node], node.meta["val"]) for node in outputs),
        tuple(stretched_axes(node.meta["val"]) for node in slots),
        {slots[node].number: most for node, most in allowances.items()},
    )
    working = (x for x in nodes if kinds[x] is not Kind.VIEW and x.target is not operator.getitem)
    names = [*dict.fromkeys(node.target.overloadpacket.__name__ for node in working)]
    name = "+".join(names[-_MOST_NAMED:])
    region = _regions.setdefault(repr(recipe), connect(Region(name, recipe)))
    return lambda *args: region.run(*args)
