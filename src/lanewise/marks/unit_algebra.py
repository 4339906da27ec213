"""Compares products of units, with the help of their own library where it can give any.

Some units are only names, and some, such as magnitudes, cannot be multiplied. Nothing can then tell
whether km/h times h is km, and what cannot be told is not refused.
"""

from __future__ import annotations

import math
from functools import reduce
from operator import mul
from typing import Any

from lanewise.marks.labelled import is_same_unit

#: Units, each with its power.
Factors = list[tuple[Any, float]]

_ROUNDING = 1e-9  # of a sum of powers such as 1/3


def is_pure(unit: object) -> bool:
    return str(unit) in ("", "dimensionless")


def spelt(factors: Factors) -> str:
    return " ".join(str(x) if n == 1 else f"{x}^{n:g}" for x, n in _collected(factors))


def differ(a: Factors, b: Factors) -> bool:
    ratio = _ratio(a, b)
    if len(ratio) < 2:
        return any(not _may_be_one([(unit, 1)], otherwise=False) for unit, _ in ratio)
    is_one_over_another = len(ratio) == 2 and ratio[0][1] == -ratio[1][1]
    return is_one_over_another or not _may_be_one(ratio, otherwise=True)


def differ_in_scale(a: Factors, b: Factors) -> bool:
    """As km and m do, but not km and s."""
    if not differ(a, b):
        return False
    ratio = _product(_ratio(a, b))
    return ratio is None or not _has_a_dimension(ratio)


def may_be_radians(factors: Factors) -> bool:
    factors = _collected(factors)
    if len(factors) == 1 and str(factors[0][0]) in ("rad", "radian"):
        return True
    product = _product(factors)
    if hasattr(product, "decompose"):
        product = product.decompose()
    return str(product) == "rad" or not differ(factors, [])


def _collected(factors: Factors) -> Factors:
    """Each unit once, and none that is pure or that cancels."""
    totals: Factors = []
    for unit, power in factors:
        for place, (other, total) in enumerate(totals):
            if is_same_unit(unit, other):
                totals[place] = other, total + power
                break
        else:
            totals.append((unit, power))
    return [(unit, n) for unit, n in totals if abs(n) > _ROUNDING and not is_pure(unit)]


def _ratio(a: Factors, b: Factors) -> Factors:
    return _collected([*a, *((unit, -power) for unit, power in b)])


def _product(factors: Factors) -> Any:
    """None, if no library can work it out."""
    try:
        return reduce(mul, (unit**power for unit, power in factors))
    except (TypeError, ValueError):
        return None


def _has_a_dimension(unit: Any) -> bool:
    if hasattr(unit, "is_equivalent"):  # astropy's
        return not unit.is_equivalent(unit**0)
    return bool(getattr(unit, "dimensionality", None))


def _may_be_one(factors: Factors, otherwise: bool) -> bool:
    """`otherwise` is the answer where no library can tell."""
    product = _product(factors)
    if product is None:
        return otherwise
    if _has_a_dimension(product):
        return False
    try:
        one = product**0
        return math.isclose(one.m_from(product), 1) if hasattr(one, "m_from") else product == one
    except (TypeError, ValueError):  # pint converts no product of degrees Celsius
        return otherwise
