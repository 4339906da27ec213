"""The processes that a script starts by `multiprocessing` adopt the functions that they get."""

from __future__ import annotations

import multiprocessing
import os
import sys
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from lanewise.acceleration import adoption, programs
from lanewise.acceleration.modes import Mode, Pace


class _Orders:
    """Each process is pickled with a copy of its parent's settings, and so with this."""

    def __init__(self, package: str) -> None:
        self._package = package

    def __reduce__(self) -> tuple[object, ...]:
        return _joined, (self._package,)


def enlist(mode: Mode) -> None:
    """In the process that runs the script."""
    sys.modules["__mp_main__"] = sys.modules["__main__"]  # as multiprocessing has it
    programs.running.append(mode := replace(mode, observer=None))
    vars(multiprocessing.current_process())["_config"]["lanewise"] = _Orders(mode.package)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=partial(_watch_pickles, mode))


def _joined(package: str) -> _Orders:
    if not programs.running:
        programs.running.append(mode := Mode(package, pace=Pace.LAZY, adopts=True))
        _watch_pickles(mode)
    return _Orders(package)


def _watch_pickles(mode: Mode) -> None:
    """A worker gets its functions by their names."""

    def hook(event: str, args: tuple[str, ...]) -> None:
        if event == "pickle.find_class":
            found = reduce(_member, args[1].split("."), sys.modules.get(args[0]))
            adoption.adopt(mode.package, partial(programs.adopted_code, mode), found)

    sys.addaudithook(hook)


def _member(owner: object, name: str) -> Any:
    return getattr(owner, "__dict__", {}).get(name)
