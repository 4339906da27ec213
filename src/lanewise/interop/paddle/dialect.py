"""What a fused function's operators and methods mean on Paddle's tensors."""

from __future__ import annotations

import inspect
from collections.abc import Sequence

import numpy as np
import paddle

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape
from lanewise.fusion.constants import CONSTANT_TYPES, declare_pure
from lanewise.fusion.traced import Meaning, Traced, UserRecording
from lanewise.fusion.trials import Sample, Settings
from lanewise.graph.graph import Ref
from lanewise.graph.methods import OwnArray
from lanewise.graph.operators import COMPARISONS
from lanewise.graph.stand_ins import StandIn
from lanewise.interop.dialect import (
    AUTOGRAD,
    CASTS,
    AutogradTraced,
    along,
    converted,
    ints_in,
    power,
    promoting,
    viewing,
)
from lanewise.interop.paddle.adapter import PADDLE
from lanewise.ops import exact, normalisation
from lanewise.ops.elementwise import where
from lanewise.translation.table import NoTranslation

_COMPARING = "equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"


class PaddleTraced(AutogradTraced):
    adapter = PADDLE
    complaint = "PyLayer"
    mode = staticmethod(paddle.is_grad_enabled)

    @classmethod
    def argument(cls, recording: UserRecording, at: Ref, shape: Shape, array: object) -> Traced:
        recording.has_gradients |= PADDLE.needs_gradient(array)
        return super().argument(recording, at, shape, array)

    @classmethod
    def settings(cls) -> Settings:
        return paddle.get_default_dtype, paddle.is_autocast_enabled

    @classmethod
    def example(cls, shape: Shape, sample: Sample, device: Device) -> object:
        place = paddle.CPUPlace() if device == CPU else paddle.CUDAPlace(device.index)
        return paddle.to_tensor(super().example(shape, sample, device), place=place)

    @property
    def shape(self) -> Shape:
        size: Shape = paddle.Size(super().shape)
        return size


def _between_tensors(meaning: Meaning) -> Meaning:
    """Unlike its operators, Paddle's functions cast a number to the tensor's dtype."""

    def build(dtype: DType, x: object, y: object, /) -> object:
        if not (isinstance(x, StandIn) and isinstance(y, StandIn)):
            raise NoTranslation("an operand is a number; use the operator")
        return meaning.build(dtype, x, y)

    return meaning._replace(build=build)


def _clipped(result: DType, x: StandIn, /, min: object = None, max: object = None) -> object:
    if isinstance(min, StandIn) or isinstance(max, StandIn):
        raise NoTranslation("a bound is a tensor, of which Paddle reads one element")
    if result.is_float:  # a bound that is left out is the largest finite value
        most = float(np.finfo(np.float64 if result.size == 8 else np.float32).max)
        min, max = -most if min is None else min, most if max is None else max
    return AUTOGRAD["clip"].build(result, x, min, max)


def _cast(result: DType, x: StandIn, /, dtype: object = None) -> OwnArray:
    has_gradients = isinstance(x.recording, UserRecording) and x.recording.has_gradients
    if has_gradients and x.element.is_float and not result.is_float and paddle.is_grad_enabled():
        raise NoTranslation("Paddle carries a gradient through the integers; use lw.cast")
    return converted(result, x)


def _reshaped(x: OwnArray, /, *given: object, shape: object = None) -> OwnArray:
    """A 0 stands for the old extent."""
    sizes = ints_in(given if shape is None else (shape,))
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)])


def _transposed(x: OwnArray, /, perm: int | Sequence[int], other: int | None = None) -> OwnArray:
    return x.transpose(perm) if other is None else x.swapaxes(perm, other)


_MEANINGS = {
    **AUTOGRAD,
    **{
        name: _between_tensors(AUTOGRAD[each.method])
        for own, each in zip(_COMPARING, COMPARISONS, strict=True)
        for name in (own, each.name)
    },
    **dict.fromkeys(("astype", "cast", *CASTS), Meaning(_cast)),
    **dict.fromkeys(("clip", "clamp"), Meaning(_clipped)),
    "min": AUTOGRAD["amin"],
    "max": AUTOGRAD["amax"],
    **dict.fromkeys(("__pow__", "pow"), power(takes_roots=False)),
    "sign": promoting(exact.sign),
    "relu": promoting(lambda x: where(x > 0, x, False)),
    "softmax": along(normalisation.softmax, None),
    "reshape": viewing(_reshaped),
    "transpose": viewing(_transposed),
}

PaddleTraced.learn({x: _MEANINGS[x] for x in _MEANINGS if hasattr(paddle.Tensor, x)})
for _name, _meaning in _MEANINGS.items():
    for _home in paddle, paddle.nn.functional:
        if not _name.startswith("_") and inspect.isroutine(getattr(_home, _name, None)):
            PaddleTraced.intercept(getattr(_home, _name), _meaning)
PaddleTraced.intercept(paddle.nn.functional.softmax, along(normalisation.softmax, -1))
CONSTANT_TYPES.add(paddle.dtype)
declare_pure(paddle.Tensor, paddle.no_grad, paddle.to_tensor, paddle.zeros, paddle.ones)
declare_pure(paddle.full, paddle.arange, paddle.linspace, paddle.finfo, paddle.iinfo)
