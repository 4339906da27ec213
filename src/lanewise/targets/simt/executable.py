"""Runs a program's launches on a context, and waits only after one that checks an index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.core.device import Location, locate
from lanewise.ir.loops import Program
from lanewise.runtime.executable import Executable
from lanewise.targets.simt.kernel import FAULT, VECTOR_BYTES, Launch
from lanewise.targets.simt.planner import plan

if TYPE_CHECKING:
    from lanewise.targets.simt.context import SimtContext

_MOST_ALIGNMENTS = 32  # plans that one executable remembers


class _Step(NamedTuple):
    launch: Launch
    kernel: Any
    places: list[int]  # of each pointer's buffer, among a call's locations
    offsets: list[int]
    checks: bool


_Grid = tuple[_Step, int, bytes]  # with its number of blocks and its arguments


class _Prepared:
    """A plan with its kernels loaded. A call's locations are its arguments, scratch and a flag."""

    def __init__(self, context: SimtContext, program: Program, residues: Sequence[int]) -> None:
        arguments = program.arguments
        planned = plan(program, dict(zip(arguments, residues, strict=True)))
        found = {buffer: (place, 0) for place, buffer in enumerate(arguments)}
        found |= {each: (len(arguments), at) for each, at in planned.scratch_offsets.items()}
        found[FAULT] = len(arguments) + 1, 0
        self.steps = [
            _Step(
                launch,
                context.kernel_for(launch),
                [found[buffer][0] for buffer, _ in launch.pointers],
                [found[buffer][1] + offset for buffer, offset in launch.pointers],
                any(buffer is FAULT for buffer, _ in launch.pointers),
            )
            for launch in planned.launches
        ]
        self.scratch_bytes = planned.scratch_bytes
        self.checks = any(step.checks for step in self.steps)
        self._scalars = program.scalars
        self._last: tuple[object, list[_Grid]] = None, []

    def grids(self, offsets: list[int], words: Sequence[int], max_blocks: int) -> list[_Grid]:
        """Each grid to launch, with its packed arguments, which seldom change between calls."""
        key, (last_key, grids) = (offsets, tuple(words), max_blocks), self._last
        if key == last_key:
            return grids
        supplied, grids = dict(zip(self._scalars, words, strict=True)), []
        for step in self.steps:
            launch = step.launch
            values = [offsets[at] + own for at, own in zip(step.places, step.offsets, strict=True)]
            values += [supplied.get(scalar, scalar.bits or 0) for scalar in launch.scalars]
            for first in range(0, launch.blocks, max_blocks):
                blocks = min(launch.blocks - first, max_blocks)
                grids.append((step, blocks, launch.args(first, values)))
        self._last = key, grids
        return grids


class SimtExecutable(Executable):
    """Alignment is known only once there are addresses, so each that turns up gets its own plan."""

    def __init__(self, context: SimtContext, program: Program) -> None:
        self._context, self._program = context, program
        self._by_residues: dict[tuple[int, ...], _Prepared] = {}

    def run(self, locations: Sequence[Location], words: Sequence[int], stream: int | None) -> bool:
        residues = tuple(
            [(each if isinstance(each, int) else each.offset) % VECTOR_BYTES for each in locations]
        )
        prepared = self._by_residues.get(residues)
        if prepared is None:
            if len(self._by_residues) >= _MOST_ALIGNMENTS:
                self._by_residues.clear()
            prepared = _Prepared(self._context, self._program, residues)
            self._by_residues[residues] = prepared
        if not prepared.scratch_bytes:
            return self._queue(prepared, [*locations, 0], words, stream)
        with self._context.scratch() as scratch:
            block = locate(*scratch.allocate(prepared.scratch_bytes))
            return self._queue(prepared, [*locations, block], words, stream)

    def _queue(
        self,
        prepared: _Prepared,
        locations: list[Location],
        words: Sequence[int],
        stream: int | None,
    ) -> bool:
        context = self._context
        flag = context.take_flag() if prepared.checks else None
        if flag:
            locations.append(locate(flag))
        handles = [each if isinstance(each, int) else each.memory.handle for each in locations]
        offsets = [0 if isinstance(each, int) else each.offset for each in locations]
        with context.running_on(stream):
            for step, blocks, args in prepared.grids(offsets, words, context.max_blocks):
                buffers = [handles[place] for place in step.places]
                context.launch(step.kernel, blocks, step.launch.threads, buffers, args, stream)
                if step.checks:
                    answer = np.empty(1, np.uint32)
                    context.read(answer, locations[-1], stream)
                    if answer[0]:
                        return True
        if flag:
            context.give_back_flag(flag)
        return False
