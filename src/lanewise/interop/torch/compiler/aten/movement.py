"""Views, copies, joins, and tensors that are made from numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise

from lanewise.core.dtypes import DType
from lanewise.core.shapes import Shape, as_axis
from lanewise.core.sizes import Size, larger, smaller
from lanewise.graph.stand_ins import StandIn
from lanewise.interop.torch.compiler.aten.pointwise import exactly
from lanewise.interop.torch.compiler.aten.table import Kind, Operand, builds, held, only_if
from lanewise.ops.checks import truncated
from lanewise.ops.elementwise import where
from lanewise.ops.joining import concat, roll, stack
from lanewise.ops.movement import flip
from lanewise.ops.views import broadcast_to, counting, zeros

views = partial(builds, kind=Kind.VIEW)


def along(x: StandIn, dim: int, item: slice | int | None) -> StandIn:
    return x[(*[slice(None)] * as_axis(dim, x.ndim), item)]


def with_extent(shape: Sequence[int], dim: int, extent: int) -> Shape:
    axis = as_axis(dim, len(shape))
    return *shape[:axis], extent, *shape[axis + 1 :]


views("alias detach")(lambda _, x: x)
views("view.default _unsafe_view")(lambda _, x, shape: x.reshape(tuple(shape)))
views("permute")(lambda _, x, dims: x._permuted(tuple(dims)))
views("t")(lambda _, x: x.T)
views("transpose")(lambda _, x, first, second: x.swapaxes(first, second))
views("select")(lambda _, x, dim, place: along(x, dim, place))
views("slice")(lambda _, x, dim, *bounds: along(x, dim, slice(*bounds)))
views("unsqueeze")(lambda _, x, dim: x[(*[slice(None)] * as_axis(dim, x.ndim + 1), None)])
views("unbind")(lambda _, x, dim: [along(x, dim, place) for place in range(x.shape[dim])])


@views("expand")
def _expand(_: DType, x: StandIn, shape: Sequence[int], *, implicit: bool) -> StandIn:
    own = (1,) * (len(shape) - x.ndim) + x.shape
    return broadcast_to(x, tuple(m if n < 0 else n for n, m in zip(shape, own, strict=True)))


@views("squeeze")
def _squeeze(_: DType, x: StandIn, dims: int | Sequence[int] | None = None) -> StandIn:
    listed = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    axes = {as_axis(dim, x.ndim) for dim in listed} if x.ndim else ()
    return x[tuple(0 if at in axes and n == 1 else slice(None) for at, n in enumerate(x.shape))]


@views("split_with_sizes")
def _split_with_sizes(_: DType, x: StandIn, sizes: Sequence[int], dim: int) -> list[StandIn]:
    return [along(x, dim, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


@views("split.Tensor")
def _split(dtype: DType, x: StandIn, size: int, dim: int) -> list[StandIn]:
    only_if(x.shape[dim])
    return _split_with_sizes(dtype, x, [size] * int(-(-x.shape[dim] // size)), dim)


@builds("clone lift_fresh_copy _to_copy")
def converted(dtype: DType, x: StandIn) -> StandIn:
    """What a float becomes that no integer holds differs between processors, so PyTorch says."""
    if x.element.is_float and dtype.is_integer:
        fitting = truncated(x, dtype)
        assert isinstance(fitting, StandIn)
        return fitting
    return held(x, dtype)


builds("prims.convert_element_type")(lambda dtype, x, _dtype: converted(dtype, x))
builds("copy")(lambda dtype, x, source, _waits: broadcast_to(converted(dtype, source), x.shape))
builds("flip")(lambda _, x, dims: flip(x, tuple(dims)) if x.ndim else x)
builds("roll")(lambda _, x, shifts, dims: roll(x, tuple(shifts), tuple(dims) or None))
builds("stack", Kind.PASS)(lambda dtype, parts, dim: stack([held(x, dtype) for x in parts], dim))


@builds("cat", Kind.PASS)
def _cat(dtype: DType, parts: Sequence[StandIn], dim: int) -> StandIn:
    """An empty vector goes with any shape."""
    return concat([held(x, dtype) for x in parts if x.shape != (0,)], dim)


@builds("repeat")
def _repeat(_: DType, x: StandIn, counts: Sequence[int]) -> StandIn:
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    spaced = x.reshape(tuple(extent for _, n in pairs for extent in (1, n)))
    tiles = broadcast_to(spaced, tuple(extent for pair in pairs for extent in pair))
    return tiles.reshape(tuple(count * n for count, n in pairs))


@builds("constant_pad_nd", Kind.PASS)
def _pad(dtype: DType, x: StandIn, widths: Sequence[int], value: float) -> StandIn:
    """The widths start from the last axis, and a negative one cuts."""
    for number, (before, after) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        dim = -1 - number
        x = along(x, dim, slice(larger(-before, 0), x.shape[dim] + smaller(after, 0)))
        margins = (with_extent(x.shape, dim, larger(width, 0)) for width in (before, after))
        first, last = (_full(dtype, shape, value) for shape in margins)
        x = concat([first, x, last], dim)
    return x


@builds("slice_scatter", Kind.PASS)
def _slice_scatter(
    dtype: DType, x: StandIn, part: StandIn, dim: int, start: int | None, _: int | None, step: int
) -> StandIn:
    only_if(step == 1)
    before = along(x, dim, slice(start or 0))
    after = along(x, dim, slice(before.shape[dim] + part.shape[dim], None))
    return concat([before, converted(dtype, part), after], dim)


@builds("select_scatter")
def _select_scatter(dtype: DType, x: StandIn, part: StandIn, dim: int, place: int) -> StandIn:
    axis = as_axis(dim, x.ndim)
    is_there = counting(x.shape[axis]) == place % x.shape[axis]
    spread = converted(dtype, part).reshape(with_extent(x.shape, axis, 1))
    return where(is_there.reshape(with_extent((1,) * x.ndim, axis, x.shape[axis])), spread, x)


@builds("slice_backward", Kind.PASS)
def _slice_backward(dtype: DType, g: StandIn, shape: Sequence[int], *where: int) -> StandIn:
    return _slice_scatter(dtype, zeros(tuple(shape), dtype), g, *where)


@builds("select_backward")
def _select_backward(dtype: DType, g: StandIn, shape: Sequence[int], *where: int) -> StandIn:
    return _select_scatter(dtype, zeros(tuple(shape), dtype), g, *where)


def _diagonals(x: StandIn) -> StandIn:
    return counting(x.shape[-1]) - counting(x.shape[-2])[:, None]


builds("tril")(lambda _, x, diagonal: where(_diagonals(x) <= diagonal, x, False))
builds("triu")(lambda _, x, diagonal: where(_diagonals(x) >= diagonal, x, False))


@builds("full")
def _full(dtype: DType, shape: Sequence[int], value: Operand) -> StandIn:
    return broadcast_to(exactly(value, dtype), tuple(shape))


builds("zeros")(partial(_full, value=0))
builds("ones")(partial(_full, value=1))
builds("scalar_tensor")(lambda dtype, value: _full(dtype, (), value))
builds("full_like fill")(lambda dtype, x, value: _full(dtype, x.shape, value))
builds("zeros_like zero")(lambda dtype, x: _full(dtype, x.shape, 0))
builds("ones_like")(lambda dtype, x: _full(dtype, x.shape, 1))


@builds("arange")
def _arange(dtype: DType, *bounds: int) -> StandIn:
    """With floats, PyTorch's last bits follow the width of its vectors."""
    only_if(all(isinstance(each, int | Size) for each in bounds))
    start, end, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return counting(larger(-((start - end) // step), 0)) * step + start
