"""What a step comes to, told from its operands in about a microsecond. See Note [Cold code]."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from itertools import zip_longest
from types import BuiltinMethodType, MethodDescriptorType, MethodWrapperType
from typing import Any

import numpy as np

from lanewise.acceleration import modes, transforms
from lanewise.acceleration.holdings import ATOMS
from lanewise.acceleration.reading.calls import is_a_ufuncs_call
from lanewise.acceleration.reading.context import MOST_ITEMS
from lanewise.acceleration.reading.pacing import is_ordered
from lanewise.acceleration.reading.steps import POWERS, may_round_complex
from lanewise.acceleration.reading.subclasses import is_plain_subclass
from lanewise.graph.trees import Args, Options
from lanewise.ops.declaration import is_public
from lanewise.translation.special import is_in_the_table
from lanewise.translation.table import TABLE, Cost, Effect, NumpyCall

Callee = Callable[..., Any]

_DISPATCHER = type(np.sum)
#: By identity, as a class's own class may define how it is hashed.
_ATOMS = frozenset(map(id, (*ATOMS, type(vars(np)["_NoValue"]))))
_LISTED = frozenset(map(id, (np.ufunc, _DISPATCHER, BuiltinMethodType, MethodDescriptorType)))
_CONTAINERS = frozenset(map(id, (tuple, list, dict, set)))
_BUILT_IN: dict[object, Callee] = {abs: operator.abs, pow: operator.pow}
_OPERATORS = frozenset(x for x in vars(operator).values() if type(x) is BuiltinMethodType)
_NO_WORK = Effect.VIEW, Effect.DESCRIBE, Effect.FILL, Effect.FILL_LIKE, Effect.GENERATE
_INDEXING = operator.getitem, operator.setitem
_UNCHANGING = np.asarray, np.asanyarray


class Verdict(Enum):
    IDLE = auto()  # no array takes part
    SMALL = auto()  # a step to which NumPy gives our bits
    ROUNDED = auto()  # a mathematical function of small arrays
    ORDERED = auto()  # another step on those whose bits are our own
    LARGE = auto()
    SPECIAL = auto()  # one of NumPy's loops, in whose place a site may put ours
    OTHER = auto()  # it may lead to Python code


def unbound(callee: Any, args: Args, options: Options) -> tuple[Callee, Args, Options]:
    """The call as the table spells it."""
    kind = type(callee)
    if kind is BuiltinMethodType:
        owner = callee.__self__
        if issubclass(type(owner), np.ndarray | np.generic):
            return getattr(np.ndarray, callee.__name__, callee), (owner, *args), options
        return _BUILT_IN.get(callee, callee), args, options
    if kind is MethodWrapperType and is_a_ufuncs_call(callee):
        return callee.__self__, args, options
    if kind is partial:
        return unbound(callee.func, (*callee.args, *args), callee.keywords | options)
    return callee, args, options


def is_plain(kind: type) -> bool:
    """Whether an operand of this type brings no code of its own to one of NumPy's steps."""
    if id(kind) in _ATOMS or kind is np.ndarray or id(kind) in _CONTAINERS:
        return True
    return issubclass(kind, np.generic | np.dtype) or is_plain_subclass(kind)


def is_a_step(function: object) -> bool:
    """Whether it is NumPy's, or an operator. It has been `unbound`."""
    kind = type(function)
    if kind is np.ufunc or kind is _DISPATCHER:
        return True
    return id(kind) in _LISTED and (function in TABLE or function in _OPERATORS)


def judged(function: Callee, args: Args, options: Options) -> tuple[Verdict, int]:
    """Of a call that has been `unbound`. It gives the size of the largest array too."""
    if function is np.ndindex or function is np.apply_along_axis or type(function) is np.vectorize:
        return Verdict.SPECIAL, 0
    if not (is_a_step(function) or is_public(function)):
        return Verdict.OTHER, 0
    arrays: list[Any] = []
    is_indexed = function in _INDEXING
    if is_indexed and (id(type(args[0])) in _CONTAINERS if args else True):
        return Verdict.IDLE, 0
    for each in (*args, *options.values()) if options else args:
        kind = type(each)
        if kind is np.ndarray:
            arrays.append(each)
        elif id(kind) in _ATOMS:
            continue
        elif not is_plain(kind):
            return Verdict.OTHER, 0
        elif isinstance(each, np.ndarray | np.generic):
            arrays.append(each)
        elif isinstance(each, tuple | list) and (is_indexed or function not in _OPERATORS):
            arrays += filter(_is_an_array, each[:MOST_ITEMS])
    if not arrays and function in _OPERATORS:
        return Verdict.IDLE, 0
    size = max([each.size for each in arrays], default=0)
    if not is_in_the_table(function):
        is_large = size >= modes.LARGE or (function in transforms.KINDS and size)
        return Verdict.LARGE if is_large else Verdict.SMALL, size
    record = TABLE[function]
    if record.cost is Cost.IN_PYTHON:
        return Verdict.OTHER, size
    if not _computes(function, record, args, options, arrays):
        return Verdict.SMALL, 0
    if size >= modes.LARGE or (record.cost is Cost.ELEMENTWISE and _spreads_far(arrays, size)):
        return Verdict.LARGE, size
    return _of_small(function, record, args, options, arrays), size


def has_numpys_bits(function: Callee, args: Args, options: Options) -> bool:
    """Of a step that has been judged LARGE."""
    if function not in TABLE:
        return not is_public(function)
    arrays = [*filter(_is_an_array, args)]
    return _of_small(function, TABLE[function], args, options, arrays) is Verdict.SMALL


def _is_an_array(value: object) -> bool:
    return issubclass(type(value), np.ndarray | np.generic) and is_plain(type(value))


def _computes(
    function: Callee, record: NumpyCall, args: Args, options: Options, arrays: list[Any]
) -> bool:
    """Or is only a view, or one of the writes that NumPy is as quick over."""
    if record.effect in _NO_WORK or (function in _UNCHANGING and not (args[1:] or options)):
        return False
    if function is operator.getitem:
        return any(each.ndim for each in arrays[1:]) or type(args[-1]) is list
    if function is operator.setitem:  # as after `x[key] += 1`
        is_of_arrays = len(args) == 3 and type(args[0]) is type(args[2]) is np.ndarray
        is_stored = is_of_arrays and np.may_share_memory(arrays[0], arrays[-1])
        return not (is_stored or _is_of_an_element(args))
    is_reshaped = record.effect is Effect.VIEW_OR_COPY and not record.is_view
    return not (is_reshaped and arrays and arrays[0].flags.c_contiguous)


def _is_of_an_element(args: Args) -> bool:
    array, key = args[0], args[1] if args[1:] else None
    items = key if type(key) is tuple else (key,)
    are_ints = all(issubclass(type(each), int | np.integer) for each in items)
    return are_ints and len(items) == getattr(array, "ndim", None)


def _spreads_far(arrays: list[Any], size: int) -> bool:
    if size ** len(arrays) < modes.LARGE or all(each.ndim < 2 for each in arrays):
        return False
    axes = zip_longest(*(each.shape[::-1] for each in arrays), fillvalue=1)
    return math.prod(min(extents) and max(extents) for extents in axes) >= modes.LARGE


def _of_small(
    function: Callee, record: NumpyCall, args: Args, options: Options, arrays: list[Any]
) -> Verdict:
    if function in POWERS and len(args) == 2:
        is_square = type(args[1]) in (int, float) and args[1] == 2
        is_pythons = function is not np.power and not any(isinstance(x, np.ndarray) for x in arrays)
        if not (is_square or is_pythons):
            return Verdict.ROUNDED
    elif record.is_transcendental:
        return Verdict.ROUNDED
    is_plain_sum = record.name in ("sum", "cumsum") and options.keys() <= {"axis"} and not args[2:]
    if is_plain_sum and arrays and all(each.dtype.kind in "biu" for each in arrays):
        return Verdict.ORDERED if type(args[0]) in (tuple, list) else Verdict.SMALL
    if is_ordered(record):
        return Verdict.ORDERED
    has_complex = any(x.dtype.kind == "c" for x in arrays) or complex in map(type, args)
    return Verdict.ORDERED if has_complex and may_round_complex(function) else Verdict.SMALL
