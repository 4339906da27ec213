"""What the adapters of libraries with an autograd share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.arrays.adapters import ADAPTERS, After
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_tuple
from lanewise.interop.framework import FrameworkAdapter
from lanewise.native.cache import Handler
from lanewise.native.function import Function
from lanewise.ops.movement import copy
from lanewise.transforms.backward import Derivative


class TrackedCall:
    """One call, between its kernels and its node in the library's graph."""

    def __init__(self, derivative: Derivative, kept: list[Any], results: list[Any]) -> None:
        self.derivative = derivative
        self.kept = kept  # what the derivative needs of each argument
        self.results = results  # those that have a gradient


class AutogradAdapter(FrameworkAdapter):
    """Its descriptions must say whether an array needs a gradient, and whether it is a leaf."""

    @abstractmethod
    def attach(self, record: TrackedCall, wanted: Sequence[Any]) -> Sequence[Any]:
        """The record's results, as the outputs of a node whose inputs are `wanted`."""

    @abstractmethod
    def assign(self, target: Any, value: Any) -> None:
        """Copy with the library's own op, so that its autograd sees the write."""

    def _is_tracked(self, x: Any) -> bool:
        return ADAPTERS.get(type(x)) is self and self.needs_gradient(x)

    def tracker(
        self, function: Function, specs: Sequence[object], args: tuple[Any, ...]
    ) -> After | None:
        wanted = tuple(position for position, arg in enumerate(args) if self._is_tracked(arg))
        derivative = Derivative(function, specs, wanted) if wanted else None
        if derivative is None or not derivative.outputs:
            return None

        def track(answer: Any, _out: None, *given: Any) -> Any:
            results = list(as_tuple(answer))
            tracked = [results[place] for place in derivative.outputs]
            record = TrackedCall(derivative, derivative.kept(given), tracked)
            attached = self.attach(record, [given[position] for position in wanted])
            for place, result in zip(derivative.outputs, attached, strict=True):
                results[place] = result
            return tuple(results) if len(results) > 1 else results[0]

        return track

    def assigner(
        self, function: Function, spec: ArraySpec, out: Any, args: tuple[Any, ...]
    ) -> Handler | None:
        """Where a gradient flows into or through `out`, compute aside and then assign."""
        if not (spec.dtype.is_float and any(map(self._is_tracked, (out, *args)))):
            return None
        if ADAPTERS[type(out)] is not self:
            raise InvalidArgumentError(
                f"out is a NumPy array, which would lose the gradient; pass a {self.name} tensor"
            )
        device = spec.device

        def assigned(target: Any, *given: Any) -> Any:
            # The backward pass may need the values that are about to be overwritten.
            old = copy(target) if any(arg is target for arg in given) else target
            value = function.call(None, *(old if arg is target else arg for arg in given))
            if isinstance(value, np.ndarray | np.generic):  # no operand was the library's
                value = self.from_numpy(np.asarray(value), device)
            self.assign(target, value)
            return target

        return assigned
