"""Calls of NumPy's that no region takes, and for which a site has a quicker callee."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from lanewise.acceleration import transforms
from lanewise.acceleration.applying import Rewrite, applied_along_axis, vectorized
from lanewise.acceleration.indices import ndindex
from lanewise.acceleration.instructions import Do, Place
from lanewise.acceleration.reading.context import MOST_ITEMS
from lanewise.acceleration.reading.script import Host, Script
from lanewise.acceleration.reading.warning_filters import current_settings, why_heeded
from lanewise.native import builtins
from lanewise.native.cpython import IS_FREE_THREADED
from lanewise.native.lists import ListConversion


def replacement_for(script: Script, place: Place, callee: Host, rewrite: Rewrite) -> Host | None:
    return (
        _indices_for(script, place, callee)
        or _conversion_for(script, place, callee)
        or _loop_for(script, callee, rewrite)
        or _threads_for(script, callee)
    )


def _indices_for(script: Script, place: Place, callee: Host) -> Host | None:
    """A loop cannot read `np.ndindex`, so a `for` gets an iterator of ours in its place."""
    following, (call,) = place.following, place.operations
    is_iterated = following and any(each.do is Do.ITERATE for each in following.operations)
    if not (is_iterated and callee.example is np.ndindex and call.arg == ()):
        return None
    script.guard_identity(callee)
    return script.constant(ndindex)


def _conversion_for(script: Script, place: Place, callee: Host) -> Host | None:
    """NumPy takes longer over a list of numbers than a compiled loop does to fill it."""
    (call,), given = place.operations, script.arguments
    is_conversion = callee.example is np.array or callee.example is np.asarray
    if IS_FREE_THREADED or not (is_conversion and call.do is Do.CALL and call.arg == ()):
        return None
    if given[-2] is not callee or given[-1].kind is not list:
        return None
    if not script.holds(operator.gt, script.asked(len, given[-1]), script.constant(MOST_ITEMS)):
        return None
    general = script.guard_identity(callee)
    return script.constant(
        builtins().array_of_list(ListConversion(general)), key=(ListConversion, id(general))
    )


def _loop_for(script: Script, callee: Host, rewrite: Rewrite) -> Host | None:
    """NumPy calls a function for each element or row, where a loop of ours can inline it."""
    if callee.example is np.apply_along_axis:
        script.guard_identity(callee)
        return script.constant(partial(applied_along_axis, rewrite), key=applied_along_axis)
    if callee.kind is np.vectorize and not why_heeded(current_settings(script), [], False, False):
        general = script.constant(partial(vectorized, rewrite), key=vectorized)
        return script.call(partial, general, callee)
    return None


def _threads_for(script: Script, callee: Host) -> Host | None:
    given = [*script.arguments[script.arguments.index(callee) + 1 :], script.none]
    if callee.kind is not type(np.sum) or script.guard_identity(callee) not in transforms.KINDS:
        return None
    if not (given[0].kind is np.ndarray and script.holds(transforms.is_large, given[0])):
        return None
    twin = partial(transforms.transformed, callee.example)
    return script.constant(twin, key=(transforms.transformed, id(callee.example)))
