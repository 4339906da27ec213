"""What ops' rules build, as they run in turn: the stages that write memory, and the scalars.

A value stays an expression until something needs it in memory, and that is all of fusion.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import accumulate, islice
from typing import Any, NamedTuple

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import BOOL, DEFAULT_FOR_SCALAR, INT64, UINT64, DType
from lanewise.core.errors import Error, InvalidTypeError, blame
from lanewise.core.locks import run_with
from lanewise.core.scalars import encode
from lanewise.core.shapes import Shape, Strides, common_order, dense_strides, within_limits
from lanewise.core.sizes import Size
from lanewise.core.spec import ArraySpec
from lanewise.graph.op import Op, Role
from lanewise.ir.expr import (
    Access,
    Buffer,
    Expr,
    Scalar,
    const,
    from_parts,
    load,
    loads,
    storage,
    walk,
)
from lanewise.ir.loops import CheckLoop, Loop, MapLoop, Store
from lanewise.ir.numerics import less_equal, pack, swap_bytes, trunc, unpack
from lanewise.ir.routines import cost_of, is_call, is_costly
from lanewise.lower.joins import Join, Joins, join_of
from lanewise.lower.scalars import HostProgram, HostValue, imaginary_part, real_part
from lanewise.lower.stages import Emit, Stage
from lanewise.lower.values import STEP_TOKENS, Value, Weak, as_number, kind_of

#: An expression with more operands and ops goes to memory, if any of them could be repeated.
MAX_FUSED_STEPS = 48
#: On the CPU, a plain chain of elementwise ops repeats nothing, and may grow to this.
MAX_CHAINED_STEPS = 1024

#: Or to this, if its loop may be cut into pieces that are each planned.
MAX_STEPS_BESIDE_JOINS = 256
_MOST_REPEATED_COST = 24  # of a value that a stencil works out again at each of its points
_STEPS_OF_A_ROUTINE = 4


_current: ContextVar[Lowering] = ContextVar("lanewise_lowering")


def lowering() -> Lowering:
    """The one that the running rule adds to."""
    return _current.get()


class IndexRule(NamedTuple):
    """Index values must lie in [low, high) or equal `ignore`."""

    op: str
    values: Value
    fault: Expr
    low: int
    high: int
    ignore: int | None


class Range(NamedTuple):
    """What an argument that is no index may hold: [low, high]."""

    argument: str
    low: int
    high: int
    advice: str
    cuts_fractions: bool = False  # toward zero, before they are judged


class ValueRule(NamedTuple):
    """The values must lie in a range."""

    op: str
    values: Value
    fault: Expr
    allowed: Range


Rule = IndexRule | ValueRule


class Applied(NamedTuple):
    op: Op
    operands: list[Value]  # those that are arrays
    result: Value | tuple[Value, ...]
    private_flag: str  # the name of one that is set, such as "exact"


class Lowering:
    def __init__(
        self,
        device: Device,
        has_float64: bool = True,
        is_lazy: bool = False,
        is_careful: bool = False,
        stores_freely: bool = False,
    ) -> None:
        self.device = device
        self.has_float64 = has_float64
        self.is_lazy = is_lazy  # the loops will run chunk by chunk, so each is left whole
        self.is_careful = is_careful or is_lazy  # no result may be in doubt
        #: Whether sizes may decide what is stored. A row's sum may then differ from batch to batch.
        self.stores_freely = stores_freely
        self.doubts: list[Stage] = []
        self.joins: dict[Buffer | None, Join] = {}
        self.labels: dict[object, Any] = {}  # each index that has been read, by how
        self.op = ""  # whose rule is running
        self.applied: list[Applied] = []
        self.stages: list[Stage] = []
        self.producers: dict[Buffer | None, Stage] = {}
        # Each rule, with the stage whose loops enforce it and a stage that does only that.
        self.rules: list[tuple[Rule, Stage | None, Stage]] = []
        self.host = HostProgram()
        self._shortened: dict[Value, Value] = {}

    def apply(self, op: Op, args: Sequence[object]) -> Any:
        """Run the op's rule."""
        if op.on_host:
            return self._arithmetic(op.rule, args)
        self.op = op.title
        try:
            return run_with(_current, self, self._run_rule, op, args)
        except Error as error:
            blame(error, op.title)
            raise

    def _run_rule(self, op: Op, args: Sequence[object]) -> object:
        ready = [self._operand(op, position, arg) for position, arg in enumerate(args)]
        result = op.rule(*ready)
        named = [(op.parameter(position), arg) for position, arg in enumerate(ready)]
        operands = [x for each, x in named if each.is_operand and isinstance(x, Value)]
        given = (each for each, x in named if x is not None and x is not False)
        flag = next((each.name for each in given if each.is_private), "")
        self.applied.append(Applied(op, operands, result, flag))
        return result

    def step(self, op: Op, args: Sequence[object]) -> object:
        """Run the rule of a step of the running op."""
        if op.on_host:
            return self._arithmetic(op.rule, args)
        return op.rule(*(self._operand(op, position, arg) for position, arg in enumerate(args)))

    def _operand(self, op: Op, position: int, arg: Any) -> Any:
        parameter = op.parameter(position)
        if arg is None and parameter.is_operand and not parameter.optional:
            raise InvalidTypeError(f"{parameter.name} must be an array or number, got None")
        if parameter.is_operand and not op.takes_complex and _is_complex(arg):
            raise not_real(parameter.name)
        if isinstance(arg, Value):
            return self._shortened.get(arg, arg) if op.is_elementwise else self.shortened(arg)
        if arg is None or parameter.role is not Role.ARRAY:
            return arg
        dtype = DEFAULT_FOR_SCALAR[kind_of(arg)]
        return Value((), dtype, passed(arg, dtype, parameter.name))

    def _arithmetic(self, function: Callable[..., object], operands: Sequence[object]) -> object:
        known = [int(x) if isinstance(x, Size) else x for x in operands]
        example = function(*(x.kind(1) if isinstance(x, HostValue) else x for x in known))
        if not any(isinstance(x, HostValue) for x in known):
            return example
        return self.host.add(function, known, type(example), self.op)

    def input(self, spec: ArraySpec, buffer: Buffer) -> Value:
        expr = load(Access(buffer, 0, moving_strides(spec.shape, spec.strides)), spec.dtype)
        expr = swap_bytes(expr) if spec.swapped else expr
        return Value(spec.shape, spec.dtype, expr, spec.strides)

    def result(self, shape: Shape, dtype: DType, expr: Expr, *sources: Value) -> Value:
        """An elementwise result in its sources' memory order, stored if it has grown too large."""
        layout = dense_strides(shape, 1, common_order(shape, (each.layout for each in sources)))
        own = islice(STEP_TOKENS, _STEPS_OF_A_ROUTINE if _ends_in_a_call(expr, sources) else 1)
        steps = frozenset(own).union(*(each.steps for each in sources))
        value = Value(shape, dtype, expr, layout, steps)
        if len(steps) <= MAX_FUSED_STEPS:
            return value
        most = MAX_STEPS_BESIDE_JOINS if self.joins else MAX_CHAINED_STEPS
        is_chain = sum(step < 0 for step in steps) <= MAX_FUSED_STEPS // 2
        may_grow = self.device == CPU and not self.is_lazy and len(steps) <= most
        return value if is_chain and may_grow else self.stored(value)

    def shortened(self, value: Value) -> Value:
        """For a use that could repeat its steps: from memory, if it is a long chain."""
        is_short = len(value.steps) <= MAX_FUSED_STEPS
        return self._shortened.get(value, value) if is_short else self._stored_once(value)

    def _stored_once(self, value: Value) -> Value:
        if value not in self._shortened:
            self._shortened[value] = self.stored(value)
        return self._shortened[value]

    def for_shifting(self, value: Value) -> Value:
        """For a stencil: from memory, if it takes long or is itself a stencil of several points."""
        seams = [node for node in loads([value.expr]) if node.attr.buffer in self.foldable]
        is_heavy = len(seams) > 1 or cost_of([value.expr]) > _MOST_REPEATED_COST
        return self._stored_once(value) if is_heavy and self.stores_freely else value

    def for_repeating(self, value: Value, shape: Shape) -> Value:
        """For a use at every point of `shape`: from memory, if it is costly and much smaller."""
        is_repeated = value.ndim and len(value.steps) > 1 and is_costly([value.expr])
        return self.stored(value) if is_repeated and 2 * value.size <= math.prod(shape) else value

    def spec_for(self, value: Value) -> ArraySpec:
        """The dense array that holds `value` in its own memory order."""
        order = common_order(value.shape, [value.layout])
        strides = dense_strides(value.shape, value.element.size, order)
        return ArraySpec(value.shape, strides, value.element, self.device)

    def stored(self, value: Value) -> Value:
        def emit(target: Access) -> list[Loop]:
            return [MapLoop(value.shape, (Store(target, value.expr),))] if value.size else []

        return self.produce([self.spec_for(value)], emit)[0]

    def produce(self, specs: Sequence[ArraySpec], emit: Emit, can_move: bool = True) -> list[Value]:
        """Arrays that the loops from `emit` write."""
        buffers = [Buffer(spec.nbytes) for spec in specs]
        values = [self.input(spec, buffer) for spec, buffer in zip(specs, buffers, strict=True)]
        stage = self.add_stage(emit, tuple(value.expr.attr for value in values))
        stage.can_move = can_move
        self.producers.update(dict.fromkeys(buffers, stage))
        return values

    def produce_dense(self, shape: Shape, dtype: DType, emit: Emit) -> Value:
        return self.produce([ArraySpec.dense(shape, dtype, self.device)], emit)[0]

    def joined(self, parts: Sequence[Value], axis: int) -> Value:
        """Parts of one dtype, none of them empty, end to end."""
        ends = list(accumulate((part.shape[axis] for part in parts), initial=0))
        shape = (*parts[0].shape[:axis], ends[-1], *parts[0].shape[axis + 1 :])

        def emit(whole: Access) -> list[Loop]:
            places = (whole._replace(offset=whole.offset + n * whole.strides[axis]) for n in ends)
            return [
                MapLoop(part.shape, (Store(place, part.expr),), continues=bool(number))
                for number, (part, place) in enumerate(zip(parts, places, strict=False))
            ]

        spec = ArraySpec.dense(within_limits(shape), parts[0].element, self.device)
        (value,) = self.produce([spec], emit)
        self.joins[value.expr.attr.buffer] = join = join_of(spec, axis, parts, self.joins)
        self.stages[-1].is_a_join = bool(join.pieces and self.foldable)
        self.stages[-1].update()
        return value

    @property
    def foldable(self) -> Joins:
        return {} if self.is_lazy else self.joins

    def add_stage(self, emit: Emit, targets: tuple[Access, ...] = ()) -> Stage:
        self.stages.append(Stage(emit, targets, emit(*targets), self.producers, self.foldable))
        return self.stages[-1]

    def require(self, rule: Rule, enforced_by: Value | None = None) -> None:
        """Make the call fail if the rule is broken, even if nothing uses the result."""
        shape = rule.values.shape
        check = self.add_stage(lambda: [CheckLoop(shape, rule.fault)] if math.prod(shape) else [])
        enforcer = None if enforced_by is None else self.producers[enforced_by.expr.attr.buffer]
        self.rules.append((rule, enforcer, check))

    def require_within(self, x: Value, allowed: Range) -> None:
        """Make the call fail, as for a bad index, if an element is NaN or outside the range."""
        value = unpack(x.expr, x.element)
        value = trunc(value) if allowed.cuts_fractions and x.element.is_float else value
        low, high = const(allowed.low, INT64), const(allowed.high, UINT64)
        fault = ~(less_equal(low, value) & less_equal(value, high))
        self.require(ValueRule(self.op, x, fault, allowed))

    def doubt(self, shape: Shape, is_in_doubt: Expr) -> None:
        """Where that is true, the call stops as for a bad index, and is made again carefully."""
        if math.prod(shape):
            self.doubts.append(self.add_stage(lambda: [CheckLoop(shape, is_in_doubt)]))

    @property
    def checks(self) -> list[Stage]:
        return [*(check for _, _, check in self.rules), *self.doubts]


def not_real(name: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"{name} is complex, for which this has no meaning; take lw.real, lw.imag or lw.abs first"
    )


def _is_complex(operand: Value | Weak) -> bool:
    return operand.element.is_complex if isinstance(operand, Value) else kind_of(operand) is complex


def _ends_in_a_call(expr: Expr, sources: Sequence[Value]) -> bool:
    return any(map(is_call, walk([expr], stop=[source.expr for source in sources])))


def moving_strides(shape: Shape, strides: Strides) -> Strides:
    """Strides with 0 on axes of size 1, so that equal views have equal accesses."""
    return tuple(0 if n == 1 else stride for n, stride in zip(shape, strides, strict=True))


def computed(function: Callable[..., object], *operands: object) -> Any:
    """`function(*operands)`: now, or on each call where an operand is a HostValue."""
    if any(isinstance(operand, HostValue) for operand in operands):
        return lowering().host.add(function, operands, object, lowering().op)
    return function(*operands)


def host_parts(number: Weak) -> tuple[Weak, Weak]:
    """Of a complex one."""
    if not isinstance(number, HostValue):
        return number.real, number.imag
    add = partial(lowering().host.add, operands=[number], kind=float, op=lowering().op)
    return add(real_part), add(imaginary_part)


def passed(value: Weak, dtype: DType, argument: str = "the scalar") -> Expr:
    """A Python number as a kernel argument of `dtype`."""
    if kind_of(value) is complex and dtype is BOOL:
        real, imag = (passed(part, BOOL, argument) for part in host_parts(value))
        return real | imag
    if kind_of(value) is complex:
        as_number(value, argument, dtype)
        return from_parts(*(passed(part, dtype.part, argument) for part in host_parts(value)))
    if dtype.is_complex:
        return pack(passed(value, dtype.part, argument), dtype)
    return passed_bits(computed(encode, value, dtype, argument), dtype)


def passed_bits(bits: int | HostValue, dtype: DType) -> Expr:
    source = lowering().host.scalar_for(bits) if isinstance(bits, HostValue) else Scalar(bits)
    return Expr("scalar", storage(dtype), attr=source)
