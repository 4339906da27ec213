"""Which values are worked out again where they are needed, in place of being kept.

Note [Recomputation]
In `index_select(h, 0, source) * weight`, the gradient of `weight` needs the gathered rows. They are
ten times the size of `h` and `source`. So we keep those two, and the backward pass gathers again,
inside the kernel that uses the rows. The rule is the same between two regions of one graph: a map
is worked out again if all that it needs is little larger than itself, and PyTorch never reads it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence

import torch
from torch import fx
from torch._functorch import partitioners
from torch.utils.checkpoint import CheckpointPolicy

from lanewise.interop.torch.compiler.aten import Kind
from lanewise.interop.torch.compiler.steps import is_dense, kinds_of, shape_of, stretched_axes

aten = torch.ops.aten
Kinds = dict[fx.Node, Kind]

_ALLOWANCE = 1.25  # for such small operands as a bias
_MOST_STEPS = 12
_SPREAD = 4  # times
_COST_WHEN_SPREAD, _COST_OF_A_PASS = 6, 20  # additions


def asks_a_size(node: fx.Node) -> bool:
    return node.target in (aten.sym_size.int, aten.sym_numel.default)


def readers(node: fx.Node, kinds: Kinds) -> Iterator[fx.Node]:
    """The nodes that use its elements, through any views of ours."""
    for user in node.users:
        if kinds.get(user) is Kind.VIEW:
            yield from readers(user, kinds)
        elif not asks_a_size(user):
            yield user


def viewed(node: fx.Node, kinds: Kinds) -> fx.Node:
    while kinds.get(node) is Kind.VIEW:
        node = node.args[0]
    return node


def bytes_of(node: fx.Node) -> int:
    example = node.meta.get("val")
    if not isinstance(example, torch.Tensor):
        return 0
    still = stretched_axes(example) if example.layout is torch.strided else ()
    extents = (n for axis, n in enumerate(shape_of(example)) if axis not in still)
    return math.prod(extents) * int(example.element_size())


def recomputed(nodes: Sequence[fx.Node], kinds: Kinds) -> set[fx.Node]:
    """See Note [Recomputation]. No view is among them."""
    sources: dict[fx.Node, set[fx.Node]] = {}
    steps: dict[fx.Node, int] = {}
    for node in nodes:
        if kinds.get(node) is not Kind.MAP or any(x not in kinds for x in readers(node, kinds)):
            continue
        inputs = {viewed(each, kinds) for each in node.all_input_nodes}
        needed = set[fx.Node]().union(*(sources.get(each, {each}) for each in inputs))
        count = 1 + sum(steps.get(each, 0) for each in inputs)
        if count <= _MOST_STEPS and sum(map(bytes_of, needed)) <= _ALLOWANCE * bytes_of(node):
            sources[node], steps[node] = needed, count
    return set(sources)


def allowances(
    nodes: Sequence[fx.Node], outputs: Sequence[fx.Node], kinds: Kinds
) -> dict[fx.Node, int]:
    """Within a region, the maps that would be worked out many times, and what each may cost.

    A map is part of every pass that reads it, and runs again for each point that it is spread to.
    """
    inside, found = set(nodes), dict[fx.Node, int]()
    passes: dict[fx.Node, set[object]] = {}
    for node in reversed([each for each in nodes if kinds[each] is Kind.MAP]):
        uses = [each for each in readers(node, kinds) if each in inside]
        # Outputs of one shape share a loop.
        own = [{shape_of(node.meta["val"])}] if node in outputs else []
        groups = [*(passes.get(each, {each}) for each in uses), *own]
        passes[node] = set[object]().union(*groups)
        if _is_a_wide_gather(node, kinds, inside):
            continue
        if any(kinds[x] is Kind.MAP and _count(x) >= _SPREAD * _count(node) for x in uses):
            found[node] = _COST_WHEN_SPREAD
        elif any(each != passes[node] for each in groups):
            found[node] = _COST_OF_A_PASS
    return found


def _count(node: fx.Node) -> int:
    return math.prod(shape_of(node.meta["val"]))


def _is_a_wide_gather(node: fx.Node, kinds: Kinds, inside: set[fx.Node]) -> bool:
    """Or anything else that is far larger than all that it comes from."""
    sources, waiting = set[fx.Node](), [node]
    while waiting:
        inputs = {viewed(each, kinds) for each in waiting.pop().all_input_nodes} - sources
        sources |= inputs
        waiting += [x for x in inputs if x in inside and kinds[x] is Kind.MAP]
    ends = (x for x in sources if x not in inside or kinds[x] is not Kind.MAP)
    return _SPREAD * sum(map(bytes_of, ends)) <= bytes_of(node)


def forward_and_backward(
    joint: fx.GraphModule, inputs: object, **options: object
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The backward graph gets its own copy of what it works out again."""
    split = partitioners.default_partition
    if partitioners.has_recomputable_ops(joint):  # The user has chosen checkpoints.
        split = partitioners.min_cut_rematerialization_partition
        _keep_readers_of_inputs(joint.graph)
    else:
        _copy_into_backward(joint.graph)
    halves: tuple[fx.GraphModule, fx.GraphModule] = split(joint, inputs, **options)
    return halves


def _end_of_forward(nodes: Sequence[fx.Node]) -> int:
    tags = [node.meta.get("partitioner_tag") for node in nodes]
    return max((at + 1 for at, tag in enumerate(tags) if tag == "is_forward"), default=0)


def _keep_readers_of_inputs(graph: fx.Graph) -> None:
    """Outside a checkpoint, nothing is worked out again from an input, which may be overwritten."""
    nodes = list(graph.nodes)
    inputs = {node for node in nodes if node.op == "placeholder" and bytes_of(node)}
    for node in nodes[: _end_of_forward(nodes)]:
        if inputs.isdisjoint(node.all_input_nodes) or asks_a_size(node):
            continue
        if node.target is operator.getitem or getattr(node.target, "is_view", False):
            inputs.add(node)
        else:
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)


def _copy_into_backward(graph: fx.Graph) -> None:
    nodes = list(graph.nodes)
    end = _end_of_forward(nodes)
    kinds, copies = kinds_of(nodes), dict[fx.Node, fx.Node]()
    changed = {viewed(node.args[0], kinds) for node in nodes if writes(node)}
    again = recomputed([x for x in nodes[:end] if not _must_be_kept(x, changed, kinds)], kinds)
    saved = {viewed(each, kinds) for node in nodes[end:] for each in node.all_input_nodes}
    # Eager PyTorch lets the caller overwrite the other inputs before the backward pass.
    read = {viewed(x, kinds) for node in again for x in node.all_input_nodes}
    unsaved = {node for node in read - saved if node.op == "placeholder" and bytes_of(node)}

    def copy_of(node: fx.Node) -> fx.Node:
        base = viewed(node, kinds)
        if node not in copies and node in unsaved:
            with graph.inserting_before(nodes[end - 1]):
                copies[node] = graph.call_function(aten.clone.default, (node,))
            copies[node].meta.update(val=node.meta["val"].clone(), partitioner_tag="is_forward")
        elif node not in copies and (base in again or base in unsaved):
            copies[node] = graph.node_copy(node, copy_of)
            copies[node].meta["partitioner_tag"] = "is_backward"
        return copies.get(node, node)

    for node in nodes[end:]:
        if node in kinds:
            with graph.inserting_before(node):
                node.args, node.kwargs = fx.map_arg((node.args, node.kwargs), copy_of)


def _must_be_kept(node: fx.Node, changed: set[fx.Node], kinds: Kinds) -> bool:
    """It reads an input that will have changed, or that a clone would lay out anew."""
    bases = (viewed(each, kinds) for each in node.all_input_nodes)
    inputs = [each for each in bases if each.op == "placeholder" and bytes_of(each)]
    if node not in kinds or "recompute" in node.meta or not changed.isdisjoint(inputs):
        return True
    if node.target is aten.clone.default:  # AOTAutograd's, of an input that it writes later
        return bool(inputs)
    return not all(is_dense(x.meta["val"]) for x in inputs)


def writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
