"""What a type checker knows of the ops' arguments and results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from lanewise.graph.methods import OwnArray

NumPyArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]


class _SharesMemory(Protocol):
    def __dlpack__(self, *args: Any, **options: Any) -> object: ...


class Shaped(Protocol):
    """An array of any library."""

    @property
    def shape(self) -> Sequence[int]: ...


class _IsLazy(Protocol):
    def __dask_graph__(self) -> object: ...


class _IsTabular(Protocol):
    def to_numpy(self) -> object: ...


#: What goes beside any library's arrays. Alone, it gives NumPy's.
Data: TypeAlias = NumPyArray | np.generic | float | Sequence[Any] | _IsTabular

if TYPE_CHECKING:
    import typing_extensions

    #: The library's array that a call takes and gives. NumPy gives a 0-d result as its scalar.
    A = typing_extensions.TypeVar("A", bound=_SharesMemory | _IsLazy | OwnArray, default=NumPyArray)
else:
    A = TypeVar("A")

AxesLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | _SharesMemory | None
DTypeLike: TypeAlias = object  # a string, a type, or any library's dtype
NumberLike: TypeAlias = float | np.generic | _SharesMemory


class Unary(Protocol):
    __name__: str

    def __call__(
        self, x: A | Data, *, out: A | Data | None = None, name: str | None = None
    ) -> A: ...


class Binary(Protocol):
    __name__: str

    def __call__(
        self, x: A | Data, y: A | Data, *, out: A | Data | None = None, name: str | None = None
    ) -> A: ...
