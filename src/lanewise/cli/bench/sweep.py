"""Sum, comparison and flip across shapes, dtypes and layouts, to find cliffs between the cases."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

from lanewise.cli.bench import calls
from lanewise.cli.bench.case import Benchmark, Input, M
from lanewise.core.dtypes import REALS, DType
from lanewise.system.host_memory import Array

_INPUT_BYTES = 64 * M
_WIDE = 4096
# The widths tried in every dtype, and the many more tried in the commonest two.
_WIDTHS = (3, _WIDE)
_MANY_WIDTHS = (*range(1, 71), 127, 128, 257, 1023, 1024, _WIDE, 4097, 65535, 65536)
_SWEPT_DTYPES = ("uint8", "float32")
_LAYOUTS: dict[str, Callable[[Array], Array]] = {
    "transposed": lambda x: x.T,
    "rows reversed": lambda x: x[::-1],
    "columns reversed": lambda x: x[:, ::-1],
    "first column cut": lambda x: x[:, 1:],
    "every second column": lambda x: x[:, ::2],
}


def _matrix(dtype: DType, width: int) -> Input:
    high = 2**-9 if dtype.name == "float16" else None  # keeps its sums finite
    return Input((_INPUT_BYTES // dtype.size // width, width), dtype.name, high)


def _along_axes(x: Input) -> Iterator[Benchmark]:
    yield calls.total(x, 0, spot_axis=1)
    yield calls.total(x, 1, spot_axis=0)
    yield calls.flip(x, 1, spot_axis=0)


def _whole(x: Input) -> Iterator[Benchmark]:
    yield calls.total(x)
    yield calls.flip(x, 0, spot_axis=1)
    yield calls.compare("less_than", x, x, spot_axis=0)


def sweep() -> Iterator[Benchmark]:
    for dtype in REALS:
        is_swept = dtype.name in _SWEPT_DTYPES
        widths, layouts = (_MANY_WIDTHS, _LAYOUTS) if is_swept else (_WIDTHS, {})
        for width in widths:
            x = _matrix(dtype, width)
            yield from _along_axes(x)
            yield calls.compare("less_than", x, replace(x, shape=(width,)), spot_axis=0)
        yield from _whole(_matrix(dtype, _WIDE))
        for layout, width in product(layouts, _WIDTHS):
            x = replace(_matrix(dtype, width), edit=layouts[layout])
            for case in (*_along_axes(x), *_whole(x)):
                yield replace(case, name=f"{case.name}, {layout}")
