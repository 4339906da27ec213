"""Reverse mode: from a graph, the graph of its gradients.

An op's gradient rule is called as `rule(g, result, *arguments)` on stand-ins, where `g` is the
gradient of the result. It gives each operand's gradient or None, which may be broadcast or of a
wider dtype. Rules use only ops, so they fuse, and they have gradients too.

For complex numbers, a rule multiplies `g` by the derivative itself, which is JAX's convention.
PyTorch's and Paddle's gradients are the conjugates of those, so theirs are conjugated at both ends.

The backward graph computes again whatever it needs of the forward one, so only inputs are kept.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeGuard

from lanewise.core.errors import KernelNotFoundError, blame
from lanewise.graph.graph import Graph, Ref, as_result, as_tuple
from lanewise.graph.op import Op, Role, stopped
from lanewise.graph.stand_ins import StandIn, graph_of
from lanewise.ops import statistics
from lanewise.ops.elementwise import cast
from lanewise.ops.views import sliced
from lanewise.runtime.recorder import record, record_one


class Forward:
    """A graph, recorded again, with what in it depends on the `wanted` inputs."""

    def __init__(self, graph: Graph, inputs: Sequence[object], wanted: Sequence[StandIn]) -> None:
        self._wanted = wanted
        self._active = {each.ref for each in wanted}
        self._steps: list[tuple[Op, list[object], StandIn]] = []
        self.outputs: list[StandIn | None] = graph.evaluate(inputs, self._step)

    def _step(self, op: Op, args: list[object]) -> object:
        if op.composition and op.gradient is None:
            args = self._as_arrays(op, args)
            return as_result(graph_of(op.composition, args).evaluate(args, self._step))
        result = record(op, args)
        floats = [x for x in as_tuple(result) if type(x) is StandIn and x.element.is_inexact]
        if floats and op.gradient is not stopped and any(map(self.is_active, args)):
            if op.gradient is None or isinstance(result, tuple):
                error = KernelNotFoundError("this op has no gradient; detach its operands")
                blame(error, op.name)
                raise error
            self._active.add(result.ref)
            self._steps.append((op, args, result))
        return result

    def is_active(self, value: object) -> TypeGuard[StandIn]:
        """Whether it is a float array that changes with the wanted inputs."""
        return type(value) is StandIn and value.ref in self._active

    def gradients(
        self, seeds: Iterable[tuple[StandIn, StandIn]], conjugates: bool = True
    ) -> list[StandIn | None]:
        """Those of the wanted inputs, given some outputs each with its own. None means zeros."""
        totals: dict[Ref, StandIn] = {}

        def add(value: StandIn, g: StandIn) -> None:
            part = _summed_to(g, value)
            totals[value.ref] = totals[value.ref] + part if value.ref in totals else part

        def converted(g: StandIn) -> StandIn:
            return g.conj() if conjugates and g.element.is_complex else g

        for output, g in seeds:
            add(output, converted(g))
        for op, args, result in reversed(self._steps):
            if result.ref in totals:
                assert op.gradient is not None
                parts = op.gradient(totals.pop(result.ref), result, *self._as_arrays(op, args))
                for operand, part in zip(args, parts, strict=False):
                    if part is not None and self.is_active(operand):
                        add(operand, part)
        return [converted(totals[x.ref]) if x.ref in totals else None for x in self._wanted]

    def _as_arrays(self, op: Op, args: list[object]) -> list[object]:
        """The arguments as the op's rule saw them, where it takes a number as a 0-d array."""
        return [
            record_one(sliced, [arg, ()])
            if op.parameter(position).role is Role.ARRAY
            and not (arg is None or type(arg) is StandIn)
            else arg
            for position, arg in enumerate(args)
        ]


def _summed_to(g: StandIn, operand: StandIn) -> StandIn:
    """Undoes broadcasting and promotion."""
    if not operand.element.is_complex:
        g = g.real
    if g.shape != operand.shape:
        extra = g.ndim - operand.ndim
        stretched = [extra + axis for axis, extent in enumerate(operand.shape) if extent == 1]
        g = statistics.sum(g, (*range(extra), *stretched), keepdim=True)[(0,) * extra]
    if g.element is not operand.element:
        g = cast(g, operand.element)
    return g
