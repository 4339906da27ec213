"""Compiles the region that starts at a site: it is read, planned, and given its exit.

Note [Regions]
A region goes as far as it can. The first reading finds the last landing before whatever stopped it,
and a second ends there. Both write one script, so the reason for stopping is guarded too, and a
call gets the same region whichever calls came before it. A helper is either inlined whole or not at
all; if not, Python calls it, and it has regions of its own.

Nothing is written until every guard and every index has been checked. So when one fails, Python
simply runs the same code, and raises the real exception at the real line.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple, cast

import numpy as np

from lanewise.acceleration.exits import Exit, Landed, Landing, Outermost, new_arrays, written_exit
from lanewise.acceleration.instructions import Place
from lanewise.acceleration.modes import Mode
from lanewise.acceleration.observing import Line, Observer
from lanewise.acceleration.reading.arguments import Arguments
from lanewise.acceleration.reading.frames import Reader
from lanewise.acceleration.reading.memory import SizeStop
from lanewise.acceleration.reading.numpy_calls import is_large
from lanewise.acceleration.reading.script import FAILURES, Host, Script, Stop
from lanewise.acceleration.reading.values import Array
from lanewise.acceleration.rewriting import Layout
from lanewise.core.errors import Error
from lanewise.core.sizes import TooManyGuards
from lanewise.native import builtins
from lanewise.native.function import Destination, GraphFunction, Writes
from lanewise.native.records import Action, Template
from lanewise.runtime.call import Call, Lowered
from lanewise.runtime.explain import Explanation, explanation
from lanewise.runtime.plans import compiled_plan

#: On fewer bytes, NumPy is as quick over one exact step as we are.
LEAST_BYTES_OF_ONE_STEP = 1 << 20

#: It stands in a script for the native entry of its templates, which each version has its own of.
KERNELS = object()


class Reach(NamedTuple):
    """How far a region may go."""

    branches: int
    is_one_step: bool


@dataclass
class Region:
    """Its script lacks only its last step."""

    reader: Reader
    #: Why it goes no further, and where.
    stop: tuple[Stop, Line] | None = None
    #: The exit, or None if Python is to go on as if there were no region.
    exit: Host | None = None
    #: The family of the launch's arguments and a template for it, if there is a launch.
    template: tuple[Hashable, Template] | None = None
    steps: list[tuple[Line, str]] = field(default_factory=list)
    explanation: Explanation | None = None


class Scopes(dict[str, Host]):
    def __init__(self, script: Script, frame: FrameType) -> None:
        self._script, self._found = (
            script,
            {"globals": frame.f_globals, "builtins": frame.f_builtins},
        )

    def __missing__(self, name: str) -> Host:
        scope = name.strip("_")
        return self._script.fetched(Action[scope.upper()], (), self._found[scope])


class Compilation:
    """See Note [Regions]."""

    def __init__(
        self,
        layout: Layout,
        start: Place,
        mode: Mode,
        script: Script,
        frame: FrameType,
        reach: Reach,
    ) -> None:
        self._reach = reach
        self._layout, self._start, self._mode, self._script = layout, start, mode, script
        self._scopes: Mapping[str, Host] = Scopes(script, frame)
        self._arguments = Arguments(script, pins_sizes=False)

    def region(self) -> Region:
        try:
            return self._region()
        except TooManyGuards:
            self._arguments = Arguments(self._script, pins_sizes=True)
            return self._region()

    def _region(self) -> Region:
        frame, way_out, stop = self._read(None)
        reader, landing = frame.reader, frame.landing_for(stop)
        region = Region(reader, (stop, reader.line) if stop else None)
        if way_out:
            landing = Landing(0, len(reader.steps), len(reader.work), reader.is_inexact)
        if landing and self._gains(reader, landing):
            if not way_out:
                frame, way_out, _ = self._read(landing.visits)
            assert way_out is not None
            written = len(self._script.steps), len(self._script.examples)
            try:
                return self._planned(Region(frame.reader, region.stop), way_out)
            except (Error, MemoryError) as error:  # NumPy will raise its own
                region.stop = SizeStop(str(error)), reader.line
            except FAILURES as error:
                region.stop = unforeseen(error), reader.line
            del self._script.steps[written[0] :], self._script.examples[written[1] :]
        elif landing and landing.work and not (stop and stop.step):
            line, name = reader.steps[landing.steps - 1]
            region.stop = (type(stop) if stop else Stop)("it is too small to gain", name), line
        is_by_sizes = region.stop and isinstance(region.stop[0], SizeStop)
        if is_by_sizes or self._arguments.are_in_script:
            region.template = self._family(), Template(self._arguments.sizes.formula(()))
            self._launch()
        return region

    def _read(self, limit: int | None) -> tuple[Outermost, Exit | None, Stop | None]:
        reader = Reader(self._arguments, self._layout.flow.code, self._mode)
        reader.most_branches, reader.may_inline = self._reach.branches, not self._reach.is_one_step
        frame = Outermost(reader, self._layout, self._start, self._scopes, limit)
        try:
            return frame, frame.returning(reader.memory.recording.run(frame.run)), None
        except Landed:
            return frame, frame.exit_to(cast(Place, frame.place)), None
        except Stop as stop:
            stop.__context__ = None  # a traceback would keep the caller's objects alive
            return frame, None, stop.with_traceback(None)
        except FAILURES as error:
            return frame, None, unforeseen(error)

    def _gains(self, reader: Reader, landing: Landing) -> bool:
        """A step whose bits are ours is always taken, so that they are the same at every size."""
        if landing.is_inexact or landing.work > 1 or (self._mode.is_strict and landing.steps):
            return True
        operands = reader.work[0] if landing.work else []
        return any(x.ndim and is_large(reader, x, LEAST_BYTES_OF_ONE_STEP) for x in operands)

    def _planned(self, region: Region, way_out: Exit) -> Region:
        reader, sizes = region.reader, self._arguments.sizes
        if not any(reader.is_array(each) for each in self._arguments.hosts):
            reader.memory.given(self._script.constant(np.False_))  # which says whose arrays to make
        arrays = reader.memory.recording.run(new_arrays, reader, way_out)
        function, args = _function_of(reader, arrays), self._examples()
        lowered = Lowered(Call(function, None, args, sizes), function.graph(args))
        plan = compiled_plan(lowered, lowered.scheduled())
        region.template = self._family(), Template(sizes.formula(plan.words), None, plan.natively)
        region.steps = reader.steps
        if observer := self._mode.observer:
            region.explanation = explanation(lowered)
            reader.later(self._script.constant(observer.start, key=Observer))
        self._script.end(Action.DECLINE_IF_FALSE, launched := self._launch())
        region.exit = written_exit(reader, self._layout, way_out, arrays, launched)
        return region

    def _examples(self) -> tuple[object, ...]:
        given = (each.example for each in self._arguments.hosts)
        return tuple(np.asarray(x) if isinstance(x, np.generic) else x for x in given)

    def _family(self) -> Hashable:
        keys = builtins().keys(None, *(each.example for each in self._arguments.hosts))
        assert keys is not None and type(keys[1]) is bytes  # so all is read in place
        return keys[1]

    def _launch(self) -> Host:
        script = self._script
        operands = script.constant(KERNELS), script.none, *self._arguments.hosts
        return script.made(Action.LAUNCH, operands, None)


def unforeseen(error: Exception) -> Stop:
    """Python can run whatever has tripped the reader."""
    return Stop(f"reading it gave {error!r}", "the code", is_numpys=True)


def _function_of(reader: Reader, arrays: Sequence[Array]) -> GraphFunction:
    memory = reader.memory
    outputs = [(Destination(None, x.layout), x.base.contents) for x in arrays]
    for base in memory.written:
        pieces = [(base.layout, base.contents)] if base.is_replaced else base.pieces
        outputs += ((Destination(base.position, layout), value) for layout, value in pieces)
    function = GraphFunction("accelerate", memory.recording.graph(value for _, value in outputs))
    function.writes = Writes(tuple(each for each, _ in outputs), frozenset(memory.overlapping))
    function.private = function.stores_freely = True
    return function
