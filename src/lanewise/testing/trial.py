"""Runs one call on a device, and judges it against its oracle."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.system.host_memory import Array
from lanewise.testing.arena import REORDERED, Arena, Operand, strides_of
from lanewise.testing.exact import (
    FLOAT64,
    Expected,
    Refusal,
    is_complex,
    is_float,
    part_of,
    promoted,
)
from lanewise.testing.records import Record
from lanewise.testing.samples import Sampler
from lanewise.testing.scenes import Scene
from lanewise.testing.values import Flavour


class Mismatch(Exception):
    """The device did something other than what the oracle says."""


class Case(NamedTuple):
    """Calls that differ only in their data, and so share a kernel."""

    record: Record
    dtype: Dtype
    scene: Scene
    seed: str  # of the choices that decide the kernel


class Trial:
    def __init__(
        self, case: Case, flavour: Flavour, seed: int, device: Device, dtypes: Sequence[Dtype]
    ) -> None:
        self._record, self._scene, self._device = case.record, case.scene, device
        dtypes = [each for each in dtypes if case.record.takes(each) or not is_complex(each)]
        draws = random.Random(case.seed), np.random.default_rng(seed)
        with np.errstate(all="ignore"):
            sampler = Sampler(case.scene, case.dtype, flavour, *draws, device, dtypes)
            self.operands, self.options = case.record.sample(sampler)
            self._arrays = [each for each in self.operands if isinstance(each, Operand)]
            self.expected = self._ask_oracle()

    def _ask_oracle(self) -> tuple[Expected, ...] | Refusal:
        plain = [each.values if isinstance(each, Operand) else each for each in self.operands]
        try:
            expected = self._record.oracle(*plain, **self.options)
        except Refusal as refusal:
            return refusal
        return (expected,) if isinstance(expected, Expected) else expected

    def __str__(self) -> str:
        options = [f"{name}={value}" for name, value in self.options.items()]
        if self._scene.out and self._record.has_out:
            options.append(f"out=<{self._scene.out}>")
        return f"{self._record.op}({', '.join([*map(repr, self.operands), *options])})"

    @property
    def needs_float64(self) -> bool:
        results = () if isinstance(self.expected, Refusal) else self.expected
        arrays = [each.values for each in self._arrays]
        if self._record.needs_float64:
            return True
        if not results:  # whose dtype is then unknown, and for integers may be float64
            return part_of(arrays[0].dtype) == FLOAT64 or not is_float(arrays[0].dtype)
        if self._record.integers_need_float64:
            scalars = [each for each in self.operands if isinstance(each, int | float | complex)]
            common = promoted(*arrays, *scalars)
            return part_of(common) == FLOAT64 or not is_float(common)
        dtypes = [each.dtype for each in (*arrays, *(e.values for e in results))]
        if self._record.complex_needs_float64 and any(map(is_complex, dtypes)):
            return True
        return FLOAT64 in map(part_of, dtypes)

    def prepare(self, out: Operand | None = None) -> tuple[Arena, Callable[[], object]]:
        """The operands in place on the device, and a function that makes the call."""
        arena = Arena(self._device, self.operands, out)
        function = self._record.function or getattr(lw, self._record.op)
        options = self.options if out is None else {**self.options, "out": arena.out}

        def call() -> object:
            arguments: list[Any] = list(arena.arguments)
            if self._scene.labels == "plan":
                at, ignore = self._record.index_at, self.options.get("ignore")
                arguments[at] = lw.plan_index(arguments[at], self._scene.groups, ignore=ignore)
            return function(*arguments, **options)

        return arena, call

    def run(self) -> None:
        """Raises Mismatch, or whatever the op raised that it should not have."""
        if isinstance(self.expected, Refusal):
            self._run_refused(self.expected)
            return
        if not self._record.in_place:
            self._run_fresh(self.expected)
        if self._record.has_out:
            self._run_into_out(self.expected[0])

    def _run_fresh(self, expected: tuple[Expected, ...]) -> None:
        arena, call = self.prepare()
        first, second = (
            [self._fetch(each) for each in (result if isinstance(result, tuple) else (result,))]
            for result in (call(), call())
        )
        for got, again, wanted in zip(first, second, expected, strict=True):
            _judge(got, wanted, "the result")
            if got.tobytes() != again.tobytes():
                raise Mismatch("a second call gave other bits")
        _require_intact(arena)

    def _run_into_out(self, expected: Expected) -> None:
        layout = self._scene.out or self._result_layout() or "dense"
        arena, call = self.prepare(Operand(expected.values, layout))
        if call() is not arena.out:
            raise Mismatch("out was not returned")
        _judge(arena.read_out(), expected, "out")
        _require_intact(arena)

    def _run_refused(self, refusal: Refusal) -> None:
        in_place = self._record.updates and self._scene.out == "over"
        arena, call = self.prepare(Operand(self._arrays[0].values, "over") if in_place else None)
        try:
            call()
        except refusal.kind as error:
            if not isinstance(error, lw.Error) or not all(w in str(error) for w in refusal.words):
                message = f"{error!r} should be a lanewise error with {refusal.words}"
                raise Mismatch(message) from None
        else:
            raise Mismatch(f"it should have raised {refusal.kind.__name__}")
        _require_intact(arena)

    def _result_layout(self) -> str | None:
        """None where the operands differ in a way that leaves the order open."""
        layouts = {each.layout for each in self._arrays}
        if not self._record.keeps_order or layouts.isdisjoint(REORDERED):
            return "dense"
        alike = len(layouts) == 1 and len({each.values.shape for each in self._arrays}) == 1
        return layouts.pop() if alike else None

    def _fetch(self, result: object) -> Array:
        """The values of a fresh result, once its kind and its strides have been checked."""
        if isinstance(result, bool):
            return np.asarray(result)
        array, is_tensor = np.asarray(result), self._device != CPU or not self._arrays
        kind = lw.Tensor if is_tensor else np.ndarray if array.ndim else np.generic
        is_elsewhere = isinstance(result, lw.Tensor) and result.device != self._device
        if not isinstance(result, kind) or is_elsewhere:
            raise Mismatch(f"the result should be a {kind.__name__} on {self._device}: {result!r}")
        if array.size and (layout := self._result_layout()):
            wanted = strides_of(layout, array.shape, array.itemsize)
            strides = getattr(result, "strides", ())
            if any(n > 1 and a != b for n, a, b in zip(array.shape, strides, wanted, strict=True)):
                raise Mismatch(f"the result has strides {strides}; it should have {wanted}")
        return array


def _judge(got: Array, expected: Expected, name: str) -> None:
    wanted = expected.values
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        raise Mismatch(f"{name} is {got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}")
    with np.errstate(all="ignore"):
        right = expected.accepts(got)
    if not right.all():
        wrong = np.argwhere(~right)
        first = tuple(wrong[0].tolist())
        raise Mismatch(
            f"{len(wrong)} of {got.size} values in {name} are wrong; "
            f"at {first} it has {got[first]!r}, not {wanted[first]!r}"
        )


def _require_intact(arena: Arena) -> None:
    if changed := arena.damage():
        raise Mismatch(f"{changed} bytes changed in the inputs or in the guards around the arrays")
