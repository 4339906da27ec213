"""What a fused function's operators and methods mean on PyTorch's tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self, cast

import torch

from lanewise.core.device import Device
from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape, as_axis
from lanewise.fusion.constants import CONSTANT_TYPES, declare_pure
from lanewise.fusion.traced import Meaning, Traced, UserRecording
from lanewise.fusion.trials import Sample, Settings
from lanewise.graph.graph import Ref
from lanewise.graph.methods import OwnArray
from lanewise.graph.stand_ins import StandIn
from lanewise.graph.trees import Args, Options
from lanewise.interop.dialect import (
    AUTOGRAD,
    AutogradTraced,
    along,
    as_given,
    checked_axes,
    converted,
    power,
    promoting,
    viewing,
)
from lanewise.interop.torch import state
from lanewise.interop.torch.adapter import TORCH
from lanewise.ops import exact, gathering, normalisation, statistics
from lanewise.ops.elementwise import where
from lanewise.translation.table import NoTranslation

_OF_AUTOCAST = [
    partial(ask, device)
    for ask in (torch.is_autocast_enabled, torch.get_autocast_dtype)
    for device in ("cpu", "cuda")
]


class TorchTraced(AutogradTraced, torch.Tensor):  # type: ignore[misc]
    """PyTorch's C++ trusts `isinstance`, so this is a real tensor, which has no memory. Its
    `variant` is of a user's subclass."""

    adapter = TORCH
    advice = f'{Traced.advice}; torch.compile(function, backend="lanewise") takes any PyTorch code'

    def __new__(cls, *_args: object) -> Self:
        shell: Self = state.empty_shell(cls, (), dispatch_sizes_strides_policy="sizes")
        return shell

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., object], _: object, args: Args, options: Options | None = None
    ) -> object:
        speaker = cls.first_in((args, options))
        assert speaker is not None
        is_property = getattr(function, "__name__", "") == "__get__"
        named = getattr(function, "__self__", None) if is_property else function
        title = f"PyTorch's {getattr(named, '__name__', function)}"
        if function not in _FUNCTIONS:
            speaker.refuse(title)
        return speaker.call(title, function, _FUNCTIONS[function], args, options or {})

    @classmethod
    def __torch_dispatch__(cls, function: object, _: object, args: Args, *_more: object) -> int:
        speaker = cls.first_in(args)
        assert speaker is not None
        if function is not torch.ops.aten.dim.default:  # which chooses among overloads
            speaker.refuse("this call", "it is an autograd.Function, or it needs a tensor's memory")
        return speaker.ndim

    @classmethod
    def result(cls, recording: UserRecording, plain: StandIn) -> Traced:
        traced = super().result(recording, plain)
        if cls.has_switched_mode(traced) and state.is_in_a_custom_function():
            traced.refuse("an autograd.Function or inference_mode", "its rules would be lost")
        if cls.has_switched_mode(traced) and state.known_dual_level() >= 0:
            traced.refuse("no_grad", "it does not stop the forward mode")
        return traced

    @classmethod
    def argument(cls, recording: UserRecording, at: Ref, shape: Shape, array: object) -> Traced:
        traced = super().argument(recording, at, shape, array)
        package = type(array).__module__.partition(".")[0]
        traced.variant = package not in ("torch", "torch_geometric")
        if traced.variant or type(array) is torch.nn.Parameter:
            vars(traced)["_kind"] = type(array)
        return traced

    def _class(self) -> type:
        return cast(type, vars(self).get("_kind", torch.Tensor))

    def operand(self) -> Traced:
        if self.variant:
            self.refuse(f"a {self._class().__name__}'s own call", "a subclass may change it")
        return self

    mode = staticmethod(torch.is_grad_enabled)

    @classmethod
    def settings(cls) -> Settings:
        usual = torch.get_default_dtype, state.is_autocasting
        return (*usual, *_OF_AUTOCAST) if state.is_autocasting() else usual

    @classmethod
    def example(cls, shape: Shape, sample: Sample, device: Device) -> object:
        with state.eagerly():
            return torch.ones(shape, dtype=TORCH.dtype_for(sample.dtype), device=str(device))

    @classmethod
    def run(cls, call: Callable[..., object], examples: Sequence[object]) -> object:
        with state.eagerly():
            return call(*examples)

    @property
    def shape(self) -> Shape:
        size: Shape = torch.Size(super().shape)
        return size

    @property
    def device(self) -> torch.device:
        return torch.device(str(super().device))

    def size(self, dim: int | None = None) -> Shape | int:  # type: ignore[override]
        return self.shape if dim is None else self.shape[dim]

    def numel(self) -> int:
        return math.prod(self.shape)

    is_cuda = property(lambda self: self.recording.device.backend == "cuda")

    def is_floating_point(self) -> bool:
        return self.element.is_float

    def is_complex(self) -> bool:
        return self.element.is_complex


def _extreme(name: str) -> Meaning:
    """Along an axis it gives the places too, and only those get a gradient."""

    def build(dtype: DType, x: OwnArray, /, axis: object = None, keepdim: bool = False) -> object:
        if isinstance(axis, OwnArray):
            return AUTOGRAD[f"{name}imum"].build(dtype, x, axis)
        if axis is None:
            return getattr(statistics, name)(x)
        along = as_axis(checked_axes(cast(int, axis), keepdim), x.ndim)
        places = getattr(statistics, f"arg{name}")(x, along, keepdim=True)
        pair = gathering.take_along_axis(x, places, along), places
        return getattr(torch.return_types, name)([y if keepdim else y.squeeze(along) for y in pair])

    return Meaning(build)


def _moved(result: DType, x: OwnArray, /, dtype: object) -> OwnArray:
    if not isinstance(dtype, torch.dtype | OwnArray):
        raise NoTranslation("it may change the device")
    return converted(result, x)


def _gathered(x: OwnArray, /, axis: int, index: OwnArray) -> OwnArray:
    """The index may be shorter than the array on any axis."""
    along = as_axis(axis, x.ndim)
    part = x[tuple(slice(None if at == along else n) for at, n in enumerate(index.shape))]
    return gathering.take_along_axis(part, index, along)


_MEANINGS = {
    **AUTOGRAD,
    **dict.fromkeys(("reshape", "view"), viewing(lambda x, /, *shape: x.reshape(*shape))),
    **dict.fromkeys(("__pow__", "pow"), power(takes_roots=True)),
    "sign": promoting(lambda x: where(x != x, False, exact.sign(x))),
    "relu": promoting(lambda x: where(x <= 0, False, x)),
    "t": AUTOGRAD["T"],
    "to": Meaning(_moved),
    "min": _extreme("min"),
    "max": _extreme("max"),
    "softmax": along(normalisation.softmax, None),
    "log_softmax": along(normalisation.log_softmax, None),
    "gather": as_given(_gathered),
    "transpose": AUTOGRAD["swapaxes"],
}
_FUNCTIONS = {
    function: meaning
    for name, meaning in _MEANINGS.items()
    for home in (torch, torch.Tensor, torch.nn.functional)
    if callable(function := getattr(home, name, None))
    if (home, name) != (torch.Tensor, "where")  # whose condition comes second
}

TorchTraced.learn({x: _MEANINGS[x] for x in _MEANINGS if hasattr(torch.Tensor, x) and x != "where"})
CONSTANT_TYPES.update((torch.dtype, torch.device, torch.Size, torch.finfo, torch.iinfo))
declare_pure(*_FUNCTIONS, torch.Tensor, torch.no_grad, torch.finfo, torch.iinfo, torch.is_tensor)
declare_pure(torch.tensor, torch.zeros, torch.ones, torch.full, torch.arange, torch.linspace)
