"""A program's launches as a driver runs them: steps that hold no size, and each call's words.

The words are the bytes of scratch and then, for each step, its blocks and the image of its struct.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.device import DEVICE_ALIGNMENT, Location
from lanewise.core.errors import DeviceError
from lanewise.ir.loops import Program
from lanewise.native.records import FIRST_ARGUMENT_SLOT, OWN_SLOT, SCRATCH_SLOT
from lanewise.targets.simt.kernel import FAULT, GridLaunch
from lanewise.targets.simt.planner import Schedule


class ScriptStep(NamedTuple):
    threads: int
    pointers: list[int]  # the slot of each buffer; the fault flag has OWN_SLOT
    scalars: list[tuple[int, int]]  # a place in the image, and the slot that fills it
    image_words: int


class Script(NamedTuple):
    """Kernels are safe whatever an index holds, so a call queues them before it knows of a fault.
    It waits once, for its last check alone, and only when it must: to write `out`, or to return."""

    steps: list[ScriptStep]
    checked_after: int  # the number of steps up to the last check, or 0 if there is none
    wait_after: int
    misalignments: list[int]  # of the arguments

    def check_alignment(self, arguments: Sequence[Location]) -> None:
        starts = [each if isinstance(each, int) else each.offset for each in arguments]
        if [start % DEVICE_ALIGNMENT for start in starts] != self.misalignments:
            raise DeviceError(f"the allocator must align results to {DEVICE_ALIGNMENT} bytes")


def script_of(program: Program, schedule: Schedule) -> tuple[Script, list[int]]:
    given = *program.arguments, *program.scalars
    slots = {each: slot for slot, each in enumerate(given, FIRST_ARGUMENT_SLOT)}
    slots |= dict.fromkeys(schedule.scratch_offsets, SCRATCH_SLOT) | {FAULT: OWN_SLOT}
    steps, words = [], [schedule.scratch_bytes]
    for launch in schedule.launches:
        image = [0]  # the first block
        image += [schedule.scratch_offsets.get(buffer, 0) + at for buffer, at in launch.pointers]
        scalars = [(at, slots[x]) for at, x in enumerate(launch.scalars, len(image)) if x in slots]
        image += [0 if scalar.bits is None else scalar.bits for scalar in launch.scalars]
        image += _constants(launch)
        pointers = [slots[buffer] for buffer, _ in launch.pointers]
        steps.append(ScriptStep(launch.threads, pointers, scalars, len(image)))
        words += launch.blocks, *image

    checked = max((n for n, step in enumerate(steps, 1) if OWN_SLOT in step.pointers), default=0)
    outs = {slots[each] for each in program.outs}
    writers = (n for n in range(checked, len(steps)) if outs.intersection(steps[n].pointers))
    wait_after = next(writers, len(steps)) if checked else 0
    misalignments = [each.misalignment for each in program.arguments]
    return Script(steps, checked, wait_after, misalignments), words


def _constants(launch: GridLaunch) -> list[int]:
    """By arithmetic on Sizes alone, so that a new shape needs no Python."""
    words: list[int] = []
    narrow: list[int] = []
    for ctype, value in launch.constants:
        fields = _divisor(value, launch.index_bits) if ctype == "Divisor" else [value]
        (words if ctype == "i64" or launch.index_bits == 64 else narrow).extend(fields)
    pairs = zip(narrow[::2], [*narrow[1::2], 0], strict=False)
    return words + [_joined(low & 0xFFFF_FFFF, high) for low, high in pairs]


def _divisor(value: int, bits: int) -> list[int]:
    shift = (value - 1).bit_length()
    excess = ((1 << shift) - value) << 32
    magic = excess // value
    if bits == 64:  # a second digit of the long division
        magic = _joined(((excess % value) << 32) // value, magic)
    return [value, magic + 1, shift]


def _joined(low: int, high: int) -> int:
    """Two halves as a signed word, which is what a formula can hold."""
    return ((((high + (1 << 31)) & 0xFFFF_FFFF) - (1 << 31)) << 32) + low
