"""The path of every call: find the launch for its signature, or choose a kernel and build one.

Calls on plain NumPy arrays that have been seen before never reach this module. The CPU back end's
*door*, a native function, takes an op's place and passes on only the calls that it does not know.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lanewise.core.device import CPU
from lanewise.core.errors import Error, InvalidTypeError, OutOfMemoryError, blame
from lanewise.core.shapes import dense_strides
from lanewise.core.spec import overlap
from lanewise.engine import compilers, custom, registry
from lanewise.engine.adapters import ADAPTERS, NUMPY, TENSOR, adapter_of, leader_of
from lanewise.engine.arguments import converted, signature
from lanewise.engine.compiled import CompiledLaunch, Lowered
from lanewise.engine.exchange import imported, is_producer
from lanewise.engine.op import OPS, Launch, Op
from lanewise.engine.registry import Key, RegisteredKernel
from lanewise.engine.tape import VIEW, Tape
from lanewise.engine.traced import Traced, TracingError, trace_of
from lanewise.engine.tracing import TracedCall, apply_in_fused, first_array
from lanewise.runtime.executable import LoopContext
from lanewise.runtime.locks import SETUP_LOCK

MAX_LAUNCHES = 1024  # signatures remembered for each op

# What a launch depends on that a signature cannot hold, from (out, args).
_State = Callable[[Any, tuple[Any, ...]], Hashable]

_connected: weakref.WeakSet[Op] = weakref.WeakSet()
_registry_version = 0
#: While set, a call is handed to this function and does not run.
interceptor: ContextVar[Callable[[Op, Any, tuple[Any, ...]], Any] | None] = ContextVar(
    "lanewise_interceptor", default=None
)


def connect(op: Op) -> Op:
    """Make a private op callable."""
    op.call = partial(dispatch, op)
    with SETUP_LOCK:
        _connected.add(op)
    return op


def define(op: Op) -> Op:
    """Make a public op callable, and give it its entries in the registry."""
    OPS[op.name] = op
    return connect(op)


def forget_launches() -> None:
    global _registry_version
    _registry_version += 1
    for op in list(_connected):
        op.launches.clear()
    close_doors()


def close_doors() -> None:
    """Send every op's next call through `dispatch`."""
    with SETUP_LOCK:
        for op in list(_connected):
            if op.door is not None:
                op.door.clear()


registry.on_change.append(forget_launches)


@compilers.opaque
def dispatch(op: Op, out: Any, *args: Any) -> Any:
    try:
        key = signature(op, out, args)
        launch = op.launches.get(key)
        if launch is not None and interceptor.get() is None:
            return launch(out, args)
        if compilers.tell_new_frameworks(dispatch):
            return dispatch(op, out, *args)
        return compilers.run_uncompiled(_call_without_launch, op, key, out, args)
    except Error as error:
        blame(error, op.name)
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{op.name}: {error}") from error


connect(VIEW)


def _call_without_launch(op: Op, key: Hashable, out: Any, args: tuple[Any, ...]) -> Any:
    if key is None:
        return _convert_and_dispatch(op, out, args)
    if (intercept := interceptor.get()) is not None:
        return intercept(op, out, args)
    version = _registry_version
    launch = _prepare(op, out, args)
    with SETUP_LOCK:
        if version == _registry_version:
            if len(op.launches) >= MAX_LAUNCHES:
                del op.launches[next(iter(op.launches))]
            op.launches[key] = launch
    return launch(out, args)


def _convert_and_dispatch(op: Op, out: Any, args: tuple[Any, ...]) -> Any:
    ready, homeless = converted(op, args)
    trace = trace_of([out, *ready])
    if trace is not None:
        return apply_in_fused(op, trace, out, ready, homeless)
    if out is not None and adapter_of(out, "out") is None:
        name = op.name_of(0) if args and out is args[0] else "out"
        if not is_producer(out):
            raise InvalidTypeError(f"{name} must be a writable array, got {type(out).__name__}")
        dispatch(op, ready[0] if name != "out" else imported(out, name), *ready)
        return out
    housed = [out, *(arg for i, arg in enumerate(ready[: op.array_count]) if i not in homeless)]
    foreign = [arg for arg in housed if ADAPTERS.get(type(arg), NUMPY) is not NUMPY]
    for position in homeless if foreign else ():
        ready[position] = ADAPTERS[type(foreign[0])].beside(foreign[0], ready[position])
    if signature(op, out, tuple(ready)) is None:
        raise TracingError("a traced value cannot stand in a tuple of options")
    return dispatch(op, out, *ready)


def _prepare(op: Op, out: Any, args: tuple[Any, ...]) -> Launch:
    arrays = [arg for arg in (out, *args[: op.array_count]) if type(arg) in ADAPTERS]
    diverted = leader_of(ADAPTERS[type(array)] for array in arrays).divert(op, out, args)
    if diverted is not None:
        return diverted
    if op.fused and not arrays:
        return _as_written(op)
    call = TracedCall(op, out, args)
    first = _build(call, args)
    state = _autograd_state(call) if out is None else _overlap_state(call, out, args)
    if state is None:
        return first
    launches = {state(out, args): first}

    def launch(target: Any, given: tuple[Any, ...]) -> Any:
        now = state(target, given)
        if now not in launches:
            launches[now] = _build(TracedCall(op, target, given), given)
        return launches[now](target, given)

    return launch


def _overlap_state(call: TracedCall, out: Any, args: tuple[Any, ...]) -> _State | None:
    """How the inputs overlap `out`."""
    assert call.out is not None
    locate_out, out_span = call.out.adapter.locate, call.out.spec.span()
    inputs = [
        (position, each.adapter.locate, each.spec.span())
        for position, each in call.inputs.items()
        if args[position] is not out
    ]

    def state(target: Any, given: tuple[Any, ...]) -> Hashable:
        at = locate_out(target)
        return tuple([overlap(at, out_span, find(given[i]), span) for i, find, span in inputs])

    return state if inputs else None


def _autograd_state(call: TracedCall) -> _State | None:
    """Whether the frameworks' arrays that a fused function captured could need gradients. A
    snapshot taken while they did not must not serve once they, or what they were made from, do."""
    captured = [(ADAPTERS[type(array)], array) for array, _, _ in call.trace.constants.values()]
    watched = [(adapter, array) for adapter, array in captured if adapter not in (NUMPY, TENSOR)]

    def state(_out: None, _args: tuple[Any, ...]) -> Hashable:
        return tuple([(each.records_gradients(), each.is_live(array)) for each, array in watched])

    return state if watched else None


class Choice(NamedTuple):
    """What serves a call: `lowered` or `kernel`, or else the CPU, or a fused function's steps."""

    key: Key
    lowered: Lowered | None = None
    kernel: RegisteredKernel | None = None


def choose(call: TracedCall) -> Choice:
    keys = []
    for op, args in () if call.op.fused and call.op.private else call.trace.calls:
        first = first_array(op, args)
        dtype = first.element if first is not None else _first_result(call).element
        operands = [arg for arg in args[: len(op.operands)] if isinstance(arg, Traced)]
        contiguous = all(_is_contiguous(call, operand) for operand in operands)
        found = registry.find(op, call.device, contiguous, dtype)
        keys.append(found[0] if found else Key(call.device.backend, "any", dtype.name))
        if found is None or found[1] is not None:
            return Choice(keys[-1], kernel=found[1] if found else None)
    specs = [each.spec for each in call.inputs.values()]
    key = keys[0] if keys else Key(call.device.backend, "any", specs[0].dtype.name)
    if not isinstance(call.context, LoopContext):
        return Choice(key)
    lowered = Lowered(call)
    if call.trace.must_run_unfused or (not call.context.has_float64 and lowered.needs_float64()):
        return Choice(key)
    return Choice(key, lowered)


def _first_result(call: TracedCall) -> Traced:
    values = [call.value, *call.args]
    return next(value for value in values if isinstance(value, Traced))


def _is_contiguous(call: TracedCall, operand: Traced) -> bool:
    for position, each in call.inputs.items():
        if call.args[position] is operand:
            return each.spec.is_c_contiguous
    return call.trace.spec_for(operand).strides == dense_strides(
        operand.shape, operand.element.size
    )


def _build(call: TracedCall, args: tuple[Any, ...]) -> Launch:
    version = _registry_version
    key, lowered, kernel = choose(call)
    if lowered is not None:
        assert isinstance(call.context, LoopContext)
        compiled = CompiledLaunch(call, lowered, call.context)
        plain = call.leader is NUMPY and call.device == CPU and not _autograd_state(call)
        launch = _teaching_door(call.op, compiled, version) if plain else compiled.shortest(call)
        if lowered.constants and call.leader.stream(call.device) is not None:
            call.context.synchronize()  # the snapshots were taken on another stream
    elif call.trace.must_run_unfused:
        op = call.op  # traced anew each time, as it may compute on the live arrays that it captures
        return lambda out, given: _step_by_step(TracedCall(op, out, given), given)(out, given)
    elif call.op.fused:  # Tensors have our operators, and slices that cost nothing
        return _as_written(call.op) if call.leader is TENSOR else _step_by_step(call, args)
    elif kernel:
        launch = custom.registered_launch(call, kernel)
    else:
        launch = custom.fallback_launch(call, key)
    if call.out is None:
        launch = call.leader.recording(call, args, launch)
    call.trace.applied.clear()  # it keeps every step of a long function alive
    return launch


def _as_written(op: Op) -> Launch:
    return lambda _out, args: op.rule(*args)


def _step_by_step(call: TracedCall, args: tuple[Any, ...]) -> Launch:
    """A fused function as one call for each op, those that it spells as operators included."""
    tape = Tape(call)
    beside = partial(call.leader.beside, next(args[position] for position in call.inputs))
    constants = [
        array if ADAPTERS[type(array)].is_live(array) else beside(snapshot.numpy())
        for array, snapshot, _ in call.trace.constants.values()
    ]
    return lambda _out, given: tape.result(tape.run(tape.inputs(given), constants))


def _teaching_door(op: Op, compiled: CompiledLaunch, version: int) -> Launch:
    """A launch on NumPy arrays, which the door then repeats without Python."""
    from lanewise.targets.cpu.door import Door, allocator

    specs = compiled.lowered.specs
    constants = [partial(np.asarray, each.numpy()) for each in compiled.lowered.constants]
    makers = (*map(allocator, specs), *constants)

    def launch(out: Any, args: tuple[Any, ...]) -> Any:
        result = compiled.run(out, args)
        words = compiled.words(args) if compiled.words else ()
        with SETUP_LOCK:
            if op.door is None:
                op.door = Door(partial(dispatch, op))
                op.call = op.door.enter
            if version == _registry_version:
                executable, finish = compiled.executable, compiled.finish
                op.door.learn(out, args, executable, makers, len(specs), words, finish)
        return result

    return launch
