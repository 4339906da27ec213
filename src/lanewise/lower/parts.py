"""Takes the complex numbers out of a loop.

Note [Complex numbers]

No arithmetic is complex. A rule takes its operands apart with `Expr.parts`, computes on reals, and
joins two with `from_parts`. So only loads and stored values have a complex type, and whatever just
moves elements, from a flip to the schedule, treats them as any others. For `out = z * 2`:

    out[i] = complex(real(z[i]) * 2 - imag(z[i]) * 0, real(z[i]) * 0 + imag(z[i]) * 2)

`in_parts` then makes each part of a load a load of its own, and each store two stores. A back end
that calls it never meets the type. The CPU keeps the elements of maps and reductions whole instead,
as vectors of twice the lanes, so that it reads and writes whole lines of memory.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewise.ir.expr import Access, Expr, from_parts, load, rewrite, walk
from lanewise.ir.loops import (
    CheckLoop,
    CompactLoop,
    Keys,
    Loop,
    MapLoop,
    ScatterLoop,
    SegmentLoop,
    SortLoop,
    Store,
    expressions_of,
)
from lanewise.ir.reducer import Values


def in_parts(loop: Loop) -> list[Loop]:
    """Loops that do the same on reals. See Note [Complex numbers]."""
    if not any(node.dtype.is_complex for node in walk(expressions_of(loop))):
        return [loop]
    if isinstance(loop, ScatterLoop | SegmentLoop | SortLoop):
        loop = replace(loop, keys=_real_keys(loop.keys))
    match loop:
        case SortLoop():
            return [loop]
        case CheckLoop():
            return [replace(loop, fault=_real([loop.fault])[0])]
        case MapLoop():
            return [replace(loop, stores=tuple(_real_stores(loop.stores)))]
        case ScatterLoop():
            return [replace(loop, store=store) for store in _real_stores([loop.store])]
        case CompactLoop():
            mask, first = _real([loop.mask, loop.first])
            stores = _real_stores([loop.store])
            return [replace(loop, mask=mask, first=first, store=store) for store in stores]
    return [replace(loop, inputs=_real(loop.inputs), stores=tuple(_real_stores(loop.stores)))]


def _real_keys(keys: Keys) -> Keys:
    key, fault = _real([keys.key, keys.fault])
    return replace(keys, key=key, fault=fault)


def _real_stores(stores: Sequence[Store]) -> Iterator[Store]:
    for (target, _), value in zip(stores, _real([store.value for store in stores]), strict=True):
        if value.dtype.is_complex:
            yield from map(Store, _places(target, value), value.parts)
        else:
            yield Store(target, value)


def _real(roots: Sequence[Expr]) -> Values:
    def split(node: Expr) -> Expr:
        if not (node.op == "load" and node.dtype.is_complex):
            return node
        return from_parts(*(load(x, node.dtype.part, node.args) for x in _places(node.attr, node)))

    return rewrite(roots, split)


def _places(access: Access, value: Expr) -> tuple[Access, Access]:
    return access, access._replace(offset=access.offset + value.dtype.part.size)
