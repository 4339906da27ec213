"""What takes the place of the functions that we know: NumPy's, ours, and some of Python's."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from lanewise.acceleration.inertness import is_inert
from lanewise.acceleration.recipes import DTYPES_TAKEN
from lanewise.acceleration.run import DECLINED, Run, own_step
from lanewise.graph.stand_ins import StandIn
from lanewise.runtime import registry
from lanewise.system.host_memory import POOL_CAPACITY, Array
from lanewise.translation.products import matmul
from lanewise.translation.table import KINDS, Kind, broadcast_to, named

Args = tuple[Any, ...]
Options = dict[str, Any]
#: `(run, least, function, args, options)` to the result, or to DECLINED once NumPy may be called.
Rule = Callable[[Run, int, Any, Args, Options], Any]

RULES: dict[object, Rule] = {}
LEAST_MATRIX_BYTES = 48 << 20

_READ_ONLY_OPTIONS = frozenset(["axis", "dtype", "keepdims", "ddof", "order", "where", "weights"])


# They write, or check a number's value only when it is known.
_AT_ONCE = "asarray", "full", "increment", "quantile", "nanquantile"


def _rule_for(*functions: object) -> Callable[[Rule], Rule]:
    def declare(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(functions, rule))
        return rule

    return declare


def _arrays_among(values: Any) -> list[Array] | None:
    """None if some value is neither a plain array nor inert."""
    arrays = []
    for value in values:
        if type(value) is np.ndarray and not value.dtype.hasobject:
            arrays.append(value)
        elif not is_inert(value):
            return None
    return arrays


@_rule_for(
    *(
        function
        for function, kind in KINDS.items()
        if kind is not Kind.SUBSTITUTE and getattr(function, "__module__", "") != "_operator"
    )
)
def _translated(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    is_ufunc = type(function) is np.ufunc
    if is_ufunc and len(args) == function.nin + 1 and "out" not in options:
        args, options = args[:-1], {**options, "out": args[-1]}
    if type(out := options.get("out")) is tuple and len(out) == 1:
        options = {**options, "out": out[0]}
    names, writes_first = tuple(options), function.__name__ in ("at", "copyto")
    target = len(args) + names.index("out") if options.get("out") is not None else None
    is_pure = (
        len(args) <= 2 and np.ndarray not in map(type, args[1:]) and function is not np.nan_to_num
    )
    may_write = not (
        is_ufunc or function is np.where or (is_pure and _READ_ONLY_OPTIONS.issuperset(names))
    )
    given = (*args, *options.values())
    result = run.step(
        function, given, least, 0 if writes_first and args else target, names, may_write
    )
    return None if writes_first and result is not DECLINED else result


def ours(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    if "out" in options or registry.has_users_kernels() or function.__name__ in _AT_ONCE:
        return run.foreign(function, "it runs at once")
    return run.step(function, (*args, *options.values()), least, None, tuple(options))


@_rule_for(
    *named("transpose", "swapaxes", "squeeze", "expand_dims", "moveaxis", "rollaxis", "view"),
    *named("flip", "flipud", "fliplr", "rot90", "broadcast_to", "broadcast_arrays", "diagonal"),
    *named("atleast_1d", "atleast_2d", "atleast_3d", "matrix_transpose", "real", "shape", "ndim"),
    *named("size", "result_type", "iscomplexobj", "isrealobj", "isscalar", "may_share_memory"),
    np.lib.stride_tricks.sliding_window_view,
    len,
)
def _viewing(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    """These read no element of their first argument."""
    given = [*args, *options.values()]
    if function is len and len(args) == 1 and type(args[0]) in (tuple, list, dict):
        return DECLINED
    arrays = _arrays_among(given)
    if arrays is None or (function.__name__ == "view" and len(given) > 1):
        run.barrier()
    elif function is not np.broadcast_arrays and function is not np.result_type:
        for array in arrays[type(given[0]) is np.ndarray and given[0].ndim > 0 :] if given else ():
            run.before_reading(array)
    return DECLINED


@_rule_for(isinstance)
def _asking_for_class(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    if not (len(args) == 2 and is_inert(args[1]) and _arrays_among(args[:1]) is not None):
        run.barrier()
    return DECLINED


@_rule_for(list.append)
def _appending(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    return DECLINED


@_rule_for(
    *(int, float, bool, range, slice, tuple, list, min, max, round, divmod, pow),
    *(each for each in vars(math).values() if callable(each) and not isinstance(each, type)),
    *(np.dtype, np.finfo, np.iinfo, np.issubdtype, np.can_cast, np.promote_types),
    *(dtype.type for dtype in DTYPES_TAKEN),
    *named("arange", "linspace", "eye", "item", "tolist", "inner", "vdot", "array_equal"),
    *named("nonzero", "flatnonzero", "interp", "digitize", "meshgrid", "unique", "bincount"),
    *(np.tensordot, np.fft.fft, np.fft.rfft, np.fft.irfft, np.fft.ifft),
)
def _reading(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    """These have no effect but their result."""
    arrays = _arrays_among([*args, *options.values()])
    if (
        arrays is None
        or options.keys() & {"out", "key"}
        or (len(args) > 2 and type(args[-1]) is np.ndarray)
    ):
        return run.foreign(function, "lanewise has no kernel for it")
    if run.note and arrays:
        run.note(function, "lanewise has no kernel for it")
    for array in arrays if run.cells else ():
        run.before_reading(array)
    return DECLINED


def _matrix_by_vector(a: StandIn, b: StandIn) -> StandIn:
    product: StandIn = matmul(a, b)
    return product


own_step(_matrix_by_vector, Kind.PASS, "matmul")


@_rule_for(np.matmul, *named("dot"))
def multiplied(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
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


@_rule_for(*named("reshape", "ravel"))
def _reshaping(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    """A view if NumPy's is one."""
    if (
        not args
        or type(x := args[0]) is not np.ndarray
        or options
        or not all(map(is_inert, args[1:]))
    ):
        return run.foreign(function, "it has such arguments")
    if function.__name__ == "reshape":
        with contextlib.suppress(ValueError):
            return function(*args, copy=False)
    elif len(args) == 1 and x.flags.c_contiguous:
        return DECLINED
    return run.step(function, args, least)


@_rule_for(*named("asarray", "asanyarray", "array", "ascontiguousarray", "astype"))
def _converting(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    """The array itself, if NumPy gives that."""
    if not args or type(x := args[0]) is not np.ndarray:
        return _reading(run, least, function, args, options)
    dtype, name = args[1] if len(args) > 1 else options.get("dtype"), function.__name__
    copy = options.get("copy", name in ("array", "astype") or None)
    if len(args) > 2 or options.keys() - {"dtype", "copy"} or not is_inert([dtype, copy]):
        return _reading(run, least, function, args, options)
    try:
        is_same = (dtype is None and name != "astype") or np.dtype(dtype) == x.dtype
    except TypeError:
        return DECLINED
    if is_same and not copy and (name != "ascontiguousarray" or x.flags.c_contiguous):
        return DECLINED
    return _translated(run, least, function, args, options)


@own_step
def _filled(like: StandIn, value: StandIn) -> StandIn:
    filled: StandIn = broadcast_to(value, like.shape).copy()
    return filled


_FILLS = {"zeros": 0, "ones": 1, "empty": None}


@_rule_for(*named(*(f"{name}{like}" for name in (*_FILLS, "full") for like in ("", "_like"))))
def _creating(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    """NumPy's empty array says what a new one is like."""
    name, is_like = function.__name__.removesuffix("_like"), function.__name__.endswith("_like")
    rest = [*args[is_like and type(args[0]) is np.ndarray :], *options.values()] if args else None
    if rest is None or not all(map(is_inert, rest)) or (name == "full" and len(args) < 2):
        return (
            _reading(run, least, function, args, options)
            if rest is None
            else run.foreign(function, "it has such arguments")
        )
    value: Any
    value, args = (args[1], (args[0], *args[2:])) if name == "full" else (_FILLS[name], args)
    try:
        if function is np.full and len(args) == 1 and options.get("dtype") is None:
            options = {**options, "dtype": np.asarray(value).dtype}
        like = (np.empty_like if is_like else np.empty)(*args, **options)
        # A huge array of zeros may be meant to stay unwritten.
        if like.dtype not in DTYPES_TAKEN or not max(least, 1) <= like.nbytes <= POOL_CAPACITY // 2:
            return DECLINED
        if (
            np.ndim(value)
            or not like.ndim
            or (name == "full" and not isinstance(value, Real | np.bool_))
        ):
            return DECLINED
        with np.errstate(all="raise"):
            element = np.full((), 0 if value is None else value, like.dtype)[()]
    except Exception:  # NumPy's own call will raise it
        return DECLINED
    return run.created(
        (like.dtype, like.shape, like.strides), None if value is None else _filled, element
    )


@_rule_for(np.ndarray.fill)
def _filling(run: Run, least: int, function: Any, args: Args, options: Options) -> Any:
    if len(args) == 2 and type(args[1]) in (bool, int, float) and not options:
        return DECLINED if assigned(run, least, args[0], ..., args[1]) is DECLINED else None
    return run.foreign(function, "it has such arguments")


def assigned(run: Run, least: int, x: Array, key: Any, value: Any) -> Any:
    """`x[key] = value`, for `...` or a mask. NumPy converts a number, by its rules for that."""
    if type(value) is not np.ndarray and x.dtype in DTYPES_TAKEN and is_inert(value):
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
