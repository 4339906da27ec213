"""An index that has been sorted once, for many calls."""

from __future__ import annotations

from typing import Any, SupportsIndex

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.spec import ArraySpec
from lanewise.graph.op import OPS
from lanewise.graph.trees import Branch
from lanewise.ir.expr import Access, const
from lanewise.ir.loops import Groups, Loop, MapLoop, SortLoop, Store
from lanewise.lower.lowering import lowering
from lanewise.lower.values import Value
from lanewise.ops.declaration import declare
from lanewise.ops.labels import as_size, flattened, read_labels
from lanewise.ops.roles import Index, Ints
from lanewise.ops.types import A, Data, Shaped


class IndexPlan(Branch):
    """A snapshot of an index with its rows grouped. Make one with `plan_index`."""

    def __init__(
        self, index: Shaped, order: object, starts: object, size: int, ignore: int | None
    ) -> None:
        self._arrays = index, order, starts
        self._size, self._ignore = size, ignore

    @property
    def size(self) -> int:
        return self._size

    @property
    def ignore(self) -> int | None:
        return self._ignore

    def children(self) -> tuple[object, ...]:
        return *self._arrays, self._size, self._ignore

    def __repr__(self) -> str:
        shape = tuple(self._arrays[0].shape)
        return f"IndexPlan(shape={shape}, size={self._size}, ignore={self._ignore})"


def _plan_index(index: Index, size: Ints = 1, ignore: Ints = None) -> tuple[Value, ...]:
    labels = read_labels(flattened(index), as_size(size), from_end=True, ignore=ignore)
    keys = labels.keys()
    dtype = keys.key.dtype

    def emit(order: Access, starts: Access) -> list[Loop]:
        assert order.buffer is not None and starts.buffer is not None
        if keys.count:
            return [SortLoop(keys, Groups(order.buffer, starts.buffer))]
        return [MapLoop((keys.size + 1,), (Store(starts, const(0, dtype)),))]

    specs = [ArraySpec.dense((n,), dtype, lowering().device) for n in (keys.count, keys.size + 1)]
    order, starts = lowering().produce(specs, emit)
    lowering().require(labels.rule, enforced_by=order)
    return index.in_c_order(), order, starts


@declare(_plan_index)
def plan_index(
    index: A | Data, size: SupportsIndex, *, ignore: SupportsIndex | None = None
) -> IndexPlan:
    """Sort `index` once. The plan stands in for it in the indexing ops, and is a snapshot."""
    arrays: tuple[Shaped, Shaped, Shaped] = OPS["plan_index"].call(None, index, size, ignore)
    return IndexPlan(*arrays, arrays[2].shape[0] - 1, None if ignore is None else int(ignore))


def unpack_plan(op: str, plan: IndexPlan, ignore: object, takes_ignore: bool) -> tuple[Any, ...]:
    """The plan's index, order and starts. A call that names no `ignore` takes the plan's."""
    if ignore != plan.ignore and not (takes_ignore and ignore is None):
        raise InvalidArgumentError(
            f"{op}: index is a plan made with ignore={plan.ignore}, "
            f"but this call has ignore={ignore}; they must agree"
        )
    return plan._arrays


def check_plan_size(starts: Value | None, size: int) -> None:
    if starts is not None and starts.size - 1 != size:
        raise InvalidArgumentError(
            f"index is a plan made for size {starts.size - 1}, "
            f"but this call has size {size}; they must agree"
        )
