"""What a call of NumPy's comes to in a region. That follows from the effect in its record."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from lanewise.acceleration.reading.context import MOST_ITEMS, Reading
from lanewise.acceleration.reading.creation import filled, generated
from lanewise.acceleration.reading.indexing import fill, is_a_view, reshaped, view
from lanewise.acceleration.reading.memory import check_native, spec_of
from lanewise.acceleration.reading.pacing import keep_alone
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.selections import on_selections
from lanewise.acceleration.reading.steps import (
    IN_PLACE,
    POWERS,
    Callee,
    array_of,
    heed_warnings,
    note,
    numbers_as_array,
    step,
    title_of,
    translating,
)
from lanewise.acceleration.reading.subclasses import any_subclassed, on_subclasses
from lanewise.acceleration.reading.values import (
    NUMBERS,
    SCALARS,
    Args,
    Array,
    Items,
    Options,
    Selection,
    Value,
    is_taken,
)
from lanewise.core.dtypes import NumpyDtype
from lanewise.graph.stand_ins import StandIn
from lanewise.ops import transcendental
from lanewise.ops.creation import asarray, full
from lanewise.ops.elementwise import increment
from lanewise.ops.quantiles import nanquantile, quantile
from lanewise.runtime import registry
from lanewise.translation.table import TABLE, Cost, Effect, NoTranslation, named

NO_KERNEL = "lanewise has no kernel for it"

_UPDATES_OF_AN_ELEMENT = 16  # with fewer, the tables of a scatter cost more than NumPy's loop
_FIRST_FEW = slice(MOST_ITEMS + 1)
_PARTS = np.real, np.imag
#: The exponents for which the table has a way of its own.
_SPECIAL_EXPONENTS = 2.0, 0.5, -1.0, 3.0, 4.0
_PRODUCTS = operator.mul, operator.imul, operator.truediv, operator.itruediv
# They write, give Tensors, or check a number's value only when it is known.
_AT_ONCE = asarray, full, increment, quantile, nanquantile


def no_kernel(function: object) -> Stop:
    return Stop(NO_KERNEL, title_of(function), is_numpys=True)


def numpy_call(reading: Reading, function: Callee, args: Args, options: Options) -> Value:
    """For a function in the table. Indexing has a file of its own."""
    record = TABLE[function]
    if any_subclassed(reading, (*args, *options.values())):
        plainly = partial(numpy_call, reading, function)
        return on_subclasses(reading, function, args, options, plainly)
    if record.effect is Effect.GENERATE:
        return generated(reading, function, args, options)
    if function in _PARTS and len(args) == 1 and not options:
        return part_of(reading, function, args[0])
    if function is np.ix_:
        args = tuple(_as_an_operand(reading, function, each) for each in args)
    if function is np.ndarray.fill and len(args) == 2 and reading.is_number(args[1]):
        with translating(function):
            fill(reading, array_of(reading, args[0]), args[1], function)
        return reading.script.none
    if record.effect in (Effect.FILL, Effect.FILL_LIKE):
        return filled(reading, function, args, options)
    if record.effect is Effect.DESCRIBE:
        return _described(reading, function, args, options)
    if record.build is None or (record.cost is Cost.NO_GAIN and record.effect is Effect.NEW):
        raise no_kernel(function)
    if record.effect is Effect.VIEW or is_a_view(reading, function, args, options):
        with translating(function):
            return view(reading, function, args, options)
    if record.effect is Effect.VIEW_OR_COPY and not record.is_view:
        return reshaped(reading, function, args, options)
    if record.effect is Effect.SAME_OR_COPY and (
        same := _unconverted(reading, function, args, options)
    ):
        return same
    return _computed(reading, function, args, options)


def _with_out(
    reading: Reading, function: Callee, args: Args, options: Options
) -> tuple[Args, Options]:
    """With `out` as one array, by its name."""
    others = {name: value for name, value in options.items() if name != "out"}
    out = options.get("out")
    if type(function) is np.ufunc and len(args) == function.nin + 1 and out is None:
        args, out = args[:-1], args[-1]
    if out and reading.kind(out) is tuple and len(outs := reading.items(out)) == 1:
        out = outs[0]
    return args, others if out is None or reading.kind(out) is type(None) else {
        **others,
        "out": out,
    }


def _computed(reading: Reading, function: Callee, args: Args, options: Options) -> Value:
    record, op = TABLE[function], None
    args, options = _with_out(reading, function, args, options)
    is_of_an_array = bool(args) and reading.kind(args[0]) is np.ndarray
    if "out" in options and record.cost is Cost.PASS and not is_of_an_array:
        raise Stop("NumPy may not give `out` back", title_of(function), is_numpys=True)
    if record.is_transcendental:
        args = tuple(_as_an_operand(reading, function, each) for each in args)
    elif record.cost is Cost.PASS and record.effect is Effect.NEW and args:
        count = 2 if record.name == "reduceat" else 1
        args = *(_as_an_operand(reading, function, each) for each in args[:count]), *args[count:]
    if record.name.endswith(("quantile", "percentile")):
        args = *args[:1], *(_shares(reading, each) for each in args[1:2]), *args[2:]
        options |= {"q": _shares(reading, options["q"])} if "q" in options else {}
    if args and all(map(reading.is_number, args)) and type(function) is np.ufunc:
        is_constant = all(cast(Host, each).is_constant for each in args) and not options
        if is_constant and not record.is_transcendental:
            heed_warnings(reading, function, record.cost)
            return reading.script.call(function, *cast("tuple[Host, ...]", args))
        args = tuple(_as_scalar(reading, cast(Host, each)) for each in args)
    is_inexact = record.is_transcendental
    if any(map(_is_complex, args)):
        if function in _PRODUCTS and np.ndarray not in map(reading.kind, args):
            raise Stop("NumPy's complex scalars keep their own products and quotients")
        if function in POWERS and len(args) == 2:
            args = args[0], _exponent(reading, function, *args)
    elif function in POWERS and len(args) == 2:
        is_of_scalars = function is operator.pow and np.ndarray not in map(reading.kind, args)
        is_inexact = not (is_of_scalars or _is_two(args[1]))
        if is_of_scalars and not _is_two(args[1]):  # which have no rule for roots
            keep_alone(reading)
            op = transcendental.pow
        else:
            args = args[0], _exponent(reading, function, *args)
    if isinstance(getattr(function, "__self__", None), np.ufunc) and record.effect is Effect.WRITE:
        _check_updates(reading, function, args)

    result = on_selections(reading, function, args, options)
    if result is None:
        target = args[0] if record.effect is Effect.WRITE and args else options.get("out")
        result = step(reading, function, args, options, target, op)
        result = target or result
    reading.is_inexact |= is_inexact
    gives_nothing = record.effect is Effect.WRITE and function not in IN_PLACE
    return reading.script.none if gives_nothing else result


def _as_an_operand(reading: Reading, function: Callee, value: Value) -> Value:
    """An array for a sequence, so that it gets the same bits. One of numbers may be long."""
    script = reading.script
    if reading.kind(value) not in (tuple, list):
        return value
    with translating(function):
        if isinstance(value, Host) and script.guard_identity(script.asked(_holds_numbers, value)):
            return script.call(np.array, value, is_new=True)
        return array_from(reading, value)


def _shares(reading: Reading, q: Value) -> Value:
    """A plan has its quantiles compiled in, so a short array of them is a constant."""
    if reading.kind(q) in (tuple, list) and all(map(reading.is_number, reading.items(q))):
        return reading.script.constant(tuple(map(reading.known, reading.items(q))))
    if not (isinstance(q, Host) and q.kind is np.ndarray and q.example.ndim == 1):
        return q
    if q.example.dtype != np.float64 or reading.memory.written:
        return q
    listed = reading.script.call(
        np.ndarray.tolist,
        reading.script.call(operator.getitem, q, reading.script.constant(_FIRST_FEW)),
    )
    return reading.script.constant(tuple(cast("list[float]", reading.known(listed))))


def _holds_numbers(items: Sequence[object]) -> bool:
    return (NUMBERS | SCALARS).issuperset(map(type, items))


def array_from(reading: Reading, sequence: Value, dtype: object = None) -> Value:
    """`np.array(sequence, dtype)`, for a short one."""
    if numbers := numbers_as_array(reading, sequence, dtype):
        return numbers
    items = [
        _as_scalar(reading, x) if isinstance(x, Host) and reading.is_number(x) else x
        for x in reading.items(sequence)
    ]
    parts = [array_from(reading, x) if reading.kind(x) in (tuple, list) else x for x in items]
    check_native(*(arrays := [array_of(reading, each) for each in parts]))
    if dtype is not None and any(each.dtype != np.dtype(cast(type, dtype)) for each in arrays):
        raise NoTranslation("its items have other dtypes")
    contents = TABLE[np.stack].built([list(map(reading.memory.read, arrays))], {})
    made = reading.memory.new(cast(StandIn, contents))
    note(reading, np.array, [*arrays, made], Cost.MOVEMENT)
    return made


def _as_scalar(reading: Reading, number: Host) -> Host:
    """A number with no array beside it has its default dtype."""
    return reading.script.call(np.dtype(number.kind).type, number)


def _is_complex(value: Value) -> bool:
    if isinstance(value, Host):
        is_array = value.kind is np.ndarray or value.kind in SCALARS
        return value.kind is complex or (is_array and value.example.dtype.kind == "c")
    array = value.whole if isinstance(value, Selection) else value
    return isinstance(array, Array) and array.dtype.kind == "c"


def _is_two(value: Value) -> bool:
    return (
        isinstance(value, Host)
        and value.is_constant
        and value.kind in (int, float)
        and value.example == 2
    )


def _exponent(reading: Reading, function: Callee, x: Value, y: Value) -> Value:
    """A number that varies is passed as a scalar, so that each new one needs no plan of its own."""
    script = reading.script
    kinds = (float, int) if _is_complex(x) else (float,)
    if not (isinstance(y, Host) and y.kind in kinds and not y.is_constant):
        return y
    if y.kind is float and script.holds(operator.contains, script.constant(_SPECIAL_EXPONENTS), y):
        return y
    with translating(function):
        dtype = array_of(reading, x).dtype if reading.is_array(x) else np.dtype(float)
    return script.call(dtype.type if dtype.kind in "fc" else np.float64, y)


def _check_updates(reading: Reading, function: Callee, args: Args) -> None:
    """NumPy's `at` is quick if the array and the index have one axis each, and otherwise slow."""
    with translating(function):
        array = array_of(reading, args[0])
        indices = array_of(reading, numbers_as_array(reading, args[1]) or args[1])
        least = array.shape[0] * (_UPDATES_OF_AN_ELEMENT if array.ndim == indices.ndim == 1 else 1)
        if math.prod(indices.shape) < least:
            raise Stop("it makes few updates for the array's size")


def part_of(reading: Reading, function: Callee, x: Value) -> Value:
    """`np.real(x)` or `np.imag(x)`, which of a complex array is a view."""
    if reading.is_number(x):
        return reading.script.call(function, cast(Host, x))
    if dtype_of(reading, x).kind != "c":
        if function is np.imag:
            raise Stop("NumPy gives zeros that cannot be written", title_of(function))
        return x
    with translating(function):
        if reading.kind(x) is np.ndarray:
            return view(reading, function, (x,), {})
        part = reading.memory.read(array_of(reading, x))._part(function is np.imag)
        return reading.memory.new(part, scalar=part.dtype.type)


def is_large(reading: Reading, array: Array, least: int) -> bool:
    """Whether it has so many bytes. The script asks, so that a small call needs no launch."""
    script, host = reading.script, array.base.host
    if host and not array.view:
        return script.holds(operator.ge, script.attribute(host, "nbytes"), script.constant(least))
    size = reading.arguments.host_of(math.prod(array.shape))
    return script.holds(operator.ge, size, script.constant(least // array.dtype.itemsize))


def _unconverted(reading: Reading, function: Callee, args: Args, options: Options) -> Value | None:
    """The array itself, if NumPy gives that; or the one that it makes of a list."""
    if not 0 < len(args) <= 2 or options.keys() - {"dtype", "copy"}:
        return None
    with translating(function):
        given = args[1] if args[1:] else options.get("dtype")
        dtype: Any = reading.known(given) if given else None
        is_astype = function in named("astype")
        copies = (
            reading.known(options["copy"])
            if "copy" in options
            else is_astype or function is np.array
        )
        if reading.kind(args[0]) in (tuple, list) and not is_astype and "copy" not in options:
            heed_warnings(reading, function, Cost.ELEMENTWISE)
            return array_from(reading, args[0], dtype)
        if reading.kind(args[0]) is not np.ndarray:
            return None
        x = array_of(reading, args[0])
        if TABLE[function].name == "conj":
            return args[0] if x.dtype.kind != "c" and len(args) == 1 and not options else None
        wanted = x.dtype if dtype is None and not is_astype else np.dtype(dtype)
        if function is np.ascontiguousarray:
            copies = not (x.ndim and spec_of(x.layout, x.dtype).is_c_contiguous)
        if wanted == x.dtype and (dtype is None or is_taken(wanted)) and not copies:
            return args[0]
        if copies is False and "copy" in options and not is_astype:
            raise Stop("it may not copy")
    return None


def extents_of(reading: Reading, value: Value) -> list[Host]:
    if isinstance(value, Host):
        return [reading.arguments.extent(value, axis) for axis in range(value.example.ndim)]
    with translating(np.shape):
        return list(map(reading.arguments.host_of, array_of(reading, value).shape))


def dtype_of(reading: Reading, value: Value) -> NumpyDtype:
    with translating(np.dtype):
        if isinstance(value, Selection):
            return value.whole.dtype
        if isinstance(value, Host) and is_taken(value.example.dtype):
            return cast(NumpyDtype, np.dtype(value.example.dtype.type))
        return array_of(reading, value).dtype


def size_of(reading: Reading, value: Value) -> Host:
    if isinstance(value, Host):
        return reading.script.attribute(value, "size")
    with translating(np.size):
        return reading.arguments.host_of(math.prod(array_of(reading, value).shape))


def _described(reading: Reading, function: Callee, args: Args, options: Options) -> Value:
    """But for the shape and the size, the answer follows from types and dtypes."""
    script = reading.script
    if options or function is np.may_share_memory:
        raise Stop("it asks about memory")
    if function is np.shape or function is np.size:
        if len(args) != 1 or not reading.is_array(args[0]):
            raise Stop("it has such arguments")
        return (
            size_of(reading, args[0])
            if function is np.size
            else Items(tuple, [*extents_of(reading, args[0])])
        )

    def example(value: Value) -> object:
        if reading.kind(value) is np.ndarray:
            return np.zeros((1,) * len(extents_of(reading, value)), dtype_of(reading, value))
        if reading.is_array(value) or reading.is_number(value):
            return reading.kind(value)(0)
        return reading.known(value)

    return script.constant(script.call(function, *map(script.constant, map(example, args))).example)


def own_op(
    reading: Reading, function: Callable[..., object], args: Args, options: Options
) -> Value:
    """One of lanewise's own functions."""
    has_an_array = any(reading.kind(each) is np.ndarray for each in args)
    is_served = reading.script.guard_identity(reading.script.asked(registry.has_users_kernels))
    if "out" in options or function in _AT_ONCE or is_served or not has_an_array:
        raise Stop("it runs at once", title_of(function))
    return step(reading, function, args, options)
