"""Whether a function would do the same if it ran again, as far as can be told without running it.

A fused function reads its globals and its closure anew for each signature. So its graph may serve
a new shape only if nothing that it can reach has changed. Whatever is not known here to be constant
or watchable makes the function *opaque*, which costs only tracing it for each shape.
"""

from __future__ import annotations

import builtins
import math
import operator
from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping
from dis import opmap
from functools import partial, reduce
from types import CodeType, EllipsisType, FunctionType, ModuleType, NoneType
from typing import Any
from weakref import WeakSet

import numpy as np

from lanewise.core.dtypes import DTYPES

#: Functions whose result follows from their arguments. The package adds its ops.
PURE: WeakSet[Callable[..., object]] = WeakSet()
#: The functions that `fuse` has made, each of which does what its `__wrapped__` does.
FUSED: WeakSet[Callable[..., object]] = WeakSet()

_MOST_OBJECTS = 200  # past this, looking costs more than tracing again
_ABSENT = object()
_CONSTANT_TYPES = {NoneType, EllipsisType, bool, int, float, complex, str, bytes, range}
_PURE_BUILTINS = (
    *(abs, all, any, bool, dict, divmod, enumerate, filter, float, int, isinstance, iter, len),
    *(list, map, max, min, next, pow, range, reversed, round, set, slice, sorted, str, sum, tuple),
    *(type, zip, partial, reduce, np.dtype, np.finfo, np.iinfo),
    *vars(math).values(),
    *(getattr(operator, name) for name in operator.__all__ if not name.endswith(("er", "call"))),
)
_PURE_IDS = frozenset(map(id, _PURE_BUILTINS))
_SCALAR_NAMES = {dtype.name for dtype in DTYPES}
_NAMED_TUPLE_PARTS = {*vars(namedtuple("Plain", ())), "__annotations__", "__orig_bases__"}


class Captures:
    """What `roots` can reach by name, as it is now."""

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
            self.opaque |= len(seen) > _MOST_OBJECTS

    def hold(self) -> bool:
        """Whether all is as it was."""
        for container, items in self._containers:
            now = _items(container)
            if len(now) != len(items) or not all(map(operator.is_, now, items)):
                return False
        try:
            return all(map(operator.is_, map(operator.call, self._reads), self._values))
        except ValueError:  # a variable has been deleted
            return False

    def accept_logging(self) -> None:
        """Take what has been appended to a list as no change."""
        for container, items in self._containers:
            if type(container) is list:
                items += container[len(items) :]

    def _visit(self, value: Any) -> None:
        if _is_constant(value):
            return
        if type(value) is FunctionType:
            self._function(value)
        elif type(value) is partial:
            self._waiting += value.func, value.args, value.keywords
        elif type(value) is ModuleType:
            self._modules.append((value, set()))
        elif type(value) in (tuple, frozenset) or _is_plain_named_tuple(type(value)):
            self._waiting += value
        elif type(value) in (list, dict, set) and len(value) <= _MOST_OBJECTS:
            self._containers.append((value, items := _items(value)))
            self._waiting += items
        else:
            self.opaque = True

    def _function(self, function: FunctionType) -> None:
        if function in FUSED:
            self._waiting.append(vars(function)["__wrapped__"])
            return
        codes = list(_codes_in(function.__code__))
        # An import reaches anything, and the errors of an op can tell a handler about the shapes.
        opcodes = {opcode for code in codes for opcode in code.co_code[::2]}
        self.opaque |= not opcodes.isdisjoint([opmap["IMPORT_NAME"], opmap["PUSH_EXC_INFO"]])
        names = {name for code in codes for name in code.co_names}
        self._names |= names
        for name in names & vars(builtins).keys() - function.__globals__.keys():
            self._watch(partial(function.__globals__.get, name, getattr(builtins, name)))
        self._follow(function.__globals__, names)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self._watch(partial(getattr, function, name))
        self._waiting.append(vars(function) or None)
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


def _is_constant(value: object) -> bool:
    if type(value) in _CONSTANT_TYPES or id(value) in _PURE_IDS:
        return True
    if isinstance(value, type):
        is_scalar = issubclass(value, np.generic) and value.__name__ in _SCALAR_NAMES
        return is_scalar or issubclass(value, Exception) or _is_plain_named_tuple(value)
    if type(value) is FunctionType:
        return value in PURE
    # NumPy's ufuncs and dispatched functions, such as np.sum, read only their arguments.
    kinds = np.dtype, np.number, np.bool_, np.ufunc, type(np.sum), CodeType
    return isinstance(value, kinds)


def _is_plain_named_tuple(kind: type) -> bool:
    """One with no methods of its own."""
    own = vars(kind).keys() - _NAMED_TUPLE_PARTS
    return kind.__bases__ == (tuple,) and own == set(getattr(kind, "_fields", [None]))


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)
