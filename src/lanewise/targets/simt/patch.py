"""The points that a thread handles at once, and the widest accesses that move their operands.

A patch is `v` lanes of one axis by all `k` steps of a short one. An operand that is dense over
either or both moves as a *run*, in words of up to 16 bytes; any other moves element by element.
Alignment decides only how those words move, so it never changes which thread sees which point.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from lanewise.core.dtypes import BOOL
from lanewise.core.sizes import larger, smaller
from lanewise.ir.expr import Expr, has_access, loads, walk
from lanewise.lower.nest import Axis, alignment_of, ceil_div, floor_power_of_two, points
from lanewise.targets.simt import tuning
from lanewise.targets.simt.expressions import ctype, declare, from_bits, routine_functions, spell
from lanewise.targets.simt.kernel import VECTOR_BYTES, KernelSource, unrolled
from lanewise.targets.simt.shifts import REGISTER_BYTES, ShiftedRun
from lanewise.targets.simt.space import GridSpace, Nest, PatchStore, moves

_WORDS = {1: "u8", 2: "u16", 4: "u32", 8: "uint2", 16: "uint4"}


class _Layout(NamedTuple):
    """How one operand lies under a patch."""

    steps: dict[str, int]  # in elements, for the dimensions that lie within a run
    apart: list[str]  # the dimensions that go from run to run
    lowest: int  # where the run starts, in elements from the patch's first point
    length: int
    word_bytes: int
    is_shifted: bool  # see Note [Shifted loads]


class PatchCode(NamedTuple):
    before: list[str]  # once for the patch
    within: list[str]  # at each point
    names: dict[Expr, str]


@dataclass
class Flight:
    """Patches whose loads are all issued before any is used, so that they are in flight together.

    Patch `u` starts at the point of `nest` that has this `index`. With no nest, there is one.
    """

    nest: Nest | None = None
    index: str = ""
    copies: int = 1
    preamble: str = ""  # declares what `index` and `condition` need
    condition: str = ""  # that holds for those that exist, and may use their coordinates
    registers: list[str] = field(default_factory=list)
    fetches: list[str] = field(default_factory=list)

    def shares(self, load: Expr) -> bool:
        """Whether several patches would all load the same."""
        axes = self.nest.axes if self.nest else []
        return self.copies > 1 and not any(moves([load], axis) for axis in axes)

    def once(self, body: list[str]) -> list[str]:
        return ["{", *(self.nest.locate("0") if self.nest else []), *body, "}"]

    def each(self, body: list[str]) -> list[str]:
        locate = self.nest.locate(self.index) if self.nest else []
        body = [f"if ({self.condition}) {{", *body, "}"] if self.condition else body
        return unrolled("u", self.copies, [self.preamble, *locate, *body])

    def fetching(self) -> list[str]:
        return [*self.registers, *(self.each(self.fetches) if self.fetches else [])]


class Patch:
    def __init__(
        self,
        kernel: KernelSource,
        space: GridSpace,
        nests: Sequence[Nest],
        lanes: Axis | None = None,
        short: Axis | None = None,
        *,
        is_ragged: bool = False,
        may_shift: bool = False,
    ) -> None:
        """`lanes` is a few steps of some nest's last axis; `short` is in no nest.

        The lanes start at a multiple of their number, or if the patch `is_ragged`, anywhere.
        It `may_shift` its loads if the kernel visits every point of the nests.
        """
        self._kernel, self._space, self._nests = kernel, space, nests
        self._is_ragged, self._may_shift = is_ragged, may_shift
        given = {"v": lanes, "k": short}
        self._dimensions = {
            name: Axis(int(axis.extent), axis.strides)
            for name, axis in given.items()
            if axis and axis.extent > 1
        }

    def at_each_point(self, body: list[str]) -> list[str]:
        return self._over(list(self._dimensions), body)

    def copies_for(self, roots: Sequence[Expr]) -> int:
        """How many patches keep enough of the loads of `roots` in flight."""
        moving = [axis for nest in self._nests for axis in nest.axes if axis.extent > 1]
        sizes = [x.dtype.size for x in loads(roots) if all(moves([x], axis) for axis in moving)]
        sizes = sizes or [x.dtype.size for x in loads(roots)]
        own = points(self._dimensions.values()) * max(sum(sizes), 1)
        return floor_power_of_two(2 * ceil_div(tuning.BYTES_IN_FLIGHT, own) - 1)

    def shifts(self, roots: Sequence[Expr]) -> bool:
        return any(self._layout(x.attr, is_ahead=not x.args).is_shifted for x in loads(roots))

    def compute(
        self,
        roots: Sequence[Expr],
        bound: Mapping[Expr, str] | None = None,
        flight: Flight | None = None,
    ) -> PatchCode:
        """The values of `roots`. Whatever is the same at all points is computed first, and once.

        Loads that need no index go to the `flight`.
        """
        code = PatchCode([], [], dict(bound or {}))
        varying = set(code.names)
        self._kernel.routines += routine_functions(walk(roots))
        for node in walk(roots):
            if node in code.names:
                continue
            args = [code.names[arg] for arg in node.args]
            indirect = not varying.isdisjoint(node.args)
            if indirect or (has_access(node) and self._moving(node.attr)):
                varying.add(node)
            if node.op == "load" and flight and not args:
                value = self._load_ahead(node, code, flight)
            elif node.op == "load":
                value = self._load(node, args, indirect, code)
            elif node.op == "position":
                origin = self._constant("origin", node.attr, self._space.accesses[node.attr].offset)
                value = self._offsets(origin, node.attr, self._moving(node.attr))
            elif node.op == "scalar":
                value = from_bits(node.dtype, self._kernel.scalar(self._space.scalars[node.attr]))
            else:
                value = spell(node, args)
            lines = code.within if node in varying else code.before
            lines.append(declare(node, value, code.names))
        return code

    def write(
        self,
        writes: Sequence[PatchStore],
        bound: Mapping[Expr, str] | None = None,
        *,
        fault: Expr | None = None,
        guard: Expr | None = None,
        flight: Flight | None = None,
        carried: Mapping[str, Expr] | None = None,
    ) -> list[str]:
        """Store a patch, or those of a `flight`, with all loads before any store.

        `guard`, and the indices of a place, must be the same at all points of a patch. The C
        variables in `carried` get their values after each point, in order.
        """
        carried, flight = carried or {}, flight or Flight()
        copies = flight.copies
        roots = [root for place, value in writes for root in (value, *place.args)]
        roots += [root for root in (fault, guard) if root is not None]
        before, within, names = self.compute([*roots, *carried.values()], bound, flight)
        declarations, stores = [], []
        for order, (place, value) in enumerate(writes):
            number, layout = place.attr, self._layout(place.attr)
            address = self._address(number, [names[arg] for arg in place.args], [])
            declarations.append(self._runs(f"out{order}[{copies}]", number, layout))
            if place.args:
                declarations.append(f"GLOBAL u8 *to{order}[{copies}];")
                before.append(f"to{order}[u] = {address};")
                address = f"to{order}[u]"
            within.append(f"{self._element(f'out{order}[u]', layout)} = {names[value]};")
            stores += self._move(f"out{order}[u]", address, number, layout, storing=True)
        within += [f"{variable} = {names[value]};" for variable, value in carried.items()]
        if fault is not None:
            within.append(f"bad |= {names[fault]};")
        if guard is not None:
            declarations.append(f"u8 wanted[{copies}];")
            before.append(f"wanted[u] = {names[guard]};")
            stores = ["if (wanted[u]) {", *stores, "}"]
        computing = flight.each([*before, *self.at_each_point(within)])
        storing = flight.each(stores) if writes else []
        return ["{", *flight.fetching(), *declarations, *computing, *storing, "}"]

    def _load_ahead(self, node: Expr, code: PatchCode, flight: Flight) -> str:
        number, name = node.attr, f"in{len(code.names)}"
        if flight.shares(node):
            layout, address = self._layout(number), self._address(number, [], [])
            fetch = flight.once(self._move(name, address, number, layout, storing=False))
            flight.registers += [self._runs(name, number, layout), *fetch]
            return self._value(node, name, layout)
        layout = self._layout(number, is_ahead=True)
        flight.registers.append(self._runs(f"{name}[{flight.copies}]", number, layout))
        if layout.is_shifted:
            flight.registers.append(f"u32 {name}_skew[{flight.copies}];")
            self._shift(name, number, layout, code, flight)
        else:
            address = self._address(number, [], [])
            flight.fetches += self._move(f"{name}[u]", address, number, layout, storing=False)
        return self._value(node, f"{name}[u]", layout)

    def _shift(
        self, name: str, number: int, layout: _Layout, code: PatchCode, flight: Flight
    ) -> None:
        access, dtype = self._space.accesses[number], self._space.dtypes[number]
        word = self._word(number, layout), layout.word_bytes
        run = ShiftedRun(
            f"{name}[u]", f"{name}_skew[u]", *word, ctype(dtype), dtype.size, layout.length
        )
        low, high = self._span(number)
        self._kernel.reaches(high - low + 2 * VECTOR_BYTES)
        given = {"misalignment": self._start(number) % VECTOR_BYTES, "low": low, "high": high}
        fetch = run.fetch(
            self._kernel.pointer(f"p{number}", access.buffer, offset=access.offset),
            self._offsets(str(layout.lowest * dtype.size), number, []),
            *(self._kernel.constant(f"{key}{number}", "sidx", x) for key, x in given.items()),
        )
        flight.fetches.append(fetch)
        code.before.extend(run.shift())

    def _load(self, node: Expr, indices: list[str], indirect: bool, code: PatchCode) -> str:
        number, name = node.attr, f"in{len(code.names)}"
        layout = self._layout(number, as_runs=not indirect)
        address = self._address(number, indices, layout.apart if indirect else [])
        layout = layout._replace(apart=[]) if indirect else layout
        lines = code.within if indirect else code.before
        lines.append(self._runs(name, number, layout))
        lines += self._move(name, address, number, layout, storing=False)
        return self._value(node, name, layout)

    def _value(self, node: Expr, name: str, layout: _Layout) -> str:
        return self._element(name, layout) + (" != 0" if node.dtype is BOOL else "")

    def _moving(self, number: int) -> list[str]:
        return [name for name, axis in self._dimensions.items() if axis.strides[number]]

    def _layout(self, number: int, as_runs: bool = True, is_ahead: bool = False) -> _Layout:
        access, size = self._space.accesses[number], self._space.dtypes[number].size
        steps, apart, lowest, length = {}, list[str](), 0, 1
        for name in reversed(self._moving(number)):
            axis = self._dimensions[name]
            if as_runs and self._space.is_run(number, axis, length):
                steps[name] = int(axis.strides[number]) // size
                lowest += min(0, steps[name] * (axis.extent - 1))
                length *= axis.extent
            else:
                apart.insert(0, name)
        whole = math.gcd(VECTOR_BYTES, length * size)
        alignment = alignment_of(
            VECTOR_BYTES,
            self._start(number) + lowest * size,
            *access.jumps,
            *self._between(number),
            *(self._dimensions[name].strides[number] for name in apart),
        )
        word_bytes = next(width for width in (whole, size, 1) if alignment % width == 0)
        is_split = word_bytes == size < whole and size <= REGISTER_BYTES <= whole
        if is_split and is_ahead and not apart and self._can_shift(number):
            return _Layout(steps, apart, lowest, length, whole, is_shifted=True)
        return _Layout(steps, apart, lowest, length, word_bytes, is_shifted=False)

    def _between(self, number: int) -> list[int]:
        """The distances in an operand from one patch to the next, along each axis."""
        lanes, distances = self._dimensions.get("v"), []
        for nest in self._nests:
            is_flat = number in nest.in_order
            axes = nest.axes[-1:] if is_flat else nest.axes
            for extent, strides in axes:
                if lanes and strides is lanes.strides and (is_flat or not self._is_ragged):
                    distances.append(lanes.extent * strides[number])
                elif extent > 1:
                    distances.append(strides[number])
        return distances

    def _start(self, number: int) -> int:
        access = self._space.accesses[number]
        return (access.buffer.misalignment if access.buffer else 0) + access.offset

    def _axes_of(self, number: int) -> list[tuple[int, int]]:
        """The extent and stride of each axis along which an operand moves."""
        axes = [axis for nest in self._nests for axis in nest.axes]
        axes += [self._dimensions["k"]] if "k" in self._dimensions else []
        return [(extent, strides[number]) for extent, strides in axes if strides[number]]

    def _span(self, number: int) -> tuple[int, int]:
        reaches = [(extent - 1) * stride for extent, stride in self._axes_of(number)]
        end = sum(larger(reach, 0) for reach in reaches) + self._space.dtypes[number].size
        return sum(smaller(reach, 0) for reach in reaches), end

    def _can_shift(self, number: int) -> bool:
        """Whether the operand has no gaps, and no thread writes it."""
        if not self._may_shift or self._space.accesses[number].buffer in self._space.written:
            return False
        filled = self._space.dtypes[number].size
        for extent, stride in sorted(self._axes_of(number), key=lambda axis: abs(axis[1])):
            if abs(stride) != filled:
                return False
            filled *= extent
        return True

    def _runs(self, name: str, number: int, layout: _Layout) -> str:
        dtype = self._space.dtypes[number]
        extents = "".join(f"[{self._dimensions[each].extent}]" for each in layout.apart)
        count = self._word_count(number, layout)
        words = f"{self._word(number, layout)} word[{count}]"
        if layout.is_shifted:
            parts = (count + 1) * layout.word_bytes // REGISTER_BYTES
            words = f"{self._word(number, layout)} word[{count + 1}]; u32 part[{parts}]"
        return f"union {{ {words}; {ctype(dtype)} at[{layout.length}]; }} {name}{extents};"

    def _word(self, number: int, layout: _Layout) -> str:
        dtype = self._space.dtypes[number]
        return ctype(dtype) if layout.word_bytes == dtype.size else _WORDS[layout.word_bytes]

    def _word_count(self, number: int, layout: _Layout) -> int:
        return layout.length * self._space.dtypes[number].size // layout.word_bytes

    @staticmethod
    def _run(name: str, layout: _Layout) -> str:
        return name + "".join(f"[{each}]" for each in layout.apart)

    def _element(self, name: str, layout: _Layout) -> str:
        terms = "".join(f" + {step} * {each}" for each, step in layout.steps.items())
        return f"{self._run(name, layout)}.at[{-layout.lowest}{terms}]"

    def _move(
        self, name: str, address: str, number: int, layout: _Layout, *, storing: bool
    ) -> list[str]:
        address += "".join(self._step(each, number) for each in layout.apart)
        if layout.lowest:
            address += f" - {-layout.lowest * self._space.dtypes[number].size}"
        count = self._word_count(number, layout)
        word = "w" if count > 1 else "0"
        memory = f"((GLOBAL {self._word(number, layout)} *)({address}))[{word}]"
        register = f"{self._run(name, layout)}.word[{word}]"
        move = [f"{memory} = {register};" if storing else f"{register} = {memory};"]
        return self._over(layout.apart, unrolled("w", count, move) if count > 1 else move)

    def _over(self, dimensions: list[str], body: list[str]) -> list[str]:
        for name in reversed(dimensions):
            body = unrolled(name, self._dimensions[name].extent, body)
        return body

    def _address(self, number: int, indices: list[str], dimensions: list[str]) -> str:
        access = self._space.accesses[number]
        pointer = self._kernel.pointer(f"p{number}", access.buffer, offset=access.offset)
        return self._offsets(pointer, number, dimensions) + "".join(
            f" + {index} * {self._constant(f'jump{order}_by', number, jump)}"
            for order, (index, jump) in enumerate(zip(indices, access.jumps, strict=True))
        )

    def _offsets(self, origin: str, number: int, dimensions: list[str]) -> str:
        within_nests = " + ".join([origin, *(nest.offset(number) for nest in self._nests)])
        return within_nests + "".join(self._step(name, number) for name in dimensions)

    def _step(self, name: str, number: int) -> str:
        extent, strides = self._dimensions[name]
        self._kernel.reaches(abs(extent * strides[number]))
        return f" + {name} * {self._kernel.constant(f'{name}_by{number}', 'sidx', strides[number])}"

    def _constant(self, name: str, number: int, value: int) -> str:
        return self._kernel.constant(f"{name}{number}", "i64", value)
