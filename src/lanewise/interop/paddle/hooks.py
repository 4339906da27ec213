"""Every private name of Paddle's that we use, with what takes its place in a release that lacks it.

That is slower, or refuses more, and gives the same results.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import paddle

from lanewise.interop.framework import private_name

_hook = partial(private_name, paddle)


def _reshape_in_place(x: paddle.Tensor) -> None:
    """Each in-place op counts as a write, and these two leave the tensor as it was."""
    with paddle.no_grad():
        x.unsqueeze_(0).squeeze_(0)


is_initialized = _hook("Tensor._is_initialized", lambda x: x.data_ptr() is not None)
bump_version = _hook("Tensor._bump_inplace_version", _reshape_in_place)
empty = _hook("_C_ops.empty", lambda shape, dtype, place: paddle.empty(shape, dtype, device=place))
#: The bytes in a tensor's block, and the place of its first element there. Either may be None.
capacity, offset = _hook("Tensor._holder_size"), _hook("Tensor._offset")
#: The class of a static graph's values.
StaticValue = _hook("pir.Value", ())


def place_in_block(x: paddle.Tensor) -> tuple[int, int] | None:
    """The bytes before the first element and from there on, if Paddle will say."""
    if capacity is None or offset is None:
        return None
    return offset(x), capacity(x) - offset(x)


def wrap_grad(wrapper: Callable[..., object]) -> None:
    """Send each `paddle.grad` through `wrapper(run, outputs, ...)`.

    The function behind it is the better place, as users may have imported `grad` by name.
    """
    if run := _hook("base.core.eager.run_partial_grad"):
        paddle.base.core.eager.run_partial_grad = partial(wrapper, run)
    else:
        paddle.grad = partial(wrapper, paddle.grad)
