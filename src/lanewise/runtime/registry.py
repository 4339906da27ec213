"""The table of kernels, keyed by op name, back end, layout and the first operand's dtype."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cache, update_wrapper
from itertools import product, starmap
from typing import Any, NamedTuple

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DTYPES, FLOAT64, INT64, DType, as_dtype
from lanewise.core.errors import DeviceError, Error, InvalidArgumentError, InvalidTypeError
from lanewise.core.locks import SETUP_LOCK
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_tuple
from lanewise.graph.op import OPS, Op, Parameter
from lanewise.ir.loops import Program
from lanewise.lower.inference import infer
from lanewise.lower.lowering import Applied
from lanewise.runtime.call import Lowered, needs_float64
from lanewise.targets.contexts import BUILT_IN, backend_named, backend_names, context_of
from lanewise.targets.interface import LoopContext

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

    def __init__(self, function: Callable[..., object], op: str, keys: list[Key]) -> None:
        update_wrapper(self, function)
        self._function, self._op, self._keys = function, op, keys

    def __call__(self, *args: object, **options: object) -> Any:
        return self._function(*args, **options)

    @SETUP_LOCK.around
    def remove(self) -> None:
        for key in self._keys:
            others = [each for each in _registered.pop((self._op, key), []) if each is not self]
            if others:
                _registered[self._op, key] = others
        _notify()


_registered: dict[tuple[str, Key], list[RegisteredKernel]] = {}  # the last of each list counts
on_change: list[Callable[[], None]] = []


def has_users_kernels() -> bool:
    return any(key.backend == "cpu" for _, key in _registered)


def _notify() -> None:
    for listener in on_change:
        listener()


def register_kernel(
    op: str,
    backend: str = "cpu",
    layout: str = "any",
    dtypes: Iterable[object] | None = None,
    replace: bool = False,
) -> Callable[[Callable[..., object]], RegisteredKernel]:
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

    @SETUP_LOCK.around
    def decorate(function: Callable[..., object]) -> RegisteredKernel:
        if not callable(function):
            raise InvalidTypeError(f"a kernel must be callable, got {type(function).__name__}")
        kernel = RegisteredKernel(function, record.name, keys)
        taken = [k for k in keys if (record.name, k) in _registered or _is_built_in(record, k)]
        if taken and not replace:
            raise InvalidArgumentError(
                f"{op} has a kernel for {taken[0]} already; pass replace=True to replace it"
            )
        for key in keys:
            _registered.setdefault((record.name, key), []).append(kernel)
        _notify()
        return kernel

    return decorate


class Choice(NamedTuple):
    """What serves a call: a `program` of built-in loops or a `kernel`. With neither, an op falls
    back to the CPU. A graph with no `program` runs one op at a time."""

    key: Key
    program: Program | None = None
    kernel: RegisteredKernel | None = None


def choose(lowered: Lowered) -> Choice:
    call, keys = lowered.call, []
    for step in lowered.lowering.applied:
        if not (step.op.private or step.private_flag or call.function.private):
            key, kernel = _find(step, lowered)
            if kernel or key.backend not in BUILT_IN:
                return Choice(key, kernel=kernel)
            keys.append(key)
    specs = [*(each.spec for each in call.inputs.values()), *lowered.specs]
    key = keys[0] if keys else Key(call.device.backend, "any", specs[0].dtype.name)
    if not isinstance(call.context, LoopContext):
        return Choice(key)
    program = lowered.scheduled()
    return Choice(key, program if call.context.has_float64 or not needs_float64(program) else None)


def _find(step: Applied, lowered: Lowered) -> tuple[Key, RegisteredKernel | None]:
    dtype = (step.operands or as_tuple(step.result))[0].element
    exact, general = (Key(lowered.call.device.backend, each, dtype.name) for each in LAYOUTS)
    # The layout is asked for last, as the answer would split a template.
    if (step.op.name, exact) in _registered and all(map(lowered.is_contiguous, step.operands)):
        general = exact
    stack = _registered.get((step.op.name, general))
    return general, stack[-1] if stack else None


def kernels(op: str | None = None, backend: str | None = None) -> list[KernelEntry]:
    """The registry's entries, all or those of one op or back end."""
    return entries_of(list(public_ops().values()) if op is None else [_op_named(op)], backend)


def entries_of(records: list[Op], backend: str | None = None) -> list[KernelEntry]:
    entries = []
    names = _known_backends() if backend is None else [backend]
    for name in names:
        with contextlib.suppress(DeviceError):
            backend_named(name)  # a plug-in registers its kernels as it loads
        usable = [dtype for dtype in DTYPES if dtype.part is not FLOAT64 or _has_float64(name)]
        for record, layout, dtype in product(records, LAYOUTS, DTYPES):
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
    canonical, ops = ALIASES.get(name, name), public_ops()
    if canonical not in ops:
        nearest = ", ".join(get_close_matches(name, ops, cutoff=0))
        raise InvalidArgumentError(
            f"there is no op {name!r}; the nearest are {nearest}, and `lanewise ops` lists them all"
        )
    return ops[canonical]


def public_ops() -> dict[str, Op]:
    return {name: op for name, op in OPS.items() if not op.private}


def _is_built_in(op: Op, key: Key) -> bool:
    served = key.backend in BUILT_IN and key.layout == "any"
    return served and result_dtype(op, as_dtype(key.dtype)) is not None


@cache
def result_dtype(op: Op, dtype: DType) -> DType | None:
    """What the op makes of `dtype`, found by running its rule. None if it refuses the dtype."""
    if not op.operands:  # it is keyed by its result
        return dtype

    def example(position: int, parameter: Parameter) -> object:
        if dtype.is_complex and isinstance(parameter.example, DType):
            return dtype  # as no real dtype would take it
        if parameter.optional or not parameter.is_operand:
            return parameter.example
        return ArraySpec.dense((1,), INT64 if parameter.is_index and position else dtype, CPU)

    try:
        return infer(op, list(starmap(example, enumerate(op.parameters))))[1][0]
    except Error:
        return None
