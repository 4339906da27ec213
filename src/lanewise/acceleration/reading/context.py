"""The state of one reading of a region, which all its frames share."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from types import CodeType, MethodType
from typing import NamedTuple, cast

import numpy as np

from lanewise.acceleration.modes import Mode, Pace
from lanewise.acceleration.observing import Line
from lanewise.acceleration.reading.arguments import Arguments
from lanewise.acceleration.reading.memory import Memory
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.values import (
    NUMBERS,
    SCALARS,
    Args,
    Array,
    Entries,
    ErrorState,
    Function,
    Instance,
    Items,
    Iteration,
    Making,
    Method,
    Options,
    Selection,
    Subclassed,
    Value,
)
from lanewise.native.records import ABSENT, Action

MOST_ITEMS = 32  # of a sequence that is taken apart, or of a loop that is unrolled
_MOST_HEAVY_TURNS = 3
DICT_VIEWS = {name: type(getattr({}, name)()) for name in ("keys", "values", "items")}


class Store(NamedTuple):
    """To a global, or to an attribute of an object that Python has. The exit makes it."""

    owner: Host | None
    name: str
    home: Host  # the owner's dict, which others may share, or else the owner


class Reading:
    def __init__(self, arguments: Arguments, code: CodeType, mode: Mode) -> None:
        self.arguments, self.script = arguments, arguments.script
        self.code = code  # in which the region starts
        self.package = mode.package
        self.is_free = mode.pace is Pace.EAGER  # to take any steps; see Note [Cold code]
        self.may_inline = True  # or go on after its first instruction
        self.places = 0  # that have been read
        self.memory = Memory(arguments)
        self.stores: dict[Store, Value] = {}
        self.error_states: list[ErrorState] = []
        self.line: Line  # that is being read
        #: NumPy's steps that are now ours. Those that give only a scalar of scalars are no *work*.
        self.steps: list[tuple[Line, str]] = []
        self.work: list[list[Array]] = []  # the operands of each
        self.passes = 0  # steps that store their results or move their operands
        self.is_inexact = False  # some step may not give NumPy's bits
        self.has_met_an_array = False
        self.branches = self.most_branches = self._heavy_turns = 0
        self.built: dict[Value, Host] = {}

    def call(self, callee: Value, args: Args, options: Options) -> Value:
        raise NotImplementedError

    def kind(self, value: Value) -> type:
        if isinstance(value, Host | Array | Subclassed | Items | Instance):
            return value.kind
        if isinstance(value, Selection | Entries):
            return dict if isinstance(value, Entries) else np.ndarray
        return type(value)

    def is_array(self, value: Value) -> bool:
        """Or a NumPy scalar."""
        if isinstance(value, Host):
            return value.kind is np.ndarray or issubclass(value.kind, np.generic)
        return isinstance(value, Array | Selection)

    def is_number(self, value: Value) -> bool:
        """Of Python's own, and known before any kernel runs."""
        return isinstance(value, Host) and value.kind in NUMBERS

    def truth(self, value: Value) -> bool:
        kind = self.kind(value)
        if isinstance(value, Items | Entries) and kind is not slice:
            return bool(value.items if isinstance(value, Items) else value.entries)
        if not (isinstance(value, Host) and kind in _TESTED_IN_C):
            raise Stop("it branches on a value that only Python can test")
        if not value.is_constant:
            self.branches += 1
        if self.branches > self.most_branches:
            raise Stop("it has many branches")
        if kind is bool:
            return self.script.guard_identity(value) is True
        return self.script.holds(operator.truth, value)

    def known(self, value: Value) -> object:
        """Its value, which every call must then have."""
        if isinstance(value, Items) or (isinstance(value, Host) and value.kind in _SEQUENCES):
            kind, items = value.kind, [self.known(each) for each in self.items(value)]
            return slice(*items) if kind is slice else items if kind is list else tuple(items)
        if isinstance(value, Host) and is_immutable(value.kind):
            return self.script.guard_value(value)
        raise Stop(f"an argument is of the type {self.kind(value).__name__}")

    def items(self, value: Value) -> list[Value]:
        """Of a short tuple, list or slice."""
        script = self.script
        if isinstance(value, Items):
            return value.items
        if not isinstance(value, Host) or not (value.kind in _SEQUENCES or self.is_named(value)):
            raise Stop(f"it takes a {self.kind(value).__name__} apart")
        if value.is_constant and value.kind is not list:
            whole = value.example
            parts = (whole.start, whole.stop, whole.step) if value.kind is slice else whole
            return list(map(script.constant, parts))
        if value.kind is slice:
            return [script.attribute(value, name) for name in ("start", "stop", "step")]
        if value.kind is list:  # a copy, which no other thread can change
            self._check_length(script.asked(len, value))
            value = script.asked(tuple, value)
        self._check_length(length := script.call(len, value))
        script.guard_identity(length)  # Python has one object for each small int
        return [script.fetched(Action.ITEM, (value,), x, at) for at, x in enumerate(value.example)]

    def _check_length(self, length: Host) -> None:
        if length.example > MOST_ITEMS:
            self.script.holds(operator.gt, length, self.script.constant(MOST_ITEMS))
            raise Stop(f"a sequence has over {MOST_ITEMS} items")

    def is_named(self, value: Value) -> bool:
        return self.acts_as_a_tuple(self.kind(value))

    def acts_as_a_tuple(self, kind: type) -> bool:
        return issubclass(kind, tuple) and all(
            self.script.guard_identity(self.script.member(kind, name))
            is vars(tuple).get(name, ABSENT)
            for name in ("__iter__", "__len__", "__getitem__", "__bool__")
        )

    def entries(self, value: Value) -> dict[Hashable, Value]:
        """Of a short dict."""
        if isinstance(value, Entries):
            return value.entries
        if not isinstance(value, Host) or value.kind is not dict:
            raise Stop(f"it takes a {self.kind(value).__name__} for a dict")
        self.check_unstored(value)
        keys = self.items(self.script.asked(tuple, value))
        if not all(self.kind(each) is str for each in keys):
            raise Stop("a key is no string")
        return {key: self.script.looked_up(value, key) for key in map(self.known, keys)}

    def changed(self, mapping: Entries) -> dict[Hashable, Value]:
        """Its entries, for a change to them."""
        if mapping.is_viewed:
            raise Stop("it changes a dict that it has iterated over")
        return mapping.entries

    def viewed(self, mapping: Value) -> dict[Hashable, Value]:
        """Its entries, which are not to change from here on."""
        if isinstance(mapping, Entries):
            mapping.is_viewed = True
        return self.entries(mapping)

    def check_unstored(self, mapping: Host) -> None:
        """A dict may be where an object keeps its attributes."""
        if any(self.script.holds(operator.is_, each.home, mapping) for each in self.stores):
            raise Stop("it reads the dict of an object whose attribute it has stored")

    def stored_in(self, home: Host, name: str) -> Store | None:
        """Two Hosts may be one object, and two objects may have one dict."""
        for store in self.stores:
            if store.name == name and (
                store.home is home or self.script.holds(operator.is_, store.home, home)
            ):
                return store
        return None

    def key(self, value: Value) -> Hashable:
        if self.kind(value) not in _KEYS:
            raise Stop(f"a key is of the type {self.kind(value).__name__}")
        return self.fixed(value)

    def fixed(self, value: Value) -> object:
        """Of a constant. A value that varies, as an index may, would make endless versions."""
        parts = value.items if isinstance(value, Items) else [value]
        if not all(isinstance(each, Host) and each.is_constant for each in parts):
            raise Stop("a container's key or length varies")
        return self.known(value)

    def turned(self, iteration: Iteration) -> Iterator[Value]:
        """A loop is unrolled unless what its turns store would pile up."""
        while True:
            if iteration.passes and iteration.passes != self.passes + 1:
                self._heavy_turns += 1
            iteration.passes = self.passes + 1
            if (value := next(iteration.values, None)) is None:
                return
            if self._heavy_turns >= _MOST_HEAVY_TURNS:
                raise Stop("its turns are too heavy to unroll")
            yield value

    def host(self, value: Value) -> Host:
        """The object itself. Before the launch, that must hold no array that is new or changed."""
        if isinstance(value, Host):
            return value
        if value not in self.built:
            self.built[value] = self._built(value)
        return self.built[value]

    def _built(self, value: Value) -> Host:
        script = self.script
        if isinstance(value, Array):
            making = value.making or value.base.making
            return self._made(making) if making else cast(Host, value.base.host)
        if isinstance(value, Subclassed):
            return self._made(value.making)
        if isinstance(value, Selection):
            return self.host(cast(Array, value.gathered))
        if isinstance(value, Function):
            return cast(Host, value.host)
        if isinstance(value, Method):
            if value.name:
                return self.later(getattr, value.owner, script.constant(value.name))
            return self.later(MethodType, value.function, value.owner)
        if isinstance(value, Items):
            return self._sequence(value)
        if isinstance(value, Entries):
            made = self.built[value] = self.later(dict)  # first, as it may hold itself
            for key, each in value.entries.items():
                self.later(operator.setitem, made, script.constant(key), each)
            return made
        assert isinstance(value, Instance), value
        made = self.built[value] = self.later(object.__new__, script.constant(value.kind))
        for name, each in value.attributes.items():
            self.later(object.__setattr__, made, script.constant(name), each)
        return made

    def _sequence(self, value: Items) -> Host:
        kind, items = value.kind, value.items
        if kind is slice:
            return self.later(slice, *items)
        if kind is list:
            made = self.built[value] = self.later(list)  # first, as it may hold itself
            self.later(list.extend, made, Items(tuple, items))
            return made
        whole = self.script.made(Action.TUPLE, list(map(self.host, items)), None)
        return (
            whole if kind is tuple else self.later(tuple.__new__, self.script.constant(kind), whole)
        )

    def _made(self, making: Making) -> Host:
        function, args, options, item = making
        callee: Host = self.script.constant(function)
        if options:
            callee = self.later(_with_options, callee, Entries(dict([*options.items()])))
        made = self.later(callee, *args)
        return made if item is None else self.script.made(Action.ITEM, (made,), None, item)

    def later(self, function: object, *args: Value) -> Host:
        """A call that is not made now, so that its result has no example."""
        callee = function if isinstance(function, Host) else self.script.constant(function)
        return self.script.made(Action.CALL, [callee, *map(self.host, args)], None)


def _with_options(function: Callable[..., object], options: dict[str, object]) -> object:
    return partial(function, **options)


def can_leave(value: Value) -> bool:
    """Whether an exit can make it, given its parts."""
    if isinstance(value, Selection):
        return value.count is not None and not value.is_a_view
    if isinstance(value, Function):
        return value.host is not None
    if isinstance(value, Items):
        return value.kind not in DICT_VIEWS.values()
    return isinstance(value, Host | Array | Subclassed | Entries | Instance | Method)


def is_immutable(kind: type) -> bool:
    """Whether it is a number, a string, a class or a dtype, and so fit to be an option."""
    return kind in _ATOMS or issubclass(kind, np.dtype) or kind is type


_SEQUENCES = tuple, list, slice
_KEYS = str, int, bool, type(None)
_ATOMS = NUMBERS | SCALARS | {str, range, type(None), type(...)}
_TESTED_IN_C = _ATOMS | {tuple, list, dict, set}
