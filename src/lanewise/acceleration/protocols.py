"""Takes the ways by which Python and NumPy reach a class's own code, so that it can be followed.

Note [Protocols]
`a + b` on two DataArrays reaches xarray's Python through a slot, and `np.exp(series)` reaches
pandas' through `__array_ufunc__`. A site does that dispatch itself, and calls a twin of the method.
Whatever it is not sure of, and whatever ends in an error, it leaves to the real dispatch.

A way of several calls is a generator. It yields each call, and native code makes it, so that no
frame of ours lies between the caller and the method.

To learn which ufunc an operator or a call comes to, and with which arguments, a *spy* takes the
operand's place, and NumPy itself hands those to its `__array_ufunc__`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Generator
from functools import partial
from types import (
    BuiltinMethodType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any, NamedTuple

import numpy as np
from numpy._core import _methods

from lanewise.acceleration.glances import Callee, is_plain, unbound
from lanewise.acceleration.reading.script import FAILURES, is_mutable
from lanewise.graph.operators import ARITHMETIC, COMPARISONS, OPERATORS, Operator
from lanewise.graph.trees import Args, Options
from lanewise.native import builtins
from lanewise.native.records import ABSENT
from lanewise.translation.table import TABLE, ufunc_method

Call = tuple[Callee, Args, Options]
Way = Generator[Call, Any, object]

_DISPATCHER = type(np.sum)
_UFUNC, _FUNCTION = "__array_ufunc__", "__array_function__"
_OPERATORS: dict[object, Operator] = {each.function: each for each in OPERATORS}
_IN_PLACE: dict[object, Operator] = {each.in_place: each for each in ARITHMETIC}
_INDEXING: dict[object, str] = {operator.getitem: "__getitem__", operator.setitem: "__setitem__"}
#: Those of ndarray's slots that do no more than call a ufunc.
_SLOTS = frozenset(
    getattr(np.ndarray, name, None)
    for each in OPERATORS
    for name in (each.method, each.reflected, f"__i{each.name}__")
    if each.name not in ("eq", "ne", "matmul", "pos")
)
#: The methods that ndarray hands on to Python.
_IN_PYTHON: dict[object, FunctionType] = {
    np.ndarray.max: vars(_methods)["_amax"],
    np.ndarray.min: vars(_methods)["_amin"],
    **{
        getattr(np.ndarray, name): vars(_methods)[f"_{name}"]
        for name in ("sum", "prod", "mean", "var", "std", "any", "all", "clip")
    },
}


def member_of(kind: type, name: str) -> Any:
    for base in kind.__mro__:
        if name in vars(base):
            return vars(base)[name]
    return ABSENT


class _UfuncCall(NamedTuple):
    ufunc: np.ufunc
    method: str
    inputs: Args
    options: Options


class _Spy(np.ndarray[Any, Any]):
    operand: object

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options:
            options["out"] = tuple(map(_revealed, options["out"]))
        named = {name: _revealed(value) for name, value in options.items()}
        return _UfuncCall(ufunc, method, tuple(map(_revealed, inputs)), named)


def _revealed(value: object) -> object:
    return value.operand if type(value) is _Spy else value


def _disguised(value: Any) -> object:
    if is_plain(type(value)):
        return value
    is_array = issubclass(type(value), np.ndarray)
    spy = np.ndarray.view(value if is_array else np.empty(0), _Spy)
    spy.operand = value
    return spy


def _operands(args: Args, options: Options) -> list[Any]:
    outs = options.get("out")
    return [*args, *options.values(), *(outs if type(outs) is tuple else ())]


def _one_kind(operands: list[Any]) -> type | None:
    """Of those that are not plain, if they have but one type."""
    kinds = [type(each) for each in operands if not is_plain(type(each))]
    return kinds[0] if kinds and all(each is kinds[0] for each in kinds) else None


def _has_a_ufunc_hook(kind: type) -> bool:
    """Python's own `__array_ufunc__`, or else the `__array_wrap__` of an array."""
    hook = member_of(kind, _UFUNC)
    return type(hook) is FunctionType or (
        issubclass(kind, np.ndarray) and hook is vars(np.ndarray)[_UFUNC]
    )


class Dispatch(NamedTuple):
    """See Note [Protocols]."""

    #: Gives a function's twin, or None if it is to run as it is.
    twin_of: Callable[[FunctionType], FunctionType | None]
    #: Gives the result of one of NumPy's steps on plain arrays, or else NotImplemented.
    attempted: Callable[[Callee, Args, Options], object]

    def substitute(self, callee: Any, args: Args, options: Options) -> Callee | None:
        """What does the same when it is called with these very arguments."""
        kind = type(callee)
        if kind is FunctionType:
            return self.twin_of(callee)
        if kind is MethodType:
            inner = self.substitute(callee.__func__, (callee.__self__, *args), options)
            return inner and MethodType(inner, callee.__self__)
        if kind is partial:
            inner = self.substitute(callee.func, (*callee.args, *args), callee.keywords | options)
            return inner and partial(inner, *callee.args, **callee.keywords)
        if kind is MethodWrapperType and issubclass(type(callee.__self__), np.ndarray):
            slot = getattr(np.ndarray, callee.__name__, None)
            is_numpys = callee.__objclass__ is np.ndarray
            return _driven(self._slot(slot, (callee.__self__, *args))) if is_numpys else None
        if kind is WrapperDescriptorType:
            return None if options else _driven(self._slot(callee, args))
        if kind in (
            BuiltinMethodType,
            MethodDescriptorType,
            MethodWrapperType,
            np.ufunc,
            _DISPATCHER,
        ):
            return self._of_compiled(callee, args, options)
        if issubclass(kind, type):
            return _driven(self._construction(callee, args, options))
        method = member_of(kind, "__call__")
        twin = self.twin_of(method) if type(method) is FunctionType else None
        return twin and MethodType(twin, callee)

    def _of_compiled(self, callee: Any, args: Args, options: Options) -> Callee | None:
        function, given, _ = unbound(callee, args, options)
        owner = getattr(function, "__self__", None)
        if function in _INDEXING and given:
            return self._of_slot(member_of(type(given[0]), _INDEXING[function]))
        if function in _OPERATORS or function in _IN_PLACE:
            return None if options else _driven(self._operation(function, given))
        if type(function) is np.ufunc or type(owner) is np.ufunc:
            return _driven(self._through_a_ufunc(function, given, options))
        if type(function) is _DISPATCHER:
            return self._of_function(function, given, options)
        if function in _IN_PYTHON and given and issubclass(type(given[0]), np.ndarray):
            twin = self.twin_of(_IN_PYTHON[function])
            return twin and (MethodType(twin, given[0]) if function is not callee else twin)
        return _driven(self._default_hook(function, given, options))

    def _of_slot(self, method: object) -> FunctionType | None:
        """pandas counts the references to an operand, and a slot holds other ones than a call."""
        if type(method) is not FunctionType or "getrefcount" in method.__code__.co_names:
            return None
        return self.twin_of(method)

    def _operation(self, function: Callee, operands: Args) -> Way | None:
        """As Python's own: the first method that does not give NotImplemented has the answer."""
        record = _OPERATORS.get(function) or _IN_PLACE[function]
        is_binary = record in ARITHMETIC or record in COMPARISONS
        if len(operands) != (2 if is_binary else 1):
            return None
        left, right = type(operands[0]), type(operands[-1])
        tries = [(member_of(left, record.method), operands)]
        reflected = member_of(right, record.reflected)
        if is_binary and (right is not left or record.mirror):
            is_overridden = record.mirror or reflected is not member_of(left, record.reflected)
            is_first = right is not left and issubclass(right, left) and is_overridden
            tries.insert(0 if is_first else 1, (reflected, operands[::-1]))
        if function in _IN_PLACE:
            tries.insert(0, (member_of(left, f"__i{record.name}__"), operands))
        tries = [each for each in tries if each[0] is not ABSENT]
        is_known = all(
            type(method) is FunctionType or _is_of_numbers(method) for method, _ in tries
        )
        return self._in_turn(function, operands, tries) if is_known else None

    def _in_turn(self, function: Callee, operands: Args, tries: list[tuple[Any, Args]]) -> Way:
        for method, given in tries:
            is_pythons = type(method) is FunctionType
            twin = self._of_slot(method) if is_pythons else _driven(self._slot(method, given))
            result = yield twin or method, given, {}
            if result is not NotImplemented or len(operands) == 1:
                return result
        if function is operator.eq or function is operator.ne:
            return (operands[0] is operands[1]) is (function is operator.eq)
        if not any(issubclass(type(each), np.ndarray | np.generic) for each in operands):
            operands = tuple(map(_namesake, operands))
        return (yield function, operands, {})

    def _slot(self, slot: Any, operands: Args) -> Way | None:
        """One of ndarray's. It gives way to no operand that takes part in ufuncs."""
        if slot not in _SLOTS or not (operands and issubclass(type(operands[0]), np.ndarray)):
            return None
        return self._through_a_ufunc(slot, operands, {})

    def _through_a_ufunc(self, function: Callee, args: Args, options: Options) -> Way | None:
        operands = _operands(args, options)
        kind = _one_kind(operands)
        if kind is None or not _has_a_ufunc_hook(kind):
            return None
        named = {
            name: tuple(map(_disguised, x)) if name == "out" and type(x) is tuple else _disguised(x)
            for name, x in options.items()
        }
        takers = _operands(args, {name: x for name, x in options.items() if name == "out"})
        if not _takes_part(function, kind, takers):
            return None
        try:
            call = function(*map(_disguised, args), **named)
        except FAILURES:
            return None
        if type(call) is not _UfuncCall:
            return None
        owner = next(x for x in _operands(call.inputs, call.options) if type(x) is kind)
        hook = member_of(kind, _UFUNC)
        if type(hook) is FunctionType:
            given = owner, call.ufunc, call.method, *call.inputs
            return self._overridden((function, args, options), (hook, given, call.options))
        return self._wrapped((function, args, options), call, owner)

    def _overridden(self, plain: Call, hooked: Call) -> Way:
        hook, args, options = hooked
        result = yield self.substitute(*hooked) or hook, args, options
        return (yield plain) if result is NotImplemented else result

    def _wrapped(self, plain: Call, call: _UfuncCall, owner: Any) -> Way:
        """NumPy computes on the subclass's elements, and gives the result to `__array_wrap__`."""
        ufunc, method, inputs, options = call
        wrap = member_of(type(owner), "__array_wrap__")
        is_current = wrap is vars(np.ndarray)["__array_wrap__"] or (
            type(wrap) is FunctionType and wrap.__code__.co_argcount == 4
        )
        priority = member_of(type(owner), "__array_priority__")
        outranks = priority is vars(np.ndarray)["__array_priority__"] or (
            type(priority) in (int, float) and priority >= 0
        )
        has_rival = any(type(x) is not type(owner) and _is_a_subclass(x) for x in inputs)
        is_simple = method == "reduce" or (method == "__call__" and not options and ufunc.nout == 1)
        is_simple &= not ufunc.signature and all(map(is_plain, map(type, options.values())))
        if not (is_current and outranks and is_simple) or has_rival or "out" in options:
            return (yield plain)
        bare = tuple(np.asarray(x) if type(x) is type(owner) else x for x in inputs)
        result = self.attempted(ufunc_method(ufunc, method), bare, options)
        if result is NotImplemented:
            return (yield plain)
        array, context = np.asarray(result), (ufunc, inputs, 0) if method == "__call__" else None
        twin = self.twin_of(wrap) if type(wrap) is FunctionType else None
        return (yield twin or wrap, (owner, array, context, not array.ndim), {})

    def _of_function(self, function: Any, args: Args, options: Options) -> Callee | None:
        """One of NumPy's whose first argument is another library's."""
        operands = _operands(args, options)
        kind = _one_kind(operands)
        has_lists = any(type(x) in (tuple, list) and _one_kind([*x]) for x in operands)
        if not (kind and args and type(args[0]) is kind and function in TABLE) or has_lists:
            return None
        hook, source = member_of(kind, _FUNCTION), function._implementation
        if hook is ABSENT or hook is vars(np.ndarray)[_FUNCTION]:
            return self.twin_of(source) if type(source) is FunctionType else None
        # Only NumPy knows whether the plain arrays count among the types.
        if type(hook) is not FunctionType or any(_is_a_plain_array(x) for x in operands):
            return None
        given = args[0], function, (kind,), args, dict(options)
        return _driven(self._overridden((function, args, options), (hook, given, {})))

    def _default_hook(
        self, function: Callee, given: tuple[Any, ...], options: Options
    ) -> Way | None:
        """A subclass hands ndarray's own hook the arrays that it has unwrapped."""
        plain = function, given, options
        if function is vars(np.ndarray)[_UFUNC] and len(given) > 3 and type(given[1]) is np.ufunc:
            step = getattr(given[1], str(given[2]), None), given[3:], options
            step = (given[1], *step[1:]) if given[2] == "__call__" else step
        elif function is vars(np.ndarray)[_FUNCTION] and len(given) == 5 and not options:
            if not (type(given[2]) is type(given[3]) is tuple and type(given[4]) is dict):
                return None
            if not all(isinstance(x, type) and issubclass(x, np.ndarray) for x in given[2]):
                return None
            step = given[1], given[3], given[4]
        else:
            return None
        return self._computed(plain, step)

    def _computed(self, plain: Call, step: tuple[Any, Args, Options]) -> Way:
        function, args, options = step
        if all(is_plain(type(each)) for each in _operands(args, options)):
            result = self.attempted(*step)
            return (yield plain) if result is NotImplemented else result
        source = getattr(function, "_implementation", None)
        twin = self.twin_of(source) if type(source) is FunctionType and function in TABLE else None
        return (yield (twin, args, options) if twin else plain)

    def _construction(self, kind: type, args: Args, options: Options) -> Way | None:
        init = member_of(kind, "__init__")
        is_usual = member_of(type(kind), "__call__") is vars(type)["__call__"]
        is_usual &= member_of(kind, "__new__") is object.__new__
        twin = self.twin_of(init) if is_usual and type(init) is FunctionType else None
        return twin and _constructed(kind, twin, args, options)


def _namesake(value: object) -> object:
    """With it, Python raises its own TypeError, and calls no method twice."""
    return type(type(value).__name__, (), {})() if is_mutable(type(value)) else value


def _constructed(kind: type, init: Callee, args: Args, options: Options) -> Way:
    made = yield object.__new__, (kind,), {}
    result = yield init, (made, *args), options
    if result is not None:
        raise TypeError(f"__init__() should return None, not '{type(result).__name__}'")
    return made


def _takes_part(function: Callee, kind: type, operands: list[Any]) -> bool:
    """Whether NumPy would hand the call to a spy, and so compute nothing."""
    owner = getattr(function, "__self__", None)
    counted = operands[:1] if type(owner) is np.ufunc else operands
    return any(type(each) is kind for each in counted)


def _is_of_numbers(slot: Any) -> bool:
    """Whether it is a slot that gives NotImplemented, where that of a sequence raises."""
    kinds = np.ndarray, np.number, np.bool_, int, float, complex
    if type(slot) is not WrapperDescriptorType:
        return False
    return slot.__objclass__ is object or issubclass(slot.__objclass__, kinds)


def _is_a_subclass(value: object) -> bool:
    return issubclass(type(value), np.ndarray) and type(value) is not np.ndarray


def _is_a_plain_array(value: object) -> bool:
    items = value if type(value) is tuple or type(value) is list else [value]
    return any(issubclass(type(x), np.ndarray) and is_plain(type(x)) for x in items)


def _driven(way: Way | None) -> Callee | None:
    return partial(builtins().drive, way) if way else None
