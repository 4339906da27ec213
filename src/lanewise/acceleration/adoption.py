"""The user's functions that other code is to call get their rewritten code in place.

Note [Adoption]
Under `lanewise run`, a function keeps the code that Python compiled, and a site calls a twin of it.
But `scipy.optimize`, a thread or a pool calls the function itself. So a function that a site sees
passed to foreign code is *adopted*: its `__code__` is replaced. So are a class's operators and
properties when the class is called, and all its methods when foreign code gets an instance.

Numba and its kin read bytecode, so a function that is passed to one gets its own code back, for
good. One that turns out to have no work gets it back too.
"""

from __future__ import annotations

import dis
import gc
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from lanewise.acceleration.holdings import ATOMS
from lanewise.acceleration.modes import (
    COMPILERS,
    Mode,
    Pace,
    Rewritten,
    is_own,
    original_of,
    package_of,
    program_of,
)
from lanewise.acceleration.reading.script import is_mutable
from lanewise.graph.trees import Args, Options

#: Gives the code that a function is to have, or None if it is to keep its own.
Rewrite = Callable[[FunctionType], CodeType | None]

_MOST_ITEMS, _DEEPEST = 8, 2  # of the containers among a call's arguments
_ATOMS = frozenset(map(id, ATOMS - {type}))
_NEVER_HOT = "__repr__", "__str__", "__del__", "__hash__", "__getattribute__", "__setattr__"
_READERS_OF_GLOBALS = {"globals", "f_globals", "f_locals", "eval", "exec", "vars", "modules"}
#: Of the libraries that call functions back, these never hand them to Numba.
_NEVER_COMPILING = {"numpy", "scipy", "dask", "distributed", "joblib", *sys.stdlib_module_names}
_FOREIGN_COMPILERS = COMPILERS - {"lanewise"}

#: Those that foreign code may call at any time, whether or not they have been adopted.
_escaped: WeakKeyDictionary[FunctionType, None] = WeakKeyDictionary()
_barred: WeakSet[FunctionType] = WeakSet()


def offer(package: str, rewrite: Rewrite, callee: Any, args: Args, options: Options) -> None:
    """For a call of anything but one of the user's functions."""
    given = [*args, *options.values()]
    if type(callee) is partial:
        callee, given = callee.func, [*given, *callee.args, *callee.keywords.values()]
    if issubclass(type(callee), type) and _is_own_class(callee, package):
        _adopt(package, rewrite, _members(callee, package, is_implicit=True))
        if all(base is object or _is_own_class(base, package) for base in callee.__mro__):
            return
    if type(callee) is MethodType:
        callee, given = callee.__func__, [*given, callee.__self__]
    is_pythons = type(callee) is FunctionType or issubclass(type(callee), type)
    is_pythons = is_pythons and getattr(callee, "__module__", None) != "builtins"
    functions = list(_functions_in(given, package, _DEEPEST if is_pythons else 0, is_pythons))
    functions = [each for each in functions if is_own(each, package)]
    if functions and _may_compile(callee, given):
        _bar(functions)
    else:
        _adopt(package, rewrite, functions)


def _bar(functions: list[FunctionType]) -> None:
    """With the helpers that they name, which a compiler may read too."""
    for function in functions:
        _barred.add(function)
        _restore(function)
        named = map(function.__globals__.get, function.__code__.co_names)
        functions += [
            x for x in named if type(x) is FunctionType and x not in _barred and x in _escaped
        ]


class _Sentry:
    """A library may load Numba only when it is about to hand it a function."""

    @staticmethod
    def find_spec(name: str, _path: object, _target: object = None) -> None:
        if name == "numba":
            for function in _all_escaped():
                _restore(function)


def adopt(package: str, rewrite: Rewrite, value: object) -> None:
    _adopt(package, rewrite, _functions_in([value], package, 0, with_classes=True))


def _adopt(package: str, rewrite: Rewrite, functions: Iterable[FunctionType]) -> None:
    for function in functions:
        if function not in _barred and is_own(function, package):
            if _Sentry not in sys.meta_path:
                sys.meta_path.insert(0, _Sentry)
            _escaped[function] = None
            if code := rewrite(function):
                function.__code__ = code


def _all_escaped() -> list[FunctionType]:
    """As they were at one moment, since another thread may add to them."""
    return [function for each in _escaped.keyrefs() if (function := each())]


def _restore(function: FunctionType) -> None:
    program = program_of(function.__code__)
    if program and program.mode.pace is Pace.LAZY:
        function.__code__ = program.original


def release(program: Rewritten) -> None:
    for function in _all_escaped():
        if program_of(function.__code__) is program:
            _restore(function)


def readopt(mode: Mode, rewrite: Rewrite) -> None:
    """Those that were adopted in a mode that has ended."""
    for function in _all_escaped():
        if (program := program_of(function.__code__)) and program.mode == mode:
            _restore(function)
            function.__code__ = rewrite(function) or function.__code__


def _functions_in(
    values: Iterable[Any], package: str, depth: int, with_classes: bool
) -> Iterator[FunctionType]:
    for value in values:
        kind = type(value)
        if id(kind) in _ATOMS:
            continue
        if kind is FunctionType:
            yield value
        elif kind is MethodType:
            yield from _functions_in([value.__func__, value.__self__], package, 0, True)
        elif kind is partial:
            yield from _functions_in([value.func, *value.args], package, 0, with_classes)
        elif kind is tuple or kind is list or kind is dict:
            items = [
                *islice(value.values() if kind is dict else value, _MOST_ITEMS if depth else 0)
            ]
            yield from _functions_in(items, package, depth - 1, with_classes)
        elif with_classes and _is_own_class(
            own := value if issubclass(kind, type) else kind, package
        ):
            yield from _members(own, package, is_implicit=False)


def _is_own_class(kind: type, package: str) -> bool:
    """Whether it has a method of the user's, and no compiler's base such as PyTorch's modules."""
    if not is_mutable(kind):
        return False
    first = next((x for x in [*vars(kind).values()] if type(x) is FunctionType), None)
    if not (first and is_own(first, package)):
        return False
    packages = (str(vars(base).get("__module__")).partition(".")[0] for base in kind.__mro__)
    return COMPILERS.isdisjoint(packages)


def _members(kind: type, package: str, is_implicit: bool) -> Iterator[FunctionType]:
    """Those that are `implicit` are called where no site sees it."""
    for base in kind.__mro__:
        if not _is_own_class(base, package):
            continue
        for name, member in list(vars(base).items()):
            if type(member) is property or type(member) is cached_property:
                parts = (getattr(member, each, None) for each in ("fget", "fset", "func"))
                yield from (each for each in parts if type(each) is FunctionType)
            elif type(member) is FunctionType and name not in _NEVER_HOT:
                is_wanted = name.startswith("__") or not is_implicit
                if is_wanted:
                    yield member


def _may_compile(callee: Any, given: list[Any]) -> bool:
    """Whether it reads bytecode, or may hand the functions to something that does."""
    if type(callee) is FunctionType:
        package = package_of(callee)
    else:
        home = callee if issubclass(type(callee), type) else type(callee)
        package = str(home.__module__).partition(".")[0]
    packages = {package, *(package_of(each) for each in given if type(each) is FunctionType)}
    may_use_numba = "numba" in sys.modules and package not in _NEVER_COMPILING
    is_own_class = issubclass(type(callee), type) and package == "__main__"
    return (may_use_numba and not is_own_class) or not _FOREIGN_COMPILERS.isdisjoint(packages)


def shared_among(stored: frozenset[str], names: dict[str, object]) -> set[str]:
    """Those of a module's globals that a thread or a signal's handler might read or store."""
    handlers = map(signal.getsignal, signal.valid_signals())
    is_signalled = any(callable(x) and x is not signal.default_int_handler for x in handlers)
    if not (_escaped and (is_signalled or threading.active_count() > 1)):
        return set()
    if not any(each.__globals__ is names for each in _all_escaped()):
        return set()
    codes = [x.__code__ for x in gc.get_referrers(names) if type(x) is FunctionType]
    found: set[str] = set()
    for code in (original_of(each) or each for each in codes):
        codes += (each for each in code.co_consts if type(each) is CodeType)
        if not _READERS_OF_GLOBALS.isdisjoint(code.co_names):
            return {*stored}
        found.update(x.argval for x in dis.get_instructions(code) if x.opname.endswith("_GLOBAL"))
    return found & stored
