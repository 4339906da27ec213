"""The locks that threads share."""

from __future__ import annotations

import os
import threading


def _new_lock() -> threading.RLock:
    """It is held across a fork, so that a child never inherits another thread's half-done work."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


# A fork takes the later of these first, and so does any code that holds both.
INTERN_LOCK = _new_lock()  # around making an object that must be the only one of its value
SETUP_LOCK = _new_lock()  # around slow set-up: loading a back end or compiling a kernel
