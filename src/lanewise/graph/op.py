"""The record that describes an operator to the engine, and the table of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any, Protocol, TypeVar

Result = TypeVar("Result")


class Role(Enum):
    """What an argument is. Only an OPTION's value is part of a graph."""

    ARRAY = auto()  # a Python number becomes a 0-d array of its default dtype
    OPERAND = auto()  # an array, or a Python number that takes the arrays' dtype
    HINT = auto()  # an array that only speeds the op up, and that no registered kernel sees
    NUMBER = auto()
    SIZE = auto()  # an int, or tuples of them
    OPTION = auto()


@dataclass(frozen=True)
class Parameter:
    role: Role
    name: str = ""
    optional: bool = False  # an array that may be None
    is_index: bool = False
    #: No registered kernel sees it, or serves a call in which it is neither None nor False.
    is_private: bool = False
    #: Its unit, if it has one, need not be that of the other operands and numbers.
    has_own_unit: bool = False
    #: A typical value, with which the registry works out the op's result dtypes.
    example: object = None
    #: From the argument and the first array's rank, what a registered kernel receives.
    for_kernel: Callable[[Any, int], object] | None = None

    @property
    def is_operand(self) -> bool:
        return self.role in (Role.ARRAY, Role.OPERAND)

    @property
    def takes_floats(self) -> bool:
        return self.is_operand or self.role is Role.NUMBER

    @property
    def shares_the_unit(self) -> bool:
        return self.takes_floats and not (self.is_index or self.has_own_unit)

    @property
    def takes_arrays(self) -> bool:
        return self.is_operand or self.role is Role.HINT


class Caller(Protocol):
    """Its result is of whatever type the public function that it serves has declared."""

    def __call__(self, out: object, /, *args: object) -> Result: ...  # type: ignore[type-var]


@dataclass(eq=False)
class Op:
    """It is called as `op.call(out, *args)`, on real arrays or on stand-ins.

    `rule` takes the same arguments but `out`, with a `lower.values.Value` for each array. It checks
    them, and returns the Value that says both what to allocate and what to compute. `gradient` is
    as `graph.reverse` describes.
    """

    name: str
    rule: Callable[..., Any]
    parameters: tuple[Parameter, ...]  # the last stands for any further arguments too
    gradient: Callable[..., tuple[Any, ...]] | None = None
    #: It is a step of other ops, and has no place in the registry.
    private: bool = False
    #: The public op that a private one's errors name.
    part_of: str = ""
    #: It works on Python numbers alone, and `rule` is the function that does so.
    on_host: bool = False
    #: The op as other ops on stand-ins. `rule` then runs it, and it gives a gradient too.
    composition: Callable[..., Any] | None = None
    #: Of an op whose result views its first operand: the same on a Tensor, with no kernel.
    as_view: Callable[..., object] | None = None
    #: The unit of its result, as Note [Units] describes. With None, that of its operands.
    unit: Callable[..., object] | None = None
    #: Its new axis counts groups, bins or ranks, so it has none of the operands' labels. That of
    #: any other op is taken to hold the labels that the op has used up, in some unknown order.
    starts_afresh: bool = False
    #: It reads its first argument at the places in its second, along the axis that is its last.
    picks_by_index: bool = False
    #: Each element of its result comes from the same place in its operands.
    is_elementwise: bool = False
    #: Its rule knows complex operands. Those of any other op are refused before it runs.
    takes_complex: bool = False
    call: Caller = field(init=False, repr=False)

    def parameter(self, position: int) -> Parameter:
        return self.parameters[min(position, len(self.parameters) - 1)]

    @cached_property
    def options(self) -> tuple[int, ...]:
        """The positions of the options."""
        return tuple(at for at, each in enumerate(self.parameters) if each.role is Role.OPTION)

    @property
    def title(self) -> str:
        """What opens its errors' messages. With none, the function that it is a step of does."""
        return self.part_of if self.private else self.name

    @property
    def operands(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.is_operand]

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return op_named, (self.name,)


#: Every op by name, filled as `lanewise.ops` is imported.
OPS: dict[str, Op] = {}


def stopped(*_args: object) -> tuple[None]:
    """The gradient rule of an op whose result counts as a constant."""
    return (None,)


def identity(name: str, *parameters: Parameter) -> Op:
    """A private op that gives its first operand."""
    return Op(name, lambda x, *_: x, parameters, lambda g, *_: (g,), True, takes_complex=True)


def op_named(name: str) -> Op:
    return OPS[name]
