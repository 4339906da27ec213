"""What takes the place of the functions that we know: NumPy's, ours, and some of Python's."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable, Iterable
from types import EllipsisType
from typing import Any

import numpy as np

from lanewise.acceleration.inertness import is_inert
from lanewise.acceleration.recipes import (
    RESHAPES,
    SCALARS_TAKEN,
    Callee,
    allocated,
    is_taken,
    own_step,
)
from lanewise.acceleration.regions import form_of
from lanewise.acceleration.run import DECLINED, Run
from lanewise.graph.methods import OwnArray
from lanewise.graph.stand_ins import StandIn
from lanewise.graph.trees import Args, Options
from lanewise.ops.creation import asarray, full
from lanewise.ops.elementwise import increment
from lanewise.ops.quantiles import nanquantile, quantile
from lanewise.runtime import registry
from lanewise.system.host_memory import Array
from lanewise.translation.operands import broadcast_to
from lanewise.translation.products import matmul
from lanewise.translation.table import TABLE, Cost, Effect, named

#: `(run, least, function, args, options)` to the result, or to DECLINED once NumPy may be called.
Rule = Callable[[Run, int, Any, Args, Options], object]
Creator = Callable[..., Array]

#: By a function, or by an Effect for the calls in NumPy's table that have it.
RULES: dict[object, Rule] = {}
LEAST_MATRIX_BYTES = 48 << 20

# They write, or check a number's value only when it is known.
_AT_ONCE = asarray, full, increment, quantile, nanquantile


def _rule_for(*subjects: object) -> Callable[[Rule], Rule]:
    def declare(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(subjects, rule))
        return rule

    return declare


def _arrays_among(values: Iterable[object]) -> list[Array] | None:
    """None if some value is neither a plain array nor inert."""
    arrays = []
    for value in values:
        if type(value) is np.ndarray and not value.dtype.hasobject:
            arrays.append(value)
        elif not is_inert(value):
            return None
    return arrays


@_rule_for(Effect.NEW, Effect.WRITE)
def _translated(run: Run, least: int, function: Callee, args: Args, options: Options) -> object:
    call = TABLE[function]
    if call.cost is Cost.NO_GAIN:
        return _reading(run, least, function, args, options)
    if type(function) is np.ufunc and len(args) > function.nin:
        if len(args) > function.nin + 1 or "out" in options:
            return run.foreign(function, "it has such arguments")
        args, options = args[:-1], {**options, "out": args[-1]}
    if type(out := options.get("out")) is tuple and len(out) == 1:
        options = {**options, "out": out[0]}
    names, target = tuple(options), None
    if call.effect is Effect.WRITE and args:
        target = 0
    elif options.get("out") is not None:
        target = len(args) + names.index("out")
    may_write = call.may_write_elsewhere(len(args), names)
    result = run.step(function, (*args, *options.values()), least, target, names, may_write)
    return None if call.effect is Effect.WRITE and result is not DECLINED else result


def ours(run: Run, least: int, function: Callee, args: Args, options: Options) -> object:
    if "out" in options or registry.has_users_kernels() or function in _AT_ONCE:
        return run.foreign(function, "it runs at once")
    return run.step(function, (*args, *options.values()), least, None, tuple(options))


@_rule_for(Effect.VIEW, Effect.DESCRIBE, len)
def _viewing(run: Run, least: int, function: Callee, args: Args, options: Options) -> object:
    given = [*args, *options.values()]
    if function is len and len(args) == 1 and type(args[0]) in (tuple, list, dict):
        return DECLINED
    arrays = _arrays_among(given)
    if arrays is None or (function is np.ndarray.view and len(given) > 1):
        run.barrier()
        return DECLINED
    is_describing = function is len or TABLE[function].effect is Effect.DESCRIBE
    for array in arrays:
        if not array.ndim or not (is_describing or array is given[0]):  # it may be an axis
            run.before_reading(array)
    return DECLINED


@_rule_for(isinstance)
def _asking_for_class(
    run: Run, least: int, function: Callee, args: Args, options: Options
) -> object:
    if not (len(args) == 2 and is_inert(args[1]) and _arrays_among(args[:1]) is not None):
        run.barrier()
    return DECLINED


@_rule_for(list.append)
def _appending(run: Run, least: int, function: Callee, args: Args, options: Options) -> object:
    """Another thread may be watching the list. It is no step for `explain` to name."""
    run.barrier()
    return DECLINED


@_rule_for(
    *(int, float, bool, range, slice, tuple, list, min, max, round, divmod, pow),
    *(each for each in vars(math).values() if callable(each) and not isinstance(each, type)),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.can_cast, np.promote_types),
    *SCALARS_TAKEN,
)
def _reading(run: Run, least: int, function: Callee, args: Args, options: Options) -> object:
    """These have no effect but their result."""
    arrays, call = _arrays_among([*args, *options.values()]), TABLE.get(function)
    may_write = call is not None and call.may_write_elsewhere(len(args), tuple(options))
    if arrays is None or may_write or options.keys() & {"out", "key"}:
        return run.foreign(function, "lanewise has no kernel for it")
    if run.note and arrays:
        run.note(function, "lanewise has no kernel for it")
    if run.cells:
        for array in arrays:
            run.before_reading(array)
        if arrays or call:
            run.before_allocating(least)
    return DECLINED


@own_step(Cost.PASS, "matmul")
def _matrix_by_vector(a: StandIn, b: StandIn) -> OwnArray:
    return matmul(a, b)


@_rule_for(np.matmul, *named("dot"))
def multiplied(run: Run, least: int, function: Callee, args: Args, options: Options) -> object:
    """BLAS is quicker, unless a vector meets a matrix that lies beyond the caches."""
    if len(args) == 2 and not options:
        a, b = args
        if (
            type(a) is type(b) is np.ndarray
            and a.nbytes + b.nbytes >= LEAST_MATRIX_BYTES
            and {a.ndim, b.ndim} == {1, 2}
            and a.dtype == b.dtype in (np.float32, np.float64)
        ):
            return run.step(_matrix_by_vector, args, least)
    return _reading(run, least, function, args, options)


@_rule_for(Effect.VIEW_OR_COPY)
def _reshaping(run: Run, least: int, function: Callee, args: Args, options: Options) -> object:
    """A view if NumPy's is one."""
    x = args[0] if args else None
    if type(x) is not np.ndarray or options or not all(map(is_inert, args[1:])):
        return run.foreign(function, "it has such arguments")
    if function in RESHAPES:
        with contextlib.suppress(ValueError):
            return function(*args, copy=False)
    elif len(args) == 1 and x.flags.c_contiguous:
        return DECLINED
    return run.step(function, args, least)


@_rule_for(Effect.SAME_OR_COPY)
def _converting(run: Run, least: int, function: Callee, args: Args, options: Options) -> object:
    """The array itself, if NumPy gives that."""
    x = args[0] if args else None
    if type(x) is not np.ndarray:
        return _reading(run, least, function, args, options)
    dtype: Any = args[1] if len(args) > 1 else options.get("dtype")
    is_astype = function in named("astype")
    copy = options.get("copy", is_astype or function is np.array)
    if len(args) > 2 or options.keys() - {"dtype", "copy"} or not is_inert([dtype, copy]):
        return _reading(run, least, function, args, options)
    try:
        wanted = x.dtype if dtype is None and not is_astype else np.dtype(dtype)
    except (TypeError, ValueError):
        return DECLINED
    is_same = wanted == x.dtype and is_taken(wanted) and is_taken(x.dtype)
    if is_same and not copy and (function is not np.ascontiguousarray or x.flags.c_contiguous):
        return DECLINED
    return _translated(run, least, function, args, options)


@own_step(Cost.ELEMENTWISE)
def _filled(like: StandIn, value: StandIn) -> OwnArray:
    return broadcast_to(value, like.shape).copy()


@_rule_for(np.zeros)
def _zeroed(run: Run, least: int, function: Creator, args: Args, options: Options) -> object:
    """NumPy's own are pages that the system has yet to supply, and may never have to."""
    if not all(map(is_inert, (*args, *options.values()))):
        return run.foreign(function, "it has such arguments")
    try:
        zeros = function(*args, **options)
    except Exception:  # NumPy's own call will raise it
        return DECLINED
    return _new(run, zeros, zeros.dtype.type(0), zeros) if _gains(zeros, least) else zeros


@_rule_for(Effect.FILL)
def _creating(run: Run, least: int, function: Creator, args: Args, options: Options) -> object:
    """NumPy's own small array says which dtype, order and element the large one has."""
    if not all(map(is_inert, (*args, *options.values()))):
        return run.foreign(function, "it has such arguments")
    if not args or not _is_real(function, args[1:]):
        return DECLINED
    shape: Any = args[0]  # which NumPy checks
    try:
        with np.errstate(all="raise"):
            sample = function((2, 2), *args[1:], **options)
        like = np.empty(shape, sample.dtype, "C" if sample.flags.c_contiguous else "F")
    except Exception:  # NumPy's own call will raise it
        return DECLINED
    if sample.ndim != 2 or not _gains(like, least):  # a dtype may bring axes of its own
        return DECLINED
    return _new(run, like, None if function is np.empty else sample[0, 0])


@_rule_for(Effect.FILL_LIKE)
def _creating_alike(
    run: Run, least: int, function: Creator, args: Args, options: Options
) -> object:
    given = (*args[1:], *options.values())
    if not (args and type(args[0]) is np.ndarray and all(map(is_inert, given))):
        return run.foreign(function, "it has such arguments")
    if not _is_real(function, args[1:]):
        return DECLINED
    values, rest = (args[1:2], args[2:]) if function is np.full_like else ((), args[1:])
    empty_like: Creator = np.empty_like
    try:
        like = empty_like(args[0], *rest, **options)
        if not _gains(like, least):
            return DECLINED
        with np.errstate(all="raise"):
            element = function(np.empty((), like.dtype), *values)[()]
    except Exception:  # NumPy's own call will raise it
        return DECLINED
    return _new(run, like, None if function is np.empty_like else element)


def _is_real(function: object, rest: Args) -> bool:
    """Whether the value that fills the array is one real number, given by position."""
    if function is not np.full and function is not np.full_like:
        return True
    return bool(rest) and isinstance(rest[0], int | float | np.integer | np.floating | np.bool_)


def _gains(like: Array, least: int) -> bool:
    return is_taken(like.dtype) and like.ndim > 0 and like.nbytes >= max(least, 1)


def _new(run: Run, like: Array, element: object, filled: Array | None = None) -> object:
    if element is None:
        return allocated(form_of(like))
    return run.created(form_of(like), _filled, element, filled)


@_rule_for(np.ndarray.fill)
def _filling(run: Run, least: int, function: Callee, args: Args, options: Options) -> object:
    match args:
        case np.ndarray() as x, value if type(value) in (bool, int, float) and not options:
            return DECLINED if assigned(run, least, x, ..., value) is DECLINED else None
    return run.foreign(function, "it has such arguments")


def assigned(run: Run, least: int, x: Array, key: Array | EllipsisType, value: Any) -> object:
    """`x[key] = value`, for `...` or a mask. NumPy converts a number, by its rules for that."""
    if type(value) is not np.ndarray and is_taken(x.dtype) and is_inert(value):
        with contextlib.suppress(Exception), np.errstate(all="raise"):
            element = np.empty((), x.dtype)
            element[key if key is ... else np.True_] = value
            value = element[()] if np.isscalar(value) else value
        if type(value) is not x.dtype.type:
            run.before_writing(x)
            if key is not ...:
                run.before_reading(key)
            return DECLINED
    return run.step(operator.setitem, (x, key, value), least, 0)


# These take any object, and only their instructions have hooks.
_OF_OPERATOR = {getattr(operator, name) for name in operator.__all__}
for _function, _call in TABLE.items():
    if _function not in _OF_OPERATOR and _call.cost is not Cost.IN_PYTHON:
        RULES.setdefault(_function, RULES[_call.effect])
