"""Tensor: a strided view of memory on one device."""

from __future__ import annotations

import warnings
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.arrays import exports
from lanewise.arrays.borrowed import Pinned, Revocable, refuse_if_freed
from lanewise.core.device import CPU, Device, Memory, as_device, locate
from lanewise.core.dtypes import NumpyDtype, as_dtype
from lanewise.core.errors import DeviceError, InvalidArgumentError, InvalidTypeError, check_format
from lanewise.core.shapes import Shape, Strides, within_limits
from lanewise.core.slicing import Window, basic_index, reshaping, resolved_shape
from lanewise.core.spec import ArraySpec
from lanewise.graph.methods import OwnArray
from lanewise.system import dlpack, host_memory
from lanewise.system.host_memory import Array, address_of, array_at
from lanewise.targets.contexts import BUILT_IN, context_of, streams_of

PICKLE_VERSION = 1


class Tensor(OwnArray):
    """An array on a device. Make one with `lanewise.asarray`."""

    __module__ = "lanewise"  # the name that pickles hold
    __slots__ = ("__weakref__", "_location", "_memory", "_offset", "_spec", "_writable")

    def __init__(self, *_args: object, **_options: object) -> None:
        raise InvalidTypeError("make a Tensor with lanewise.asarray or lanewise.full")

    def _bind(self, spec: ArraySpec, memory: Memory, offset: int, writable: bool) -> Tensor:
        self._spec, self._memory, self._offset, self._writable = spec, memory, offset, writable
        self._location = locate(memory, offset)
        return self

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> NumpyDtype:
        return self._spec.dtype.numpy

    @property
    def device(self) -> Device:
        return self._spec.device

    @property
    def strides(self) -> Strides:
        """The step along each axis, in bytes."""
        return self._spec.strides

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._spec.size

    @property
    def memory(self) -> Memory:
        """For kernels: the block that holds the elements."""
        return self._memory

    @property
    def offset(self) -> int:
        """For kernels: the first element's place in `memory`, in bytes."""
        return self._offset

    def to(self, device: str | Device) -> Tensor:
        """This tensor if it is on `device` already, and otherwise a copy there."""
        target = as_device(device)
        if target == self.device:
            return self
        host = self._on_host()
        if target == CPU:
            return from_numpy(host)
        moved = empty(ArraySpec.dense(self.shape, self._spec.dtype, target))
        write(moved, host)
        return moved

    def numpy(self) -> Array:
        """A NumPy array: a view of a CPU tensor, and a copy of any other."""
        host = self._on_host()
        if isinstance(self._memory, Revocable) and self.device == CPU:
            self._memory.pin()
        return host

    def _on_host(self) -> Array:
        """As `numpy`, for a use that ends before the memory's owner could free it."""
        refuse_if_freed(self._memory, "this")
        if self.device == CPU:
            assert isinstance(self._location, int)
            return array_at(self._location, self._spec, self._memory, self._writable)
        if self._spec.is_c_contiguous:
            host = host_memory.empty(ArraySpec.dense(self.shape, self._spec.dtype, CPU))
            if host.size:
                context_of(self.device).copy_to_host(_bytes_of(host), self._memory, self._offset)
            return host
        if self.device.backend in BUILT_IN and self._spec.dtype.size < 8:
            return self.copy().numpy()
        return _in_c_order(_fetch_span(self)[1])

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise InvalidArgumentError(f"item: the shape is {self.shape}; it must hold one element")
        return self._on_host().item()

    def tolist(self) -> Any:
        return self._on_host().tolist()

    def _sliced(self, key: object) -> Tensor:
        return self._through(basic_index(self.shape, key))

    def _reshaped(self, shape: object) -> Tensor:
        window = reshaping(self.shape, resolved_shape(shape, self.size), [self.strides])
        return self._through(window) if window else self.copy()._reshaped(shape)

    def _permuted(self, axes: tuple[int, ...]) -> Tensor:
        return self._through(Window.permuting(self.shape, axes))

    def _through(self, window: Window) -> Tensor:
        spec = self._spec._replace(shape=window.shape, strides=window.strides(self.strides))
        offset = self._offset + (window.offset(self.strides) if spec.size else 0)
        return view(spec, self._memory, offset, self._writable)

    def _part(self, is_imaginary: bool) -> Tensor:
        part = self._spec.dtype.part
        offset = self._offset + (part.size if is_imaginary and self.size else 0)
        return view(self._spec._replace(dtype=part), self._memory, offset, self._writable)

    def _diagonal(self) -> Tensor:
        strides = *self.strides[:-2], sum(self.strides[-2:])
        spec = self._spec._replace(shape=self.shape[:-1], strides=strides)
        return view(spec, self._memory, self._offset, self._writable)

    if TYPE_CHECKING:  # see Note [Methods]

        def __setitem__(self, key: object, value: object) -> None: ...

        def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType: ...

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.shape or not self._spec.dtype.is_integer:
            raise InvalidTypeError("only a 0-d integer Tensor can stand for an index")
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __array__(self, dtype: NumpyDtype | None = None, copy: bool | None = None) -> Array:
        if self.device == CPU:
            return np.array(self._on_host() if copy else self.numpy(), dtype, copy=copy)
        if copy is False:
            raise InvalidArgumentError(f"a Tensor on {self.device} must be copied to reach NumPy")
        return np.asarray(self.numpy(), dtype)

    def to_device(self, device: str | Device, /, *, stream: None = None) -> Tensor:
        """The array API's name for `to`."""
        if stream is not None:
            raise InvalidArgumentError(f"to_device: stream is {stream!r}; it must be None")
        return self.to(device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_code(self.device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """A DLPack capsule. Unless `copy` is False, what cannot be shared safely is copied."""
        versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
        moving = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if moving and tuple(dl_device or ()) != dlpack.device_code(CPU):
            raise BufferError(f"a Tensor on {self.device} cannot be exported to {dl_device}")
        if not moving and self.device.backend not in ("cpu", "cuda"):
            raise BufferError(f"memory on {self.device} cannot be shared; call .to('cpu') first")
        refuse_if_freed(self._memory, "this")
        obstacle = "is on another device" if moving else None
        if not (moving or copy):
            obstacle = exports.why_not_shared(self._spec, self._memory, self._writable, versioned)
        if obstacle and copy is False:
            raise BufferError(f"this Tensor {obstacle}, so it cannot be exported without a copy")
        # PyTorch, Paddle and CuPy would write through a capsule that forbids it.
        is_guarded = copy is None and not (self._writable or obstacle)
        source = self
        if obstacle or copy or is_guarded:
            source = self.to(CPU) if moving else self.copy()
        assert isinstance(source._location, int)
        writable = source._writable and not is_guarded
        contents = dlpack.CapsuleContents(source._spec, source._location, writable)
        loan = exports.lend(source._memory, source.device, stream)
        return dlpack.make(contents, loan, versioned=versioned, copied=source is not self)

    def __repr__(self) -> str:
        values = np.array2string(self._on_host(), separator=", ", prefix="Tensor(")
        return f"Tensor({values}, shape={self.shape}, dtype={self.dtype}, device='{self.device}')"

    def __getstate__(self) -> dict[str, object]:
        return {
            "version": PICKLE_VERSION,
            "dtype": self._spec.dtype.name,
            "shape": self.shape,
            "device": str(self.device),
            "data": _bytes_of(_in_c_order(self._on_host())).tobytes(),  # little-endian
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("Tensor", state.get("version"), PICKLE_VERSION)
        data = np.frombuffer(bytearray(state["data"]), as_dtype(state["dtype"]).numpy)
        tensor = from_numpy(data.reshape(state["shape"]))
        try:
            tensor = tensor.to(state["device"])
        except DeviceError as error:
            message = f"a Tensor pickled on {state['device']} opens on the CPU: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._bind(tensor._spec, tensor._memory, tensor._offset, True)


def view(spec: ArraySpec, memory: Memory, offset: int = 0, writable: bool = True) -> Tensor:
    return object.__new__(Tensor)._bind(spec, memory, offset, writable)


def empty(spec: ArraySpec) -> Tensor:
    """An uninitialised tensor like the dense `spec`."""
    return view(spec, context_of(spec.device).allocate(max(spec.nbytes, 1)))


def give_back_when_idle(borrowed: Memory, device: Device) -> None:
    """Its owner must not recycle the memory under work that our stream still holds."""
    if device != CPU:
        borrowed._when_dropped(streams_of(device).end_borrowing, borrowed.handle)


def numpy_spec(array: Array, argument: str = "the array") -> ArraySpec:
    dtype = as_dtype(array.dtype, f"the dtype of {argument}")
    swapped = not array.dtype.isnative and dtype.size > 1
    return ArraySpec(within_limits(array.shape), array.strides, dtype, CPU, swapped)


def from_numpy(array: Array) -> Tensor:
    """A tensor on the same memory, or on a copy if its bytes are swapped."""
    spec = numpy_spec(array)
    if spec.swapped:
        return from_numpy(_in_c_order(array))
    return view(spec, Pinned(array), 0, array.flags.writeable)


def write(target: Tensor, values: Array) -> None:
    """Copy host values of the same shape and dtype to a tensor on any device, with no kernel."""
    if not target.size:
        return
    if target._spec.is_c_contiguous:
        block, start = _bytes_of(_in_c_order(values)), target._offset
    else:
        block, elements = _fetch_span(target)
        elements[...] = values
        start = target._offset + target._spec.span()[0]
    context_of(target.device).copy_to_device(target._memory, start, block)


def _fetch_span(tensor: Tensor) -> tuple[Array, Array]:
    """The bytes from a tensor's lowest element to its highest, and its elements among them."""
    low, high = tensor._spec.span()
    block = np.empty(high - low, np.uint8)
    context_of(tensor.device).copy_to_host(block, tensor._memory, tensor._offset + low)
    return block, array_at(address_of(block) - low, tensor._spec, block)


def _in_c_order(array: Array) -> Array:
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder(), "C")
    return array if array.flags.c_contiguous else from_numpy(array).copy().numpy()


def _bytes_of(dense: Array) -> Array:
    return dense.reshape(-1).view(np.uint8)
