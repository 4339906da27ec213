"""Whether a program can tell that a fused step gives none of NumPy's run-time warnings."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

#: The action, a pattern for the message, the category, a pattern for the module, and the line.
Filter = tuple[str, object, type | tuple[type, ...], object, int]

#: From Python 3.14 on, a context may have filters of its own.
active_filters: Callable[[], Sequence[Filter]] = getattr(
    warnings, "_get_filters", lambda: warnings.filters
)


class Heeded(NamedTuple):
    """Why NumPy must take each kind of step, or None if it need not."""

    arithmetic: str | None  # which warns as `np.errstate` says
    statistics: str | None  # which also warn of empty and all-NaN slices


def heeded(at_entry: Sequence[Filter]) -> Heeded:
    """`at_entry` are the filters that the accelerated function was called under."""
    modes = set(np.geterr().values())
    if not modes <= {"ignore", "warn"}:
        reason = "np.errstate asks for more than warnings"
        return Heeded(reason, reason)
    filters = active_filters()
    actions = _actions_for_runtime_warnings(filters)
    if "error" in actions:
        reason = "a warning filter makes NumPy's warnings errors"
    elif "always" in actions and filters is not at_entry:
        reason = "the function itself catches NumPy's warnings"
    else:
        return Heeded(None, None)
    return Heeded(reason if "warn" in modes else None, reason)


def _actions_for_runtime_warnings(filters: Sequence[Filter]) -> set[str]:
    """Those of the filters that match some, up to the first that matches all."""
    actions = set()
    for action, message, category, module, line in tuple(filters):
        if issubclass(RuntimeWarning, category):
            actions.add(action)
            if message is None and module is None and not line:
                return actions
    return actions
