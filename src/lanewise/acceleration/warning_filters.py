"""Whether a program can tell that a fused step gives none of NumPy's run-time warnings."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

#: The action, a pattern for the message, the category, a pattern for the module, and the line.
Filter = tuple[str, object, type | tuple[type, ...], object, int]

#: From Python 3.14 on, each context may have filters and a log of its own.
_IS_BY_CONTEXT = getattr(sys.flags, "context_aware_warnings", False)


def _filters() -> Sequence[Filter]:
    return vars(warnings)["_get_filters"]() if _IS_BY_CONTEXT else warnings.filters


def warning_log() -> object:
    """An object that `catch_warnings(record=True)` replaces."""
    names = vars(warnings)
    return names["_get_context"]().log if _IS_BY_CONTEXT else names["_showwarnmsg_impl"]


class Heeded(NamedTuple):
    """Why NumPy must take each kind of step, or None if it need not."""

    arithmetic: str | None  # which warns as `np.errstate` says
    statistics: str | None  # which also warn of empty and all-NaN slices


def heeded(log_at_entry: object) -> Heeded:
    modes = set(np.geterr().values())
    if not modes <= {"ignore", "warn"}:
        reason = "np.errstate asks for more than warnings"
        return Heeded(reason, reason)
    actions = _actions_for_runtime_warnings(_filters())
    if "error" in actions:
        reason = "a warning filter makes NumPy's warnings errors"
    elif actions != {"ignore"} and warning_log() is not log_at_entry:
        reason = "the function itself records NumPy's warnings"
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
    return actions | {"default"}
