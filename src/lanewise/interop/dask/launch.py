"""A call on Dask arrays: trace it once, then build its graph and tie the index checks to it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da

from lanewise.core.dtypes import UINT64
from lanewise.core.spec import ArraySpec
from lanewise.engine import trees
from lanewise.engine.adapters import ADAPTERS, NUMPY
from lanewise.engine.compiled import Lowered, first_fault, raise_if_found
from lanewise.engine.op import Op
from lanewise.engine.trace import IndexRule
from lanewise.engine.traced import Traced
from lanewise.engine.tracing import TracedCall
from lanewise.interop.dask.graphs import meta
from lanewise.interop.dask.loops import Builder
from lanewise.interop.dask.views import is_lazy
from lanewise.ir.expr import Access, Buffer


class LazyLaunch:
    def __init__(self, op: Op, args: tuple[Any, ...]) -> None:
        stand_ins = list(args)
        for place, arg in enumerate(args[: op.array_count]):
            if ADAPTERS.get(type(arg)) is NUMPY:  # only dense strides can be read back as slices
                spec = NUMPY.spec(arg, op.name_of(place))
                stand_ins[place] = da.empty(spec.shape, dtype=spec.dtype.numpy, chunks=-1)
        self._call = call = TracedCall(op, None, tuple(stand_ins))
        self._lowered = lowered = Lowered(call)
        buffers = lowered.program.arguments[len(call.inputs) :]
        self._results = dict(zip(buffers, lowered.specs, strict=False))
        call.trace.calls.clear()  # these keep every step of a long function alive
        call.trace.applied.clear()

    def __call__(self, out: None, args: tuple[Any, ...]) -> Any:
        builder = Builder(self._call, args, self._results)
        for loop in self._lowered.program.loops:
            builder.add(loop)
        rules = [rule for rule, _, _ in self._call.trace.index_rules if rule.values.size]
        checks = [check for rule in rules if (check := _check(builder, rule)) is not None]
        arrays = (_result(builder, *each, checks) for each in self._results.items())
        leaves = [next(arrays) if isinstance(x, Traced) else x for x in self._lowered.leaves]
        return trees.rebuild(self._lowered.structure, iter(leaves))


def _result(builder: Builder, buffer: Buffer, spec: ArraySpec, checks: Sequence[Any]) -> Any:
    if spec.size:
        array = builder.sources[buffer].view(Access(buffer, 0, spec.strides), spec.shape)
        array = array if is_lazy(array) else da.from_array(array, chunks=-1)
    else:
        array = da.empty(spec.shape, dtype=spec.dtype.numpy, chunks=-1)
    like = meta(array.ndim, array.dtype)
    return array.map_blocks(_once_checked, *checks, meta=like) if checks else array


def _once_checked(block: Any, *_checks: Any) -> Any:
    return block


def _check(builder: Builder, rule: IndexRule) -> Any:
    """Raise for the first bad index of all: now if it is in memory, else in the returned array."""
    index = rule.values
    first, inputs = first_fault(rule)
    shape, inputs = builder.unflattened(index.shape, inputs)
    states = builder.reduce(shape, tuple(range(len(shape))), first, inputs)
    found = [word.reshape(()) for word in states.values()]
    bare: dict[str, Any] = {"values": index.trace.spec_for(index), "fault": None}  # these pickle
    judge = partial(raise_if_found, rule._replace(**bare), index.element is UINT64)
    return (
        da.map_blocks(judge, *found, meta=meta(0, object)) if is_lazy(found[0]) else judge(*found)
    )
