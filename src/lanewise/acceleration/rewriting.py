"""A function's code, with a hook before each instruction that could reach an array's contents.

A hook is given copies of the instruction's operands, and its result takes the place of the first.
The instruction itself still runs, so calls, warnings and tracebacks keep their frames.

Each loop also has a plain twin, which takes over once the loop has shown itself too small to gain.
"""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from types import CodeType
from typing import NamedTuple, Protocol

from lanewise.acceleration.bytecode import (
    JUMPS,
    VERSION,
    Handler,
    Instruction,
    decoded,
    encoded,
    falls_through,
    locals_dropped,
    stack_depths,
    stack_effect,
    why_unknown,
)

Hook = Callable[..., object]

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MOST_INSTRUCTIONS = 5000
_ROOM_FOR_A_HOOK = 6

# These run no code of the user's, and read no array. Any that is not named here gets a barrier.
_HARMLESS_FAMILIES = "LOAD_FAST", "STORE_FAST", "JUMP_FORWARD", "JUMP_BACKWARD"
_HARMLESS_NAMES = """NOP RESUME NOT_TAKEN LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT
LOAD_CLOSURE DELETE_FAST MAKE_CELL COPY_FREE_VARS POP_TOP
PUSH_NULL COPY SWAP IS_OP BUILD_TUPLE BUILD_LIST BUILD_SLICE BUILD_STRING BUILD_CONST_KEY_MAP
LIST_APPEND LIST_TO_TUPLE MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE END_FOR POP_ITER"""
_HARMLESS = frozenset(_HARMLESS_NAMES.split())
#: They look at the top of the stack alone, and not at what a container there holds.
_GLANCES = "TO_BOOL UNARY_NOT GET_ITER UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND DICT_MERGE"
_CALLS = "CALL", "CALL_KW", "CALL_FUNCTION_EX"
_SIGNS = {"BINARY_SUBSCR": "[]", "UNARY_NEGATIVE": "-x", "UNARY_INVERT": "~x"}
#: From Python 3.15 on, a loop keeps a counter, which is no object, above what it iterates over.
_ITERATOR = 2 if VERSION >= (3, 15) else 1
_CHECKED_LOAD = "LOAD_FAST" if VERSION == (3, 11) else "LOAD_FAST_CHECK"
_COMPARES_TO_BOOL = 16 if VERSION >= (3, 13) else 0


class HookMaker(Protocol):
    def operator(self, sign: str) -> Hook: ...
    def sliced(self, sign: str) -> Hook: ...
    def attribute(self, name: str) -> Hook: ...
    def stored_attribute(self, name: str) -> Hook: ...
    def loop(self) -> Hook: ...
    def callee(self, function: Hook) -> Hook: ...
    def glance(self, value: object) -> None: ...
    def iterating(self, iterator: object) -> None: ...
    def look(self, *values: object) -> None: ...
    def observing(self, _: None) -> None: ...
    def dropping(self, value: object) -> None: ...
    def returning(self, value: object) -> None: ...
    def barrier(self, _: None) -> None: ...


class _HookCall(NamedTuple):
    """Of a hook. Places on the stack count from 1 at the top."""

    hook: Hook
    operands: tuple[int, ...] = ()
    replaces: bool = False


def rewritten(
    code: CodeType, hooks_for: Callable[[int, tuple[str, ...]], HookMaker]
) -> CodeType | str:
    """Or why it must run as it is. `hooks_for` is told the count of operators, and the names."""
    if reason := why_unknown():
        return reason
    if code.co_flags & _SUSPENDS:
        return "it is a generator or a coroutine"
    if len(old := decoded(code)) > _MOST_INSTRUCTIONS:
        return f"it has over {_MOST_INSTRUCTIONS:,} instructions"
    operators = sum(x.name in ("BINARY_OP", "COMPARE_OP") and x.meaning != "[]" for x in old)
    return _Rewriter(code, old, hooks_for(operators, code.co_names)).code()


class _Rewriter:
    def __init__(self, code: CodeType, old: list[Instruction], hooks: HookMaker) -> None:
        self._code, self._old, self._hooks = code, old, hooks
        self._constants = [*code.co_consts, None]
        self._with_null = _calls_above_a_null(old) if VERSION < (3, 13) else None
        self._depths = stack_depths(old)
        self._may_drop = self._depths.keys() - _first_stores(old, code)
        self._rescues: dict[Instruction, Handler] = {}

    def code(self) -> CodeType:
        old = self._old
        numbers = {each: number for number, each in enumerate(old)}
        loops = {
            x.target: numbers[x] + 1
            for x in old
            if x.target
            and numbers[x.target] <= numbers[x]
            and x.name != "JUMP_BACKWARD_NO_INTERRUPT"
        }
        twins = {
            head: {x: x.copy() for x in old[numbers[head] : end]} for head, end in loops.items()
        }
        hooked = {each: self._with_hooks(number) for number, each in enumerate(old)}
        for head, twin in twins.items():
            hooked[head][:0] = self._choosing(head, hooked[head][0], twin[head])

        body = [x for each in old for x in hooked[each]]
        _relink(body, hooked, {})
        for load, handler in self._rescues.items():
            load.handler = handler
        # The twins come first, as a loop's way out must be a jump forward.
        start = next(number for number, each in enumerate(old) if each.name == "RESUME") + 1
        plain = [Instruction("JUMP_FORWARD", target=body[start])]
        for head, twin in twins.items():
            own = list(twin.values())
            if own[-1].name not in JUMPS:
                own.append(own[-1].beside("JUMP_FORWARD", target=old[loops[head]]))
            _relink(own, hooked, twin)
            plain += own
        room = self._code.co_stacksize + _ROOM_FOR_A_HOOK
        like = self._code.replace(co_consts=tuple(self._constants), co_stacksize=room)
        return encoded([*body[:start], *plain, *body[start:]], like)

    def _with_hooks(self, number: int) -> list[Instruction]:
        step, added = self._old[number], list[Instruction]()
        for call in _hooks_before(self._old, number, self._hooks, self._with_null):
            added += self._calling(step, call)
            if call.replaces:
                added.append(step.beside("SWAP", call.operands[0] + 1))
            added.append(step.beside("POP_TOP"))
        if step in self._may_drop:
            for variable in locals_dropped(step):
                added += self._dropping(step, variable)
        return [*added, *_with_plain_methods(step)]

    def _calling(self, step: Instruction, call: _HookCall) -> list[Instruction]:
        """The hook's first argument takes the place of a method's `self`."""
        loads = [("COPY", place + 1 + done) for done, place in enumerate(call.operands)]
        loads = loads or [("LOAD_CONST", len(self._code.co_consts))]  # which is None
        calls = ["PRECALL", "CALL"] if VERSION == (3, 11) else ["CALL"]
        self._constants.append(call.hook)
        return [
            step.beside("LOAD_CONST", len(self._constants) - 1),
            *(step.beside(name, arg) for name, arg in loads),
            *(step.beside(name, len(loads) - 1) for name in calls),
        ]

    def _dropping(self, step: Instruction, variable: int) -> list[Instruction]:
        """The hook gets the variable's value or, if it has none, the exception that says so."""
        hook, _, *call = self._calling(step, _HookCall(self._hooks.dropping))
        load = step.beside(_CHECKED_LOAD, variable)
        self._rescues[load] = Handler(call[0], 2 * (self._depths[step] + 1))
        return [hook, load, *call, step.beside("POP_TOP")]

    def _choosing(
        self, head: Instruction, hooked: Instruction, twin: Instruction
    ) -> list[Instruction]:
        """At the start of each turn, between the loop with hooks and its plain twin."""
        branch = "POP_JUMP_FORWARD_IF_FALSE" if VERSION == (3, 11) else "POP_JUMP_IF_FALSE"
        return [
            *self._calling(head, _HookCall(self._hooks.loop())),
            head.beside(branch, target=hooked),
            head.beside("JUMP_BACKWARD", target=twin),
        ]


def _relink(
    instructions: list[Instruction],
    hooked: dict[Instruction, list[Instruction]],
    nearer: dict[Instruction, Instruction],
) -> None:
    """Aim jumps and handlers at the new code: at the `nearer` copy if there is one."""
    for each in instructions:
        if each.target in hooked:
            each.target = nearer.get(each.target) or hooked[each.target][0]
        if each.handler:
            target = nearer.get(each.handler.target) or hooked[each.handler.target][0]
            each.handler = each.handler._replace(target=target)


def _first_stores(instructions: list[Instruction], code: CodeType) -> set[Instruction]:
    """Those that run at most once, and are all that ever binds their variables."""
    stores = Counter(variable for each in instructions for variable in locals_dropped(each))
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    stores.update(range(code.co_argcount + code.co_kwonlyargcount + starred))
    numbers = {each: number for number, each in enumerate(instructions)}
    heads = [numbers[x.target] for x in instructions if x.target and "BACKWARD" in x.name]
    once = instructions[: min(heads, default=len(instructions))]
    return {x for x in once if all(stores[variable] == 1 for variable in locals_dropped(x))}


def _hooks_before(
    code: list[Instruction], number: int, hooks: HookMaker, with_null: set[Instruction] | None
) -> list[_HookCall]:
    step = code[number]
    name, sign = step.name, _SIGNS.get(step.name, step.meaning)
    if name in ("KW_NAMES", "PRECALL", *_CALLS):  # nothing may come between those of one call
        if code[number - 1].name in ("KW_NAMES", "PRECALL"):
            return []
        call = next(each for each in code[number : number + 3] if each.name in _CALLS)
        if with_null is not None and call not in with_null:
            return [_HookCall(hooks.barrier)]
        given = call.arg + 1 if call.name == "CALL_KW" else call.arg
        if call.name == "CALL_FUNCTION_EX":
            given = 2 if VERSION >= (3, 14) else 1 + call.arg % 2
        callee = _HookCall(hooks.callee, (given + (2 if with_null is None else 1),), True)
        if call.name == "CALL_FUNCTION_EX":
            return [_HookCall(hooks.glance, (given,)), callee]
        return [callee]
    if name in _HARMLESS or name.startswith(_HARMLESS_FAMILIES) or name.endswith("_NONE"):
        return []
    if name in ("LOAD_GLOBAL", "LOAD_DEREF"):
        return [_HookCall(hooks.observing)]
    if name in ("RETURN_VALUE", "RETURN_CONST"):
        return [_HookCall(hooks.returning, (1,) if name == "RETURN_VALUE" else ())]
    if name in _GLANCES.split() or "JUMP_" in name:
        return [_HookCall(hooks.glance, (1,))]
    if name == "FOR_ITER":
        return [_HookCall(hooks.iterating, (_ITERATOR,))]
    if name == "CONTAINS_OP" or (name == "COMPARE_OP" and step.arg & _COMPARES_TO_BOOL):
        return [_HookCall(hooks.look, (2, 1))]
    if name in ("BINARY_OP", "COMPARE_OP", "BINARY_SUBSCR"):
        return [_HookCall(hooks.operator(sign), (2, 1), True)]
    if name in ("UNARY_NEGATIVE", "UNARY_INVERT"):
        return [_HookCall(hooks.operator(sign), (1,), True)]
    if name == "STORE_SUBSCR":
        return [_HookCall(hooks.operator("[]="), (2, 1, 3), True)]
    if name == "BINARY_SLICE":
        return [_HookCall(hooks.sliced("[]"), (3, 2, 1), True)]
    if name == "STORE_SLICE":
        return [_HookCall(hooks.sliced("[]="), (3, 2, 1, 4), True)]
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        return [_HookCall(hooks.attribute(step.meaning), (1,))]
    if name == "STORE_ATTR":
        return [_HookCall(hooks.stored_attribute(step.meaning), (1, 2))]
    if (name, step.arg) in (("BUILD_MAP", 0), ("CALL_INTRINSIC_1", 6)):  # the latter makes a tuple
        return []
    return [_HookCall(hooks.barrier)]


def _loads_a_method(step: Instruction) -> bool:
    has_flag = VERSION == (3, 12) and step.name in ("LOAD_ATTR", "LOAD_SUPER_ATTR")
    return step.name == "LOAD_METHOD" or (has_flag and step.arg % 2 == 1)


def _with_plain_methods(step: Instruction) -> list[Instruction]:
    """Before 3.13, where a callee lies would depend on whether it turned out to be a method."""
    if not _loads_a_method(step):
        return [step.copy()]
    name, arg = ("LOAD_ATTR", step.arg) if VERSION == (3, 11) else (step.name, step.arg - 1)
    return [step.beside(n, a) for n, a in ((name, arg), ("PUSH_NULL", 0), ("SWAP", 2))]


def _calls_above_a_null(code: list[Instruction]) -> set[Instruction]:
    """Before 3.13, the ordinary calls. Those that only an exception leads to are left out."""
    found, seen, following = set(), set(), dict(pairwise(code))
    waiting = [(code[0], 0, frozenset[int]())]
    while waiting:
        step, depth, nulls = waiting.pop()
        if step in seen:
            continue
        seen.add(step)
        after = depth + stack_effect(step, jump=False)
        if step.name == "PUSH_NULL" or (step.name == "LOAD_GLOBAL" and step.arg % 2):
            nulls |= {depth}
        elif _loads_a_method(step):
            nulls |= {after - 2}
        elif step.name in _CALLS and after - 1 in nulls:
            found.add(step)
            nulls -= {after - 1}
        if step.target:
            waiting.append((step.target, depth + stack_effect(step, jump=True), nulls))
        if falls_through(step):
            waiting.append((following[step], after, nulls))
    return found
