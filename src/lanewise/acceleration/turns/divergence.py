"""How a loop runs with one turn in each lane: which values differ, and where lanes part ways."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container
from typing import TypeAlias

from lanewise.acceleration.turns.evolution import SUMS, Evolution
from lanewise.acceleration.turns.graphs import Block, Loop, Node, Refusal
from lanewise.acceleration.turns.nests import ELEMENTWISE_CALLS
from lanewise.acceleration.turns.polynomials import Polynomial, polynomial

#: Within one turn of a loop, each inner loop is a single step.
Step: TypeAlias = Block | Loop


def first_block(step: Step) -> Block:
    return step.header if isinstance(step, Loop) else step


def _order(step: Step) -> int:
    return first_block(step).order


def _step_at(level: Loop, block: Block) -> Step:
    return block if block.loop is level else level.child_holding(block.loop)


def _targets(step: Step) -> list[Block]:
    if isinstance(step, Block):
        return step.successors
    return [to for block in step.blocks for to in block.successors if not step.holds(to.loop)]


class Steps:
    """The steps of each loop's turn, which form a graph with no cycle. None is the turn's end."""

    def __init__(self, nest: Loop) -> None:
        self.successors: dict[Step, list[Step | None]] = {}
        self.dominator: dict[Step, Step] = {}
        self.dominated: dict[Step, list[Step]] = defaultdict(list)
        #: The first step that every way from it reaches.
        self.rejoins: dict[Step, Step | None] = {}
        self.of: dict[Loop, list[Step]] = {}
        for level in nest.descendants():
            steps = self.of[level] = sorted((*level.own_blocks, *level.children), key=_order)
            for step in steps:
                self.successors[step] = [
                    _step_at(level, to) if level.holds(to.loop) and to is not level.header else None
                    for to in _targets(step)
                ]
            for step in steps[1:]:
                self.dominator[step] = _step_at(level, first_block(step).dominator)
                self.dominated[self.dominator[step]].append(step)
            for step in reversed(steps):
                found, *others = self.successors[step]
                for other in others:
                    found = self._common(found, other)
                self.rejoins[step] = found

    def _common(self, a: Step | None, b: Step | None) -> Step | None:
        while a and b and a is not b:
            a, b = (self.rejoins[a], b) if _order(a) < _order(b) else (a, self.rejoins[b])
        return a and b


class Lanes:
    """A node is *uniform* if all lanes that are active agree on it, and *linear* if it has a
    uniform slope from lane to lane. Only the others are `varying`, and need a vector."""

    def __init__(self, steps: Steps, evolution: Evolution, decided: Container[Node]) -> None:
        self._decided = decided
        self._steps, self._evolution, self.loop = steps, evolution, evolution.loop
        self.varying: set[Node] = set()
        self.slopes: dict[Node, Polynomial] = {self.loop.counter: polynomial(1)}
        #: The steps that lanes reach by different ways, and the loops that they leave apart.
        self.masked: set[Step] = set()
        self.divergent: set[Loop] = set()
        self.nodes = [node for block in self.loop.blocks for node in block.nodes]
        if any(each.lanes > 1 or each.op == "allocate" for each in self.nodes):
            raise Refusal("its formulas have vectors of their own")
        if any(
            each.op == "call" and not each.source.detail.startswith(ELEMENTWISE_CALLS)
            for each in self.nodes
        ):
            raise Refusal("a step has no form for vectors")
        known = -1
        while known < (known := len(self.varying) + len(self.masked) + len(self.divergent)):
            for node in self.nodes:
                self._classify(node)
            for level in self.loop.descendants():
                self._follow_branches(level)

    def differs(self, node: Node) -> bool:
        return node in self.varying or node in self.slopes

    def ends_at(self, block: Block) -> bool:
        """Whether it has the loop's own test, which all lanes are known to pass."""
        return any(not self.loop.holds(each.loop) for each in block.successors)

    def parts_at(self, step: Step) -> bool:
        if isinstance(step, Loop):
            return step in self.divergent
        return step.test is not None and not self.ends_at(step) and self.differs(step.test)

    def _classify(self, node: Node) -> None:
        if (
            node in self._decided
            or node.op == "counter"
            or (node.op == "phi" and node.block is self.loop.header)
        ):
            return
        is_masked = node.op == "phi" and node.block in self.masked
        is_late = node.op == "after" and any(
            each.holds(node.args[0].loop) and not each.holds(node.loop) for each in self.divergent
        )
        if not (is_masked or is_late or any(map(self.differs, self._arguments_of(node)))):
            return
        self.slopes.pop(node, None)
        slope = None if node in self.varying else self._slope_of(node)
        if slope is None:
            self.varying.add(node)
        elif slope.terms:
            self.slopes[node] = slope

    def _arguments_of(self, node: Node) -> list[Node]:
        copies = self._evolution.copies
        return [copies[node]] if node in copies else node.args

    def _slope_of(self, node: Node) -> Polynomial | None:
        evolution = self._evolution
        is_affine = node.op in (*SUMS, "mul", "shl") or node in evolution.copies
        if not is_affine or any(each in self.varying for each in self._arguments_of(node)):
            return None
        slope, rest = evolution.form(node).split(self.loop.counter)
        atoms = slope.atoms | rest.atoms
        return None if node in atoms or any(map(self.differs, atoms)) else slope

    def _follow_branches(self, level: Loop) -> None:
        steps = self._steps
        for branch in filter(self.parts_at, steps.of[level]):
            seen, waiting = {branch}, [branch]
            while waiting:
                step = waiting.pop()
                if any(not level.holds(each.loop) for each in _targets(step)):
                    self.divergent.add(level)
                for following in steps.successors[step]:
                    if following is None or following in seen:
                        continue
                    seen.add(following)
                    if _order(steps.dominator[following]) <= _order(branch):
                        self.masked.add(following)
                    if following is not steps.rejoins[branch]:
                        waiting.append(following)
