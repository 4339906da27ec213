"""Reading and storing attributes, with a guard that no class has come to run code for them."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Callable
from types import (
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)

import numpy as np

from lanewise.acceleration.reading.context import Reading, Store
from lanewise.acceleration.reading.finalisers import may_finalise
from lanewise.acceleration.reading.indexing import view
from lanewise.acceleration.reading.numpy_calls import (
    dtype_of,
    extents_of,
    numpy_call,
    part_of,
    size_of,
)
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.steps import translating
from lanewise.acceleration.reading.subclasses import is_subclassed, plain_view
from lanewise.acceleration.reading.values import (
    NUMBERS,
    Cell,
    Instance,
    Items,
    Method,
    Super,
    Value,
)
from lanewise.native.records import ABSENT

_FIELD = type(vars(namedtuple("Named", "field"))["field"])
_GIVE_A_DICT = MemberDescriptorType, GetSetDescriptorType
_PLAIN_CLASSES = object, tuple, SimpleNamespace
#: Each object of these types never changes.
_FIXED = np.ufunc, np.finfo, np.iinfo
_VIEWS: dict[str, Callable[..., object]] = {"T": np.transpose, "mT": np.matrix_transpose}


def attribute(reading: Reading, owner: Value, name: str) -> Value:
    script, kind = reading.script, reading.kind(owner)
    if isinstance(owner, Super):
        return of_super(reading, owner.after, owner.instance, name)
    if reading.is_array(owner):
        return _of_array(reading, owner, name)
    if hasattr(np.ndarray, name) and is_subclassed(reading, owner):
        return _of_subclass(reading, owner, name)
    if (
        kind in (tuple, list, dict)
        and type(method := getattr(kind, name, None)) is MethodDescriptorType
    ):
        return Method(script.constant(method), owner, name)
    if kind is slice and name in ("start", "stop", "step"):
        return reading.items(owner)[("start", "stop", "step").index(name)]
    if isinstance(owner, Host) and kind is ModuleType:
        return _of_module(reading, script.guard_identity(owner), name)
    if isinstance(owner, Host) and (kind in _FIXED or issubclass(kind, np.dtype)):
        return script.call(
            getattr, script.constant(script.guard_value(owner)), script.constant(name)
        )
    if isinstance(owner, Host) and issubclass(kind, type):
        return _of_class(reading, owner, name)
    if isinstance(owner, Host | Instance | Items):
        return _of_instance(reading, owner, name)
    raise Stop(f"it reads an attribute of a {kind.__name__}")


def _of_array(reading: Reading, x: Value, name: str) -> Value:
    script, kind = reading.script, reading.kind(x)
    if kind in NUMBERS:
        raise Stop("it reads an attribute of a number that a kernel gives")
    if name == "shape":
        return Items(tuple, [*extents_of(reading, x)])
    if name == "ndim":
        return script.constant(x.example.ndim if isinstance(x, Host) else getattr(x, "ndim", 1))
    if name == "size":
        return size_of(reading, x)
    if name in ("dtype", "itemsize"):
        dtype = dtype_of(reading, x)
        return script.constant(dtype if name == "dtype" else dtype.itemsize)
    if name in ("real", "imag"):
        return part_of(reading, getattr(np, name), x)
    if name in _VIEWS:
        with translating(_VIEWS[name]):
            return view(reading, _VIEWS[name], (x,), {})
    method = getattr(np.ndarray, name, None)
    if type(method) is not MethodDescriptorType or not hasattr(kind, name):
        raise Stop(f"it reads the attribute {name} of an array")
    return Method(script.constant(method), x, name)


def _of_subclass(reading: Reading, x: Value, name: str) -> Value:
    if name == "T":
        return numpy_call(reading, np.transpose, (x,), {})
    if name in ("real", "imag", "mT"):
        raise Stop(f"it reads the attribute {name} of a subclass")
    found = _of_array(reading, plain_view(reading, x), name)
    return Method(found.function, x, name) if isinstance(found, Method) else found


def _of_module(reading: Reading, module: ModuleType, name: str) -> Value:
    script = reading.script
    if store := reading.stored_in(script.constant(vars(module)), name):
        return reading.stores[store]
    found = script.looked_up(script.constant(vars(module)), name)
    if found.example is ABSENT or name.startswith("__"):
        script.guard_identity(found)
        raise Stop(f"a module has no plain attribute {name}")
    if type(found.example) is float and module.__name__ in ("numpy", "math"):
        return script.constant(script.guard_identity(found), key=(id(found.example),))
    return found


def _of_class(reading: Reading, owner: Host, name: str) -> Value:
    script, meta = reading.script, owner.kind
    kind = script.guard_identity(owner)
    is_plain = (
        script.guard_identity(script.member(meta, "__getattribute__"))
        is vars(type)["__getattribute__"]
    )
    if not is_plain or _is_data_descriptor(type(script.guard_identity(script.member(meta, name)))):
        raise Stop(f"the class {kind.__name__} works out its attribute {name}")
    return bound(reading, script.member(kind, name), None, owner)


def _is_data_descriptor(kind: type) -> bool:
    return hasattr(kind, "__set__") or hasattr(kind, "__delete__")


def bound(reading: Reading, member: Host, instance: Value | None, owner: Host) -> Value:
    """What a member of the class `owner` gives, through the class or through an instance."""
    script, kind = reading.script, member.kind
    if member.example is ABSENT:
        raise Stop("an attribute is missing")
    if kind is staticmethod or kind is classmethod:
        function = script.attribute(member, "__func__")
        return function if kind is staticmethod else Method(function, owner)
    if kind is property and instance:
        return reading.call(script.attribute(member, "fget"), (instance,), {})
    if kind is FunctionType or kind is WrapperDescriptorType:
        return Method(member, instance) if instance else member
    if hasattr(kind, "__get__"):
        raise Stop(f"a {kind.__name__} works out an attribute")
    return member


def _has_plain(reading: Reading, kind: type, access: str) -> bool:
    found = reading.script.guard_identity(reading.script.member(kind, access))
    return any(found is vars(each).get(access) for each in _PLAIN_CLASSES)


def _of_instance(reading: Reading, owner: Host | Instance | Items, name: str) -> Value:
    script, kind = reading.script, owner.kind
    has_fallback = script.guard_identity(script.member(kind, "__getattr__")) is not ABSENT
    if has_fallback or not _has_plain(reading, kind, "__getattribute__"):
        raise Stop(f"a {kind.__name__} works out its attributes")
    if name == "__class__":
        return script.constant(kind)
    member = script.member(kind, name)
    if member.kind is _FIELD:
        place: int = script.guard_identity(member).__reduce__()[1][0]
        return reading.items(owner)[place]
    if member.kind is MemberDescriptorType:
        own = _own(reading, owner, name, is_slot=True)
        if own is None:
            raise Stop("an attribute is missing")
        return own
    own = None if _is_data_descriptor(member.kind) else _own(reading, owner, name, is_slot=False)
    return own or bound(reading, member, owner, script.constant(kind))


def _own(
    reading: Reading, owner: Host | Instance | Items, name: str, is_slot: bool
) -> Value | None:
    """What the instance itself holds."""
    script = reading.script
    if not isinstance(owner, Host):
        return owner.attributes.get(name) if isinstance(owner, Instance) else None
    if not (is_slot or owner.kind.__dictoffset__):
        return None
    store = _store_for(reading, owner, name, is_slot)
    if store in reading.stores:
        return reading.stores[store]
    if is_slot:
        found = script.asked(getattr, owner, script.constant(name), script.absent)
    else:
        found = script.looked_up(store.home, name)
    return found if script.is_present(found) else None


def _store_for(reading: Reading, owner: Host, name: str, is_slot: bool) -> Store:
    script = reading.script
    if not is_slot and script.member(owner.kind, "__dict__").kind not in _GIVE_A_DICT:
        raise Stop(f"a {owner.kind.__name__} works out its attributes")
    home = owner if is_slot else script.attribute(owner, "__dict__")
    return reading.stored_in(home, name) or Store(owner, name, home)


def global_named(reading: Reading, scope: Callable[[str], Host], name: str) -> Value:
    """`scope` gives a function's `__globals__` or its `__builtins__`."""
    if reading.stores and (store := reading.stored_in(scope("__globals__"), name)):
        return reading.stores[store]
    return reading.script.global_named(scope, name)


def store_global(reading: Reading, names: Host, name: str, value: Value) -> None:
    if names.kind is not dict:
        raise Stop("its globals are no plain dict")
    store = reading.stored_in(names, name) or Store(None, name, names)
    old = reading.stores.get(store) or reading.script.looked_up(names, name)
    _put_off(reading, store, old, value)


def store_attribute(
    reading: Reading, owner: Value, name: str, value: Value, is_plain: bool = False
) -> None:
    """With `is_plain`, as `object.__setattr__` does it."""
    script, kind = reading.script, reading.kind(owner)
    is_object = isinstance(owner, Host | Instance) and not issubclass(kind, ModuleType)
    if not (is_object and (is_plain or _has_plain(reading, kind, "__setattr__"))):
        raise Stop(f"it stores an attribute of a {kind.__name__}")
    member = script.member(kind, name)
    if member.kind is property:
        reading.call(script.attribute(member, "fset"), (owner, value), {})
        return
    is_slot = member.kind is MemberDescriptorType and "__slots__" in vars(
        member.example.__objclass__
    )
    if not is_slot and (_is_data_descriptor(member.kind) or not kind.__dictoffset__):
        raise Stop(f"it stores an attribute of a {kind.__name__}")
    if isinstance(owner, Instance):
        owner.attributes[name] = value
    else:
        assert isinstance(owner, Host)
        old = _own(reading, owner, name, is_slot)
        _put_off(reading, _store_for(reading, owner, name, is_slot), old, value)


def _put_off(reading: Reading, store: Store, old: Value | None, value: Value) -> None:
    if old is value:  # as after `+=`
        return
    if isinstance(old, Host) and may_finalise(old):
        raise Stop("it drops an object that has a finaliser")
    reading.stores[store] = value
    reading.memory.has_signalled |= store.owner is not None and store.owner.kind is not CellType


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def contents_of(reading: Reading, cell: Value) -> Value | None:
    """None if the cell is empty."""
    if isinstance(cell, Cell):
        return cell.contents
    assert isinstance(cell, Host)
    script = reading.script
    if stored := reading.stores.get(_store_for(reading, cell, "cell_contents", is_slot=True)):
        return stored
    if _contents(cell.example) is ABSENT:
        script.guard_identity(script.asked(_contents, cell))
        return None
    return script.attribute(cell, "cell_contents")


def store_in_cell(reading: Reading, cell: Value, value: Value) -> None:
    if isinstance(cell, Cell):
        cell.contents = value
    else:
        assert isinstance(cell, Host)
        store = _store_for(reading, cell, "cell_contents", is_slot=True)
        _put_off(reading, store, contents_of(reading, cell), value)


def of_super(reading: Reading, kind: Value, instance: Value, name: str) -> Value:
    """`super(kind, instance).name`."""
    script, own = reading.script, reading.kind(instance)
    after = script.guard_identity(kind) if isinstance(kind, Host) else None
    bases = script.guard_identity(script.attribute(script.constant(own), "__mro__"))
    if after not in bases:
        raise Stop("it calls super on a class")
    for base in bases[bases.index(after) + 1 :]:
        member = script.asked(_declared_by, script.constant(base), script.constant(name))
        if script.is_present(member):
            return bound(reading, member, instance, script.constant(own))
    raise Stop("an attribute is missing")


def _declared_by(kind: type, name: str) -> object:
    return vars(kind).get(name, ABSENT)
