"""Derivatives of any order and mode, of a function on stand-ins, for the frameworks' transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import Graph
from lanewise.graph.stand_ins import StandIn, graph_of
from lanewise.native.function import Function
from lanewise.ops.views import zeros
from lanewise.transforms.reverse import Forward

Body = Callable[..., tuple[StandIn, ...]]
Places = Sequence[int]


def _backward(
    body: Body, wanted: Places, outputs: Places, *args: StandIn, conjugates: bool = True
) -> tuple[StandIn, ...]:
    """After the body's arguments comes a gradient for each of `outputs`."""
    primals, seeds = args[: -len(outputs)], args[-len(outputs) :]
    inputs = [primals[at] for at in wanted]
    forward = Forward(graph_of(body, primals), primals, inputs)
    results = [forward.outputs[at] for at in outputs]
    pairs = [(y, g) for y, g in zip(results, seeds, strict=True) if forward.is_active(y)]
    found = zip(forward.gradients(pairs, conjugates), inputs, strict=True)
    return tuple(zeros(x.shape, x.element) if g is None else g for g, x in found)


def _tangent(body: Body, wanted: Places, outputs: Places, *args: StandIn) -> tuple[StandIn, ...]:
    """After the body's arguments comes a tangent for each of `wanted`. A backward pass is linear
    in its gradients, so its own backward pass is the forward mode."""
    primals, tangents = args[: -len(wanted)], args[-len(wanted) :]
    results = body(*primals)
    seeds = [zeros(results[at].shape, results[at].element) for at in outputs]
    backward = partial(_backward, body, wanted, outputs)
    return _backward(
        backward, range(-len(seeds), 0), range(len(wanted)), *primals, *seeds, *tangents
    )


DERIVATIVES: dict[str, Callable[..., tuple[StandIn, ...]]] = {
    "backward": _backward,
    "transpose": partial(_backward, conjugates=False),
    "tangent": _tangent,
}


class Composed(Function):
    """Its graph is made for each call's sizes, as gradient rules look at those."""

    private = True

    def __init__(self, name: str, body: Body, absent: Places = ()) -> None:
        """The `absent` arguments, counted from the end, have shapes but no values."""
        super().__init__(name)
        self._body, self._absent = body, absent

    def graph(self, args: Sequence[object]) -> Graph:
        graph = graph_of(self._body, list(map(_described, args))).pruned()
        if not graph.positions_read().isdisjoint(len(args) + at for at in self._absent):
            raise InvalidArgumentError(
                "at these sizes it needs an input that the compiled program has not kept; "
                "compile it for them"
            )
        return graph


def _described(arg: object) -> object:
    if isinstance(arg, ArraySpec):
        return SimpleNamespace(shape=arg.shape, element=arg.dtype)
    return SimpleNamespace(kind=type(arg)) if type(arg) in (float, complex) else arg
