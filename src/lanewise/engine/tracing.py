"""Runs an op's rule on traced values, for an eager call or as a step of a fused function."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from lanewise.core.device import CPU
from lanewise.core.errors import Error, InvalidArgumentError, InvalidTypeError, blame
from lanewise.core.spec import ArraySpec, Overlap, overlap
from lanewise.engine.adapters import ADAPTERS, Adapter, leader_of
from lanewise.engine.arguments import device_of
from lanewise.engine.contexts import context_of
from lanewise.engine.op import OPS, Op
from lanewise.engine.trace import Trace
from lanewise.engine.traced import HostValue, Traced, TracingError, as_array
from lanewise.ir.expr import Buffer
from lanewise.runtime.executable import LoopContext

#: For a step of a fused function that has no traced operand to say whose it is.
current_trace: ContextVar[Trace | None] = ContextVar("lanewise_trace", default=None)


class ArrayArgument(NamedTuple):
    adapter: Adapter
    spec: ArraySpec
    buffer: Buffer


class TracedCall:
    """A call whose arguments have been checked and whose results are known but not computed."""

    def __init__(self, op: Op, out: Any, args: tuple[Any, ...]) -> None:
        self.op = op
        self.inputs = {
            position: _describe(arg, op.name_of(position))
            for position, arg in enumerate(args[: op.array_count])
            if type(arg) in ADAPTERS
        }
        # An op that works in place gets its first operand as `out`.
        out_name = op.name_of(0) if args and out is args[0] else "out"
        self.out = None if out is None else _describe(out, out_name)
        named = {op.name_of(position): each for position, each in self.inputs.items()}
        named.update({out_name: self.out} if self.out else {})
        self.leader = leader_of(each.adapter for each in named.values())
        self.device = device_of({name: each.spec.device for name, each in named.items()})
        self.context = context_of(self.device)
        self.overlapping: set[Buffer] = set()  # inputs that share memory with `out`, unevenly
        if self.out:
            _check_writable(self.out, out, out_name)
            self._find_aliases(self.out, out, args)

        has_float64 = not isinstance(self.context, LoopContext) or self.context.has_float64
        self.trace = Trace(self.device, has_float64)
        self.args = [self._stand_in(position, arg) for position, arg in enumerate(args)]
        token = current_trace.set(self.trace)
        try:
            self.value = apply(op, self.trace, self.args)
        finally:
            current_trace.reset(token)
            self.trace.closed = True
        if self.out:
            _check_fits(self.out.spec, self.value, out_name)

    def _stand_in(self, position: int, arg: Any) -> Any:
        if position in self.inputs:
            return self.trace.input(self.inputs[position].spec, self.inputs[position].buffer)
        if position < self.op.run_time_count and type(arg) in self.op.run_time_types:
            return self.trace.host_argument(position, type(arg))
        return arg

    def _find_aliases(self, target: ArrayArgument, out: Any, args: tuple[Any, ...]) -> None:
        location, span = target.adapter.locate(out), target.spec.span()
        for position, (adapter, spec, buffer) in self.inputs.items():
            relation = overlap(location, span, adapter.locate(args[position]), spec.span())
            if relation is Overlap.SAME_START:
                self.inputs[position] = ArrayArgument(adapter, spec, target.buffer)
            elif relation is Overlap.OTHER:
                self.overlapping.add(buffer)


def _describe(array: Any, argument: str) -> ArrayArgument:
    adapter = ADAPTERS[type(array)]
    return ArrayArgument(adapter, adapter.spec(array, argument), Buffer())


def _check_writable(target: ArrayArgument, out: Any, name: str) -> None:
    reason = target.adapter.why_read_only(out)
    if reason:
        raise InvalidArgumentError(f"{name} is {reason}; it must be writable")
    if target.spec.may_overlap_itself():
        raise InvalidArgumentError(
            f"{name} has strides {target.spec.strides} for shape {target.spec.shape}; "
            "it must not overlap itself"
        )


def _check_fits(spec: ArraySpec, result: Traced, name: str) -> None:
    if (spec.shape, spec.dtype) != (result.shape, result.element):
        raise InvalidArgumentError(
            f"{name} has shape {spec.shape} and dtype {spec.dtype}, "
            f"but the result has shape {result.shape} and dtype {result.element}"
        )


def apply(op: Op, trace: Trace, args: Sequence[Any]) -> Any:
    """The op's result for arguments that are traced already."""
    if op.fused:
        return op.rule(*args)
    ready = list(args)
    trace.op = op.name
    try:
        for position, name in enumerate(op.operands):
            if ready[position] is None:
                if name not in op.optional:
                    raise InvalidTypeError(f"{name} must be an array or number, got None")
            elif not op.weak_scalars:
                ready[position] = as_array(trace, ready[position], name)
        trace.calls.append((op, ready))
        start, result = len(trace.applied), op.rule(*ready)
        trace.applied[start:] = [(op, args, result)]  # in place of any ops that the rule used
        return result
    except Error as error:
        blame(error, op.name)
        raise


def apply_in_fused(op: Op, trace: Trace, out: Any, args: list[Any], homeless: Sequence[int]) -> Any:
    """One step of a fused function, whose other arrays become constants."""
    if out is not None:
        what = "in-place increment" if op.name == "increment" and out is args[0] else "out="
        raise TracingError(f"{what} cannot be used in a fused function; return the new value")
    for position, arg in enumerate(args[: op.array_count]):
        if type(arg) in ADAPTERS:
            args[position] = capture(trace, arg, op.name_of(position), position in homeless)
    return apply(op, trace, args)


def capture(trace: Trace, array: Any, argument: str, movable: bool = False) -> Traced:
    """A snapshot of an array that a fused function uses but was not given."""
    if id(array) not in trace.constants:
        adapter = ADAPTERS[type(array)]
        live = adapter.is_live(array)
        trace.must_run_unfused |= live
        tensor = adapter.as_tensor(array, argument)
        if not (movable and tensor.device == CPU):
            device_of({f"the captured {argument}": tensor.device, "the call": trace.device})
        moved = tensor.to(trace.device)
        snapshot = OPS["copy"].call(None, tensor) if moved is tensor and not live else moved
        trace.constants[id(array)] = array, snapshot, trace.input(snapshot._spec, Buffer())
    return trace.constants[id(array)][2]


def first_array(op: Op, args: Sequence[Any]) -> Traced | None:
    return next((arg for arg in args[: len(op.operands)] if isinstance(arg, Traced)), None)


def is_traced(value: Any) -> bool:
    return isinstance(value, Traced | HostValue)
