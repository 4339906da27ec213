"""What a fused function's operators and methods mean on Paddle's tensors."""

from __future__ import annotations

from collections.abc import Sequence

import paddle

from lanewise.core.device import CPU, Device
from lanewise.core.shapes import Shape
from lanewise.fusion.constants import CONSTANT_TYPES, declare_pure
from lanewise.fusion.traced import Meaning
from lanewise.fusion.trials import Sample, Settings
from lanewise.graph.methods import OwnArray
from lanewise.graph.operators import COMPARISONS
from lanewise.interop.dialect import (
    AUTOGRAD,
    AutogradTraced,
    along,
    as_given,
    converted,
    ints_in,
    viewing,
)
from lanewise.interop.paddle.adapter import PADDLE
from lanewise.ops import normalisation
from lanewise.translation import indexing
from lanewise.translation.operands import strong
from lanewise.translation.table import Effect, NoTranslation

_COMPARING = "equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"


class PaddleTraced(AutogradTraced):
    adapter = PADDLE
    complaint = "PyLayer"
    mode = staticmethod(paddle.is_grad_enabled)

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


def _indexed(x: OwnArray, key: object) -> OwnArray:
    if any(indexing.is_array(item) and not strong(item).ndim for item in indexing.items_of(key)):
        raise NoTranslation("it has a 0-d array")
    return x[key]


def _reshaped(x: OwnArray, /, *given: object, shape: object = None) -> OwnArray:
    """A 0 stands for the old extent."""
    sizes = ints_in(given if shape is None else (shape,))
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)])


def _transposed(x: OwnArray, /, perm: int | Sequence[int], other: int | None = None) -> OwnArray:
    return x.transpose(perm) if other is None else x.swapaxes(perm, other)


_MEANINGS = {
    **AUTOGRAD,
    **{name: AUTOGRAD[each.method] for name, each in zip(_COMPARING, COMPARISONS, strict=True)},
    **dict.fromkeys(("astype", "cast"), Meaning(lambda result, x, /, dtype: converted(result, x))),
    "min": AUTOGRAD["amin"],
    "max": AUTOGRAD["amax"],
    "softmax": along(normalisation.softmax, -1),
    "reshape": viewing(_reshaped),
    "transpose": viewing(_transposed),
    "__getitem__": as_given(_indexed, Effect.VIEW_OR_COPY),
}

PaddleTraced.learn({x: _MEANINGS[x] for x in _MEANINGS if hasattr(paddle.Tensor, x)})
for _name, _meaning in _MEANINGS.items():
    for _home in paddle, paddle.nn.functional:
        if not _name.startswith("_") and hasattr(_home, _name):
            PaddleTraced.intercept(getattr(_home, _name), _meaning)
CONSTANT_TYPES.add(paddle.dtype)
declare_pure(paddle.Tensor, paddle.no_grad, paddle.to_tensor, paddle.zeros, paddle.ones)
declare_pure(paddle.full, paddle.arange, paddle.linspace)
