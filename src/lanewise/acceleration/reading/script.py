"""Writes a script, and keeps what each of its slots holds in this call. See Note [Scripts]."""

from __future__ import annotations

import operator
from array import array
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from types import BuiltinMethodType
from typing import Any, NamedTuple, final

import numpy as np

from lanewise.core.errors import Error, quietly
from lanewise.native.cpython import array_code
from lanewise.native.records import ABSENT, MOST_SLOTS, Action

#: What bad arguments give. Any other exception may be a signal handler's, and must go on.
FAILURES = (
    *(Error, ArithmeticError, AssertionError, AttributeError, LookupError, MemoryError),
    *(NotImplementedError, TypeError, ValueError),
)

_COMPARED_BY_VALUE = int, str, bytes, range


class Stop(Exception):
    """The region can go no further. With a `step`, that is one which Python will have to take."""

    def __init__(
        self, reason: str, step: str = "", *, is_numpys: bool = False, is_brief: bool = False
    ) -> None:
        self.reason, self.step = reason, step
        self.is_brief = is_brief  # the very next step starts another region
        self.is_numpys = is_numpys  # the step is NumPy's, or a loop, so `strict` refuses it


@final
class Host:
    """An object that Python has whenever the script runs: a constant, or what a slot holds.

    Nothing may depend on its example unless a guard says that it is so in every call.
    """

    __slots__ = ("_kind", "script", "slot", "word")

    def __init__(self, script: Script, word: int, slot: int | None) -> None:
        self.script, self.word, self.slot = script, word, slot
        self._kind: type | None = None

    @property
    def example(self) -> Any:
        script = self.script
        return script.constants[self.word] if self.slot is None else script.examples[self.slot]

    @property
    def is_constant(self) -> bool:
        return self.slot is None

    @property
    def kind(self) -> type:
        """Its type, which is guarded from here on. So are an array's dtype and rank."""
        if self._kind is None:
            self._kind = type(self.example)
            if self._kind is np.ndarray:
                self.script.check(Action.IS_ARRAY, self, detail=array_code(self.example))
            else:
                self.script.check(Action.HAS_TYPE, self, self.script.constant(self._kind))
        return self._kind


class Step(NamedTuple):
    action: Action
    detail: int
    operands: tuple[Host, ...]


class Script:
    def __init__(self, arguments: Sequence[object]) -> None:
        self.examples = [*arguments]
        self.arguments = [Host(self, slot, slot) for slot in range(len(arguments))]
        self.constants: dict[int, object] = {}  # by address
        self.steps: list[Step] = []
        self._keys: dict[Host, Hashable] = {}  # of the constants
        self._by_key: dict[Hashable, Host] = {}
        self._made: dict[Step, Host | None] = {}
        self.none, self.absent = self.constant(None), self.constant(ABSENT)

    def constant(self, value: object, key: Hashable = None) -> Host:
        """Constants with one `key` are taken to do the same."""
        key = key or _key_of(value)
        if key not in self._by_key:
            self.constants[id(value)] = value
            self._by_key[key] = host = Host(self, id(value), None)
            self._keys[host] = key
        return self._by_key[key]

    def check(self, action: Action, subject: Host, *others: Host, detail: int = 0) -> None:
        step = Step(action, detail, (subject, *others))
        if not subject.is_constant and step not in self._made:
            self._made[step] = None
            self.steps.append(step)

    def end(self, action: Action, subject: Host) -> None:
        self.steps.append(Step(action, 0, (subject,)))

    def made(
        self, action: Action, operands: Sequence[Host], example: object, detail: int = 0
    ) -> Host:
        """A step of its own, even if another is like it."""
        slot = len(self.examples)
        self.steps.append(Step(action, detail, tuple(operands)))
        self.examples.append(example)
        return Host(self, slot, slot)

    def fetched(
        self, action: Action, operands: Sequence[Host], example: object, detail: int = 0
    ) -> Host:
        """What a step gives, which has no effect and so need be taken only once."""
        step = Step(action, detail, tuple(operands))
        if not (host := self._made.get(step)):
            host = self._made[step] = self.made(action, operands, example, detail)
        return host

    def asked(self, function: Callable[..., object], *args: Host) -> Host:
        """What a function gives that cannot fail, and whose answer may change between calls."""
        example = function(*[each.example for each in args])
        return self.fetched(Action.CALL, (self.constant(function), *args), example)

    def attribute(self, owner: Host, name: str) -> Host:
        """For one that is known to be there, and to run no code of the user's."""
        value = getattr(owner.example, name)
        return self.fetched(Action.ATTRIBUTE, (owner, self.constant(name)), value)

    def looked_up(self, mapping: Host, key: object) -> Host:
        value = dict.get(mapping.example, key, ABSENT)
        return self.fetched(Action.LOOK_UP, (mapping, self.constant(key)), value)

    def global_named(self, scope: Callable[[str], Host], name: str) -> Host:
        """`scope` gives a function's `__globals__` or its `__builtins__`."""
        for each in "__globals__", "__builtins__":
            if (names := scope(each)).kind is not dict:
                break
            if self.is_present(found := self.looked_up(names, name)):
                return found
        raise Stop(f"the name {name} is not defined")

    def member(self, kind: type, name: str) -> Host:
        """What a class or one of its bases holds, with no descriptor applied."""
        found = next((vars(x)[name] for x in kind.__mro__ if name in vars(x)), ABSENT)
        if not any(map(is_mutable, kind.__mro__)):
            return self.constant(found)
        return self.fetched(Action.MEMBER, (self.constant(kind), self.constant(name)), found)

    def call(self, function: Callable[..., object], *args: Host, is_new: bool = False) -> Host:
        """Of a function that has no effect. With `is_new`, each call gives an object of its own."""
        operands = self.constant(function), *args
        is_constant = all(x.is_constant and type(x.example) not in (list, dict) for x in args)
        if not is_new and (known := self._made.get(Step(Action.CALL, 0, operands))):
            return known
        result = _outcome(function, *[each.example for each in args])
        if result is ABSENT:
            if not is_constant:
                self.guard_identity(self.call(_fails, *operands))
            raise Stop("Python raises or warns there")
        if is_new:
            return self.made(Action.CALL, operands, result)
        return self.constant(result) if is_constant else self.fetched(Action.CALL, operands, result)

    def guard_identity(self, host: Host) -> Any:
        """The very object that it must be from here on."""
        if not host.is_constant:
            self.check(Action.IS, host, self.constant(host.example, (id(host.example),)))
            host._kind = type(host.example)
        return host.example

    def guard_value(self, host: Host) -> Any:
        """The value that it must have from here on."""
        value, kind = host.example, type(host.example)
        if host.is_constant:
            return value
        if isinstance(value, np.dtype) and _is_plain(value):  # an unpickled one is a new object
            self.check(Action.HAS_TYPE, host, self.constant(kind))
            self.holds(operator.eq, host, self.constant(plain := np.dtype(value.type)))
            self.guard_identity(self.attribute(host, "metadata"))
            self.guard_identity(self.attribute(host, "names"))
            return plain
        if kind in _COMPARED_BY_VALUE or kind in (float, complex) or isinstance(value, np.generic):
            shown = host if host.kind in _COMPARED_BY_VALUE else self.call(repr, host)
            self.holds(operator.eq, shown, self.constant(shown.example))
            return value
        return self.guard_identity(host)

    def is_present(self, host: Host) -> bool:
        """Whether a look-up found anything, as it then must in every call."""
        if host.example is ABSENT:
            self.guard_identity(host)
        else:
            self.check(Action.IS_NOT, host, self.absent)
        return host.example is not ABSENT

    def holds(self, function: Callable[..., object], *args: Host) -> bool:
        """Whether it gives True, as it then must in every call."""
        return self.guard_identity(self.call(function, *args)) is True

    def key(self) -> Hashable:
        """Scripts with equal keys do the same."""
        return tuple(
            (action, detail, *map(self.key_of, operands)) for action, detail, operands in self.steps
        )

    def key_of(self, host: Host) -> Hashable:
        return self._keys.get(host, host.slot)

    @property
    def is_full(self) -> bool:
        """Half of the slots are kept for the exit."""
        return len(self.examples) > MOST_SLOTS // 2

    def assembled(self, replaced: Mapping[Host, object]) -> tuple[object, ...]:
        """Its bytes, and the constants that they point to. Some of those are `replaced`."""
        assert len(self.examples) <= MOST_SLOTS
        steps = self._without_implied_checks()
        words = [len(self.examples), max(4, *(len(step.operands) for step in self.steps))]
        for action, detail, operands in steps:
            words += action, detail, len(operands)
            words += (id(replaced[each]) if each in replaced else each.word for each in operands)
        return array("q", words).tobytes(), *self.constants.values(), *replaced.values()

    def _without_implied_checks(self) -> list[Step]:
        """A check of an object's identity takes the place of its first check, and of all others."""
        known = {x.operands[0]: x for x in self.steps if x.action is Action.IS}
        steps = (known.get(x.operands[0], x) if x.action < Action.GIVE else x for x in self.steps)
        seen: set[Step] = set()
        kept = []
        for step in steps:
            if step.action >= Action.GIVE or step not in seen:
                seen.add(step)
                kept.append(step)
        return kept

    def forget_examples(self) -> None:
        """A script is full of cycles, and must not keep the caller's objects alive."""
        self.examples.clear()


def _is_plain(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biufc" and dtype.isnative and dtype.metadata is None and not dtype.names


def is_mutable(kind: type) -> bool:
    return not kind.__flags__ & 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def _outcome(function: Callable[..., object], *args: object) -> object:
    """ABSENT if it raises or warns."""
    try:
        result, has_warned = quietly(partial(_strictly, function, args))
    except FAILURES:
        return ABSENT
    return ABSENT if has_warned else result


def _strictly(function: Callable[..., object], args: Sequence[object]) -> object:
    with np.errstate(all="raise", under="ignore"):
        return function(*args)


def _fails(function: Callable[..., object], *args: object) -> bool:
    return _outcome(function, *args) is ABSENT


def _key_of(value: object) -> Hashable:
    """Numbers with equal keys cannot be told apart. Any other object has a key of its own."""
    kind = type(value)
    if kind is int or kind is str or kind is range:
        return kind, value
    if kind is float or kind is complex or isinstance(value, np.number):
        return id(kind), np.asarray(value).tobytes()
    if type(value) is tuple:
        return kind, *map(_key_of, value)
    if type(value) is np.ndarray and not value.dtype.hasobject:  # which a builder made of a list
        return "array", value.dtype, value.shape, value.tobytes()
    if kind is BuiltinMethodType:
        return kind, value  # they compare by their owners' identities
    return (id(value),)
