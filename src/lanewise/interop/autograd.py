"""What the adapters of libraries with an autograd share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Generic

import numpy as np

from lanewise.arrays.adapters import ADAPTERS, After, Own
from lanewise.core.dtypes import DType
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_result, as_tuple
from lanewise.interop.framework import FrameworkAdapter
from lanewise.native.cache import Handler
from lanewise.native.function import Function
from lanewise.ops.movement import copy
from lanewise.transforms.backward import Derivative


class TrackedCall(Generic[Own]):
    """One call, between its kernels and its node in the library's graph."""

    def __init__(self, derivative: Derivative, kept: list[object], results: list[Own]) -> None:
        self.derivative = derivative
        self.kept = kept  # what the derivative needs of each argument
        self.results = results  # those that have a gradient


class AutogradAdapter(FrameworkAdapter[Own]):
    """Its descriptions must say whether an array needs a gradient, and whether it is a leaf."""

    library: ModuleType

    @abstractmethod
    def attach(self, record: TrackedCall[Own], wanted: Sequence[Own]) -> Sequence[Own]:
        """The record's results, as the outputs of a node whose inputs are `wanted`."""

    @abstractmethod
    def assign(self, target: Own, value: object) -> None:
        """Copy with the library's own op, so that its autograd sees the write."""

    def class_for(self, dtype: DType, rank: int) -> type:
        kind: type = self.library.Tensor
        return kind

    def dtype_for(self, dtype: DType) -> object:
        return getattr(self.library, dtype.name)

    def records_gradients(self) -> bool:
        return bool(self.library.is_grad_enabled())

    def _is_tracked(self, x: object) -> bool:
        adapter = ADAPTERS.get(type(x))
        return adapter is self and adapter.needs_gradient(x)

    def tracker(
        self, function: Function, specs: Sequence[object], args: tuple[object, ...]
    ) -> After | None:
        wanted = tuple(position for position, arg in enumerate(args) if self._is_tracked(arg))
        derivative = Derivative(function, specs, wanted) if wanted else None
        if derivative is None or not derivative.outputs:
            return None

        def track(answer: object, _out: None, *given: Own) -> object:
            results = list(as_tuple(answer))
            tracked = [results[place] for place in derivative.outputs]
            record = TrackedCall(derivative, derivative.kept(given), tracked)
            attached = self.attach(record, [given[position] for position in wanted])
            for place, result in zip(derivative.outputs, attached, strict=True):
                results[place] = result
            return as_result(results)

        return track

    def assigner(
        self, function: Function, spec: ArraySpec, out: object, args: tuple[object, ...]
    ) -> Handler | None:
        """Where a gradient flows into or through `out`, compute aside and then assign."""
        if not (spec.dtype.is_inexact and any(map(self._is_tracked, (out, *args)))):
            return None
        if ADAPTERS[type(out)] is not self:
            raise InvalidArgumentError(
                f"out is a NumPy array, which would lose the gradient; pass a {self.name} tensor"
            )
        device = spec.device

        def assigned(target: Any, *given: object) -> object:
            # The backward pass may need the values that are about to be overwritten.
            old = copy(target) if any(arg is target for arg in given) else target
            value = function.call(None, *(old if arg is target else arg for arg in given))
            if isinstance(value, np.ndarray | np.generic):  # no operand was the library's
                value = self.from_numpy(np.asarray(value), device)
            self.assign(target, value)
            return target

        return assigned
