"""The native function of one loop, and what its parts share as they emit it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple, TypeVar, cast

from lanewise.acceleration.loops.passages import Passage
from lanewise.acceleration.loops.values import (
    NO_HINT,
    Formula,
    Frame,
    Hint,
    Invariant,
    Known,
    Number,
    Sequence,
    View,
    constant,
    contains,
    found_in,
    known,
    null,
)
from lanewise.acceleration.observing import Line
from lanewise.acceleration.reading.context import Reading
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.warning_filters import (
    ERRORS,
    current_settings,
    records_warnings,
    why_heeded,
)
from lanewise.core.dtypes import BOOL, FLOAT64, INT64, UINT64, DType
from lanewise.jit.builder import LIKELY, Module, Procedure
from lanewise.jit.host import this_host
from lanewise.jit.values import POINTER, Register
from lanewise.jit.values import Number as Operand
from lanewise.native.loops import HOLDER_BYTES, HOLDERS
from lanewise.native.turns import Run

Made = TypeVar("Made")

NAME = "loop"
#: The work between two polls. One of Python's instructions is a tick, and so is an element of
#: a formula.
TICKS = 1 << 22
_SMALL_BYTES = 256  # for each holder, on the stack


class Unsettled(Exception):
    """The formulas on the stack must be stored first, as a write may change what they read."""


class Hooks(NamedTuple):
    """What the walker does for an instruction."""

    #: The label of the exit to take, for a reason.
    exit_for: Callable[[str], str]
    #: Takes one side of a branch now, and has the instruction emitted again for the other.
    decide: Callable[[Register], bool]
    #: The values that outlast the instruction.
    kept: Callable[[], object]


class Emitter(Procedure):
    """Its prologue lasts, while its body is emitted again until nothing more is learnt."""

    def __init__(self, reading: Reading, is_vast: bool = False) -> None:
        super().__init__(
            Module(this_host(), is_optimised=True), NAME, POINTER, *[POINTER] * 2, INT64
        )
        self.reading, self.script = reading, reading.script
        self.hosts = {host: at for at, host in enumerate(self.script.arguments)}
        self.requirements: list[Register] = []
        self.hooks: Hooks
        self.line: Line  # of the instruction at hand
        #: Whether it assigns formulas of any size, and whether it has met an array that leaves the
        #: cache. See Note [Tiles].
        self.is_vast, self.has_met_vast = is_vast, False
        #: It reduces, makes arrays that a region might not store, or computes more than it moves.
        self.suits_regions = False
        self.row_axes: set[int] = set()  # along which its large arrays are dense
        #: The values whose holders must stay as they are.
        self.held: list[object] = []
        #: The stack beneath the operands of the instruction.
        self.beneath: object = ()
        self.has_written = self.has_learnt = self.is_inexact = self.uses_holders = False
        #: By the name of its register, the array and the axis that an extent comes from.
        self.extents: dict[str, tuple[Host, int]] = {}
        self.pinned: dict[tuple[Host, int], int] = {}
        #: By a sequence's origin, the forms that its items may have.
        self.forms: dict[Hashable, dict[Hashable, None]] = {}
        #: The guesses among its guards, which need not hold on once it has started.
        self.guesses: set[Host] = set()
        #: By the names of their addresses, the arrays whose elements it stores.
        self.stored: set[str] = set()
        #: The addresses of the C functions that it calls.
        self.imports: dict[str, int] = {}
        self._once: dict[Hashable, object] = {}
        self.restart()

    def restart(self) -> None:
        self._lines = []
        #: By the names of an array's registers and a key's, the view that they gave.
        self.slices: dict[Hashable, View] = {}
        #: The names of the floats for which Python would have made a new object.
        self.fresh: set[str] = set()
        #: By the name of a complex number's length, its parts.
        self.lengths: dict[str, tuple[Register, Register]] = {}
        self.has_learnt = self.is_inexact = False
        self.ticks, self.work = self.variable(TICKS), self.variable(0)
        self.opening = self.reserve()
        #: See Note [Recurrences]: an address, what was stored there, and how ints were reached.
        self.last_store, self.last_stored = self.variable(null(self)), self.variable(0, FLOAT64)
        self.offsets: dict[str, int] = {}
        #: By the names of an index and a length, the position that this path has checked already.
        self.positions: dict[tuple[str, str], Register] = {}

    def make_inexact(self) -> None:
        """In a script, a function gives the same bits whether or not a loop calls it."""
        if not (self.reading.is_free or self.line.code is self.reading.code):
            raise Stop("its sum would have other bits inside its caller's loop")
        self.is_inexact = True

    def finish(self) -> None:
        """A call that does not meet the requirements gives None, and so goes to another version."""
        body, self._lines = self._lines, []
        with self.when(~reduce(Register.__and__, self.requirements, self.flag(True))):
            self.call_void("Py_IncRef", self.symbol("none"))
            self.give(self.symbol("none"))
        self._lines += body

    # Registers

    def value(self, bits: Operand, dtype: DType = INT64) -> Register:
        if isinstance(bits, Register) or dtype.is_float:
            return super().value(bits, dtype)
        span = 2 if dtype is BOOL else 1 << dtype.bits
        return Known(super().value(bits, dtype), (bits - dtype.min) % span + dtype.min)

    def register(self, dtype: DType, lanes: int = 1) -> Register:
        made = super().register(dtype, lanes)
        return Invariant(self, dtype, lanes, made.name) if self._lines is self._prologue else made

    def flag(self, is_set: bool) -> Register:
        return self.value(int(is_set), BOOL)

    def number(self, number: float) -> Number:
        """One of Python's."""
        dtype = {bool: BOOL, int: INT64, float: FLOAT64}[type(number)]
        is_small = type(number) is int and abs(number) < 1 << 32
        least = Hint(number) if is_small else NO_HINT
        return Number(constant(self, number, dtype), self.flag(False), least)

    def count(self, value: Register) -> Number:
        """A Python int that is a length or a position."""
        return Number(value, self.flag(False), Hint(known(value) or 0))

    def pythons(self, value: Register) -> Number:
        return Number(value, self.flag(False))

    def numpys(self, value: Register) -> Number:
        return Number(value, self.flag(True))

    def anew(self, number: Number) -> Number:
        self.fresh.add(number.value.name)
        return number

    def varying(self, value: Register) -> Register:
        """The same number, which the first turn of a loop then does not take for a constant."""
        return value.frozen()

    # The prologue

    def once(self, key: Hashable, emit: Callable[[], Made]) -> Made:
        if key not in self._once:
            with self.prologue():
                self._once[key] = emit()
        return cast(Made, self._once[key])

    def argument(self, host: Host) -> Register:
        """The object's address."""
        at = self.hosts.setdefault(host, len(self.hosts))
        return self.once(at, lambda: (self.arguments[1] + 8 * at).load(POINTER))

    def address_of(self, constant: object) -> Register:
        return self.argument(self.script.constant(constant))

    @property
    def given_views(self) -> list[View]:
        return list(found_in(tuple(self._once.values()), View))

    @cached_property
    def run(self) -> Run:
        with self.prologue():
            return Run.on_stack(self)

    # Lines

    @property
    def lines(self) -> list[object]:
        return self._lines

    @property
    def position(self) -> int:
        return len(self._lines)

    def rewind(self, position: int) -> None:
        del self._lines[position:]
        self.positions.clear()

    def reserve(self) -> Passage:
        self.add(passage := Passage())
        return passage

    @contextmanager
    def writing(self, passage: Passage) -> Iterator[None]:
        lines, self._lines = self._lines, passage.lines
        try:
            yield
        finally:
            self._lines = lines

    @contextmanager
    def passage(self) -> Iterator[Passage]:
        """What is emitted inside means nothing, until it is told. See Note [Meanings]."""
        with self.writing(passage := self.reserve()):
            yield passage

    def summarised(
        self,
        op: str,
        operands: tuple[Register, ...],
        emit: Callable[[], Register],
        detail: object = None,
    ) -> Register:
        """What `emit` gives, as the result of one instruction."""
        with self.passage() as passage:
            result = emit()
        if result.name.startswith("%") and all(result.name != x.name for x in operands):
            passage.means(op, *operands, gives=result, detail=detail)
        return result

    @contextmanager
    def steps(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Register]:
        with super().steps(start, stop, step) as index:
            ends = self.value(start), self.value(stop)
            yield self.summarised("index", (index, *ends), lambda: index ^ 0, step)

    # Checks and effects

    def check(self, condition: Register, reason: str = "") -> None:
        """Unless it holds, Python takes the step. With no reason, that may well raise."""
        if isinstance(condition, Known):
            if not condition.number:
                raise Stop(reason or "Python raises there")
            return
        self.leave_unless(condition, self.hooks.exit_for(reason))

    def leave_unless(self, condition: Register, way_out: str) -> None:
        """LLVM would join branches that lead to one place, with more work than it saves."""
        with self.passage() as passage:
            self.branch(condition, onward := self.label(), aside := self.label(), LIKELY)
            self.open(aside)
            self.emit(f"{self._call('llvm.sideeffect', 'void', ())} nomerge")
            self.go_to(way_out)
            self.open(onward)
        passage.means("check", condition)

    def check_below(self, value: Register, limit: Operand, reason: str = "") -> None:
        """And not negative."""
        self.check(is_below(value, self.value(limit)), reason)

    def decide(self, condition: Register) -> bool:
        """Not within any loop or branch that the instruction has opened."""
        if isinstance(condition, Known):
            return bool(condition.number)
        return self.hooks.decide(condition)

    def will_write(self) -> None:
        """Python could not take the instruction again, so no check may follow its first write."""
        if contains(self.beneath, Formula):
            raise Unsettled
        self.has_written = True
        with self.passage():
            self.last_store.value = null(self)

    def spend(self, ticks: Operand) -> None:
        with self.passage():
            self.ticks.value -= ticks

    def poll_soon(self) -> None:
        """The work that has been done counts as before."""
        self.work.value -= self.ticks.value + 1
        self.ticks.value = -1

    @cached_property
    def why_heeded(self) -> str | None:
        """Why NumPy's warnings must be given, if they must."""
        settings = current_settings(self.script)
        return why_heeded(settings, [], records_warnings(self.script, self.reading.code), False)

    def refuse_if_heeded(self) -> None:
        if self.why_heeded:
            raise Stop(self.why_heeded, is_numpys=True)

    @property
    def heeds_underflow(self) -> bool:
        modes = dict(zip(ERRORS, current_settings(self.script).modes, strict=True))
        return self.why_heeded is not None and modes["under"] != "ignore"

    # Holders

    @cached_property
    def holders(self) -> Register:
        self.uses_holders = True
        with self.prologue():
            table = self.stack(HOLDERS * HOLDER_BYTES)
            self.emit(
                f"store <{HOLDERS * HOLDER_BYTES // 8} x i64> zeroinitializer, {table}, align 8"
            )
        return table

    @cached_property
    def _small_blocks(self) -> Register:
        return self.stack(HOLDERS * _SMALL_BYTES)

    def named_holders(self, values: object) -> Register:
        found = found_in(values, (View, Sequence, Frame))
        masks = [each.holders if isinstance(each, Frame) else each.holder for each in found]
        return reduce(or_, {each.name: each for each in masks}.values(), self.value(0))

    def _free_holder(self) -> tuple[Register, Register]:
        """Its number and its mask. It stays taken until the instruction ends."""
        taken = self.named_holders(tuple(self.held))
        mask = ~taken & (taken + 1)
        if isinstance(mask, Known):
            number = self.value(mask.number.bit_length() - 1)
        else:
            number = self.call("llvm.cttz.i64", INT64, mask, self.flag(True))
        self.check(number < HOLDERS, "it holds very many arrays")
        self.held.append(Sequence(list, mask, mask, NO_HINT))
        return number, mask

    def allocate(self, nbytes: Register) -> tuple[Register, Register]:
        """A block, and its holder's mask."""
        number, mask = self._free_holder()
        return self.summarised(
            "allocate", (number, nbytes), lambda: self._block(number, nbytes)
        ), mask

    def _block(self, number: Register, nbytes: Register) -> Register:
        if isinstance(nbytes, Known) and nbytes.number <= _SMALL_BYTES:
            return self._small_blocks + number * _SMALL_BYTES
        holder = self.holders + number * HOLDER_BYTES
        with self.when((holder + 8).load() <= nbytes, rarely=True):
            self.call("flush", INT64, self.run.address)  # which may need the old block
            self.check(self.call("grown", POINTER, holder, nbytes + 1).ne(0))
        return holder.load(POINTER)

    def keep(self, make: Callable[[], Register]) -> tuple[Register, Register]:
        """The new reference that `make` emits, and its holder's mask."""
        number, mask = self._free_holder()
        self.call("keep", INT64, self.holders + number * HOLDER_BYTES, made := make())
        return made, mask


def is_below(value: Register, limit: Register) -> Register:
    """Whether it is in `range(limit)`, for a limit that is not negative."""
    if isinstance(value, Known) and isinstance(limit, Known):
        return (value >= 0) & (value < limit)
    return value.convert(UINT64) < limit.convert(UINT64)
