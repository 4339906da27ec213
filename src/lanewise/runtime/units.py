"""Which units a call combines, and whether they agree.

An op that no table here names is taken to need one unit in all its operands and numbers, and to
give a result in that unit. So a new op refuses too much, and never drops a unit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.graph import Graph
from lanewise.graph.op import OPS, Op, Parameter
from lanewise.graph.stand_ins import StandIn
from lanewise.runtime.function import Function
from lanewise.runtime.labelled import CONVERT, Marks, unit_of

#: The position of `out` among the arguments.
OUT = -1

# Each is by the op's name, or by its `reduce`.
_UNITLESS_RESULT = {
    *("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"),
    *("isclose", "allclose", "array_equal", "floor_divide", "searchsorted", "sign", "signbit"),
    *("isnan", "isinf", "isfinite", "logical_not", "any", "all", "count", "count_nonzero"),
    *("argmin", "argmax", "nanargmin", "nanargmax", "argsort", "asin", "acos", "atan", "atan2"),
}
_POWER_OF_RESULT = {
    "square": 2,
    "var": 2,
    "nanvar": 2,
    "sqrt": 0.5,
    "rsqrt": -0.5,
    "reciprocal": -1,
}
_POWERS_OF_FACTORS = {"multiply": (1, 1), "matmul": (1, 1), "divide": (1, -1)}
_TAKE_ANY = "logical_and", "logical_or", "logical_xor"
_TAKE_RADIANS = "sin", "cos", "tan"
# Operands whose unit, if any, is their own affair.
_APART = {
    *(("where", "condition"), ("masked_select", "mask"), ("copysign", "y"), ("pow", "y")),
    *(("average", "weights"), ("histogram", "weights")),
}
_PURE_NUMBERS = "where", "q", "rtol", "ddof"

#: A product of powers of the arguments' units: (position, power) for each.
Powers = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class _InUnit:
    """A value of a graph. With no powers it may be in any unit, as a plain number may."""

    powers: Powers = ()

    def __getitem__(self, _item: int) -> _InUnit:
        return self

    def to_the(self, power: float) -> _InUnit:
        return _InUnit(tuple((position, each * power) for position, each in self.powers))


@dataclass
class Demands:
    """What a graph needs of its arguments' units."""

    equal: list[tuple[Powers, Powers]] = field(default_factory=list)
    radians: list[Powers] = field(default_factory=list)

    def apply(self, op: Op, args: list[Any]) -> _InUnit | tuple[_InUnit, ...]:
        """The unit of the op's result."""
        named = [(op.parameter(position), arg) for position, arg in enumerate(args)]
        by_name = {parameter.name: arg for parameter, arg in named}
        name = str(by_name.get("reduce", op.title))
        units = [_as_unit(arg) for parameter, arg in named if shares_the_unit(op, parameter)]
        if name in _TAKE_ANY:
            return _InUnit()
        if name in _POWERS_OF_FACTORS:
            return _product(units, _POWERS_OF_FACTORS[name])
        common = self.meet(units)
        if name in _TAKE_RADIANS:
            if common.powers:
                self.radians.append(common.powers)
            return _InUnit()
        if op.title == "histogram":
            return _as_unit(by_name["weights"]), common
        if op.name == "topk":
            return common, _InUnit()
        return (
            _InUnit() if name in _UNITLESS_RESULT else common.to_the(_POWER_OF_RESULT.get(name, 1))
        )

    def meet(self, units: Sequence[_InUnit]) -> _InUnit:
        known = [unit for unit in dict.fromkeys(units) if unit.powers]
        self.equal += [(known[0].powers, other.powers) for other in known[1:]]
        return known[0] if known else _InUnit()


def _as_unit(arg: object) -> _InUnit:
    return arg if type(arg) is _InUnit else _InUnit()


def _product(units: Sequence[_InUnit], powers: Sequence[int]) -> _InUnit:
    if not all(unit.powers for unit in units):
        return _InUnit()  # a plain factor may be a conversion
    return _InUnit(sum((x.to_the(n).powers for x, n in zip(units, powers, strict=False)), ()))


def shares_the_unit(op: Op, parameter: Parameter) -> bool:
    is_apart = parameter.name in _PURE_NUMBERS or (op.title, parameter.name) in _APART
    return parameter.takes_floats and not (parameter.is_index or is_apart)


def demands_of(graph: Graph, count: int, with_units: Sequence[int]) -> Demands:
    """For a call of `count` arguments."""
    demands = Demands()
    given = [_InUnit(((at, 1),) if at in with_units else ()) for at in range(count)]
    results = graph.evaluate(given, demands.apply)
    if OUT in with_units:
        demands.meet([results[0], _InUnit(((OUT, 1),))])
    return demands


#: Units, each with its power.
_Factors = list[tuple[Any, float]]


def check(function: Function, demands: Demands, marks: dict[int, Marks]) -> None:
    def described(powers: Powers, factors: _Factors) -> str:
        names = ["out" if at == OUT else function.name_of(at) for at in dict(powers)]
        value = names[0] if powers[0][1] == len(powers) == 1 else f"a value from {names[0]}"
        unit = " ".join(str(x) if n == 1 else f"{x}^{n:g}" for x, n in factors)
        return f"{value} is in {unit}" if unit else f"{value} is a pure number"

    for first, second in demands.equal:
        a, b = _factors(first, marks), _factors(second, marks)
        if _differ(a, b):
            raise InvalidArgumentError(
                f"{described(first, a)} but {described(second, b)}; {CONVERT}"
            )
    for powers in demands.radians:
        factors = _factors(powers, marks)
        if len(factors) == 1 and str(factors[0][0]) not in ("rad", "radian"):
            raise InvalidArgumentError(
                f"{described(powers, factors)}; units are not converted, so give angles in radians"
            )


def _factors(powers: Powers, marks: dict[int, Marks]) -> _Factors:
    """One, where the units' own library can multiply them."""
    units: list[Any] = []
    totals: list[float] = []
    for position, power in powers:
        if (unit := marks[position].unit) not in units:
            units.append(unit)
            totals.append(0)
        totals[units.index(unit)] += power
    factors = [(unit, total) for unit, total in zip(units, totals, strict=True) if total]
    if factors and [total for _, total in factors] != [1] and hasattr(units[0], "__pow__"):
        factors = [(reduce(mul, (unit**total for unit, total in factors)), 1)]
    return [factor for factor in factors if not _is_pure(factor[0])]


def _differ(a: _Factors, b: _Factors) -> bool:
    if len(a) != len(b) and max(len(a), len(b)) > 1:
        return False  # they are only names, so nothing can tell whether km/h times h is km
    return len(a) != len(b) or any(factor not in b for factor in a)


def _is_pure(unit: object) -> bool:
    return str(unit) in ("", "dimensionless")


def quantities_in(value: Any) -> Iterator[Any]:
    """Whatever has a unit, of a value or among its items."""
    if isinstance(value, list | tuple):
        for item in value:
            if type(item) not in (int, float):
                yield from quantities_in(item)
    elif unit_of(value) is not None:
        yield value


def without_units(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(without_units, value)) if any(True for _ in quantities_in(value)) else value
    return value if unit_of(value) is None else np.asarray(value)


def refuse_units(value: object, argument: str) -> None:
    for quantity in quantities_in(value):
        if not _is_pure(unit := unit_of(quantity)):
            raise InvalidArgumentError(f"{argument} is in {unit}; it must be a pure number")


def in_unit_of(x: Any, value: object, argument: str, name: str = "x") -> Any:
    """`x`, which must be in the unit of an argument that is about to be read as plain numbers."""
    for quantity in quantities_in(value):
        if type(x) is StandIn:  # its unit is known only at each call
            x = OPS["in unit of"].call(None, x, quantity)
            continue
        for own in quantities_in(x):
            if not unit_of(own) == unit_of(quantity):
                raise InvalidArgumentError(
                    f"{name} is in {unit_of(own)} but {argument} is in {unit_of(quantity)}; "
                    f"{CONVERT}"
                )
    return x
