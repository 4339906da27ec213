"""Checks that all which a fused function captures is still as it was."""

from __future__ import annotations

from lanewise.jit.builder import Module
from lanewise.jit.values import POINTER
from lanewise.native import cpython
from lanewise.native.cpython import drop, fields, hold, item, length_of
from lanewise.native.records import Watch


def emit_watches(module: Module) -> None:
    """The builtin `watch()`, whose `self` is a tuple of Watches, gives True or None."""
    f = cpython.fastcall(module, "watch")
    watches, none = f.arguments[0], f.symbol("none")
    with f.range(0, length_of(watches)) as number:
        watch, found = fields(item(watches, number), Watch), f.variable(0, POINTER)
        with f.cases() as case:
            with case(cpython.is_exactly(watch.owner, dict)):
                found.value = cpython.take(watch.owner, watch.name)
            with case(watch.name.eq(none)):
                found.value = cpython.call(f, watch.owner)
            found.value = f.call("PyObject_GetAttr", POINTER, watch.owner, watch.name)
        drop(found.value)
        with f.when(found.value.eq(0)):
            f.give_if(~cpython.recovers(f), 0)
            found.value = f.symbol("absent")
        with f.when(found.value.ne(watch.value)):
            f.give(hold(none))
    f.give(hold(f.symbol("true")))
