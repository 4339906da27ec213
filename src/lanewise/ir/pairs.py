"""Numbers of twice a float type's precision, as the unevaluated sum of two floats."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.core.dtypes import FLOAT64
from lanewise.ir.expr import Expr, fma, select


@dataclass(frozen=True)
class Pair:
    """Products, quotients and roots need *normal* pairs, whose `low` is about an ulp of `high`.
    They give normal ones. A sum is normal unless it cancels."""

    high: Expr
    low: Expr

    @classmethod
    def of(cls, x: Expr) -> Pair:
        return cls(x, x.like(0))

    @property
    def rounded(self) -> Expr:
        return self.high + self.low

    def normal(self) -> Pair:
        return ordered_sum(self.high, self.low)

    def plus_low(self, small: Expr) -> Pair:
        return Pair(self.high, self.low + small)

    def plus_smaller(self, other: Pair) -> Pair:
        return ordered_sum(self.high, other.high).plus_low(self.low + other.low)

    def scaled(self, power_of_two: Expr | float) -> Pair:
        return Pair(self.high * power_of_two, self.low * power_of_two)

    def where(self, condition: Expr, other: Pair) -> Pair:
        return Pair(
            select(condition, self.high, other.high), select(condition, self.low, other.low)
        )

    def __neg__(self) -> Pair:
        return Pair(-self.high, -self.low)

    def __add__(self, other: Pair | Expr | float) -> Pair:
        if isinstance(other, Pair):
            return exact_sum(self.high, other.high).plus_low(self.low + other.low)
        return exact_sum(self.high, self.high.like(other)).plus_low(self.low)

    def __mul__(self, other: Pair | Expr) -> Pair:
        factor = other.high if isinstance(other, Pair) else other
        product = exact_product(self.high, factor)
        low = fma(self.low, factor, product.low)
        return Pair(
            product.high, fma(self.high, other.low, low) if isinstance(other, Pair) else low
        )

    def __truediv__(self, other: Pair) -> Pair:
        inverse = other.high.like(1) / other.high
        quotient = self.high * inverse
        left = fma(-quotient, other.low, fma(-quotient, other.high, self.high) + self.low)
        return Pair(quotient, left * inverse)

    def sqrt(self) -> Pair:
        root = self.high.sqrt()
        left = fma(-root, root, self.high) + self.low
        return Pair(root, left / select(root > 0, root + root, 1))


def exact_sum(x: Expr, y: Expr) -> Pair:
    high = x + y
    from_y = high - x
    return Pair(high, (x - (high - from_y)) + (y - from_y))


def ordered_sum(larger: Expr, smaller: Expr) -> Pair:
    """Exact, in half the steps, if the first is 0 or has no lower an exponent."""
    high = larger + smaller
    return Pair(high, smaller - (high - larger))


def plus_small_product(larger: Expr, x: Expr, y: Expr) -> Pair:
    """`larger + x * y`, where the product is at most half as large."""
    high = fma(x, y, larger)
    return Pair(high, fma(x, y, larger - high))


def halves_of(integer: Expr) -> tuple[Expr, Expr]:
    """A 64-bit integer as two float64s, of its upper and its lower 32 bits."""
    low = integer & 0xFFFF_FFFF
    return (integer - low).convert(FLOAT64), low.convert(FLOAT64)


def exact_integer(integer: Expr) -> Pair:
    """A 64-bit integer as the nearest float64, and what that leaves out."""
    return ordered_sum(*halves_of(integer))


def exact_product(x: Expr, y: Expr) -> Pair:
    high = x * y
    return Pair(high, fma(x, y, -high))
