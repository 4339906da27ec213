"""Makes `accelerate` fuse whatever it can, and counts what it fuses. It needs no pytest."""

import contextlib
import threading
from collections import Counter
from unittest import mock

from lanewise.acceleration import hooks, pending, run


@contextlib.contextmanager
def whatever_the_size():
    """No step is too small to gain, or has a shortcut in NumPy."""
    hooks.hooked.cache_clear()
    try:
        with (
            mock.patch.dict(hooks.LEAST_BYTES, dict.fromkeys(hooks.LEAST_BYTES, 0)),
            mock.patch.multiple(run, shortcut_for=lambda *_: None, SPARSE=1e-9),
        ):
            yield
    finally:
        hooks.hooked.cache_clear()


class FusedSteps:
    """While it is entered, it counts the steps that our kernels take, on each thread."""

    def __init__(self):
        self._counts, plan = Counter(), pending._plan

        def counted(steps, *rest):
            self._counts[threading.get_ident()] += len(steps)
            return plan(steps, *rest)

        self._patch = mock.patch.object(pending, "_plan", counted)

    def __enter__(self):
        self._patch.start()
        return self

    def __exit__(self, *_):
        self._patch.stop()

    @property
    def here(self):
        return self._counts[threading.get_ident()]

    @property
    def total(self):
        return self._counts.total()


@contextlib.contextmanager
def must_fuse(steps=1):
    with FusedSteps() as fused:
        yield
    assert fused.total >= steps, f"{fused.total} steps were fused, of at least {steps}"
