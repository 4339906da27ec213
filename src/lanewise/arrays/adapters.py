"""How the engine sees each library's arrays, and how it makes results of the same kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, SupportsInt, TypeVar, cast

import numpy as np

from lanewise.arrays import libraries, tensor
from lanewise.arrays.borrowed import Revocable, refuse_if_freed
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, DEVICE_ALIGNMENT, Device, Location, Memory
from lanewise.core.dtypes import DType
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, MixedArraysError
from lanewise.core.shapes import Shape
from lanewise.core.spec import ArraySpec
from lanewise.graph.stand_ins import Infer, Unknown
from lanewise.marks.labelled import Labelled, kind_of_marks
from lanewise.native.cache import Handler
from lanewise.native.function import Function
from lanewise.native.records import DESCRIBERS
from lanewise.system import host_memory
from lanewise.system.host_memory import Array, address_of
from lanewise.targets.contexts import context_of, streams_of

if TYPE_CHECKING:
    import typing_extensions

    #: One library's array. To a bare `Adapter`, which may be any library's, it is just an object.
    Own = typing_extensions.TypeVar("Own", default=object)
else:
    Own = TypeVar("Own")  # which takes a default only from Python 3.13

#: (what else sets the array apart, its shape, its strides, the bytes in a unit of those, its item
#: size, its address, and the block that this lies in or None). The shape and strides are tuples.
Description = tuple[Hashable, Shape, Sequence[int], int, int, int, object]
#: (shape, strides in elements, bytes) to an uninitialised, dense array.
Allocate = Callable[[Shape, Sequence[int], int], Own]
#: (the call's answer, out, *args) to the answer that the caller gets.
After = Callable[..., object]


class Maker(NamedTuple):
    storage: Adapter[Any]  # the library that allocates it
    finish: Callable[[Any], object] | None  # what turns that array, once filled, into the result


class Adapter(ABC, Generic[Own]):
    """Only `describe`, `locate`, `stream` and `mark_written` run on every call. What the other
    methods decide goes into a template, so it must follow from the description."""

    name: str
    lazy = False  # results are recipes, which nothing here may compute
    team: Callable[[], int] | None = None  # as `NativePlan.team`

    @abstractmethod
    def describe(self, x: Own) -> Description | None:
        """For Note [Signatures]. An array on a device must give its misalignment too. With None,
        nothing of the call is cached."""

    @abstractmethod
    def spec(self, x: Own, argument: str) -> ArraySpec:
        """Raises for an array that cannot be served."""

    @abstractmethod
    def locate(self, x: Own) -> Location: ...

    @abstractmethod
    def allocator(self, dtype: DType, device: Device) -> Allocate[Own]: ...

    @abstractmethod
    def why_read_only(self, x: Own) -> str | None:
        """Completes "out is ...", if `x` must not be written."""

    @abstractmethod
    def class_for(self, dtype: DType, rank: int) -> type:
        """Of a result."""

    def dtype_for(self, dtype: DType) -> object:
        """The `dtype` attribute of a result."""
        return dtype.numpy

    def maker(self, dtype: DType, device: Device, rank: int) -> Maker:
        """How a call's result is made."""
        return Maker(self, None)

    def mark_written(self, x: Own) -> None:
        """Tell the library that `x` has changed."""

    def stream(self, device: Device) -> int | None:
        """The library's current stream, if it has streams on this device."""
        return None

    def wait(self, device: Device) -> None:
        """Make the context's own stream wait for the library's current one."""
        stream = self.stream(device)
        if stream is not None:
            streams = streams_of(device)
            streams.order_streams(stream, streams.stream_handle)

    def resume(self, device: Device) -> None:
        """Make the library's current stream wait for the context's own."""
        stream = self.stream(device)
        if stream is not None:
            streams = streams_of(device)
            streams.order_streams(streams.stream_handle, stream)

    def divert(self, function: Function, out: object, args: tuple[object, ...]) -> Handler | None:
        """A handler that takes such calls over: to convert the arrays, say, or to stay lazy."""
        return None

    def tracker(
        self, function: Function, specs: Sequence[object], args: tuple[object, ...]
    ) -> After | None:
        """What tells the library's autograd of such calls. `specs` are as `Call.args`."""
        return None

    def assigner(
        self, function: Function, spec: ArraySpec, out: object, args: tuple[object, ...]
    ) -> Handler | None:
        """A handler that takes over where autograd must see the write to `out`."""
        return None

    def records_gradients(self) -> bool:
        """Whether the library has an autograd, and it is switched on."""
        return False

    def inference(self, args: Sequence[object]) -> Infer | None:
        """What finds shapes, if some of these arguments' sizes are symbols of the library's."""
        return None

    def example_of(self, value: object) -> object:
        """A real int for a symbolic size, with no guard on it. Any other value stays."""
        return value

    def verdict_in(self, x: Own) -> object:
        """The value of a 0-d bool result, if it has one yet."""
        return bool(x)

    def count_in(self, x: Own) -> int:
        """The value of a 0-d result that decides a shape."""
        return int(cast(SupportsInt, x))

    def is_live(self, x: Own) -> bool:
        """Whether a fused function would go wrong by capturing a snapshot of `x`."""
        return False

    def needs_gradient(self, x: Own) -> bool:
        return self.is_live(x) and self.records_gradients()

    def refuse_gradient(self, x: Own, argument: str) -> None:
        """For a use of `x` that autograd cannot follow."""
        if self.needs_gradient(x):
            raise InvalidArgumentError(
                f"{argument} needs a gradient, which would be lost here; "
                "pass its detach(), or give it to an op as an array operand"
            )

    def as_tensor(self, x: Own, argument: str = "the array") -> Tensor:
        """A Tensor on the same memory."""
        address = self.locate(x)
        assert isinstance(address, int)
        writable = self.why_read_only(x) is None
        return tensor.view(self.spec(x, argument), Memory(x, address), 0, writable)

    def lend(self, x: Own, argument: str) -> Tensor:
        """As `as_tensor`, for a Tensor that outlives the call."""
        return self.as_tensor(x, argument)

    def beside(self, x: Own, data: Array) -> Own | Array:
        """The NumPy array `data`, made from a list or scalar, in a form that can meet `x`."""
        return data

    def copy_of(self, source: Tensor) -> object:
        """As one of this library's results."""
        spec = ArraySpec.dense(source.shape, source._spec.dtype, source.device)
        storage, finish = self.maker(spec.dtype, spec.device, source.ndim)
        array = storage.allocator(spec.dtype, spec.device)(spec.shape, spec.steps, spec.nbytes)
        self.wait(spec.device)
        storage.as_tensor(array)[...] = source
        self.resume(spec.device)
        return finish(array) if finish else array

    def to_python(self, x: Own) -> object:
        """The values as nested lists, for an array that stands where numbers are wanted."""
        borrowed = self.as_tensor(x)
        self.wait(borrowed.device)
        return borrowed.tolist()


def _hides_values(x: Array) -> bool:
    mask = getattr(x, "_mask", None)  # asking numpy.ma would import it
    return mask is not None and not x.dtype.names and bool(np.any(mask))


class _NumpyAdapter(Adapter[Array]):
    name = "NumPy"

    def describe(self, x: Array) -> Description:
        """For subclasses. The native path reads a plain array itself."""
        kind = x.dtype, x.flags.writeable, _hides_values(x), kind_of_marks(x)
        return kind, x.shape, x.strides, 1, x.itemsize, address_of(x), None

    def spec(self, x: Array, argument: str) -> ArraySpec:
        spec = tensor.numpy_spec(x, argument)
        if _hides_values(x):
            raise InvalidTypeError(
                f"{argument} is a masked array, whose mask would be lost; pass its "
                "filled(numpy.nan) to the nan-skipping ops, or its compressed()"
            )
        return spec

    def locate(self, x: Array) -> Location:
        return address_of(x)

    def allocator(self, dtype: DType, device: Device) -> Allocate[Array]:
        return partial(host_memory.allocate, dtype.numpy)

    def why_read_only(self, x: Array) -> str | None:
        return None if x.flags.writeable else "read-only"

    def class_for(self, dtype: DType, rank: int) -> type:
        return np.ndarray if rank else dtype.numpy.type

    def maker(self, dtype: DType, device: Device, rank: int) -> Maker:
        return Maker(self, None if rank else itemgetter(()))

    def as_tensor(self, x: Array, argument: str = "the array") -> Tensor:
        self.spec(x, argument)
        return tensor.from_numpy(np.asarray(x))


class _TensorAdapter(Adapter[Tensor]):
    name = "lanewise"

    def describe(self, x: Tensor) -> Description | None:
        if isinstance(x._memory, Revocable) and x._memory.is_freed():
            return None
        (shape, strides, dtype, device, _), at = x._spec, x._location
        name, (block, start) = device._name, (None, at) if isinstance(at, int) else at
        kind = dtype, name, x._writable, name != "cpu" and start % DEVICE_ALIGNMENT
        return kind, shape, strides, 1, dtype.size, start, block

    def spec(self, x: Tensor, argument: str) -> ArraySpec:
        refuse_if_freed(x._memory, argument)
        return x._spec

    def locate(self, x: Tensor) -> Location:
        return x._location

    def allocator(self, dtype: DType, device: Device) -> Allocate[Tensor]:
        context, size = context_of(device), dtype.size

        def allocate(shape: Shape, steps: Sequence[int], nbytes: int) -> Tensor:
            fields = shape, tuple([step * size for step in steps]), dtype, device, False
            return tensor.view(tuple.__new__(ArraySpec, fields), context.allocate(nbytes or 1))

        return allocate

    def maker(self, dtype: DType, device: Device, rank: int) -> Maker:
        def wrap(array: Array) -> Tensor:
            spec = tuple.__new__(ArraySpec, (array.shape, array.strides, dtype, CPU, False))
            return tensor.view(spec, Memory(array, address_of(array)))

        return Maker(NUMPY, wrap) if device == CPU else Maker(self, None)

    def why_read_only(self, x: Tensor) -> str | None:
        return None if x._writable else "read-only"

    def class_for(self, dtype: DType, rank: int) -> type:
        return Tensor

    def mark_written(self, x: Tensor) -> None:
        lender = x._memory.handle
        if adapter := ADAPTERS.get(type(lender)):
            adapter.mark_written(lender)

    def as_tensor(self, x: Tensor, argument: str = "the array") -> Tensor:
        return x

    def beside(self, x: Tensor, data: Array) -> Tensor:
        return tensor.from_numpy(data).to(x.device)


# They stand in the table beside other libraries' adapters, where the key vouches for the type.
NUMPY: Adapter[Any] = _NumpyAdapter()
TENSOR: Adapter[Any] = _TensorAdapter()
ADAPTERS: dict[type, Adapter] = {np.ndarray: NUMPY, Labelled: NUMPY, Tensor: TENSOR}
DESCRIBERS.update({Labelled: NUMPY.describe, Tensor: TENSOR.describe})


def adapter_of(value: object) -> Adapter | None:
    kind = type(value)
    if kind not in ADAPTERS and (adapter := _discover(value)):
        DESCRIBERS.setdefault(kind, adapter.describe)
        ADAPTERS[kind] = adapter
    return ADAPTERS.get(kind)


def _discover(value: object) -> Adapter | None:
    if isinstance(value, Unknown):  # which may pass for its library's array
        return None
    if isinstance(value, np.ndarray):
        return NUMPY
    module = libraries.module_for(type(value))
    return cast("Adapter | None", module and module.adapter_for(value))


def library_of(adapters: Iterable[Adapter]) -> Adapter:
    """The library whose kind of array the result is. NumPy mixes with any one other."""
    others = list(dict.fromkeys(each for each in adapters if each is not NUMPY))
    if len(others) > 1:
        names = " and ".join(each.name for each in others)
        raise MixedArraysError(
            f"the arguments mix {names} arrays; pass one library's, with NumPy's if you like"
        )
    return others[0] if others else NUMPY
