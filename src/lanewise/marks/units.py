"""Which units a call combines, and whether they agree.

Note [Units]
A graph is run on `InUnit`s, each a product of powers of the arguments' units, to gather the pairs
that must agree. Those *demands* hold no real unit, so they are kept, and each call checks its own
units against them. For `a * b + c`, multiply's rule gives the unit of `a` times that of `b`, and
add demands that this be the unit of `c`. So km/h, h and km pass, and km/h, s and km do not.

By default an op needs one unit in all its operands and numbers, and gives a result in that unit.
Each other op declares a `unit=` rule, such as those here, or marks a parameter as `OwnUnit`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.graph import Graph
from lanewise.graph.op import Op, Parameter, Role, identity
from lanewise.graph.stand_ins import StandIn
from lanewise.marks import unit_algebra
from lanewise.marks.labelled import CONVERT, Marks, is_same_unit, unit_of
from lanewise.native.function import Function

Operand = TypeVar("Operand")

#: The position of `out` among the arguments.
OUT = -1
#: It computes nothing, and is in a graph so that the units of its two operands are compared.
IN_UNIT_OF = identity("in unit of", Parameter(Role.ARRAY, "x"), Parameter(Role.ARRAY, "quantity"))

#: A product of powers of the arguments' units: (position, power) for each.
Powers = tuple[tuple[int, float], ...]


@dataclass(frozen=True)
class InUnit:
    """A value of a graph. With no powers it may be in any unit, as a plain number may."""

    powers: Powers = ()
    #: The op, such as `log`, that made it from a value in that unit. Its own unit is then unknown.
    obscured_by: str = ""

    def __getitem__(self, _item: int) -> InUnit:
        return self

    @property
    def is_known(self) -> bool:
        return bool(self.powers) and not self.obscured_by

    def to_the(self, power: float) -> InUnit:
        if not self.is_known:
            return InUnit()
        return InUnit(tuple((position, each * power) for position, each in self.powers))


@dataclass(frozen=True)
class _Computed:
    """A number that the host works out from others."""

    op: Op
    args: list[object]


@dataclass
class Demands:
    """What a graph needs of its arguments' units."""

    equal: list[tuple[Powers, Powers]] = field(default_factory=list)
    #: These must be equal only if they measure the same thing, as in `log(a) - log(b)`.
    alike: list[tuple[Powers, Powers]] = field(default_factory=list)
    radians: list[Powers] = field(default_factory=list)
    #: Whether they follow from an exponent's value, which the next call may change.
    reads_exponents: bool = False

    def apply(self, op: Op, args: list[object]) -> object:
        """The unit of the op's result."""
        if op.on_host:
            return _Computed(op, args)
        given = [(op.parameter(position), arg) for position, arg in enumerate(args)]
        named = {parameter.name: arg for parameter, arg in given}
        shared = [as_unit(arg) for parameter, arg in given if parameter.shares_the_unit]
        return (op.unit or common)(UnitStep(self, op.title, named, shared))

    def meet(self, units: Sequence[InUnit]) -> InUnit:
        firsts: dict[str, InUnit] = {}
        for unit in units:
            if unit.powers and (first := firsts.setdefault(unit.obscured_by, unit)) != unit:
                pairs = self.equal if unit.is_known else self.alike
                pairs.append((first.powers, unit.powers))
        return firsts.get("") or next(iter(firsts.values()), InUnit())


class UnitStep(NamedTuple):
    """What an op's rule for units is given."""

    demands: Demands
    name: str
    args: dict[str, object]
    shared: list[InUnit]  # of the arguments that have no unit of their own


UnitRule = Callable[[UnitStep], object]


def as_unit(arg: object) -> InUnit:
    return arg if type(arg) is InUnit else InUnit()


def common(step: UnitStep) -> InUnit:
    """The one unit that the operands must have."""
    return step.demands.meet(step.shared)


def unitless(step: UnitStep) -> InUnit:
    """The operands must agree, as for a comparison, but the result has no unit."""
    common(step)
    return InUnit()


def of_truths(_step: UnitStep) -> InUnit:
    """Zero is zero in any unit, so the operands need not agree."""
    return InUnit()


def of_an_angle(step: UnitStep) -> InUnit:
    if (angle := common(step)).is_known:
        step.demands.radians.append(angle.powers)
    return InUnit()


def obscure(step: UnitStep) -> InUnit:
    """No power of the operands' unit is known to be the result's."""
    unit = common(step)
    return InUnit(unit.powers, step.name) if unit.is_known else InUnit()


def to_the(power: float) -> UnitRule:
    return lambda step: common(step).to_the(power)


def to_the_argument(name: str) -> UnitRule:
    def rule(step: UnitStep) -> InUnit:
        if (base := common(step)).is_known:
            step.demands.reads_exponents = True
            if math.isfinite(exponent := _number(step.args[name])):
                return base.to_the(exponent)
        return obscure(step)

    return rule


def product_of(*powers: int) -> UnitRule:
    def rule(step: UnitStep) -> InUnit:
        if not all(unit.is_known for unit in step.shared):
            return InUnit()  # a plain factor may be a conversion
        factors = (unit.to_the(n).powers for unit, n in zip(step.shared, powers, strict=True))
        return InUnit(sum(factors, ()))

    return rule


def by_option(option: str, **rules: UnitRule) -> UnitRule:
    """For an op that gives one of several statistics. Those not named keep the unit."""

    def rule(step: UnitStep) -> object:
        name = str(step.args[option])
        return rules.get(name, common)(step._replace(name=name))

    return rule


def _number(value: object) -> float:
    """NaN, unless it is one number that is known before the call runs."""
    if type(value) is _Computed:
        try:
            value = value.op.rule(*map(_number, value.args))
        except ArithmeticError:  # the call itself will say so
            return math.nan
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value if isinstance(value, int | float) and abs(value) < 2**63 else math.nan


def demands_of(graph: Graph, args: Sequence[object], with_units: Sequence[int]) -> Demands:
    demands = Demands()
    given = [InUnit(((at, 1),)) if at in with_units else arg for at, arg in enumerate(args)]
    results = graph.evaluate(given, demands.apply)
    if OUT in with_units:
        demands.meet([as_unit(results[0]), InUnit(((OUT, 1),))])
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


def quantities_in(value: object) -> Iterator[object]:
    """Whatever has a unit, of a value or among its items."""
    if isinstance(value, list | tuple):
        for item in value:
            if type(item) not in (int, float):
                yield from quantities_in(item)
    elif unit_of(value) is not None:
        yield value


def without_units(value: object) -> object:
    if isinstance(value, list | tuple):
        return list(map(without_units, value)) if any(True for _ in quantities_in(value)) else value
    return value if unit_of(value) is None else np.asarray(value)


def refuse_units(value: object, argument: str) -> None:
    for quantity in quantities_in(value):
        if not unit_algebra.is_pure(unit := unit_of(quantity)):
            raise InvalidArgumentError(f"{argument} is in {unit}; it must be a pure number")


def in_unit_of(x: Operand, value: object, argument: str, name: str = "x") -> Operand:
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
