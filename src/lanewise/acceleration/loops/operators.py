"""Python's operators, subscripts and tests, on any of a loop's values."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import cast

import numpy as np

from lanewise.acceleration.loops import (
    complexes,
    folds,
    hosts,
    maps,
    numbers,
    objects,
    selections,
    sequences,
    views,
)
from lanewise.acceleration.loops.elements import Operand, dtype_of
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.hosts import fixed, taken
from lanewise.acceleration.loops.integers import as_index, position_in
from lanewise.acceleration.loops.iterators import length_of_range
from lanewise.acceleration.loops.numbers import UFUNCS, Function
from lanewise.acceleration.loops.values import (
    NO_HINT,
    Array,
    Complex,
    Formula,
    Items,
    Iterating,
    Leaf,
    Method,
    Number,
    Scalar,
    Sequence,
    Stated,
    Value,
    View,
    contains,
    described,
    expected,
    known,
    rebuilt,
    taken_apart,
)
from lanewise.acceleration.reading import operators as regions
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.steps import IN_PLACE
from lanewise.core.dtypes import COMPLEX128, DType
from lanewise.jit.values import Register


def settled(e: Emitter, value: Value, origin: Hashable) -> Value:
    """As it may be kept: with its formulas stored, and its lists made."""
    if isinstance(value, Formula):
        return maps.stored(e, value)
    if isinstance(value, Method):
        return value._replace(owner=settled(e, value.owner, origin))
    if not isinstance(value, Items):
        return value
    items = value._replace(items=tuple(settled(e, each, origin) for each in value.items))
    return sequences.new_list(e, items, origin) if value.kind is list else items


def shared(e: Emitter, value: Value, origin: Hashable) -> Value:
    """Likewise, for a second name. An iterator's names could not share its position."""
    if contains(value, Iterating):
        raise Stop("it keeps an iterator")
    return settled(e, value, origin)


def as_operand(e: Emitter, value: Value) -> Operand:
    if isinstance(value, View):
        views.refuse_complex(value)
    if isinstance(value, Number | View | Formula):
        return value
    raise Stop(f"it computes with {described(value)}", is_numpys=isinstance(value, Complex))


def as_scalar(value: Value) -> Scalar:
    return value if isinstance(value, Complex) else expected(value, Number)


def operate(e: Emitter, function: Function, operands: list[Value], origin: Hashable) -> Value:
    first, last, plain = operands[0], operands[-1], IN_PLACE.get(function, function)
    if function is operator.getitem:
        return item_of(e, first, last)
    if isinstance(first, Number) and isinstance(last, Number):
        if len(operands) == 1:
            return numbers.unary(e, plain, first)
        return numbers.binary(e, plain, first, last)
    if isinstance(first, Complex) and len(operands) == 1:
        return complexes.unary(e, plain, first)
    if isinstance(first, Scalar) and isinstance(last, Scalar):
        is_general = plain is operator.pow and complexes.whole_exponent(last) is None
        if is_general and complexes.is_pythons(e, first, last):
            return objects.called(operator.pow, COMPLEX128, e, first, last)
        return complexes.binary(e, plain, first, last)
    if not all(isinstance(each, Scalar | View | Formula) for each in operands):
        return _of_others(e, function, first, last, origin)
    given = [as_operand(e, each) for each in operands]
    if plain is operator.pow and isinstance(first, View | Formula) and first.dtype.kind == "b":
        raise Stop("it raises bools to a power")
    if function is operator.matmul:
        return folds.matrix_product(e, as_array(first), as_array(last))
    if function is plain or isinstance(first, Number):
        return maps.of_ufunc(e, UFUNCS[plain], given)
    target = maps.in_memory(e, as_array(first))
    update(e, target, maps.of_ufunc(e, UFUNCS[plain], [target, given[-1]]))
    return target


def as_array(value: Value | None) -> Array:
    if not isinstance(value, View | Formula):
        raise Stop(f"it takes {described(value)} for an array")
    return value


def update(e: Emitter, target: View, result: Operand) -> None:
    """As a ufunc writes to its `out`."""
    if not np.can_cast(result.dtype.numpy, target.dtype.numpy, "same_kind"):
        raise Stop("NumPy raises there")
    maps.assign(e, target, as_array(result))


def _of_others(e: Emitter, function: Function, a: Value, b: Value, origin: Hashable) -> Value:
    if function in (operator.eq, operator.ne):
        is_equal = _equal(e, a, b)
        return e.pythons(is_equal if function is operator.eq else ~is_equal)
    if isinstance(a, Items) and isinstance(b, Items) and function in (operator.add, operator.iadd):
        if a.kind is b.kind is tuple and len(a.items + b.items) <= hosts.MOST_ITEMS:
            return Items(tuple, a.items + b.items)
    elif function is operator.mul and isinstance(b, Number) and isinstance(a, Items | Sequence):
        whole = settled(e, a, origin)
        if isinstance(whole, Sequence) and whole.kind is list and not e.decide(b.is_numpy):
            return sequences.repeated(e, whole, as_index(e, b).value)
    other = b if isinstance(a, Number | View | Formula) else a
    raise Stop(f"it computes with {described(other)}")


def _equal(e: Emitter, a: Value, b: Value) -> Register:
    """Where Python's own bool is the answer."""
    if isinstance(a, Host) and isinstance(b, Host) and {a.kind, b.kind} <= {str, type(None)}:
        return e.flag(e.script.holds(operator.eq, a, b))
    if isinstance(a, Items) and isinstance(b, Items) and a.kind is b.kind is tuple:
        is_equal = e.flag(len(a.items) == len(b.items))
        for pair in zip(a.items, b.items, strict=False):
            is_equal &= _is_or_equals(e, *pair)
        return is_equal
    raise Stop(f"it compares {described(a)} with {described(b)}")


def _is_or_equals(e: Emitter, a: Value, b: Value) -> Register:
    """As containers compare their items. A NaN is equal to the very same object."""
    if not (isinstance(a, Number) and isinstance(b, Number)):
        return _equal(e, a, b)
    if a.dtype.is_float and b.dtype.is_float:
        e.check(a.value.eq(a.value) | b.value.eq(b.value), "it asks whether two NaNs are one")
    return numbers.binary(e, operator.eq, a, b).value


def truth(e: Emitter, value: Value) -> Register:
    if isinstance(value, Number):
        return numbers.truth(value)
    if isinstance(value, Complex):
        return complexes.truth(value)
    if isinstance(value, Host) and value.kind in (str, type(None)):
        return e.flag(e.script.holds(operator.truth, value))
    if isinstance(value, Sequence | Stated | Items):
        return length_of(e, value).ne(0)
    raise Stop(f"it asks for the truth of {described(value)}")


def length_of(e: Emitter, value: Value) -> Register:
    if isinstance(value, View | Formula):
        return value.shape[0]
    if isinstance(value, Items) and value.kind is not slice:
        return e.value(len(value.items))
    if isinstance(value, Stated):
        return length_of_range(value.span)
    return sequences.length_of(expected(value, Sequence))


def test(e: Emitter, function: Function, operands: list[Value]) -> Number:
    first, last = operands[0], operands[-1]
    if function is operator.is_:
        return e.pythons(_is(e, first, last))
    if function is operator.contains:
        return e.pythons(_contains(e, first, last))
    return e.pythons(truth(e, first) if function is operator.truth else ~truth(e, first))


def _is(e: Emitter, a: Value, b: Value) -> Register:
    if views.is_none(a) or views.is_none(b):
        return e.flag(views.is_none(a) and views.is_none(b))
    if isinstance(a, Host) and isinstance(b, Host):
        return e.flag(e.script.holds(operator.is_, a, b))
    if isinstance(a, Number) and isinstance(b, Number) and a.dtype.kind == b.dtype.kind == "b":
        return a.value.eq(b.value) & a.is_numpy.eq(b.is_numpy)
    raise Stop("it asks whether two objects are one")


def _contains(e: Emitter, container: Value, item: Value) -> Register:
    found = e.flag(False)
    for each in expected(container, Items).items:
        found |= _is_or_equals(e, each, item)
    return found


def _keys(key: Value) -> tuple[Value, ...]:
    return key.items if isinstance(key, Items) and key.kind is tuple else (key,)


def _names(*values: Value) -> Hashable:
    signature, leaves = taken_apart(values)
    return signature, *(x.name for x in leaves if isinstance(x, Register))


def item_of(e: Emitter, container: Value, key: Value) -> Value:
    if isinstance(container, View | Formula):
        view, keys = maps.in_memory(e, container), _keys(key)
        if views.is_element(view, keys):
            return views.element_of(e, view, keys)
        if isinstance(keys[0], View | Formula):
            return selections.gathered(e, _rest_sliced(e, view, keys), keys[0])
        e.slices[_names(view, key)] = part = views.sliced(e, view, keys)
        return part
    if isinstance(container, Sequence):
        return sequences.item_of(e, container, key)
    if isinstance(container, Host) and container.kind is dict:
        is_plain = isinstance(key, Number) and known(key.is_numpy) == 0
        name = e.script.constant(fixed(key)) if is_plain else expected(key, Host)
        if (found := regions.entry(e.reading, container, name)) is None:
            raise Stop("a key is missing")
        return taken(e, found)
    if isinstance(container, Host) and e.reading.is_named(container):
        container = hosts.items_of(e, container)
    return _of_items(e, expected(container, Items), key)


def _rest_sliced(e: Emitter, view: View, keys: tuple[Value, ...]) -> View:
    """By the keys that follow an index array."""
    if not all(
        isinstance(x, Number) or (isinstance(x, Items) and x.kind is slice) for x in keys[1:]
    ):
        raise Stop("it has such indices", is_numpys=True)
    return views.sliced(e, view, (Items(slice, (e.script.none,) * 2), *keys[1:]))


def _of_items(e: Emitter, whole: Items, key: Value) -> Value:
    if whole.kind is slice:
        raise Stop("Python raises there")
    if isinstance(key, Items) and key.kind is slice:
        part = slice(*cast("tuple[int | None, ...]", fixed(key)))
        return whole._replace(items=whole.items[part])
    position = position_in(e, key, e.value(len(whole.items)))
    if known(position) is not None:
        return whole.items[int(known(position))]
    if len({taken_apart(each)[0] for each in whole.items}) != 1:
        raise Stop("the items that it chooses from have different types")
    chosen = whole.items[0]
    for at, item in enumerate(whole.items[1:], 1):
        chosen = _selected(position.eq(at), item, chosen)
    return chosen


def _selected(condition: Register, a: Value, b: Value) -> Value:
    """Of two values with one signature."""
    (_, firsts), (_, seconds) = taken_apart(a), taken_apart(b)

    def either(x: Leaf, y: Leaf) -> Leaf:
        if isinstance(x, Register) and isinstance(y, Register):
            return x if x.name == y.name else condition.select(x, y)
        return NO_HINT

    return rebuilt(a, map(either, firsts, seconds))


def store_item(e: Emitter, container: Value, key: Value, value: Value, origin: Hashable) -> None:
    if isinstance(container, Sequence):
        sequences.store(e, container, key, shared(e, value, origin))
        return
    if not isinstance(container, View):
        raise Stop(f"it stores to {described(container)}")
    keys = _keys(key)
    if views.is_element(container, keys) and container.dtype.is_complex:
        address = views.element_at(e, container, keys)
        parts = complexes.parts_of(e, as_scalar(value), container.dtype.part)
        e.check(container.is_writable)
        e.will_write()
        objects.store_parts(address, parts)
    elif views.is_element(container, keys):
        address = views.element_at(e, container, keys)
        element = numbers.as_element(e, expected(value, Number), container.dtype)
        views.store_element(e, container, address, element)
    elif isinstance(keys[0], View | Formula):
        selections.scatter(e, _rest_sliced(e, container, keys), keys[0], as_operand(e, value))
    elif e.slices.get(_names(container, key)) is value:  # as after `x[i] += y`
        e.check(container.is_writable)
    else:
        views.refuse_complex(container)
        target = views.sliced(e, container, keys)
        if isinstance(value, Items):
            value = from_items(e, value, container.dtype)
        maps.assign(e, target, as_operand(e, value))


def from_items(e: Emitter, items: Items, dtype: DType | None = None) -> View:
    """The array that NumPy makes of numbers, or of equal rows."""
    parts = [
        from_items(e, x, dtype) if isinstance(x, Items) else as_operand(e, x) for x in items.items
    ]
    if items.kind is slice or len({isinstance(each, Number) for each in parts}) != 1:
        raise Stop("it makes an array of such items")
    dtype = dtype or dtype_of(np.result_type(*(each.dtype.numpy for each in parts)))
    inner = () if isinstance(parts[0], Number) else maps.as_formula(e, parts[0]).shape
    made = views.new(e, dtype, (e.value(len(parts)), *inner))
    for at, part in enumerate(parts):
        if isinstance(part, Number):
            views.address_in(made, [e.value(at)]).store(numbers.as_element(e, part, dtype))
            continue
        source = maps.converted(e, part, dtype)
        e.check(e.flag(len(source.shape) == len(inner)))
        for own, wanted in zip(source.shape, inner, strict=True):
            e.check(own.eq(wanted))
        maps.check_size(e, inner)
        maps.fill(e, expected(views.row(e, made, e.value(at)), View), source)
    return made


def unpacked(e: Emitter, value: Value, count: int) -> tuple[Value, ...]:
    if isinstance(value, Host) and e.reading.is_named(value):
        value = hosts.items_of(e, value)
    e.check(length_of(e, value).eq(count))
    whole = maps.in_memory(e, value) if isinstance(value, Formula) else value
    return tuple(item_of(e, whole, e.number(at)) for at in range(count))
