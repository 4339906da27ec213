"""What a region computes on while it is read. Anything that Python has already is a Host."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CodeType
from typing import NamedTuple, TypeAlias

import numpy as np

from lanewise.acceleration.reading.script import Host
from lanewise.core.dtypes import BFLOAT16, DTYPES, NumpyDtype, as_dtype
from lanewise.core.shapes import Shape
from lanewise.core.spec import Layout
from lanewise.graph.stand_ins import StandIn

NUMBERS = frozenset([bool, int, float, complex])
SCALARS = frozenset(each.numpy.type for each in DTYPES if each is not BFLOAT16)


def is_taken(dtype: NumpyDtype) -> bool:
    """Equality cannot tell, as it ignores metadata, and takes `long long` for `long`."""
    return dtype.type in SCALARS and dtype.isnative and dtype.metadata is None


def is_read(dtype: NumpyDtype) -> bool:
    """Of an array that Python has. Real numbers may have their bytes in the other order."""
    return is_taken(dtype if dtype.isnative or dtype.kind == "c" else dtype.newbyteorder())


class Making(NamedTuple):
    """A call of NumPy's that gives an array at no cost, so that an exit can simply make it."""

    function: Callable[..., object]
    args: Args
    options: Options
    item: int | None = None  # of the result


class Piece(NamedTuple):
    layout: Layout
    value: StandIn


@dataclass(eq=False)
class Base:
    """The memory of an array that is no view. It holds `contents`, and then each of `pieces`."""

    layout: Layout
    dtype: NumpyDtype
    contents: StandIn
    pieces: list[Piece] = field(default_factory=list)
    #: Of one that Python has already: the array, and its place among the graph's arguments.
    host: Host | None = None
    position: int = -1
    is_replaced: bool = False  # `contents` is not what Python's array holds
    #: Of a new one that has not been written whole: a call that gives its `contents` at no cost.
    making: Making | None = None
    is_sealed: bool = False  # a few of its elements are written in place, so nothing may read it
    is_unset: bool = False  # as from `np.empty`, so that `contents` need never be stored
    passes: int = 0  # that have worked out its contents, or what those come from
    patches: int = 0  # the times that it has been stored, to take in its pieces
    #: The type of a scalar. It has a Base of its own, which never changes.
    scalar: type | None = None

    @property
    def is_changed(self) -> bool:
        return self.is_replaced or bool(self.pieces)


@dataclass(eq=False)
class Array:
    """An array or a NumPy scalar, as a window on a base."""

    base: Base
    layout: Layout
    is_writable: bool = True
    #: Of a view: what it shows of the base's contents, and the call that made it.
    view: Callable[[StandIn], StandIn] | None = None
    making: Making | None = None
    #: Of a view of complex numbers' parts: whether it shows the imaginary ones. Its layout is
    #: still that of the whole elements.
    part: bool | None = None
    last_read: tuple[StandIn, StandIn] | None = None  # the base's contents, and what it showed

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def dtype(self) -> NumpyDtype:
        return self.base.dtype if self.part is None else as_dtype(self.base.dtype).part.numpy

    @property
    def kind(self) -> type:
        return self.base.scalar or np.ndarray


@dataclass(eq=False)
class Selection:
    """`whole[mask]`, for a mask over its first axes.

    It is gathered only if that is needed, and only if its `count` is known.
    """

    whole: Array
    mask: StandIn
    count: int | None
    gathered: Array | None = None
    steps: int = 0  # that have been done on the whole in its place
    #: It stands for a view of another selection, or has such a view. So it may not change.
    is_shared: bool = False
    is_a_view: bool = False

    @property
    def ndim(self) -> int:
        return self.whole.ndim - self.mask.ndim + 1

    @property
    def spread_mask(self) -> StandIn:
        """With the rank of the whole."""
        return self.mask[(..., *[None] * (self.ndim - 1))] if self.ndim > 1 else self.mask


@dataclass(eq=False)
class Subclassed:
    """An array of a subclass that computes as ndarray does, which a region has made."""

    kind: type
    plain: Array
    making: Making
    is_mapped: bool = False  # it is a memmap that lies in its file


@dataclass(eq=False)
class Items:
    """A new tuple, named tuple, list or slice, or a view of a dict."""

    kind: type
    items: list[Value]


@dataclass(eq=False)
class Entries:
    """A new dict."""

    entries: dict[Hashable, Value]
    is_viewed: bool = False


@dataclass(eq=False)
class Instance:
    """A new object of the user's class."""

    kind: type
    attributes: dict[str, Value]


@dataclass(eq=False)
class Cell:
    contents: Value | None = None


@dataclass(eq=False)
class Function:
    """A Python function. One that was made in the region cannot leave it."""

    code: CodeType
    #: Gives the dict of its "__globals__" or its "__builtins__".
    names: Callable[[str], Host]
    #: By the names that instructions use: "defaults", "kwdefaults" and "closure".
    parts: dict[str, Value]
    host: Host | None = None


@dataclass(eq=False)
class Method:
    """With a `name`, it is that method of a built-in type."""

    function: Value
    owner: Value
    name: str | None = None


@dataclass(eq=False)
class Super:
    after: Value  # a class
    instance: Value


@dataclass(eq=False)
class Iteration:
    values: Iterator[Value]
    passes: int = 0  # of the region, when it last turned


@dataclass(eq=False)
class ErrorState:
    """`np.errstate(**modes)`."""

    modes: dict[str, object]
    is_used: bool = False


class Marker(Enum):
    NULL = auto()
    UNBOUND = auto()


Value: TypeAlias = (
    Host
    | Array
    | Selection
    | Subclassed
    | Items
    | Entries
    | Instance
    | Cell
    | Function
    | Method
    | Super
    | Iteration
    | ErrorState
    | Marker
)
Args: TypeAlias = "tuple[Value, ...]"
Options: TypeAlias = "dict[str, Value]"


def parts_of(value: Value) -> Iterable[Value]:
    """The values that it takes to make this one."""
    if isinstance(value, Array | Subclassed):
        making = (
            value.making if isinstance(value, Subclassed) else value.making or value.base.making
        )
        return (*making.args, *making.options.values()) if making else ()
    if isinstance(value, Items):
        return value.items
    if isinstance(value, Entries | Instance):
        return (value.entries if isinstance(value, Entries) else value.attributes).values()
    if isinstance(value, Method):
        return value.function, value.owner
    return [value.gathered] if isinstance(value, Selection) and value.gathered else ()


def reached_from(values: Iterable[Value]) -> list[Value]:
    found = list(dict.fromkeys(values))
    seen = set(found)
    for value in found:
        for part in parts_of(value):
            if part not in seen:
                seen.add(part)
                found.append(part)
    return found
