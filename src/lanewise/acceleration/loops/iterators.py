"""What a `for` runs over. Python's own iterators are read, and later moved on, in place."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import combinations

import numpy as np

from lanewise.acceleration.indices import Indices
from lanewise.acceleration.loops import maps, sequences, views
from lanewise.acceleration.loops.emitter import Emitter, Unsettled, is_below
from lanewise.acceleration.loops.heads import turns_between
from lanewise.acceleration.loops.hosts import items_of, taken
from lanewise.acceleration.loops.integers import FAR, as_index, divided, never_wrapping
from lanewise.acceleration.loops.values import (
    NO_HINT,
    Counting,
    Enumerating,
    Formula,
    Hint,
    Items,
    Iterating,
    Number,
    Range,
    Sequence,
    Stated,
    Unravelling,
    Value,
    View,
    Walking,
    Zipping,
    described,
    found_in,
    is_unsettled,
    known,
)
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.jit.values import Register
from lanewise.native import cpython
from lanewise.native.records import ABSENT, Action

_RANGE_ITERATOR = type(iter(range(0)))
#: By type, the step of an iterator that holds a position and a sequence.
_WALKERS: dict[type, int] = {
    **dict.fromkeys(map(type, (iter([]), iter(()), iter(np.empty(0)))), 1),
    **dict.fromkeys((reversed, type(reversed([]))), -1),
}
_LONGEST_STEP = 1 << 31


def _field(e: Emitter, host: Host, offset: int) -> Host:
    address = ctypes.c_size_t.from_address(id(host.example) + offset).value
    example = ctypes.cast(address, ctypes.py_object).value if address else ABSENT
    return e.script.fetched(Action.FIELD, (host,), example, offset)


def given(e: Emitter, host: Host) -> Iterating:
    """The iterator that the loop's site was called with."""
    iterating = _given(e, host)
    names = {each.address.name for each in found_in(iterating, (Counting, Walking))}
    hosts = [each for each in e.hosts if e.argument(each).name in names]
    if any(e.script.holds(operator.is_, *pair) for pair in combinations(hosts, 2)):
        raise Stop("it takes items from one iterator twice", "a loop", is_numpys=True)
    return iterating


def _given(e: Emitter, host: Host) -> Iterating:
    kind, address = host.kind, e.argument(host)
    if kind is _RANGE_ITERATOR:
        return Counting(e.once((host, Range), lambda: _given_range(e, host)), address)
    if kind is Indices:
        shape = items_of(e, e.script.attribute(host, "shape")).items
        flat = _given(e, e.script.attribute(host, "positions"))
        assert isinstance(flat, Counting)
        return unravelling(flat, tuple(as_index(e, each).value for each in shape))
    if kind is zip:
        inners = e.reading.items(_field(e, host, cpython.ITERATED))
        return Zipping(tuple(_given(e, each) for each in inners if isinstance(each, Host)), False)
    if kind is enumerate or kind in _WALKERS:
        inner = _field(e, host, cpython.ITERATED)
        position = e.once((host, int), lambda: (address + cpython.ITERATOR_POSITION).load())
        if kind is enumerate:
            return _given_enumeration(e, host, _given(e, inner), position)
        whole = (
            Sequence(tuple, e.argument(inner), e.value(0), Hint(inner))
            if inner.kind is tuple
            else taken(e, inner)
        )
        if isinstance(whole, View | Sequence):
            return Walking(whole, position, _WALKERS[kind], address)
        kind = inner.kind
    raise Stop(f"it runs over a {kind.__name__}", "a loop", is_numpys=True)


def _given_enumeration(e: Emitter, host: Host, inner: Iterating, count: Register) -> Enumerating:
    example = ctypes.c_ssize_t.from_address(id(host.example) + cpython.ITERATOR_POSITION).value
    least = 0 if example >= 0 else -FAR
    e.once((host, least), lambda: e.requirements.append((count >= least) & (count < FAR)))
    return Enumerating(inner, Number(count, e.flag(False), Hint(least)), e.argument(host))


def _given_range(e: Emitter, host: Host) -> Range:
    """A step of 1 is compiled in, and so is a start that no index could wrap round from."""
    _, (seen,), skipped = host.example.__reduce__()
    seen = seen[skipped or 0 :]
    start, step, left = cpython.range_state(e.argument(host))
    is_unit, least = seen.step == 1, min(seen.start, 1) if seen.start >= 0 else None
    length, overflows = e.with_overflow("mul", left, step)
    is_near = is_below(start + FAR // 2, e.value(FAR)) & is_below(length + FAR // 2, e.value(FAR))
    e.requirements += [step.eq(1) if is_unit else step.ne(1), is_near & ~overflows]
    if is_unit and least is not None:
        e.requirements.append(start >= least)
    first = Number(start, e.flag(False), Hint(least if is_unit else None))
    return Range(first, start + length, e.value(1) if is_unit else step)


def write_back(given: tuple[Value, ...]) -> None:
    for each in found_in(given, (Counting, Walking, Enumerating)):
        address: Register = each.address
        if isinstance(each, Counting):
            cpython.set_range_state(address, each.rest.start.value, length_of_range(each.rest))
        else:
            position = each.position if isinstance(each, Walking) else each.number.value
            (address + cpython.ITERATOR_POSITION).store(position)


def is_up_to_date(e: Emitter, given: tuple[Value, ...]) -> Register:
    """Whether nothing else has taken items from them since they were written back."""
    holds = e.flag(True)
    for each in found_in(given, (Counting, Walking)):
        address: Register = each.address
        if isinstance(each, Counting):
            holds &= cpython.range_state(address)[2].eq(length_of_range(each.rest))
        else:
            holds &= (address + cpython.ITERATOR_POSITION).load().eq(each.position)
    return holds


def new_range(e: Emitter, start: Number, stop: Number, step: Register) -> Range:
    for end in start, stop:
        if end.least.fact is None:
            e.check_below(end.value + FAR // 2, FAR, "an int is huge")
    e.check(step.ne(0) & (step > -_LONGEST_STEP) & (step < _LONGEST_STEP))
    first, last = start.value, stop.value
    if known(step) == 1:
        return Range(start, _stop(e, Register.max, last, first), step)
    if known(step) == -1:
        least = stop.least.fact
        return Range(
            start._replace(least=Hint(None if least is None else least + 1)),
            _stop(e, Register.min, last, first),
            step,
        )
    is_forward = step > 0
    pace, span = is_forward.select(step, -step), is_forward.select(last - first, first - last)
    count, _ = divided(e, span.max(0) + pace - 1, pace)
    least = start.least if (known(step) or 0) > 0 else NO_HINT
    return Range(start._replace(least=least), first + count * step, step)


def _stop(e: Emitter, moved: Callable[..., Register], last: Register, first: Register) -> Register:
    return e.summarised("range stop", (last, first), lambda: moved(last, first), moved)


def length_of_range(span: Range) -> Register:
    whole = span.stop - span.start.value
    return whole if known(span.step) == 1 else whole / span.step


def unravelling(flat: Counting, shape: tuple[Register, ...]) -> Unravelling:
    rest, indices = flat.rest.start.value, []
    for extent in reversed(shape):
        indices.append(rest % extent.max(1))
        rest //= extent.max(1)
    return Unravelling(flat, shape, tuple(indices[::-1]))


def iterator_of(e: Emitter, value: Value) -> Iterating:
    if isinstance(value, Iterating):
        return value
    if isinstance(value, Stated):
        value = value.span
    if isinstance(value, Range):
        start = value.start._replace(value=e.varying(value.start.value))
        return Counting(value._replace(start=start))
    if isinstance(value, Host) and value.kind is range:
        parts = (taken(e, e.script.attribute(value, name)) for name in ("start", "stop", "step"))
        start, stop, step = (as_index(e, each) for each in parts)
        return iterator_of(e, new_range(e, start, stop, step.value))
    if isinstance(value, Host) and e.reading.is_named(value):
        value = items_of(e, value)
    if isinstance(value, Items) and value.kind is not slice:
        if is_unsettled(value.items):
            raise Unsettled
        return Walking(value, 0, 1)
    if isinstance(value, View | Formula | Sequence):
        whole = maps.stored(e, value) if isinstance(value, Formula) else value
        return Walking(whole, e.varying(e.value(0)), 1)
    raise Stop(f"it runs over {described(value)}")


def reversed_of(e: Emitter, value: Value) -> Iterating:
    if isinstance(value, Stated):
        start, stop, step = value.span
        least = start.least if (known(step) or 0) > 0 else NO_HINT
        return iterator_of(
            e, Range(Number(stop - step, e.flag(False), least), start.value - step, -step)
        )
    forward = iterator_of(e, value)
    if isinstance(value, Iterating) or not isinstance(forward, Walking):
        raise Stop(f"it reverses {described(value)}")
    whole = forward.whole
    last = len(whole.items) - 1 if isinstance(whole, Items) else _length(whole) - 1
    return Walking(whole, last, -1)


def _length(whole: View | Sequence) -> Register:
    return whole.shape[0] if isinstance(whole, View) else sequences.length_of(whole)


def has_next(e: Emitter, iterating: Iterating) -> Register:
    match iterating:
        case Counting((start, stop, step)):
            return start.value < stop if known(step) == 1 else start.value.ne(stop)
        case Walking(Items(_, items), int(position)):
            return e.flag(0 <= position < len(items))
        case Walking(View() | Sequence() as whole, position):
            return is_below(e.value(position), _length(whole))
        case Zipping(inners):
            has_all = e.flag(bool(inners))
            for inner in inners:
                has_all &= has_next(e, inner)
            return has_all
    assert isinstance(iterating, Enumerating | Unravelling)
    return has_next(e, iterating.inner)


def turns_left(e: Emitter, iterating: Iterating) -> Register | None:
    """None if it may change as the loop turns. Any number below 1 means that there are none."""
    match iterating:
        case Counting((start, stop, step)) if known(step) == 1:
            return turns_between(e, start.value, stop)
        case Counting((start, stop, step)) if known(step) == -1:
            return turns_between(e, stop, start.value)
        case Counting(rest):
            return length_of_range(rest)
        case Walking(View() as whole, Register() as position, step):
            left = turns_between(e, position, whole.shape[0]) if step > 0 else position + 1
            is_given = iterating.address is not None  # so its position may lie anywhere
            return has_next(e, iterating).select(left, 0) if is_given else left
        case Zipping(inners) if inners:
            counts = [count for each in inners if (count := turns_left(e, each)) is not None]
            return reduce(Register.min, counts) if len(counts) == len(inners) else None
        case Enumerating(inner) | Unravelling(inner):
            return turns_left(e, inner)
    return None


def check_ended(e: Emitter, iterating: Iterating) -> None:
    """A strict `zip` raises unless all its iterators end together."""
    for each in found_in(iterating, Zipping):
        if each.is_strict:
            for inner in each.inners:
                e.check(~has_next(e, inner))


def _stepped(number: Number, step: Register) -> Number:
    return number._replace(value=never_wrapping("add", number.value, step))


def advanced(e: Emitter, iterating: Iterating) -> tuple[Value, Iterating]:
    """Its next item, which it must have, and the iterator after that."""
    match iterating:
        case Counting(rest):
            after = rest._replace(start=_stepped(rest.start, rest.step))
            return rest.start, iterating._replace(rest=after)
        case Walking(whole, position, step):
            return _item(e, whole, position), iterating._replace(position=position + step)
        case Enumerating(inner, number):
            item, inner = advanced(e, inner)
            following = iterating._replace(inner=inner, number=_stepped(number, e.value(1)))
            return Items(tuple, (number, item)), following
        case Zipping(inners):
            items, inners = zip(*(advanced(e, each) for each in inners), strict=True)
            return Items(tuple, items), iterating._replace(inners=inners)
    assert isinstance(iterating, Unravelling)
    _, flat = advanced(e, iterating.inner)
    assert isinstance(flat, Counting)
    indices = tuple(_carried(e, iterating))[::-1]
    return Items(tuple, tuple(map(e.count, iterating.indices))), Unravelling(
        flat, iterating.shape, indices
    )


def _carried(e: Emitter, iterating: Unravelling) -> Iterator[Register]:
    carry = e.value(1)
    for index, extent in zip(iterating.indices[::-1], iterating.shape[::-1], strict=True):
        wraps = (index + carry).eq(extent)
        yield wraps.select(e.value(0), index + carry)
        carry = wraps.convert(index.dtype)


def _item(e: Emitter, whole: View | Sequence | Items, position: Register | int) -> Value:
    if isinstance(whole, Items):
        assert isinstance(position, int)
        return whole.items[position]
    if isinstance(whole, View):
        return views.row(e, whole, e.value(position))
    return sequences.item_at(e, whole, e.value(position))
