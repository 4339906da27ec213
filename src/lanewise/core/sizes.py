"""Guarded symbolic sizes, so that planning one call plans all the calls like it.

Note [Sizes]
A Size stands wherever an int does, and annotations call it `int`. It has this call's value, and
the formula that gives it for any other. Arithmetic makes new Sizes. A comparison gives a real
bool and records a *guard*, which a later call must pass to reuse the plan. Any other use, such
as `range(size)`, hashing or formatting, *pins* it: a guard that it keeps its value. So no use can
go stale, and the only cost of a careless one is a plan that serves fewer calls.

To keep plans general, use `smaller` and `larger` in place of `min` and `max`, and pin a choice,
as in `int(smaller(size, 8))`, and not the size that it came from.

With an input `n` of 1000, `(n - 1) // 256 + 1` is a Size `blocks` of 4, and `blocks > 1` is True
and records the guard `1 < blocks`. A call with 5000 passes it, and gets the same plan with 20
blocks. A call with 200 fails it, and is planned anew. After `range(blocks)`, only 769 to 1024 pass.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce
from typing import Any, cast

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.formula import LEAST, MOST, Opcode, Term, assemble

_Range = tuple[int, int]

#: The classes of a framework's own symbolic numbers, and the Python type that each stands for.
SYMBOLS: dict[type, type] = {}

_MOST_INPUTS, _MOST_GUARDS = 512, 4096


class TooManyGuards(Exception):
    """Planning on Sizes would cost more than it could save. Plan again on pinned ones."""


class Sizes:
    """The inputs of one plan, and the guards that planning has recorded on them."""

    def __init__(self, values: Sequence[int], pinned: bool = False) -> None:
        self.inputs = [
            Size(self, Opcode.INPUT, number, 0, value, (LEAST, MOST))
            for number, value in enumerate(values)
        ]
        self.guards: list[Term] = []
        self._guarded: set[Hashable] = set()
        self._terms: dict[Hashable, Size] = {}
        self.steps: dict[Hashable, Size | int] = {}  # what each step of arithmetic has given
        self._untaken = iter(self.inputs)
        self._pins_all = pinned
        if pinned or len(values) > _MOST_INPUTS:
            for size in self.inputs:
                size.least = size.most = size.value

    def add(self, value: int, least: int = LEAST) -> int:
        """One more input, for a planner that finds them as it goes. `take` gives it again."""
        span = (value, value) if self._pins_all else (least, MOST)
        self.inputs.append(Size(self, Opcode.INPUT, len(self.inputs), 0, value, span))
        return cast(int, _settled(self.inputs[-1]))

    def take(self, value: int, least: int = LEAST) -> int:
        """The next input, which must have this value."""
        size = next(self._untaken, None)
        if size is None or size.value != value:
            raise InvalidArgumentError("an argument changed while the call was reading it")
        size.least = max(size.least, least)
        return cast(int, _settled(size))

    def formula(self, words: Sequence[int]) -> bytes:
        """What gives `words` for any inputs that pass the guards."""
        # Pins reject a call soonest, and vouch for every guard that is about pinned inputs alone.
        pinned = [size for size in self.inputs if not isinstance(_settled(size), Size)]
        fixed = set(map(id, pinned))

        def is_fixed(term: Term) -> bool:
            return all(isinstance(x, int) or id(x) in fixed for x in (term.left, term.right))

        for size in self._terms.values():  # each comes after its operands
            if is_fixed(size):
                fixed.add(id(size))
        guards = [Term(Opcode.EQUAL, size, size.value) for size in pinned]
        guards += [guard for guard in self.guards if not is_fixed(guard)]
        return assemble(len(self.inputs), guards, [_settled(word) for word in words])

    def guard(self, opcode: Opcode, left: Size | int, right: Size | int) -> None:
        if not all(LEAST <= value_of(each) <= MOST for each in (left, right)):
            # Against a number beyond 64 bits, every Size that fits compares the same way.
            left = right = left if isinstance(left, Size) else right
            opcode = Opcode.EQUAL
        key = opcode, identity(left), identity(right)
        if key not in self._guarded:
            self._guarded.add(key)
            self.guards.append(Term(opcode, left, right))
            if len(self.guards) > _MOST_GUARDS:
                raise TooManyGuards

    def term(
        self, opcode: Opcode, left: Size | int, right: Size | int, value: int, span: _Range
    ) -> Size | int:
        """The one Size for this step, or an int if the step can have no other value."""
        key = opcode, identity(left), identity(right)
        size = self._terms.get(key)
        if size is None:
            size = self._terms[key] = Size(self, opcode, left, right, value, span)
        size.least, size.most = max(size.least, span[0]), min(size.most, span[1])
        return _settled(size)


def _operator(opcode: Opcode, swap: bool = False) -> Callable[[Size, object], Size | int]:
    def method(self: Size, other: object) -> Any:
        if not isinstance(other, int | Size):
            return NotImplemented
        return _apply(opcode, other, self) if swap else _apply(opcode, self, other)

    return method


def _comparison(
    plain: Callable[[float, float], bool], guarded: Callable[[Size, Size | int], bool]
) -> Callable[[object, object], bool]:
    def method(self: Any, other: object) -> Any:
        if isinstance(other, float) and not math.isfinite(other):
            return plain(0, other)  # as any size does
        if isinstance(other, float) and other % 1:
            above = math.ceil(other)
            return plain(above - 1 if _is_less(self, above) else above, other)
        other = int(other) if isinstance(other, float) else other
        return guarded(self, other) if isinstance(other, int | Size) else NotImplemented

    return method


class Size(Term):
    """See Note [Sizes]. `least` and `most` bound it wherever the guards so far hold."""

    __slots__ = ("equal_to", "least", "most", "sizes", "value")
    __array_ufunc__ = None

    def __init__(
        self,
        sizes: Sizes,
        opcode: Opcode,
        left: Size | int,
        right: Size | int,
        value: int,
        span: _Range,
    ) -> None:
        self.opcode, self.left, self.right = opcode, left, right
        self.sizes, self.value = sizes, value
        self.least, self.most = span
        self.equal_to: Size | None = None  # a guard says so, and that one now stands for both

    __add__, __radd__ = _operator(Opcode.ADD), _operator(Opcode.ADD)
    __sub__, __rsub__ = _operator(Opcode.SUB), _operator(Opcode.SUB, swap=True)
    __mul__, __rmul__ = _operator(Opcode.MUL), _operator(Opcode.MUL)
    __floordiv__ = _operator(Opcode.FLOOR_DIVIDE)
    __rfloordiv__ = _operator(Opcode.FLOOR_DIVIDE, swap=True)
    __mod__, __rmod__ = _operator(Opcode.MODULO), _operator(Opcode.MODULO, swap=True)
    __and__, __rand__ = _operator(Opcode.AND), _operator(Opcode.AND)
    __or__, __ror__ = _operator(Opcode.OR), _operator(Opcode.OR)
    __lshift__, __rlshift__ = _operator(Opcode.SHIFT_LEFT), _operator(Opcode.SHIFT_LEFT, swap=True)

    def __rshift__(self, count: int) -> Size | int:
        return self // (1 << count)

    def __neg__(self) -> Size | int:
        return 0 - self

    def __abs__(self) -> Size | int:
        return self if self.least >= 0 else _apply(Opcode.MAX, self, -self, least=0)

    def bit_length(self) -> Size | int:
        return _apply(Opcode.BIT_LENGTH, abs(self), 0)

    __lt__ = _comparison(operator.lt, lambda a, b: _is_less(a, b))
    __gt__ = _comparison(operator.gt, lambda a, b: _is_less(b, a))
    __le__ = _comparison(operator.le, lambda a, b: not _is_less(b, a))
    __ge__ = _comparison(operator.ge, lambda a, b: not _is_less(a, b))
    __eq__ = _comparison(operator.eq, lambda a, b: _is_equal(a, b))
    __ne__ = _comparison(operator.ne, lambda a, b: not _is_equal(a, b))

    def __bool__(self) -> bool:
        return not _is_equal(self, 0)

    def __index__(self) -> int:
        _is_equal(self, self.value)
        return self.value

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, style: str) -> str:
        return format(int(self), style)


def smaller(*values: int) -> int:
    """`min`, with no guard."""
    if Size not in map(type, values):
        return min(values)
    return cast(int, reduce(partial(_apply, Opcode.MIN), cast(Sequence[Size | int], values)))


def larger(*values: int) -> int:
    """`max`, with no guard."""
    if Size not in map(type, values):
        return max(values)
    return cast(int, reduce(partial(_apply, Opcode.MAX), cast(Sequence[Size | int], values)))


def float_bits(size: Size, bits: int, dtype_number: int) -> int:
    """The `bits` that `size` has as a float, as a Size. It must be exact in float64."""
    real = size.sizes.term(Opcode.TO_FLOAT, size, 0, 0, (LEAST, MOST))
    return cast(int, size.sizes.term(Opcode.ENCODE, real, dtype_number, bits, (LEAST, MOST)))


def identity(size: Size | int) -> Hashable:
    """A key that records no guard. Sizes with one key are equal; others may be too."""
    return (id(size),) if isinstance(size, Size) else size


def _settled(size: Size | int) -> Size | int:
    """The simplest thing that the guards say equals `size`."""
    while isinstance(size, Size):
        if size.least == size.most:
            return size.value
        if size.equal_to is None:
            break
        size = size.equal_to
    return size


def value_of(size: Size | int) -> int:
    """In this call, with no guard."""
    return size.value if isinstance(size, Size) else size


def _range(size: Size | int) -> _Range:
    return (size.least, size.most) if isinstance(size, Size) else (size, size)


def _is_less(left: Size | int, right: Size | int) -> bool:
    a, b = _settled(left), _settled(right)
    (a_least, a_most), (b_least, b_most) = _range(a), _range(b)
    if a_most < b_least or a_least >= b_most or a is b:
        return a_most < b_least
    is_less = value_of(a) < value_of(b)
    low, high = (a, b) if is_less else (b, a)
    sizes = a.sizes if isinstance(a, Size) else cast(Size, b).sizes
    sizes.guard(Opcode.LESS if is_less else Opcode.AT_MOST, low, high)
    if isinstance(low, Size):
        low.most = min(low.most, _range(high)[1] - is_less)
    if isinstance(high, Size):
        high.least = max(high.least, _range(low)[0] + is_less)
    return is_less


def _is_equal(left: Size, right: Size | int) -> bool:
    a, b = _settled(left), _settled(right)
    a, b = (a, b) if isinstance(a, Size) else (b, a)
    if not isinstance(a, Size):
        return a == b
    b_least, b_most = _range(b)
    if a is b or a.most < b_least or b_most < a.least:
        return a is b
    is_equal = a.value == value_of(b)
    a.sizes.guard(Opcode.EQUAL if is_equal else Opcode.UNEQUAL, a, b)
    if is_equal:
        a.least, a.most = max(a.least, b_least), min(a.most, b_most)
        if isinstance(b, Size):
            b.equal_to = a
    elif not isinstance(b, Size):
        a.least, a.most = a.least + (a.least == b), a.most - (a.most == b)
    return is_equal


ARITHMETIC: dict[Opcode, Callable[[int, int], int]] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.FLOOR_DIVIDE: operator.floordiv,
    Opcode.MODULO: operator.mod,
    Opcode.MIN: min,
    Opcode.MAX: max,
    Opcode.AND: operator.and_,
    Opcode.OR: operator.or_,
    Opcode.SHIFT_LEFT: operator.lshift,
    Opcode.BIT_LENGTH: lambda a, _: a.bit_length(),
}
# The right operand that leaves the left one as it is.
_NEUTRAL = {Opcode.ADD: 0, Opcode.SUB: 0, Opcode.OR: 0, Opcode.MUL: 1, Opcode.FLOOR_DIVIDE: 1}


def _apply(opcode: Opcode, left: Size | int, right: Size | int, least: int = LEAST) -> Size | int:
    a, b = _settled(left), _settled(right)
    owner = a if isinstance(a, Size) else b
    if not isinstance(owner, Size):
        return ARITHMETIC[opcode](value_of(a), value_of(b))
    # Planning repeats a few steps very often. They give what they gave, while their bounds stay.
    key = (
        opcode,
        (id(a), a.least, a.most) if isinstance(a, Size) else a,
        (id(b), b.least, b.most) if isinstance(b, Size) else b,
        least,
    )
    result = owner.sizes.steps.get(key)
    if result is None:
        result = owner.sizes.steps[key] = _step(owner.sizes, opcode, a, b, least)
    return _settled(result)


def _step(sizes: Sizes, opcode: Opcode, a: Size | int, b: Size | int, least: int) -> Size | int:
    function = ARITHMETIC[opcode]
    simpler = _simplified(opcode, a, b)
    if simpler is not None:
        return simpler
    value = function(value_of(a), value_of(b))
    if not all(LEAST <= each <= MOST for each in (value, value_of(a), value_of(b))):
        return function(int(a), int(b))
    if opcode in (Opcode.FLOOR_DIVIDE, Opcode.MODULO) and _is_less(b, 1):
        return function(int(a), int(b))
    if opcode is Opcode.SHIFT_LEFT and (_is_less(b, 0) or _is_less(62, b)):
        return function(int(a), int(b))
    low, high = _bounds(opcode, _range(a), _range(b))
    return sizes.term(opcode, a, b, value, (max(low, least), high))


def _simplified(opcode: Opcode, a: Size | int, b: Size | int) -> Size | int | None:
    if not isinstance(b, Size) and _NEUTRAL.get(opcode) == b:
        return a
    if opcode in (Opcode.MIN, Opcode.MAX):
        for low, high in (a, b), (b, a):
            if low is high or _range(low)[1] <= _range(high)[0]:
                return low if opcode is Opcode.MIN else high
    return 0 if opcode is Opcode.SUB and a is b else None


def _bounds(opcode: Opcode, a: _Range, b: _Range) -> _Range:
    if opcode is Opcode.MODULO:
        return 0, b[1] - 1
    if opcode in (Opcode.AND, Opcode.OR):
        masks = [most for least, most in (a, b) if least >= 0]
        limit = 1 << max(end.bit_length() for end in (*a, *b))
        return (0, min(masks)) if masks and opcode is Opcode.AND else (-limit, limit)
    # The others are monotonic in each operand, so their extremes are at the corners.
    corners = [ARITHMETIC[opcode](x, y) for x in a for y in b]
    return min(corners), max(corners)
