"""NumPy's methods and indexing, for Tensor and for traced values."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, Self, SupportsIndex, TypeVar, cast

import numpy as np

from lanewise.core.dtypes import as_dtype
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.shapes import Shape, as_axes, as_axis, as_permutation
from lanewise.core.sizes import Size
from lanewise.core.slicing import Window
from lanewise.graph.op import FROM_NUMPY, FUNCTIONS, OPS

Method = TypeVar("Method", bound=Callable[..., object])
_BASIC = frozenset([int, slice, type(None), type(...), Size])


def _unless_numpy_calls(method: Method) -> Method:
    """`np.sum(x)` and its kin look for a method of `x`, but must give NumPy's own result."""

    @wraps(method)
    def guarded(self: Any, *args: object, **options: object) -> object:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith("numpy."):
            array = np.ma.asarray(self.numpy()) if caller.startswith("numpy.ma") else self.numpy()
            return getattr(array, method.__name__)(*args, **options)
        return method(self, *args, **options)

    return cast(Method, guarded)


def _reduction(name: str, *positional: str) -> Callable[..., Any]:
    def method(self: Methods, axis: object = None, *args: object, **options: object) -> Any:
        if len(args) > len(positional):
            raise InvalidArgumentError(f"{name}: pass the arguments after axis by keyword")
        if name in ("var", "std") and "ddof" not in options:
            self._differs_in(("torch", "paddle"), f"{name}() has ddof=0")
        if name in ("min", "max") and axis is not None:
            self._differs_in(("torch",), f"{name}(axis) gives the values alone")
        named = dict(zip(positional, args, strict=False))
        if axis is not None:  # a table's own methods take None for their default too
            named["axis"] = axis
        return FUNCTIONS[name](self, **named, **options)

    method.__name__, method.__doc__ = name, f"`lanewise.{name}` of this array."
    return _unless_numpy_calls(method)


def _unpacked(given: tuple[Any, ...]) -> Any:
    """For methods that take a tuple or its items."""
    if len(given) != 1:
        return given
    return given[0].tolist() if isinstance(given[0], np.ndarray) else given[0]


class Methods:
    """They give a view wherever NumPy's do."""

    __slots__ = ()

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        raise NotImplementedError

    def _sliced(self, key: object) -> Self:
        raise NotImplementedError

    def _reshaped(self, shape: object) -> Self:
        raise NotImplementedError

    def _permuted(self, axes: tuple[int, ...]) -> Self:
        raise NotImplementedError

    def _through(self, window: Window) -> Self:
        raise NotImplementedError

    def _differs_in(self, libraries: tuple[str, ...], what: str) -> None:
        """A stand-in's array may have a method of the same name and another meaning."""

    sum, mean, prod = (_reduction(name, "dtype") for name in ("sum", "mean", "prod"))
    var, std = _reduction("var", "dtype"), _reduction("std", "dtype")
    min, max, argmin, argmax = map(_reduction, ("min", "max", "argmin", "argmax"))
    any, all = _reduction("any"), _reduction("all")
    cumsum, cumprod = _reduction("cumsum", "dtype"), _reduction("cumprod", "dtype")

    @_unless_numpy_calls
    def argsort(
        self, axis: SupportsIndex | None = -1, *, descending: bool = False, stable: bool = True
    ) -> Self:
        """It is stable, whether or not it is asked to be."""
        return cast(Self, FUNCTIONS["argsort"](self, axis, descending=descending))

    @_unless_numpy_calls
    def reshape(self, *shape: object) -> Self:
        """In C order. One extent may be -1."""
        return self._reshaped(_unpacked(shape))

    def ravel(self) -> Self:
        return self._reshaped(-1)

    def flatten(self) -> Self:
        return self.copy().ravel()

    @_unless_numpy_calls
    def transpose(self, *axes: object) -> Self:
        order = as_permutation(_unpacked(axes) if axes else None, self.ndim)
        if order == (0, 1):
            self._differs_in(("torch",), "transpose(0, 1) changes nothing")
        return self._permuted(order)

    @property
    def T(self) -> Self:
        return self._permuted(as_permutation(None, self.ndim))

    @property
    def mT(self) -> Self:
        return self.swapaxes(-1, -2)

    @_unless_numpy_calls
    def swapaxes(self, axis1: SupportsIndex, axis2: SupportsIndex) -> Self:
        order, (a, b) = list(range(self.ndim)), (as_axis(x, self.ndim) for x in (axis1, axis2))
        order[a], order[b] = b, a
        return self._permuted(tuple(order))

    @_unless_numpy_calls
    def squeeze(self, axis: object = None) -> Self:
        single = [each for each, extent in enumerate(self.shape) if extent == 1]
        axes = single if axis is None else as_axes(axis, self.ndim)
        if not set(axes) <= set(single):
            raise InvalidArgumentError(f"squeeze: axis {axis} of shape {self.shape} must be 1 long")
        return self._sliced(tuple(0 if each in axes else slice(None) for each in range(self.ndim)))

    def copy(self) -> Self:
        return OPS["copy"].call(None, self)

    def astype(self, dtype: object, *, copy: bool = True) -> Self:
        """As `lanewise.cast`, which saturates floats into integers."""
        if not copy and as_dtype(dtype) is as_dtype(cast(Any, self).dtype):
            return self
        return OPS["cast"].call(None, self, dtype)

    @_unless_numpy_calls
    def clip(self, min: object = None, max: object = None) -> Self:
        return OPS["clip"].call(None, self, min, max)

    @_unless_numpy_calls
    def round(self, decimals: int = 0) -> Self:
        if decimals:
            return cast(Self, FROM_NUMPY[np.round](self, decimals))
        return OPS["round"].call(None, self)

    @_unless_numpy_calls
    def repeat(self, repeats: int, axis: SupportsIndex | None = None) -> Self:
        return cast(Self, FROM_NUMPY[np.repeat](self, repeats, axis))

    def dot(self, other: object) -> Self:
        return cast(Self, FROM_NUMPY[np.dot](self, other))

    def __matmul__(self, other: object) -> Self:
        return cast(Self, FROM_NUMPY[np.matmul](self, other))

    @_unless_numpy_calls
    def take(self, indices: object, axis: SupportsIndex | None = None) -> Self:
        source = self.ravel() if axis is None else self
        return cast(Self, FUNCTIONS["gather"](source, indices, 0 if axis is None else axis))

    def __getitem__(self, key: object) -> Self:
        """Ints, slices, None and Ellipsis give a view, and arrays of integers or bools a copy."""
        if is_basic(key):
            return self._sliced(key)
        return cast(Self, FROM_NUMPY[operator.getitem](self, key))


def is_basic(key: object) -> bool:
    items = key if isinstance(key, tuple) else (key,)
    return _BASIC.issuperset(map(type, items)) or not any(map(is_array, items))


def is_array(item: Any) -> bool:
    """Of an index. A 0-d array of integers that has a value counts as an int."""
    is_traced, is_mask = hasattr(item, "element"), str(getattr(item, "dtype", "")).endswith("bool")
    return is_traced or is_mask or isinstance(item, list | tuple) or bool(getattr(item, "ndim", 0))
