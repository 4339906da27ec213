"""Checks that all which a fused function captures is still as it was."""

from __future__ import annotations

from lanewise.jit.builder import Procedure
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython
from lanewise.native.cpython import drop, fields, hold, item, length_of
from lanewise.native.records import Watch


@cpython.fastcall
def watch(f: Procedure, watches: Register, *_call: Register) -> None:
    """It is bound to a tuple of Watches, and gives True or None."""
    none = f.symbol("none")
    with f.range(0, length_of(watches)) as number:
        each, found = fields(item(watches, number), Watch), f.variable(0, POINTER)
        with f.cases() as case:
            with case(cpython.is_exactly(each.owner, dict)):
                found.value = cpython.take(each.owner, each.name)
            with case(each.name.eq(none)):
                found.value = cpython.call(f, each.owner)
            found.value = f.call("PyObject_GetAttr", POINTER, each.owner, each.name)
        drop(found.value)
        with f.when(found.value.eq(0)):
            f.give_if(~cpython.recovers(f), 0)
            found.value = f.symbol("absent")
        with f.when(found.value.ne(each.value)):
            f.give(hold(none))
    f.give(hold(f.symbol("true")))
