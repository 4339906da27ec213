"""A call on Dask arrays: lower its graph, build the tasks, and tie the index checks to them."""

from __future__ import annotations

from collections.abc import Sequence

import dask.array as da

from lanewise.arrays.adapters import ADAPTERS, NUMPY
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_result
from lanewise.interop.dask.graphs import meta
from lanewise.interop.dask.loops import TaskBuilder
from lanewise.interop.dask.views import is_lazy
from lanewise.ir.expr import Access, Buffer
from lanewise.lower.faults import first_fault, judge_of
from lanewise.lower.lowering import Rule
from lanewise.native.function import Function
from lanewise.runtime.call import lowered_as_it_is


def run_lazily(function: Function, _out: None, *args: object) -> object:
    dense = list(args)
    for place, arg in enumerate(args):
        if ADAPTERS.get(type(arg)) is NUMPY:  # only dense strides can be read back as slices
            spec = NUMPY.spec(arg, function.name_of(place))
            dense[place] = da.empty(spec.shape, dtype=spec.dtype.numpy, chunks=-1)
    lowered = lowered_as_it_is(function, None, tuple(dense))
    program = lowered.scheduled()
    results = dict(zip(program.arguments[len(lowered.call.inputs) :], lowered.specs, strict=True))
    builder = TaskBuilder(lowered, args, results)
    for loop in program.loops:
        builder.add(loop)
    rules = [rule for rule, _, _ in lowered.lowering.rules if rule.values.size]
    checks = [check for rule in rules if (check := _check(builder, rule)) is not None]
    return as_result([_result(builder, *each, checks) for each in results.items()])


def _result(
    builder: TaskBuilder, buffer: Buffer, spec: ArraySpec, checks: Sequence[da.Array]
) -> da.Array:
    if spec.size:
        array: da.Array = builder.sources[buffer].view(Access(buffer, 0, spec.strides), spec.shape)
        array = array if is_lazy(array) else da.from_array(array, chunks=-1)
    else:
        array = da.empty(spec.shape, dtype=spec.dtype.numpy, chunks=-1)
    like = meta(array.ndim, array.dtype)
    return array.map_blocks(_once_checked, *checks, meta=like) if checks else array


def _once_checked(block: object, *_checks: None) -> object:
    return block


def _check(builder: TaskBuilder, rule: Rule) -> da.Array | None:
    """Raise for the first bad index of all: now if it is in memory, else in the returned array."""
    index = rule.values
    first, inputs = first_fault(rule)
    shape, inputs = builder.unflattened(index.shape, inputs)
    states = builder.reduce(shape, tuple(range(len(shape))), first, inputs)
    found = [word.reshape(()) for word in states.values()]
    judge = judge_of(rule)
    if is_lazy(found[0]):
        return da.map_blocks(judge, *found, meta=meta(0, object))
    judge(*map(int, found))
    return None
