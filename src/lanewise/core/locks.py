"""The locks that threads share, and the means to keep Ctrl-C from leaving anything half done."""

from __future__ import annotations

import _thread
import atexit
import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from lanewise.core.operating_system import at_fork

Parameters = ParamSpec("Parameters")
Held = TypeVar("Held")
Result = TypeVar("Result")


class Lock:
    """A re-entrant lock that no interrupt leaves held. On Python 3.14 a `with` block can."""

    def __init__(self, across_fork: bool = False) -> None:
        """With `across_fork`, a child never inherits another thread's half-done work."""
        self._lock = lock = threading.RLock()
        if across_fork:
            at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

    def run(self, work: Callable[..., Result], *args: object) -> Result:
        try:
            self._lock.acquire()
            return work(*args)
        finally:
            try:  # noqa: SIM105 - an interrupt could land in any Python call before the release
                self._lock.release()
            except RuntimeError:  # the wait for it was interrupted
                pass

    def around(self, work: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        """Decorates a function that runs under the lock."""

        @wraps(work)
        def locked(*args: Parameters.args, **options: Parameters.kwargs) -> Result:
            return self.run(partial(work, *args, **options))

        return locked


# A fork takes the later of these first, and so does any code that holds two.
INTERN_LOCK = Lock(across_fork=True)  # around making an object that is the only one of its value
_COMPILER_LOCK = Lock(across_fork=True)
SETUP_LOCK = Lock(across_fork=True)  # around loading a back end, or changing a table

# After Ctrl-C, LLVM may still be at work, and must not be while the process ends.
atexit.register(_COMPILER_LOCK.run, lambda: None)


def uninterrupted(work: Callable[..., Result], *args: object) -> Result:
    """For loading and calling LLVM, one thread at a time. `work` must not take SETUP_LOCK.

    llvmlite takes its lock in Python code, so a KeyboardInterrupt can leave that held for ever.
    Only the main thread gets signals, so it hands the work to another, and Ctrl-C ends its wait.
    """
    results: list[Result] = []
    errors: list[BaseException] = []
    finished = threading.Lock()

    def run() -> None:
        try:
            results.append(_COMPILER_LOCK.run(work, *args))
        except BaseException as error:
            errors.append(error)
        finished.release()

    finished.acquire()
    if not _start_helper(run):
        run()
    finished.acquire()
    if errors:
        raise errors.pop()
    return results[0]


def _start_helper(run: Callable[[], None]) -> bool:
    if threading.get_ident() != threading.main_thread().ident or sys.is_finalizing():
        return False
    try:
        _thread.start_new_thread(run, ())  # Thread.start has locks of its own in Python code
    except RuntimeError:  # the process may have no more threads
        return False
    return True


def run_with(
    variable: ContextVar[Held], value: Held, function: Callable[..., Result], *args: object
) -> Result:
    """Call with `variable` set. Unlike a `with` block, no interrupt can leave it so."""
    context = copy_context()
    context.run(variable.set, value)
    return context.run(function, *args)
