"""Finalisers that never swallow Ctrl-C.

Python raises a pending interrupt as the next function starts, outside any `try` of its own. If that
function is a `__del__` or a weak reference's callback, the exception is printed and dropped, and
the program goes on. A generator that is being closed starts inside its `try`, so it can pass it on.
"""

from __future__ import annotations

import _thread
import sys
from collections.abc import Callable, Iterator


def on_drop(action: Callable[..., object], *args: object) -> object:
    """An object that calls `action` when it is dropped, unless the interpreter is ending."""
    waiting = _wait(sys.is_finalizing, action, args)
    next(waiting)
    return waiting


def _wait(
    is_finalizing: Callable[[], bool], action: Callable[..., object], args: tuple[object, ...]
) -> Iterator[None]:
    """It reads no global as the interpreter ends, when those may be gone."""
    has_begun = False
    try:
        try:
            yield
        finally:
            if not is_finalizing():
                has_begun = True
                action(*args)
    except KeyboardInterrupt:
        if not has_begun:
            action(*args)
        # Another thread repeats it, since it would come back at once if this one did.
        _thread.start_new_thread(_thread.interrupt_main, ())
