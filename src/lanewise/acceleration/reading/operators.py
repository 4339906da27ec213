"""Python's operators: on numbers, on arrays, on containers, and on the user's own classes."""

from __future__ import annotations

import operator
from collections.abc import Callable
from types import FunctionType
from typing import cast

import numpy as np

from lanewise.acceleration.reading.context import MOST_ITEMS, Reading, is_immutable
from lanewise.acceleration.reading.indexing import assign, item_of
from lanewise.acceleration.reading.numpy_calls import extents_of, numpy_call
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.steps import IN_PLACE, title_of
from lanewise.acceleration.reading.subclasses import any_subclassed, on_subclasses, plain_view
from lanewise.acceleration.reading.values import Args, Array, Entries, Items, Iteration, Value
from lanewise.graph.operators import COMPARISONS, OPERATORS
from lanewise.native.records import ABSENT, Action
from lanewise.translation.creation import INDEXED

Function = Callable[..., object]

BY_FUNCTION = {each.function: each for each in OPERATORS}
_COMPARISONS = frozenset(each.function for each in COMPARISONS)
_SEQUENCES = tuple, list


def operate(reading: Reading, function: Function, operands: Args) -> Value:
    is_indexed = function is operator.getitem
    if any_subclassed(reading, operands[:1] if is_indexed else operands):
        return on_subclasses(
            reading, function, operands, {}, lambda x, _: operate(reading, function, x)
        )
    if is_indexed:
        return _item(reading, *operands)
    first, kinds = operands[0], list(map(reading.kind, operands))
    plain = IN_PLACE.get(function, function)
    is_scalar = [
        isinstance(x, Host) and x.kind is not np.ndarray and reading.is_array(x) for x in operands
    ]
    is_number = list(map(reading.is_number, operands))
    # Between scalars, `**` is the C library's `pow`, and not the ufunc.
    is_pythons = plain in _COMPARISONS or (plain is operator.pow and not reading.error_states)
    if all(is_number) or (is_pythons and all(map(max, is_number, is_scalar))):
        return reading.script.call(plain, *cast("tuple[Host, ...]", operands))
    if any(map(reading.is_array, operands)):
        if reading.is_array(first) or is_number[0]:
            return numpy_call(reading, function if kinds[0] is np.ndarray else plain, operands, {})
        if kinds[0] in _SEQUENCES:
            raise Stop("a sequence meets an array", title_of(function), is_numpys=True)
    elif plain in (operator.eq, operator.ne) and (equal := _equality(reading, *operands)):
        return equal if plain is operator.eq else reading.script.call(operator.not_, equal)
    elif kinds[0] in _SEQUENCES or kinds[-1] in _SEQUENCES:
        return _of_sequences(reading, function, operands)
    return _of_objects(reading, function, operands)


def _equality(reading: Reading, a: Value, b: Value) -> Host | None:
    """Of values that never change, or of sequences of them. None for any others."""
    script = reading.script
    hosts = [_immutable(reading, each) for each in (a, b)]
    if hosts[0] is None or hosts[1] is None:
        return None
    equal = script.call(operator.eq, hosts[0], hosts[1])
    return equal if type(equal.example) is bool and equal.kind is bool else None


def _immutable(reading: Reading, value: Value) -> Host | None:
    """The object, if comparing it can run none of the user's code."""
    if reading.kind(value) is not tuple:
        return value if isinstance(value, Host) and is_immutable(value.kind) else None
    items = [_immutable(reading, each) for each in reading.items(value)]
    hosts = [each for each in items if each]
    if len(hosts) < len(items):
        return None
    example = tuple(each.example for each in hosts)
    if all(each.is_constant for each in hosts):
        return reading.script.constant(example)
    return reading.script.fetched(Action.TUPLE, hosts, example)


def _of_sequences(reading: Reading, function: Function, operands: Args) -> Value:
    kinds = list(map(reading.kind, operands))
    if function is operator.iadd and kinds[0] is list and isinstance(operands[0], Items):
        operands[0].items += all_of(reading, operands[1])
        return operands[0]
    plain = function if kinds[0] is list else IN_PLACE.get(function, function)
    if plain is operator.add and kinds[0] is kinds[1]:
        items = [*reading.items(operands[0]), *reading.items(operands[1])]
        return _sequence_from(reading, operands, items)
    if plain is operator.mul and int in kinds:
        sequence, count = operands[::-1] if kinds[0] is int else operands
        if (times := cast(int, reading.fixed(count))) <= MOST_ITEMS:
            return _sequence_from(reading, (sequence,), reading.items(sequence) * times)
    raise Stop("it is an operation on a sequence")


def _sequence_from(reading: Reading, sources: Args, items: list[Value]) -> Value:
    """Python gives a tuple itself where the result is all of it."""
    kind = reading.kind(sources[0])
    for source in sources:
        if kind is tuple and len(reading.items(source)) == len(items):
            return source
    return Items(kind, items)


def special_method(reading: Reading, owner: Value, name: str) -> Host | None:
    """One that the user has written in Python, or None if the class has none."""
    member = reading.script.member(reading.kind(owner), name)
    if member.kind is FunctionType:
        return member
    if member.example is ABSENT:
        return None
    raise Stop(f"it is an operation on a {reading.kind(owner).__name__}")


def _of_objects(reading: Reading, function: Function, operands: Args) -> Value:
    """The first method that Python would try must give the answer."""
    record, first, last = BY_FUNCTION[IN_PLACE.get(function, function)], operands[0], operands[-1]
    left, right = reading.kind(first), reading.kind(last)
    if reading.is_number(first):
        method, operands = special_method(reading, last, record.reflected), operands[::-1]
    elif left is not right and issubclass(right, left):
        method = None
    else:
        method = (
            special_method(reading, first, f"__i{record.name}__") if function in IN_PLACE else None
        )
        method = method or special_method(reading, first, record.method)
    result = method and reading.call(method, operands, {})
    if result is None or reading.kind(result) is type(NotImplemented):
        raise Stop(f"it is an operation on a {left.__name__}")
    return result


def call_special(reading: Reading, name: str, *operands: Value) -> Value:
    method = special_method(reading, operands[0], name)
    if method is None:
        raise Stop(f"a {reading.kind(operands[0]).__name__} has no {name}")
    return reading.call(method, operands, {})


def _item(reading: Reading, container: Value, key: Value) -> Value:
    script, kind = reading.script, reading.kind(container)
    if reading.is_array(container):
        return item_of(reading, container, plain_view(reading, key))
    if isinstance(container, Host) and id(container.example) in INDEXED:
        return _indexed(reading, container, key)
    if kind is dict:
        found = entry(reading, container, key)
        if found is None:
            raise Stop("a key is missing")
        return found
    if not (kind in _SEQUENCES or reading.is_named(container)):
        return call_special(reading, "__getitem__", container, key)
    if isinstance(key, Host) and key.kind is int:
        whole = container if isinstance(container, Host) else None
        if whole is None and not key.is_constant:
            whole = _immutable(reading, container)
        if whole:
            return script.call(operator.getitem, whole, key)
    items, index = reading.items(container), reading.fixed(key)
    if isinstance(index, slice):
        places = script.call(
            operator.getitem, script.constant(range(len(items))), script.constant(index)
        )
        picked = [items[at] for at in places.example]
        if kind is tuple and places.example.step == 1:
            return _sequence_from(reading, (container,), picked)
        return Items(list if kind is list else tuple, picked)
    if not (isinstance(index, int) and -len(items) <= index < len(items)):
        raise Stop("an index is out of range")
    return items[index]


def _indexed(reading: Reading, helper: Host, key: Value) -> Value:
    """`np.mgrid[key]` and its kin."""
    function = INDEXED[id(reading.script.guard_identity(helper))]
    return numpy_call(reading, function, (key,), {})


def entry(reading: Reading, mapping: Value, key: Value) -> Value | None:
    if isinstance(mapping, Entries):
        return mapping.entries.get(reading.key(key))
    script = reading.script
    if not (isinstance(key, Host) and key.kind in (str, int)):
        raise Stop(f"a key is of the type {reading.kind(key).__name__}")
    assert isinstance(mapping, Host)
    reading.check_unstored(mapping)
    found = script.fetched(Action.LOOK_UP, (mapping, key), mapping.example.get(key.example, ABSENT))
    return found if script.is_present(found) else None


def store_item(reading: Reading, container: Value, key: Value, value: Value) -> None:
    kind, plain = reading.kind(container), plain_view(reading, container)
    if reading.is_array(plain):
        assign(reading, plain, plain_view(reading, key), plain_view(reading, value))
    elif isinstance(container, Entries):
        reading.changed(container)[reading.key(key)] = value
    elif kind not in (list, dict):
        call_special(reading, "__setitem__", container, key, value)
    elif isinstance(container, Items) and reading.kind(key) is int:
        _item(reading, container, key)
        container.items[cast(int, reading.known(key))] = value
    elif isinstance(container, Items) or _item(reading, container, key) is not value:
        raise Stop("it stores to a container")  # which `+=` on an array does only in name


def test(reading: Reading, function: Function, operands: Args) -> Host:
    """`is`, `in`, `not`, and a value's truth."""
    script, first = reading.script, operands[0]
    if function is operator.is_:
        return _identity(reading, *operands)
    if function is operator.contains:
        return _containment(reading, *operands)
    if isinstance(first, Host) and first.kind is bool:
        return first if function is operator.truth else script.call(function, first)
    return script.constant(reading.truth(first) is (function is operator.truth))


def _identity(reading: Reading, a: Value, b: Value) -> Host:
    script = reading.script
    if isinstance(a, Host) and isinstance(b, Host):
        if b is script.none:  # a guard on its type costs nothing, as most are made anyway
            return script.constant(a.kind is type(None))
        return script.call(operator.is_, a, b)
    is_new = any(isinstance(x, Items | Entries) and reading.kind(x) in (list, dict) for x in (a, b))
    has_singleton = any(reading.kind(each) is type(None) for each in (a, b))
    if not (
        a is b
        or is_new
        or has_singleton
        or all(isinstance(x, Array) and not x.making and not x.base.scalar for x in (a, b))
    ):
        raise Stop("it asks whether two objects are one")
    return script.constant(a is b)


def _containment(reading: Reading, container: Value, item: Value) -> Host:
    script, kind = reading.script, reading.kind(container)
    if kind is dict:
        return script.constant(entry(reading, container, item) is not None)
    whole = _immutable(
        reading, Items(tuple, reading.items(container)) if kind is list else container
    )
    part = _immutable(reading, item)
    if whole is None or part is None:
        raise Stop(f"it looks in a {kind.__name__}")
    return script.call(operator.contains, whole, part)


def iteration_of(reading: Reading, value: Value) -> Iteration:
    """A loop is unrolled only if it is short, and the length of a range never makes a version."""
    script, kind = reading.script, reading.kind(value)
    if isinstance(value, Iteration):
        return value
    if isinstance(value, Items) and kind is not slice:
        return Iteration(iter(value.items))
    if kind is dict:
        return Iteration(map(script.constant, [*reading.viewed(value)]))
    if isinstance(value, Host) and kind is range and value.is_constant:
        if not value.example[MOST_ITEMS // 2 :]:
            return Iteration(map(script.constant, value.example))
    elif kind in _SEQUENCES or reading.is_named(value):
        return Iteration(iter(reading.items(value)))
    raise loop_site()


def loop_site() -> Stop:
    return Stop("a loop has a site of its own")


def all_of(reading: Reading, value: Value) -> list[Value]:
    return [*reading.turned(iteration_of(reading, value))]


def unpacked(reading: Reading, value: Value, before: int, after: int | None) -> list[Value]:
    script = reading.script
    if reading.kind(value) is np.ndarray and after is None:
        extents = extents_of(reading, value)
        if not (extents and script.holds(operator.eq, extents[0], script.constant(before))):
            raise Stop("it has another number of rows")
        return [item_of(reading, value, script.constant(row)) for row in range(before)]
    if not (
        isinstance(value, Iteration) or reading.kind(value) in _SEQUENCES or reading.is_named(value)
    ):
        raise Stop(f"it unpacks a {reading.kind(value).__name__}")
    items = all_of(reading, value)
    if len(items) < before + (after or 0) or (after is None and len(items) > before):
        raise Stop("it has another number of items")
    if after is None:
        return items
    end = len(items) - after
    return [*items[:before], Items(list, items[before:end]), *items[end:]]
