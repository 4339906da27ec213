"""Emits a nest's nodes again, for one turn or for one in each lane.

A *mask* has the lanes that are active, and is None while all are.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import TypeAlias

from lanewise.acceleration.loops.emitter import is_below
from lanewise.acceleration.turns import memory, primitives
from lanewise.acceleration.turns.arithmetic import wrapped
from lanewise.acceleration.turns.graphs import Loop, Node
from lanewise.acceleration.turns.plans import Plan
from lanewise.acceleration.turns.vectors import Vectors
from lanewise.core.dtypes import BOOL, INT64, DType
from lanewise.jit.builder import Procedure, Variable
from lanewise.jit.values import Register
from lanewise.native.turns import LONGEST, Worker

Mask: TypeAlias = Register | None


@dataclass(eq=False, repr=False)
class Nodes:
    """`_values` starts with those of the nest's entry. A linear node's is its first lane's."""

    _k: Procedure
    _plan: Plan
    _values: dict[Node, Register]
    _worker: Worker
    _capacity: Register

    def __post_init__(self) -> None:
        k, plan, worker = self._k, self._plan, self._worker
        self._vectors: Vectors | None = None
        self._proof = plan.proof
        self._width = 1
        self._last_check: Node | None = None  # of a search: lanes that pass it have passed all
        self._term_tests: set[Node] = set()  # see `primitives.is_small_term`
        self._variables: dict[Node, Variable] = {}
        self._afters: dict[Node, list[Node]] = defaultdict(list)
        for node in plan.nest.nodes():
            if node.op == "after":
                self._afters[node.args[0]].append(node)
        self._failure, self._turn = k.label(), k.variable(0)
        self._spent, self._saved = k.variable(0), k.variable(0)
        self._log = memory.Log(k, worker, self._turn, self._go_on_if) if plan.logged else None

    # Values

    def _lanes_of(self, node: Node) -> int:
        vectors = self._vectors
        return self._width if vectors and node in vectors.lanes.varying else node.lanes

    def _value(self, node: Node) -> Register:
        """In all lanes, or as a scalar if they agree."""
        k, vectors, value = self._k, self._vectors, self._values[node]
        if not vectors or node not in vectors.lanes.slopes:
            return value
        slope = wrapped(k, vectors.lanes.slopes[node], self._values.__getitem__)
        return value.spread(self._width) + k.vector(range(self._width)) * slope

    def _variable(self, dtype: DType, lanes: int) -> Variable:
        return self._k.variable(self._k.value(0, dtype).spread(lanes))

    def _assign(self, node: Node, value: Register, mask: Mask) -> None:
        variable = self._variables[node]
        if mask is not None and variable.lanes > node.lanes:
            value = mask.select(value, variable.value)
        variable.value = value

    def _define(self, node: Node, value: Register, mask: Mask) -> None:
        self._values[node] = value
        for after in self._afters.get(node, ()):
            if not self._vectors or self._vectors.lanes.loop.holds(after.loop):
                self._assign(after, self._value(node), mask)

    def _go_on_if(self, holds: Register, mask: Mask = None, is_last: bool = False) -> None:
        assert self._plan.is_speculative
        fails = ~holds if mask is None or holds.lanes == 1 else mask & ~holds
        with self._k.when(fails.any(), rarely=True):
            if is_last and fails.lanes > 1:
                self._turn.value += _first_set(fails.as_bits())
            self._k.jump(self._failure)

    def _charge(self, loop: Loop, turns: Register, mask: Mask = None) -> None:
        """Counts their work, and what their lanes have saved."""
        if not self._plan.is_timed:
            return
        k, turns = self._k, turns.max(0).min(LONGEST)
        work = math.ceil(self._plan.work_of(loop) * self._width)
        self._spent.value += turns * work
        self._go_on_if(self._spent.value < LONGEST)
        if self._vectors:
            active = k.value(self._width) if mask is None else mask.as_bits().intrinsic("ctpop")
            alone = work * self._plan.own_work(loop) / self._plan.own_work(loop, self._vectors)
            self._saved.value += turns * (active * math.ceil(alone) - work)

    # Nodes

    def _node(self, node: Node, mask: Mask) -> None:
        op = node.op
        if op.startswith("check"):
            if node not in self._proof.proven:
                first, *rest = map(self._value, node.args)
                holds = is_below(first + rest[0], rest[0] * 2) if rest else first
                self._go_on_if(holds, mask, node is self._last_check)
        elif op == "store":
            self._store(node, mask)
        elif op == "counter" or (op == "phi" and node.block is node.loop.header):
            self._define(node, self._values[node], mask)
        elif op in ("phi", "after"):
            self._define(node, self._variables[node].value, mask)
        else:
            value = self._computed(node, mask)
            self._define(node, value.spread(self._lanes_of(node)), mask)

    def _computed(self, node: Node, mask: Mask) -> Register:
        k, is_wide = self._k, self._lanes_of(node) > node.lanes
        if node in self._proof.decided:
            return k.value(int(self._proof.decided[node]), BOOL)
        if node.op == "load" and is_wide:
            return memory.loaded(k, self._places(node.args[0], node.dtype), node.dtype, mask)
        if node.op == "load":
            return self._values[node.args[0]].load(node.dtype, node.lanes)
        copied = self._proof.evolution.copies.get(node)
        args = [
            self._value(x) if is_wide else self._values[x]
            for x in ([copied] if copied else node.args)
        ]
        if copied:
            return args[0]
        if node.op == "overflows" and node in self._term_tests:
            return ~primitives.is_small_term(
                args[0] + args[1] if node.source.detail == "add" else args[0] - args[1]
            )
        if node.op == "allocate":
            if self._plan.sizes[node] is None:
                self._go_on_if(args[1] <= self._capacity)
            return self._worker.scratch + args[0] * self._capacity
        if node.op == "c call":
            return self._called(node, args, mask)
        return primitives.emitted(k, node, args)

    def _called(self, node: Node, args: list[Register], mask: Mask) -> Register:
        """A function of the C library's, for each lane that is active."""
        k, lanes, size = self._k, self._lanes_of(node), node.dtype.size
        if lanes == 1:
            return k.call(node.source.detail, node.dtype, *args)
        spills = [k.stack(lanes * size) for _ in args]
        for spill, value in zip(spills, args, strict=True):
            spill.store(value.spread(lanes))
        left = k.variable((1 << lanes) - 1 if mask is None else mask.as_bits())
        with k.loop() as go_on_if:
            at = _first_set(left.value) * size
            given = [(each + at).load(node.dtype) for each in spills]
            (spills[0] + at).store(k.call(node.source.detail, node.dtype, *given))
            left.value &= left.value - 1
            go_on_if(left.value.ne(0))
        return spills[0].load(node.dtype, lanes)

    def _places(self, address: Node, dtype: DType) -> memory.Places:
        assert self._vectors is not None
        slope, width = self._vectors.lanes.slopes.get(address), self._width
        if slope is None:
            return memory.Places(self._values[address], width)
        pace = wrapped(self._k, slope, self._values.__getitem__)
        return memory.Places(self._values[address], width, pace, slope.constant == dtype.size)

    def _store(self, node: Node, mask: Mask) -> None:
        address, value = node.args
        log = self._log if node in self._plan.logged else None
        places = memory.Places(self._values[address], value.lanes, is_dense=True)
        if self._vectors:
            places = self._places(address, value.dtype)
        memory.store(self._k, places, self._value(value), mask, log)


def _first_set(bits: Register) -> Register:
    return bits.code.call("llvm.cttz.i64", INT64, bits, bits.code.value(1, BOOL))
