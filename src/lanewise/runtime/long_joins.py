"""Joins many arrays with no plan for that number of them, by copying one at a time.

Planning takes some 200 times as long for each array as such a copy's overhead. So a call is planned
only once it has come often enough to pay for that, or if its copies outweigh its plan anyway.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate, count, pairwise
from typing import Any, NamedTuple

import numpy as np

from lanewise.arrays.adapters import ADAPTERS, library_of
from lanewise.core.device import CPU
from lanewise.core.shapes import Shape, within_limits
from lanewise.core.spec import ArraySpec
from lanewise.graph.op import Op
from lanewise.graph.stand_ins import open_recording
from lanewise.marks.labelled import has_marks
from lanewise.native import builtins
from lanewise.native.function import Function, OpFunction
from lanewise.runtime import registry
from lanewise.runtime.call import Call, Lowered
from lanewise.runtime.dispatch import connect, run_new_template

_FEW_ARRAYS = 16
_CALLS_BEFORE_A_PLAN = 64
_LARGE_PART = 4 << 20  # bytes


class Seams(NamedTuple):
    """The shape of a join, and how far each of its arrays reaches along one axis of that."""

    shape: Shape
    axis: int
    lengths: Sequence[int]


#: From a join's axis and its arrays' shapes. It raises if they do not fit together.
SeamsOf = Callable[[object, Sequence[Shape]], Seams]


def serve_in_parts(join: Op, seams_of: SeamsOf, copy: Op) -> None:
    """`join` takes an axis and then the arrays. `copy` takes one array and the join's dtype."""
    connect(OpFunction(join), partial(_serve, seams_of, copy))


@lru_cache(256)
def _calls_with(_signature: Hashable) -> Iterator[int]:
    return count()


def _serve(
    seams_of: SeamsOf, copy: Op, function: Function, out: object, args: tuple[Any, ...]
) -> object:
    axis, *arrays = args
    examples = _one_of_each_kind(function, out, args) if len(arrays) > _FEW_ARRAYS else None
    if examples is None:
        return run_new_template(function, out, args)
    library = library_of(ADAPTERS[type(x)] for x in (out, *examples) if x is not None)
    if handler := library.divert(function, out, args):
        return handler(out, *args)

    shapes = [tuple(x.shape) for x in arrays]
    seams = seams_of(axis, shapes)
    call = Call(function, None, sample := (axis, *examples))
    lowered = Lowered(call, function.graph(call.args))
    spec = ArraySpec.dense(within_limits(seams.shape), lowered.specs[0].dtype, call.device)
    if spec.nbytes > len(arrays) * _LARGE_PART or not _is_a_plain_copy(lowered, sample):
        return run_new_template(function, out, args)

    storage, finish = library.maker(spec.dtype, CPU, len(spec.shape))
    result = storage.allocator(spec.dtype, CPU)(spec.shape, spec.steps, spec.nbytes)
    whole, before = np.asarray(storage.as_tensor(result)), (slice(None),) * seams.axis
    spans = pairwise(accumulate(seams.lengths, initial=0))
    for x, shape, span in zip(arrays, shapes, spans, strict=True):
        copy.call(whole[(*before, slice(*span))].reshape(shape), x, spec.dtype)
    result = finish(result) if finish else result
    # So `out` is written last, whatever it overlaps.
    return result if out is None else copy.call(out, result, spec.dtype)


def _one_of_each_kind(
    function: Function, out: object, args: tuple[object, ...]
) -> list[Any] | None:
    """An array for each family among these. None if the call is to be planned."""
    keys, (_, *arrays) = builtins().keys, args
    signature = keys(out, *args)
    if signature is None or open_recording() or not ADAPTERS.keys() >= set(map(type, arrays)):
        return None
    if next(_calls_with((function.name, hash(signature[0])))) >= _CALLS_BEFORE_A_PLAN:
        return None
    examples = list({(keys(None, x) or signature)[1]: x for x in arrays}.values())
    return None if any(map(has_marks, (out, *examples))) else examples


def _is_a_plain_copy(lowered: Lowered, args: tuple[object, ...]) -> bool:
    """Whether our own kernels make it on the CPU, with no gradient to record."""
    call = lowered.call
    if call.device != CPU or call.library.tracker(call.function, call.args, args):
        return False
    return registry.choose(lowered).program is not None
