"""Launches that go through Tensors: a registered kernel, and the fall-back to the CPU."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from lanewise.core.device import CPU
from lanewise.core.dtypes import DEFAULT_FOR_SCALAR, DType, as_dtype, promote_with_scalar
from lanewise.core.errors import FallbackWarning, KernelNotFoundError
from lanewise.core.scalars import encode
from lanewise.core.shapes import as_flag
from lanewise.core.spec import ArraySpec
from lanewise.engine import registry, tensor
from lanewise.engine.compiled import index_error
from lanewise.engine.op import Launch
from lanewise.engine.registry import Key
from lanewise.engine.tensor import Tensor
from lanewise.engine.tracing import TracedCall, first_array

_fallback_allowed = ContextVar("lanewise_fallback", default=True)
_warned: set[tuple[str, Key]] = set()

# Fills the tensors for the results, given the call's arguments with Tensors for arrays.
_Fill = Callable[[list[Any], list[Tensor]], None]


@contextmanager
def fallback(allowed: bool) -> Iterator[None]:
    """Inside `with lw.fallback(False):`, a missing kernel is an error and not a trip to the CPU."""
    token = _fallback_allowed.set(as_flag(allowed, "allowed"))
    try:
        yield
    finally:
        _fallback_allowed.reset(token)


def registered_launch(call: TracedCall, kernel: Callable[..., Any]) -> Launch:
    op, first = call.op, first_array(call.op, call.args)

    def fill(args: list[Any], results: list[Tensor]) -> None:
        operands = [
            _scalar_tensor(call, arg) if type(arg) in DEFAULT_FOR_SCALAR else arg
            for arg in args[: len(op.operands)]
        ]
        for rule, _, _ in call.trace.index_rules:
            values = operands[op.operands.index("index")].numpy().reshape(-1)
            bad = ((values < rule.low) | (values >= rule.high)) & (values != rule.ignore)
            if bad.any():
                raise index_error(rule, int(bad.argmax()), int(values[bad.argmax()]))
        attributes = dict(zip(op.attributes, args[op.array_count :], strict=True))
        if op.read_axis and first is not None:
            name = "axes" if "axes" in attributes else "axis"
            attributes[name] = op.read_axis(attributes[name], first.ndim)
        for name in ("dtype", "out_dtype"):
            if attributes.get(name) is not None:
                attributes[name] = as_dtype(attributes[name]).numpy
        out = results[0] if len(results) == 1 else tuple(results)
        kernel(call.context, *operands, **attributes, out=out)

    return _launch_on_tensors(call, fill)


def _scalar_tensor(call: TracedCall, value: Any) -> Tensor:
    """A Python scalar operand, in the first array's dtype if that can hold it."""
    first = first_array(call.op, call.args)
    dtype: DType = DEFAULT_FOR_SCALAR[type(value)]
    if first is not None and call.op.weak_scalars:
        weak = promote_with_scalar(first.element, type(value))
        dtype = weak if weak.is_float or weak.min <= value <= weak.max else dtype
    bits = bytearray(encode(value, dtype).to_bytes(dtype.size, "little"))
    return tensor.from_numpy(np.frombuffer(bits, dtype.numpy).reshape(())).to(call.device)


def fallback_launch(call: TracedCall, key: Key) -> Launch:
    op = call.op

    def fill(args: list[Any], results: list[Tensor]) -> None:
        if not _fallback_allowed.get():
            raise KernelNotFoundError(
                f"there is no kernel for {key}, and fall-back is off; {_existing_keys(op.name)}"
            )
        if (op.name, key) not in _warned:
            message = f"{op.name} has no kernel for {key}, so it runs on the CPU, with copies"
            warnings.warn(message, FallbackWarning, stacklevel=_depth_of_caller())
            _warned.add((op.name, key))
        on_host = [arg.to(CPU) if isinstance(arg, Tensor) else arg for arg in args]
        if call.out:  # whose dtype may be part of the call's meaning
            host_out = tensor.empty(ArraySpec.dense(results[0].shape, call.out.spec.dtype, CPU))
        computed = op.call(host_out if call.out else None, *on_host)
        values = computed if isinstance(computed, tuple) else (computed,)
        for result, value in zip(results, values, strict=True):
            tensor.write(result, np.asarray(value))

    return _launch_on_tensors(call, fill)


def _depth_of_caller() -> int:
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("lanewise."):
        depth, frame = depth + 1, frame.f_back
    return depth


def _existing_keys(op: str) -> str:
    dtypes: dict[str, list[str]] = {}
    for entry in registry.kernels(op):
        dtypes.setdefault(f"{entry.backend}, {entry.layout}", []).append(entry.dtype)
    listed = "; ".join(f"({key}, {' '.join(names)})" for key, names in dtypes.items())
    return f"the keys that exist are {listed}"


def _launch_on_tensors(call: TracedCall, fill: _Fill) -> Launch:
    values = call.value if isinstance(call.value, tuple) else (call.value,)
    specs = [call.trace.spec_for(value) for value in values]
    buffers = {each.buffer for each in call.inputs.values()}
    # A kernel may assume an `out` that is its own and laid out like a fresh result.
    direct = call.out is not None and not (
        call.overlapping or call.out.buffer in buffers or call.out.spec != specs[0]
    )

    def launch(out: Any, args: tuple[Any, ...]) -> Any:
        call.trace.words(args)  # checks the scalars
        given = list(args)
        for position, each in call.inputs.items():
            given[position] = each.adapter.as_tensor(args[position])
        call.leader.wait(call.device)  # kernels here run on the context's own stream
        if call.out is None:
            arrays = [call.leader.allocator(spec)() for spec in specs]
            results = [call.leader.as_tensor(array) for array in arrays]
        else:
            results = [call.out.adapter.as_tensor(out) if direct else tensor.empty(specs[0])]
        fill(given, results)
        if call.out is not None and not direct:
            _copy_out(results[0], out, call.out.adapter.as_tensor)
        if call.leader.stream(call.device) is not None:
            call.context.synchronize()
        if call.out is not None:
            call.out.adapter.mark_written(out)
            return out
        finished = [
            finish(array) if (finish := call.leader.finisher(spec)) else array
            for spec, array in zip(specs, arrays, strict=True)
        ]
        return tuple(finished) if isinstance(call.value, tuple) else finished[0]

    return launch


def _copy_out(result: Tensor, out: Any, as_tensor: Callable[[Any], Tensor]) -> None:
    if isinstance(out, np.ndarray):  # which may be byte-swapped
        out[...] = result.numpy()
    else:
        tensor.write(as_tensor(out), result.numpy())
