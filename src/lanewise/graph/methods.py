"""What a Tensor and a stand-in have in common.

Note [Methods]
Ops are written with the methods of arrays, as in the gradient `g * x`, and those methods are ops.
That circle is cut here and nowhere else. The classes start with no arithmetic, and the layers above
attach it with `method_of`: `ops.views` gives a stand-in its ways to view, and
`translation.methods` gives both classes every method and operator in the table of NumPy's calls.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Self, TypeVar

from lanewise.core.device import Device
from lanewise.core.dtypes import NumpyDtype
from lanewise.core.errors import InvalidTypeError
from lanewise.core.shapes import Shape
from lanewise.core.slicing import Window

Method = TypeVar("Method", bound=Callable[..., object])


def method_of(kind: type, name: str) -> Callable[[Method], Method]:
    def attach(method: Method) -> Method:
        setattr(kind, name, method)
        return method

    return attach


class OwnArray:
    """A Tensor or a stand-in. See Note [Methods]."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 100.0  # so that `ndarray + self` comes here

    def __len__(self) -> int:
        if not self.ndim:
            raise InvalidTypeError("a 0-d array has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def __divmod__(self, other: object) -> tuple[Self, Self]:
        return self // other, self % other

    if TYPE_CHECKING:
        # fmt: off
        @property
        def shape(self) -> Shape: ...
        @property
        def ndim(self) -> int: ...
        size = ndim
        @property
        def dtype(self) -> NumpyDtype: ...
        @property
        def device(self) -> Device: ...
        @property
        def T(self) -> Self: ...
        mT = real = imag = T
        def _through(self, window: Window) -> Self: ...
        def _sliced(self, key: object) -> Self: ...
        def _permuted(self, axes: tuple[int, ...]) -> Self: ...
        def _part(self, is_imaginary: bool) -> Self: ...  # of complex numbers
        def _diagonal(self) -> Self: ...  # of the last two axes, which are equally long
        _reshaped = __getitem__ = _sliced
        def __neg__(self) -> Self: ...
        __pos__ = __invert__ = __abs__ = __neg__
        def __add__(self, other: object) -> Self: ...
        __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = __add__
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __add__
        __and__ = __or__ = __xor__ = __rand__ = __ror__ = __rxor__ = __rpow__ = __add__
        __lshift__ = __rshift__ = __rlshift__ = __rrshift__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = __add__
        __eq__ = __ne__ = __add__  # type: ignore[assignment]
        def sum(self, *args: object, **options: object) -> Self: ...
        mean = prod = var = std = min = max = argmin = argmax = any = all = cumsum = cumprod = sum
        reshape = ravel = flatten = transpose = swapaxes = squeeze = copy = astype = clip = sum
        round = repeat = take = dot = argsort = searchsorted = conj = sum
        # fmt: on
