"""Whether a function would do the same if it ran again, as far as can be told without running it.

A fused function is traced for each signature, and reads its globals and its closure anew each
time. Its graph may serve a new shape unseen only if nothing that it can reach has changed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dis import opmap
from enum import Enum
from functools import partial
from operator import call, is_
from types import BuiltinFunctionType, CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

_MOST_OBJECTS = 200  # past this, looking costs more than tracing again
_ABSENT = object()
_HEAP_TYPE = 1 << 9  # the flag of a class whose attributes can be set
_CONSTANTS = (
    *(NoneType, EllipsisType, bool, int, float, complex, str, bytes, range, Enum),
    *(np.dtype, np.number, np.bool_, np.ufunc, type(np.sum)),
)
_REFLECTIVE = {
    "eval",
    "exec",
    "getattr",
    "globals",
    "hasattr",
    "input",
    "open",
    "vars",
    "__import__",
}


class Captures:
    """What `roots` can reach by name. Objects with a state of their own make it `opaque`."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.opaque = False
        self._reads: list[Callable[[], object]] = []
        self._values: list[object] = []
        self._containers: list[tuple[Any, list[object]]] = []
        self._names: set[str] = set()
        self._modules: list[tuple[ModuleType, set[str]]] = []  # each with the names followed
        self._waiting = list(roots)
        seen: dict[int, object] = {}
        while self._waiting and not self.opaque:
            value = self._waiting.pop()
            if id(value) not in seen:
                seen[id(value)] = value
                self._visit(value)
            if not self._waiting:
                self._follow_modules()
            self.opaque |= len(seen) + len(self._waiting) > _MOST_OBJECTS

    def hold(self) -> bool:
        """Whether all is as it was."""
        for container, items in self._containers:
            now = _items(container)
            if len(now) != len(items) or not all(map(is_, now, items)):
                return False
        try:
            return all(map(is_, map(call, self._reads), self._values))
        except ValueError:  # a variable has been deleted
            return False

    def _visit(self, value: Any) -> None:
        if isinstance(value, _CONSTANTS) or _is_stateless(value):
            return
        if isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, partial):
            self._waiting += value.func, value.args, value.keywords
        elif isinstance(value, ModuleType):
            self._modules.append((value, set()))
        elif isinstance(value, tuple | frozenset):
            self._waiting += value
        elif type(value) in (list, dict, set):
            self._containers.append((value, items := _items(value)))
            self._waiting += items
        elif isinstance(value, BuiltinFunctionType):
            self.opaque |= not isinstance(value.__self__, NoneType | ModuleType)
        elif isinstance(value, type):
            self.opaque |= bool(value.__flags__ & _HEAP_TYPE) and not _is_plain_class(value)
        else:
            self.opaque = True

    def _function(self, function: FunctionType) -> None:
        if hasattr(function, "_lanewise_fused"):
            self._waiting.append(function._lanewise_fused)
            return
        names = set(_names_in(function.__code__))
        self._names |= names
        self.opaque |= not names.isdisjoint(_REFLECTIVE) or _is_unruly(function.__code__)
        self._follow(function.__globals__, names)
        self._waiting += function.__defaults__, function.__kwdefaults__, vars(function) or None
        for cell in function.__closure__ or ():
            try:
                self._watch(partial(getattr, cell, "cell_contents"))
            except ValueError:
                self.opaque = True

    def _follow_modules(self) -> None:
        """A module may be passed from function to function, so any name may be read from any."""
        for module, followed in self._modules:
            self._follow(vars(module), self._names - followed)
            followed |= self._names

    def _follow(self, namespace: Mapping[str, object], names: set[str]) -> None:
        for name in names & namespace.keys():
            self._watch(partial(namespace.get, name, _ABSENT))

    def _watch(self, read: Callable[[], object]) -> None:
        self._values.append(value := read())
        self._reads.append(read)
        self._waiting.append(value)


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _names_in(code: CodeType) -> Iterator[str]:
    return (name for each in _codes_in(code) for name in each.co_names)


def _is_unruly(code: CodeType) -> bool:
    """Whether it imports, or catches errors: those of an op can tell it about the shapes."""
    opcodes = opmap["IMPORT_NAME"], opmap["PUSH_EXC_INFO"]
    return any(opcode in each.co_code[::2] for each in _codes_in(code) for opcode in opcodes)


def _is_plain_class(kind: type) -> bool:
    is_named_tuple = kind.__bases__ == (tuple,) and hasattr(kind, "_fields")
    return is_named_tuple or issubclass(kind, np.generic)


def _is_stateless(value: object) -> bool:
    """Our own functions and classes, and those at the top of NumPy."""
    if not isinstance(value, FunctionType | type) or hasattr(value, "_lanewise_fused"):
        return False
    module = str(value.__module__)
    return module == "numpy" or module.partition(".")[0] == "lanewise"
