"""Makes the calls that a generator asks for, with no frame of ours beneath them.

So a traceback, a warning's `stacklevel` and the depth of recursion are as if the caller had made
them.
"""

from __future__ import annotations

from lanewise.core.dtypes import INT32
from lanewise.jit.builder import Procedure
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython
from lanewise.native.cpython import drop, hold, item


@cpython.fastcall
def drive(f: Procedure, _self: Register, arguments: Register, _count: Register) -> None:
    """Its first argument yields a callee, a tuple and a dict, and is sent the call's result. It
    gives what that returns, and ignores any other arguments."""
    sent, place = f.variable(hold(f.symbol("none"))), f.stack(8)
    with f.loop():
        status = f.call("PyIter_Send", INT32, arguments.load(POINTER), sent.value, place)
        drop(sent.value)
        f.give_if(status <= 0, call := place.load(POINTER))
        sent.value = f.call("PyObject_Call", POINTER, *(item(call, at) for at in range(3)))
        drop(call)
        f.give_if(sent.value.eq(0), 0)
