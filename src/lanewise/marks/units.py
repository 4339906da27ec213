"""Which units a call combines, and whether they agree.

An op that no table here names is taken to need one unit in all its operands and numbers, and to
give a result in that unit. So an op that changes the unit must be named here.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lanewise.core.dtypes import BOOL, as_dtype
from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.graph import Graph
from lanewise.graph.op import Op, Parameter, Role, identity
from lanewise.graph.stand_ins import StandIn
from lanewise.marks import unit_algebra
from lanewise.marks.labelled import CONVERT, Marks, is_same_unit, unit_of
from lanewise.native.function import Function

#: The position of `out` among the arguments.
OUT = -1
#: It computes nothing, and is in a graph so that the units of its two operands are compared.
IN_UNIT_OF = identity("in unit of", Parameter(Role.ARRAY, "x"), Parameter(Role.ARRAY, "quantity"))

# Each is by the op's name, or by its `reduce`.
_UNITLESS_RESULT = {
    *("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"),
    *("isclose", "allclose", "array_equal", "floor_divide", "searchsorted", "sign", "signbit"),
    *("isnan", "isinf", "isfinite", "logical_not", "any", "all", "count", "count_nonzero"),
    *("argmin", "argmax", "nanargmin", "nanargmax", "argsort", "asin", "acos", "atan", "atan2"),
    "nonzero",
}
# No power of the operand's unit is known to be the result's.
_OBSCURE_RESULT = {
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "erf", "sigmoid"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "prod", "cumprod", "pow"),
    *("softmax", "log_softmax", "segment_softmax"),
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
    #: The op, such as `log`, that made it from a value in that unit. Its own unit is then unknown.
    obscured_by: str = ""

    def __getitem__(self, _item: int) -> _InUnit:
        return self

    @property
    def is_known(self) -> bool:
        return bool(self.powers) and not self.obscured_by

    def to_the(self, power: float) -> _InUnit:
        if not self.is_known:
            return _InUnit()
        return _InUnit(tuple((position, each * power) for position, each in self.powers))


@dataclass(frozen=True)
class _Computed:
    """A number that the host works out from others."""

    op: Op
    args: list[Any]


@dataclass
class Demands:
    """What a graph needs of its arguments' units."""

    equal: list[tuple[Powers, Powers]] = field(default_factory=list)
    #: These must be equal only if they measure the same thing, as in `log(a) - log(b)`.
    alike: list[tuple[Powers, Powers]] = field(default_factory=list)
    radians: list[Powers] = field(default_factory=list)
    #: Whether they follow from an exponent's value, which the next call may change.
    reads_exponents: bool = False

    def apply(self, op: Op, args: list[Any]) -> object:
        """The unit of the op's result."""
        if op.on_host:
            return _Computed(op, args)
        named = [(op.parameter(position), arg) for position, arg in enumerate(args)]
        by_name = {parameter.name: arg for parameter, arg in named}
        name = str(by_name.get("reduce", op.title))
        units = [_as_unit(arg) for parameter, arg in named if shares_the_unit(op, parameter)]
        if name in _TAKE_ANY or (name == "cast" and as_dtype(by_name["dtype"]) is BOOL):
            return _InUnit()
        if name in _POWERS_OF_FACTORS:
            return _product(units, _POWERS_OF_FACTORS[name])
        common = self.meet(units)
        if name in _TAKE_RADIANS:
            if common.is_known:
                self.radians.append(common.powers)
            return _InUnit()
        if name == "pow" and common.is_known:
            self.reads_exponents = True
            if math.isfinite(exponent := _number(by_name["y"])):
                return common.to_the(exponent)
        if name in _OBSCURE_RESULT:
            return _InUnit(common.powers, name) if common.is_known else _InUnit()
        if name in _POWER_OF_RESULT:
            return common.to_the(_POWER_OF_RESULT[name])
        if op.title == "histogram":
            return _as_unit(by_name["weights"]), common
        if op.name == "topk":
            return common, _InUnit()
        return _InUnit() if name in _UNITLESS_RESULT else common

    def meet(self, units: Sequence[_InUnit]) -> _InUnit:
        firsts: dict[str, _InUnit] = {}
        for unit in units:
            if unit.powers and (first := firsts.setdefault(unit.obscured_by, unit)) != unit:
                pairs = self.equal if unit.is_known else self.alike
                pairs.append((first.powers, unit.powers))
        return firsts.get("") or next(iter(firsts.values()), _InUnit())


def _as_unit(arg: object) -> _InUnit:
    return arg if type(arg) is _InUnit else _InUnit()


def _number(value: Any) -> Any:
    """NaN, unless it is one number that is known before the call runs."""
    if type(value) is _Computed:
        try:
            value = value.op.rule(*map(_number, value.args))
        except ArithmeticError:  # the call itself will say so
            return math.nan
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value if isinstance(value, int | float) and abs(value) < 2**63 else math.nan


def _product(units: Sequence[_InUnit], powers: Sequence[int]) -> _InUnit:
    if not all(unit.is_known for unit in units):
        return _InUnit()  # a plain factor may be a conversion
    return _InUnit(sum((x.to_the(n).powers for x, n in zip(units, powers, strict=False)), ()))


def shares_the_unit(op: Op, parameter: Parameter) -> bool:
    is_apart = parameter.name in _PURE_NUMBERS or (op.title, parameter.name) in _APART
    return parameter.takes_floats and not (parameter.is_index or is_apart)


def demands_of(graph: Graph, args: Sequence[object], with_units: Sequence[int]) -> Demands:
    demands = Demands()
    given = [_InUnit(((at, 1),)) if at in with_units else arg for at, arg in enumerate(args)]
    results = graph.evaluate(given, demands.apply)
    if OUT in with_units:
        demands.meet([_as_unit(results[0]), _InUnit(((OUT, 1),))])
    return demands


def check(function: Function, demands: Demands, marks: dict[int, Marks]) -> None:
    def factors(powers: Powers) -> unit_algebra.Factors:
        return [(marks[at].unit, power) for at, power in powers]

    def described(powers: Powers) -> str:
        names = ["out" if at == OUT else function.name_of(at) for at in dict(powers)]
        value = names[0] if powers[0][1] == len(powers) == 1 else f"a value from {names[0]}"
        unit = unit_algebra.spelt(factors(powers))
        return f"{value} is in {unit}" if unit else f"{value} is a pure number"

    for pairs, clash in (
        (demands.equal, unit_algebra.differ),
        (demands.alike, unit_algebra.differ_in_scale),
    ):
        for a, b in pairs:
            if clash(factors(a), factors(b)):
                raise InvalidArgumentError(f"{described(a)} but {described(b)}; {CONVERT}")
    for powers in demands.radians:
        if not unit_algebra.may_be_radians(factors(powers)):
            raise InvalidArgumentError(
                f"{described(powers)}; units are not converted, so give angles in radians"
            )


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
        if not unit_algebra.is_pure(unit := unit_of(quantity)):
            raise InvalidArgumentError(f"{argument} is in {unit}; it must be a pure number")


def in_unit_of(x: Any, value: object, argument: str, name: str = "x") -> Any:
    """`x`, which must be in the unit of an argument that is about to be read as plain numbers."""
    for quantity in quantities_in(value):
        if isinstance(x, StandIn):  # its unit is known only at each call
            x = IN_UNIT_OF.call(None, x, quantity)
            continue
        for own in quantities_in(x):
            if not is_same_unit(unit_of(own), unit_of(quantity)):
                raise InvalidArgumentError(
                    f"{name} is in {unit_of(own)} but {argument} is in {unit_of(quantity)}; "
                    f"{CONVERT}"
                )
    return x
