"""The lock around slow, shared set-up: loading a back end or compiling a kernel."""

import os
import threading

SETUP_LOCK = threading.RLock()

# Held across a fork, so that a child never inherits a compiler that another thread was inside.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=SETUP_LOCK.acquire,
        after_in_parent=SETUP_LOCK.release,
        after_in_child=SETUP_LOCK.release,
    )
