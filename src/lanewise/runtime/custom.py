"""Plans that go through Tensors: a registered kernel, the fall-back, and one op at a time."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from lanewise.arrays import tensor
from lanewise.arrays.adapters import NUMPY, After
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DEFAULT_FOR_SCALAR, FLOAT64, DType, promote_with_scalar
from lanewise.core.errors import FallbackWarning, KernelNotFoundError, warn
from lanewise.core.locks import run_with
from lanewise.core.scalars import Number, encode, overflows
from lanewise.core.shapes import as_flag
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_result, as_tuple
from lanewise.graph.op import Op, Parameter, Role, identity
from lanewise.graph.stand_ins import current_recording
from lanewise.lower.faults import IndexBounds, ValueBounds
from lanewise.lower.lowering import IndexRule, Range, ValueRule
from lanewise.native import builtins
from lanewise.native.function import pinned
from lanewise.runtime import registry
from lanewise.runtime.call import Lowered
from lanewise.runtime.plans import Plan, Results
from lanewise.runtime.registry import Choice, Key

_fallback_allowed = ContextVar("lanewise_fallback", default=True)
#: For the conformance kit, which reports a fall-back in its own way.
IS_FALLBACK_QUIET = ContextVar("lanewise_quiet_fallback", default=False)
_warned: set[tuple[str, Key]] = set()
#: It copies a result that would otherwise share memory with an argument, or with another result.
OWN_RESULT = identity("own result", Parameter(Role.ARRAY, "x"))

# Fills the results' Tensors, given the call's arguments with Tensors for arrays, and the ends of
# each index's range.
_Fill = Callable[[list[object], list[Tensor], tuple[int, ...]], None]


@contextmanager
def fallback(allowed: bool) -> Iterator[None]:
    """Inside `with lw.fallback(False):`, a missing kernel is an error and not a trip to the CPU."""
    token = _fallback_allowed.set(as_flag(allowed, "allowed"))
    try:
        yield
    finally:
        _fallback_allowed.reset(token)


def kernel_plan(lowered: Lowered, choice: Choice, track: After | None) -> Plan:
    """For one op that the device's built-in loops do not serve."""
    call, host = lowered.call, lowered.lowering.host
    library, device, target = call.library, call.device, call.out
    fill = _by_kernel(lowered, choice.kernel) if choice.kernel else _on_cpu(lowered, choice.key)
    buffers = {each.buffer for each in call.inputs.values()}
    # A kernel may assume an `out` that is its own and laid out like a fresh result.
    direct = target is not None and not (
        call.overlapping or target.buffer in buffers or target.spec != lowered.specs[0]
    )
    specs = [] if direct else lowered.specs
    results = Results(lowered, specs, track)
    converters = {position: each.adapter.as_tensor for position, each in call.inputs.items()}
    ends = [end for rule in _own_rule(lowered) for end in (rule.low, rule.high)]
    unpack_ends = struct.Struct(f"{len(ends)}q").unpack_from

    def run(words: bytes, out: object, *args: object) -> object:
        host.words(args)  # checks the scalars
        given = [converters[at](arg) if at in converters else arg for at, arg in enumerate(args)]
        library.wait(device)  # kernels here run on the context's own stream
        arrays = results.allocate(words)
        tensors = list(map(results.storage.as_tensor, arrays))
        if target and direct:
            tensors = [target.adapter.as_tensor(out)]
        try:
            # A kernel may use out=, even while a fused function calls it on captured arrays.
            ranges = unpack_ends(words, results.size)
            run_with(current_recording, None, fill, given, tensors, ranges)
            if target and not direct:
                _copy_out(tensors[0], out, target.adapter.as_tensor)
        finally:  # a kernel that raises may have queued work on memory that now goes back
            library.resume(device)
        return results.answer(arrays, out, args)

    return Plan([*Results.words_for(specs), *ends], partial(builtins().rounding_to_nearest, run))


def _own_rule(lowered: Lowered) -> list[IndexRule]:
    """That of the op's one index, if it has one. The later steps of a composition add more."""
    return [rule for rule, _, _ in lowered.lowering.rules if isinstance(rule, IndexRule)][:1]


def _by_kernel(lowered: Lowered, kernel: Callable[..., object]) -> _Fill:
    ((op, arrays, *_),), context = lowered.lowering.applied, lowered.call.context
    dtype, rank = (arrays[0].element, arrays[0].ndim) if arrays else (None, 0)
    ignored = [pinned(rule.ignore) for rule in _own_rule(lowered)]
    rules = (rule for rule, _, _ in lowered.lowering.rules if isinstance(rule, ValueRule))
    ranges = {rule.allowed.argument: rule.allowed for rule in rules}

    def fill(args: list[Any], results: list[Tensor], ends: tuple[int, ...]) -> None:
        operands, attributes = [], {}
        for position, arg in enumerate(args):
            parameter = op.parameter(position)
            if parameter.is_private:
                continue
            if parameter.is_operand:
                if type(arg) in DEFAULT_FOR_SCALAR:
                    weak = dtype if parameter.role is Role.OPERAND else None
                    arg = _scalar_tensor(arg, weak, context.device)
                if parameter.is_index:
                    _check_index(op, arg, *ends, *ignored)
                if parameter.name in ranges:
                    _check_values(op, arg, ranges[parameter.name])
                operands.append(arg)
            elif parameter.role is not Role.HINT:
                read = parameter.for_kernel
                attributes[parameter.name] = read(arg, rank) if read else arg
        kernel(context, *operands, **attributes, out=as_result(results))

    return fill


def _check_index(op: Op, index: Tensor, low: int, high: int, ignore: int | None) -> None:
    values = index.numpy().reshape(-1)
    bad = ((values < low) | (values >= high)) & (values != ignore)
    if bad.any():
        bounds = IndexBounds(op.name, index.shape, False, low, high, ignore)
        raise bounds.error(int(bad.argmax()), int(values[bad.argmax()]))


def _check_values(op: Op, operand: Tensor, allowed: Range) -> None:
    values = operand.numpy().reshape(-1)
    judged = np.trunc(values) if allowed.cuts_fractions else values
    bad = ~((judged >= allowed.low) & (judged <= allowed.high))
    if bad.any():
        bounds = ValueBounds(op.name, operand.shape, operand._spec.dtype, allowed)
        raise bounds.error(int(bad.argmax()), values[bad.argmax()].item())


def _scalar_tensor(value: Number, beside: DType | None, device: Device) -> Tensor:
    """A Python scalar operand, in the first array's dtype if that can hold it."""
    dtype = DEFAULT_FOR_SCALAR[type(value)]
    beside = dtype if beside is None and dtype.is_complex else beside
    if beside is not None:
        weak = promote_with_scalar(beside, type(value))
        if weak.is_complex:
            return tensor.from_numpy(np.array(value, weak.numpy)).to(device)
        if weak.is_float:
            dtype = FLOAT64 if overflows(value, weak) else weak
        elif weak.min <= value <= weak.max:
            dtype = weak
    bits = bytearray(encode(value, dtype).to_bytes(dtype.size, "little"))
    return tensor.from_numpy(np.frombuffer(bits, dtype.numpy).reshape(())).to(device)


def _on_cpu(lowered: Lowered, key: Key) -> _Fill:
    ((op, _, _, flag),), has_out = lowered.lowering.applied, lowered.call.out is not None
    name = f"{op.name} with {flag}=" if flag else op.name

    def fill(args: list[object], results: list[Tensor], _ends: tuple[int, ...]) -> None:
        if not _fallback_allowed.get():
            raise KernelNotFoundError(
                f"there is no kernel for {key}, and fall-back is off; {_existing_keys(op)}"
            )
        if (name, key) not in _warned and not IS_FALLBACK_QUIET.get():
            message = f"{name} has no kernel for {key}, so it runs on the CPU, with copies"
            warn(message, FallbackWarning)
            _warned.add((name, key))
        on_host = [arg.to(CPU) if isinstance(arg, Tensor) else arg for arg in args]
        spec = ArraySpec.dense(results[0].shape, results[0]._spec.dtype, CPU)
        computed: object = op.call(tensor.empty(spec) if has_out else None, *on_host)
        for result, value in zip(results, as_tuple(computed), strict=True):
            tensor.write(result, np.asarray(value))

    return fill


def _existing_keys(op: Op) -> str:
    dtypes: dict[str, list[str]] = {}
    for entry in registry.entries_of([op]):
        dtypes.setdefault(f"{entry.backend}, {entry.layout}", []).append(entry.dtype)
    listed = "; ".join(f"({key}, {' '.join(names)})" for key, names in dtypes.items())
    return f"the keys that exist are {listed}"


def _copy_out(result: Tensor, out: object, as_tensor: Callable[[object], Tensor]) -> None:
    if isinstance(out, np.ndarray):  # which may be byte-swapped
        out[...] = result.numpy()
    else:
        tensor.write(as_tensor(out), result.numpy())


def stepwise_plan(lowered: Lowered) -> Plan:
    """A graph as one call for each of its ops, so that each finds its own kernel."""
    graph, library, inputs = lowered.graph, lowered.call.library, lowered.call.inputs
    first = next(position for position, each in inputs.items() if each.adapter is library)

    def run(_words: bytes, _out: None, *args: object) -> object:
        borrowed = {id(arg): arg for arg in args}  # what must be copied to be a result

        def as_theirs(value: object) -> object:
            if library is NUMPY or not isinstance(value, np.ndarray | np.generic):
                return value
            return library.beside(args[first], np.asarray(value))

        def apply(op: Op, given: list[object]) -> object:
            if op.on_host:
                return op.rule(*given)
            if op.as_view and isinstance(given[0], Tensor):
                view = op.as_view(*given)
                return borrowed.setdefault(id(view), view)
            result: object = op.call(None, *given)
            return tuple(map(as_theirs, result)) if isinstance(result, tuple) else as_theirs(result)

        ready = list(map(as_theirs, args))
        borrowed.update(zip(map(id, ready), ready, strict=True))
        outputs = []
        for output in graph.evaluate(ready, apply):
            outputs.append(OWN_RESULT.call(None, output) if id(output) in borrowed else output)
            borrowed[id(output)] = output
        return as_result(outputs)

    return Plan((), partial(builtins().rounding_to_nearest, run))
