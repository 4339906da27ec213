"""Python's ints in 64 bits. Whatever would need more is left to Python."""

from __future__ import annotations

import operator
from collections.abc import Callable

from lanewise.acceleration.loops.emitter import Emitter, is_below
from lanewise.acceleration.loops.values import NO_HINT, Hint, Known, Number, Value, expected, known
from lanewise.acceleration.reading.script import Stop
from lanewise.core.dtypes import FLOAT64, INT64, UINT64
from lanewise.jit.values import Register

#: A range lies within this, and so does any number whose `least` is known, but for small steps.
FAR = 1 << 62
TOO_LONG = "an int has over 64 bits"

_CHECKED = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_SMALL_STEP = 1 << 20
_EXACT_IN_A_FLOAT = 1 << 53


def as_index(e: Emitter, value: Value | None) -> Number:
    """As `operator.index` gives it, though no bool is taken."""
    number = expected(value, Number)
    if not number.dtype.is_integer:
        raise Stop(f"a {number.dtype} stands for an int")
    wide = number.value.convert(INT64)
    if number.dtype is UINT64:
        e.check(wide >= 0, TOO_LONG)
    is_natural = number.dtype.kind == "u" and number.dtype.size < 8
    return Number(wide, e.flag(False), Hint(0) if is_natural else number.least)


def position_in(e: Emitter, index: Value, length: Register) -> Register:
    """A negative index counts from the end."""
    at, _, least, _ = as_index(e, index)
    if isinstance(at, Known):
        at = at + length if at.number < 0 else at
        e.check_below(at, length)
        return at
    if (at.name, length.name) in e.positions:
        return e.positions[at.name, length.name]
    with e.passage() as passage:
        position = e.variable(at)
        if least.fact is not None and least.fact >= 0:
            e.check_below(at, length)
        else:
            with e.when(~is_below(at, length), rarely=True):
                e.check_below(at + length, length)
                position.value = at + length
        result = e.positions[at.name, length.name] = position.value
    passage.means("check position", at, length)
    passage.means("position", at, length, gives=result)
    return result


def exact_float(e: Emitter, number: Number) -> Register:
    """Python compares and divides ints exactly, which a float does only below 2^53."""
    if not number.dtype.is_float:
        e.check_below(number.value + _EXACT_IN_A_FLOAT, 2 * _EXACT_IN_A_FLOAT, "an int is huge")
    return number.value.convert(FLOAT64)


def operate(e: Emitter, function: Callable[..., object], a: Number, b: Number) -> Number:
    """On int64s, which NumPy lets wrap."""
    x, y, is_numpy = a.value, b.value, a.is_numpy | b.is_numpy
    may_wrap = is_numpy if known(is_numpy) == 0 or not e.why_heeded else e.flag(False)
    if function in _CHECKED:
        least = _least(function, a, b)
        if least:
            whole = _unchecked(function, x, y)
        else:
            whole = _checked(e, _CHECKED[function], x, y, may_wrap)
        if known(y) == 1 and function is not operator.mul:
            e.offsets[whole.name] = 1 if function is operator.add else -1
        return Number(whole, is_numpy, least or NO_HINT)
    if function is operator.floordiv:
        return Number(divided(e, x, y)[0], is_numpy)
    if function is operator.mod:
        return Number(_modulo(e, x, y), is_numpy)
    if function is operator.pow:
        return Number(_power(e, x, y, may_wrap), is_numpy)
    if function is operator.rshift:
        e.check(y >= 0)
        return Number(x >> y.min(63), is_numpy)
    if function is operator.lshift:
        e.check_below(y, 64, TOO_LONG)
        e.check(may_wrap | (x << y >> y).eq(x), TOO_LONG)
        return Number(x << y, is_numpy)
    result = function(x, y)
    assert isinstance(result, Register)
    return Number(result, is_numpy)


def _least(function: Callable[..., object], a: Number, b: Number) -> Hint | None:
    """Of a small step from a number that cannot overflow."""
    if function is operator.add and isinstance(a.value, Known):
        a, b = b, a
    step = known(b.value)
    if a.least.fact is None or step is None or abs(step) > _SMALL_STEP:
        return None
    return Hint(function(a.least.fact, step)) if function in (operator.add, operator.sub) else None


def _unchecked(function: Callable[..., object], x: Register, y: Register) -> Register:
    if isinstance(x, Known) and isinstance(y, Known):
        return x + y if function is operator.add else x - y
    return never_wrapping(_CHECKED[function], x, y)


def never_wrapping(name: str, x: Register, y: Register) -> Register:
    return x.code.compute(name, INT64, 1, f"{name} nsw {{0}}, {{1.name}}", x, y)


def _checked(e: Emitter, name: str, x: Register, y: Register, may_wrap: Register) -> Register:
    if isinstance(x, Known) and isinstance(y, Known):
        exact = getattr(operator, name)(x.number, y.number)
        e.check(may_wrap | e.flag(INT64.min <= exact <= INT64.max), TOO_LONG)
        return e.value(exact)
    with e.passage() as passage:
        result, overflows = e.with_overflow(name, x, y)
    passage.means(name, x, y, gives=result)
    passage.means("overflows", x, y, gives=overflows, detail=name)
    e.check(may_wrap | ~overflows, TOO_LONG)
    return result


def divided(e: Emitter, x: Register, y: Register) -> tuple[Register, Register]:
    """The floor of the quotient, and the remainder."""
    divisor = known(y)
    if divisor is not None and divisor > 0 and divisor.bit_count() == 1:
        return x >> divisor.bit_length() - 1, x & divisor - 1
    quotient, remainder = e.variable(0), e.variable(x)
    # An index that wraps round is mostly in range already, and a division is slow.
    needs_dividing = e.flag(True) if divisor is not None else ~is_below(x, y.max(0))
    with e.when(needs_dividing, rarely=divisor is None):
        e.check(y.ne(0) & (y.ne(-1) | x.ne(INT64.min)))
        cut = x / y
        rest = x - cut * y
        is_past = rest.ne(0) & ((rest ^ y) < 0)
        quotient.value = cut - is_past.convert(INT64)
        remainder.value = is_past.select(rest + y, rest)
    return quotient.value, remainder.value


def _modulo(e: Emitter, x: Register, y: Register) -> Register:
    divisor = known(y)
    if divisor is not None and (divisor <= 0 or divisor.bit_count() == 1):
        return divided(e, x, y)[1]
    is_positive = y > 0
    with e.passage() as passage:
        _, remainder = divided(e, x, y)
    passage.means("check", is_positive)
    passage.means("modulo", x, y, gives=remainder)
    return remainder


def _power(e: Emitter, x: Register, y: Register, may_wrap: Register) -> Register:
    e.check(y >= 0, "an int has a negative exponent")
    if known(y) == 2:
        return _checked(e, "mul", x, x, may_wrap)
    result, base, left = e.variable(1), e.variable(x), e.variable(y)
    with e.loop() as go_on_if:
        with e.when((left.value & 1).ne(0)):
            result.value = _checked(e, "mul", result.value, base.value, may_wrap)
        left.value >>= 1
        go_on_if(left.value > 0)
        base.value = _checked(e, "mul", base.value, base.value, may_wrap)
    return result.value
