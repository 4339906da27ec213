"""The ways out of a compiled loop, and the commands that each gives to the rewritten code.

Note [Resumption]
An exit may come in the middle of an inlined helper, which has no frame. Python then makes the call
after all, but of a copy of the helper whose code starts by taking an exit's commands. Those come as
its first argument. So it has a real frame, with the right lines, and does nothing twice.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from functools import cached_property
from types import CodeType, FunctionType
from typing import NamedTuple, TypeAlias

from lanewise.acceleration.flow import Flow, Holds, Loop, members
from lanewise.acceleration.instructions import Do
from lanewise.acceleration.loops import iterators
from lanewise.acceleration.loops.emitter import TICKS, Emitter
from lanewise.acceleration.loops.records import Arrays, Record
from lanewise.acceleration.loops.recursion import DEEPEST, RECORD_BYTES, Recursion
from lanewise.acceleration.loops.values import Frame, Marker, State, null
from lanewise.acceleration.loops.walker import Exit, pruned
from lanewise.acceleration.rewriting import Command, Layout, Past, Path
from lanewise.core.dtypes import INT64
from lanewise.jit.values import POINTER

Commands: TypeAlias = "tuple[Path, object, Commands] | None"
Call = tuple[FunctionType, Commands]  # what resumes a helper, and the commands that it takes
#: From a helper's flow: its layout, and its code that starts from an exit.
Resume = Callable[[Flow], tuple[Layout, CodeType]]

#: What leaving and entering again cost, in ticks: in all, and for each array and frame.
_COST, _COST_OF_A_PART = 700, 1000


class _Landing:
    """One frame's commands, but for the call that it may be making."""

    def __init__(
        self, record: Record, frame: Frame, layout: Layout, loop: Loop | None, is_calling: bool
    ) -> None:
        flow, place, paths = frame.flow, frame.place, layout.paths
        state, self.frame, self._record = flow.states[place], frame, record
        self.depth = record.number(frame.depth)
        self.function = record.maker(frame.function) if frame.function else None
        stored = (loop.stored if loop else (1 << flow.code.co_nlocals) - 1) & state.maybe_bound
        stored |= sum(1 << flow.names[name] for name in (loop.names if loop else ()))
        self._variables = [
            (paths[at], record.maker(frame.variables[at]))
            for at in members(stored)
            if frame.variables[at] is not Marker.UNBOUND
        ]
        stack = frame.stack[:-1] if is_calling else frame.stack
        self._pushes = [
            (paths[Command.PUSH_NULL if each is Marker.NULL else Command.PUSH], record.maker(each))
            for each in stack
        ]
        self._paths, self._callee = paths, layout.callee_at(place) if is_calling else 0
        is_past = is_calling or place in flow.loops
        self._end: Commands = paths[Past(place) if is_past else place], None, None
        self._raising = paths[layout.raising_at(place)]
        self._names = record.maker(frame.stack[-1]) if is_calling else None

    def commands(
        self, words: bytes, arrays: Arrays, call: Call | None, error: BaseException | None
    ) -> Commands:
        """The innermost frame makes no call, and may have an error to raise."""
        rest = self._calling(words, arrays, *call) if call else self._end
        if error is not None and not call:
            rest = self._raising, error, None
        for path, make in (*self._pushes[::-1], *self._variables):
            rest = path, make(words, arrays), rest
        return rest

    def _calling(self, words: bytes, arrays: Arrays, callee: object, argument: object) -> Commands:
        (call,), rest = self.frame.place.operations, self._end
        slots = self.frame.flow.states[self.frame.place].stack
        for depth in range(1, call.pops + 1):
            value = callee if depth == self._callee else argument if call.do is Do.CALL else ()
            if depth == 1 and call.do is Do.CALL and call.arg is None and self._names:
                value = self._names(words, arrays)
            is_null = slots[-depth].holds is Holds.NULL
            rest = self._paths[Command.PUSH_NULL if is_null else Command.PUSH], value, rest
        return rest


class _Frames(NamedTuple):
    record: Record
    landings: list[_Landing]


class WayOut:
    """One exit, as Python takes it."""

    def __init__(self, home: Exits, way: Exit, record: Record, state: State) -> None:
        self._home, self._record, self._state = home, record, state
        self.line, self.stop, self.is_certain = way.line, way.stop, way.is_certain
        self.cost = _COST + _COST_OF_A_PART * (len(record.made_views) + 2 * (len(state) - 1))

    @cached_property
    def _frames(self) -> _Frames:
        return self._home.frames_of(self._record, self._state, is_last=True)

    def commands(self, words: bytes, error: BaseException | None) -> Commands:
        arrays, (record, landings) = Arrays(), self._frames
        arrays.records.append((record, words))
        if len(landings) == 1:
            return landings[0].commands(words, arrays, None, error)
        call = None
        outermost, *helpers = self._home.expanded([(each, words) for each in landings], arrays)
        for landing, own in reversed(helpers):
            assert landing.function is not None
            commands, function = (
                landing.commands(own, arrays, call, error),
                landing.function(own, arrays),
            )
            _, code = self._home.resume(landing.frame.flow)
            defaults = (commands,) * code.co_argcount
            resumer = FunctionType(code, function.__globals__, None, defaults, function.__closure__)
            resumer.__kwdefaults__ = function.__kwdefaults__
            call = resumer, commands
        return outermost[0].commands(words, arrays, call, error)


class Exits:
    def __init__(self, layout: Layout, loop: Loop, recursion: Recursion, resume: Resume) -> None:
        self.layout, self.loop, self.resume, self._kinds = layout, loop, resume, recursion.kinds
        self.ways: list[WayOut] = []
        self._waiting: dict[int, _Frames] = {}

    def emit(self, e: Emitter, exits: list[Exit], recursion: Recursion) -> None:
        """Each exit writes its record, and they share the call that hands it to Python."""
        records = [Record(e, self._kept(each.state)) for each in exits]
        size = max((each.nbytes for each in records), default=0)
        words, end = e.stack(size + (DEEPEST * RECORD_BYTES if recursion.kinds else 8)), e.label()
        with e.prologue():
            chosen, depth = e.variable(0), e.variable(0)
        for number, (way, record) in enumerate(zip(exits, records, strict=True)):
            e.open(way.label)
            if not way.follows_a_poll:
                iterators.write_back(way.state[0].stack[: self.loop.slots])
            record.write(words)
            chosen.value, depth.value = number, way.state[-1].depth
            e.go_to(end)
            self.ways.append(WayOut(self, way, record, self._kept(way.state)))
        e.open(end)
        work = e.work.value + TICKS - e.ticks.value
        e.call("flush", INT64, e.run.address)
        holders = e.holders if e.uses_holders else null(e)
        if recursion.kinds:
            e.copy_words(words + size, recursion.records, depth.value * (RECORD_BYTES // 8))
        nbytes, self._first_record = depth.value * RECORD_BYTES + size, size
        e.give(e.call("leave", POINTER, e.arguments[0], chosen.value, work, words, nbytes, holders))

    def _kept(self, state: State) -> State:
        """Python's frame still has the loop's own iterator, and what the loop never stores."""
        first, *others = pruned(state)
        stored = self.loop.stored | -1 << len(first.flow.variables)  # with its globals
        variables = (x if stored >> at & 1 else Marker.DEAD for at, x in enumerate(first.variables))
        stack = first.stack[self.loop.slots :]
        return first._replace(variables=tuple(variables), stack=stack), *others

    def frames_of(self, record: Record, state: State, is_last: bool) -> _Frames:
        landings = []
        for frame in state:
            layout = self.resume(frame.flow)[0] if frame.function else self.layout
            is_calling = not (is_last and frame is state[-1])
            landings.append(
                _Landing(record, frame, layout, None if frame.function else self.loop, is_calling)
            )
        return _Frames(record, landings)

    def expanded(
        self, frames: list[tuple[_Landing, bytes]], arrays: Arrays
    ) -> list[tuple[_Landing, bytes]]:
        """With those that wait in records. See Note [Recursion]."""
        whole, waiting = frames[0][1], frames[:0:-1]
        found, depth = frames[:1], 0
        seen: set[int] = set()
        while waiting:
            landing, words = waiting[-1]
            own = landing.depth(words, arrays)
            if own == depth or own in seen:
                found.append(waiting.pop())
                depth = own
                continue
            seen.add(own)
            start = self._first_record + (own - 1) * RECORD_BYTES
            words = whole[start : start + RECORD_BYTES]
            (number,) = struct.unpack_from("q", words)
            if number not in self._waiting:
                _, state, _, record = self._kinds[number]
                self._waiting[number] = self.frames_of(record, state, is_last=False)
            arrays.records.append((self._waiting[number].record, words))
            waiting += ((each, words) for each in reversed(self._waiting[number].landings))
        return found
