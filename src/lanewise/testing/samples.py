"""Turns a scene into the arguments of one call, for each family of ops."""

from __future__ import annotations

import math
import random
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lanewise.core.device import Device
from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.core.shapes import Shape
from lanewise.system.host_memory import Array
from lanewise.testing import values
from lanewise.testing.arena import Operand
from lanewise.testing.exact import BOOL, COMPLEX64, cast, comparable, is_complex, is_float, wide
from lanewise.testing.scenes import Scene

Option = TypeVar("Option")
_INDEX_DTYPES = ("int64", "int32", "int16", "int8", "uint64", "uint32", "uint16", "uint8")


class Arguments(NamedTuple):
    operands: tuple[object, ...]  # Operands and Python values
    options: Mapping[str, Any] = {}


@dataclass
class Sampler:
    """`structure` draws what decides a kernel's code, and `rng` the rest, so kernels are reused."""

    scene: Scene
    dtype: Dtype
    flavour: values.Flavour
    structure: random.Random
    rng: values.Random
    device: Device
    dtypes: Sequence[Dtype]  # all that may be drawn

    def pick(self, *options: Option) -> Option:
        return self.structure.choice(options)

    def draw(self, shape: Shape, dtype: Dtype) -> Array:
        return self.flavour(self.rng, dtype, math.prod(shape)).reshape(shape)

    def laid_out(self, array: Array, layout: str | None = None) -> Operand:
        layout = layout or self.scene.layout
        if layout == "broadcast" and array.ndim:
            array = np.broadcast_to(array[:1], array.shape)
        return Operand(array, layout)

    def array(self, shape: Shape | None = None, dtype: Dtype | None = None) -> Operand:
        shape = self.scene.shape if shape is None else shape
        return self.laid_out(self.draw(shape, self.dtype if dtype is None else dtype))

    def scalar(self) -> complex:
        """A Python scalar that any dtype can take."""
        number = self.rng.random()
        other = number * 8 - 3 + (number * 1j - 2j if COMPLEX64 in self.dtypes else 0)
        return self.pick(int(number * 100), number * 8 - 3, other, number < 0.5)

    def partner(self, x: Operand, share_equal: float = 0.3) -> Operand | complex:
        """A further operand for `x`, which equals it in some places."""
        kind, shape = self.scene.partner, x.values.shape
        if kind == "scalar":
            return self.scalar()
        dtype = self.pick(*self.dtypes) if kind == "mixed" else self.dtype
        if kind in ("row", "column"):
            return self.array(shape[-1:] if kind == "row" else (*shape[:-1], 1)[: len(shape)])
        equal = self.rng.random(shape) < share_equal
        same = cast(x.values if is_complex(dtype) else x.values.real, dtype)
        array = np.where(equal, same, self.draw(shape, dtype))
        return self.laid_out(array, "dense" if kind == "dense" else None)

    def index(
        self, count: int, *, from_end: bool, dtypes: Sequence[str] = _INDEX_DTYPES
    ) -> Operand:
        size, pattern = self.scene.groups, self.scene.labels
        index = values.labels(self.rng, pattern, count, size)
        dtype = np.dtype(self.pick(*(name for name in dtypes if np.iinfo(name).max > size + 1)))
        if from_end and dtype.kind == "i":
            index -= size * (self.rng.random(count) < 0.2)
        index = index.astype(dtype)
        if pattern == "bad" and count:
            info = np.iinfo(dtype)
            wrong = [size, info.max, *([info.min, -size - 1] if info.min else [])]
            for _ in range(2):
                index[self.rng.integers(count)] = wrong[self.rng.integers(len(wrong))]
        return self.laid_out(index)


Sample = Callable[[Sampler], Arguments]


def unary(s: Sampler) -> Arguments:
    return Arguments((s.array(),))


def binary(s: Sampler) -> Arguments:
    x = s.array()
    y = s.partner(x)
    return Arguments((x, y) if isinstance(y, Operand) else s.pick((x, y), (y, x)))


def raised(s: Sampler) -> Arguments:
    """Most signed exponents are made positive, since a negative one is refused."""
    x, y = binary(s).operands
    if isinstance(y, Operand) and y.values.dtype.kind == "i" and s.pick(True, True, True, False):
        y = y._replace(values=y.values & np.iinfo(y.values.dtype).max)
    return Arguments((x, y))


def compared(s: Sampler) -> Arguments:
    """A scalar is one of the array's values, or next to one, or outside the dtype."""
    x = s.array()
    y = s.partner(x)
    if not isinstance(y, Operand) and x.values.size:
        near = wide(element := x.values.flat[s.rng.integers(x.values.size)])
        if s.pick(True, False):
            y = near.item() + float(s.rng.choice([0, 0, 0.5, -0.5]))
        else:
            whole = int(np.nan_to_num(near.real)) if is_float(s.dtype) else int(element)
            y = min(max(whole, 1 - 2**63), 2**64 - 2) + int(s.rng.integers(-1, 2))
    return Arguments((x, y) if isinstance(y, Operand) else s.pick((x, y), (y, x)))


def nearly_equal(s: Sampler) -> Arguments:
    x = s.array()
    return Arguments((x, s.partner(x, 1 - 1 / (x.values.size + 1))))


def with_tolerances(sample: Sample, s: Sampler) -> Arguments:
    rtol, atol = s.rng.choice([0, 1e-5, 0.5], 2).tolist()
    options = {"rtol": rtol, "atol": atol, "equal_nan": s.pick(True, False)}
    return Arguments(sample(s).operands, options)


def selection(s: Sampler) -> Arguments:
    x = s.array()
    return Arguments((x, s.partner(x, 0), s.array(dtype=s.pick(s.dtype, *s.dtypes))))


def bounded(s: Sampler) -> Arguments:
    x = s.array()
    low, high = s.partner(x), s.partner(x)
    return Arguments((x, *s.pick((low, high), (low, high), (low, None), (None, high))))


def conversion(s: Sampler) -> Arguments:
    return Arguments((s.array(),), {"dtype": s.pick(*s.dtypes)})


def _number_for(s: Sampler) -> object:
    number = s.draw((), s.dtype)
    return (wide(number) if is_float(s.dtype) else number).item()


def stepped(s: Sampler) -> Arguments:
    return Arguments((s.array(), s.pick(_number_for(s), s.rng.random() * 100)))


def filled(s: Sampler) -> Arguments:
    return Arguments((s.scene.shape, _number_for(s)), {"dtype": s.dtype, "device": s.device})


def moved(s: Sampler) -> Arguments:
    return Arguments((s.array(), s.scene.axis))


def reduction(
    s: Sampler, dtypes: Callable[[Dtype], bool] | None = None, ddof: bool = False
) -> Arguments:
    """`dtypes` says which values of `dtype=` the op takes."""
    options: dict[str, object] = {"axis": s.scene.axis, "keepdim": s.pick(False, False, True)}
    # The squares of 64-bit integers would overflow a device's float32 moments.
    if dtypes and not (ddof and s.dtype.itemsize == 8 and not is_float(s.dtype)):
        options["dtype"] = s.pick(None, None, None, s.pick(*filter(dtypes, s.dtypes)))
    if ddof:
        options["ddof"] = int(s.rng.integers(0, 2))
    return Arguments((s.array(),), options)


def raw_sum(s: Sampler) -> Arguments:
    options = {"dims": s.scene.axis or (), "keep_dim": s.pick(False, True)}
    return Arguments((s.array(),), {**options, "out_dtype": s.pick(None, s.pick(*s.dtypes))})


def gathered(s: Sampler) -> Arguments:
    shape, axis = s.scene.shape, s.scene.along
    x = s.array((*shape[:axis], s.scene.groups, *shape[axis + 1 :]))
    return Arguments((x, s.index(shape[axis], from_end=True)), {"axis": axis})


def added(s: Sampler) -> Arguments:
    (x, index), options = gathered(s)
    return Arguments((x, index, s.array()), options)


def scattered(s: Sampler, overwrite: bool) -> Arguments:
    row = list(s.scene.shape)
    count = row.pop(s.scene.along)  # scatter knows only axis 0
    index = s.index(count, from_end=True, dtypes=("int32", "int64"))
    x, updates = s.array((s.scene.groups, *row)), s.array((count, *row))
    return Arguments((x, index, updates), {"overwrite": overwrite})


def _ignored(s: Sampler) -> int | None:
    return s.pick(None, None, s.scene.groups // 3)


def _statistic(s: Sampler, *names: str) -> str:
    ordered = ("min", "max", "argmin", "argmax") if is_complex(s.dtype) else ()
    return s.pick(*(name for name in names if name not in ordered))


def grouped(s: Sampler) -> Arguments:
    index = s.index(s.scene.shape[s.scene.along], from_end=False)
    options = {
        "size": s.scene.groups,
        "reduce": _statistic(s, "sum", "sum", "mean", "var", "min", "max", "count"),
        "axis": s.scene.along,
        "fill": s.pick(None, None, 1 if s.dtype == BOOL else 7),
        "skipna": s.pick(False, True),
        "ignore": _ignored(s),
    }
    return Arguments((s.array(), index), options)


def _weights(s: Sampler, shape: Shape | None = None) -> Operand | None:
    """They may be complex, though what they weigh may not."""
    return s.pick(None, s.array(shape, s.pick(*s.dtypes, COMPLEX64)))


def counted(s: Sampler) -> Arguments:
    count = s.scene.shape[s.scene.along]
    is_too_narrow = np.iinfo(s.dtype).max <= s.scene.groups + 1
    index = s.index(count, from_end=False, dtypes=["int64" if is_too_narrow else s.dtype.name])
    weights = _weights(s, (count,))
    return Arguments((index, weights), {"size": s.scene.groups, "ignore": _ignored(s)})


def planned(s: Sampler) -> Arguments:
    (index, _), options = counted(s)
    return Arguments((index, s.array((s.scene.shape[s.scene.along],), np.dtype("int32"))), options)


def along_axes(s: Sampler) -> Arguments:
    return Arguments((s.array(),), {"axis": s.scene.axis})


def weighted(s: Sampler) -> Arguments:
    shape = s.scene.shape
    weights = s.laid_out(values.large(s.rng, s.dtype, math.prod(shape)).reshape(shape))
    if s.dtype.kind == "i":  # which may be all negative
        weights = s.laid_out(weights.values & 7 | 1)
    options = {"axis": s.scene.axis, "keepdim": s.pick(False, True), "skipna": s.pick(False, True)}
    return Arguments((s.array(), weights), options)


def grouped_shares(s: Sampler) -> Arguments:
    operands, options = grouped(s)
    return Arguments(operands, {name: options[name] for name in ("size", "axis", "ignore")})


def taken_along(s: Sampler) -> Arguments:
    (x, _), options = gathered(s)
    index = s.index(math.prod(s.scene.shape), from_end=True).values.reshape(s.scene.shape)
    return Arguments((x, s.laid_out(index)), options)


def joined(s: Sampler, stacked: bool) -> Arguments:
    shape, axis = s.scene.shape, s.scene.along % len(s.scene.shape)
    other = shape if stacked else (*shape[:axis], s.pick(0, 1, 5), *shape[axis + 1 :])
    arrays = s.array(), s.array(other, s.pick(s.dtype, s.pick(*s.dtypes))), s.array()
    return Arguments(arrays[: s.pick(2, 3)], {"axis": s.pick(axis, -1) if stacked else axis})


def rolled(s: Sampler) -> Arguments:
    return Arguments((s.array(), s.pick(1, -3, 1000)), {"axis": s.scene.axis or None})


def differenced(s: Sampler) -> Arguments:
    return Arguments((s.array(),), {"n": s.pick(1, 1, 2), "axis": s.scene.along})


def padded(s: Sampler) -> Arguments:
    modes = ("constant", "edge", "reflect", "symmetric", "wrap")[: 5 if all(s.scene.shape) else 1]
    widths = [(s.pick(0, 1, 2), s.pick(0, 1, 2)) for _ in s.scene.shape]
    return Arguments((s.array(), widths, s.pick(*modes)))


def grouped_by(reductions: Sequence[str], s: Sampler) -> Arguments:
    (operands, options), reduce = grouped(s), _statistic(s, *reductions)
    ddof = {"ddof": s.pick(0, 1)} if reduce in ("var", "std") else {}
    return Arguments(operands, {**options, "reduce": reduce, **ddof})


def along_lines(flag: str, s: Sampler) -> Arguments:
    options = {"axis": s.scene.axis and s.scene.along, flag: s.pick(False, True)}
    return Arguments((s.array(),), options)


def windowed(s: Sampler) -> Arguments:
    window = s.pick(s.scene.groups, s.scene.groups + 1)
    options = {
        "reduce": _statistic(s, "sum", "mean", "var", "std", "min", "max", "count"),
        "axis": s.scene.along % len(s.scene.shape),
        "min_count": s.pick(window, window // 2, 1),
        "skipna": s.pick(False, True),
        "center": s.pick(False, True),
        "ddof": s.pick(0, 1),
    }
    return Arguments((s.array(), window), options)


def topmost(s: Sampler) -> Arguments:
    length = s.scene.shape[s.scene.along]
    count = min(s.pick(1, 5, length // 3, length), length)
    return Arguments((s.array(), count), {"axis": s.scene.along, "largest": s.pick(True, False)})


def shared_out(s: Sampler) -> Arguments:
    operands, options = reduction(s)
    shares = s.pick(s.rng.random(), [0.0, 0.25, 0.5, 1.0], s.rng.random((2, 1)).tolist())
    keepdim = options["keepdim"] and len(s.scene.shape) < 30  # the shares add axes of their own
    return Arguments((*operands, shares), {**options, "keepdim": keepdim})


def searched(s: Sampler) -> Arguments:
    table = s.draw((s.pick(0, 1, 2, 7, 64, 1000),), s.dtype)
    x, table = s.array(), table[np.argsort(comparable(table))]
    operands = Operand(table, s.pick("dense", "stepped")), x
    return Arguments(operands, {"side": s.pick("left", "right")})


def binned(s: Sampler) -> Arguments:
    bins = s.pick(1, 7, 24, [-2.0, -1.0, 0.0, 0.0, 0.1, 2.0])
    weights = _weights(s)
    return Arguments((s.array(), weights), {"bins": bins, "range": s.pick((-2, 2), (0.1, 99))})


def interpolated(s: Sampler) -> Arguments:
    xp = s.draw((s.pick(1, 2, 7, 64, 1000),), s.dtype)
    fp = s.array(xp.shape, s.pick(s.dtype, s.pick(*s.dtypes), COMPLEX64))
    operands = s.array(), Operand(xp[np.argsort(comparable(xp))], s.pick("dense", "stepped")), fp
    return Arguments(operands, {"left": s.pick(None, -7), "right": s.pick(None, 0.5)})


def _factor(s: Sampler, shape: Shape) -> Operand:
    array = s.draw(shape, s.pick(s.dtype, s.dtype, s.pick(*s.dtypes)))
    return s.laid_out(array, s.pick(None, "dense"))


def multiplied(s: Sampler) -> Arguments:
    shape, width = s.scene.shape, s.pick(1, 2, 5)
    row = shape[-1:]
    return Arguments(
        (s.array(), _factor(s, s.pick(row, (*row, width), (*shape[:-2], *row, width))))
    )


def contracted(s: Sampler) -> Arguments:
    """Each further operand has some of the first's axes, and may have one more."""
    first = string.ascii_letters[: len(s.scene.shape)]
    extents = dict(zip(f"{first}Z", (*s.scene.shape, 3), strict=True))

    def some_of(labels: str) -> str:
        return "".join(s.structure.sample(labels, s.structure.randint(0, len(labels))))

    others = [some_of(f"{first}Z") for _ in range(s.pick(0, 1, 1, 1, 2))]
    output = some_of("".join(dict.fromkeys("".join([first, *others]))))
    arrays = (_factor(s, tuple(extents[label] for label in labels)) for labels in others)
    return Arguments((f"{','.join([first, *others])}->{output}", s.array(), *arrays))


def masked(s: Sampler) -> Arguments:
    shape = s.pick(s.scene.shape, s.scene.shape, s.scene.shape[-1:])
    return Arguments((s.array(), s.array(shape, BOOL)))
