"""The table of kernels, keyed by op name, back end, layout and the first operand's dtype."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from functools import cache, update_wrapper
from typing import Any, NamedTuple

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DTYPES, FLOAT64, INT64, DType, as_dtype
from lanewise.core.errors import DeviceError, Error, InvalidArgumentError, InvalidTypeError
from lanewise.core.spec import ArraySpec
from lanewise.engine.contexts import BUILT_IN, backend_named, backend_names, context_of
from lanewise.engine.op import OPS, Op
from lanewise.engine.trace import Trace
from lanewise.engine.tracing import apply
from lanewise.ir.expr import Buffer
from lanewise.runtime.locks import SETUP_LOCK

LAYOUTS = ("contiguous", "any")
ALIASES = {"less": "less_than", "greater": "greater_than"}


class Key(NamedTuple):
    backend: str
    layout: str
    dtype: str

    def __str__(self) -> str:
        return f"({self.backend}, {self.layout}, {self.dtype})"


class KernelEntry(NamedTuple):
    op: str
    backend: str
    layout: str
    dtype: str
    output_dtype: str  # with the op's default attributes
    built_in: bool


class RegisteredKernel:
    """A registered function. It can still be called, and `remove()` undoes the registration."""

    def __init__(self, function: Callable[..., Any], op: str, keys: list[Key]) -> None:
        update_wrapper(self, function)
        self._function, self._op, self._keys = function, op, keys

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._function(*args, **options)

    def remove(self) -> None:
        with SETUP_LOCK:
            for key in self._keys:
                others = [each for each in _registered.pop((self._op, key), []) if each is not self]
                if others:
                    _registered[self._op, key] = others
            _notify()


_registered: dict[tuple[str, Key], list[RegisteredKernel]] = {}  # the last of each list counts
on_change: list[Callable[[], None]] = []


def _notify() -> None:
    for listener in on_change:
        listener()


def register_kernel(
    op: str,
    backend: str = "cpu",
    layout: str = "any",
    dtypes: Iterable[Any] | None = None,
    replace: bool = False,
) -> Callable[[Callable[..., Any]], RegisteredKernel]:
    """Decorate `kernel(ctx, *operands, **attributes, out)` to serve `op` for these keys.

    Operands are checked Tensors and `out` is allocated. `dtypes` defaults to all that the op takes.
    """
    record = _op_named(op)
    if not isinstance(backend, str) or not backend or ":" in backend:
        raise InvalidArgumentError(f"backend is {backend!r}; it must be a name such as 'cpu'")
    if layout not in LAYOUTS:
        raise InvalidArgumentError(f"layout is {layout!r}; it must be 'any' or 'contiguous'")
    if backend not in BUILT_IN:
        with contextlib.suppress(DeviceError):
            backend_named(backend)  # so that its own kernels come first
    if dtypes is None:
        dtypes = [dtype for dtype in DTYPES if result_dtype(record, dtype)]
    listed = dtypes if isinstance(dtypes, Iterable) and not isinstance(dtypes, str) else [dtypes]
    keys = list(dict.fromkeys(Key(backend, layout, as_dtype(each).name) for each in listed))

    def decorate(function: Callable[..., Any]) -> RegisteredKernel:
        if not callable(function):
            raise InvalidTypeError(f"a kernel must be callable, got {type(function).__name__}")
        kernel = RegisteredKernel(function, record.name, keys)
        with SETUP_LOCK:
            for key in () if replace else keys:
                if _registered.get((record.name, key)) or _is_built_in(record, key):
                    raise InvalidArgumentError(
                        f"{op} has a kernel for {key} already; pass replace=True to replace it"
                    )
            for key in keys:
                _registered.setdefault((record.name, key), []).append(kernel)
            _notify()
        return kernel

    return decorate


def find(
    op: Op, device: Device, contiguous: bool, dtype: DType
) -> tuple[Key, RegisteredKernel | None] | None:
    """The key that serves a call on `device`, with its kernel unless that is built in."""
    for layout in LAYOUTS if contiguous else LAYOUTS[1:]:
        key = Key(device.backend, layout, dtype.name)
        if not op.private and (stack := _registered.get((op.name, key))):
            return key, stack[-1]
    return (key, None) if device.backend in BUILT_IN else None


def kernels(op: str | None = None, backend: str | None = None) -> list[KernelEntry]:
    """The registry's entries, all or those of one op or back end."""
    records = list(OPS.values()) if op is None else [_op_named(op)]
    entries = []
    for name in _known_backends() if backend is None else [backend]:
        with contextlib.suppress(DeviceError):
            backend_named(name)  # a plug-in registers its kernels as it loads
        usable = [dtype for dtype in DTYPES if dtype is not FLOAT64 or _has_float64(name)]
        for record in records:
            for layout, dtype in ((layout, dtype) for layout in LAYOUTS for dtype in DTYPES):
                key = Key(name, layout, dtype.name)
                registered = bool(_registered.get((record.name, key)))
                result = result_dtype(record, dtype)
                if registered or (_is_built_in(record, key) and {dtype, result} <= {*usable}):
                    entries.append(KernelEntry(record.name, *key, str(result), not registered))
    return entries


def _known_backends() -> list[str]:
    return list(dict.fromkeys([*backend_names(), *(key.backend for _, key in _registered)]))


def _has_float64(backend: str) -> bool:
    try:
        return backend != "xpu" or getattr(context_of(Device(backend)), "has_float64", True)
    except DeviceError:
        return True


def _op_named(name: str) -> Op:
    if not isinstance(name, str):
        raise InvalidTypeError(f"op must be a name such as 'sum', got {type(name).__name__}")
    canonical = ALIASES.get(name, name)
    if canonical not in OPS:
        raise InvalidArgumentError(f"there is no op {name!r}; the ops are {', '.join(OPS)}")
    return OPS[canonical]


def _is_built_in(op: Op, key: Key) -> bool:
    served = key.backend in BUILT_IN and key.layout == "any"
    return served and result_dtype(op, as_dtype(key.dtype)) is not None


@cache
def result_dtype(op: Op, dtype: DType) -> DType | None:
    """What the op makes of `dtype`, found by tracing it. None if it refuses the dtype."""
    if not op.operands:  # it is keyed by its result
        return dtype
    trace = Trace(CPU, has_float64=True)
    dtypes = [INT64 if name == "index" and i else dtype for i, name in enumerate(op.operands)]
    arrays = [
        None if name in op.optional else trace.input(ArraySpec.dense((1,), each, CPU), Buffer())
        for name, each in zip(op.operands, dtypes, strict=True)
    ]
    try:
        result = apply(op, trace, [*arrays, *(None for _ in op.hints), *op.attributes.values()])
    except Error:
        return None
    element: DType = (result[0] if isinstance(result, tuple) else result).element
    return element
