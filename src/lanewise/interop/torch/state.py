"""What PyTorch is doing with a tensor. Every private hook of its tensors' is here, with what
takes its place in a release that lacks it. That is slower, and gives the same results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from operator import mul
from types import ModuleType
from typing import Any

import torch
from torch.autograd import forward_ad

from lanewise.interop.framework import private_name

_hook = partial(private_name, torch)


def _variable(module: ModuleType, name: str, otherwise: int) -> Callable[[], int]:
    return partial(getattr, module, name, otherwise)


is_jit_tracing = _hook("_C._is_tracing", torch.jit.is_tracing)
mode_count = _hook("_C._len_torch_dispatch_stack", lambda: 1)
dual_level = _variable(forward_ad, "_current_level", 0)
known_dual_level = _variable(forward_ad, "_current_level", -1)
is_profiling = _variable(torch.autograd.profiler, "_is_profiler_enabled", False)
is_zeros = _hook("Tensor._is_zerotensor", lambda _x: False)
_is_functional = _hook("_is_functional_tensor", lambda _x: False)
_is_legacy_batch = _hook("_C._functorch.is_legacy_batchedtensor", lambda _x: False)
empty_on_cpu = _hook(
    "_C._dynamo.guards._empty_strided_cpu",
    lambda shape, steps, dtype: torch.empty_strided(shape, steps, dtype=dtype, device="cpu"),
)
cuda_stream = _hook(
    "_C._cuda_getCurrentRawStream", lambda index: torch.cuda.current_stream(index).cuda_stream
)
empty_shell = _hook("Tensor._make_wrapper_subclass", None)
is_autocasting = _hook("_C._is_any_autocast_enabled", lambda: True)
_has_forward_mode = _hook("_C._is_fwd_grad_enabled", lambda: False)
_no_dispatch_modes = _hook("_C._DisableTorchDispatch", nullcontext)
_no_function_modes = _hook("_C.DisableTorchFunction", nullcontext)
_no_transforms = _hook("_C._DisableFuncTorch", nullcontext)

#: Set while PyTorch runs one of our operators, or while the profiler has been told of this call.
IS_IN_OPERATOR = ContextVar("lanewise_in_operator", default=False)
IS_NAMED = ContextVar("lanewise_named", default=False)
#: Gains what `torch.compile` must see of a call beside its results: the numbers that it read from
#: tensors.
NOTED: ContextVar[list[object] | None] = ContextVar("lanewise_noted", default=None)


def note(value: Any) -> Any:
    if (noted := NOTED.get()) is not None:
        noted.append(value)
    return value


@contextmanager
def eagerly() -> Iterator[None]:
    """Ops on real tensors give real tensors, and no mode or transform sees them."""
    with _no_dispatch_modes(), _no_function_modes(), _no_transforms():
        yield


def example_of(value: Any) -> Any:
    """For a size that depends on values, any unusual one will do."""
    if type(value) is not torch.SymInt:
        return value
    return 100_003 if value.node.hint is None else int(value.node.hint)


def _has_own_dispatch(x: torch.Tensor) -> bool:
    return type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_in_a_custom_function() -> bool:
    """Unlike `no_grad`, an `autograd.Function` switches the forward mode off too."""
    return not _has_forward_mode()


def is_graph_index(x: torch.Tensor) -> bool:
    """PyTorch Geometric's `Index` or `EdgeIndex`, which wrap a plain tensor."""
    return _has_own_dispatch(x) and type(x).__module__.startswith("torch_geometric.")


def is_abstract(x: torch.Tensor) -> bool:
    """Whether its values are hidden, or not all that it holds, so that only operators serve it."""
    if _has_own_dispatch(x):
        return bool(mode_count()) or type(x).__module__.startswith("torch._subclasses.")
    return bool(_is_functional(x)) or is_transformed(x)


def is_transformed(x: torch.Tensor) -> bool:
    """By `torch.func`, whose wrappers have no storage, or by the forward mode."""
    try:
        x.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return True
    return dual_level() >= 0 and forward_ad.unpack_dual(x).tangent is not None


def is_traced(x: torch.Tensor) -> bool:
    return bool(mode_count() and not IS_IN_OPERATOR.get()) or is_abstract(x)


def obstacle(x: torch.Tensor) -> str | None:
    """Completes "x is ...", if neither our kernels nor our operators can serve it."""
    if is_jit_tracing():
        return "being traced by torch.jit, which would fix its sizes; use torch.export"
    if x.layout is not torch.strided or x.is_nested:
        return f"a {'nested' if x.is_nested else x.layout} tensor; it must be dense"
    if _is_legacy_batch(x):
        return "inside torch.autograd's old vmap; use torch.func.vmap or torch.func.jacrev"
    if is_abstract(x) or is_graph_index(x):
        return None
    if _has_own_dispatch(x):
        return f"a {type(x).__name__}, which is not plain memory; pass a plain tensor"
    if x.numel() and not (x.is_meta or is_zeros(x) or fits_its_storage(x)):
        return "a tensor without storage for all its elements; the storage was freed or shrunk"
    return None


def fits_its_storage(x: torch.Tensor) -> bool:
    """PyTorch lets a storage shrink under the tensors that view it."""
    room: int = x.untyped_storage().nbytes() - x.storage_offset() * x.itemsize
    if x.is_contiguous():
        reach: int = x.nbytes
    else:
        steps = x.stride()
        reach = (1 + sum(map(mul, x.shape, steps)) - sum(steps)) * x.itemsize
    return reach <= room
