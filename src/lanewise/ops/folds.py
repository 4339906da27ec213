"""Each statistic as a fold: what to feed which reducer, and how to read the final state.

Axis reductions, group reductions and chunked arrays all build on these. A fold is made from the
elements and `count`, the most that any one result takes in, which sets the accumulators' width.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import NamedTuple

from lanewise.core.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    SIGNED,
    UINT8,
    UINT64,
    DType,
    as_dtype,
    holds,
)
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.ir import accumulators, complexes, numerics, scaled_sums
from lanewise.ir.accumulators import HALVES_IN_A_BLOCK, quotient, summation, tally, total
from lanewise.ir.elementary.geometry import hypot
from lanewise.ir.expr import Expr, const, from_parts, select, storage
from lanewise.ir.moments import byte_moments, dispersion, moments, pivoted_sums, scaled_squares
from lanewise.ir.numerics import is_nan, pack, unpack
from lanewise.ir.reducer import Reducer, Values, masked, product
from lanewise.lower.lowering import lowering, passed
from lanewise.lower.values import Value, as_number


class Fold(NamedTuple):
    reducer: Reducer
    inputs: Values
    finish: Callable[[Values, Expr], Expr]  # (state, int64 number of elements) -> stored result
    dtype: DType
    needs_elements: bool = False  # it has no answer for none


def values_of(x: Value, dtype: DType, skip_nan: bool = False, neutral: int = 0) -> Expr:
    """The elements cast to `dtype`, in its working type, with `neutral` for a skipped NaN."""
    stored = numerics.cast(x.expr, x.element, dtype)
    if skip_nan and x.element.is_inexact:
        return select(_missing(x), unpack(stored, dtype).like(neutral), unpack(stored, dtype))
    return unpack(stored, dtype)


def _missing(x: Value) -> Expr:
    return is_nan(unpack(x.expr, x.element))


def _wide() -> DType:
    return FLOAT64 if lowering().has_float64 else FLOAT32


def total_dtype(x: Value, dtype: object) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    return x.element if x.element.is_inexact or x.element is UINT64 else INT64


def mean_dtype(element: DType) -> DType:
    return element if element.is_inexact else FLOAT64


def is_long_integer(dtype: DType) -> bool:
    """Whether float64 may round it."""
    return dtype.is_integer and not holds(FLOAT64, dtype)


def float_dtype(x: Value, dtype: object) -> DType:
    if dtype is None:
        return mean_dtype(x.element)
    result = as_dtype(dtype)
    if not result.is_float:
        raise InvalidArgumentError(f"dtype is {result}; it must be a float dtype")
    return result


def _parts(x: Value, dtype: DType, skip_nan: bool) -> list[Value]:
    """Of the elements in a complex dtype. If a NaN is to be skipped, the other part is NaN too."""
    z = numerics.cast(x.expr, x.element, dtype)
    parts = [select(is_nan(z), part.like(math.nan), part) if skip_nan else part for part in z.parts]
    return [Value(x.shape, dtype.part, part, x.layout, x.steps) for part in parts]


def _side_by_side(a: Fold, b: Fold, joined: Callable[[Expr, Expr], Expr], dtype: DType) -> Fold:
    words = len(a.reducer.state)

    def finish(state: Values, count: Expr) -> Expr:
        return joined(a.finish(state[:words], count), b.finish(state[words:], count))

    return Fold(product(a.reducer, b.reducer), a.inputs + b.inputs, finish, dtype, a.needs_elements)


def linear(make: Callable[..., Fold]) -> Callable[..., Fold]:
    """The same fold, for complex numbers too, whose parts it takes one by one."""

    @wraps(make)
    def fold_of(
        x: Value, count: int, dtype: object = None, skip_nan: bool = False, **more: object
    ) -> Fold:
        result = x.element if dtype is None else as_dtype(dtype)
        if result is BOOL or not (result.is_complex or x.element.is_complex):
            return make(x, count, dtype, skip_nan, **more)
        real, imag = (make(y, count, None, skip_nan, **more) for y in _parts(x, result, skip_nan))
        return _side_by_side(real, imag, from_parts, result)

    return fold_of


def _summed_as(x: Value, count: int, result: DType) -> DType:
    """The type to add in: integers stay narrow where casting them first would change nothing."""
    if x.element.is_float or not (holds(result, x.element) or result is INT64):
        return result
    return x.element if result.is_integer or count * x.element.max < 1 << 62 else result


def _summing(
    x: Value, count: int, result: DType, skip_nan: bool, casts_first: bool
) -> tuple[Reducer, Expr, Callable[[Expr], Expr]]:
    """A summation, its input, and what brings its answer back to the elements' scale."""
    if result.is_float and is_long_integer(x.element) and not casts_first:
        return accumulators.long_integer_sum(x.element, count), x.expr, lambda answer: answer
    element = _summed_as(x, count, result)
    reducer = summation(element, count, lowering().has_float64)
    values = values_of(x, element, skip_nan)
    if element is not BFLOAT16:
        return reducer, values, lambda answer: answer
    # It has the range of the float32 that it is added in, but spare bits to be scaled down exactly.
    return reducer, values * (1 / HALVES_IN_A_BLOCK), lambda answer: answer * HALVES_IN_A_BLOCK


@linear
def sum_of(x: Value, count: int, dtype: object = None, skip_nan: bool = False) -> Fold:
    result = total_dtype(x, dtype)
    if result is BOOL:
        return _any_true(values_of(x, BOOL, skip_nan))
    return _total_of(x, count, result, skip_nan, casts_first=True)


def float_sum_of(x: Value, count: int, skip_nan: bool) -> Fold:
    """The sum in the dtype of the mean. Integers are added first, and rounded once."""
    if x.element.is_complex:
        return sum_of(x, count, None, skip_nan)
    return _total_of(x, count, mean_dtype(x.element), skip_nan, casts_first=False)


def _total_of(x: Value, count: int, result: DType, skip_nan: bool, casts_first: bool) -> Fold:
    reducer, values, unscaled = _summing(x, count, result, skip_nan, casts_first)
    return Fold(reducer, (values,), lambda state, _: pack(unscaled(total(state)), result), result)


@linear
def mean_of(
    x: Value, count: int, dtype: object = None, skip_nan: bool = False, counted: bool = False
) -> Fold:
    """With `counted`, the number that it is finished with leaves out what it skips."""
    result = float_dtype(x, dtype)
    if result is FLOAT64 and x.element is FLOAT64:  # whose sum may overflow where its mean does not
        averaging, mean = accumulators.averaging(count)
        fold = Fold(averaging, (values_of(x, result, skip_nan),), mean, result)
    elif result in (FLOAT32, BFLOAT16) and not lowering().has_float64:  # and so may this one's
        fold = Fold(
            scaled_sums.scaled_sum(summation(FLOAT32, count, has_float64=False)),
            scaled_sums.term(values_of(x, result, skip_nan)),
            lambda state, elements: pack(scaled_sums.mean(state, elements), result),
            result,
        )
    else:
        reducer, values, unscaled = _summing(x, count, result, skip_nan, dtype is not None)

        def finish(state: Values, elements: Expr) -> Expr:
            return pack(unscaled(quotient(state, elements, lowering().has_float64)), result)

        fold = Fold(reducer, (values,), finish, result)
    return fold if counted else over_numbers(fold, x, skip_nan)


def over_numbers(fold: Fold, x: Value, skip_nan: bool) -> Fold:
    """The fold, finished with the number of elements that it has not skipped."""
    if not (skip_nan and x.element.is_float):
        return fold
    reducer, inputs = product(fold.reducer, tally()), (*fold.inputs, ~_missing(x))
    return Fold(reducer, inputs, lambda state, _: fold.finish(state[:-1], state[-1]), fold.dtype)


def variance_of(
    x: Value,
    count: int,
    dtype: object = None,
    ddof: object = 0,
    skip_nan: bool = False,
    root: bool = False,
    of_window: bool = False,
) -> Fold:
    if x.element.is_complex:
        parts = _parts(x, x.element, skip_nan)
        real, imag = (variance_of(y, count, dtype, ddof, skip_nan, root, of_window) for y in parts)

        def both(a: Expr, b: Expr) -> Expr:
            a, b = unpack(a, real.dtype), unpack(b, real.dtype)
            return pack(select(is_nan(a + b), a + b, hypot(a, b)) if root else a + b, real.dtype)

        return _side_by_side(real, imag, both, real.dtype)
    result, wide = float_dtype(x, dtype), _wide()
    exact = dtype is None and not holds(result, x.element)  # a 64-bit integer is not cast first
    values = x.expr if exact else values_of(x, result)
    skipping = skip_nan and x.element.is_float
    removed = passed(as_number(ddof, "ddof"), wide)

    def finish(state: Values, _: Expr) -> Expr:
        freedom = state[0] - removed
        divisor = select(freedom > 0, freedom, math.nan)
        return pack(dispersion(state, divisor, root), result)

    if of_window and values.dtype is FLOAT32 and wide is FLOAT64:
        sums = pivoted_sums(skipping)

        def finish_window(state: Values, count: Expr) -> Expr:
            number = count.convert(wide)
            divisor = select(number > removed, number * (number - removed), math.nan)
            variance = scaled_squares(state) / divisor
            return pack(variance.sqrt() if root else variance, result)

        return Fold(sums, (values,), finish_window, result)
    if x.element.size == 1 and wide is FLOAT64:  # every float dtype holds such values
        return Fold(byte_moments(x.element), (x.expr,), finish, result)
    return Fold(moments(values.dtype, wide, skipping), (values,), finish, result)


def product_of(x: Value, count: int, dtype: object = None, skip_nan: bool = False) -> Fold:
    result = total_dtype(x, dtype)
    values = values_of(x, result, skip_nan, 1)
    if result.is_complex:
        return Fold(
            complexes.running_product(result.part, _wide()),
            values.parts,
            lambda s, _: pack(
                from_parts(*(numerics.join_exponent(y, s[2]) for y in s[:2])), result
            ),
            result,
        )
    if not result.is_float:
        reducer = accumulators.integer_product(values.dtype)
        return Fold(reducer, (values,), lambda state, _: pack(state[0], result), result)
    reducer = accumulators.float_product(values.dtype, _wide())
    return Fold(reducer, (values,), lambda s, _: pack(numerics.join_exponent(*s), result), result)


def product_part_of(
    x: Value, count: int, part: int, dtype: None = None, skip_nan: bool = False
) -> Fold:
    """A float product's significand or its power of two, neither of which can overflow."""
    reducer = accumulators.float_product(x.element, x.element)
    values = values_of(x, x.element, skip_nan, 1)
    return Fold(reducer, (values,), lambda state, _: state[part], reducer.state[part].dtype)


def ordered(dtype: DType) -> DType:
    if dtype.is_complex:
        raise InvalidTypeError(f"the dtype is {dtype}, and complex numbers have no order")
    return dtype


def extreme_of(x: Value, count: int, largest: bool, skip_nan: bool = False) -> Fold:
    dtype = ordered(x.element)
    if not dtype.is_float:
        return Fold(accumulators.extreme(dtype, largest), (x.expr,), lambda s, _: s[0], dtype, True)
    signed = SIGNED[dtype.size]
    # NaN takes the key that always wins, or that always loses. Both read back as NaN.
    key = numerics.order_key(x.expr, dtype, signed.max if largest != skip_nan else signed.min)

    def finish(state: Values, _: Expr) -> Expr:
        return numerics.flip_negatives(state[0]).bitcast(storage(dtype))

    return Fold(accumulators.extreme(signed, largest), (key,), finish, dtype, True)


def _rank(x: Value, largest: bool, skip_nan: bool) -> Expr:
    """An integer that is the same for both zeros. NaN wins, or with `skip_nan` loses."""
    if not ordered(x.element).is_float:
        return x.expr.convert(UINT8) if x.element is BOOL else x.expr
    signed = SIGNED[x.element.size]
    key = numerics.order_key(x.expr, x.element, signed.max if largest != skip_nan else signed.min)
    return select(key.eq(-1), key.like(0), key)


def ties_of(x: Value, count: int, largest: bool, skip_nan: bool = False) -> Fold:
    """How many elements equal the extreme."""
    key, dtype = _rank(x, largest, skip_nan), INT32 if count <= INT32.max else INT64
    reducer = accumulators.ties_of_extreme(key.dtype, dtype, largest)
    return Fold(reducer, (key,), lambda state, _: state[1], dtype)


def place_of(x: Value, count: int, largest: bool, places: Expr, skip_nan: bool = False) -> Fold:
    """The first position of the extreme, where `places` numbers the elements, or -1 if all are
    skipped. Otherwise NaN wins."""
    key = _rank(x, largest, skip_nan)
    places = places.convert(INT32 if count <= INT32.max else INT64)
    reducer, nowhere = (
        accumulators.place_of_extreme(key.dtype, places.dtype, largest),
        places.dtype.max,
    )
    places = select(_missing(x), places.like(nowhere), places) if skip_nan else places

    def finish(state: Values, _: Expr) -> Expr:
        return select(state[1].eq(nowhere), state[1].like(-1), state[1]).convert(INT64)

    return Fold(reducer, (key, places), finish, INT64, True)


def end_of(x: Value, count: int, last: bool, places: Expr, skip_nan: bool = False) -> Fold:
    """The element with the first or the last of `places`."""
    if x.element.is_complex:
        parts = (end_of(y, count, last, places, skip_nan) for y in _parts(x, x.element, skip_nan))
        return _side_by_side(next(parts), next(parts), from_parts, x.element)
    places = places.convert(INT32 if count <= INT32.max else INT64)
    bits = x.expr.convert(UINT8) if x.element is BOOL else x.expr.bitcast(SIGNED[x.element.size])
    reducer = accumulators.place_of_extreme(places.dtype, bits.dtype, last)
    places = select(_missing(x), reducer.identity[0], places) if skip_nan else places

    def finish(state: Values, _: Expr) -> Expr:
        return state[1].ne(0) if x.element is BOOL else state[1].bitcast(x.expr.dtype)

    return Fold(reducer, (places, bits), finish, x.element, True)


def _any_true(truth: Expr) -> Fold:
    return Fold(accumulators.disjunction(), (truth,), lambda state, _: state[0], BOOL)


def any_of(x: Value, count: int) -> Fold:
    return _any_true(values_of(x, BOOL))


def all_of(x: Value, count: int) -> Fold:
    return _any_true(~values_of(x, BOOL))._replace(finish=lambda state, _: ~state[0])


def _count_true(truth: Expr, count: int) -> Fold:
    reducer = summation(BOOL, count, has_float64=True)
    return Fold(reducer, (truth,), lambda state, _: state[0].convert(INT64), INT64)


def nonzeros_of(x: Value, count: int) -> Fold:
    return _count_true(values_of(x, BOOL), count)


def numbers_of(x: Value, count: int) -> Fold:
    """How many elements are not NaN."""
    return _count_true(~_missing(x), count)


def heeded(x: Value, skip_nan: bool) -> Expr:
    return ~_missing(x) if skip_nan else const(True, BOOL)


def only_where(fold: Fold, mask: Expr) -> Fold:
    """The fold of the elements where `mask` is true."""
    reducer, inputs = product(masked(fold.reducer), tally()), (*fold.inputs, mask, mask)
    return Fold(reducer, inputs, lambda state, _: fold.finish(state[:-1], state[-1]), fold.dtype)


def starting_from(fold: Fold, initial: Expr, largest: bool, skip_nan: bool = False) -> Fold:
    """An extreme that takes in one more element."""
    one = extreme_of(Value((), fold.dtype, initial), 1, largest, skip_nan)

    def finish(state: Values, elements: Expr) -> Expr:
        return fold.finish(one.reducer.merged(state, one.inputs), elements)

    return fold._replace(finish=finish, needs_elements=False)
