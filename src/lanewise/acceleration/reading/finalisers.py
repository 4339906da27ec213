"""A region drops its references when it ends, so it must end before a drop that could run code."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterable
from types import CodeType, FrameType, FunctionType, ModuleType

import numpy as np

from lanewise.acceleration.reading.script import Host
from lanewise.acceleration.reading.values import NUMBERS, SCALARS
from lanewise.native.records import Action
from lanewise.system.host_memory import Lease

#: A variable often holds now one of these and now another, and that should make no new version.
_USUAL = frozenset([*NUMBERS, *SCALARS, np.ndarray, type(None), UnboundLocalError, object])
_NOT_ENTERED = type, ModuleType, CodeType, FrameType, FunctionType, Lease, UnboundLocalError
_MOST_OBJECTS = 256


def may_finalise(host: Host, held: Iterable[object] = ()) -> bool:
    """Whether dropping it could call `__del__` or a weak reference's callback, while the objects
    that are `held` live on. Only its type is guarded, as its contents seldom change in kind."""
    if type(host.example) in _USUAL:
        host.script.check(Action.HAS_TYPE_IN, host, host.script.constant(_USUAL))
    elif host.kind is FunctionType:
        return False
    found, seen = [host.example], set(map(id, held))
    for each in found:
        kind = type(each)
        if id(each) in seen or issubclass(kind, _NOT_ENTERED) or len(seen) > _MOST_OBJECTS:
            continue
        seen.add(id(each))
        has_del = any("__del__" in vars(base) for base in kind.__mro__)
        if has_del or any(map(_has_callback, weakref.getweakrefs(each))):
            return True
        found += [each.base] if kind is np.ndarray else gc.get_referents(each)[:_MOST_OBJECTS]
    return False


def _has_callback(reference: object) -> bool:
    """A proxy cannot say."""
    if issubclass(type(reference), weakref.ref):
        return vars(weakref.ref)["__callback__"].__get__(reference) is not None
    return True
