"""One call of NumPy's that computes, as ops, if ours would do just the same."""

from __future__ import annotations

import math
import operator
import sys
from bisect import bisect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import cast

import numpy as np

from lanewise.acceleration.reading.context import Reading, is_immutable
from lanewise.acceleration.reading.memory import SizeStop, are_same
from lanewise.acceleration.reading.pacing import check_pace
from lanewise.acceleration.reading.script import FAILURES, Host, Stop
from lanewise.acceleration.reading.shortcuts import LOCATING, SORTS, may_have_shortcut, shortcut_for
from lanewise.acceleration.reading.trials import TRIAL_EXTENTS, TrialResult, tiny_like, tried
from lanewise.acceleration.reading.values import (
    NUMBERS,
    Args,
    Array,
    Items,
    Options,
    Selection,
    Value,
    is_taken,
)
from lanewise.acceleration.reading.warning_filters import (
    current_settings,
    records_warnings,
    why_heeded,
)
from lanewise.core.shapes import Shape
from lanewise.graph.op import OPS
from lanewise.graph.operators import ARITHMETIC
from lanewise.graph.stand_ins import FloatsNeeded, StandIn
from lanewise.native.records import Action
from lanewise.translation.creation import INDEXED
from lanewise.translation.table import TABLE, Cost, NoTranslation, name_of, named

Callee = Callable[..., object]

IN_PLACE = {each.in_place: each.function for each in ARITHMETIC}
POWERS = np.power, operator.pow, operator.ipow
_EXACT_IN_EACH_PART = operator.add, operator.sub, operator.neg, np.add, np.subtract, np.conjugate
#: They may give integers beside floats, but cast none of those.
_NEVER_CASTING = np.meshgrid, np.digitize, np.histogram, *named("searchsorted")
_LEAST_SAMPLED = 1 << 15  # elements; on fewer, a shortcut saves less than looking for one costs
#: Between these, a float stays finite and is not rounded to 0: in float32, and within, in float16.
_MAGNITUDES = 5e-324, 1e-44, 1e-7, 6e4, 3e38, sys.float_info.max
#: By the bytes of a float, the places among those that it holds. Zero and infinity are at the ends.
_FITTING = {2: (0, 3, 6), 4: (0, 2, 3, 4, 6)}


def title_of(function: object) -> str:
    return name_of(function).removeprefix("operator.")


class translating:
    """Whatever goes wrong inside, Python makes the call: NumPy will raise its own error, or knows
    better than we do. It is no generator, whose frame would hold the caller's in a cycle."""

    def __init__(self, function: object) -> None:
        self._function = function

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Stop) and not isinstance(error, SizeStop):
            raise SizeStop(error.reason, title_of(self._function), is_numpys=error.is_numpys)
        if isinstance(error, FAILURES):
            is_refusal = isinstance(error, NoTranslation) and self._function in TABLE
            raise SizeStop(str(error), title_of(self._function), is_numpys=is_refusal)


def note(reading: Reading, function: object, operands: list[Array], cost: Cost) -> None:
    """Count a step that is now ours. Its result is the last operand."""
    check_pace(reading, function, operands, cost)
    reading.steps.append((reading.line, title_of(function)))
    if operands[1:] and any(each.ndim for each in operands):
        reading.work.append(operands)
        # Moving what Python has already piles nothing up.
        is_free = cost is Cost.MOVEMENT and all(map(_is_stored, operands[:-1]))
        if cost is not Cost.ELEMENTWISE and operands[-1].ndim and not is_free:
            reading.passes += 1
    reading.is_inexact |= cost is Cost.PASS


def _is_stored(array: Array) -> bool:
    return array.base.host is not None and not array.base.is_changed


def heed_warnings(reading: Reading, function: object, cost: Cost) -> None:
    settings = current_settings(reading.script)
    is_recorded = records_warnings(reading.script, reading.code)
    if reason := why_heeded(settings, reading.error_states, is_recorded, cost is Cost.PASS):
        raise Stop(reason, title_of(function), is_numpys=True)


def array_of(reading: Reading, value: Value) -> Array:
    """For an array, a NumPy scalar or a selection."""
    reading.has_met_an_array = True
    if isinstance(value, Selection):
        return gathered(reading, value)
    if isinstance(value, Host) and reading.is_array(value):
        return reading.memory.given(value)
    if not isinstance(value, Array):
        raise NoTranslation(f"an argument is of the type {reading.kind(value).__name__}")
    if value.kind in NUMBERS:
        raise SizeStop("it needs the value of a Python number that a kernel gives")
    return value


def gathered(reading: Reading, selection: Selection) -> Array:
    if selection.count is None:
        raise SizeStop("a selection must be counted first")
    if not selection.gathered:
        whole = reading.memory.read(selection.whole)
        size = selection.count * math.prod(whole.shape[selection.mask.ndim :])
        picked: StandIn = OPS["masked_select"].call(None, whole, selection.spread_mask, size)
        selection.gathered = reading.memory.new(
            picked.reshape(-1, *whole.shape[selection.mask.ndim :])
        )
        selection.gathered.is_writable = not selection.is_shared
    return selection.gathered


def numbers_as_array(reading: Reading, value: Value, dtype: object = None) -> Host | None:
    """The new array that NumPy makes of a number, or of short sequences of them."""

    def copied(part: Value) -> Host | None:
        if reading.kind(part) not in (tuple, list):
            is_scalar = isinstance(part, Host) and issubclass(part.kind, np.generic)
            return cast(Host, part) if is_scalar or reading.is_number(part) else None
        items = [copied(each) for each in reading.items(part)]
        hosts = [each for each in items if each]
        if len(hosts) < len(items):
            return None
        return reading.script.fetched(Action.TUPLE, hosts, tuple(x.example for x in hosts))

    whole = copied(value)
    return whole and reading.script.call(
        np.array, whole, reading.script.constant(dtype), is_new=True
    )


class Call:
    """A call's arguments, with an Array for each array, and a Host for each number that varies."""

    def __init__(self, reading: Reading, function: Callee, args: Args, options: Options) -> None:
        self.reading, self.function = reading, function
        self.arrays: list[Array] = []
        self.numbers: list[Host] = []
        #: Of the arrays that stand for those of a subclass, in a trial.
        self.classes: dict[Array, type] = {}
        self._args = [self._prepared(each) for each in args]
        self._options = {name: self._prepared(each) for name, each in options.items()}

    def _prepared(self, value: Value) -> object:
        reading, kind = self.reading, self.reading.kind(value)
        is_a_key = self.function in INDEXED.values() and kind is tuple
        if kind in (tuple, list) and self._has_varying_floats(value) and not is_a_key:
            value = numbers_as_array(reading, value) or value
        if reading.is_array(value):
            self.arrays.append(array_of(reading, value))
            return self.arrays[-1]
        if kind in (tuple, list, slice):
            return Items(kind, cast("list[Value]", list(map(self._prepared, reading.items(value)))))
        if not (isinstance(value, Host) and is_immutable(kind)):
            raise NoTranslation(f"an argument is of the type {kind.__name__}")
        if kind in (int, float, complex):
            self.numbers.append(value)
            return value
        return reading.script.guard_value(value)

    def _has_varying_floats(self, sequence: Value) -> bool:
        items = self.reading.items(sequence)
        return any(isinstance(x, Host) and not x.is_constant and x.kind is float for x in items)

    def given(
        self, of_array: Callable[[Array], object], of_number: Callable[[Host], object]
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        def mapped(part: object) -> object:
            if isinstance(part, Items):
                items = list(map(mapped, part.items))
                return slice(*items) if part.kind is slice else part.kind(items)
            if isinstance(part, Array):
                return of_array(part)
            return of_number(part) if isinstance(part, Host) else part

        return tuple(map(mapped, self._args)), {k: mapped(v) for k, v in self._options.items()}

    def built(self, build: Callable[..., object], of_array: Callable[[Array], object]) -> object:
        """Numbers are left open, unless the builder needs their values."""
        reading, nodes = self.reading, self.reading.memory.recording.nodes
        given = self.given(of_array, self._left_open)
        count = len(nodes)
        try:
            return build(*given)
        except (FloatsNeeded, TypeError, ValueError):
            if any(x.base.scalar and not x.base.host and x.dtype.kind in "iu" for x in self.arrays):
                raise SizeStop("it may need the value of an int that a kernel gives") from None
            has_scalars = any(x.base.scalar and x.base.host for x in self.arrays)
            if not has_scalars and all(each.is_constant for each in self.numbers):
                raise
        del nodes[count:]
        with suppress(FloatsNeeded, TypeError, ValueError):
            return build(*self.given(partial(self._as_a_size, of_array), self._left_open))
        del nodes[count:]
        scalars = [x.base.host for x in self.arrays if x.base.scalar and x.base.host]
        varies = not all(each.is_constant for each in (*self.numbers, *scalars))
        if varies and self.function not in POWERS and self._is_small():
            raise NoTranslation("a number that varies would need a plan for each value")

        def of_known(array: Array) -> object:
            host = array.base.host if array.base.scalar else None
            return reading.script.guard_value(host) if host else of_array(array)

        return build(*self.given(of_known, reading.script.guard_value))

    def _as_a_size(self, of_array: Callable[[Array], object], array: Array) -> object:
        """For one of NumPy's integers that is no operand, as a shift or an axis is."""
        host = array.base.host
        if host and array.base.scalar and array.dtype.kind in "iu":
            return self.reading.arguments.size(self.reading.script.call(operator.index, host))
        return of_array(array)

    def _is_small(self) -> bool:
        return all(math.prod(each.shape) < _LEAST_SAMPLED for each in self.arrays)

    def _left_open(self, host: Host) -> object:
        if host.kind is int:
            return self.reading.arguments.size(host)
        return host.example if host.is_constant else self.reading.memory.number(host)

    def tried(self, shape: Shape, writes: bool, item: int | None = None) -> TrialResult:
        """One whose result shows the order of `shape`'s axes. An axis of 1 could lie anywhere."""
        long_axes = [axis for axis, extent in enumerate(shape) if extent > 1] if shape[1:] else []
        for longest in TRIAL_EXTENTS:
            args, options = self.given(partial(self._tiny, longest), self._in_a_trial)
            if self.function is operator.getitem and type(args[1]) is tuple:
                args = args[0], tuple(slice(None) if type(x) is slice else x for x in args[1])
            outcome = tried(self.function, args, options, writes, item)
            if len(long_axes) < 2 or len(outcome.shape) != len(shape):
                return outcome
            if all(outcome.shape[axis] > 1 for axis in long_axes):
                return outcome
        raise NoTranslation("tiny arrays do not show the layout that NumPy gives")

    def _tiny(self, longest: int, array: Array) -> object:
        tiny = tiny_like(array, longest, self.reading.arguments.memo)
        return np.asarray(tiny).view(self.classes[array]) if array in self.classes else tiny

    def _in_a_trial(self, host: Host) -> object:
        """An index must lie within a tiny array."""
        return 0 if self.function is operator.getitem else host.example

    def check_numbers(self, result: StandIn) -> None:
        """NumPy rounds a Python number to 0 or an infinity where our ops keep it."""
        script, dtypes = self.reading.script, [result.dtype, *(x.dtype for x in self.arrays)]
        cast_ones = [np.float64 for x in self.numbers if x.kind is not int]
        cast_ones += (x.dtype.type for x in self.arrays if x.base.scalar)
        is_cast = result.dtype.kind in "iu" and self.function not in _NEVER_CASTING
        if is_cast and not all(np.can_cast(x, result.dtype) for x in cast_ones):
            raise NoTranslation("a number would be cast to integers, which may fail")
        narrowest = min((each.itemsize for each in dtypes if each.kind == "f"), default=8)
        if narrowest >= 8:
            return
        for host in self.numbers:
            magnitude = script.call(abs, host)
            place = script.call(bisect, script.constant(_MAGNITUDES), magnitude)
            if not script.holds(operator.contains, script.constant(_FITTING[narrowest]), place):
                raise NoTranslation("a number is beyond the range of the arrays' dtype")
            if host.kind is int and script.holds(operator.gt, magnitude, script.constant(1 << 53)):
                raise NoTranslation("NumPy rounds such an int twice")

    def check_shortcut(self) -> None:
        """Only the arrays that are in memory already can be looked at."""
        script = self.reading.script
        is_stored = [x for x in self.arrays if x.base.host and not x.view and not x.base.is_changed]
        if not may_have_shortcut(self.function, self._options) or self._is_small():
            return
        first = self.arrays[0]
        is_a_view = first.base.host and first.view and not first.base.is_changed
        is_searched = is_a_view and (self.function in LOCATING or first.dtype == bool)
        if is_searched or (self.function in SORTS and not is_stored):
            raise SizeStop("Python is to have its operand, so that it can be looked at")
        if not is_stored:
            return
        args, options = self.given(
            lambda x: x.base.host if x in is_stored else None, script.guard_value
        )
        hosts = [
            x if isinstance(x, Host) else script.constant(x) for x in (*args, *options.values())
        ]
        names = map(script.constant, (self.function, " ".join(options)))
        if reason := script.guard_identity(script.call(_shortcut, *names, *hosts)):
            raise Stop(reason)

    def check_order(self, target: Array, cost: Cost) -> None:
        """Our writes act as if all operands had been read first. NumPy's ufuncs do too, if they can
        see the overlap, but its other functions read and write in an order of their own."""
        is_ufunc = type(self.function) is np.ufunc or self.function in IN_PLACE
        is_copy = self.function in (operator.setitem, np.copyto)
        others = [*self.arrays]
        others.remove(target)
        for each in others:
            meets = self.reading.memory.meets(each.base, target.base)
            is_same = each.base is target.base and are_same(each.layout, target.layout)
            if meets is False or (is_same and cost is Cost.ELEMENTWISE):
                continue
            is_shifted = each.layout.strides == target.layout.strides and each.dtype != bool
            is_shifted &= cost is Cost.ELEMENTWISE
            if meets is None or not (is_ufunc or (is_copy and is_shifted)):
                raise NoTranslation(
                    "its operands may share memory with the array that it writes to"
                )


def _shortcut(function: object, names: str, *given: object) -> str | None:
    count = len(given) - len(names.split())
    return shortcut_for(
        function, given[:count], dict(zip(names.split(), given[count:], strict=True))
    )


def step(
    reading: Reading,
    function: Callee,
    args: Args,
    options: Options,
    target: Value | None = None,
    op: Callee | None = None,
) -> Array | Items:
    """The result of a call in NumPy's table, or of one of our ops. It may write to a `target`.
    An `op` takes the place of the table's builder."""
    record, memory = TABLE.get(function), reading.memory
    cost = record.cost if record else Cost.PASS
    if record:
        heed_warnings(reading, function, cost)

    def build(args: Sequence[object], options: dict[str, object]) -> object:
        return (
            record.built(args, options) if record and not op else (op or function)(*args, **options)
        )

    with translating(function):
        call = Call(reading, function, args, options)
        try:
            result = call.built(build, memory.read_in_a_pass if cost is Cost.PASS else memory.read)
        except (TypeError, AttributeError, KeyError) as error:
            call.tried((), writes=target is not None)  # which raises if NumPy refuses it too
            raise NoTranslation(str(error)) from None
        if record and type(result) is tuple and target is None:
            made = [_made(call, each, item) for item, each in enumerate(result)]
            note(reading, function, [*call.arrays, made[0]], cost)
            return Items(tuple, [_as_given(each) for each in made])
        trial = _confirmed(call, result, writes=target is not None)
        assert isinstance(result, StandIn)
        if not (record and record.is_transcendental):  # which is ours however few it takes
            call.check_shortcut()
        if target is None:
            array = memory.new(result, trial.order, trial.scalar)
        else:
            call.check_order(array := array_of(reading, target), cost)
            memory.write(array, result)
    if cost is not Cost.PASS:
        array.base.passes = max((each.base.passes for each in call.arrays), default=0)
    note(reading, function, [*call.arrays, array], cost)
    if may_round_complex(function):
        reading.is_inexact |= any(x.dtype.kind == "c" for x in (*call.arrays, array))
    return array


def may_round_complex(function: Callee) -> bool:
    """NumPy's own complex products depend on the processor."""
    record = TABLE.get(function)
    is_ufunc = type(function) is np.ufunc or function in IN_PLACE or bool(record and record.op)
    return is_ufunc and IN_PLACE.get(function, function) not in _EXACT_IN_EACH_PART


def _confirmed(call: Call, result: object, writes: bool, item: int | None = None) -> TrialResult:
    if type(result) is not StandIn:
        raise NoTranslation("its result is not one array")
    trial = call.tried(result.shape, writes, item)
    if not trial.dtype.isnative:
        raise NoTranslation("its result would be byte-swapped")
    is_alike = trial.dtype == result.dtype and len(trial.shape) == result.ndim
    if not (is_alike and is_taken(trial.dtype)):
        raise NoTranslation(f"NumPy gives {trial.dtype} of rank {len(trial.shape)}")
    call.check_numbers(result)
    return trial


def _as_given(array: Array) -> Value:
    return array.base.host if array.base.host and not array.view else array


def _made(call: Call, result: StandIn, item: int) -> Array:
    """One of several results. NumPy may give an argument back, as it does a histogram's edges."""
    memory, trial = call.reading.memory, _confirmed(call, result, False, item)
    if not trial.is_an_argument:
        return memory.new(result, trial.order, trial.scalar)
    given = [each for each in call.arrays if memory.read(each) is result]
    if len(set(given)) != 1:
        raise NoTranslation("NumPy gives an argument back")
    return given[0]
