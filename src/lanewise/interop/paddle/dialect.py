"""What a fused function's operators and methods mean on Paddle's tensors."""

from __future__ import annotations

from collections.abc import Hashable

import paddle

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape
from lanewise.fusion.constants import CONSTANT_TYPES, declare_pure
from lanewise.fusion.traced import Meaning
from lanewise.fusion.trials import Sample
from lanewise.graph.methods import OwnArray
from lanewise.graph.operators import COMPARISONS
from lanewise.interop.dialect import (
    AUTOGRAD,
    AutogradTraced,
    along,
    as_given,
    converted,
    flattened,
    held,
    ints_in,
    reducing,
    viewing,
)
from lanewise.interop.paddle.adapter import PADDLE
from lanewise.ops import normalisation, statistics
from lanewise.ops.elementwise import isfinite, where
from lanewise.ops.movement import stop_gradient
from lanewise.translation import indexing, movement
from lanewise.translation.operands import Ints, Operand, strong
from lanewise.translation.table import Build, Effect, NoTranslation

_COMPARING = "equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"


class PaddleTraced(AutogradTraced):
    adapter = PADDLE
    complaint = "PyLayer"
    mode = staticmethod(paddle.is_grad_enabled)

    @classmethod
    def settings(cls) -> Hashable:
        return paddle.get_default_dtype(), paddle.is_autocast_enabled()

    @classmethod
    def example(cls, shape: Shape, sample: Sample, device: Device) -> object:
        place = paddle.CPUPlace() if device == CPU else paddle.CUDAPlace(device.index)
        return paddle.to_tensor(super().example(shape, sample, device), place=place)

    @property
    def shape(self) -> Shape:
        size: Shape = paddle.Size(super().shape)
        return size


def _extreme(op: Build) -> Meaning:
    """Each element that ties gets the whole gradient."""

    def extreme(x: OwnArray, axis: Ints | None, keepdim: bool) -> OwnArray:
        fixed = stop_gradient(x)
        if x.dtype.kind in "biu":
            return op(x, axis, keepdim=keepdim)
        zeros = where((fixed == op(fixed, axis, keepdim=True)) & isfinite(x), fixed - x, False)
        return op(fixed, axis, keepdim=keepdim) - statistics.sum(zeros, axis, keepdim=keepdim)

    return reducing(extreme)


def _clipped(
    dtype: DType, x: OwnArray, /, min: Operand | None = None, max: Operand | None = None
) -> OwnArray:
    """An element that equals a bound gets no gradient."""
    if isinstance(min, OwnArray) or isinstance(max, OwnArray):
        raise NoTranslation("a bound is a tensor")
    x = held(x, dtype)
    x = x if min is None else where(x <= held(min, dtype), held(min, dtype), x)
    return x if max is None else where(x >= held(max, dtype), held(max, dtype), x)


def _indexed(x: OwnArray, key: object) -> OwnArray:
    if any(indexing.is_array(item) and not strong(item).ndim for item in indexing.items_of(key)):
        raise NoTranslation("it has a 0-d array")
    return x[key]


def _reshaped(x: OwnArray, /, *given: object, shape: object = None) -> OwnArray:
    """A 0 stands for the old extent."""
    sizes = ints_in(given if shape is None else (shape,))
    return x.reshape([x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)])


_MEANINGS = {
    **AUTOGRAD,
    **{name: AUTOGRAD[each.method] for name, each in zip(_COMPARING, COMPARISONS, strict=True)},
    **dict.fromkeys(("astype", "cast"), Meaning(lambda result, x, /, dtype: converted(result, x))),
    "min": _extreme(statistics.min),
    "max": _extreme(statistics.max),
    "clip": Meaning(_clipped),
    "softmax": along(normalisation.softmax, -1),
    "log_softmax": along(normalisation.log_softmax, -1),
    "tile": as_given(lambda x, /, repeat_times: movement.tile(x, repeat_times)),
    "flip": as_given(lambda x, /, axis: +movement.flip(x, axis)),
    "reshape": viewing(_reshaped),
    "flatten": viewing(
        lambda x, /, start_axis=0, stop_axis=-1: flattened(x, start_axis, stop_axis)
    ),
    "transpose": viewing(lambda x, /, perm: x.transpose(perm)),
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
