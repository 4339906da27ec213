"""Random fused functions, judged by chaining the oracles of their steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.system.host_memory import Array
from lanewise.testing import samples, scenes, values
from lanewise.testing.arena import Operand
from lanewise.testing.exact import Expected, Refusal, is_complex, promoted
from lanewise.testing.records import RECORDS, Record
from lanewise.testing.samples import Arguments, Sampler

_BY_OP = {record.op: record for record in reversed(RECORDS)}  # an op's first is its plainest
_UNARY = [r.op for r in RECORDS if r.fixed_bits and r.has_out and r.sample is samples.unary]
_BINARY = [r.op for r in RECORDS if r.fixed_bits and r.sample in (samples.binary, samples.compared)]
_X, _Y, _FLOAT, _INDEX = range(4)  # the function's arguments, which are the first values


class RandomStep(NamedTuple):
    op: str
    inputs: tuple[int, ...]  # the numbers of earlier values
    options: tuple[tuple[str, object], ...] = ()

    def __repr__(self) -> str:
        options = (f"{name}={value}" for name, value in self.options)
        return f"{self.op}({', '.join([*(f'v{each}' for each in self.inputs), *options])})"


class RandomGraph(NamedTuple):
    steps: tuple[RandomStep, ...]
    outputs: tuple[int, ...]

    def run(self, *operands: object) -> tuple[object, ...]:
        """The function itself, to fuse or to run one op at a time."""
        known = list(operands)
        for op, inputs, options in self.steps:
            known.append(getattr(lw, op)(*(known[each] for each in inputs), **dict(options)))
        return tuple(known[each] for each in self.outputs)


def _expect(step: RandomStep, known: Sequence[Array | float]) -> Expected:
    expected = _BY_OP[step.op].oracle(*(known[each] for each in step.inputs), **dict(step.options))
    assert isinstance(expected, Expected)
    return expected


def _oracle(*operands: Array | float, graph: RandomGraph) -> tuple[Expected, ...]:
    known, expected = list(operands), {}
    for step in graph.steps:
        expected[len(known)] = result = _expect(step, known)
        known.append(result.values)
    return tuple(expected[each] for each in graph.outputs)


class _GraphDrawer:
    """Follows dtypes by running the oracles on arrays of one element."""

    def __init__(self, sampler: Sampler, x: Dtype, y: Dtype) -> None:
        self._s, self._pick = sampler, sampler.pick
        single = (1,) * len(sampler.scene.shape)
        arrays = np.ones(single, x), np.ones(single, y)
        self._known: list[Array | float] = [*arrays, 1.0, np.zeros(1, "i4")]
        self._whole = [_X]  # the values of the scene's shape
        self._partners = [_Y, _FLOAT]  # those that broadcast to it
        self._is_finishing = False
        self.steps: list[RandomStep] = []

    def _add(self, op: str, *inputs: int, **options: object) -> int | None:
        """The new value, unless the op refuses these dtypes or the device lacks the result's."""
        step = RandomStep(op, inputs, tuple(options.items()))
        if not _BY_OP[op].takes(promoted(*(self._known[each] for each in inputs))):
            return None
        try:
            result, _, slack = _expect(step, self._known)
        except Refusal:
            return None
        # The bits of a complex product and its like are not fixed, so nothing may build on them.
        if result.dtype not in self._s.dtypes or (slack is not None and not self._is_finishing):
            return None
        self.steps.append(step)
        self._known.append(result)
        return len(self._known) - 1

    def _recent(self) -> int:
        return self._pick(self._whole[-1], self._whole[-1], self._pick(*self._whole))

    def _partner(self) -> int:
        return self._pick(*self._partners, self._pick(*self._whole))

    def grow(self) -> None:
        """Add a step whose bits are fixed, so that later steps can build on it."""
        x, axis = self._recent(), self._s.scene.axis
        kind = self._pick(*["binary"] * 5, "unary", "cast", "where", "flip", "gather", "count")
        if kind == "binary":
            pair = (x, self._partner())
            value = self._add(self._pick(*_BINARY, *_BINARY[:4] * 2), *self._pick(pair, pair[::-1]))
        elif kind == "cast":
            value = self._add("cast", x, dtype=self._pick(*self._s.dtypes))
        elif kind == "where":
            value = self._add("where", self._recent(), x, self._partner())
        elif kind == "flip":
            value = self._add("flip", x, axis=axis)
        elif kind == "gather" and self._s.scene.shape:
            value = self._add("gather", x, _INDEX)
        elif kind == "count":
            counted = self._add("count_nonzero", x, axis=axis, keepdim=True)
            if counted is not None:
                self._partners.append(counted)
            return
        else:
            value = self._add(self._pick(*_UNARY), x)
        if value is not None:
            self._whole.append(value)

    def finish(self) -> int | None:
        """Add a step that is only an output."""
        x, shape, self._is_finishing = self._recent(), self._s.scene.shape, True
        is_unordered = is_complex(promoted(self._known[x]))
        op = self._pick(
            *("sum", "sum", "mean", "nanmax", "min", "argmax", "any", "copy", "transpose"),
            *(("segment_reduce", "index_add", "scatter") if shape else ()),
            # With more axes, these would keep their operands' order, which outputs here do not.
            *(("multiply", "divide") if is_unordered and len(shape) < 2 else ()),
        )
        if op in ("multiply", "divide"):
            return self._add(op, x, self._partner())
        if op in ("copy", "transpose"):
            return self._add(op, x)
        if op == "segment_reduce":
            reduce = self._pick("sum", "mean" if is_unordered else "max")
            return self._add(op, x, _INDEX, size=max(shape[0], 1), reduce=reduce)
        if op in ("index_add", "scatter"):
            alike = [v for v in self._whole if promoted(self._known[v]) == promoted(self._known[x])]
            return self._add(op, self._pick(*alike), _INDEX, x)
        return self._add(op, x, axis=self._s.scene.axis)


def _sample(s: Sampler) -> Arguments:
    shape = s.scene.shape
    x, y = s.array(), s.array(s.pick(shape, shape, shape[-1:]), s.pick(s.dtype, s.pick(*s.dtypes)))
    rows = shape[0] if shape else 1
    index = Operand(values.labels(s.rng, "uniform", rows, rows).astype(np.int32))
    builder = _GraphDrawer(s, x.values.dtype, y.values.dtype)
    for _ in range(s.pick(1, 2, 3, 5, 8)):
        builder.grow()
    outputs: list[int] = []
    wanted = s.pick(1, 1, 2, 3)
    while len(outputs) < wanted:
        if (output := builder.finish()) is not None:
            outputs.append(output)
    graph = RandomGraph(tuple(builder.steps), tuple(outputs))
    return Arguments((x, y, s.rng.random() * 4 - 1, index), {"graph": graph})


@lru_cache(maxsize=8)
def _fused(graph: RandomGraph) -> Callable[..., object]:
    return lw.fuse(graph.run)


FUSION = Record(
    "fuse",
    _sample,
    _oracle,
    scenes=[scene for scene in scenes.REDUCTIONS if np.prod(scene.shape) < scenes.LARGE],
    flavours=(values.mixed, values.few, values.gappy),
    keeps_order=False,
    has_out=False,
    function=lambda *operands, graph: _fused(graph)(*operands),
)
