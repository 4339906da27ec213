"""Which values are worked out again where they are needed, in place of being kept.

Note [Recomputation]
In `index_select(h, 0, source) * weight`, the gradient of `weight` needs the gathered rows. They are
ten times the size of `h` and `source`. So we keep those two, and the backward pass gathers again,
inside the kernel that uses the rows. The rule is the same between two regions of one graph: a map
is worked out again if all that it needs is little larger than itself, and PyTorch never reads it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch
from torch import fx
from torch._functorch import partitioners

from lanewise.interop.torch.compiler.aten import Kind
from lanewise.interop.torch.compiler.steps import kinds_of, shape_of, stretched_axes

aten = torch.ops.aten
Kinds = dict[fx.Node, Kind]

_ALLOWANCE = 1.25  # for such small operands as a bias
_MOST_STEPS = 12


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


def forward_and_backward(
    joint: fx.GraphModule, inputs: object, **options: object
) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The backward graph gets its own copy of what it works out again."""
    split = partitioners.default_partition
    if partitioners.has_recomputable_ops(joint):  # The user has chosen checkpoints.
        split = partitioners.min_cut_rematerialization_partition
    else:
        _copy_into_backward(joint.graph)
    halves: tuple[fx.GraphModule, fx.GraphModule] = split(joint, inputs, **options)
    return halves


def _copy_into_backward(graph: fx.Graph) -> None:
    nodes = list(graph.nodes)
    tags = [node.meta.get("partitioner_tag") for node in nodes]
    end = max((at + 1 for at, tag in enumerate(tags) if tag == "is_forward"), default=0)
    kinds, copies = kinds_of(nodes), dict[fx.Node, fx.Node]()
    changed = {viewed(node.args[0], kinds) for node in nodes if writes(node)}
    again = recomputed([x for x in nodes[:end] if not _must_be_kept(x, changed, kinds)], kinds)

    def copy_of(node: fx.Node) -> fx.Node:
        if viewed(node, kinds) not in again:
            return node
        if node not in copies:
            copies[node] = graph.node_copy(node, copy_of)
            copies[node].meta["partitioner_tag"] = "is_backward"
        return copies[node]

    for node in nodes[end:]:
        if node in kinds:
            with graph.inserting_before(node):
                node.args, node.kwargs = fx.map_arg((node.args, node.kwargs), copy_of)


def _must_be_kept(node: fx.Node, changed: set[fx.Node], kinds: Kinds) -> bool:
    """It reads an input that will have changed. AOTAutograd clones some of those for this."""
    inputs = [viewed(each, kinds) for each in node.all_input_nodes]
    is_a_snapshot = node.target is aten.clone.default and inputs[0].op == "placeholder"
    return is_a_snapshot or "recompute" in node.meta or not changed.isdisjoint(inputs)


def writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
