"""The Python numbers that each call supplies, and the arithmetic that turns them into scalars."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.core.dtypes import FLOAT64, REALS, DType
from lanewise.core.errors import Error, InvalidArgumentError, blame
from lanewise.core.formula import MOST, Opcode, Term, assemble, signed
from lanewise.core.scalars import encode
from lanewise.core.sizes import Size
from lanewise.ir.expr import Scalar


@dataclass(frozen=True)
class HostValue:
    """A number that is unknown until the call runs. An int is a Size instead."""

    slot: int
    kind: type


class NeedsOwnPlan(Exception):
    """A step met a number that its plan cannot serve. A plan made for that very number can."""


class _HostStep(NamedTuple):
    function: Callable[..., object] | None  # None: take the call's argument at `operands[0]`
    operands: tuple[Any, ...]
    kind: type  # that the result is made into, unless that is `object`
    op: str


def real(number: float) -> int:
    """A constant for a formula's float steps."""
    return signed(encode(float(number), FLOAT64))


def real_part(number: complex) -> float:
    return number.real


def imaginary_part(number: complex) -> float:
    return number.imag


_PARTS = real_part, imaginary_part


def encoding(value: Term, dtype: DType, _argument: str = "") -> Term:
    return Term(Opcode.ENCODE, value, REALS.index(dtype))


def rounding(value: Term, dtype: DType) -> Term:
    return value if dtype is FLOAT64 else Term(Opcode.ROUND, value, REALS.index(dtype))


def _arithmetic(opcode: Opcode) -> Callable[..., Term | None]:
    def term(*operands: object) -> Term | None:
        words = [
            x if isinstance(x, Term) else real(x) for x in operands if isinstance(x, float | Term)
        ]
        return Term(opcode, *words) if len(words) == 2 else None

    return term


#: For a function, the Term that does the same natively, or None. A Term may have no answer for
#: rare values, which then go to the function itself.
NATIVE_FORMS: dict[Callable[..., object], Callable[..., Term | None]] = {
    encode: encoding,
    operator.add: _arithmetic(Opcode.FLOAT_ADD),
    operator.sub: _arithmetic(Opcode.FLOAT_SUB),
    operator.mul: _arithmetic(Opcode.FLOAT_MUL),
    operator.truediv: _arithmetic(Opcode.FLOAT_DIVIDE),
    operator.neg: lambda x: Term(Opcode.FLOAT_MUL, x, real(-1)),
    operator.pos: lambda x: x,
    operator.abs: lambda x: Term(Opcode.AND, x, MOST),
}


class HostProgram:
    """Steps from a call's arguments to the bits of its kernels' scalars."""

    def __init__(self) -> None:
        self.scalars: dict[int, Scalar] = {}  # by the slot that holds its bits
        #: Of each argument that it reads, the position and a function for each float in it.
        self.inputs: list[tuple[int, Callable[[Any], float]]] = []
        self._steps: list[_HostStep] = []
        self._known: dict[Hashable, HostValue] = {}

    def argument(self, position: int, kind: type) -> HostValue:
        self.inputs += [(position, part) for part in (_PARTS if kind is complex else _PARTS[:1])]
        self._steps.append(_HostStep(None, (position,), kind, ""))
        return HostValue(len(self._steps) - 1, kind)

    def add(
        self, function: Callable[..., object], operands: Sequence[object], kind: type, op: str
    ) -> HostValue:
        pinned = tuple(int(x) if isinstance(x, Size) else x for x in operands)
        key = (function, *map(repr, pinned))
        if key not in self._known:
            self._steps.append(_HostStep(function, pinned, kind, op))
            self._known[key] = HostValue(len(self._steps) - 1, kind)
        return self._known[key]

    def scalar_for(self, bits: HostValue) -> Scalar:
        return self.scalars.setdefault(bits.slot, Scalar())

    def words(self, args: Sequence[object]) -> list[int]:
        """The unsigned bits of `scalars` for one call."""
        values: list[Any] = []
        for function, operands, kind, op in self._steps:
            if function is None:
                values.append(args[operands[0]])
                continue
            try:
                value = function(*[values[x.slot] if type(x) is HostValue else x for x in operands])
            except Error as error:
                blame(error, op)
                raise
            if isinstance(value, complex) and kind is not complex:
                raise InvalidArgumentError(f"a power of floats is {value}; it must be real")
            values.append(value if kind is object else kind(value))
        return [values[slot] for slot in self.scalars]

    @property
    def has_steps(self) -> bool:
        return any(step.function for step in self._steps)

    def formula(self) -> bytes | None:
        """`words` as a formula of the `inputs`, if every step has a native form."""
        terms: list[Term] = []
        for function, operands, _, _ in self._steps:
            if function is None:
                terms.append(Term(Opcode.INPUT, self.inputs.index((operands[0], real_part))))
                continue
            if any(type(x) is HostValue and x.kind is complex for x in operands):
                if function not in _PARTS:
                    return None
                position = self._steps[operands[0].slot].operands[0]
                terms.append(Term(Opcode.INPUT, self.inputs.index((position, function))))
                continue
            given = [terms[x.slot] if type(x) is HostValue else x for x in operands]
            term = NATIVE_FORMS[function](*given) if function in NATIVE_FORMS else None
            if term is None:
                return None
            terms.append(term)
        # Every step is worked out, since even one that nothing uses may have to raise.
        return assemble(len(self.inputs), terms, [terms[slot] for slot in self.scalars])
