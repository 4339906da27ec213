"""An op that is called on stand-ins adds a node to their recording, and computes nothing."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

from lanewise.arrays import tensor
from lanewise.arrays.adapters import ADAPTERS
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU
from lanewise.core.dtypes import UNSIGNED
from lanewise.core.errors import TracingError
from lanewise.core.sizes import Sizes
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import Ref
from lanewise.graph.op import Op, Role
from lanewise.graph.stand_ins import (
    Recording,
    StandIn,
    Unknown,
    computed_on_host,
    current_recording,
    recording_of,
)
from lanewise.lower.inference import infer
from lanewise.marks.labelled import has_marks, holds_a_table, marks_of, with_marks
from lanewise.native.function import pinned
from lanewise.runtime.arguments import device_of
from lanewise.runtime.call import symbolic
from lanewise.runtime.plans import Plan
from lanewise.system.host_memory import Array
from lanewise.targets.contexts import BUILT_IN

_MOST_COMPARED = 64  # earlier copies, for one with the same bits


def record(op: Op, args: Sequence[object]) -> Any:
    """Add a node to the open recording, whether or not any argument is a stand-in."""
    recording = current_recording.get()
    assert recording is not None
    if op.on_host:
        return computed_on_host(op, args)
    shapes, dtypes = (recording.infer or infer)(op, args)
    return recording.step(op, args, shapes, dtypes)


def record_one(op: Op, args: Sequence[object]) -> StandIn:
    return cast(StandIn, record(op, args))


def recording_plan(op: Op, args: Sequence[object], sizes: Sizes | None) -> Plan:
    """As `record`, with the shapes from a template, so that recording again is cheap."""
    check_known(op, args)
    general = []
    for position, arg in enumerate(args):
        parameter = op.parameter(position)
        spec = ArraySpec(arg._shape, (), arg.element, CPU) if isinstance(arg, StandIn) else arg
        own = symbolic(spec, sizes)
        general.append(pinned(own) if parameter.role is Role.OPTION else own)
    shapes, dtypes = infer(op, general)
    ends = list(accumulate(map(len, shapes), initial=0))
    unpack, spans = struct.Struct(f"{ends[-1]}q").unpack, list(pairwise(ends))

    def run(words: bytes, _out: None, *args: object) -> object:
        recording, extents = recording_of(args), unpack(words)
        assert recording is not None
        shapes = [extents] if len(spans) == 1 else [extents[a:b] for a, b in spans]
        return recording.step(op, args, shapes, dtypes)

    return Plan([extent for shape in shapes for extent in shape], run)


def check_known(op: Op, args: Sequence[object]) -> None:
    for position, arg in enumerate(args):
        parameter = op.parameter(position)
        _check_known(arg, may_vary=parameter.takes_arrays or parameter.takes_floats)


def _check_known(arg: object, may_vary: bool) -> None:
    if isinstance(arg, Unknown) and not may_vary:
        raise TracingError("a traced value cannot be an option or a size; pass an int or a bool")
    if isinstance(arg, tuple | list):
        for item in arg:
            _check_known(item, may_vary=False)


def capture(recording: Recording, array: object, argument: str, movable: bool = False) -> StandIn:
    """An array that a recorded function uses but was not given. It becomes a literal: the array
    itself if it needs a gradient or is being traced, and otherwise a copy, as the function may yet
    change it."""
    adapter = ADAPTERS[type(array)]
    spec = adapter.spec(array, argument)
    if not (movable and spec.device == CPU):
        device_of([(f"the captured {argument}", spec.device), ("the call", recording.device)])
    if adapter.is_live(array):
        at = _literal_for(recording, array, array)
    else:
        adapter.wait(spec.device)
        copy = adapter.as_tensor(array, argument).copy().to(recording.device)
        adapter.resume(spec.device)
        literal = copy.numpy() if copy.device == CPU else copy
        if has_marks(array) and isinstance(literal, np.ndarray):
            at = recording.literal(with_marks(marks_of(cast(Array, array)), literal))
        else:
            at = _literal_for(recording, copy, literal)
    if holds_a_table(array):
        recording.tables.add(at)
    return recording.stand_in(at, spec.shape, spec.dtype, [array])


def _literal_for(recording: Recording, contents: object, literal: object) -> Ref:
    """A loop that uses one array on each turn passes it once."""
    for earlier, at in reversed(recording.captured[-_MOST_COMPARED:]):
        if earlier is contents or _have_same_bits(earlier, contents):
            return at
    recording.captured.append((contents, recording.literal(literal)))
    return recording.captured[-1][1]


def _have_same_bits(a: object, b: object) -> bool:
    if not (type(a) is Tensor and type(b) is Tensor and a._spec == b._spec):
        return False
    if a.device.backend not in BUILT_IN:  # where a comparison would fall back
        return False
    if a._spec.dtype.is_complex:
        return _have_same_bits(a.real, b.real) and _have_same_bits(a.imag, b.imag)
    spec = a._spec._replace(dtype=UNSIGNED[a._spec.dtype.size])
    left, right = (tensor.view(spec, x.memory, x.offset) for x in (a, b))
    return bool((left == right).all())
