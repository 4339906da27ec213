"""The work of a loop's turn, in simple instructions. It only guides choices."""

from __future__ import annotations

from lanewise.acceleration.turns.divergence import Lanes
from lanewise.acceleration.turns.graphs import Block, Loop, Node
from lanewise.core.dtypes import INT64
from lanewise.jit.host import Host

#: What each turn of a loop waits for the float that the last one has added to.
LATENCY = 10
_COSTS = {"store": 2, "check": 2, "check position": 2, "fdiv": 12, "c call": 120}
_COSTS |= dict.fromkeys(("sdiv", "udiv", "urem", "modulo"), 25)
_COSTS |= dict.fromkeys(("phi", "after", "counter", "index", "getelementptr", "turns"), 0)
_LANE_BY_LANE = {"c call", "sdiv", "udiv", "urem", "modulo"}


def _alone(node: Node) -> int:
    if node.op == "function":
        return int(node.source.detail.cost)
    if node.op == "call" and "sqrt" in node.source.detail:
        return 20
    return _COSTS.get(node.op, 1)


def _in_lanes(node: Node, lanes: Lanes, width: int, host: Host) -> float:
    if node not in lanes.varying:
        return _alone(node)
    size = (
        max(each.dtype.size for each in (node, *node.args[1:]))
        if node.op != "store"
        else node.args[1].dtype.size
    )
    if node.op in ("load", "store"):
        slope = lanes.slopes.get(node.args[0])
        if slope is None or slope.constant != size:
            return width * (2 if slope else 3) * _alone(node)
    is_wide = INT64 in (node.dtype, *(each.dtype for each in node.args))
    has_no_instruction = (
        is_wide and node.op in ("mul", "sitofp", "fptosi") and host.vector_bytes < 64
    )
    if (
        node.op in _LANE_BY_LANE
        or has_no_instruction
        or (node.op == "overflows" and node.source.detail == "mul")
    ):
        return width * (_alone(node) + 2)
    return max(_alone(node), 1) * max(width * size / host.vector_bytes, 1)


def _is_rare(block: Block) -> bool:
    while block is not block.loop.header:
        before = block.dominator
        if before.is_rare and block is before.successors[0]:
            return True
        block = before
    return False


def own_work(
    loop: Loop, skipped: set[Node], host: Host, lanes: Lanes | None = None, width: int = 1
) -> float:
    """Without that of its inner loops. In lanes, it is the work of `width` turns."""
    work = 2.0
    for block in loop.own_blocks:
        nodes = [each for each in block.nodes if each not in skipped]
        part = sum(_in_lanes(x, lanes, width, host) if lanes else _alone(x) for x in nodes)
        if lanes and lanes.parts_at(block):
            part += 8
        work += part * min(width / 32, 1) if _is_rare(block) else part
    carries_floats = any(each.op == "phi" and each.dtype.is_float for each in loop.header.nodes)
    return max(work, LATENCY) if carries_floats else work
