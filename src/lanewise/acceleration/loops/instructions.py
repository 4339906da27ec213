"""What each instruction does to a frame's variables and stack, apart from going elsewhere."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from math import inf
from typing import cast

from lanewise.acceleration.instructions import Do, Operation
from lanewise.acceleration.loops import calls, iterators, operators, sequences
from lanewise.acceleration.loops.calls import Inlined
from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.hosts import fixed, taken
from lanewise.acceleration.loops.values import (
    Frame,
    Items,
    Iterating,
    Marker,
    Sequence,
    State,
    Value,
    expected,
)
from lanewise.acceleration.reading.script import Host, Stop

_STEPS = {
    Do.STORE_ATTRIBUTE: "storing an attribute",
    Do.STORE_CELL: "storing a variable that a closure shares",
    Do.FUNCTION: "making a function",
    Do.SPECIAL: "a `with` block",
    Do.YIELD: "`yield`",
    Do.DELETE: "`del`",
}


class Turn:
    """One frame, as the instructions of one place change it."""

    def __init__(self, e: Emitter, state: State, outermost: Callable[[str], Host]) -> None:
        """`outermost` gives the globals and the builtins of the frame that Python has."""
        self._e, self._module, self._frame, self._outermost = e, state[0], state[-1], outermost
        frame = self._frame
        self._scope = partial(e.script.attribute, frame.function) if frame.function else outermost
        self.variables, self.stack = [*frame.variables], [*frame.stack]

    @property
    def frame(self) -> Frame:
        return self._frame._replace(variables=tuple(self.variables), stack=tuple(self.stack))

    def popped(self, count: int) -> list[Value]:
        self.need(count)
        popped = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return popped

    def need(self, depth: int) -> None:
        if depth > len(self.stack):
            raise Stop("it needs what only the interpreter holds")

    def do(self, operation: Operation, given: list[Value]) -> Inlined | None:
        e, stack, origin, (do, arg, _) = self._e, self.stack, self._frame.place, operation
        match do:
            case Do.POP:
                pass
            case Do.STORE:  # of a null, if a comprehension had saved an unbound variable
                is_null = given[0] is Marker.NULL
                self.variables[arg] = (
                    Marker.UNBOUND if is_null else operators.shared(e, given[0], origin)
                )
            case Do.STORE_GLOBAL if self._frame.flow.names.get(arg, inf) < len(self.variables):
                self.variables[self._frame.flow.names[arg]] = operators.shared(e, given[0], origin)
            case Do.SAVE:
                saved, self.variables[arg] = self.variables[arg], Marker.UNBOUND
                stack.append(Marker.NULL if saved is Marker.UNBOUND else saved)
            case Do.COPY:
                self.need(arg)
                stack[-arg] = operators.shared(e, stack[-arg], origin)
                stack.append(stack[-arg])
            case Do.SWAP:
                self.need(arg)
                stack[-1], stack[-arg] = stack[-arg], stack[-1]
            case Do.STORE_ITEM:
                operators.store_item(e, given[1], given[2], given[0], origin)
            case Do.APPEND | Do.EXTEND:
                self.need(arg)
                stack[-arg] = self._longer(stack[-arg], do, given[0])
            case Do.UNPACK if arg[1] is None:
                stack += operators.unpacked(e, given[0], arg[0])[::-1]
            case Do.CALL | Do.CALL_SPREAD:
                result = self._called(operation, given)
                if isinstance(result, Inlined):
                    return result
                stack.append(result)
            case _:
                stack.append(self._value(operation, given))
        return None

    def _longer(self, container: Value, do: Do, added: Value) -> Value:
        e, origin = self._e, self._frame.place
        if isinstance(container, Items) and do is Do.EXTEND:
            return container._replace(items=(*container.items, *expected(added, Items).items))
        if do is Do.EXTEND:
            raise Stop("it extends a list")
        whole = expected(operators.settled(e, container, origin), Sequence)
        sequences.append(e, whole, operators.shared(e, added, origin))
        return whole

    def _value(self, operation: Operation, given: list[Value]) -> Value:
        e, origin, (do, arg, _) = self._e, self._frame.place, operation
        match do:
            case Do.CONSTANT:
                return taken(e, e.script.constant(arg))
            case Do.NULL | Do.FILLER:
                return Marker.NULL
            case Do.LOAD if isinstance(self.variables[arg], Marker):
                raise Stop("a variable is unbound")
            case Do.LOAD:
                return self.variables[int(arg)]
            case Do.LOAD_CELL:
                return calls.contents_of(e, self.variables[arg])
            case Do.GLOBAL:
                return self._global(arg)
            case Do.ATTRIBUTE:
                return calls.attribute(e, given[0], arg, origin)
            case Do.OPERATE:
                return operators.operate(e, arg, given, origin)
            case Do.TEST:
                return operators.test(e, arg, given)
            case Do.BUILD if arg is not dict:
                return Items(arg, tuple(given))
            case Do.TO_TUPLE:
                return expected(given[0], Items)._replace(kind=tuple)
            case Do.ITERATE:
                return iterators.iterator_of(e, given[0])
        step = _STEPS.get(do, origin.raw[-1].name.lower().replace("_", " "))
        raise Stop("only Python can do that", step)

    def _global(self, name: str) -> Value:
        """A module's loop has those that it stores among its variables."""
        e, kept = self._e, self._module.variables
        number = self._module.flow.names.get(name, len(kept))
        if number < len(kept) and kept[number] is not Marker.DEAD:
            own, modules = self._scope("__globals__"), self._outermost("__globals__")
            if own is modules or e.script.holds(operator.is_, own, modules):
                if kept[number] is Marker.UNBOUND:
                    raise Stop("a variable is unbound")
                return kept[number]
        return taken(e, e.script.global_named(self._scope, name))

    def _called(self, operation: Operation, given: list[Value]) -> Value | Inlined:
        present: list[Value] = [each for each in given if each is not Marker.NULL]
        callee, *args = present
        if operation.do is Do.CALL_SPREAD:
            if args[1:] or isinstance(args[0], Iterating):
                raise Stop("it spreads such arguments")
            return calls.resolved(self._e, callee, expected(args[0], Items).items, {})
        names = operation.arg if operation.arg is not None else fixed(args.pop())
        count = len(args) - len(cast("tuple[str, ...]", names))
        options = dict(zip(cast("tuple[str, ...]", names), args[count:], strict=True))
        return calls.resolved(self._e, callee, tuple(args[:count]), options)
