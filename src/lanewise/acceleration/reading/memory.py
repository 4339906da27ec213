"""A region's arrays: what each base holds, and reads and writes through windows on it.

Note [Bases and windows]
A region is one graph, which acts as if it had read all its arguments before it wrote any. So a
write only changes what its base is said to hold, and the exit stores the bases that are live.

    u[1:-1] += 0.1 * (u[2:] + u[:-2])      # a piece of `u`, which is stored in place
    return u[1:-1].sum(), u.max()

The sum reads the very window that was written, so it gets the piece's value. The maximum needs the
piece and its neighbours together, so the region stops, and the next one reads them from memory. A
new array has no memory yet, so it is instead *patched*: stored, with its pieces written over it.
"""

from __future__ import annotations

import math
import mmap
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self, cast

import numpy as np

from lanewise.acceleration.reading.arguments import Arguments
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.values import Array, Base, Piece, is_read
from lanewise.core.device import CPU
from lanewise.core.dtypes import DType, NumpyDtype, as_dtype
from lanewise.core.shapes import Shape, dense_strides
from lanewise.core.sizes import Size, smaller
from lanewise.core.slicing import Window, basic_index, reshaping, resolved_shape
from lanewise.core.spec import ArraySpec, Layout
from lanewise.graph.graph import ARGUMENT, Ref, ref
from lanewise.graph.methods import OwnArray
from lanewise.graph.op import Op
from lanewise.graph.stand_ins import NumberStandIn, Recording, StandIn
from lanewise.lower.inference import infer
from lanewise.native.cpython import is_writable
from lanewise.native.records import Action
from lanewise.ops.complex_parts import joined
from lanewise.ops.views import patched, stored
from lanewise.runtime.recorder import record_one
from lanewise.system import host_memory
from lanewise.translation.table import NoTranslation

_MOST_AXES = 8
_MOST_PATCHES = 1  # of one array; each copies it whole
_MOST_PASSES = 3  # that work one value out again, before it is stored
_MOST_PIECES = 16
_MOST_BYTES = 1 << 40  # beyond this, NumPy should say that it has no room


class SizeStop(Stop):
    """It holds only while the guards of the Sizes do."""


class _Recording(Recording):
    """A builder may pass an op a real array, as for a list. That becomes one more argument."""

    can_decline = True

    def __init__(self, memory: Memory) -> None:
        super().__init__(CPU, symbolic=True, infer=self._inferred)
        self._memory = memory

    def _inferred(self, op: Op, args: Sequence[object]) -> tuple[list[Shape], list[DType]]:
        return self._memory.arguments.memo(infer, op, self._ready(op, args))

    def _ready(self, op: Op, args: Sequence[object]) -> list[object]:
        memory, ready = self._memory, [*args]
        for position, arg in enumerate(args):
            takes_arrays = op.parameter(position).takes_arrays
            if takes_arrays and isinstance(arg, np.ndarray | np.generic | list | tuple):
                ready[position] = memory.given(memory.script.constant(np.array(arg))).base.contents
            elif isinstance(arg, np.ndarray | np.generic):
                ready[position] = arg.tolist()
        return ready

    def beforehand(self, function: Callable[..., object], operands: Sequence[object]) -> object:
        memory, hosts = self._memory, list[Host]()
        for each in operands:
            if isinstance(each, Size):
                hosts.append(memory.arguments.host_of(cast(int, each)))
            elif not isinstance(each, StandIn | NumberStandIn):
                hosts.append(memory.script.constant(each))
            elif cast(Ref, each.ref).scope == ARGUMENT:
                hosts.append(memory.arguments.hosts[cast(Ref, each.ref).number])
            else:
                raise SizeStop("its result's shape depends on values that are not in memory yet")
        found = memory.script.call(function, *hosts)
        return (
            memory.read(memory.given(found))
            if found.kind is np.ndarray
            else memory.arguments.size(found)
        )

    def add(self, op: Op, args: Sequence[object]) -> Ref:
        return super().add(op, self._ready(op, args))


class Memory:
    """See Note [Bases and windows]."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.script = arguments, arguments.script
        self.recording = _Recording(self)
        self.written: list[Base] = []  # of those that Python has
        self.overlapping: set[int] = set()  # the arguments that share memory with one of those
        #: Whether something is to be stored that another thread could take as a signal.
        self.has_signalled = False
        #: The operands that a region starts with, which its variables may hold too.
        self.stacked: list[Host] = []
        self._given: dict[Host, Array] = {}

    def given(self, host: Host) -> Array:
        """For an array or a NumPy scalar that Python has."""
        if host not in self._given and (same := self._same_as(host)):
            self._given[host] = same
        if host not in self._given:
            scalar, example = None if host.kind is np.ndarray else host.kind, host.example
            if not is_read(example.dtype) or example.ndim > _MOST_AXES:
                raise NoTranslation(f"an operand is {example.dtype} of rank {example.ndim}")
            layout, position = self.arguments.layout(host), self.arguments.position(host)
            dtype = np.dtype(example.dtype.type)
            contents = StandIn(
                self.recording, ref(ARGUMENT, position), layout.shape, as_dtype(dtype)
            )
            dtype = dtype if example.dtype.isnative else dtype.newbyteorder()
            base = Base(layout, dtype, contents, host=host, position=position, scalar=scalar)
            self._given[host] = Array(base, layout, is_writable(example) and not scalar)
        return self._given[host]

    def _same_as(self, host: Host) -> Array | None:
        """Two arrays that are one would have to be taken for views that overlap."""
        if not self.stacked:
            return None
        for other, array in self._given.items():
            is_alike = host.kind is other.kind is np.ndarray and host.example.ndim == array.ndim
            is_doubtful = is_alike and (host in self.stacked or other in self.stacked)
            if is_doubtful and self.script.holds(operator.is_, other, host):
                return array
        return None

    def number(self, host: Host) -> NumberStandIn:
        return NumberStandIn(
            self.recording, ref(ARGUMENT, self.arguments.position(host)), host.kind
        )

    def new(
        self, contents: StandIn, order: Sequence[int] | None = None, scalar: type | None = None
    ) -> Array:
        """`order` has its axes, from the slowest."""
        shape, dtype = contents.shape, contents.dtype
        if not 0 < contents.size * dtype.itemsize <= _MOST_BYTES:
            raise NoTranslation(f"its result has the shape {shape}")
        layout = Layout(shape, dense_strides(shape, dtype.itemsize, order))
        return Array(Base(layout, dtype, contents, scalar=scalar), layout, scalar is None)

    def read(self, array: Array) -> StandIn:
        whole = self._read(array)
        return whole if array.part is None else whole._part(array.part)

    def _read(self, array: Array) -> StandIn:
        base = array.base
        if base.is_sealed:
            raise SizeStop("it reads an array of which a few elements have been written")
        if 0 in array.shape:
            raise NoTranslation("an operand is empty")
        if base.host and not base.scalar:
            for other in self.written:
                if other is not base and self.meets(base, other) is not False:
                    raise SizeStop("it may read memory that has been written through another array")
        for piece in reversed(base.pieces):
            if are_same(piece.layout, array.layout):
                return piece.value
            if not are_apart(piece.layout, array.layout, base.dtype):
                if base.host:
                    raise SizeStop("it reads a part that has been written, and more")
                self.settled(base)
                break
        if not (array.last_read and array.last_read[0] is base.contents):
            shown = array.view(base.contents) if array.view else base.contents
            array.last_read = base.contents, shown
        return array.last_read[1]

    def read_in_a_pass(self, array: Array) -> StandIn:
        """For a reduction or its like. In a chain of those, each would repeat all earlier steps."""
        base = array.base
        if base.is_replaced or not base.host:
            base.passes += 1
        if base.passes > _MOST_PASSES and array.ndim:
            base.contents, base.passes = record_one(stored, (base.contents,)), 0
        return self.read(array)

    def element(self, view: Array) -> Array:
        """The scalar that a 0-d view holds now."""
        host = view.base.host
        is_foreign = host and self._meeting(host, host) is None
        if host and is_foreign and self.script.holds(_is_mapped, host):
            raise SizeStop("another process may rely on the order of its reads")
        return self.new(self.read(view), scalar=view.dtype.type)

    def settled(self, base: Base) -> StandIn:
        """All that a new array holds."""
        if base.pieces:
            layouts, values = zip(*base.pieces, strict=True)
            given = base.layout, None if base.is_unset else base.contents, layouts, *values
            base.contents, base.patches = record_one(patched, given), base.patches + 1
            base.pieces, base.making, base.is_unset = [], None, False
        return base.contents

    def write(self, array: Array, value: StandIn, is_sparse: bool = False) -> None:
        """`value` has the array's shape and dtype. One that `is_sparse` differs from what the array
        holds in few places. It is then the region's only write, so that it can be made in place."""
        base = array.base
        if array.part is not None:
            other = self._read(array)._part(not array.part)
            value = joined(other, value) if array.part else joined(value, other)
        if not array.is_writable:
            raise SizeStop("the array is read-only")
        check_native(array)
        if 0 in array.shape or spec_of(array.layout, base.dtype).may_overlap_itself():
            raise NoTranslation("it writes to an array that is empty or overlaps itself")
        if base.host:
            self._claim(base, is_alone=is_sparse or not array.ndim)
            base.is_sealed = is_sparse
        if are_same(array.layout, base.layout):
            base.contents, base.pieces, base.making = value, [], None
            base.is_replaced, base.is_unset, base.patches = True, False, 0
            return
        pieces = [each for each in base.pieces if not are_same(each.layout, array.layout)]
        if base.host:
            is_apart = all(are_apart(x.layout, array.layout, base.dtype) for x in pieces)
            if base.is_replaced or not is_apart:
                raise SizeStop("it writes over a part of what has been written")
        elif base.patches >= _MOST_PATCHES or _would_touch_idle_pages(array):
            raise SizeStop("the array is better written in place")
        if len(pieces) >= _MOST_PIECES:
            raise SizeStop("the array has been written in many pieces")
        base.pieces = [*pieces, Piece(array.layout, value)]

    def _claim(self, base: Base, is_alone: bool) -> None:
        """One element may be a flag for another thread, so it is written in its turn."""
        if self.has_signalled or (is_alone and self.written):
            raise SizeStop("another thread may rely on the order of the writes")
        self.has_signalled = is_alone
        if base in self.written:
            return
        for other in (each.base for each in self._given.values()):
            if other is not base and not other.scalar and self.meets(base, other) is not False:
                if other in self.written:
                    raise SizeStop(
                        "it may write memory that has been written through another array"
                    )
                self.overlapping.add(other.position)
        self.written.append(base)

    def meets(self, first: Base, second: Base) -> bool | None:
        """Whether they share memory, or None if nothing can tell."""
        if first is second or not (first.host and second.host) or first.scalar or second.scalar:
            return first is second
        pair = sorted((first, second), key=lambda base: base.position)
        return self._meeting(*(cast(Host, base.host) for base in pair))

    def _meeting(self, first: Host, second: Host) -> bool | None:
        a, b = first.example, second.example
        example = None if _is_foreign(a) and _is_foreign(b) else np.may_share_memory(a, b)
        meeting = self.script.fetched(Action.MEETS, (first, second), example)
        return cast("bool | None", self.script.guard_identity(meeting))


def check_native(*arrays: Array) -> None:
    """For a step whose result would keep the order of their bytes."""
    if not all(each.dtype.isnative for each in arrays):
        raise NoTranslation("its result would be byte-swapped")


def _is_foreign(array: object) -> bool:
    """Whether neither NumPy nor our pool owns its memory."""
    while type(array) is np.ndarray:
        if array.flags.owndata:
            return False
        array = array.base
    return type(array) is not host_memory.Lease


def _is_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def _would_touch_idle_pages(part: Array) -> bool:
    """NumPy's zeros are pages that the system has yet to supply, and may never have to."""
    base = part.base
    if not (base.making and base.making.function is np.zeros):
        return False
    size = math.prod(base.layout.shape)
    is_large = size * base.dtype.itemsize >= host_memory.POOLED_BYTES
    return is_large and 2 * math.prod(part.shape) < size


def spec_of(layout: Layout, dtype: NumpyDtype) -> ArraySpec:
    return ArraySpec(layout.shape, layout.strides, as_dtype(dtype), CPU)


def are_same(a: Layout, b: Layout) -> bool:
    if a is b:
        return True
    if a.offset != b.offset or len(a.shape) != len(b.shape) or a.shape != b.shape:
        return False
    return all(n == 1 or x == y for n, x, y in zip(a.shape, a.strides, b.strides, strict=True))


def are_apart(a: Layout, b: Layout, dtype: NumpyDtype) -> bool:
    """Whether one lies beyond the other, or between its elements as a channel does."""
    (low, high), (other_low, other_high) = (spec_of(each, dtype).span() for each in (a, b))
    if a.offset + high <= b.offset + other_low or b.offset + other_high <= a.offset + low:
        return True
    steps = [abs(step) for x in (a, b) for n, step in zip(x.shape, x.strides, strict=True) if n > 1]
    pitch = smaller(*steps) if steps else 0
    if pitch <= dtype.itemsize or any(step % pitch for step in steps):
        return False
    return dtype.itemsize <= (a.offset - b.offset) % pitch <= pitch - dtype.itemsize


class Viewed(OwnArray):
    """An Array as the builder of a view sees it."""

    def __init__(self, array: Array) -> None:
        self.array = array

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def size(self) -> int:
        return math.prod(self.array.shape)

    @property
    def dtype(self) -> NumpyDtype:
        return self.array.dtype

    def _seen(self, window: Window, view: Callable[[StandIn], StandIn]) -> Self:
        base, (_, strides, offset), before = self.array.base, self.array.layout, self.array.view
        layout = Layout(window.shape, window.strides(strides), offset + window.offset(strides))
        both = (lambda contents: view(before(contents))) if before else view
        return type(self)(Array(base, layout, self.array.is_writable, both, part=self.array.part))

    def _part(self, is_imaginary: bool) -> Self:
        whole = self._sliced(()).array
        return type(self)(replace(whole, part=is_imaginary))

    def _diagonal(self) -> Self:
        seen = self._seen(basic_index(self.shape, (..., 0)), StandIn._diagonal)
        shape, strides, offset = seen.array.layout
        steps = (*strides[:-1], strides[-1] + self.array.layout.strides[-1])
        seen.array.layout = Layout(shape, steps, offset)
        return seen

    def _through(self, window: Window) -> Self:
        return self._seen(window, lambda x: x._through(window))

    def _sliced(self, key: object) -> Self:
        return self._through(basic_index(self.shape, key))

    def _permuted(self, axes: tuple[int, ...]) -> Self:
        return self._through(Window.permuting(self.shape, axes))

    def _reshaped(self, key: object) -> Self:
        shape = resolved_shape(key, self.size)
        window = reshaping(self.shape, shape, [self.array.layout.strides])
        if window is None:
            raise NeedsCopy
        return self._seen(window, lambda x: x._reshaped(shape))


class NeedsCopy(Exception):
    """The strides allow no view of that shape."""
