"""Builds and loads the pool, the runner and the path of a warm call, once for each process."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

from lanewise.graph.stand_ins import current_recording
from lanewise.jit.builder import Module
from lanewise.jit.host import Host, this_host
from lanewise.jit.loader import Library
from lanewise.native import cpython
from lanewise.native.driving import drive
from lanewise.native.entry import enter
from lanewise.native.interpreter import filled
from lanewise.native.lists import ListConversion, array_of_list
from lanewise.native.pool import pool_address
from lanewise.native.records import (
    ABSENT,
    DESCRIBERS,
    DICE,
    EXCHANGES,
    INTERCEPTOR,
    SCALAR_DTYPES,
    NativeSite,
    Watch,
)
from lanewise.native.runner import rounding_to_nearest, run
from lanewise.native.scripts import site
from lanewise.native.signature import keys
from lanewise.native.watches import watch
from lanewise.system.thread_count import threads_for_this_call


class Builtins(NamedTuple):
    enter: Callable[[object], Callable[..., object]]  # binds the builtin to a cache
    watch: Callable[[tuple[tuple[Watch, ...], set[type]]], Callable[..., bool | None]]  # likewise
    site: Callable[[NativeSite], Callable[..., object]]  # likewise
    array_of_list: Callable[[ListConversion], Callable[..., object]]  # likewise
    keys: Callable[..., tuple[Hashable, Hashable, bytes] | None]
    filled: Callable[[bytes, bytes], bytes | None]
    run: Callable[[bytes, bytes], bool]
    #: Calls a function with its arguments, in the processor's standard rounding mode.
    rounding_to_nearest: Callable[..., Any]
    drive: Callable[..., object]


def support_module(host: Host) -> Module:
    module = Module(host)
    for builtin in enter, watch, site, array_of_list, keys, filled, run, rounding_to_nearest, drive:
        builtin.add_to(module)
    return module


@cache
def load() -> Builtins:
    cpython.check_layouts()
    threads_for_this_call()  # a bad setting is an error at the first call, however short
    objects = {
        "absent": ABSENT,
        "describers": DESCRIBERS,
        "exchanges": EXCHANGES,
        "scalar_dtypes": SCALAR_DTYPES,
        "interceptor": INTERCEPTOR,
        "recording": current_recording,
        "threads_for_this_call": threads_for_this_call,
    }
    data = cpython.DATA | {name: id(each) for name, each in objects.items()}
    data |= {"pool": pool_address(), "dice": ctypes.addressof(DICE)}
    library = Library(support_module(this_host()), data).keep()
    made = [cpython.builtin(x, library.addresses[x], x == "drive") for x in Builtins._fields]
    return Builtins(made[0], made[1], made[2], made[3], *(bind(None) for bind in made[4:]))
