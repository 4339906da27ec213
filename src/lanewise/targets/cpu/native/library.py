"""Builds and loads the pool, the runner and the door's native half, once for each process."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from lanewise.runtime.locks import SETUP_LOCK
from lanewise.targets.cpu import threads
from lanewise.targets.cpu.codegen.builder import Module
from lanewise.targets.cpu.codegen.jit import Library
from lanewise.targets.cpu.host import Host, this_host
from lanewise.targets.cpu.native import cpython
from lanewise.targets.cpu.native.pool import emit_pool
from lanewise.targets.cpu.native.runner import emit_runner
from lanewise.targets.cpu.native.shortcut import emit_shortcut

Bind = Callable[[object], Callable[..., Any]]


class Builtins(NamedTuple):
    run: Bind
    enter: Bind
    key_of: Bind
    empty: Bind


def support_module(host: Host) -> Module:
    module = Module(host)
    for emit in (emit_pool, emit_runner, emit_shortcut):
        emit(module)
    return module


def builtins() -> Builtins:
    with SETUP_LOCK:
        return _load()


@cache
def _load() -> Builtins:
    cpython.check_layouts()
    data = cpython.DATA | {"pool": threads.pool_address()}
    library = Library(support_module(this_host()), data).keep()
    return Builtins(*(cpython.builtin(name, library.addresses[name]) for name in Builtins._fields))
