"""Whose code it is, and so how soon it is compiled."""

from __future__ import annotations

import sysconfig
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import TypeVar

from lanewise.acceleration.observing import Observer
from lanewise.native import builtins
from lanewise.runtime import compilers

Result = TypeVar("Result")

#: An array of so many elements is worth a kernel at once, and worth following into a library.
LARGE = 1 << 18

#: They read the bytecode of what they are given or of what calls them, and could not read ours.
COMPILERS = frozenset(["lanewise", "numba", "torch", "paddle", "jax", "dis", "marshal"])

_STANDARD = sysconfig.get_path("stdlib"), "<frozen"
_INSTALLED = "site-packages", "dist-packages"
#: Of the standard library, these wrap other libraries' functions.
_DECORATORS = "functools", "contextlib"


class Pace(Enum):
    """See Note [Cold code]."""

    EAGER = auto()  # it was decorated, and is compiled at its first call
    LAZY = auto()  # it is the user's, and is compiled once its arrays are large or it is hot
    LIBRARY = auto()  # only its steps on large arrays are compiled


@dataclass(frozen=True)
class Mode:
    package: str  # whose functions are its own, wherever that is installed
    is_strict: bool = False
    pace: Pace = Pace.EAGER
    adopts: bool = False  # See Note [Adoption].
    observer: Observer | None = None

    @property
    def is_thorough(self) -> bool:
        return self.is_strict or (self.observer is not None and self.observer.is_thorough)

    def for_code_of(self, owner: Owner) -> Mode | None:
        """Of a function that this code calls. None if that is to run as it is."""
        if owner is Owner.LIBRARY:
            return replace(self, is_strict=False, pace=Pace.LIBRARY)
        if owner is not Owner.USER:
            return None
        return replace(self, pace=Pace.LAZY) if self.pace is Pace.LIBRARY else self

    def compiled(self, work: Callable[..., Result], *args: object) -> Result:
        """What the work gives, away from the frameworks' compilers and the user's rounding."""

        def rounded() -> Result:
            result: Result = builtins().rounding_to_nearest(work, *args)
            return result

        whole = partial(compilers.run_uncompiled, rounded)
        return self.observer.compiling(whole) if self.observer else whole()


class Owner(Enum):
    USER = auto()
    LIBRARY = auto()
    STANDARD = auto()
    COMPILER = auto()


class Rewritten:
    """The base of what rewritten code has as its last constant."""

    original: CodeType
    mode: Mode


def program_of(code: CodeType) -> Rewritten | None:
    last = code.co_consts[-1] if code.co_consts else None
    return last if isinstance(last, Rewritten) else None


def original_of(code: CodeType) -> CodeType | None:
    """If it has been rewritten."""
    program = program_of(code)
    return program.original if program else None


def package_of(function: object) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


def owner_of(code: CodeType, names: Mapping[str, object], package: str) -> Owner:
    """`names` are its globals. Code that a library has generated has no file of its own."""
    path = code.co_filename
    if path.startswith("<"):
        path = str(names.get("__file__") or path)
    return owner_of_path(path, str(names.get("__name__")), package)


@lru_cache(4096)
def owner_of_path(path: str, module: str, package: str) -> Owner:
    own = module.partition(".")[0]
    if own == package != "lanewise":
        return Owner.USER
    if own == "lanewise" or any(each in path for each in _INSTALLED):
        return Owner.COMPILER if own in COMPILERS else Owner.LIBRARY
    if path.startswith(_STANDARD):
        return Owner.LIBRARY if own in _DECORATORS else Owner.STANDARD
    return Owner.USER


def owner_of_function(function: FunctionType, package: str) -> Owner:
    code = function.__code__
    return Owner.USER if program_of(code) else owner_of(code, function.__globals__, package)


def is_own(function: FunctionType, package: str) -> bool:
    """Whether a region or a loop may inline it, and follows it whatever it is given."""
    return owner_of_function(function, package) is Owner.USER
