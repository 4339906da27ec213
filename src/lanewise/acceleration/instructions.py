"""Instructions that are the same on every Python, and the idioms for writing them back.

Nothing above this file and `bytecode` names an opcode or tests a version. The machine is CPython's:
a stack, and numbered variables. Beneath a call's arguments lie two slots, which hold the callee and
a null in either order, or else the callee and its first argument.
"""

from __future__ import annotations

import dis
import inspect
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CodeType
from typing import Any, NamedTuple

from lanewise.acceleration.bytecode import (
    JUMPS,
    VERSION,
    Handler,
    Instruction,
    decoded,
    falls_through,
    stack_effect,
)
from lanewise.graph.operators import ARITHMETIC, COMPARISONS

#: From Python 3.15 on, a loop keeps a counter, which is no object, above what it iterates over.
ITERATOR_SLOTS = 2 if VERSION >= (3, 15) else 1
#: Whether an exhausted loop pops its iterator. Otherwise it pushes a slot, and its target pops.
LOOP_POPS_ITSELF = VERSION == (3, 11)


class Do(Enum):
    """What an operation does with the slots that it pops."""

    CONSTANT = auto()
    NULL = auto()
    FILLER = auto()  # a null that is no part of an ordinary call
    LOAD = auto()  # a variable as it is, even if that is a cell
    STORE = auto()
    DELETE = auto()
    SAVE = auto()  # pushes a variable, bound or not, and unbinds it
    MAKE_CELL = auto()
    LOAD_CELL = auto()
    STORE_CELL = auto()
    GLOBAL = auto()
    STORE_GLOBAL = auto()  # by a module's own code
    ATTRIBUTE = auto()
    STORE_ATTRIBUTE = auto()
    SPECIAL = auto()  # a context manager's method
    SUPER = auto()  # an attribute, from `super`, a class and an instance
    POP = auto()
    COPY = auto()  # the slot at the depth `arg`, which counts from 1
    SWAP = auto()
    OPERATE = auto()  # a function of `operator`
    TEST = auto()  # likewise, but it is no arithmetic
    STORE_ITEM = auto()
    BUILD = auto()  # a tuple, a list, a slice or a dict
    ZIP = auto()  # a dict, from values and then a tuple of their keys
    APPEND = auto()  # to the container that is then at the depth `arg`
    EXTEND = auto()
    MERGE = auto()  # as EXTEND, but a repeated key is an error
    TO_TUPLE = auto()
    UNPACK = auto()  # `arg` has the counts before a star and after it; with no star, None
    FUNCTION = auto()  # `arg` names the attributes beneath its code
    SET_FUNCTION = auto()
    CALL = auto()  # `arg` has the keywords, or is None if they are on the stack
    CALL_SPREAD = auto()
    ITERATE = auto()
    NEXT = auto()
    JUMP = auto()
    JUMP_IF = auto()  # the truth is `arg`
    JUMP_OR_POP = auto()  # likewise, but the value stays if it jumps
    YIELD = auto()
    START = auto()  # a generator is made here
    RETURN = auto()
    UNKNOWN = auto()  # `arg` has the variables that it may read


class Operation(NamedTuple):
    do: Do
    arg: Any = None  # of the type that `do` calls for
    pops: int = 0  # slots


@dataclass(eq=False)
class Place:
    """Some of CPython's instructions that nothing may come between, and what they do."""

    number: int
    raw: list[Instruction]
    operations: list[Operation]
    following: Place | None = field(default=None, repr=False)
    target: Place | None = field(default=None, repr=False)
    handler: Place | None = field(default=None, repr=False)

    @property
    def line(self) -> int | None:
        positions = self.raw[-1].positions
        return positions.lineno if positions else None

    @property
    def kept_by_handler(self) -> int:
        """The slots that stay on the stack when it raises."""
        handler = self.raw[-1].handler
        return handler.depth >> 1 if handler else 0

    @property
    def given_to_handler(self) -> int:
        """The slots that are then pushed."""
        handler = self.raw[-1].handler
        return 1 + (handler.depth & 1) if handler else 0

    @property
    def is_fixed(self) -> bool:
        """Whether nothing may come just before it."""
        return self.raw[0].name in ("END_FOR", "RESUME")

    @property
    def starts_a_turn(self) -> bool:
        """Of a `for` loop."""
        return any(each.do is Do.NEXT for each in self.operations)

    def effect(self, jump: bool) -> int:
        return sum(stack_effect(each, jump) for each in self.raw)


def variables_of(code: CodeType) -> tuple[str, ...]:
    """Their names, by number."""
    cells = (name for name in code.co_cellvars if name not in code.co_varnames)
    return *code.co_varnames, *cells, *code.co_freevars


def is_of_a_module(code: CodeType) -> bool:
    """Its names are globals, if it is run with one namespace."""
    return code.co_name == "<module>" and not code.co_flags & inspect.CO_OPTIMIZED


def parameter_count(code: CodeType) -> int:
    starred = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    return code.co_argcount + code.co_kwonlyargcount + starred.bit_count()


def places_of(code: CodeType) -> list[Place]:
    places = [Place(number, raw, []) for number, raw in enumerate(_grouped(decoded(code)))]
    starting = {place.raw[0]: place for place in places}
    for place, following in zip(places, [*places[1:], None], strict=True):
        last = place.raw[-1]
        place.operations = _operations(place.raw, code)
        place.following = following if falls_through(last) else None
        place.target = starting[last.target] if last.target else None
        place.handler = starting[last.handler.target] if last.handler else None
    return places


def first_place(places: Sequence[Place]) -> Place:
    """The one after those that set up a frame."""
    starts = [x.number for x in places if x.raw[0].name == "RETURN_GENERATOR"]
    resume = next(x for x in places[sum(starts) :] if x.raw[0].name == "RESUME")
    return places[resume.number + 1]


def delegates(code: CodeType, places: Sequence[Place]) -> bool:
    """Whether it may have an `await` or a `yield from`, whose code the interpreter reads back."""
    is_async = code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
    return bool(is_async) or any(place.raw[0].name == "SEND" for place in places)


def _grouped(instructions: Sequence[Instruction]) -> Iterator[list[Instruction]]:
    opening = {"KW_NAMES", "PRECALL", *(["END_FOR"] if VERSION >= (3, 13) else [])}
    group = []
    for each in instructions:
        group.append(each)
        if each.name not in opening:
            yield group
            group = []


def _operations(raw: Sequence[Instruction], code: CodeType) -> list[Operation]:
    if raw[-1].name == "CALL":
        names = code.co_consts[raw[0].arg] if raw[0].name == "KW_NAMES" else ()
        return [Operation(Do.CALL, names, raw[-1].arg + 2)]
    if raw[0].name == "LOAD_NAME" and is_of_a_module(code):
        return [Operation(Do.GLOBAL, raw[0].meaning)]
    if raw[0].name == "STORE_NAME" and is_of_a_module(code):
        return [Operation(Do.STORE_GLOBAL, raw[0].meaning, 1)]
    return [operation for each in raw for operation in _meaning(each)]


_BY_SIGN = {
    **{each.symbol: each.function for each in (*ARITHMETIC, *COMPARISONS)},
    **{f"{each.symbol}=": each.in_place for each in ARITHMETIC},
    "[]": operator.getitem,
}
_FUNCTION_PARTS = {1: "defaults", 2: "kwdefaults", 4: "annotations", 8: "closure", 16: "annotate"}
_POP, _NULL, _NONE = Operation(Do.POP, None, 1), Operation(Do.NULL), Operation(Do.CONSTANT)
_TRUTH, _NOT = Operation(Do.TEST, operator.truth, 1), Operation(Do.TEST, operator.not_, 1)
_IS, _SLICE = Operation(Do.TEST, operator.is_, 2), Operation(Do.BUILD, slice, 2)
_GET_ITEM, _STORE_ITEM = (
    Operation(Do.OPERATE, operator.getitem, 2),
    Operation(Do.STORE_ITEM, None, 3),
)
_TO_TUPLE, _RETURN = Operation(Do.TO_TUPLE, None, 1), Operation(Do.RETURN, None, 1)
_POSITIVE = Operation(Do.OPERATE, operator.pos, 1)

#: The opcodes whose meaning does not depend on their argument.
_CONSTANT_MEANINGS: dict[str, list[Operation]] = {
    **{name: [] for name in ("NOP", "RESUME", "NOT_TAKEN", "COPY_FREE_VARS")},
    **{name: [Operation(Do.JUMP)] for name in JUMPS},
    "POP_TOP": [_POP],
    "END_FOR": [_POP] * (2 if VERSION == (3, 12) else 1),
    "POP_ITER": [_POP] * ITERATOR_SLOTS,
    "PUSH_NULL": [_NULL],
    "TO_BOOL": [_TRUTH],
    "UNARY_NOT": [_NOT],
    "UNARY_POSITIVE": [_POSITIVE],
    "UNARY_NEGATIVE": [Operation(Do.OPERATE, operator.neg, 1)],
    "UNARY_INVERT": [Operation(Do.OPERATE, operator.invert, 1)],
    "BINARY_SUBSCR": [_GET_ITEM],
    "BINARY_SLICE": [_SLICE, _GET_ITEM],
    "STORE_SUBSCR": [_STORE_ITEM],
    "STORE_SLICE": [_SLICE, _STORE_ITEM],
    "LIST_TO_TUPLE": [_TO_TUPLE],
    "LOAD_ASSERTION_ERROR": [Operation(Do.CONSTANT, AssertionError)],
    "GET_ITER": [Operation(Do.ITERATE, None, 1), *[Operation(Do.FILLER)] * (ITERATOR_SLOTS - 1)],
    "FOR_ITER": [Operation(Do.NEXT)],
    "POP_JUMP_IF_TRUE": [Operation(Do.JUMP_IF, True, 1)],
    "POP_JUMP_IF_FALSE": [Operation(Do.JUMP_IF, False, 1)],
    "POP_JUMP_IF_NONE": [_NONE, _IS, Operation(Do.JUMP_IF, True, 1)],
    "POP_JUMP_IF_NOT_NONE": [_NONE, _IS, Operation(Do.JUMP_IF, False, 1)],
    "JUMP_IF_TRUE_OR_POP": [Operation(Do.JUMP_OR_POP, True, 1)],
    "JUMP_IF_FALSE_OR_POP": [Operation(Do.JUMP_OR_POP, False, 1)],
    "RETURN_VALUE": [_RETURN],
    "RETURN_GENERATOR": [Operation(Do.START)],
    "YIELD_VALUE": [Operation(Do.YIELD, None, 1)],
    "BEFORE_WITH": [
        *(Operation(Do.COPY, 1), Operation(Do.SPECIAL, "__exit__", 1), Operation(Do.SWAP, 2)),
        *(Operation(Do.SPECIAL, "__enter__", 1), Operation(Do.FILLER), Operation(Do.CALL, (), 2)),
    ],
}
#: Those whose argument is a variable or a depth, and the slots that each pops.
_BY_NUMBER = {
    **dict.fromkeys(("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"), (Do.LOAD, 0)),
    "LOAD_CLOSURE": (Do.LOAD, 0),
    "STORE_FAST": (Do.STORE, 1),
    "DELETE_FAST": (Do.DELETE, 0),
    "LOAD_FAST_AND_CLEAR": (Do.SAVE, 0),
    "MAKE_CELL": (Do.MAKE_CELL, 0),
    "LOAD_DEREF": (Do.LOAD_CELL, 0),
    "STORE_DEREF": (Do.STORE_CELL, 1),
    "COPY": (Do.COPY, 0),
    "SWAP": (Do.SWAP, 0),
    "LIST_APPEND": (Do.APPEND, 1),
    "MAP_ADD": (Do.APPEND, 2),
    "LIST_EXTEND": (Do.EXTEND, 1),
    "DICT_UPDATE": (Do.EXTEND, 1),
    "DICT_MERGE": (Do.MERGE, 1),
}
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_BUILT = {"BUILD_TUPLE": tuple, "BUILD_LIST": list, "BUILD_SLICE": slice}


def _meaning(step: Instruction) -> list[Operation]:
    name, arg = step.name, step.arg
    if name.startswith("POP_JUMP"):
        name = name.replace("_FORWARD", "").replace("_BACKWARD", "")
    if name in _CONSTANT_MEANINGS:
        return _CONSTANT_MEANINGS[name]
    if name in _BY_NUMBER:
        do, count = _BY_NUMBER[name]
        return [Operation(do, arg, count)]
    if name in _PAIRS:
        halves = map(Instruction, _PAIRS[name], divmod(arg, 16))
        return [operation for half in halves for operation in _meaning(half)]
    if name in _BUILT:
        return [Operation(Do.BUILD, _BUILT[name], arg)]
    if operations := _loading(step) or _operating(step) or _building(step):
        return operations
    has_variable = dis.opmap[name] in (*dis.haslocal, *dis.hasfree)
    return [Operation(Do.UNKNOWN, (arg,) if has_variable else ())]


def _loading(step: Instruction) -> list[Operation] | None:
    match step.name:
        case "LOAD_CONST" | "LOAD_SMALL_INT":
            return [Operation(Do.CONSTANT, step.meaning)]
        case "RETURN_CONST":
            return [Operation(Do.CONSTANT, step.meaning), _RETURN]
        case "LOAD_COMMON_CONSTANT":
            return [Operation(Do.CONSTANT, vars(dis)["_common_constants"][step.arg])]
        case "LOAD_SPECIAL":
            name = vars(dis)["_special_method_names"][step.arg]
            return [Operation(Do.SPECIAL, name, 1), Operation(Do.FILLER)]
        case "STORE_ATTR":
            return [Operation(Do.STORE_ATTRIBUTE, step.meaning, 2)]
        case "LOAD_GLOBAL":
            load, has_null = Operation(Do.GLOBAL, step.meaning), step.arg % 2 == 1
        case "LOAD_ATTR" | "LOAD_METHOD":
            load, has_null = Operation(Do.ATTRIBUTE, step.meaning, 1), _loads_a_method(step)
        case "LOAD_SUPER_ATTR":
            load, has_null = Operation(Do.SUPER, step.meaning, 3), _loads_a_method(step)
        case _:
            return None
    if not has_null:
        return [load]
    return [load, _NULL] if VERSION >= (3, 13) else [load, _NULL, Operation(Do.SWAP, 2)]


def _operating(step: Instruction) -> list[Operation] | None:
    match step.name:
        case "BINARY_OP":
            return [Operation(Do.OPERATE, _BY_SIGN[str(step.meaning)], 2)]
        case "COMPARE_OP":
            is_tested = VERSION >= (3, 13) and step.arg & 16
            compare = Operation(Do.OPERATE, _BY_SIGN[str(step.meaning)], 2)
            return [compare, _TRUTH] if is_tested else [compare]
        case "IS_OP":
            return [_IS, _NOT] if step.arg else [_IS]
        case "CONTAINS_OP":
            contains = [Operation(Do.SWAP, 2), Operation(Do.TEST, operator.contains, 2)]
            return [*contains, _NOT] if step.arg else contains
        case "CALL_INTRINSIC_1":
            return {5: [_POSITIVE], 6: [_TO_TUPLE]}.get(step.arg)
        case "CALL_KW":
            return [Operation(Do.CALL, None, step.arg + 3)]
        case "CALL_FUNCTION_EX":
            return [Operation(Do.CALL_SPREAD, None, 4 if VERSION >= (3, 14) else 3 + step.arg % 2)]
    return None


def _building(step: Instruction) -> list[Operation] | None:
    match step.name:
        case "BUILD_MAP":
            return [Operation(Do.BUILD, dict, 2 * step.arg)]
        case "BUILD_CONST_KEY_MAP":
            return [Operation(Do.ZIP, None, step.arg + 1)]
        case "UNPACK_SEQUENCE":
            return [Operation(Do.UNPACK, (step.arg, None), 1)]
        case "UNPACK_EX":
            return [Operation(Do.UNPACK, (step.arg & 255, step.arg >> 8), 1)]
        case "MAKE_FUNCTION":
            parts = tuple(name for bit, name in _FUNCTION_PARTS.items() if step.arg & bit)
            return [Operation(Do.FUNCTION, parts, len(parts) + 1)]
        case "SET_FUNCTION_ATTRIBUTE":
            return [Operation(Do.SET_FUNCTION, _FUNCTION_PARTS[step.arg], 2)]
    return None


def _loads_a_method(step: Instruction) -> bool:
    has_flag = VERSION >= (3, 12) and step.name in ("LOAD_ATTR", "LOAD_SUPER_ATTR")
    return step.name == "LOAD_METHOD" or (has_flag and step.arg % 2 == 1)


def _with_an_iterator(iterable: Iterable[object]) -> object:
    """For these, Python would keep a counter that no site can be given."""
    kind = type(iterable)
    return iter(iterable) if kind is list or kind is tuple or kind is range else iterable


#: What rewritten code needs, beside its sites.
CONSTANTS = {"none": None, "next": next, "tuple": tuple, "iterator": _with_an_iterator}


class Assembler:
    """Writes a new body for some code. A label is a NOP that is yet to be placed."""

    def __init__(self, code: CodeType) -> None:
        self.instructions: list[Instruction] = []
        #: The keys of the constants that it adds, with their numbers.
        self.constants: dict[Hashable, int] = {}
        self.names = [*code.co_names]
        self._own_constants = len(code.co_consts)
        self._positions: dis.Positions | None = None
        self._handler: Handler | None = None

    @staticmethod
    def label() -> Instruction:
        return Instruction("NOP")

    def beside(self, place: Place, entry: Callable[[Place], Instruction] | None) -> None:
        """What follows has that line. With `entry`, which gives the label of a place, it has that
        handler too."""
        self._positions, self._handler = place.raw[-1].positions, None
        if entry and place.handler and (handler := place.raw[-1].handler):
            self._handler = Handler(entry(place.handler), handler.depth)

    def _emit(self, name: str, arg: int = 0, target: Instruction | None = None) -> None:
        self.instructions.append(Instruction(name, arg, self._positions, self._handler, target))

    def mark(self, label: Instruction) -> None:
        self.instructions.append(label)

    def finished(self) -> list[Instruction]:
        """With each label replaced by the instruction after it."""
        real, after = list[Instruction](), dict[Instruction, Instruction]()
        for each in reversed(self.instructions):
            if each.name == "NOP" and each.positions is None:
                after[each] = real[-1]
            else:
                real.append(each)
        for each in real:
            each.target = each.target and after[each.target]
            each.handler = each.handler and Handler(after[each.handler.target], each.handler.depth)
        return real[::-1]

    def copy_of(self, place: Place, target: Instruction | None, with_plain_methods: bool) -> None:
        """A plain method is a bound one and a null, so that it is known which slot has which."""
        for each in place.raw:
            self._positions = each.positions
            if each.name == "GET_ITER" and ITERATOR_SLOTS > 1:
                self.constant("iterator")
                self.swap(2)
                self.call(1)
            if not (with_plain_methods and _loads_a_method(each)):
                self._emit(each.name, each.arg, each.target and target)
                continue
            self._emit(
                *(("LOAD_ATTR", each.arg) if VERSION == (3, 11) else (each.name, each.arg - 1))
            )
            self.null()
            if VERSION < (3, 13):
                self.swap(2)

    def constant(self, key: Hashable) -> None:
        number = self.constants.setdefault(key, self._own_constants + len(self.constants))
        self._emit("LOAD_CONST", number)

    def attribute(self, name: str) -> None:
        if name not in self.names:
            self.names.append(name)
        number = self.names.index(name)
        self._emit("LOAD_ATTR", number if VERSION == (3, 11) else number << 1)

    def load(self, variable: int) -> None:
        self._emit("LOAD_FAST", variable)

    def load_if_bound(self, variable: int, depth: int) -> None:
        """Or else the exception that says it is not. `depth` is that of the stack."""
        self._emit("LOAD_FAST" if VERSION == (3, 11) else "LOAD_FAST_CHECK", variable)
        self.instructions[-1].handler = Handler(after := self.label(), 2 * depth)
        self.mark(after)

    def store(self, variable: int) -> None:
        self._emit("STORE_FAST", variable)

    def store_global(self, name: str) -> None:
        self._emit("STORE_NAME", self.names.index(name))

    def null(self) -> None:
        self._emit("PUSH_NULL")

    def pop(self) -> None:
        self._emit("POP_TOP")

    def pop_null(self) -> None:
        """Only a call can take one."""
        self.constant("tuple")
        if VERSION >= (3, 13):
            self.swap(2)
        self.call(1)
        self.pop()

    def copy(self, depth: int) -> None:
        self._emit("COPY", depth)

    def swap(self, depth: int) -> None:
        self._emit("SWAP", depth)

    def unpack(self, count: int) -> None:
        self._emit("UNPACK_SEQUENCE", count)

    def call(self, count: int) -> None:
        """Of the callee beneath so many arguments. The first is in the place of the null."""
        if VERSION == (3, 11):
            self._emit("PRECALL", count - 1)
        self._emit("CALL", count - 1)

    def give(self) -> None:
        self._emit("RETURN_VALUE")

    def throw(self) -> None:
        self._emit("RAISE_VARARGS", 1)

    def jump(self, label: Instruction) -> None:
        self._emit("JUMP_BACKWARD_NO_INTERRUPT", target=label)

    def jump_if(self, condition: str, label: Instruction) -> None:
        """Forward, if a bool is "TRUE" or "FALSE", or if a value is "NONE" or "NOT_NONE"."""
        direction = "_FORWARD" if VERSION == (3, 11) else ""
        self._emit(f"POP_JUMP{direction}_IF_{condition}", target=label)
