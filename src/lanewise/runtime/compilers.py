"""Keeps the frameworks' bytecode compilers out of the engine.

`torch.compile` and `paddle.jit.to_static` rewrite every Python function that runs under them. In
ours they would find raw addresses and cached plans, so they are told to run it as it is. That
is done on a cold call, so that others pay nothing. `torch.compile` also gets a twin of each
function, which puts the call in its graph.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterable
from types import CodeType, SimpleNamespace
from typing import TypeVar
from weakref import WeakSet

Function = TypeVar("Function", bound=Callable[..., object])
Result = TypeVar("Result")

_PADDLE_AS_IT_IS = SimpleNamespace(
    need_transform=lambda _mode: False, need_capture_control_flow=lambda: False
)
_entry_points: WeakSet[CodeType] = WeakSet()
_told: set[str] = set()  # the frameworks that know all the entry points


def opaque(function: Function) -> Function:
    """Marks a way into the engine. The frameworks' compilers break their graphs there."""
    vars(function).update(_torchdynamo_disable=True)
    if function.__code__ not in _entry_points:
        _entry_points.add(function.__code__)
        _told.clear()
    return hidden_from_paddle(function)


def opaque_at_once(function: Function) -> Function:
    """For a function that runs no cold call before its own code, which no compiler could read."""
    if "torch._dynamo" in sys.modules:
        _skip_in_torch([function.__code__])
    return opaque(function)


def hidden_from_paddle(function: Function) -> Function:
    vars(function).update(___jit_transform_options___=_PADDLE_AS_IT_IS)
    return function


def tell_torch(_dispatch: object = None) -> None:
    _skip_in_torch(_entry_points.copy())


def _skip_in_torch(codes: Iterable[CodeType]) -> None:
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    with_callees = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for code in codes:
        frames.set_code_exec_strategy(code, with_callees)


def _tell_paddle(dispatch: object) -> None:
    paddle, package = sys.modules["paddle"], os.path.dirname(os.path.dirname(__file__))
    paddle.framework.core.eval_frame_skip_file_prefix((package + os.sep,))
    paddle.jit.marker.force_dynamic(dispatch)


@opaque
def tell_new_frameworks(dispatch: Callable[..., object]) -> bool:
    """True if one had not been told, so that the running call should start again."""
    before = len(_told)
    # Each of these modules loads with its framework, after the native core.
    for module, tell in ("torch.autograd", tell_torch), ("paddle.jit", _tell_paddle):
        if module in sys.modules and module not in _told:
            _told.add(module)
            with contextlib.suppress(AttributeError, KeyError):  # a release with no such compiler
                tell(dispatch)
    return len(_told) > before


def run_uncompiled(function: Callable[[], Result]) -> Result:
    """For work that calls other packages: Paddle skips our files, but not what they call."""
    switch = getattr(sys.modules.get("paddle.base.core"), "set_eval_frame", None)
    if switch is None:
        return function()
    compiler = switch(None)
    try:
        return function()
    finally:
        switch(compiler)
