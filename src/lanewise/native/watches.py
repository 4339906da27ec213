"""Checks that all which a fused function captures is still as it was."""

from __future__ import annotations

from lanewise.core.dtypes import INT32
from lanewise.jit.builder import Procedure
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython
from lanewise.native.cpython import drop, fields, hold, item, length_of
from lanewise.native.records import Watch


@cpython.fastcall
def watch(f: Procedure, owner: Register, arguments: Register, count: Register) -> None:
    """It is bound to a tuple of Watches and a set of types, and gives True or None. If it is given
    a tuple, the type of each item must be in the set too."""
    none, watches, types = f.symbol("none"), item(owner, 0), item(owner, 1)
    with f.when(count.ne(0)), f.range(0, length_of(given := arguments.load(POINTER))) as number:
        is_known = f.call("PySet_Contains", INT32, types, cpython.type_of(item(given, number)))
        f.give_if(is_known < 0, 0)
        with f.when(is_known.eq(0)):
            f.give(hold(none))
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
