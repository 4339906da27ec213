"""An op that is called on stand-ins adds a node to their recording, and computes nothing."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from lanewise.arrays.adapters import ADAPTERS
from lanewise.core.device import CPU
from lanewise.core.errors import TracingError
from lanewise.core.sizes import Sizes
from lanewise.core.spec import ArraySpec
from lanewise.graph.op import Op, Role
from lanewise.graph.stand_ins import (
    Recording,
    StandIn,
    Unknown,
    computed_on_host,
    current_recording,
    recording_of,
)
from lanewise.lower.inference import infer, infer_with_checks
from lanewise.marks.labelled import has_marks, holds_a_table, marks_of, with_marks
from lanewise.native.function import pinned
from lanewise.runtime.arguments import device_of
from lanewise.runtime.call import symbolic
from lanewise.runtime.plans import Plan
from lanewise.runtime.snapshots import snapshot


def record(op: Op, args: Sequence[Any]) -> Any:
    """Add a node to the open recording, whether or not any argument is a stand-in."""
    recording = current_recording.get()
    assert recording is not None
    if op.on_host:
        return computed_on_host(op, args)
    shapes, dtypes = (recording.infer or infer)(op, args)
    return recording.results(recording.add(op, args), shapes, dtypes)


def recording_plan(op: Op, args: Sequence[Any], sizes: Sizes | None) -> Plan:
    """As `record`, with the shapes from a template, so that recording again is cheap."""
    check_known(op, args)
    general = []
    for position, arg in enumerate(args):
        parameter = op.parameter(position)
        spec = ArraySpec(arg._shape, (), arg.element, CPU) if type(arg) is StandIn else arg
        own = symbolic(spec, sizes)
        general.append(pinned(own) if parameter.role is Role.OPTION else own)
    shapes, dtypes, checks_values = infer_with_checks(op, general)
    ends = list(accumulate(map(len, shapes), initial=0))
    unpack, spans = struct.Struct(f"{ends[-1]}q").unpack, list(pairwise(ends))

    def run(words: bytes, _out: None, *args: Any) -> Any:
        recording, extents = recording_of(args), unpack(words)
        assert recording is not None
        recording.checks_values |= checks_values
        if len(spans) == 1:
            return StandIn(recording, recording.add(op, args), extents, dtypes[0])
        return recording.results(recording.add(op, args), [extents[a:b] for a, b in spans], dtypes)

    return Plan([extent for shape in shapes for extent in shape], run)


def check_known(op: Op, args: Sequence[Any]) -> None:
    for position, arg in enumerate(args):
        parameter = op.parameter(position)
        _check_known(arg, may_vary=parameter.takes_arrays or parameter.takes_floats)


def _check_known(arg: object, may_vary: bool) -> None:
    if isinstance(arg, Unknown) and not may_vary:
        raise TracingError("a traced value cannot be an option or a size; pass an int or a bool")
    if isinstance(arg, tuple | list):
        for item in arg:
            _check_known(item, may_vary=False)


def capture(recording: Recording, array: Any, argument: str, movable: bool = False) -> StandIn:
    """An array that a fused function uses but was not given. It becomes a literal: a snapshot, or
    the array itself if it needs a gradient or is being traced."""
    adapter = ADAPTERS[type(array)]
    spec, literal = adapter.spec(array, argument), array
    if not (movable and spec.device == CPU):
        device_of({f"the captured {argument}": spec.device, "the call": recording.device})
    recording.captured[id(array)] = array
    if not adapter.is_live(array):  # the function may have changed it since its last use
        adapter.wait(spec.device)
        literal = snapshot(adapter.as_tensor(array, argument), recording.device)
        adapter.resume(spec.device)
    if has_marks(array) and recording.device == CPU:
        literal = with_marks(marks_of(array), literal)
    if id(literal) not in recording.arrays:
        recording.arrays[id(literal)] = recording.literal(literal)
    if holds_a_table(array):
        recording.tables.add(recording.arrays[id(literal)])
    return StandIn(recording, recording.arrays[id(literal)], spec.shape, spec.dtype)
