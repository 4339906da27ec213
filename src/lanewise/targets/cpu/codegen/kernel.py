"""A kernel is a function `(parameters, slots, chunk, thread) -> status` that does one chunk.

`parameters` are fixed when the launch is planned, and `slots` hold one call's addresses and
scalars.

Note [Parameters]
Each kind of kernel declares its parameters as a NamedTuple, which its planner fills. While the
kernel is emitted, `Kernel.parameters` gives a look-alike of that type whose fields are only paths
to the real ones. `k.number(p.batch)` then emits the load of a word, and notes the path in
`Kernel.requests`, so that a launch lays out just the words that its kernel reads.

A kernel that calls `k.number(p.rows.parts)` and then `k.passed(p.keys)` has the requests
`("rows", "parts")` and `("keys",)`. A launch with `rows=Cut(100, 25, 4)`, whose keys lie 64 bytes
into the scratch, then gets the three words 4, SCRATCH_SLOT and 64, and none for its other fields.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from lanewise.core.dtypes import BOOL, INT32, INT64, UNSIGNED, DType
from lanewise.core.shapes import Strides
from lanewise.core.sizes import larger
from lanewise.ir.expr import Buffer, Scalar
from lanewise.ir.loops import Program
from lanewise.jit.builder import Module, Procedure
from lanewise.jit.values import POINTER, Number, Register
from lanewise.lower.nest import Axis, ceil_div, round_up, unit_axis
from lanewise.native.records import DONE
from lanewise.system.thread_count import MAX_THREADS

Parameters = TypeVar("Parameters")
Cursor = tuple[Register, ...]  # an address for each operand
Steps = tuple[Number, ...]  # a stride for each operand
Known = tuple[int | None, ...]  # the strides that are compiled in; None for a parameter


class Place(NamedTuple):
    buffer: Buffer | None
    offset: int = 0


class Cut(NamedTuple):
    """A range in `parts` pieces. The last piece may be of another length."""

    extent: int
    piece: int
    parts: int


def cut(extent: int, piece: int, multiple: int = 1) -> Cut:
    """Even pieces of at most about `piece`. None is shorter than `multiple`, unless all is."""
    piece = round_up(ceil_div(extent, ceil_div(extent, larger(piece, 1))), multiple)
    return Cut(extent, piece, larger(1, (extent - multiple) // piece + 1))


Nest = tuple[int, ...]


def nest(axes: Sequence[Axis], operands: int) -> Nest:
    """The table that `Kernel.runs` reads: the rank, then each axis from the fastest."""
    listed = axes[::-1] or [unit_axis(operands)]
    return (len(listed), *(word for axis in listed for word in (axis.extent, *axis.strides)))


class Addressing(NamedTuple):
    """Where a loop's operands are. A kernel that evaluates expressions has it as `operands`."""

    origins: Sequence[Place]
    scalars: Sequence[Scalar]
    jumps: Sequence[Strides]
    strides: Sequence[Strides]  # along each axis of the tile, the main one first
    leads: Mapping[int, int]  # how far ahead to prefetch


class _HasOperands(Protocol):
    @property
    def operands(self) -> Addressing: ...


class Field:
    """The path to a parameter."""

    def __init__(self, *path: str | int) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Field:
        return Field(*self._path, name)

    def __getitem__(self, number: int) -> Field:
        return Field(*self._path, number)


class KernelKey(Protocol):
    """All that decides a kernel's code, as a hashable value."""

    def __hash__(self) -> int: ...

    def emit(self, k: Kernel) -> None: ...


class Launch(NamedTuple):
    strategy: str
    structure: KernelKey
    parameters: tuple[object, ...]  # see Note [Parameters]
    chunks: int
    work: int  # about the bytes that it moves
    most_threads: int = MAX_THREADS

    @property
    def inner(self) -> list[Launch]:
        return [x for each in self.parameters if isinstance(each, Inner) for x in each.launches]


class Inner(NamedTuple):
    """Launches that a kernel runs itself. As a parameter, it is a table that holds their script."""

    program: Program
    launches: Sequence[Launch]


class ParameterRead(NamedTuple):
    path: tuple[str | int, ...]
    kind: str  # number: one word; slot: a slot and what to add to it; table: where one starts

    def value_in(self, parameters: Any) -> Any:
        for step in self.path:
            parameters = getattr(parameters, step) if isinstance(step, str) else parameters[step]
        return parameters


class Walk(NamedTuple):
    cursor: Cursor
    steps: Steps
    first: Register
    length: Register


def advanced(cursor: Cursor, steps: Steps, count: Number) -> Cursor:
    return tuple(address + count * step for address, step in zip(cursor, steps, strict=True))


class Kernel(Procedure):
    def __init__(self, module: Module, structure: KernelKey) -> None:
        super().__init__(module, "kernel", INT32, POINTER, POINTER, INT64, INT64)
        self._parameters, self._slots, self._chunk, self.thread = self.arguments
        self.requests: dict[ParameterRead, Register] = {}
        self._words = 0
        structure.emit(self)
        self.give(DONE)

    def parameters(self, _kind: type[Parameters]) -> Parameters:
        """See Note [Parameters]."""
        return cast(Parameters, Field())

    @property
    def operands(self) -> Addressing:
        return cast(_HasOperands, Field()).operands

    def _request(self, field: object, kind: str) -> Register:
        assert isinstance(field, Field)
        request = ParameterRead(field._path, kind)
        if request not in self.requests:
            with self.prologue():
                value = self._word()
                if request.kind == "slot":
                    value = (self._slots + value * 8).load() + self._word()
                self.requests[request] = value
        return self.requests[request]

    def _word(self) -> Register:
        self._words += 1
        return (self._parameters + 8 * (self._words - 1)).load()

    def number(self, field: int) -> Register:
        return self._request(field, "number")

    def table(self, field: Nest | Inner) -> Register:
        return self._parameters + self._request(field, "table") * 8

    def scalar(self, number: int, dtype: DType) -> Register:
        bits = self.passed(self.operands.scalars[number], UNSIGNED[dtype.size])
        with self.prologue():
            return bits.ne(0) if dtype is BOOL else bits.bitcast(dtype)

    def passed(self, field: Place | Scalar, dtype: DType = POINTER) -> Register:
        """The address of a Place, or the bits of a Scalar."""
        bits = self._request(field, "slot")
        with self.prologue():
            return bits.convert(dtype)

    def origin(self, operands: int) -> Cursor:
        return tuple(self.passed(self.operands.origins[operand]) for operand in range(operands))

    def strides(self, field: Sequence[int], known: Known) -> Steps:
        return tuple(
            self.number(field[i]) if step is None else step for i, step in enumerate(known)
        )

    def tile_strides(self, known: Sequence[Known]) -> list[Steps]:
        return [self.strides(self.operands.strides[axis], each) for axis, each in enumerate(known)]

    def origin_of_part(self, operands: int, pitches: Sequence[int], part: Register) -> Cursor:
        return advanced(self.origin(operands), self.strides(pitches, (None,) * operands), part)

    def piece(self, field: Cut) -> tuple[Register, Register, Register]:
        """This chunk's number, begin and end in a Cut. The first one asked for varies fastest."""
        extent, piece, parts = map(self.number, (field.extent, field.piece, field.parts))
        part = self._chunk % parts
        self._chunk //= parts
        begin = part * piece
        return part, begin, (part + 1).eq(parts).select(extent, begin + piece)

    @contextmanager
    def runs(
        self,
        axes: Nest,
        origin: Cursor,
        begin: Register,
        end: Register,
        longest: Number | None = None,
    ) -> Iterator[Walk]:
        """Walk points `begin` to `end` of a nest of any rank, a stretch of its last axis a time."""
        table = self.table(axes)
        axis_bytes = 8 * (1 + len(origin))

        def read(axis: Register) -> tuple[Register, Steps]:
            return axis.load(), tuple((axis + at).load() for at in range(8, axis_bytes, 8))

        extent, steps = read(table + 8)
        reached = self.variable(begin)
        with self.loop() as go_on_if:
            first = reached.value
            index, rest = first % extent, self.variable(first // extent)
            addresses = [self.variable(each) for each in advanced(origin, steps, index)]
            with self.range(1, table.load()) as number:
                outer_extent, outer_steps = read(table + 8 + number * axis_bytes)
                outer_index, rest.value = rest.value % outer_extent, rest.value // outer_extent
                for address, step in zip(addresses, outer_steps, strict=True):
                    address.value += outer_index * step
            count = (end - first).min(extent - index)
            count = count if longest is None else count.min(longest)
            yield Walk(tuple(address.value for address in addresses), steps, first, count)
            reached.value = first + count
            go_on_if(reached.value < end)

    @contextmanager
    def points(
        self, axes: Nest, origin: Cursor, begin: Register, end: Register
    ) -> Iterator[Cursor]:
        with self.runs(axes, origin, begin, end) as run, self.steps(0, run.length) as index:
            yield advanced(run.cursor, run.steps, index)

    @contextmanager
    def overlapping(
        self, begin: Number, end: Register, step: int, span: tuple[Number, Register] | None = None
    ) -> Iterator[tuple[Register, Register]]:
        """Cover at least `step` items in whole steps: the last backs up, and leaves no tail.

        Yields where each step is, and where it would have been. With a `span`, only the steps that
        are due in it are taken. If it starts before `begin`, that shifts those after the first.
        """
        last = end - step
        with self.steps(*(span or (begin, end)), step) as due:
            yield (due.max(begin) if span else due).min(last), due
