"""Reductions and products of short arrays. The order of a sum follows from its shape alone."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from lanewise.acceleration.loops import maps, views
from lanewise.acceleration.loops.elements import Operand, dtype_of, is_finite
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.hosts import LONGEST_PINNED
from lanewise.acceleration.loops.values import Array, Formula, Point, constant, known
from lanewise.acceleration.reading.script import Stop
from lanewise.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from lanewise.jit.values import Register

#: From the elements that go into one result, that result.
Fold = Callable[[Emitter, Formula], Register]
Merge = Callable[[Register, Register], Register]

_LANES = 8  # on every processor, so that the bits are the same
_BLOCK = 32 * _LANES  # terms that are added with no compensation
#: Multiplications in a product of two matrices, and of a matrix and a vector. BLAS does more.
_MOST_PRODUCTS = {2: 1 << 11, 1: 1 << 13, 0: maps.MOST_ELEMENTS}


def changed(formula: Formula, dtype: DType, change: Callable[[Register], Register]) -> Formula:
    return formula._replace(dtype=dtype, read=lambda point: change(formula.read(point)))


def _lines(e: Emitter, formula: Formula, visit: Callable[[Callable[..., Register]], None]) -> None:
    """`visit` is given a function that reads so many lanes from a position in a line."""

    def line(outer: tuple[Register, ...]) -> None:
        visit(lambda at, lanes: formula.read(Point((*outer, at), lanes)).spread(lanes))

    if len(formula.shape) == 1:
        line(())
    else:
        maps.for_each(e, formula.shape[:-1], 1, lambda point: line(point.indices))


def _of_line(
    e: Emitter, read: Callable[..., Register], extent: Register, start: Register, merge: Merge
) -> Register:
    length = known(extent)
    if length is not None and length <= LONGEST_PINNED:
        return reduce(merge, (read(e.value(at), 1) for at in range(length)), start)
    result, whole = e.variable(start), extent & -_LANES
    with e.when(whole > 0):
        lanes = e.variable(start.spread(_LANES))
        with e.steps(0, whole, _LANES) as at:
            lanes.value = merge(lanes.value, read(at, _LANES))
        halves = lanes.value
        while halves.lanes > 1:
            middle = halves.lanes // 2
            halves = merge(halves.shuffle(range(middle)), halves.shuffle(range(middle, 2 * middle)))
        result.value = halves
    with e.range(whole, extent) as at:
        result.value = merge(result.value, read(at, 1))
    return result.value


def folded(e: Emitter, formula: Formula, start: Register, merge: Merge) -> Register:
    result = e.variable(start)

    def add_line(read: Callable[..., Register]) -> None:
        line = _of_line(e, read, formula.shape[-1], start, merge)
        result.value = merge(result.value, line) if formula.shape[1:] else line

    _lines(e, formula, add_line)
    return result.value


def float_sum(e: Emitter, formula: Formula) -> Register:
    """In float64. Blocks are added plainly, and their sums keep what each addition sheds."""
    e.make_inexact()
    zero, extent = constant(e, 0, FLOAT64), formula.shape[-1]
    terms = changed(formula, FLOAT64, lambda x: x.convert(FLOAT64))
    size = known(views.size_of(e, formula.shape))
    if formula.dtype is not FLOAT64 or (size is not None and size <= _BLOCK // _LANES):
        return folded(e, terms, zero, operator.add)
    high, low = e.variable(zero), e.variable(zero)

    def add_line(read: Callable[..., Register]) -> None:
        if known(extent) is not None and known(extent) <= _BLOCK:
            add(_of_line(e, read, extent, zero, operator.add))
            return
        with e.range(0, extent, _BLOCK) as first:
            length = (extent - first).min(_BLOCK)
            add(_of_line(e, lambda at, lanes: read(first + at, lanes), length, zero, operator.add))

    def add(part: Register) -> None:
        before = high.value
        high.value = after = before + part
        taken = after - before
        low.value += (before - (after - taken)) + (part - taken)

    _lines(e, terms, add_line)
    return is_finite(high.value).select(high.value + low.value, high.value)


def _widest(dtype: DType) -> DType:
    return dtype if dtype.is_float else UINT64 if dtype.kind == "u" else INT64


def total(e: Emitter, formula: Formula) -> Register:
    dtype = _widest(formula.dtype)
    if dtype.is_float:
        return float_sum(e, formula).convert(dtype)
    return folded(
        e, changed(formula, dtype, lambda x: x.convert(dtype)), e.value(0, dtype), operator.add
    )


def product(e: Emitter, formula: Formula) -> Register:
    """In order, as lanes could overflow and vanish apart."""
    dtype = _widest(formula.dtype)
    wide = FLOAT64 if dtype.is_float else dtype
    result = e.variable(constant(e, 1, wide))
    if dtype.is_float:
        e.make_inexact()

    def multiply(point: Point) -> None:
        result.value *= formula.read(point).convert(wide)

    maps.for_each(e, formula.shape, 1, multiply)
    return result.value.convert(dtype)


def _count(e: Emitter, formula: Formula) -> Register:
    """NumPy warns of an empty mean, and refuses an empty extreme."""
    e.check((size := views.size_of(e, formula.shape)) > 0)
    return size


def _wide_mean(e: Emitter, formula: Formula) -> Register:
    count = _count(e, formula).convert(FLOAT64)
    if formula.dtype.is_float or formula.dtype.size < 8:
        whole = float_sum(e, formula)
    else:  # so that no digit is lost
        high, low = (
            total(e, changed(formula, formula.dtype, part)).convert(FLOAT64)
            for part in (lambda x: x >> 32, lambda x: x & 0xFFFF_FFFF)
        )
        whole = high * constant(e, 2.0**32, FLOAT64) + low
        e.make_inexact()
    e.check(is_finite(whole) | whole.ne(whole), "a sum overflows")
    return whole / count


def _float_type(formula: Formula) -> DType:
    return formula.dtype if formula.dtype.is_float else FLOAT64


def mean(e: Emitter, formula: Formula) -> Register:
    return _wide_mean(e, formula).convert(_float_type(formula))


def _wide_variance(e: Emitter, formula: Formula, removed: int) -> Register:
    """The deviations' own sum corrects for the rounding of the mean."""
    centre, count = _wide_mean(e, formula), _count(e, formula)
    e.check(count > removed)
    if formula.dtype.size == 8 and formula.dtype.is_integer:
        e.check(abs(centre) < constant(e, 2.0**40, FLOAT64), "an int is huge")
    apart = changed(formula, FLOAT64, lambda x: x.convert(FLOAT64) - centre)
    drift, squares = float_sum(e, apart), float_sum(e, changed(apart, FLOAT64, lambda x: x * x))
    is_usual = is_finite(squares) & (squares > constant(e, 2.0**-900, FLOAT64))
    is_flat = squares.eq(0) & (centre.eq(0) | (abs(centre) > constant(e, 2.0**-400, FLOAT64)))
    e.check(is_usual | is_flat | centre.ne(centre), "a square overflows or vanishes")
    spread = squares - drift * drift / count.convert(FLOAT64)
    return (spread < 0).select(constant(e, 0, FLOAT64), spread) / (count - removed).convert(FLOAT64)


def variance(e: Emitter, formula: Formula, removed: int = 0) -> Register:
    return _wide_variance(e, formula, removed).convert(_float_type(formula))


def deviation(e: Emitter, formula: Formula, removed: int = 0) -> Register:
    return _wide_variance(e, formula, removed).sqrt().convert(_float_type(formula))


def norm(e: Emitter, formula: Formula) -> Register:
    dtype = _float_type(formula)
    squares = changed(formula, dtype, lambda x: x.convert(dtype) * x.convert(dtype))
    return total(e, squares).sqrt()


def _first(e: Emitter, formula: Formula) -> Register:
    _count(e, formula)
    return formula.read(Point((e.value(0),) * len(formula.shape)))


def extreme(e: Emitter, formula: Formula, wins: Merge) -> Register:
    def merge(best: Register, x: Register) -> Register:
        is_better = wins(x, best) | x.ne(x) if x.dtype.is_float else wins(x, best)
        return is_better.select(x, best)

    e.is_inexact |= formula.dtype.is_float and e.reading.is_free  # in which zero it gives
    return folded(e, formula, _first(e, formula), merge)


def place_of_extreme(e: Emitter, formula: Formula, wins: Merge) -> Register:
    """The first NaN wins."""
    best, place, at = e.variable(_first(e, formula)), e.variable(0), e.variable(0)
    first_nan = e.variable(-1)

    def visit(point: Point) -> None:
        x = formula.read(point)
        is_better = wins(x, best.value)
        best.value, place.value = (
            is_better.select(x, best.value),
            is_better.select(at.value, place.value),
        )
        if x.dtype.is_float:
            with e.when(x.ne(x), rarely=True), e.when(first_nan.value < 0):
                first_nan.value = at.value
        at.value += 1

    maps.for_each(e, formula.shape, 1, visit)
    return (first_nan.value < 0).select(place.value, first_nan.value)


def truths(formula: Formula) -> Formula:
    return formula if formula.dtype is BOOL else changed(formula, BOOL, lambda x: x.ne(0))


def count_nonzero(e: Emitter, formula: Formula) -> Register:
    return total(e, truths(formula))


def any_true(e: Emitter, formula: Formula) -> Register:
    return folded(e, truths(formula), e.flag(False), operator.or_)


def all_true(e: Emitter, formula: Formula) -> Register:
    return folded(e, truths(formula), e.flag(True), operator.and_)


def _each_of(
    e: Emitter, dtype: DType, shape: views.Shape, value: Callable[[Point], Register]
) -> Operand:
    if not shape:
        return e.numpys(value(Point(())))
    result = views.new(e, dtype, shape)
    maps.for_each(e, shape, 1, lambda point: views.store(result, point, value(point)))
    return result


def reduced(e: Emitter, array: Array, fold: Fold, axis: int | None) -> Operand:
    formula = maps.as_formula(e, array)
    maps.check_size(e, formula.shape)
    rank = len(formula.shape)
    if axis is not None and not -rank <= axis < rank:
        raise Stop("NumPy raises there")
    if axis is None or rank == 1:
        return e.numpys(fold(e, formula))
    axis %= rank
    if rank > 2 and maps.is_fortran(e, formula):
        raise Stop("its result would have an unusual memory order")
    e.check(formula.shape[axis] > 0)

    def value(outer: Point) -> Register:
        def read(point: Point) -> Register:
            indices = (*outer.indices[:axis], *point.indices, *outer.indices[axis:])
            return formula.read(Point(indices, point.lanes, axis))

        return fold(e, formula._replace(shape=(formula.shape[axis],), read=read))

    # The dtype is that of a trial, whose code is dropped.
    start = e.position
    dtype = value(Point((e.value(0),) * (rank - 1))).dtype
    e.rewind(start)
    return _each_of(e, dtype, (*formula.shape[:axis], *formula.shape[axis + 1 :]), value)


def matrix_product(e: Emitter, left: Array, right: Array) -> Operand:
    """Of vectors and matrices."""
    e.refuse_if_heeded()
    dtype = dtype_of(np.result_type(left.dtype.numpy, right.dtype.numpy))
    if dtype is BOOL or len(left.shape) > 2 or len(right.shape) > 2:
        raise Stop("it multiplies bools, or stacks of matrices", is_numpys=True)
    if len(left.shape) + len(right.shape) > 2:  # each element is read many times
        left, right = maps.in_memory(e, left), maps.in_memory(e, right)
    a, b = maps.converted(e, left, dtype), maps.converted(e, right, dtype)
    e.check(a.shape[-1].eq(b.shape[0]))
    inner = b.shape[0] if known(b.shape[0]) is not None else a.shape[-1]
    shape, rows = (*a.shape[:-1], *b.shape[1:]), len(a.shape) - 1
    maps.check_size(e, (*shape, inner), _MOST_PRODUCTS[len(shape)])

    def value(outer: Point) -> Register:
        def term(point: Point) -> Register:
            x = a.read(Point((*outer.indices[:rows], *point.indices), point.lanes))
            return x * b.read(Point((*point.indices, *outer.indices[rows:]), point.lanes, 0))

        return total(e, Formula(dtype, (inner,), term, ())).convert(dtype)

    if len(shape) < 2 or dtype is not FLOAT64 or not 0 < (known(inner) or 0) <= LONGEST_PINNED:
        return _each_of(e, dtype, shape, value)

    def across(point: Point) -> Register:
        """The lanes are a row's, and each adds in the same order as it would alone."""
        (i, j), steps = point.indices, map(e.value, range(known(inner)))
        terms = (a.read(Point((i, k))) * b.read(Point((k, j), point.lanes)) for k in steps)
        return reduce(operator.add, terms, constant(e, 0, dtype))

    e.make_inexact()
    return maps.stored(e, Formula(dtype, shape, across, ()))
