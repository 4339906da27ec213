"""A node of PyTorch's graph as plain data, and whether our ops can do what it does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, cast

import torch
from torch import fx
from torch.fx.experimental.symbolic_shapes import optimization_hint

from lanewise.core.device import CPU
from lanewise.core.dtypes import DType, as_dtype
from lanewise.core.errors import Error
from lanewise.core.shapes import Shape, dense_strides
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_tuple
from lanewise.graph.stand_ins import FloatsNeeded, StandIn, stand_in_for
from lanewise.interop.torch.compiler.aten.table import (
    AtenRecording,
    Kind,
    Record,
    called,
    held,
    record_for,
)

_DTYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}
#: What these say shows in the result that PyTorch expects.
_OF_THE_RESULT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_UNKNOWN_SIZE = 4099  # for a size that depends on values
_ITEM = Record(lambda _, results, number: results[number], Kind.VIEW)


class Slot(NamedTuple):
    """Names an input of a region, or the result of one of its steps."""

    number: int


class Step(NamedTuple):
    target: Callable[..., object]
    args: tuple[object, ...]  # with a Slot for each node
    options: dict[str, object]
    dtypes: tuple[DType | None, ...]  # None for a result that nothing uses

    @classmethod
    def of(cls, node: fx.Node, slots: dict[fx.Node, Slot]) -> Step:
        args, options = fx.map_arg((node.args, node.kwargs), slots.__getitem__)
        dtypes = tuple(None if x is None else as_dtype(x.dtype) for x in used_results(node))
        return cls(node.target, args, dict(options), dtypes)

    def arguments(self, values: Sequence[object]) -> tuple[list[Any], dict[str, Any]]:
        def value_of(arg: object) -> object:
            if isinstance(arg, Slot):
                return values[arg.number]
            return [value_of(item) for item in arg] if isinstance(arg, list | tuple) else arg

        options = {name: value_of(arg) for name, arg in self.options.items()}
        return [value_of(arg) for arg in self.args], options

    def run(self, values: Sequence[object]) -> object:
        """In PyTorch."""
        args, options = self.arguments(values)
        return self.target(*args, **options)

    def built(self, values: Sequence[object]) -> object:
        """As our ops, on stand-ins."""
        record = cast(Record, _record_for(self.target))
        args, options = _with_defaults(self.target, *self.arguments(values))
        results = called(record.build, next(filter(None, self.dtypes)), *args, **options)
        if isinstance(results, StandIn):
            return _in_dtype(results, self.dtypes[0])
        return tuple(map(_in_dtype, results, self.dtypes))


def _in_dtype(x: StandIn, dtype: DType | None) -> StandIn:
    return x if dtype is None else held(x, dtype)


def _record_for(target: object) -> Record | None:
    return _ITEM if target is operator.getitem else record_for(target)


def _with_defaults(
    target: Any, args: list[object], options: dict[str, object]
) -> tuple[list[object], dict[str, object]]:
    """A graph leaves out the arguments that have their defaults."""
    if target is operator.getitem:
        return args, options
    args, named = list(args), {}
    for each in target._schema.arguments[len(args) :]:
        value = options.get(each.name, each.default_value)
        if not each.kwarg_only:
            args.append(value)
        elif each.name not in _OF_THE_RESULT:
            named[each.name] = value
    return args, named


def hint(size: int) -> int:
    """The example's value, with no guard."""
    return int(optimization_hint(size, fallback=_UNKNOWN_SIZE))


def shape_of(x: torch.Tensor) -> Shape:
    return tuple(map(hint, x.shape))


def order_of(x: torch.Tensor) -> Shape:
    """Its axes from the slowest to the fastest, such that dense strides are its own."""
    shape, steps = shape_of(x), tuple(map(hint, x.stride()))
    return tuple(sorted(range(x.ndim), key=lambda axis: (-steps[axis], shape[axis] <= 1)))


def stretched_axes(x: object) -> Shape:
    if not isinstance(x, torch.Tensor):
        return ()
    return tuple(axis for axis, step in enumerate(x.stride()) if type(step) is int and not step)


def used_results(node: fx.Node) -> list[Any]:
    """PyTorch's examples of them, with None for the others."""
    example = node.meta.get("val")
    if not isinstance(example, list | tuple):
        return [example]
    used = {user.args[1] for user in node.users if user.target is operator.getitem}
    return [each if number in used else None for number, each in enumerate(example)]


def is_dense(x: torch.Tensor) -> bool:
    shape = shape_of(x)
    pairs = zip(shape, x.stride(), dense_strides(shape, 1, order_of(x)), strict=True)
    fits = all(extent == 1 or hint(step) == wanted for extent, step, wanted in pairs)
    return (fits or 0 in shape) and hint(x.storage_offset()) == 0


def _is_plain(x: object) -> bool:
    return (
        isinstance(x, torch.Tensor)
        and x.dtype in _DTYPES
        and x.layout is torch.strided
        and not (x.is_nested or x.is_neg())
        and (x.is_cpu or (x.is_cuda and not torch.version.hip))
    )


def kinds_of(nodes: Iterable[fx.Node]) -> dict[fx.Node, Kind]:
    """Of the nodes that we can run. An item of several results has the kind of their node."""
    kinds: dict[fx.Node, Kind] = {}
    tried: dict[str, bool] = {}  # a model's layers repeat one another
    for node in nodes:
        if node.target is operator.getitem:
            if node.args[0] in kinds:
                kinds[node] = kinds[node.args[0]]
        elif (record := record_for(node.target)) and _is_served(node, record, tried):
            kinds[node] = record.kind
    return kinds


def _is_served(node: fx.Node, record: Record, tried: dict[str, bool]) -> bool:
    inputs = [each.meta.get("val") for each in node.all_input_nodes]
    results = [each for each in used_results(node) if each is not None]
    tensors = [*results, *(x for x in inputs if not isinstance(x, torch.SymInt | torch.SymFloat))]
    if not (results and all(map(_is_plain, tensors))) or node.kwargs.get("pin_memory"):
        return False
    if len({each.device for each in tensors}) > 1:
        return False
    if record.kind is not Kind.VIEW and not all(map(is_dense, results)):
        return False
    step = Step.of(node, {each: Slot(at) for at, each in enumerate(node.all_input_nodes)})
    shapes = [None if each is None else shape_of(each) for each in used_results(node)]
    trial = step, [*map(_example, inputs)], [*map(stretched_axes, inputs)], shapes
    if (key := repr(trial)) not in tried:
        tried[key] = _gives(*trial)
    return tried[key]


def _example(x: Any) -> object:
    if isinstance(x, torch.Tensor):
        return ArraySpec(shape_of(x), (), as_dtype(x.dtype), CPU)
    return hint(x) if isinstance(x, torch.SymInt) else 1.0


def _gives(
    step: Step,
    inputs: Sequence[object],
    stretched: Sequence[Shape],
    shapes: Sequence[Shape | None],
) -> bool:
    """Whether the builder takes these arguments, and gives the shapes that PyTorch expects."""
    recording = AtenRecording(CPU)
    values = [stand_in_for(recording, *each) for each in enumerate(inputs)]
    for each in zip(values, stretched, strict=True):
        recording.note_stretched(*each)
    try:
        results = as_tuple(recording.run(step.built, values))
    except (Error, FloatsNeeded):
        return False
    given = [getattr(each, "shape", None) for each in results]
    pairs = zip_longest(given, shapes)
    return all(wanted is None or own == wanted for own, wanted in pairs)
