"""The record of one traced call: its inputs, the stages that write memory, and its scalars."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.core.device import Device
from lanewise.core.dtypes import DType
from lanewise.core.errors import Error, blame
from lanewise.core.shapes import Shape, Strides, common_order, dense_strides
from lanewise.core.spec import ArraySpec
from lanewise.engine.traced import STEP_TOKENS, HostValue, Traced
from lanewise.ir.expr import Access, Buffer, Expr, Scalar, load
from lanewise.ir.loops import CheckLoop, Loop, MapLoop, Store, buffers_read
from lanewise.ir.numerics import swap_bytes

MAX_FUSED_STEPS = 48  # operands and ops in one expression; beyond it a result goes to memory

Emit = Callable[..., Sequence[Loop]]  # takes an Access for each result


@dataclass(eq=False)
class Stage:
    """Loops that write some results to memory. `emit` can aim them at other memory."""

    emit: Emit
    targets: tuple[Access, ...]
    loops: Sequence[Loop]
    needs: set[Stage]
    level: int  # stages of one level are independent of each other


class IndexRule(NamedTuple):
    """Index values must lie in [low, high) or equal `ignore`."""

    op: str
    values: Traced
    fault: Expr
    low: int
    high: int
    ignore: int | None


class _HostStep(NamedTuple):
    function: Callable[..., Any] | None  # None: take the call's argument at `operands[0]`
    operands: tuple[Any, ...]
    op: str


class Trace:
    def __init__(self, device: Device, has_float64: bool) -> None:
        self.device = device
        self.has_float64 = has_float64
        self.closed = False
        self.op = ""  # the op whose rule is running
        self.calls: list[tuple[Any, list[Any]]] = []  # each op applied, with its arguments
        self.applied: list[tuple[Any, Sequence[Any], Any]] = []  # (op, arguments as given, result)
        self.constants: dict[int, tuple[Any, Any, Traced]] = {}  # id: (captured, snapshot, value)
        self.must_run_unfused = False
        self.stages: list[Stage] = []
        self.producers: dict[Buffer | None, Stage] = {}
        # Each rule, with the stage whose loops enforce it and a stage that does only that.
        self.index_rules: list[tuple[IndexRule, Stage | None, Stage]] = []
        self.scalars: dict[int, Scalar] = {}
        self._host_steps: list[_HostStep] = []
        self._host_values: dict[Hashable, HostValue] = {}

    def input(self, spec: ArraySpec, buffer: Buffer) -> Traced:
        expr = load(Access(buffer, 0, moving_strides(spec.shape, spec.strides)), spec.dtype)
        expr = swap_bytes(expr) if spec.swapped else expr
        return Traced(self, spec.shape, spec.dtype, expr, spec.strides)

    def result(self, shape: Shape, dtype: DType, expr: Expr, *sources: Traced) -> Traced:
        """An elementwise result in its sources' memory order, stored if it has grown too large."""
        layout = dense_strides(shape, 1, common_order(shape, (each.layout for each in sources)))
        steps = frozenset([next(STEP_TOKENS)]).union(*(each.steps for each in sources))
        value = Traced(self, shape, dtype, expr, layout, steps)
        return self.stored(value) if len(steps) > MAX_FUSED_STEPS else value

    def spec_for(self, value: Traced) -> ArraySpec:
        """The dense array that holds `value` in its own memory order."""
        order = common_order(value.shape, [value.layout])
        strides = dense_strides(value.shape, value.element.size, order)
        return ArraySpec(value.shape, strides, value.element, self.device)

    def stored(self, value: Traced) -> Traced:
        def emit(target: Access) -> list[Loop]:
            return [MapLoop(value.shape, (Store(target, value.expr),))] if value.size else []

        return self.produce([self.spec_for(value)], emit)[0]

    def produce(self, specs: Sequence[ArraySpec], emit: Emit) -> list[Traced]:
        """Arrays that the loops from `emit` write."""
        buffers = [Buffer(spec.nbytes) for spec in specs]
        values = [self.input(spec, buffer) for spec, buffer in zip(specs, buffers, strict=True)]
        stage = self.add_stage(emit, tuple(value.expr.attr for value in values))
        self.producers.update(dict.fromkeys(buffers, stage))
        return values

    def produce_dense(self, shape: Shape, dtype: DType, emit: Emit) -> Traced:
        return self.produce([ArraySpec.dense(shape, dtype, self.device)], emit)[0]

    def add_stage(self, emit: Emit, targets: tuple[Access, ...] = ()) -> Stage:
        loops = emit(*targets)
        read = {buffer for loop in loops for buffer in buffers_read(loop)}
        needs = {self.producers[buffer] for buffer in read if buffer in self.producers}
        level = 1 + max((each.level for each in needs), default=0)
        self.stages.append(Stage(emit, targets, loops, needs, level))
        return self.stages[-1]

    def require(self, rule: IndexRule, enforced_by: Traced | None = None) -> None:
        """Make the call fail if the rule is broken, even if nothing uses the indexed values."""
        shape = rule.values.shape
        check = self.add_stage(lambda: [CheckLoop(shape, rule.fault)] if math.prod(shape) else [])
        enforcer = None if enforced_by is None else self.producers[enforced_by.expr.attr.buffer]
        self.index_rules.append((rule, enforcer, check))

    def host_argument(self, position: int, kind: type) -> HostValue:
        self._host_steps.append(_HostStep(None, (position,), self.op))
        return HostValue(self, len(self._host_steps) - 1, kind)

    def on_host(
        self, function: Callable[..., Any], operands: tuple[Any, ...], kind: type
    ) -> HostValue:
        key = (function, *(v.slot if isinstance(v, HostValue) else repr(v) for v in operands))
        if key not in self._host_values:
            self._host_steps.append(_HostStep(function, operands, self.op))
            self._host_values[key] = HostValue(self, len(self._host_steps) - 1, kind)
        return self._host_values[key]

    def scalar_for(self, bits: HostValue) -> Scalar:
        return self.scalars.setdefault(bits.slot, Scalar())

    def words(self, args: Sequence[Any]) -> list[int]:
        """The bits of `scalars` for one call."""
        values = self.host_values(args)
        return [values[slot] for slot in self.scalars]

    def host_values(self, args: Sequence[Any]) -> list[Any]:
        """What each HostValue is in one call, by slot."""
        values: list[Any] = []
        for function, operands, op in self._host_steps:
            if function is None:
                values.append(args[operands[0]])
                continue
            known = [values[v.slot] if type(v) is HostValue else v for v in operands]
            try:
                values.append(function(*known))
            except Error as error:
                blame(error, op)
                raise
        return values


def moving_strides(shape: Shape, strides: Strides) -> Strides:
    """Strides with 0 on axes of size 1, so that equal views have equal accesses."""
    return tuple(0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True))
