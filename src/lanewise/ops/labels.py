"""Index arrays: their checks, and their meaning as keys for the scatter and segment loops."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.core.dtypes import BOOL, UNSIGNED, DType
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, as_int, as_shape, axis_first
from lanewise.core.sizes import identity, larger, smaller
from lanewise.core.slicing import reshaping
from lanewise.ir.expr import Access, Expr, const, has_access, is_load_of, scalar, select, walk
from lanewise.ir.loops import Groups, Keys, Loop, MapLoop, SegmentLoop, Store, key_dtype
from lanewise.ir.reducer import Reducer, Values
from lanewise.lower.lowering import IndexRule, lowering
from lanewise.lower.rewrites import permuted
from lanewise.lower.values import Value


class Labels(NamedTuple):
    """A checked index: `wrapped` is in [0, size) wherever `used` is true."""

    rule: IndexRule
    wrapped: Expr
    used: Expr
    key: Expr

    def keys(self) -> Keys:
        """For a 1-d index."""
        return Keys(self.rule.values.size, self.rule.high, self.key, self.rule.fault)


def read_labels(index: Value, size: int, *, from_end: bool, ignore: object = None) -> Labels:
    """Values in [0, size), or with `from_end` in [-size, size), or equal to `ignore`.

    Ops that read an index alike get the same expressions, and so can share a check or a sort.
    """
    ignored = None if ignore is None else as_int(ignore, "ignore")
    numbers = size, index.ndim, *index.shape, *([] if ignored is None else [ignored])
    known, key = lowering().labels, (index.expr, index.element, from_end, *map(identity, numbers))
    if key not in known or lowering().is_lazy:
        known[key] = _checked(index, size, from_end, ignored)
    labels: Labels = known[key]
    return labels._replace(rule=labels.rule._replace(op=lowering().op))


def _checked(index: Value, size: int, from_end: bool, ignored: int | None) -> Labels:
    dtype, values = index.element, index.expr
    if not dtype.is_integer:
        raise InvalidArgumentError(f"index has dtype {dtype}; it must have an integer dtype")
    low = -size if from_end else 0
    used = const(False, BOOL)
    if size:
        least, most = larger(low, dtype.min), smaller(size - 1, dtype.max)
        unsigned = UNSIGNED[dtype.size]
        shifted = values - scalar(least, dtype) if from_end else values  # one test for both ends
        used = shifted.convert(unsigned) <= scalar(most - least, unsigned)
    fault = ~used
    if ignored is not None and dtype.min <= ignored <= dtype.max:
        heeded = values.ne(scalar(ignored, dtype))
        used, fault = used & heeded, fault & heeded
    wrapped = values.convert(key_dtype(index.size, size))
    if from_end and dtype.kind == "i":
        wrapped = select(wrapped < 0, wrapped + scalar(size, wrapped.dtype), wrapped)
    key = select(used, wrapped, scalar(size, wrapped.dtype))
    return Labels(IndexRule(lowering().op, index, fault, low, size, ignored), wrapped, used, key)


def as_size(size: object) -> int:
    return as_shape(as_int(size, "size"), "size")[0]


def flattened(x: Value) -> Value:
    return in_shape(x, (x.size,))


def in_shape(x: Value, shape: Shape) -> Value:
    """The elements in C order, with no copy where the strides allow."""
    if x.shape == shape:
        return x.in_c_order()
    layouts = [node.attr.strides for node in walk([x.expr]) if has_access(node)]
    if window := reshaping(x.shape, shape, layouts):
        return x.through(window).in_c_order()
    return in_shape(lowering().stored(x.in_c_order()), shape)


def sorted_keys(order: Value | None, starts: Value | None) -> Groups | None:
    """A plan's arrays as buffers for the segment loop, if they are plain inputs."""
    if order is None or starts is None:
        return None
    dtype = key_dtype(order.size, starts.size - 1)
    dense = [((dtype.size if each.size != 1 else 0),) for each in (order, starts)]
    accesses = [each.expr.attr if each.expr.op == "load" else None for each in (order, starts)]
    if {order.element, starts.element} != {dtype} or any(
        access is None or access != Access(access.buffer, 0, strides)
        for access, strides in zip(accesses, dense, strict=True)
    ):
        return None
    return Groups(order.expr.attr.buffer, starts.expr.attr.buffer)


def by_group(
    labels: Labels,
    shape: Shape,
    dtype: DType,
    axis: int,
    *,
    reducer: Reducer,
    inputs: Values,
    result: Expr,
    empty: Expr,
    groups: Groups | None,
) -> Value:
    """The array of `shape` whose slice `g` along `axis` is `result` for the rows labelled `g`.

    `inputs`, `result` and `empty`, which is what an empty group gets, have `axis` first.
    """
    keys = labels.keys()
    order = axis_first(len(shape), axis)
    row = tuple(shape[each] for each in order[1:])

    def emit(whole: Access) -> list[Loop]:
        target = permuted(whole, order)
        in_place = is_load_of(empty, target)
        if 0 in shape or (in_place and not keys.count):
            return []
        if not keys.count:
            return [MapLoop((keys.size, *row), (Store(target, empty),))]
        stores = (Store(target, result),)
        return [SegmentLoop(keys, row, reducer, inputs, stores, in_place, groups)]

    grouped = lowering().produce_dense(shape, dtype, emit)
    lowering().require(labels.rule, enforced_by=grouped)
    return grouped
