"""Asks for a size where it is already known, as a value inside a region never becomes a tensor."""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import fx
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from lanewise.interop.torch.compiler.recomputation import asks_a_size


def compute_sizes(graph: fx.Graph, ours: Collection[fx.Node]) -> None:
    """Replaces questions about our nodes with arithmetic. One that is left keeps its tensor."""
    known: dict[object, tuple[fx.Node, int | None]] = {}  # each symbol's node, and axis
    tracer = fx.proxy.GraphAppendingTracer(graph)

    def proxy_for(symbol: object) -> fx.Proxy:
        node, axis = known[symbol]
        if axis is not None:
            node = graph.call_function(torch.ops.aten.sym_size.int, (node, axis))
        return fx.Proxy(node, tracer)

    for node in list(graph.nodes):
        example = node.meta.get("val")
        if asks_a_size(node) and node.args[0] in ours:
            formula = example.node.expr if isinstance(example, torch.SymInt) else None
            if formula is None or not formula.free_symbols <= known.keys():
                continue
            with graph.inserting_before(node):
                proxies = {symbol: proxy_for(symbol) for symbol in formula.free_symbols}
                answer = sympy_interp(PythonReferenceAnalysis, proxies, formula)
                node.target, node.args = int, (getattr(answer, "node", answer),)
        elif isinstance(example, torch.SymInt):
            known.setdefault(example.node.expr, (node, None))
        elif isinstance(example, torch.Tensor) and node not in ours and not example.is_nested:
            for axis, extent in enumerate(example.shape):
                if isinstance(extent, torch.SymInt):
                    known.setdefault(extent.node.expr, (node, axis))
