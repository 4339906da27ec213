"""What the adapters of libraries with an autograd share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.core.errors import InvalidArgumentError
from lanewise.engine import trees
from lanewise.engine.adapters import ADAPTERS
from lanewise.engine.op import Launch, Op
from lanewise.engine.tape import Tape
from lanewise.engine.tracing import TracedCall
from lanewise.interop.framework import FrameworkAdapter
from lanewise.ops.gradients.reverse import Derivative
from lanewise.ops.movement import copy


class Record:
    """One call, between its launch and its node in the library's graph."""

    def __init__(self, derivative: Derivative, kept: list[Any], results: list[Any]) -> None:
        self.derivative = derivative
        self.kept = kept  # the inputs that the derivative needs
        self.results = results  # those that have a gradient


class AutogradAdapter(FrameworkAdapter):
    """Its signatures must say whether an array needs a gradient, and whether it is a leaf."""

    @abstractmethod
    def attach(self, record: Record, wanted: Sequence[Any]) -> Sequence[Any]:
        """The record's results, as the outputs of a node whose inputs are `wanted`."""

    @abstractmethod
    def assign(self, target: Any, value: Any) -> None:
        """Copy with the library's own op, so that its autograd sees the write."""

    def _is_tracked(self, x: Any) -> bool:
        return ADAPTERS.get(type(x)) is self and self.needs_gradient(x)

    def recording(self, call: TracedCall, args: tuple[Any, ...], launch: Launch) -> Launch:
        wanted = [slot for slot, place in enumerate(call.inputs) if self._is_tracked(args[place])]
        if not wanted:
            return launch
        tape = Tape(call)
        derivative = Derivative(call.op.name, tape, wanted, call.trace)
        if not derivative.outputs:
            return launch

        def recorded(_out: None, given: tuple[Any, ...]) -> Any:
            leaves: list[Any] = []
            structure = trees.flatten(launch(None, given), leaves)
            inputs = tape.inputs(given)
            kept = [_snapshot(inputs[slot]) for slot in derivative.needed]
            record = Record(derivative, kept, [leaves[place] for place in derivative.outputs])
            attached = self.attach(record, [inputs[slot] for slot in wanted])
            for place, result in zip(derivative.outputs, attached, strict=True):
                leaves[place] = result
            return trees.rebuild(structure, iter(leaves))

        return recorded

    def divert(self, op: Op, out: Any, args: tuple[Any, ...]) -> Launch | None:
        """Where a gradient flows into or through `out`, compute aside and then assign."""
        if out is None or not any(map(self._is_tracked, (out, *args))):
            return None
        call = TracedCall(op, out, args)  # checks `out`
        if not call.value.element.is_float:
            return None
        if ADAPTERS[type(out)] is not self:
            raise InvalidArgumentError(
                f"out is a NumPy array, which would lose the gradient; pass a {self.name} tensor"
            )

        device = call.device

        def assigned(target: Any, given: tuple[Any, ...]) -> Any:
            # The backward pass may need the values that are about to be overwritten.
            old = copy(target) if any(arg is target for arg in given) else target
            value = op.call(None, *(old if arg is target else arg for arg in given))
            if isinstance(value, np.ndarray | np.generic):  # no operand was the library's
                value = self.from_numpy(np.asarray(value), device)
            self.assign(target, value)
            return target

        return assigned


def _snapshot(value: Any) -> Any:
    """NumPy arrays have no version that would show a later write."""
    return copy(value) if isinstance(value, np.ndarray) else value
