"""What a function's bytecode reads by name, and whether it could do more than read."""

from __future__ import annotations

import dis
from collections import Counter
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_LOADS_AN_ATTRIBUTE = "LOAD_ATTR", "LOAD_METHOD"
_INSPECTS = "FORMAT_", "MATCH_CLASS"
_REACHES_OUT = {
    *("IMPORT_NAME", "LOAD_NAME", "LOAD_BUILD_CLASS"),
    *("STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR"),
}


class Path(NamedTuple):
    """A global or a closure's variable, and the attributes that follow it, as in `np.fft.rfft`."""

    is_global: bool
    name: str
    attributes: tuple[str, ...]
    is_compared: bool = False  # by `is`


class Reads(NamedTuple):
    paths: frozenset[Path]
    attributes: frozenset[str]  # that it reads of any other value
    #: It imports, writes outside itself, or catches errors, which could tell it anything.
    is_opaque: bool
    #: It formats a value or matches a class, which reads attributes that it does not name.
    inspects: bool


@lru_cache(1024)
def reads_of(code: CodeType, closure: frozenset[str]) -> Reads:
    """With the functions that it defines. `closure` has the variables that outlive a call."""
    paths, attributes, counts = set[Path](), set[str](), Counter[str]()
    path, is_opaque, is_singleton = None, False, False
    for step in dis.get_instructions(code):
        counts[step.opname] += 1
        goes_on = step.opname in (*_LOADS_AN_ATTRIBUTE, "EXTENDED_ARG") and not step.is_jump_target
        if step.opname == "IS_OP" and path:
            path = path._replace(is_compared=True)
        elif step.opname == "IS_OP":
            is_opaque |= not is_singleton  # two stand-ins may be for one array
        is_singleton = step.opname == "LOAD_CONST" and step.argval in (None, ...)
        if path and not goes_on:
            paths.add(path)
            path = None
        if step.opname in _LOADS_AN_ATTRIBUTE and path:
            path = path._replace(attributes=(*path.attributes, step.argval))
        elif step.opname in _LOADS_AN_ATTRIBUTE:
            attributes.add(step.argval)
        elif step.opname == "LOAD_GLOBAL":
            path = Path(True, step.argval, ())
        elif step.opname == "LOAD_DEREF" and step.argval in closure:
            path = Path(False, step.argval, ())
        elif step.opname in ("STORE_DEREF", "DELETE_DEREF"):
            is_opaque |= step.argval in closure
    inspects = any(name.startswith(_INSPECTS) for name in counts)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = reads_of(constant, closure.intersection(constant.co_freevars))
            paths, attributes = paths | inner.paths, attributes | inner.attributes
            is_opaque, inspects = is_opaque or inner.is_opaque, inspects or inner.inspects
    has_try = counts["PUSH_EXC_INFO"] > counts["WITH_EXCEPT_START"]
    is_opaque |= has_try or not _REACHES_OUT.isdisjoint(counts)
    return Reads(frozenset(paths), frozenset(attributes), is_opaque, inspects)
