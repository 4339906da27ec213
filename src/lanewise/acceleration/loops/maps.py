"""Formulas over short arrays. Each is one loop, with no temporary, emitted where it is stored."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import ExitStack
from itertools import pairwise

from lanewise.acceleration.loops import elements, views
from lanewise.acceleration.loops.elements import Elementwise, Operand
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.heads import formula_range
from lanewise.acceleration.loops.hosts import LONGEST_PINNED, extent_of, pinned
from lanewise.acceleration.loops.numbers import as_element
from lanewise.acceleration.loops.values import Array, Formula, Number, Point, View, known
from lanewise.acceleration.loops.views import LARGE, Shape, size_of
from lanewise.acceleration.reading.script import Stop
from lanewise.core.dtypes import DType
from lanewise.jit.host import last_cache_bytes
from lanewise.jit.values import Register

#: Beyond this, a region is quicker, as it has threads, and calling it costs little in proportion.
MOST_ELEMENTS = 1 << 15

_UNUSUAL_ORDER = "its result would have an unusual memory order"
_MOST_LANES, _LONG_ROW = 8, 128
_CALL_TICKS = 200  # what a call of NumPy's would have cost


def as_formula(e: Emitter, array: Array) -> Formula:
    if isinstance(array, Formula):
        return array
    views.refuse_complex(array)
    _refuse_if_large(e, array)
    view = array._replace(shape=tuple(pinned(e, extent) for extent in array.shape))
    return Formula(view.dtype, view.shape, lambda point: views.load(view, point), (view,))


def _refuse_if_large(e: Emitter, view: View) -> None:
    """What can be told as the loop is entered saves compiling it."""
    script = e.script
    size = script.constant(1)
    for bound in filter(None, (each.fact for each in view.bounds)):
        extent = extent_of(e, bound)
        size = extent if size.is_constant else script.call(operator.mul, size, extent)
    if not script.holds(operator.gt, size, script.constant(MOST_ELEMENTS)):
        return
    if e.is_vast:
        e.suits_regions |= not _has_long_rows(e, view)
        return
    vast = script.constant(last_cache_bytes() // view.dtype.size)
    e.has_met_vast |= script.holds(operator.ge, size, vast)
    raise Stop(LARGE)


def _has_long_rows(e: Emitter, view: View) -> bool:
    """Along the same axis as the others have. Only a region merges short rows, or transposes."""
    axis = 0 if _has_fortran_order(view) else -1
    if len(view.shape) > 1:
        e.row_axes.add(axis)
    bound = view.bounds[axis].fact
    if len(e.row_axes) > 1 or bound is None or known(view.strides[axis]) != view.dtype.size:
        return False
    return e.script.holds(operator.ge, extent_of(e, bound), e.script.constant(_LONG_ROW))


def stretched(e: Emitter, operand: Operand, shape: Shape) -> Formula:
    """Broadcast to a shape. An axis stretches only if it is known to have one element."""
    if isinstance(operand, Number):
        return Formula(operand.dtype, shape, lambda _: operand.value, ())
    formula = as_formula(e, operand)
    if len(formula.shape) > len(shape):
        raise Stop("it has more axes than its target")
    first = len(shape) - len(formula.shape)
    is_single = [known(extent) == 1 for extent in formula.shape]
    for own, wanted, stretches in zip(formula.shape, shape[first:], is_single, strict=True):
        if not stretches and own.name != wanted.name:
            e.check(own.eq(wanted), "the shapes of its operands differ")

    def read(point: Point) -> Register:
        pairs = zip(point.indices[first:], is_single, strict=True)
        indices = tuple(e.value(0) if stretches else index for index, stretches in pairs)
        axis = point.axis % len(shape) - first
        if axis < 0 or is_single[axis]:
            return formula.read(Point(indices))
        return formula.read(Point(indices, point.lanes, axis))

    return Formula(formula.dtype, shape, read, formula.views)


def mapped(e: Emitter, function: Elementwise, operands: list[Operand]) -> Operand:
    if all(isinstance(each, Number) for each in operands):
        return e.numpys(function.emit(*(x.value for x in operands if isinstance(x, Number))))
    shapes = [as_formula(e, each).shape for each in operands if not isinstance(each, Number)]
    shape = []
    for axis in range(-max(map(len, shapes)), 0):
        extents = [each[axis] for each in shapes if len(each) >= -axis]
        # A constant is best, unless it is 1.
        shape.append(min(extents, key=lambda x: (known(x) == 1, known(x) is None)))
    parts = [stretched(e, each, tuple(shape)) for each in operands]
    return Formula(
        function.dtype,
        tuple(shape),
        lambda point: function.emit(*(each.read(point) for each in parts)),
        tuple(view for each in parts for view in each.views),
    )


def of_ufunc(e: Emitter, ufunc: object, operands: list[Operand]) -> Operand:
    return mapped(e, *elements.of_ufunc(e, ufunc, operands))


def converted(e: Emitter, array: Array, dtype: DType) -> Formula:
    formula, cast = as_formula(e, array), elements.cast_to(e, array.dtype, dtype)
    return formula._replace(dtype=dtype, read=lambda point: cast(formula.read(point)))


def check_size(e: Emitter, shape: Shape, most: int = MOST_ELEMENTS) -> None:
    """Before the first write of an instruction that visits these points."""
    e.suits_regions = True
    if sum(known(extent) is None for extent in shape) > 1:  # so that the product cannot wrap
        for extent in shape:
            e.check(extent <= most, LARGE)
    e.check((size := size_of(e, shape)) <= most, LARGE)
    e.spend(size + _CALL_TICKS)


def along(e: Emitter, extent: Register, lanes: int, visit: Callable[[Register, int], None]) -> None:
    """`visit` is given a position and a number of lanes."""
    length = known(extent)
    if length is not None and length <= LONGEST_PINNED:
        for at in range(length):
            visit(e.value(at), 1)
        return
    whole = extent & -lanes if lanes > 1 else e.value(0)
    if lanes > 1:
        with e.range(0, whole, lanes) as index:
            visit(index, lanes)
    if known(extent - whole) != 0:
        with e.range(whole, extent) as index:
            visit(index, 1)


def for_each(
    e: Emitter, shape: Shape, lanes: int, visit: Callable[[Point], None], is_fortran: bool = False
) -> None:
    order = [*range(len(shape))][:: -1 if is_fortran else 1]

    def nested(indices: dict[int, Register], width: int) -> None:
        if len(indices) == len(shape):
            visit(Point(tuple(indices[axis] for axis in sorted(indices)), width, order[-1]))
            return
        axis = order[len(indices)]
        is_inner = axis == order[-1]
        if is_inner and indices and known(shape[axis]) == LONGEST_PINNED <= lanes:
            nested(indices | {axis: e.value(0)}, LONGEST_PINNED)
        elif is_inner or len(shape) == 2:
            width = lanes if is_inner else 1
            along(e, shape[axis], width, lambda at, count: nested(indices | {axis: at}, count))
        else:
            with e.range(0, shape[axis]) as at:
                nested(indices | {axis: at}, 1)

    nested({}, 1)


def _has_fortran_order(view: View) -> bool:
    first, last = (known(view.strides[axis]) == view.dtype.size for axis in (0, -1))
    return len(view.shape) > 1 and first and not last


def is_fortran(e: Emitter, formula: Formula) -> bool:
    """The order of the array that NumPy would make, which is C's where the operands disagree."""
    full = [x for x in formula.views if sum(known(extent) != 1 for extent in x.shape) > 1]
    if full and all(map(_has_fortran_order, full)) and len(formula.shape) == 2:
        for view in full:
            e.check(view.strides[-1].max(-view.strides[-1]) > view.dtype.size, _UNUSUAL_ORDER)
        return True
    in_order = []
    for view in full:
        paces = [x.max(-x) for x, n in zip(view.strides, view.shape, strict=True) if known(n) != 1]
        in_order.append(e.flag(True))
        for outer, inner in pairwise(paces):
            in_order[-1] &= (outer >= inner) & inner.ne(0)
    if in_order:
        holds, combine = in_order[0], operator.or_ if len(formula.shape) == 2 else operator.and_
        for each in in_order[1:]:
            holds = combine(holds, each)
        e.check(holds, _UNUSUAL_ORDER)
    return False


def fill(e: Emitter, target: View, formula: Formula) -> None:
    """It checks nothing."""
    if e.is_vast and None in map(known, formula.shape):
        _fill_by_turns(e, target, formula)
        return
    widest = max(each.dtype.size for each in (target, *formula.views))
    is_fortran = _has_fortran_order(target)
    is_dense = known(target.strides[0 if is_fortran else -1]) == target.dtype.size
    lanes = min(e.host.vector_bytes // widest, _MOST_LANES) if is_dense else 1
    for_each(
        e, formula.shape, lanes, lambda at: views.store(target, at, formula.read(at)), is_fortran
    )


def _fill_by_turns(e: Emitter, target: View, formula: Formula) -> None:
    """As a plain nest, to which `turns` gives vectors, threads and tiles."""
    order = -1 if _has_fortran_order(target) else 1
    outer, *inner = formula.shape[::order]
    with formula_range(e, outer, (target, formula.views)) as first, ExitStack() as nest:
        e.spend(size_of(e, inner))
        indices = [first, *(nest.enter_context(formula_range(e, each, None)) for each in inner)]
        point = Point(tuple(indices[::order]))
        views.store(target, point, formula.read(point))


def stored(e: Emitter, array: Array, in_c_order: bool = False) -> View:
    """In new memory."""
    formula = as_formula(e, array)
    check_size(e, formula.shape)
    made = views.new(e, formula.dtype, formula.shape, not in_c_order and is_fortran(e, formula))
    fill(e, made, formula)
    return made


def in_memory(e: Emitter, array: Array) -> View:
    return array if isinstance(array, View) else stored(e, array)


def meets(e: Emitter, a: View, b: View) -> Register:
    """Whether they may share memory. What the loop has made meets only views of itself."""
    if (known(a.base) == 0) != (known(b.base) == 0) and 0 in (known(a.holder), known(b.holder)):
        return e.flag(False)
    if known(a.base) == known(b.base) == 0 and known(a.holder.eq(b.holder)) == 0:
        return e.flag(False)
    (low, high), (other_low, other_high) = views.span_of(a), views.span_of(b)
    return (low < other_high) & (other_low < high)


def clashes(e: Emitter, target: View, view: View) -> Register:
    """Whether they share memory, other than element for element."""
    is_same = e.flag(len(view.shape) == len(target.shape) and view.dtype is target.dtype)
    own, other = (
        (*view.shape, *view.strides, view.data),
        (*target.shape, *target.strides, target.data),
    )
    if known(is_same):
        for a, b in zip(own, other, strict=True):
            is_same &= e.flag(True) if a.name == b.name else a.eq(b)
    return ~is_same & meets(e, target, view)


def assign(e: Emitter, target: View, source: Operand) -> None:
    """As if all of the source had been read first."""
    (target,) = as_formula(e, target).views
    if isinstance(source, Number):
        source = e.numpys(as_element(e, source, target.dtype))
    else:
        if isinstance(source, View):  # which NumPy may copy in an order of its own
            steps = source.strides[-1].eq(target.strides[-1]) & e.flag(source.dtype is target.dtype)
            e.check(steps | ~clashes(e, target, source), "it overlaps its source")
        source = converted(e, source, target.dtype)
    formula = stretched(e, source, target.shape)
    e.check(target.is_writable)
    if not e.is_vast:
        check_size(e, target.shape)
    needs_a_copy = e.flag(False)
    for view in formula.views:
        needs_a_copy |= clashes(e, target, view)
    e.will_write()
    if known(needs_a_copy) == 0:
        fill(e, target, formula)
        return
    # One loop serves both ways, so that the formula is emitted once.
    spare = views.new(e, target.dtype, target.shape, _has_fortran_order(target), is_spare=True)
    strides = tuple(
        own if own.name == other.name else needs_a_copy.select(other, own)
        for own, other in zip(target.strides, spare.strides, strict=True)
    )
    fill(
        e,
        target._replace(data=needs_a_copy.select(spare.data, target.data), strides=strides),
        formula,
    )
    with e.when(needs_a_copy):
        fill(e, target, as_formula(e, spare))
