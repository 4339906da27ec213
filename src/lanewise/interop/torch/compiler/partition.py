"""Gathers our ops into regions, between PyTorch's, which keep their order.

Note [Phases]
Our ops wait until one of PyTorch's needs one of them. All that wait then run, as one *phase*, in
which each connected set is a region. A view belongs to no phase: whoever uses it takes it again.

    a = x + y         phase 0, and then moved to phase 1, where alone it is used
    b = relu(z)       phase 0
    c = mm(b, w)      PyTorch's, which ends phase 0
    d = a * c         phase 1
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import takewhile

import torch
from torch import fx

from lanewise.interop.torch.compiler.aten import Kind
from lanewise.interop.torch.compiler.recomputation import (
    allowances,
    readers,
    recomputed,
    viewed,
    writes,
)
from lanewise.interop.torch.compiler.regions import region_for
from lanewise.interop.torch.compiler.steps import kinds_of
from lanewise.interop.torch.compiler.symbols import compute_sizes

_MOST_OPS = 96  # in a phase, as planning takes longer than in proportion
_MOST_DELAY = 2  # phases, since a waiting op keeps its operands alive


@dataclass(eq=False)
class _Part:
    """The makings of a region."""

    nodes: set[fx.Node] = field(default_factory=set)
    inputs: set[fx.Node] = field(default_factory=set)
    outputs: set[fx.Node] = field(default_factory=set)

    def touches(self, other: _Part) -> bool:
        shared = (node.meta["val"] for node in self.inputs & other.inputs)
        return not self.nodes.isdisjoint(other.nodes) or any(getattr(x, "ndim", 0) for x in shared)


class _Partition:
    def __init__(self, graph: fx.Graph) -> None:
        # Nothing may move across a write. Those to a function's inputs come last.
        self.kinds = kinds = kinds_of(takewhile(lambda node: not writes(node), graph.nodes))
        compute_sizes(graph, kinds)
        self.nodes: list[fx.Node] = list(graph.nodes)
        self.places = {node: place for place, node in enumerate(self.nodes)}
        self.phases: dict[fx.Node, int] = {}
        self.ends: list[fx.Node] = []  # the node before which each phase runs
        self.in_memory: set[fx.Node] = set()
        self._find_phases()
        self.recomputed = recomputed(self.nodes, kinds) - self.in_memory
        self._delay_maps()

    def _find_phases(self) -> None:
        waiting = 0
        for node in self.nodes:
            kind, is_an_item = self.kinds.get(node), node.target is operator.getitem
            if kind is None:
                needed = {viewed(each, self.kinds) for each in node.all_input_nodes}
                self.in_memory |= needed & self.phases.keys()
                is_awaited = any(self.phases.get(each) == len(self.ends) for each in needed)
                ends_a_phase = is_awaited or writes(node) or node.op == "output"
            else:
                ends_a_phase = waiting >= _MOST_OPS
            if ends_a_phase:
                self.ends.append(node)
                waiting = 0
            if kind not in (None, Kind.VIEW):
                self.phases[node] = self.phases[node.args[0]] if is_an_item else len(self.ends)
                waiting += 1

    def _delay_maps(self) -> None:
        counts = Counter(self.phases.values())
        for node, phase in reversed(self.phases.items()):
            if self.kinds[node] is Kind.MAP and node not in self.in_memory:
                uses = (self.phases[each] for each in readers(node, self.kinds))
                first = min(uses, default=phase)
                if phase < first <= phase + _MOST_DELAY and counts[first] < _MOST_OPS:
                    self.phases[node] = first
                    counts[first] += 1

    def parts(self) -> dict[fx.Node, list[_Part]]:
        """By the node before which they run. A phase says what it needs of earlier ones."""
        members, found = defaultdict(list), {}
        for node, phase in self.phases.items():
            members[phase].append(node)
        for phase in reversed(range(len(self.ends))):
            parts: list[_Part] = []
            for output in [node for node in members[phase] if node in self.in_memory]:
                part = self._part_for(output, phase)
                for other in [each for each in parts if each.touches(part)]:
                    parts.remove(other)
                    part.nodes |= other.nodes
                    part.inputs |= other.inputs
                    part.outputs |= other.outputs
                parts.append(part)
            found[self.ends[phase]] = parts
        return found

    def _part_for(self, output: fx.Node, phase: int) -> _Part:
        part, waiting = _Part(outputs={output}), [output]
        while waiting:
            node = waiting.pop()
            is_view = self.kinds.get(node) is Kind.VIEW
            if not (is_view or self.phases.get(node) == phase or node in self.recomputed):
                part.inputs.add(node)
                self.in_memory.add(node)
            elif node not in part.nodes:
                part.nodes.add(node)
                waiting += node.all_input_nodes
        return part

    def in_order(self, nodes: set[fx.Node]) -> list[fx.Node]:
        return sorted(nodes, key=self.places.__getitem__)


def with_regions(module: fx.GraphModule) -> fx.Graph:
    """A graph that calls regions in the place of our ops. See Note [Phases]."""
    partition, graph, copies = _Partition(module.graph), fx.Graph(), dict[fx.Node, fx.Node]()
    kinds, parts = partition.kinds, partition.parts()

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy_of)
        return copies[node]

    for node in partition.nodes:
        for part in parts.get(node, ()):
            nodes, outputs = partition.in_order(part.nodes), partition.in_order(part.outputs)
            # In the order of their use, so that equal layers give equal regions.
            inputs = [*{x: None for y in nodes for x in y.all_input_nodes if x in part.inputs}]
            if not any(isinstance(each.meta["val"], torch.Tensor) for each in inputs):
                inputs.append(anchor := _anchor(graph, outputs[0]))
                copies[anchor] = anchor
            region = region_for(inputs, nodes, outputs, allowances(nodes, outputs, kinds), kinds)
            call = graph.call_function(region, tuple(map(copy_of, inputs)))
            for number, output in enumerate(outputs):
                copies[output] = graph.call_function(operator.getitem, (call, number))
        if node not in kinds:
            copy_of(node)
    return graph


def _anchor(graph: fx.Graph, output: fx.Node) -> fx.Node:
    """An empty tensor, from which a region with no other learns its library and device."""
    node = graph.call_function(torch.empty, (0,), {"device": output.meta["val"].device})
    node.meta["val"] = None
    return node
