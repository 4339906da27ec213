"""Whether a program can tell that a compiled step gives none of NumPy's run-time warnings."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Sequence
from functools import cache
from types import CodeType
from typing import NamedTuple, cast

import numpy as np
from numpy._core import umath

from lanewise.acceleration.reading.script import Script
from lanewise.acceleration.reading.values import ErrorState
from lanewise.native.records import Action

#: The action, a pattern for the message, the category, a pattern for the module, and the line.
Filter = tuple[str, object, type | tuple[type, ...], object, int]

ERRORS = "divide", "over", "under", "invalid"

#: From Python 3.14 on, each context may have filters and a log of its own.
_IS_BY_CONTEXT = getattr(sys.flags, "context_aware_warnings", False)
_WARNINGS = vars(warnings)
_RECORDERS = frozenset(
    [
        "catch_warnings",
        "warns",
        "assert_warns",
        "assert_no_warnings",
        "suppress_warnings",
        "assertWarns",
    ]
)


class Settings(NamedTuple):
    modes: tuple[object, ...]  # of `np.errstate`, for each of ERRORS
    actions: frozenset[str]  # that the filters may take on a RuntimeWarning


#: So that a guard can compare them by identity.
_interned = cache(Settings)
_last: dict[None, tuple[object, ...]] = {None: (None, None)}


def _settings(state: object, filters: tuple[Filter, ...]) -> Settings:
    """Native code calls this only when NumPy's state or the filters have changed."""
    modes = dict[str, object](np.geterr().items())
    settings = _interned(tuple(modes[each] for each in ERRORS), _actions(filters))
    _last[None] = settings, state, *filters
    return settings


def _actions(filters: Sequence[Filter]) -> frozenset[str]:
    """Those of the filters that match some RuntimeWarning, up to the first that matches all."""
    actions = set()
    for action, message, category, module, line in filters:
        if issubclass(RuntimeWarning, category):
            actions.add(action)
            if message is None and module is None and not line:
                return frozenset(actions)
    return frozenset([*actions, "default"])


def current_settings(script: Script) -> Settings:
    """As they must be in every call."""
    state = script.asked(vars(umath)["_extobj_contextvar"].get)
    if _IS_BY_CONTEXT:
        filters = script.asked(_WARNINGS["_get_filters"])
    else:
        filters = script.looked_up(script.constant(_WARNINGS), "filters")
    operands = script.constant(_last), script.constant(_settings), state, filters
    settings = script.fetched(
        Action.REMEMBERED, operands, _settings(state.example, (*filters.example,))
    )
    return cast(Settings, script.guard_identity(settings))


def _is_recording() -> bool:
    if _IS_BY_CONTEXT:
        return _WARNINGS["_get_context"]().log is not None
    return isinstance(getattr(_WARNINGS["_showwarnmsg_impl"], "__self__", None), list)


def _may_record(code: CodeType) -> bool:
    """Most code that catches warnings only ignores them."""
    recorders = _RECORDERS.intersection(code.co_names)
    if recorders != {"catch_warnings"}:
        return bool(recorders)
    return any(
        "record" in (x if type(x) is tuple else (x,))
        for x in code.co_consts
        if type(x) in (tuple, str)
    )


def records_warnings(script: Script, code: CodeType) -> bool:
    """Whether the code may itself be recording them. Whoever calls it, as pytest does, may not."""
    if not _may_record(code) or current_settings(script).actions == {"ignore"}:
        return False
    return script.guard_identity(script.asked(_is_recording)) is True


def is_recorded_by(code: CodeType) -> bool:
    """As `records_warnings`, for a step that has no script."""
    return _may_record(code) and records_warnings(Script(()), code)


def why_heeded(
    settings: Settings, entered: Sequence[ErrorState], is_recorded: bool, is_statistic: bool
) -> str | None:
    """Why NumPy must take a step. A statistic warns of empty slices whatever `errstate` says."""
    modes = dict(zip(ERRORS, settings.modes, strict=True))
    for state in entered:
        modes |= state.modes
    if not set(modes.values()) <= {"ignore", "warn"}:
        return "np.errstate asks for more than warnings"
    if not (is_statistic or "warn" in modes.values()):
        return None
    if "error" in settings.actions:
        return "a warning filter makes NumPy's warnings errors"
    return "the function itself records NumPy's warnings" if is_recorded else None
