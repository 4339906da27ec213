"""The points that a thread handles at once, and the widest accesses that move their operands.

A patch is `v` lanes of one axis by all `k` steps of a short one. An operand that is dense over
either or both moves as a *run*, in words of up to 16 bytes; any other moves element by element.
Alignment decides only the size of those words, so it never changes which thread sees which point.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.core.dtypes import BOOL
from lanewise.ir.expr import Expr, has_access, walk
from lanewise.lower.nest import Axis, alignment_of
from lanewise.targets.simt.expressions import ctype, declare, from_bits, routine_functions, spell
from lanewise.targets.simt.kernel import VECTOR_BYTES, KernelSource, unrolled
from lanewise.targets.simt.space import GridSpace, Nest, PatchStore

_WORDS = {1: "u8", 2: "u16", 4: "u32", 8: "uint2", 16: "uint4"}


class _Layout(NamedTuple):
    """How one operand lies under a patch."""

    steps: dict[str, int]  # in elements, for the dimensions that lie within a run
    apart: list[str]  # the dimensions that go from run to run
    lowest: int  # where the run starts, in elements from the patch's first point
    length: int
    word_bytes: int


class PatchCode(NamedTuple):
    before: list[str]  # once for the patch
    within: list[str]  # at each point
    names: dict[Expr, str]


class Patch:
    def __init__(
        self,
        kernel: KernelSource,
        space: GridSpace,
        nests: Sequence[Nest],
        lanes: Axis | None = None,
        short: Axis | None = None,
    ) -> None:
        """`lanes` is the first few steps of some nest's last axis; `short` is in no nest."""
        self._kernel, self._space, self._nests = kernel, space, nests
        given = {"v": lanes, "k": short}
        self._dimensions = {
            name: Axis(int(axis.extent), axis.strides)
            for name, axis in given.items()
            if axis and axis.extent > 1
        }
        self._between = [axis.strides for nest in nests for axis in nest.axes if axis.extent > 1]
        if "v" in self._dimensions:
            count, strides = self._dimensions["v"]
            self._between.remove(strides)
            self._between.append(tuple(count * stride for stride in strides))

    def at_each_point(self, body: list[str]) -> list[str]:
        return self._over(list(self._dimensions), body)

    def compute(self, roots: Sequence[Expr], bound: Mapping[Expr, str] | None = None) -> PatchCode:
        """The values of `roots`. Whatever is the same at all points is computed first, and once."""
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
            if node.op == "load":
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
        locate: Sequence[str] = (),
        copies: int = 1,
        carried: Mapping[str, Expr] | None = None,
    ) -> list[str]:
        """Store `copies` patches, each found by `locate` from `u`, with all loads before any store.

        `guard`, and the indices of a place, must be the same at all points of a patch. The C
        variables in `carried` get their values after each point, in order.
        """
        carried = carried or {}
        roots = [root for place, value in writes for root in (value, *place.args)]
        roots += [root for root in (fault, guard) if root is not None]
        before, within, names = self.compute([*roots, *carried.values()], bound)
        declarations, stores = [], []
        for order, (place, value) in enumerate(writes):
            number, layout = place.attr, self._layout(place.attr)
            address = self._address(number, [names[arg] for arg in place.args], [])
            declarations += [
                self._runs(f"out{order}[{copies}]", number, layout),
                f"GLOBAL u8 *to{order}[{copies}];",
            ]
            before.append(f"to{order}[u] = {address};")
            within.append(f"{self._element(f'out{order}[u]', layout)} = {names[value]};")
            stores += self._move(f"out{order}[u]", f"to{order}[u]", number, layout, storing=True)
        within += [f"{variable} = {names[value]};" for variable, value in carried.items()]
        if fault is not None:
            within.append(f"bad |= {names[fault]};")
        if guard is not None:
            declarations.append(f"u8 wanted[{copies}];")
            before.append(f"wanted[u] = {names[guard]};")
            stores = ["if (wanted[u]) {", *stores, "}"]
        computing = unrolled("u", copies, [*locate, *before, *self.at_each_point(within)])
        return [*declarations, *computing, *(unrolled("u", copies, stores) if writes else [])]

    def _load(self, node: Expr, indices: list[str], indirect: bool, code: PatchCode) -> str:
        number, name = node.attr, f"in{len(code.names)}"
        layout = self._layout(number, as_runs=not indirect)
        address = self._address(number, indices, layout.apart if indirect else [])
        layout = layout._replace(apart=[]) if indirect else layout
        lines = code.within if indirect else code.before
        lines.append(self._runs(name, number, layout))
        lines += self._move(name, address, number, layout, storing=False)
        return self._element(name, layout) + (" != 0" if node.dtype is BOOL else "")

    def _moving(self, number: int) -> list[str]:
        return [name for name, axis in self._dimensions.items() if axis.strides[number]]

    def _layout(self, number: int, as_runs: bool = True) -> _Layout:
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
            (access.buffer.misalignment if access.buffer else 0) + access.offset + lowest * size,
            *access.jumps,
            *(strides[number] for strides in self._between),
            *(self._dimensions[name].strides[number] for name in apart),
        )
        word_bytes = next(width for width in (whole, size, 1) if alignment % width == 0)
        return _Layout(steps, apart, lowest, length, word_bytes)

    def _runs(self, name: str, number: int, layout: _Layout) -> str:
        dtype = self._space.dtypes[number]
        extents = "".join(f"[{self._dimensions[each].extent}]" for each in layout.apart)
        words = f"{self._word(number, layout)} word[{self._word_count(number, layout)}]"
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
