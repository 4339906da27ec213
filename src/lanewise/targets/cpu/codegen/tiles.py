"""Tiles: small blocks of points, held in vectors, whatever their strides in memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from lanewise.core.dtypes import DType
from lanewise.jit.values import Number, Register, joined
from lanewise.lower.nest import floor_power_of_two

Point = tuple[int, ...]

_SPARSEST = 4  # elements loaded for each one wanted; beyond it, lanes are loaded one by one
SHUFFLE_BYTES = 16  # shuffles within groups of this size are the cheap ones


@dataclass(frozen=True)
class Tile:
    """`steps` points along a main axis, times every point of some `short` axes.

    It is held in pieces of `lanes` points. They follow the order of memory, with the short axes
    fastest; or, if it is `planar`, each piece is the steps at one point of the short axes.
    """

    lanes: int
    short: tuple[int, ...] = ()
    planar: bool = False

    @property
    def width(self) -> int:
        return math.prod(self.short)

    @property
    def steps(self) -> int:
        return self.lanes if self.planar else self.lanes // math.gcd(self.lanes, self.width)

    @cached_property
    def pieces(self) -> list[list[Point]]:
        points = list(itertools.product(range(self.steps), *map(range, self.short)))
        if self.planar:
            points.sort(key=lambda point: point[1:])
        return [points[at : at + self.lanes] for at in range(0, len(points), self.lanes)]


@dataclass(frozen=True)
class _TileOfParts(Tile):
    whole: Tile = Tile(1)

    @cached_property
    def pieces(self) -> list[list[Point]]:
        return [[(*at, part) for at in piece for part in (0, 1)] for piece in self.whole.pieces]


def of_parts(tile: Tile) -> Tile:
    """For complex numbers: the same pieces, with one more axis for the two parts of each point."""
    return _TileOfParts(2 * tile.lanes, (*tile.short, 2), whole=tile)


class Placed:
    """One operand's elements of a tile. Strides that are Python ints allow vector accesses."""

    def __init__(
        self, tile: Tile, origin: Register, strides: Sequence[Number], dtype: DType
    ) -> None:
        self._tile, self._origin, self._strides, self.dtype = tile, origin, strides, dtype
        self._windows: dict[tuple[Point, int], Register] = {}
        self._squares: dict[int, list[Register]] = {}
        self._lines: dict[Point, Register] = {}
        self._waiting: list[Register] = []

    def _split(self, point: Point) -> tuple[Point, int]:
        """The point's line, as its coordinates with run-time strides, and its offset in that."""
        pairs = list(zip(point, self._strides, strict=True))
        line = tuple(0 if isinstance(stride, int) else at for at, stride in pairs)
        return line, sum(at * stride for at, stride in pairs if isinstance(stride, int))

    def address(self, point: Point) -> Register:
        return self._address(*self._split(point))

    def _address(self, line: Point, offset: int) -> Register:
        if line not in self._lines:
            self._lines[line] = self._origin
            for at, stride in zip(line, self._strides, strict=True):
                self._lines[line] += stride * at if at else 0
        return self._lines[line] + offset

    @cached_property
    def _span(self) -> tuple[int, int, int]:
        """A line's first and last offsets, and the lanes of the windows that cover it."""
        offsets = {self._split(point)[1] for piece in self._tile.pieces for point in piece}
        low, high = min(offsets), max(offsets)
        elements = (high - low) // self.dtype.size + 1
        dense = elements <= _SPARSEST * len(offsets)
        return low, high, min(floor_power_of_two(elements), self._tile.lanes) if dense else 1

    def read(self, number: int) -> Register:
        """A piece, shuffled out of windows that never reach past the tile's first or last byte."""
        if self._is_transposed:
            return self._column(number)
        (low, high, lanes), size = self._span, self.dtype.size
        used: dict[tuple[Point, int], int] = {}
        picks = []
        for line, offset in map(self._split, self._tile.pieces[number]):
            start = min(offset - (offset - low) % (lanes * size), high - (lanes - 1) * size)
            picks.append(used.setdefault((line, start), len(used)) * lanes)
            picks[-1] += (offset - start) // size
        for window in used:
            if window not in self._windows:
                self._windows[window] = self._address(*window).load(self.dtype, lanes)
        windows = [self._windows[window] for window in used]
        if lanes == 1:
            return joined([windows[pick] for pick in picks]) if windows[1:] else windows[0]
        padding = windows[-1:] * (floor_power_of_two(2 * len(windows) - 1) - len(windows))
        return joined(windows + padding).shuffle(picks)

    @property
    def _is_transposed(self) -> bool:
        tile, size = self._tile, self.dtype.size
        if not (tile.planar and len(tile.short) == 1 and tile.lanes * size >= SHUFFLE_BYTES):
            return False
        main, short = self._strides
        few = isinstance(main, int) and abs(main) < min(5 * size, SHUFFLE_BYTES)
        return not few and isinstance(short, int) and abs(short) == size

    def _column(self, number: int) -> Register:
        """Squares of 16 bytes a side are transposed in log2(side) rounds of interleaving."""
        tile, size = self._tile, self.dtype.size
        low, high, _ = self._span
        side = SHUFFLE_BYTES // size
        loaded = min(side, floor_power_of_two((high - low) // size + 1))
        backward = self._split((0, 1))[1] < 0
        column = tile.width - 1 - number if backward else number  # in the order of memory
        first = max(0, min(column - column % loaded, tile.width - loaded))
        if first not in self._squares:
            rows = []
            for step in range(tile.lanes):
                line, offset = self._split((step, tile.width - 1 - first if backward else first))
                start = min(offset, high - (loaded - 1) * size)
                shift = (offset - start) // size
                lanes = [at if at < loaded else None for at in range(shift, shift + side)]
                rows.append(self._address(line, start).load(self.dtype, loaded).shuffle(lanes))
            vectors = [joined(rows[row::side]) for row in range(side)]
            self._squares[first] = interleaved(vectors, side)
        return self._squares[first][column - first]

    def stores(self, number: int, piece: Register) -> list[tuple[Register, Register]]:
        """The addresses and vectors that write a piece, and no byte between its elements."""
        piece = piece.spread(self._tile.lanes)
        if self._is_transposed and self._tile.width == 4 <= self._tile.lanes:
            self._waiting.append(piece)
            return self._rows() if len(self._waiting) == self._tile.width else []
        lanes = {self._split(point): lane for lane, point in enumerate(self._tile.pieces[number])}
        stores = []
        while lanes:
            line, offset = min(lanes)
            onward = ((line, at) for at in itertools.count(offset, self.dtype.size))
            run = list(itertools.takewhile(lanes.__contains__, onward))
            chosen = [lanes.pop(place) for place in run[: floor_power_of_two(len(run))]]
            stores.append((self._address(line, offset), piece.shuffle(chosen)))
        return stores

    def _rows(self) -> list[tuple[Register, Register]]:
        """The stores of all the pieces, transposed."""
        side, backward = self._tile.width, self._split((0, 1))[1] < 0
        vectors = interleaved(self._waiting[:: -1 if backward else 1], side)
        return [
            (
                self.address((first + row, side - 1 if backward else 0)),
                vectors[row].shuffle(range(first, first + side)),
            )
            for first in range(0, self._tile.lanes, side)
            for row in range(side)
        ]


def interleaved(vectors: Sequence[Register], side: int) -> list[Register]:
    """Within each group of `side` lanes, a lane from each of a power of two of vectors in turn."""
    vectors, middle = list(vectors), len(vectors) // 2
    for _ in range(middle.bit_length()):
        pairs = zip(vectors[:middle], vectors[middle:], strict=True)
        vectors = [_zipped(a, b, side, half) for a, b in pairs for half in (0, 1)]
    return vectors


def _zipped(a: Register, b: Register, side: int, half: int) -> Register:
    """The low or high halves of each group of `side` lanes, from `a` and `b` in turn."""
    starts = range(half * side // 2, a.lanes, side)
    lanes = [at + i + source for at in starts for i in range(side // 2) for source in (0, a.lanes)]
    return a.shuffle(lanes, b)
