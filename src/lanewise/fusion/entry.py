"""`fuse`, and the choice of the version of a function that serves a call."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar, cast

from lanewise.core.errors import InvalidTypeError, check_format
from lanewise.fusion.captures import Captures, Wrapper
from lanewise.fusion.functions import Retraced, Watched
from lanewise.fusion.nesting import Nesting, is_flat, taken_apart
from lanewise.fusion.numpy_dialect import PlainCallNeeded
from lanewise.graph import trees
from lanewise.graph.stand_ins import recording_of
from lanewise.graph.trees import Args, Options
from lanewise.native.function import Function
from lanewise.native.records import INTERCEPTOR
from lanewise.runtime.compilers import hidden_from_paddle, opaque, run_uncompiled
from lanewise.runtime.dispatch import connect

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

PICKLE_VERSION = 1
_MOST_VERSIONS = 256

#: By the key under which a framework's graph knows each.
ENTRIES: weakref.WeakValueDictionary[str, Fused] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def fuse(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run a function in as few passes as it allows, with no intermediate arrays.

    It gives what the plain function gives, or raises `TracingError`. It is traced again only for a
    new signature, or when something that it captures has changed.
    """
    if not callable(function):
        raise InvalidTypeError(f"fuse: function must be callable, got {type(function).__name__}")
    entry = Fused(function)

    # cloudpickle stores this code, so the names that it reads are part of the format.
    def fused(*args: object, **options: object) -> object:
        return call_fused(entry, args, options)

    # `torch.compile` counts its compilations by code object.
    fused.__code__ = fused.__code__.replace(co_name=entry.name)
    hidden_from_paddle(functools.update_wrapper(fused, function))
    return cast(Callable[Parameters, Result], fused)


@opaque
def call_fused(entry: Fused, args: Args, options: Options) -> object:
    if entry.flat and not options:
        captures, function = entry.flat
        if captures.hold(args):
            try:
                return function.call(None, *args, *captures.arrays)
            except PlainCallNeeded as signal:
                answer = entry.give_up(None, signal)
            return answer[0] if answer else entry.function(*args, **options)
    return entry.call(args, options)


#: A function with its captures as they are now, for one nesting of its arguments.
Version = tuple[Captures, Function]


class Fused(Wrapper):
    """All that a fused function holds. It pickles as the user's function, without its caches."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function, self.name = function, str(getattr(function, "__name__", "fused function"))
        self.flat: Version | None = None  # for arguments that are not nested
        self._plain: set[Nesting | None] = set()  # those for which it runs as it is
        self._versions: dict[Nesting | None, Version] = {}
        self._captures: Captures | None = None
        self.key = f"{self.name} {next(_numbers)}"
        ENTRIES[self.key] = self

    def __reduce__(self) -> tuple[object, ...]:
        return Entry, (self.function, PICKLE_VERSION)

    def captures(self) -> Captures:
        """Those of the function itself."""
        if not (self._captures and self._captures.hold()):
            self._captures = Captures([self.function])
        return self._captures

    @opaque
    def call(self, args: Args, options: Options, lifted: Args | None = None) -> object:
        """A framework's compiler gives its own `lifted` arrays, in place of the captured ones."""
        structure, leaves = trees.flatten_call(args, options)
        if recording_of(leaves):  # a step of another fused function
            return self.function(*args, **options)
        nesting, objects = None, list[object]()
        if structure or not all(map(is_flat, args)):
            nesting, objects = taken_apart(structure, leaves)
        answer: Args = ()
        if nesting not in self._plain:
            version = self._versions.get(nesting)
            if version is None or not version[0].hold():
                version = run_uncompiled(lambda: self._new_version(nesting, objects))
            captures, function = version
            if lifted is not None and captures is not self._captures:
                raise InvalidTypeError("its arguments hold objects that a compiler cannot watch")
            arrays = captures.arrays if lifted is None else lifted
            try:
                return function.call(None, *leaves, *arrays)
            except PlainCallNeeded as signal:
                answer = self.give_up(nesting, signal)
        if INTERCEPTOR.get():
            raise PlainCallNeeded  # which `explain` reports
        if lifted is not None:
            raise InvalidTypeError("it runs as it is")
        return answer[0] if answer else self.function(*args, **options)

    def give_up(self, nesting: Nesting | None, signal: PlainCallNeeded) -> Args:
        if len(self._plain) >= _MOST_VERSIONS:
            self._plain.clear()
        self._plain.add(nesting)
        self.flat = self.flat if nesting else None
        return signal.args

    def _new_version(self, nesting: Nesting | None, objects: Sequence[object]) -> Version:
        fixed = (
            [x for x in nesting.fixed() if x is not tuple and type(x) is not str] if nesting else []
        )
        captures = (
            Captures([self.function, *objects], fixed) if objects or fixed else self.captures()
        )
        kind = Retraced if captures.is_opaque else Watched
        version = captures, connect(kind(self.name, captures, nesting), kind.serve)
        if nesting is None:
            self.flat = version
        if len(self._versions) >= _MOST_VERSIONS:
            self._versions.clear()
        self._versions[nesting] = version
        return version


def Entry(function: Callable[..., object], version: int) -> Fused:
    """Pickles call this."""
    check_format("fused function", version, PICKLE_VERSION)
    return Fused(function)


Entry.__module__ = call_fused.__module__ = "lanewise.runtime.fuse"  # as format 1 has it
