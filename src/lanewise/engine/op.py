"""The record that describes an operator to the engine."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

# Runs a call whose signature is known: (out, args) -> result.
Launch = Callable[[Any, tuple[Any, ...]], Any]


@dataclass(eq=False)
class Op:
    """An operator is called as `op.call(out, *operands, *hints, *attributes)`.

    `rule` takes the same arguments but `out`, with Traced values for arrays. It checks them, and
    returns the Traced result, which says both what to allocate and what to compute.
    """

    name: str
    rule: Callable[..., Any]
    operands: tuple[str, ...] = ("x",)
    #: Each attribute with a typical value, from which the registry works out result dtypes.
    attributes: Mapping[str, Any] = field(default_factory=dict)
    #: Arrays that only speed the op up. Registered kernels do not see them.
    hints: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # operands that may be None
    #: Python scalars reach the rule as such, to take an array's dtype, and not as 0-d arrays.
    weak_scalars: bool = False
    #: Leading attributes that, like scalar operands, are read on each call and never re-planned.
    run_time_attributes: int = 0
    #: Turns (axis, rank) into the form that a registered kernel receives.
    read_axis: Callable[[Any, int], Any] | None = None
    gradient: Callable[..., Any] | None = None
    #: `rule` is a user's function: it takes any arguments, and also runs on real arrays.
    fused: bool = False
    #: A step of a public op. It takes that op's name in errors, but not its registered kernels.
    private: bool = False

    call: Callable[..., Any] = field(init=False, repr=False)
    launches: dict[Hashable, Launch] = field(init=False, repr=False, default_factory=dict)
    door: Any = field(init=False, repr=False, default=None)
    array_count: int = field(init=False, repr=False)
    run_time_count: int = field(init=False, repr=False)
    run_time_types: tuple[type, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.names = (*self.operands, *self.hints, *self.attributes)
        self.array_count = sys.maxsize if self.fused else len(self.operands) + len(self.hints)
        self.run_time_count = self.array_count + self.run_time_attributes
        self.run_time_types = (float,) if self.fused else (bool, int, float)

    def name_of(self, position: int) -> str:
        return self.names[position] if position < len(self.names) else f"argument {position}"


#: The public operators by name, filled as `lanewise.ops` is imported.
OPS: dict[str, Op] = {}
