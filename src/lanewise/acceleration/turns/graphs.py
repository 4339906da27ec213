"""Nodes and blocks, with their dominators and their natural loops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from lanewise.acceleration.loops import joins
from lanewise.acceleration.loops.heads import Head
from lanewise.acceleration.loops.passages import Passage
from lanewise.core.dtypes import DType
from lanewise.jit.builder import UNLIKELY
from lanewise.jit.values import Instruction, Register


class Refusal(Exception):
    """Why a loop's turns must run in order."""


@dataclass(eq=False, repr=False, slots=True)
class Node:
    op: str
    dtype: DType
    args: list[Node] = field(default_factory=list)
    lanes: int = 1
    #: The instruction that it stands for. A parameter has its register, and a constant its text and
    #: number.
    source: Any = None
    block: Block = field(init=False)
    number: int = 0  # greater than its arguments', but for a phi's from the turn before

    @property
    def loop(self) -> Loop:
        return self.block.loop

    @property
    def constant(self) -> int | None:
        """If it is a constant bool or int, which is taken to have a sign."""
        return self.source[1] if self.op == "constant" else None


@dataclass(eq=False, repr=False)
class Block:
    label: str = ""
    #: As it was emitted. A string is an instruction that cannot be read back.
    lines: list[Instruction | str] = field(default_factory=list)
    head: Head | None = None
    condition: Register | None = None
    is_rare: bool = False  # for its condition to hold
    #: In a nest, these stand for its lines and its condition.
    nodes: list[Node] = field(default_factory=list)
    test: Node | None = None
    successors: list[Block] = field(default_factory=list)
    predecessors: list[Block] = field(default_factory=list)
    order: int = 0  # which every edge but a loop's last follows
    dominator: Block = field(init=False)
    loop: Loop = field(init=False)

    def dominates(self, other: Block) -> bool:
        while other.order > self.order:
            other = other.dominator
        return other is self


@dataclass(eq=False, repr=False)
class Loop:
    """The outermost stands for the whole graph, and does not turn."""

    header: Block
    blocks: list[Block]
    parent: Loop | None = None
    children: list[Loop] = field(default_factory=list)
    #: In a nest: its head, its turns so far, and their number if that is known.
    head: Head | None = None
    counter: Node = field(init=False)
    count: Node | None = None
    index: Node | None = None  # of a formula's loop

    def holds(self, other: Loop | None) -> bool:
        """Whether that is this one, or lies within it."""
        while other is not None and other is not self:
            other = other.parent
        return other is self

    def child_holding(self, other: Loop) -> Loop:
        return next(each for each in self.children if each.holds(other))

    def descendants(self) -> Iterator[Loop]:
        """With itself first."""
        yield self
        for child in self.children:
            yield from child.descendants()

    @property
    def step(self) -> int:
        """Of its index."""
        return int(self.index.source.detail) if self.index else 1

    @property
    def own_blocks(self) -> list[Block]:
        return [each for each in self.blocks if each.loop is self]


def blocks_of(lines: Iterable[object]) -> Block:
    """The first. A label that is not opened is an exit's, and gets an empty block."""
    blocks: dict[str, Block] = {}
    first = block = Block()

    def named(label: str) -> Block:
        return blocks.get(label) or blocks.setdefault(label, Block(label))

    for line in lines:
        if isinstance(line, Head):
            block.head = line
        meaning = line.meaning if isinstance(line, Passage | joins.Block) else [line]
        for each in meaning:
            if not isinstance(each, Instruction):
                block.lines.append(str(each))
            elif each.op == "label":
                block = named(each.detail)
            elif each.op == "br":
                block.successors = [named(label) for label in each.detail]
                block.condition, block.is_rare = (
                    next(iter(each.operands), None),
                    UNLIKELY in each.form,
                )
            else:
                block.lines.append(each)
    return first


def _in_order(first: Block) -> list[Block]:
    """The reverse of a postorder."""
    seen, ended, path = {first}, [], [(first, reversed(first.successors))]
    while path:
        block, rest = path[-1]
        following = next((each for each in rest if each not in seen), None)
        if following is None:
            ended.append(block)
            path.pop()
        else:
            seen.add(following)
            path.append((following, reversed(following.successors)))
    return ended[::-1]


def _common_dominator(a: Block, b: Block) -> Block:
    while a is not b:
        a, b = (a.dominator, b) if a.order > b.order else (a, b.dominator)
    return a


def _find_dominators(blocks: list[Block]) -> None:
    """By the iteration of Cooper, Harvey and Kennedy."""
    reached, has_changed = {blocks[0]}, True
    blocks[0].dominator = blocks[0]
    while has_changed:
        has_changed = False
        for block in blocks[1:]:
            found, *others = (each for each in block.predecessors if each in reached)
            for other in others:
                found = _common_dominator(found, other)
            has_changed |= block not in reached or block.dominator is not found
            block.dominator = found
            reached.add(block)


def structure_of(first: Block) -> Loop:
    """Sets the order, predecessors, dominator and loop of each block that can be reached."""
    blocks = _in_order(first)
    whole = Loop(first, blocks)
    for order, block in enumerate(blocks):
        block.order, block.predecessors, block.loop = order, [], whole
    for block in blocks:
        for successor in block.successors:
            successor.predecessors.append(block)
    _find_dominators(blocks)
    for header in blocks:
        waiting = [each for each in header.predecessors if header.dominates(each)]
        if not waiting:
            continue
        members = {header}
        while waiting:
            if (block := waiting.pop()) not in members:
                members.add(block)
                waiting += block.predecessors
        loop = Loop(header, sorted(members, key=lambda each: each.order), header.loop)
        header.loop.children.append(loop)
        for block in members:
            block.loop = loop
    return whole


def is_reducible(whole: Loop) -> bool:
    """Whether every cycle is a natural loop's."""
    edges = ((block, successor) for block in whole.blocks for successor in block.successors)
    return all(to.order > block.order or to.dominates(block) for block, to in edges)
