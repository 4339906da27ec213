"""The work of a loop's turn, in simple instructions. It only guides choices."""

from __future__ import annotations

from lanewise.acceleration.turns.divergence import Lanes
from lanewise.acceleration.turns.graphs import Block, Loop, Node
from lanewise.acceleration.turns.nests import phis_of
from lanewise.core.dtypes import INT64
from lanewise.jit.host import Host

#: What each turn of a loop waits for the float that the last one has added to.
LATENCY = 10
_COSTS: dict[str, float] = {"store": 2, "check": 2, "check position": 2, "fdiv": 12, "c call": 120}
_COSTS |= dict.fromkeys(("sdiv", "udiv", "urem", "modulo"), 25)
_COSTS |= dict.fromkeys(("phi", "after", "counter", "index", "getelementptr", "turns"), 0)
_COSTS |= dict.fromkeys(("add", "sub", "mul"), 0.25)  # most of which become part of an address
_LANE_BY_LANE = {"c call", "sdiv", "udiv", "urem", "modulo"}


def _alone(node: Node) -> float:
    if node.op == "function":
        return int(node.source.detail.cost)
    if node.op == "c call" and "fmod" in node.source.detail:
        return 4000  # at worst, so that a poll is not long delayed
    if node.op == "call" and "sqrt" in node.source.detail:
        return 20
    return _COSTS.get(node.op, 1)


def _size_of(node: Node) -> int:
    """Of its widest value."""
    values = (
        node.args[1:] if node.op == "store" else [node] if node.op == "load" else [node, *node.args]
    )
    return max(each.dtype.size for each in values)


def goes_lane_by_lane(node: Node, lanes: Lanes, host: Host) -> bool:
    if node.op in ("load", "store"):
        slope = lanes.slopes.get(node.args[0])
        return slope is None or slope.constant != _size_of(node)
    if node.op in ("mul", "sitofp", "fptosi"):
        return INT64 in (node.dtype, node.args[0].dtype) and host.vector_bytes < 64
    return node.op in _LANE_BY_LANE or (node.op == "overflows" and node.source.detail == "mul")


def is_simple(node: Node, lanes: Lanes, host: Host) -> bool:
    """Whether it takes an instruction or two, and does nothing in a lane that is not active."""
    has_effects = node.op in ("load", "store") or node.op.startswith("check")
    if node not in lanes.varying:
        return not has_effects and _alone(node) <= 2
    return node.op != "store" and _alone(node) <= 2 and not goes_lane_by_lane(node, lanes, host)


def _in_lanes(node: Node, lanes: Lanes, width: int, host: Host) -> float:
    if node not in lanes.varying:
        return _alone(node)
    if goes_lane_by_lane(node, lanes, host):
        return width * (_alone(node) + (1.5 if node.args[0] in lanes.slopes else 3.5))
    # A vector of elements mostly comes from beyond the nearest cache.
    work = _alone(node) + 1 if node.op in ("load", "store") else max(_alone(node), 1)
    return work * max(width * _size_of(node) / host.vector_bytes, 1)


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
    carries_floats = any(each.dtype.is_float for each in phis_of(loop.header))
    return max(work, LATENCY) if carries_floats else work
