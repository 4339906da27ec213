"""Keeps the frameworks' bytecode compilers out of the engine.

`torch.compile` and `paddle.jit.to_static` rewrite every Python function that runs under them. In
ours they would find raw addresses and cached plans, so they are told to run it as it is. That
is done on a cold call, so that others pay nothing. `torch.compile` also gets a twin of each
function, which puts the call in its graph.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any, TypeVar

from lanewise.core.errors import warn

Function = TypeVar("Function", bound=Callable[..., Any])

_PADDLE_AS_IT_IS = SimpleNamespace(
    need_transform=lambda _mode: False, need_capture_control_flow=lambda: False
)
_DYNAMO = "torch._dynamo"
_entry_points: set[CodeType] = set()
_told: set[str] = set()  # the frameworks that know all the entry points


def opaque(function: Function) -> Function:
    """Marks a way into the engine. The frameworks' compilers break their graphs there."""
    vars(function).update(_torchdynamo_disable=True)
    if function.__code__ not in _entry_points:
        _entry_points.add(function.__code__)
        _told.clear()
    return hidden_from_paddle(function)


def hidden_from_paddle(function: Function) -> Function:
    vars(function).update(___jit_transform_options___=_PADDLE_AS_IT_IS)
    return function


class _DynamoWatcher:
    """`torch.compile` needs the twins before it meets a call, so none of ours has run by then."""

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _DYNAMO else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_introduce(module: ModuleType) -> None:
                load(module)
                _introduce()

            vars(spec.loader)["exec_module"] = load_and_introduce
        return spec


def _introduce() -> None:
    try:
        _tell_torch(None)
        importlib.import_module("lanewise.interop.torch.dynamo").introduce()
    except Exception as error:  # which must not fail the user's import
        warn(f"with this PyTorch, lanewise calls break compiled graphs: {error!r}", RuntimeWarning)


def watch_for_dynamo() -> None:
    if _DYNAMO in sys.modules:
        _introduce()
    else:
        sys.meta_path.insert(0, _DynamoWatcher())


def _tell_torch(_dispatch: Any) -> None:
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    with_callees = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for code in _entry_points.copy():
        frames.set_code_exec_strategy(code, with_callees)


def _tell_paddle(dispatch: Any) -> None:
    paddle, package = sys.modules["paddle"], os.path.dirname(os.path.dirname(__file__))
    paddle.framework.core.eval_frame_skip_file_prefix((package + os.sep,))
    paddle.jit.marker.force_dynamic(dispatch)


@opaque
def tell_new_frameworks(dispatch: Callable[..., Any]) -> bool:
    """True if one had not been told, so that the running call should start again."""
    before = len(_told)
    # Each of these modules loads with its framework, after the native core.
    for module, tell in ("torch.autograd", _tell_torch), ("paddle.jit", _tell_paddle):
        if module in sys.modules and module not in _told:
            _told.add(module)
            with contextlib.suppress(AttributeError, KeyError):  # a release with no such compiler
                tell(dispatch)
    return len(_told) > before


def run_uncompiled(function: Callable[..., Any], *args: Any) -> Any:
    """For work that calls other packages: Paddle skips our files, but not what they call."""
    switch = getattr(sys.modules.get("paddle.base.core"), "set_eval_frame", None)
    if switch is None:
        return function(*args)
    compiler = switch(None)
    try:
        return function(*args)
    finally:
        switch(compiler)
