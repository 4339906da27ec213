"""`np.vectorize` and `np.apply_along_axis`, as plain loops that can be compiled."""

from __future__ import annotations

import keyword
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple, cast

import numpy as np

from lanewise.acceleration.following import with_code
from lanewise.system.host_memory import is_in_c_order

Function = Callable[..., Any]
#: From code, its rewritten form, or why it must run as it is.
Rewrite = Callable[[CodeType], CodeType | str]
Index = tuple[int, ...]

_NUMBERS = float, int, complex, np.number, np.bool_
_MOST_AXES = 8
# The first result comes by itself, as it decides the dtype. It too comes from a loop, so that equal
# rows are summed in the same order.
_SOURCE = """
def once(turns, function, {parameters}):
    for _ in range(turns):
        value = function({given})
    return value

def applied(function, out, kinds, store, {parameters}):
{nest}
{indent}if {any_index}:
{indent}    value = function({taken})
{indent}    try:
{indent}        if isinstance(value, kinds):
{indent}            out[{index}] = value
{indent}            continue
{indent}    except (ArithmeticError, TypeError, ValueError):
{indent}        pass
{indent}    store(({index},), value)
"""


class _Argument(NamedTuple):
    keyword: str | None
    form: str = "{name}"  # of what the function is given for one index


@lru_cache(256)
def _written(rank: int, arguments: tuple[_Argument, ...], _code: object) -> list[FunctionType]:
    """Each function's code gets a loop of its own, as a loop keeps only so many versions."""
    indices, names = [f"i{n}" for n in range(rank)], [f"a{n}" for n in range(len(arguments))]
    index = ", ".join(indices)

    def listed(forms: Sequence[str]) -> str:
        return ", ".join(
            (f"{each.keyword}=" if each.keyword else "") + form.format(name=name, index=index)
            for each, form, name in zip(arguments, forms, names, strict=True)
        )

    source = _SOURCE.format(
        parameters=", ".join(names),
        given=listed(["{name}"] * len(names)),
        taken=listed([each.form for each in arguments]),
        nest="\n".join(
            f"{'    ' * (n + 1)}for i{n} in range(out.shape[{n}]):" for n in range(rank)
        ),
        indent="    " * (rank + 1),
        any_index=" + ".join(indices),
        index=index,
    )
    scope: dict[str, Any] = {"__name__": __name__}
    exec(compile(source, "<lanewise's loop>", "exec"), scope)
    return [scope["once"], scope["applied"]]


def _loops(
    rewrite: Rewrite, function: Function, rank: int, arguments: Sequence[_Argument]
) -> list[FunctionType]:
    code = function.__code__ if type(function) is FunctionType else None
    written = _written(rank, tuple(arguments), code)
    return [with_code(each, cast(CodeType, rewrite(each.__code__))) for each in written]


def _can_be_written(names: dict[str, Any]) -> bool:
    return all(x.isascii() and x.isidentifier() and not keyword.iskeyword(x) for x in names)


def _is_of_numbers(x: object) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "biufc"


def vectorized(rewrite: Rewrite, whole: np.vectorize, /, *args: Any, **options: Any) -> Any:
    """Its function gets the same objects in the same order, and results are converted last."""
    given: dict[int | str, Any] = {**dict(enumerate(args)), **options}  # type: ignore[dict-item]
    mapped = {key: x for key, x in given.items() if key not in whole.excluded}
    arrays = {key: x for key, x in mapped.items() if _is_of_numbers(x) and x.ndim}
    is_plain = all(key in arrays or isinstance(x, _NUMBERS) for key, x in mapped.items())
    is_plain &= all(x.size and x.ndim <= _MOST_AXES and is_in_c_order(x) for x in arrays.values())
    try:
        shape = np.broadcast_shapes(*(x.shape for x in arrays.values()))
    except ValueError:
        is_plain = False
    is_plain &= whole.signature is None and callable(whole.pyfunc) and _can_be_written(options)
    if not (is_plain and arrays):
        return whole(*args, **options)

    once, applied = _loops(
        rewrite,
        whole.pyfunc,
        len(shape),
        [
            _Argument(
                key if isinstance(key, str) else None,
                "{name}[{index}].item()" if key in arrays else "{name}",
            )
            for key in given
        ],
    )
    given |= {key: np.broadcast_to(x.copy(), shape) for key, x in arrays.items()}
    excluded = [at for at, key in enumerate(given) if key not in mapped]

    def by_numpy(otypes: Any, part: slice) -> Any:
        own = np.vectorize(partial(once, 1, whole.pyfunc), otypes, None, excluded, whole.cache)
        return own(*(x.flat[part] if key in arrays else x for key, x in given.items()))

    first = by_numpy(whole.otypes, slice(1))
    if not _is_of_numbers(first):
        return _joined(first, partial(by_numpy, part=slice(1, None)), shape)
    given |= {key: np.array(x, object)[()] for key, x in mapped.items() if key not in arrays}
    out, others = np.empty(shape, first.dtype), dict[Index, object]()
    out.flat[0] = first[0]
    applied(whole.pyfunc, out, _NUMBERS, others.__setitem__, *given.values())
    if others:
        objects = np.fromiter(others.values(), object)
        out[tuple(zip(*others, strict=True))] = objects.astype(out.dtype)
    return out


def _joined(first: Any, rest: Function, shape: Index) -> Any:
    """Strings, objects and several results stay with NumPy."""
    firsts = first if type(first) is tuple else (first,)
    others = rest("".join(each.dtype.char for each in firsts))
    pairs = zip(firsts, others if type(first) is tuple else (others,), strict=True)
    results = tuple(np.concatenate(pair).reshape(shape) for pair in pairs)
    return results if type(first) is tuple else results[0]


def applied_along_axis(
    rewrite: Rewrite, /, func1d: Function, axis: Any, arr: Any, *args: Any, **options: Any
) -> Any:
    is_plain = _is_of_numbers(arr) and arr.size and 1 < arr.ndim <= _MOST_AXES
    is_plain = is_plain and type(axis) is int and -arr.ndim <= axis < arr.ndim
    if not (is_plain and _can_be_written(options)):
        return np.apply_along_axis(func1d, axis, arr, *args, **options)
    rows, rank, axis = np.moveaxis(arr, axis, -1), arr.ndim - 1, axis % arr.ndim
    arguments = _Argument(None, "{name}[{index}]"), *map(_Argument, [*[None] * len(args), *options])
    once, applied = _loops(rewrite, func1d, rank, arguments)
    first = np.asanyarray(once(1, func1d, rows[(0,) * rank], *args, *options.values()))
    like = np.asarray(first) if isinstance(first, np.matrix) else first
    out = np.zeros_like(like, shape=rows.shape[:-1] + first.shape)

    def store(index: Index, value: object) -> None:
        out[cast(Any, (*index, ...))] = np.asanyarray(value)

    store((0,) * rank, first)
    kinds = (*_NUMBERS, np.ndarray, tuple, list) if _is_of_numbers(out) else ()
    applied(func1d, out, kinds, store, rows, *args, *options.values())
    return out.transpose(*range(axis), *range(rank, out.ndim), *range(axis, rank))
