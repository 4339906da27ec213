"""One loop and those within it, as nodes in SSA form.

Each loop has one block that enters it and one that ends its turn. What does not change in a loop
has moved out of it, a variable that steps evenly is worked out from the loop's counter, and a value
that is used after its loop goes through an `after` node. Any way out of the nest is a check.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from lanewise.acceleration.loops.heads import Head
from lanewise.acceleration.turns.graphs import (
    Block,
    Loop,
    Node,
    Refusal,
    is_reducible,
    structure_of,
)
from lanewise.core.dtypes import BOOL, INT64, DType
from lanewise.jit.values import PURE, Instruction, Register, type_name

IMPURE = "it works on lists or on Python's objects, or draws random numbers"
_MOST_NODES = 3000
ELEMENTWISE_CALLS = tuple(f"llvm.{name}." for name in ("fabs", "sqrt", "fma", "copysign"))
_PURE_CALLS = *ELEMENTWISE_CALLS, "llvm.cttz.", "llvm.vector.reduce.", PURE
_EFFECTS = {"store", "check", "check position"}
#: These stay where they are. Any other node may run when Python would not have run it.
_PINNED = {*_EFFECTS, "phi", "load", "allocate", "counter", "index", "after", "c call"}


def is_pure(line: Instruction | str) -> bool:
    """Whether a kernel can take it."""
    if isinstance(line, str):
        return False
    if line.op == "call":
        return isinstance(line.detail, str) and line.detail.startswith(_PURE_CALLS)
    return line.op != "alloca"


def may_do(block: Block, *ops: str) -> bool:
    """Whether it has one of these, or a line that might do anything."""
    return any(isinstance(x, str) or not is_pure(x) or x.op in ops for x in block.lines)


def _idle_blocks(loop: Loop) -> list[Block]:
    """Of an innermost loop."""
    kept = set[Block]() if loop.children else {loop.header}
    for block in loop.blocks[::-1]:
        if may_do(block, "store", "allocate") or kept.isdisjoint(block.successors):
            kept.discard(block)
        else:
            kept.add(block)
    return [each for each in loop.blocks if each in kept]


class Nest:
    """`entry` holds what never changes. The loop's own test is left to whoever turns it."""

    def __init__(self, loop: Loop, head: Head) -> None:
        lines = [line for block in loop.blocks for line in block.lines]
        #: Whether it has only the ways through a turn that change nothing.
        self.is_idle = not all(map(is_pure, lines))
        blocks = _idle_blocks(loop) if self.is_idle else loop.blocks
        if loop.header not in blocks:
            raise Refusal(IMPURE)
        if len(lines) > _MOST_NODES * 3:
            raise Refusal("it is long")
        self.head, self.entry = head, Block()
        self._named: dict[str, Node] = {}
        self._constants: dict[tuple[str, str], Node] = {}
        self._replaced: dict[Node, Node] = {}
        self._sources: dict[Node, dict[Block, Node]] = {}  # of each phi
        self._copy(blocks)
        self._read()
        self._give_single_ways()
        self._promote_variables()
        self._remove_trivial_phis()
        self._count_turns()
        self._hoist()
        #: By its parameter, the step of each of the loop's own variables that has one.
        self.inductions: dict[Node, Node] = {}
        self._rewrite_inductions()
        self._remove_dead()
        self._close_loops()
        for number, node in enumerate(self.nodes()):
            node.number = number
        if number > _MOST_NODES:
            raise Refusal("it is long")

    def nodes(self, loop: Loop | None = None) -> Iterator[Node]:
        return (node for block in (loop or self.whole).blocks for node in block.nodes)

    def node_of(self, register: Register) -> Node:
        """What the nest does not define is a parameter."""
        if not register.name.startswith(("%", "@")):
            return self._constant(register.name, register.dtype, register.lanes)
        if register.name not in self._named:
            self._named[register.name] = self._leaf("parameter", register.dtype, 1, register)
        return self._resolved(self._named[register.name])

    def parameter_for(self, register: Register) -> Node:
        """One more."""
        node = self._leaf("parameter", register.dtype, 1, register)
        node.number = -len(self.entry.nodes)
        return node

    def _leaf(self, op: str, dtype: DType, lanes: int, source: object) -> Node:
        node = Node(op, dtype, [], lanes, source)
        node.block = self.entry
        self.entry.nodes.insert(0, node)
        return node

    def _constant(self, text: str, dtype: DType, lanes: int) -> Node:
        key = text, type_name(dtype, lanes)
        if key not in self._constants:
            number = int(text) if text.isdecimal() else None
            if number is not None and dtype is not BOOL and number >> dtype.bits - 1:
                number -= 1 << dtype.bits
            self._constants[key] = self._leaf("constant", dtype, lanes, (text, number))
        return self._constants[key]

    def _integer(self, number: int, dtype: DType = INT64) -> Node:
        return self._constant(str(number), dtype, 1)

    def _made(
        self, block: Block, op: str, *args: Node, dtype: DType = INT64, at: int | None = None
    ) -> Node:
        node = Node(op, dtype, [*args])
        node.block = block
        block.nodes.insert(len(block.nodes) if at is None else at, node)
        return node

    def _resolved(self, node: Node) -> Node:
        while node in self._replaced:
            node = self._replaced[node]
        return node

    def _apply_replacements(self) -> None:
        for block in self.whole.blocks:
            block.nodes = [each for each in block.nodes if each not in self._replaced]
            block.test = block.test and self._resolved(block.test)
            for node in block.nodes:
                node.args = [self._resolved(each) for each in node.args]
        for loop in self.whole.descendants():
            loop.count = loop.count and self._resolved(loop.count)

    # Reading

    def _copy(self, blocks: list[Block]) -> None:
        copies = {x: Block(x.label, x.lines, x.head, x.condition, x.is_rare) for x in blocks}
        #: The blocks whose branch leaves the nest, and the side on which it stays.
        self._stays_if: dict[Block, bool] = {}
        for block, copy in copies.items():
            copy.successors = [copies[each] for each in block.successors if each in copies]
            if len(copy.successors) < len(block.successors):
                self._stays_if[copy] = block.successors[0] in copies
        self.entry.successors = [copies[blocks[0]]]
        self.whole = structure_of(self.entry)
        if not is_reducible(self.whole):
            raise Refusal("its variables keep changing their types")

    def _read(self) -> None:
        labelled = {block.label: block for block in self.whole.blocks}
        for block in self.whole.blocks[1:]:
            for line in block.lines:
                assert isinstance(line, Instruction)
                is_c = line.op == "call" and line.detail.startswith(PURE)
                node = self._made(block, "c call" if is_c else line.op)
                node.source = line
                if line.result is not None:
                    node.dtype, node.lanes = line.result.dtype, line.result.lanes
                    self._named[line.result.name] = node
        header = self.entry.successors[0]
        firsts = zip(self.head.header.leaves, self.head.before.leaves, strict=True)
        first_of = {
            x.name: y for x, y in firsts if isinstance(x, Register) and isinstance(y, Register)
        }
        for node in [each for each in self.nodes() if each.block is not self.entry]:
            line = node.source
            if node.op == "phi":
                ways = zip(map(labelled.get, line.detail), line.operands, strict=True)
                self._sources[node] = {at: self.node_of(x) for at, x in ways if at is not None}
                if node.block is header:
                    self._sources[node][self.entry] = self.node_of(first_of[line.result.name])
            else:
                skipped = 1 if node.op in ("get", "set") else 0
                node.args = [self.node_of(each) for each in line.operands[skipped:]]
        for block in self.whole.blocks[1:]:
            block.test = None if block.condition is None else self.node_of(block.condition)
            if block in self._stays_if and block.test:
                holds, block.test = block.test, None
                if not self._stays_if[block]:
                    holds = self._made(block, "xor", holds, self._integer(1, BOOL), dtype=BOOL)
                self._made(block, "check", holds)

    def _give_single_ways(self) -> None:
        heads = {x.head.header.label: x.head for x in self.whole.blocks if x.head}
        for loop in [*self.whole.descendants()][1:]:
            header = loop.header
            for is_latch in False, True:
                sources = [x for x in header.predecessors if loop.holds(x.loop) == is_latch]
                way = Block(successors=[header])
                for source in sources:
                    source.successors = [way if x is header else x for x in source.successors]
                for phi in phis_of(header):
                    merged = self._made(way, "phi", dtype=phi.dtype)
                    self._sources[merged] = {x: self._sources[phi].pop(x) for x in sources}
                    self._sources[phi][way] = merged
        self.whole = structure_of(self.entry)
        (self.loop,) = self.whole.children
        for loop in self.loop.descendants():
            head = self.head if loop is self.loop else heads.get(loop.header.label)
            # If a cycle passes another version of the head, it is more than one turn.
            places = (each.head.place for each in loop.blocks if each.head)
            loop.head = head if head and (head.is_formula or head.place not in places) else None

    def _promote_variables(self) -> None:
        """By the algorithm of Braun and others."""
        ends: dict[tuple[Block, str], Node] = {}
        starts: dict[tuple[Block, str], Node] = {}
        unfinished: list[tuple[Node, str]] = []

        def at_start(block: Block, name: str, like: Node) -> Node:
            while len(block.predecessors) == 1:
                (block,) = block.predecessors
                if (block, name) in ends:
                    return ends[block, name]
            if block is self.loop.header:
                raise Refusal("it is part of a longer step")
            if (block, name) not in starts:
                phi = starts[block, name] = self._made(block, "phi", dtype=like.dtype, at=0)
                phi.lanes = like.lanes
                unfinished.append((phi, name))
            return starts[block, name]

        exposed = []
        for node in [each for each in self.nodes() if each.op in ("get", "set")]:
            key = node.block, node.source.operands[0].name
            if node.op == "set":
                ends[key] = self._replaced[node] = node.args[0]
            elif key in ends:
                self._replaced[node] = ends[key]
            else:
                exposed.append((node, key))
        for node, (block, name) in exposed:
            self._replaced[node] = at_start(block, name, node)
        for phi, name in unfinished:
            self._sources[phi] = {
                each: ends.get((each, name)) or at_start(each, name, phi)
                for each in phi.block.predecessors
            }
        for phi, sources in self._sources.items():
            phi.args = [sources[each] for each in phi.block.predecessors]

    def _remove_trivial_phis(self) -> None:
        self._replaced |= {x: x.args[0] for x in self.nodes() if x.op == "freeze"}
        phis, has_changed = [each for each in self.nodes() if each.op == "phi"], True
        while has_changed:
            for phi in phis:
                others = {self._resolved(each) for each in phi.args} - {phi}
                if len(others) == 1:
                    self._replaced[phi] = others.pop()
            left = [each for each in phis if each not in self._replaced]
            phis, has_changed = left, len(left) < len(phis)
        self._apply_replacements()

    # Loops

    def _count_turns(self) -> None:
        for loop in self.loop.descendants():
            header = loop.header
            loop.index = next((each for each in header.nodes if each.op == "index"), None)
            loop.counter = self._made(header, "counter", at=0)
            test = next((each for each in header.nodes if each.op == "has next"), None)
            if loop.head is None or loop.head.count is None or test is None:
                continue
            loop.count = count = self.node_of(loop.head.count)
            if count.op == "turns":  # of an empty range, it may then be negative
                count.args = [x.args[0] if x.op == "range stop" else x for x in count.args]
            if loop is self.loop:
                self._replaced[test] = self._integer(1, BOOL)
            else:
                test.op, test.args, test.source = "icmp slt", [loop.counter, count], None
        if self.loop.count is None:
            raise Refusal("the number of its turns is not known beforehand")
        self._replaced |= {
            x: x.args[0] for x in self.nodes() if x.op == "has next" and x not in self._replaced
        }
        self._apply_replacements()

    def _hoist(self) -> None:
        for node in [each for each in self.nodes(self.loop) if each.op not in _PINNED]:
            block = node.block
            while block.loop.parent and not any(block.loop.holds(x.loop) for x in node.args):
                block = preheader_of(block.loop)
            if block is not node.block:
                node.block.nodes.remove(node)
                node.block = self.entry if block.loop is self.whole else block
                node.block.nodes.append(node)

    def _rewrite_inductions(self) -> None:
        for loop in self.loop.descendants():
            header, before = loop.header, preheader_of(loop)
            for phi in [each for each in phis_of(header) if each.dtype is INT64]:
                first, following = ways_into(phi)
                if (steps := _steps_to(phi, self._resolved(following))) is None:
                    continue
                step = self._integer(0)
                for op, amount in steps:
                    step = self._made(self.entry if loop is self.loop else before, op, step, amount)
                at = header.nodes.index(loop.counter) + 1
                moved = self._made(header, "mul", step, loop.counter, at=at)
                self._replaced[phi] = self._made(header, "add", first, moved, at=at + 1)
                if loop is self.loop:
                    self.inductions[first] = step
        self._apply_replacements()

    def _remove_dead(self) -> None:
        loops = [*self.loop.descendants()]
        waiting = [x for x in self.nodes() if x.op in _EFFECTS]
        waiting += phis_of(self.loop.header)
        waiting += (x for loop in loops for x in (loop.counter, loop.count, loop.index) if x)
        waiting += (block.test for block in self.whole.blocks if block.test)
        waiting += (*self.inductions, *self.inductions.values())
        live = set()
        while waiting:
            if (node := waiting.pop()) not in live:
                live.add(node)
                waiting += node.args
        for block in self.whole.blocks:
            block.nodes = [each for each in block.nodes if each in live]

    def _close_loops(self) -> None:
        made: dict[tuple[Node, Block], Node] = {}

        def seen_from(block: Block, node: Node) -> Node:
            if node.loop.holds(block.loop):
                return node
            if (node, block) not in made:
                after = made[node, block] = Node("after", node.dtype, [node], node.lanes)
                after.block = block
            return made[node, block]

        for block in self.whole.blocks:
            block.test = block.test and seen_from(block, block.test)
            for node in block.nodes:
                users = block.predecessors if node.op == "phi" else itertools.repeat(block)
                node.args = [seen_from(*pair) for pair in zip(users, node.args, strict=False)]
        for loop in self.loop.descendants():
            loop.count = loop.count and seen_from(preheader_of(loop), loop.count)
        for (_, block), after in made.items():
            block.nodes.insert(0, after)


def phis_of(block: Block) -> list[Node]:
    return [each for each in block.nodes if each.op == "phi"]


def preheader_of(loop: Loop) -> Block:
    return loop.header.dominator


def ways_into(phi: Node) -> tuple[Node, Node]:
    """Of a loop's phi: its first value, and that for the next turn."""
    first, following = phi.args
    return first, following


def _steps_to(phi: Node, node: Node) -> list[tuple[str, Node]] | None:
    """What a turn adds and subtracts, if that is always the same."""
    steps = []
    while node is not phi:
        if node.op not in ("add", "sub"):
            return None
        op, (node, amount) = node.op, node.args
        if op == "add" and not phi.loop.holds(node.loop):
            node, amount = amount, node
        if phi.loop.holds(amount.loop):
            return None
        steps.append((op, amount))
    return steps
