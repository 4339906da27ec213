"""A call's backward pass, as one more function with a graph and templates of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.core.device import Device
from lanewise.core.dtypes import DType
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import Graph, as_tuple
from lanewise.graph.stand_ins import Recording, StandIn, stand_in_for
from lanewise.native.function import Function
from lanewise.ops.movement import copy
from lanewise.runtime.dispatch import go_native
from lanewise.transforms.reverse import Forward


class Backward(Function):
    """It takes the forward call's arguments, with just the shape of an array that it does not
    read. Then comes the gradient of each output that has one, or None for zeros."""

    private = True

    def __init__(
        self,
        forward: Function,
        dtypes: tuple[DType | None, ...],  # of each argument that is an array
        wanted: tuple[int, ...],
        device: Device,
    ) -> None:
        super().__init__(f"{forward.name} backward")
        self._forward, self._dtypes, self._wanted, self._device = forward, dtypes, wanted, device

    def graph(self, args: Sequence[object]) -> Graph:
        count = len(self._dtypes)
        return self.recorded(args[:count], lambda _outputs: args[count:])[0]

    def recorded(
        self, args: Sequence[object], gradients_of: Callable[[list[StandIn]], Sequence[object]]
    ) -> tuple[Graph, list[int]]:
        """The graph, and the places of the forward outputs that have a gradient."""
        specs = [
            ArraySpec(arg, (), dtype, self._device) if dtype and type(arg) is tuple else arg
            for arg, dtype in zip(args, self._dtypes, strict=True)
        ]
        graph = self._forward.graph(specs)
        recording = Recording(self._device, symbolic=True)

        def differentiated() -> tuple[Graph, list[int]]:
            inputs = [stand_in_for(recording, *each) for each in enumerate(specs)]
            forward = Forward(graph, inputs, [inputs[at] for at in self._wanted])
            active = {at: y for at, y in enumerate(forward.outputs) if forward.is_active(y)}
            places, outputs = list(active), list(active.values())
            given = enumerate(gradients_of(outputs), len(specs))
            pairs = zip(outputs, (stand_in_for(recording, *each) for each in given), strict=True)
            gradients = forward.gradients(pair for pair in pairs if pair[1] is not None)
            return recording.graph(gradients).pruned(), places

        return recording.run(differentiated)


class Derivative:
    """The gradients of the `wanted` arguments, for the calls that one template serves."""

    def __init__(
        self, function: Function, specs: Sequence[object], wanted: tuple[int, ...]
    ) -> None:
        dtypes = tuple(spec.dtype if isinstance(spec, ArraySpec) else None for spec in specs)
        device = next(spec.device for spec in specs if isinstance(spec, ArraySpec))
        key = dtypes, wanted, device
        backward = function.derivatives.get(key)
        if not isinstance(backward, Backward):
            backward = function.derivatives[key] = go_native(Backward(function, *key))
        self._call, self._wanted = backward.call, wanted
        graph, outputs = backward.recorded(
            specs, lambda outputs: [ArraySpec(x.shape, (), x.element, device) for x in outputs]
        )
        #: The places, among the call's results, of those that have a gradient.
        self.outputs = outputs
        read = graph.positions_read()
        self._keepers = [
            _shape_of if dtype and at not in read else _snapshot for at, dtype in enumerate(dtypes)
        ]

    def kept(self, args: Sequence[object]) -> list[object]:
        """What the backward pass needs of a call's arguments."""
        return [keep(arg) for keep, arg in zip(self._keepers, args, strict=True)]

    def __call__(self, kept: Sequence[object], gradients: Sequence[object]) -> tuple[Any, ...]:
        """From the gradients of the `outputs`. None stands for zeros."""
        if all(g is None for g in gradients):
            return (None,) * len(self._wanted)
        return as_tuple(self._call(None, *kept, *gradients))


def _shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape)


def _snapshot(value: object) -> object:
    """A framework notices a later write to its tensor. Nothing would for these."""
    if isinstance(value, np.ndarray):
        return copy(value)
    return tuple(value) if type(value) is list else value
