"""What rewritten code calls before its instructions."""

from __future__ import annotations

import gc
import operator
import sys
import sysconfig
from collections.abc import Sequence
from functools import lru_cache, partial
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, TypeGuard

import numpy as np

from lanewise.acceleration.calls import RULES, Rule, assigned, multiplied, ours
from lanewise.acceleration.inertness import (
    ATOMS,
    SHALLOW,
    has_plain_attribute,
    is_bound_to,
    is_inert,
)
from lanewise.acceleration.recipes import Callee
from lanewise.acceleration.regions import is_same_view
from lanewise.acceleration.rewriting import Hook, rewritten
from lanewise.acceleration.run import CURRENT, DECLINED, LoopState, Run, current
from lanewise.graph.operators import ARITHMETIC, OPERATORS
from lanewise.ops.declaration import is_public
from lanewise.system.host_memory import Array
from lanewise.translation.table import TABLE, Cost

#: The bytes of a step that gains alone, and of one that gains among many.
LEAST_BYTES = {"alone": 3584 << 10, "among many": 416 << 10}

#: Callees are unknown until they run, so code is weighed by its names. That only sets a threshold.
_SLOW_NAMES = {
    name for name, x in vars(np).items() if callable(x) and x in TABLE and TABLE[x].is_slow
}
_WEIGHT_OF_A_SLOW_STEP = 4

_IDLE_TURNS = 4  # of a loop that puts nothing off, after which its plain twin takes over
_IDLE_CALLS = 64  # likewise, after which callees run as they are
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_DISPATCHER = type(np.sum)
_HASHED_BY_IDENTITY = {
    type,
    type(np.dtype),
    np.ufunc,
    _DISPATCHER,
    FunctionType,
    MethodDescriptorType,
}
#: By its sign, each operator's function.
_OPERATORS = {
    **{each.symbol: each.function for each in OPERATORS},
    **{f"{each.symbol}=": each.in_place for each in ARITHMETIC if each.in_place},
}
_WITHOUT_ASSIGNMENT = {f"{each.symbol}=": each.function for each in ARITHMETIC}


class Answer:
    """It takes the place of an operator's first operand, and gives the result that it holds."""

    __slots__ = ("result",)

    def __init__(self, result: object) -> None:
        self.result = result

    def _give(self, *_operands: object) -> object:
        return self.result

    __getitem__ = __setitem__ = _give


for _method in (*(x.method for x in OPERATORS), *(f"__i{x.name}__" for x in ARITHMETIC)):
    setattr(Answer, _method, Answer._give)


class Hooks:
    """For one function's code. The more operators that has, the less each must gain."""

    def __init__(self, operators: int, names: Sequence[str]) -> None:
        weight = operators + _WEIGHT_OF_A_SLOW_STEP * len(_SLOW_NAMES.intersection(names))
        self._least = max(LEAST_BYTES["alone"] >> max(weight - 1, 0), LEAST_BYTES["among many"])

    def operator(self, sign: str) -> Hook:
        least = self._least
        if sign in ("[]", "[]="):
            return partial(_item if sign == "[]" else _item_assigned, least)
        function, target = _OPERATORS[sign], 0 if sign in _WITHOUT_ASSIGNMENT else None

        def hook(*operands: object) -> object:
            first, last = operands[0], operands[-1]
            if type(first) in ATOMS and type(last) in ATOMS:
                return first
            run = current()
            if type(first) is not np.ndarray and type(last) is not np.ndarray:
                self.look(first, last)
                return first
            is_update = target is not None and type(first) is np.ndarray
            if sign == "@":
                result = multiplied(run, least, function, operands, {})
            elif target is not None and type(first) not in ATOMS and not is_update:
                result = run.foreign(function, "it updates something that is no array")
            elif target is None or is_update:
                result = run.step(function, operands, least, target)
            else:
                result = run.step(_WITHOUT_ASSIGNMENT[sign], operands, least)
            return first if result is DECLINED else Answer(result)

        return hook

    def sliced(self, sign: str) -> Hook:
        hook = self.operator(sign)
        return lambda x, start, stop, *value: hook(x, slice(start, stop), *value)

    def attribute(self, name: str) -> Hook:
        def hook(owner: object) -> None:
            run = current()
            if not (run.cells and has_plain_attribute(owner, name, is_stored=False)):
                run.barrier()
            elif type(owner) is not ModuleType:
                run.hold(owner)

        return hook

    def stored_attribute(self, name: str) -> Hook:
        def hook(owner: object, value: object) -> None:
            """Another thread may be watching for it, unless it changes nothing, as after `+=`."""
            run = current()
            is_plain = run.cells and has_plain_attribute(owner, name, is_stored=True)
            if not (is_plain and is_bound_to(owner, name, value)):
                run.barrier()

        return hook

    def loop(self) -> Hook:
        def is_idle(_: None) -> bool:
            run = current()
            loop = run.loops.get(is_idle) or run.loops.setdefault(is_idle, LoopState())
            run.is_in_a_loop |= loop.gains >= 0
            loop.idle_turns = loop.idle_turns + 1 if loop.gains == run.gains else 0
            loop.gains = run.gains
            if loop.idle_turns >= _IDLE_TURNS:
                run.foreign(None, "the loop's steps are too small to gain")
                return True
            run.next_turn()
            return False

        return is_idle

    def callee(self, function: Any) -> Callee:
        run, kind, known, bound = current(), type(function), function, list[object]()
        if kind is MethodDescriptorType and function.__objclass__ is np.ufunc:
            return partial(self._ufunc_method, function)
        if kind is BuiltinMethodType and type(owner := function.__self__) in (np.ndarray, list):
            known, bound = getattr(type(owner), function.__name__, None), [owner]
        if kind in _HASHED_BY_IDENTITY or kind is BuiltinMethodType:
            if rule := RULES.get(known):
                return partial(_by_rule, rule, run, self._least, known, *bound)
            if is_public(known):
                return partial(_by_rule, ours, run, self._least, known)
            if known in TABLE and TABLE[known].cost is Cost.IN_PYTHON:
                return partial(_in_python, known)
        return followed(function, run)

    def _ufunc_method(
        self, method: MethodDescriptorType, /, *args: object, **options: object
    ) -> object:
        """Python may pass the ufunc beside its method, and our rules are for bound methods."""
        if args and type(args[0]) is np.ufunc:
            return self.callee(method.__get__(args[0]))(*args[1:], **options)
        CURRENT.get().barrier()
        return method(*args, **options)

    def glance(self, value: object) -> None:
        run = current()
        if type(value) not in SHALLOW:
            run.barrier()
        else:
            run.hold(value)

    def iterating(self, iterator: object) -> None:
        run = current()
        if type(iterator) not in SHALLOW:
            run.barrier()
            run.dropped.watch(iterator)
        elif isinstance(iterator, tuple | list):
            run.hold(iterator)
        elif run.cells:
            run.hold(gc.get_referents(iterator))  # its sequence, which it drops when it ends

    def look(self, *values: object) -> None:
        run = current()
        if not all(map(is_inert, values)):
            run.barrier()

    def observing(self, _: None) -> None:
        """A finaliser that is overdue may change the variable that is about to be loaded."""
        current()

    def dropping(self, value: object) -> None:
        if type(value) is not UnboundLocalError:
            CURRENT.get().hold(value)

    def returning(self, value: object) -> None:
        run = CURRENT.get()
        if run.cells or run.dropped.kept:
            run.hold(value)
            run.hold(sys._getframe(1))

    def barrier(self, _: None) -> None:
        CURRENT.get().barrier()


def _by_rule(
    rule: Rule, run: Run, least: int, function: Callee, /, *args: object, **options: object
) -> object:
    owner = function.__objclass__ if type(function) is MethodDescriptorType else None
    if owner and not (args and type(args[0]) is owner):
        run.barrier()
    elif (result := rule(run, least, function, args, options)) is not DECLINED:
        return result
    return function(*args, **options)


def _in_python(function: Any, /, *args: object, **options: object) -> object:
    run = current()
    if all(type(x) is np.ndarray or is_inert(x) for x in (*args, *options.values())):
        return followed(function.__wrapped__, run, is_wanted=True)(*args, **options)
    run.barrier()
    return function(*args, **options)


def _is_basic(key: object) -> bool:
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            if not (
                type(item.start) in ATOMS and type(item.stop) in ATOMS and type(item.step) in ATOMS
            ):
                return False
        elif not (type(item) is int or item is None or item is ... or isinstance(item, np.integer)):
            return False
    return True


def _is_mask_of(key: object, x: Array) -> TypeGuard[Array]:
    return type(key) is np.ndarray and key.dtype == bool and key.shape == x.shape and x.ndim > 0


def _is_contained(container: object, key: object) -> bool:
    kind = type(container)
    return (kind is list or kind is tuple or kind is dict or kind is str) and is_inert(key)


def _item(least: int, x: object, key: object) -> object:
    run = current()
    if type(x) is not np.ndarray:
        if not _is_contained(x, key):
            run.barrier()
        run.hold(x)
        return x
    if _is_basic(key):
        items = key if type(key) is tuple else (key,)
        if run.cells and len(items) == x.ndim and slice not in map(type, items):  # one element
            run.before_reading(x)
        return x
    if _is_mask_of(key, x):
        result = run.selected(x, key, least)
    else:
        result = run.step(operator.getitem, (x, key), least)
    return x if result is DECLINED else Answer(result)


def _item_assigned(least: int, x: object, key: object, value: object) -> object:
    run, result = current(), DECLINED
    if type(x) is not np.ndarray:
        if not (run.cells and _holds_already(x, key, value)):
            run.barrier()  # another thread may be watching the container
    elif not run.cells and x.nbytes < least:
        if x.dtype.hasobject or not (type(value) is np.ndarray or type(value) in ATOMS):
            run.barrier()
    elif _is_basic(key):
        items = key if type(key) is tuple else (key,)
        try:
            part = x[items if any(item is ... for item in items) else (*items, ...)]
        except (IndexError, TypeError, ValueError):
            return x
        if not part.ndim:
            result = run.step(operator.setitem, (part, None, value), sys.maxsize, 0)
        elif type(value) is np.ndarray and is_same_view(part, value) and x.flags.writeable:
            # As after `x[key] += 1`.
            return Answer(None)
        else:
            result = assigned(run, least, part, ..., value)
    elif type(key) is np.ndarray and key.dtype == bool:
        if _is_mask_of(key, x) and type(value) is np.ndarray:
            result = run.merged(x, key, value)
        result = assigned(run, least, x, key, value) if result is DECLINED else result
    else:
        result = run.step(operator.setitem, (x, key, value), sys.maxsize, 0)
    return x if result is DECLINED else Answer(None)


def _holds_already(container: object, key: object, value: object) -> bool:
    """As after `container[key] += 1`, for an array."""
    if type(container) is dict and type(key) in (str, int):
        return key in container and container[key] is value
    if type(container) is list and type(key) is int:
        return abs(key) < len(container) and container[key] is value
    return False


@lru_cache(1024)
def hooked(code: CodeType, _file: str) -> CodeType | str:
    """Equal code may come from another file."""
    return rewritten(code, Hooks)


def followed(function: Callee, run: Run, is_wanted: bool = False) -> Callee:
    """The function with hooks, if it is the user's own. Any other may do anything."""
    if type(function) is MethodType and type(function.__func__) is FunctionType:
        return MethodType(followed(function.__func__, run, is_wanted), function.__self__)
    reason = "lanewise has no kernel for it"
    if type(function) is FunctionType:
        # A wrapper from `functools.wraps` has the attribute too, but does not close over its value.
        entry = getattr(function, "_accelerated", None)
        if entry and any(x is entry for x in gc.get_referents(*function.__closure__ or ())):
            return followed(entry.function, run, is_wanted=True)
        code = function.__code__
        run.followed += 1
        is_near = run.followed < _IDLE_CALLS and _is_near(function, run.package)
        new = hooked(code, code.co_filename) if is_wanted or is_near else reason
        if isinstance(new, CodeType):
            given = function.__globals__, None, function.__defaults__, function.__closure__
            copy = FunctionType(new, *given)
            copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
            return copy
        reason = new
    run.foreign(function, reason)
    return function


def package_of(function: object) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


def _is_near(function: FunctionType, package: str) -> bool:
    own, file = package_of(function), function.__code__.co_filename
    return own != "lanewise" and (own == package or not file.startswith((*_LIBRARIES, "<frozen")))
