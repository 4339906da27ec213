"""Runs instructions on symbolic values. A helper that is inlined has a frame of its own."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import CodeType
from typing import cast

import numpy as np

from lanewise.acceleration.flow import flow_of
from lanewise.acceleration.instructions import (
    ITERATOR_SLOTS,
    LOOP_POPS_ITSELF,
    Do,
    Operation,
    Place,
)
from lanewise.acceleration.modes import Mode
from lanewise.acceleration.observing import Line
from lanewise.acceleration.reading import attributes, operators
from lanewise.acceleration.reading.arguments import Arguments
from lanewise.acceleration.reading.calls import (
    Inlined,
    bound_arguments,
    keywords,
    part_of,
    resolved,
)
from lanewise.acceleration.reading.context import Reading
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.values import (
    Args,
    Cell,
    Entries,
    ErrorState,
    Function,
    Items,
    Iteration,
    Marker,
    Method,
    Options,
    Super,
    Value,
)

_DEEPEST = 24  # frames
_MOST_PLACES = 30_000
_MOST_IDLE_PLACES = 2000  # that are read before any work is found
_MOST_STEPS = 1000
_YIELD = Operation(Do.YIELD, None, 1)
_IS_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE


class Reader(Reading):
    def __init__(self, arguments: Arguments, code: CodeType, mode: Mode) -> None:
        super().__init__(arguments, code, mode)
        self._open: list[CodeType] = []

    def call(self, callee: Value, args: Args, options: Options) -> Value:
        call = resolved(self, callee, args, options)
        if not isinstance(call, Inlined):
            return call
        code = call.function.code
        is_recursive = self._open.count(code) > 2 or len(self._open) >= _DEEPEST
        if code.co_flags & _IS_ASYNC or is_recursive or not self.may_inline:
            raise Stop("it calls a function that needs a frame of its own")
        frame = Frame(self, call.function)
        given = bound_arguments(self, call)
        frame.variables[: len(given)] = given
        if closure := code.co_freevars and part_of(self, call.function, "closure"):
            frame.variables[-len(code.co_freevars) :] = self.items(closure)
        result = self._within(frame)
        return Iteration(self._yielded_by(frame)) if frame.place else result

    def _within(self, frame: Frame) -> Value:
        line = self.line
        self._open.append(frame.function.code)
        result = frame.run()
        self._open.pop()
        self.line = line
        return result

    def _yielded_by(self, frame: Frame) -> Iterator[Value]:
        if any(
            place.operations[-1:] == [_YIELD] and _is_guarded(place) for place in frame.flow.places
        ):
            raise Stop("a generator may have to be closed")
        while True:
            frame.stack.append(self.script.none)
            value = self._within(frame)
            if not frame.place:
                return
            yield value

    def count_a_place(self) -> None:
        self.places += 1
        most = _MOST_PLACES if self.steps else _MOST_IDLE_PLACES
        if self.places > most or len(self.steps) >= _MOST_STEPS or self.script.is_full:
            raise Stop("it is long")


def _is_guarded(place: Place) -> bool:
    """Whether it is in a `try` or a `with`. Any generator may have one handler, which ends it."""
    return bool(place.handler and place.handler.following and place.handler.following.following)


class Frame:
    def __init__(self, reader: Reader, function: Function) -> None:
        self.reader, self.function, self.flow = reader, function, flow_of(function.code)
        self.variables: list[Value] = [Marker.UNBOUND] * len(self.flow.variables)
        self.stack: list[Value] = []
        self.place: Place | None = self.flow.places[0]  # None once it has returned
        self._branches = reader.branches
        self._has_looped = False

    def run(self) -> Value:
        """Until it returns or yields. The result is what it gives."""
        while True:
            place = self.place
            assert place is not None
            self.reader.line = Line(self.function.code, place.line)
            self.arrive(place)
            self.reader.count_a_place()
            self.place = place.following
            for operation in place.operations:
                if (result := self._do(operation, place)) is not None:
                    return result

    def arrive(self, place: Place) -> None:
        """A `while` is unrolled only if constants decide its turns."""
        if self._has_looped and self.reader.branches > self._branches:
            raise operators.loop_site()

    def _popped(self, count: int) -> list[Value]:
        self._need(count)
        popped = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return popped

    def _need(self, depth: int) -> None:
        if depth > len(self.stack):
            raise Stop("it needs what only the interpreter holds")

    def load(self, variable: int) -> Value:
        if self.variables[variable] is Marker.UNBOUND:
            raise Stop("a variable is unbound")
        return self.variables[variable]

    def store(self, variable: int, value: Value) -> None:
        self.variables[variable] = value

    def _do(self, operation: Operation, place: Place) -> Value | None:
        """Gives a value if the frame is to be left."""
        do, arg, count = operation
        given = self._popped(count)
        match do:
            case Do.RETURN | Do.YIELD:
                return given[0]
            case Do.START:
                return self.reader.script.none
            case Do.JUMP | Do.JUMP_IF | Do.JUMP_OR_POP:
                if do is Do.JUMP or self.reader.truth(given[0]) is arg:
                    self.stack += given if do is Do.JUMP_OR_POP else []
                    self._jump(place)
            case Do.NEXT:
                self._turn(place)
            case Do.COPY | Do.SWAP:
                self._need(arg)
                if do is Do.COPY:
                    self.stack.append(self.stack[-arg])
                else:
                    self.stack[-1], self.stack[-arg] = self.stack[-arg], self.stack[-1]
            case Do.APPEND | Do.EXTEND | Do.MERGE:
                self._need(arg)
                self._add_to(self.stack[-arg], do, given)
            case Do.UNPACK:
                self.stack += operators.unpacked(self.reader, given[0], *arg)[::-1]
            case _:
                if not self._stored(operation, given):
                    self.stack.append(self._value(operation, given))
        return None

    def _jump(self, place: Place) -> None:
        self.place = target = cast(Place, place.target)
        self._has_looped |= target.number <= place.number and not target.starts_a_turn

    def _turn(self, place: Place) -> None:
        iteration = self.stack[-ITERATOR_SLOTS] if len(self.stack) >= ITERATOR_SLOTS else None
        if not isinstance(iteration, Iteration):
            raise operators.loop_site()
        value = next(self.reader.turned(iteration), None)
        if value is None:
            self.place = place.target
        if value is None and LOOP_POPS_ITSELF:
            self.stack.pop()
        else:
            self.stack.append(value or Marker.NULL)

    def _add_to(self, container: Value, do: Do, given: list[Value]) -> None:
        reader = self.reader
        if isinstance(container, Items):
            container.items += given if do is Do.APPEND else operators.all_of(reader, given[0])
        elif isinstance(container, Entries):
            if do is Do.EXTEND and not isinstance(given[0], Entries):
                raise Stop("it copies a dict that Python has")
            added = (
                {reader.key(given[0]): given[1]} if do is Do.APPEND else reader.entries(given[0])
            )
            if do is Do.MERGE and not container.entries.keys().isdisjoint(added):
                raise Stop("a keyword is given twice")
            reader.changed(container).update(added)
        else:
            raise Stop("it adds to a container that Python has")

    def _stored(self, operation: Operation, given: list[Value]) -> bool:
        """False if it is an operation that gives a value."""
        reader, (do, arg, _) = self.reader, operation
        match do:
            case Do.POP:
                pass
            case Do.STORE:
                self.store(arg, given[0])
            case Do.DELETE:
                self.load(arg)
                self.store(arg, Marker.UNBOUND)
            case Do.MAKE_CELL:
                old = self.variables[arg]
                self.variables[arg] = Cell(None if old is Marker.UNBOUND else old)
            case Do.STORE_CELL:
                attributes.store_in_cell(reader, self.variables[arg], given[0])
            case Do.STORE_GLOBAL:
                attributes.store_global(reader, self.function.names("__globals__"), arg, given[0])
            case Do.STORE_ATTRIBUTE:
                attributes.store_attribute(reader, given[1], arg, given[0])
            case Do.STORE_ITEM:
                operators.store_item(reader, given[1], given[2], given[0])
            case _:
                return False
        return True

    def _value(self, operation: Operation, given: list[Value]) -> Value:
        reader, (do, arg, _) = self.reader, operation
        match do:
            case Do.CONSTANT:
                return reader.script.constant(arg)
            case Do.NULL | Do.FILLER:
                return Marker.NULL
            case Do.LOAD:
                return self.load(arg)
            case Do.SAVE:
                saved: Value = self.variables[arg]
                self.variables[arg] = Marker.UNBOUND
                return saved
            case Do.LOAD_CELL:
                return self._contents(arg)
            case Do.GLOBAL:
                return attributes.global_named(reader, self.function.names, arg)
            case Do.ATTRIBUTE:
                return attributes.attribute(reader, given[0], arg)
            case Do.SPECIAL if isinstance(given[0], ErrorState):
                return Method(reader.script.constant(getattr(np.errstate, arg)), given[0])
            case Do.SUPER if reader.known(given[0]) is super:
                return attributes.of_super(reader, given[1], given[2], arg)
            case Do.OPERATE:
                return operators.operate(reader, arg, tuple(given))
            case Do.TEST:
                return operators.test(reader, arg, tuple(given))
            case Do.ITERATE:
                return operators.iteration_of(reader, given[0])
            case Do.CALL | Do.CALL_SPREAD:
                return self._called(operation, given)
        return self._built(operation, given)

    def _built(self, operation: Operation, given: list[Value]) -> Value:
        reader, (do, arg, _) = self.reader, operation
        match do:
            case Do.BUILD if arg is dict:
                return Entries(dict(zip(map(reader.key, given[::2]), given[1::2], strict=True)))
            case Do.BUILD:
                return Items(arg, [*given, reader.script.none][:3] if arg is slice else given)
            case Do.ZIP:
                keys = map(reader.key, reader.items(given[-1]))
                return Entries(dict(zip(keys, given[:-1], strict=True)))
            case Do.TO_TUPLE:
                return Items(tuple, [*reader.items(given[0])])
            case Do.FUNCTION if isinstance(given[-1], Host):
                parts = dict(zip(arg, given, strict=False))
                return Function(reader.script.guard_identity(given[-1]), self.function.names, parts)
            case Do.SET_FUNCTION if isinstance(given[1], Function):
                given[1].parts[arg] = given[0]
                return given[1]
        raise Stop("it has an instruction that only Python runs")

    def _contents(self, variable: int) -> Value:
        contents = attributes.contents_of(self.reader, self.variables[variable])
        if contents is None:
            raise Stop("a variable is unbound")
        return contents

    def _called(self, operation: Operation, given: list[Value]) -> Value:
        reader = self.reader
        callee, *args = (each for each in given if each is not Marker.NULL)
        if operation.do is Do.CALL_SPREAD:
            options = keywords(reader, args[1]) if args[1:] else {}
            return reader.call(callee, tuple(operators.all_of(reader, args[0])), options)
        given_names = operation.arg if operation.arg is not None else reader.known(args.pop())
        names = cast("tuple[str, ...]", given_names)
        count = len(args) - len(names)
        if isinstance(callee, Host) and callee.example is super and not args:
            reader.script.guard_identity(callee)
            return self._super()
        return reader.call(callee, tuple(args[:count]), dict(zip(names, args[count:], strict=True)))

    def _super(self) -> Value:
        """With no arguments, it finds them in the frame."""
        code, names = self.function.code, self.flow.variables
        if not (code.co_argcount and "__class__" in code.co_freevars):
            raise Stop("it calls super outside a method")
        instance = self._contents(0) if names[0] in code.co_cellvars else self.load(0)
        return Super(self._contents(names.index("__class__")), instance)
