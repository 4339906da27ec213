"""All that a function can reach, and the check that none of it has changed.

Note [Captures]
A graph stands for a function only while the function would do the same again. So before tracing,
we follow each name in its code to what that holds now. For

    def step(x):
        return x * config.rate + bias

the *watches* are the globals `config` and `bias`, the attribute `rate`, and the function's code.
Native code compares each with the object that it held, on every call. An array, such as `bias`, is
*lifted*: it becomes one more argument, so its values are read when the kernels run.

A path like `config.rate` shows just what is read. Once an object is passed on, any code that we
have met might read any attribute that it names, so all of those are followed. A function that
reaches anything else, such as a random generator, is *opaque*, and is traced on every call.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, EnumType
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import cast

import numpy as np

from lanewise.arrays.adapters import adapter_of
from lanewise.core.errors import Error
from lanewise.fusion import lifting
from lanewise.fusion.constants import is_constant
from lanewise.fusion.lifting import Contents, Holding, Slot
from lanewise.fusion.nesting import FLAT_TYPES
from lanewise.fusion.reads import Path, reads_of
from lanewise.fusion.traced import is_foreign
from lanewise.native import builtins
from lanewise.native.records import ABSENT, Watch
from lanewise.system.host_memory import Array

_MOST_OBJECTS = 300  # past this, looking costs more than tracing again
_COMPILED = {BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType}
_OPEN_AN_OBJECT = "format", "__class__", "__dict__"
_HAS_HIDDEN_WAYS = "__getattr__", "__del__", "__exit__"
# No step of a computation calls these special methods of an object.
_NEVER_IMPLICIT = """init new post_init init_subclass subclasshook repr str format dir setattr
    delattr reduce reduce_ex getstate setstate getnewargs copy deepcopy replace annotate_func"""
_NOT_FOLLOWED = {f"__{name}__" for name in _NEVER_IMPLICIT.split()}
_numbers = itertools.count()


class Wrapper:
    """A function that closes over one alone does just what its `function` does."""

    function: Callable[..., object]


class Captures:
    """See Note [Captures]. No array that the `fixed` roots reach can be lifted."""

    def __init__(self, roots: Sequence[object], fixed: Iterable[object] = ()) -> None:
        self.roots, self.is_opaque = tuple(roots), False
        self.number = next(_numbers)
        self.arrays: tuple[object, ...] = ()
        self.links: lifting.Links = {}
        self._watches: dict[tuple[int, object], Watch] = {}
        self._containers: list[Contents] = []
        self._names: set[str] = set()  # the attributes that are read of values passed on
        self._owners: list[tuple[object, set[str]]] = []  # each with the names followed so far
        self._inspects = self._asks_for_types = self._has_foreign = False
        self._package = ""  # of the user's function
        self._seen: dict[int, object] = {}
        self._waiting = list(roots)
        for number, root in enumerate(fixed):
            self._pass_on(self, Slot(Holding.FIXED, number), root)
        while self._waiting:
            value = self._waiting.pop()
            self._inspects |= any(value is each for each in (type, str, repr, hasattr))
            if id(value) not in self._seen and not is_constant(value):
                self._seen[id(value)] = value
                self._visit(value)
            if not self._waiting:
                self._follow_names()
            if len(self._seen) > _MOST_OBJECTS:
                self.is_opaque = True
                break
        self.is_opaque |= self._inspects_an_object()
        self.is_opaque |= not lifting.can_replace(self.arrays, self.links)
        self._reached: tuple[object, ...] = self.arrays
        if self.is_opaque:
            self.arrays = ()
        #: Gives a true value while all is as it was, and any arguments that it is shown are flat.
        self.hold = self._watcher()

    def _watcher(self) -> Callable[..., bool | None]:
        return builtins().watch((tuple(self._watches.values()), FLAT_TYPES))

    def heed(self, settings: Iterable[Callable[[], object]]) -> None:
        """Also watch what these give, as a trace has depended on it."""
        new = {(id(x), None): Watch(x, None, x()) for x in settings}
        if not new.keys() <= self._watches.keys():
            self._watches = new | self._watches
            self.hold = self._watcher()

    def would_see_through(self, args: Sequence[object]) -> bool:
        """Whether the function, on its captures as they are, could tell stand-ins from these
        arguments. It might write to an array that it reaches, before the kernels read it."""
        if self._asks_for_types or self._has_foreign:
            return True
        return any(_share_memory(x, arg) for x in self._reached for arg in args)

    def _inspects_an_object(self) -> bool:
        objects = [x for x, _ in self._owners if type(x) is not FunctionType]
        has_peers = sum(isinstance(each, SimpleNamespace) for each in objects) > 1  # for `==`
        is_inspecting = self._inspects or not self._names.isdisjoint(_OPEN_AN_OBJECT)
        return has_peers or (is_inspecting and bool(objects))

    def containers_hold(self) -> bool:
        return all(each.hold() for each in self._containers)

    def _watch(self, owner: object, name: str, value: object) -> None:
        self._watches[id(owner), name] = Watch(owner, name, value)

    def _link(self, owner: object, slot: Slot, value: object) -> None:
        self.links.setdefault(id(owner), {})[slot] = value

    def _pass_on(self, owner: object, slot: Slot, value: object) -> None:
        self._link(owner, slot, value)
        self._waiting.append(value)

    def _visit(self, value: object) -> None:
        cells = value.__closure__ or () if type(value) is FunctionType else ()
        if len(cells) == 1 and isinstance(wrapper := _contents_of(cells[0]), Wrapper):
            self._owners.append((value, set()))
            self._pass_on(value, Slot(Holding.WRAPPED, None), wrapper.function)
        elif type(value) is FunctionType:
            self._function(value)
        elif (parts := lifting.parts_of(value)) is not None:
            self._container(value, parts)
        elif _is_array(value):
            self.arrays += (value,)
        elif _has_plain_attributes(value) and not _has_a_constructor(value):
            self._object(value)
        else:
            self.is_opaque = True
            self._has_foreign |= _is_foreign(value)

    def _container(self, value: object, parts: list[object]) -> None:
        if len(parts) > _MOST_OBJECTS:
            self.is_opaque = True
            return
        if isinstance(value, list | dict | set):
            self._containers.append(contents := Contents(value))
            self._watches[id(value), None] = Watch(contents.hold, None, True)
        elif isinstance(value, tuple) and type(value) is not tuple:
            self._pass_on(value, Slot(Holding.FIXED, "class"), type(value))
        for number, part in enumerate(parts):
            self._pass_on(value, Slot(Holding.PART, number), part)

    def _object(self, value: object) -> None:
        kind = value if isinstance(value, type) else type(value)
        # A dataclass's generated comparisons read every field, but only beside another instance.
        has_a_peer = any(type(owner) is kind for owner, _ in self._owners)
        self._owners.append((value, set()))
        self.is_opaque |= kind is ModuleType and "__getattr__" in vars(value)
        for base in kind.__mro__:
            for name, member in vars(base).items():
                is_special = name.startswith("__") and name not in _NOT_FOLLOWED
                self.is_opaque |= is_special and type(member) in (staticmethod, classmethod)
                if not (is_special and type(member) is FunctionType):
                    continue
                if has_a_peer or member.__code__.co_filename != "<string>":
                    self._watch(value, "__class__", type(value))
                    self._watch(kind, name, getattr(kind, name))
                    self._pass_on(value, Slot(Holding.FIXED, (base, name)), member)

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        reads = reads_of(code, frozenset(code.co_freevars))
        self._watch(function, "__code__", code)
        self.is_opaque |= reads.is_opaque
        package = str(function.__globals__.get("__name__")).partition(".")[0]
        self._package = self._package or package
        self._names |= reads.attributes
        self._inspects |= reads.inspects
        self._owners.append((function, set()))
        for name in "__defaults__", "__kwdefaults__":
            if defaults := getattr(function, name):
                self._watch(function, name, defaults)
                self._pass_on(function, Slot(Holding.ATTRIBUTE, name), defaults)
        for path in sorted(reads.paths):  # so that lifted arrays keep their order between runs
            found = self._follow(self._variable(function, path), path.attributes)
            self.is_opaque |= path.is_compared and _is_array(found)
            self._asks_for_types |= found is type and package == self._package

    def _variable(self, function: FunctionType, path: Path) -> object:
        if path.is_global:
            slot = Slot(Holding.GLOBAL, path.name)
            value = function.__globals__.get(path.name, ABSENT)
            self.is_opaque |= type(function.__globals__) is not dict
            self._watch(function.__globals__, path.name, value)
            if value is ABSENT:
                names: dict[str, object] = getattr(function, "__builtins__")  # noqa: B009
                self._watch(names, path.name, value := names.get(path.name, ABSENT))
        else:
            number = function.__code__.co_freevars.index(path.name)
            slot, cell = Slot(Holding.CELL, number), (function.__closure__ or ())[number]
            value = _contents_of(cell)
            self._watch(cell, "cell_contents", value)
        self._link(function, slot, value)
        return value

    def _follow(self, value: object, attributes: tuple[str, ...]) -> object:
        """A list that is only appended to is a log, and what it holds cannot matter."""
        if type(value) is list and attributes == ("append",):
            return None
        if attributes and not is_constant(value) and _has_plain_attributes(value):
            found = self._attribute(value, attributes[0])
            self.is_opaque |= found is ABSENT
            return self._follow(found, attributes[1:])
        is_an_error = isinstance(value, type) and issubclass(value, Exception)
        self.is_opaque |= is_an_error and bool(attributes)
        self._names.update(attributes)
        self._waiting.append(value)
        return value

    def _follow_names(self) -> None:
        for owner, followed in self._owners:
            for name in sorted(self._names - followed):
                if _static(owner, name) is not ABSENT:
                    self._waiting.append(self._attribute(owner, name))
            followed |= self._names

    def _attribute(self, owner: object, name: str) -> object:
        """Its value. If a function works that out, it is None, and the function is followed."""
        member = _static(owner, name)
        if name in ("__class__", "__dict__"):
            self.is_opaque = True
            return None
        if isinstance(owner, Enum) and name in ("name", "value"):
            self._link(owner, Slot(Holding.FIXED, name), value := getattr(owner, name))
            return value
        if type(owner) is ModuleType:
            self._watch(vars(owner), name, member)
        elif _is_data(owner, name, member):
            self._watch(owner, name, member := getattr(owner, name, ABSENT))
        else:
            self._method(owner, name, member)
            return None
        place = Holding.FIXED if isinstance(owner, type | Enum) else Holding.ATTRIBUTE
        self._link(owner, Slot(place, name), member)
        return member

    def _method(self, owner: object, name: str, member: object) -> None:
        if type(member) is property:
            function: object = member.fget
        else:
            function = member.__func__ if type(member) is staticmethod else member
        if not isinstance(owner, type) and hasattr(owner, "__dict__"):
            self._watch(vars(owner), name, ABSENT)
        kind = owner if isinstance(owner, type) else type(owner)
        if type(function) is FunctionType:
            self._watch(owner, "__class__", type(owner))
            self._watch(kind, name, getattr(kind, name))
            self._pass_on(owner, Slot(Holding.FIXED, name), function)
            self._waiting.append(owner)
        else:  # a named tuple's fields and methods are safe, as its items are followed
            self.is_opaque |= not (issubclass(kind, tuple) and type(member) is not classmethod)


def _contents_of(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return ABSENT


def _is_array(value: object) -> bool:
    return not _is_foreign(value) and adapter_of(value) is not None


def _is_foreign(value: object) -> bool:
    try:
        return is_foreign(value)
    except Error:  # it is an array that no op takes
        return True


def _share_memory(a: object, b: object) -> bool:
    are_numpys = isinstance(a, np.ndarray) and isinstance(b, np.ndarray)
    return a is b or (are_numpys and np.may_share_memory(cast(Array, a), cast(Array, b)))


def _static(owner: object, name: str) -> object:
    if type(owner) is ModuleType or type(owner) is FunctionType:
        return vars(owner).get(name, ABSENT)
    return inspect.getattr_static(owner, name, ABSENT)


def _is_data(owner: object, name: str, member: object) -> bool:
    if isinstance(owner, EnumType) and name in owner.__members__:
        return True
    is_own = not isinstance(owner, type) and getattr(owner, "__dict__", {}).get(name) is member
    return is_own or type(member) is MemberDescriptorType or not hasattr(type(member), "__get__")


def _has_plain_attributes(value: object) -> bool:
    """Whether it is a module, a class or an object that has no state but its attributes."""
    if type(value) is ModuleType or isinstance(value, Enum | EnumType):
        return True
    if isinstance(value, type):
        usual = type(value).__module__ in ("builtins", "abc")
        return usual and _is_written_in_python(value, (object, tuple))
    kind = type(value)
    if any(hasattr(kind, name) for name in _HAS_HIDDEN_WAYS):
        return False
    is_usual = kind.__getattribute__ in (object.__getattribute__, SimpleNamespace.__getattribute__)
    return is_usual and _is_written_in_python(kind, (object, SimpleNamespace))


def _is_written_in_python(kind: type, known: tuple[type, ...]) -> bool:
    members = (x for base in kind.__mro__ if base not in known for x in vars(base).values())
    return _COMPILED.isdisjoint(map(type, members))


def _has_a_constructor(value: object) -> bool:
    """Whether it is a class whose call runs code of its own. A named tuple's only gathers."""
    if not isinstance(value, type) or isinstance(value, EnumType):
        return False
    own = [vars(base) for base in value.__mro__ if base not in (object, tuple)]
    return any(("__init__" in x or "__new__" in x) and "_fields" not in x for x in own)
