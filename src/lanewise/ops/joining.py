"""Concatenation, and the ops that are slices laid end to end."""

from __future__ import annotations

import math
import typing
from collections.abc import Iterable, Sequence
from itertools import chain, product
from typing import SupportsIndex

import numpy as np

from lanewise.arrays.adapters import ADAPTERS
from lanewise.core.dtypes import BOOL, as_dtype, holds
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, blamed_on
from lanewise.core.shapes import Shape, as_axis, as_int, as_ints, line_up
from lanewise.core.sizes import smaller
from lanewise.graph.op import OPS, Op
from lanewise.graph.stand_ins import StandIn
from lanewise.ir.expr import const, position
from lanewise.ir.routines import is_costly
from lanewise.lower.lowering import Range, lowering, passed
from lanewise.lower.values import Value
from lanewise.marks.units import in_unit_of
from lanewise.ops.broadcasting import common_dtype, stored_as
from lanewise.ops.declaration import Gradients, compose, declare, private
from lanewise.ops.default_axes import FLAT, LAST, default_axis
from lanewise.ops.gathering import CHANNELS, chosen
from lanewise.ops.labels import flattened
from lanewise.ops.roles import Array, Axis, Dtype, Ints, Operand, Option, Traced
from lanewise.ops.types import A, AxesLike, Data, NumPyArray
from lanewise.ops.views import broadcast_to, reshaped
from lanewise.runtime.long_joins import Seams, serve_in_parts
from lanewise.runtime.recorder import record_one

_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
_MOST_DIFFERENCES = 4096  # each is a step to compile


def _along(axis: int, *bounds: int | None) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(*bounds))


def _listed(name: str, arrays: object) -> Sequence[object]:
    if not isinstance(arrays, list | tuple):
        raise InvalidTypeError(
            f"{name}: arrays must be a list or a tuple, got {type(arrays).__name__}"
        )
    if not arrays:
        raise InvalidArgumentError(f"{name}: arrays is empty; there must be one at least")
    return arrays


def _seams_of_concat(axis: object, shapes: Sequence[Shape]) -> Seams:
    if axis is None:
        shapes, axis = [(math.prod(shape),) for shape in shapes], 0
    first = shapes[0]
    along = as_axis(axis, len(first))
    before, after = first[:along], first[along + 1 :]
    for number, shape in enumerate(shapes):
        if len(shape) != len(first) or shape[:along] != before or shape[along + 1 :] != after:
            raise InvalidArgumentError(
                f"array {number} has shape {shape}, and the first {first}; "
                f"they may differ only along axis {along}"
            )
    lengths = [shape[along] for shape in shapes]
    return Seams((*before, sum(lengths), *after), along, lengths)


def _concat(axis: Option = 0, *arrays: Array) -> Value:
    if axis is None:
        arrays, axis = tuple(map(flattened, arrays)), 0
    shape, along, _ = _seams_of_concat(axis, [x.shape for x in arrays])
    dtype, before, after = common_dtype(arrays), shape[:along], shape[along + 1 :]
    for x in arrays:
        line_up((*x.shape[:along], *x.shape[along + 1 :]), (*before, *after))
    parts = [Value(x.shape, dtype, stored_as(x, dtype), None, x.steps) for x in arrays if x.size]
    if len(parts) < 2:
        return parts[0] if parts else Value(shape, dtype, const(0, dtype))
    if before and not after and shape[along] <= CHANNELS and not is_costly(x.expr for x in parts):
        slices = [x[..., n : n + 1].broadcast_to(shape) for x in parts for n in range(x.shape[-1])]
        channel = position((*[0] * along, 1))
        return lowering().result(shape, dtype, chosen(channel, slices), *slices).in_c_order()
    return lowering().joined(parts, along)


def _concat_gradient(g: StandIn, result: StandIn, axis: object, *arrays: StandIn) -> Gradients:
    along, start = 0 if axis is None else as_axis(axis, g.ndim), 0
    parts = []
    for x in arrays:
        stop = start + (x.size if axis is None else x.shape[along])
        parts.append(reshaped(g[_along(along, start, stop)], x.shape))
        start = stop
    return None, *parts


@declare(_concat, gradient=_concat_gradient, takes_complex=True)
def concat(
    arrays: Sequence[A | Data],
    axis: SupportsIndex | None = 0,
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """The arrays end to end along `axis`, in their common dtype. With None, they are flattened."""
    return OPS["concat"].call(out, axis, *_listed("concat", arrays))


def _seams_of_stack(axis: object, shapes: Sequence[Shape]) -> Seams:
    first = shapes[0]
    along = as_axis(axis, len(first) + 1)
    for number, shape in enumerate(shapes):
        if shape != first:
            raise InvalidArgumentError(
                f"array {number} has shape {shape}; it must be the first's, {first}"
            )
    return Seams((*first[:along], len(shapes), *first[along:]), along, [1] * len(shapes))


def _stack(axis: Option = 0, *arrays: Traced) -> StandIn:
    along = _seams_of_stack(axis, [x.shape for x in arrays]).axis
    return concat([x[(*[slice(None)] * along, None)] for x in arrays], along)


@compose(_stack, takes_complex=True)
def stack(
    arrays: Sequence[A | Data],
    axis: SupportsIndex = 0,
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """Arrays of one shape, side by side along a new axis."""
    return OPS["stack"].call(out, axis, *_listed("stack", arrays))


def _part(x: Array, dtype: Dtype) -> Value:
    return lowering().result(x.shape, as_dtype(dtype), stored_as(x, as_dtype(dtype)), x)


def _copy_for(join: str) -> Op:
    return private(f"part of {join}", lambda g, *_: (g,), join, takes_complex=True)(_part)


serve_in_parts(OPS["concat"], _seams_of_concat, _copy_for("concat"))
serve_in_parts(OPS["stack"], _seams_of_stack, _copy_for("stack"))


@private("for shifting", gradient=lambda g, *_: (g,), takes_complex=True)
def _for_shifting(x: Array) -> Value:
    return lowering().for_shifting(x)


def _roll(x: Traced, shift: Ints = 1, axis: Option = None) -> StandIn:
    shifts = as_ints(shift, "shift")
    if axis is None:
        return reshaped(_roll(x.ravel(), sum(shifts), 0), x.shape)
    axes = [as_axis(each, x.ndim) for each in as_ints(axis, "axis")]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise InvalidArgumentError(f"shift is {shift} and axis {axis}; their lengths must match")
    pairs = list((zip if len(shifts) == len(axes) else product)(axes, shifts))
    x = _for_shifting.call(None, x)
    if not x.size:
        return x.copy()
    for along in sorted(set(axes)):
        seam = -sum(steps for each, steps in pairs if each == along) % x.shape[along]
        halves: list[StandIn] = [x[_along(along, seam, None)], x[_along(along, seam)]]
        x = concat(halves, along)
    return x.copy()


@compose(_roll, takes_complex=True)
def roll(
    x: A | Data,
    shift: AxesLike,
    axis: AxesLike = FLAT,
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """A copy moved `shift` places along `axis`, round the ends. With None, it moves in C order."""
    if axis is FLAT:
        axis = None if type(x) in ADAPTERS else default_axis("roll", x, None)
    return OPS["roll"].call(out, x, shift, axis)


def _diff(x: Traced, n: Ints = 1, axis: Axis = -1) -> StandIn:
    along, times = as_axis(axis, x.ndim), as_int(n, "n")
    if times < 0:
        raise InvalidArgumentError(f"n is {n}; it must not be negative")
    if times >= x.shape[along]:
        return x[_along(along, 0)].copy()
    if not x.size:
        return x[_along(along, times, None)].copy()
    if times > _MOST_DIFFERENCES:
        raise InvalidArgumentError(
            f"n is {n}; it must be at most {_MOST_DIFFERENCES}, unless it leaves no elements"
        )
    for _ in range(times):
        later, earlier = x[_along(along, 1, None)], x[_along(along, -1)]
        x = later != earlier if x.element is BOOL else later - earlier
    return x.copy()


@compose(_diff, takes_complex=True)
def diff(
    x: A | Data,
    n: SupportsIndex = 1,
    axis: SupportsIndex = LAST,
    *,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """Each element less the one before it along `axis`, `n` times over. Bools give `!=`."""
    if axis is LAST:
        axis = -1 if type(x) in ADAPTERS else default_axis("diff", x, -1)
    return OPS["diff"].call(out, x, n, axis)


def _for_each_side(value: object, rank: int, argument: str) -> list[list[object]]:
    """NumPy's forms: one for all, (before, after), or a pair or a single for each axis."""
    items = value if isinstance(value, list | tuple) else [value]
    given = items if any(isinstance(item, list | tuple) for item in items) else [items]
    rows = [row for row in given if isinstance(row, list | tuple) and len(row) in (1, 2)]
    if len(rows) != len(given) or len(rows) not in (1, rank):
        raise InvalidArgumentError(
            f"{argument} is {value}; it must be a number, a pair, or a pair for each of {rank} axes"
        )
    return [[row[0], row[-1]] for row in rows] * (rank if len(rows) == 1 else 1)


def _pad(
    x: Traced, pad_width: Ints = 1, mode: Option = "constant", *constant_values: Operand
) -> StandIn:
    """There is one constant, or one for each side of each axis."""
    if mode not in _MODES:
        raise InvalidArgumentError(f"mode is {mode!r}; use one of {', '.join(_MODES)}")
    for axis, sides in enumerate(_for_each_side(pad_width, x.ndim, "pad_width")):
        before, after = (as_int(side, "pad_width") for side in sides)
        if before < 0 or after < 0:
            raise InvalidArgumentError(f"pad_width is {pad_width}; it must not be negative")
        if mode != "constant" and not x.shape[axis] and (before or after):
            raise InvalidArgumentError(f"axis {axis} of x is empty, so only constants can pad it")
        if mode == "constant":
            values = constant_values[2 * axis :][:2] if constant_values[1:] else constant_values * 2
            ends = [_constant(value, x) for value in values]
            x = _between(ends, x, axis, before, after)
        elif mode == "edge" or x.shape[axis] < 2:
            x = _between([x[_along(axis, 1)], x[_along(axis, -1, None)]], x, axis, before, after)
        else:
            x = _repeated(x, axis, before, after, mode)
    return x.copy()


@private("constant of pad", gradient=lambda g, *_: (g,), part_of="pad", takes_complex=True)
def _as_constant(value: Operand, dtype: Dtype) -> Value:
    target = as_dtype(dtype)
    if not isinstance(value, Value):
        return Value((), target, passed(value, target, "constant_values"))
    if target.is_integer and not holds(target, value.element):
        advice = f"{target} holds only {target.min} to {target.max}"
        allowed = Range("constant_values", target.min, target.max, advice, cuts_fractions=True)
        lowering().require_within(value, allowed)
    return lowering().result((), target, stored_as(value, target), value)


def _constant(value: object, x: StandIn) -> StandIn:
    if type(value) is StandIn:
        if value.size != 1:
            raise InvalidArgumentError(f"a constant has shape {value.shape}; it must be one number")
        value = value.reshape(())
    return record_one(_as_constant, (value, x.element))


def _between(ends: Sequence[StandIn], x: StandIn, axis: int, before: int, after: int) -> StandIn:
    first, last = (
        broadcast_to(end, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
        for end, width in zip(ends, (before, after), strict=True)
    )
    return concat([first, x, last], axis)


def _repeated(x: StandIn, axis: int, before: int, after: int, mode: str) -> StandIn:
    """Wider padding than the array takes several rounds, each of whole repeats but the last."""
    skipped = int(mode == "reflect")  # the edge itself
    repeat = x.shape[axis] - skipped
    while before or after:
        extent = x.shape[axis]
        most = (extent - skipped) // repeat * repeat
        left, right = smaller(before, most), smaller(after, most)
        if mode == "wrap":
            first, last = (
                x[_along(axis, most - left, most)],
                x[_along(axis, extent - most, extent - most + right)],
            )
        else:
            backward = x[_along(axis, None, None, -1)]
            first = backward[_along(axis, extent - skipped - left, extent - skipped)]
            last = backward[_along(axis, skipped, skipped + right)]
        x, before, after = concat([first, x, last], axis), before - left, after - right
    return x


@compose(_pad, takes_complex=True)
def pad(
    x: A | Data,
    pad_width: object,
    mode: str = "constant",
    *,
    constant_values: A | Data = 0,
    out: A | Data | None = None,
    name: str | None = None,
) -> A:
    """A copy with `pad_width` more elements before and after each axis, as `numpy.pad`.

    `mode` is constant, edge, reflect, symmetric or wrap.
    """
    if isinstance(constant_values, np.ndarray):
        with blamed_on("pad"):
            x = in_unit_of(x, constant_values, "constant_values")
        constant_values = np.asarray(constant_values).tolist()
    values: Iterable[object] = [constant_values]
    if isinstance(constant_values, list | tuple):
        rank = np.ndim(typing.cast(NumPyArray, x))
        values = chain(*_for_each_side(constant_values, rank, "pad: constant_values"))
    return OPS["pad"].call(out, x, pad_width, mode, *values)
