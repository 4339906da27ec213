"""Moves lanes by their values: compression, and sorting networks."""

from __future__ import annotations

from lanewise.core.dtypes import INT32, INT64, UINT8
from lanewise.jit.builder import Procedure
from lanewise.jit.host import Host
from lanewise.jit.values import Register
from lanewise.targets.cpu.codegen.tiles import interleaved


def count_of(mask: Register) -> Register:
    return mask.code.call("llvm.ctpop.i64", INT64, mask.as_bits())


def lanes_for(host: Host, size: int) -> int:
    """Of the vectors that these functions do best on."""
    return max(4, host.vector_bytes // max(size, 4))


def compressed(f: Procedure, vector: Register, mask: Register) -> Register:
    """The lanes where `mask` is true come first, in order. The rest do not matter."""
    dtype, lanes = vector.dtype, vector.lanes
    if dtype.size < 4:  # few processors can move narrower lanes
        return compressed(f, vector.convert(INT32), mask).convert(dtype)
    if f.host.vector_bytes == 32 == lanes * dtype.size:
        return _by_table(f, vector, mask)
    name = f"llvm.experimental.vector.compress.{vector.suffix}"
    return f.call(name, dtype, vector, mask, vector, lanes=lanes)


def parted(f: Procedure, vector: Register, mask: Register) -> tuple[Register, Register]:
    """A vector that starts with the lanes where `mask` is true, and one that ends with the rest."""
    front = compressed(f, vector, mask)
    if f.host.vector_bytes == 32:
        return front, front
    return front, compressed(f, vector, ~mask).shuffle(range(vector.lanes)[::-1])


def _by_table(f: Procedure, vector: Register, mask: Register) -> Register:
    """With AVX2, by a permutation of 32-bit words that puts the other lanes last."""
    lanes, words = vector.lanes, 8 // vector.lanes
    table = bytes(
        lane * words + word
        for bits in range(1 << lanes)
        for lane in sorted(range(lanes), key=lambda lane: not bits >> lane & 1)
        for word in range(words)
    )
    order = (f.constant(f"parting{lanes}", table) + mask.as_bits() * 8).load(UINT8, 8)
    moved = f.call(
        "llvm.x86.avx2.permd", INT32, vector.bitcast(INT32), order.convert(INT32), lanes=8
    )
    return moved.bitcast(vector.dtype)


def in_order(f: Procedure, vectors: list[Register]) -> list[Register]:
    """A power of two of vectors of signed integers, sorted as one line by a bitonic network.

    Until the end, neighbours lie in one lane of successive vectors. So the short steps, which are
    the most frequent, need no shuffle.
    """
    count, lanes = len(vectors), vectors[0].lanes

    def exchanged(own: int, distance: int) -> Register:
        across, along = distance % count, distance // count
        other = vectors[own ^ across].shuffle([lane ^ along for lane in range(lanes)])

        def picked(name: str) -> Register:
            return f.call(
                f"llvm.{name}.{other.suffix}", other.dtype, vectors[own], other, lanes=lanes
            )

        if not along:
            return picked("smin" if own < own ^ across else "smax")
        sides = [lane + lanes if lane > lane ^ along else lane for lane in range(lanes)]
        return picked("smin").shuffle(sides, picked("smax"))

    for bits in range(1, (count * lanes).bit_length()):
        for distance in (1 << bits) - 1, *(1 << bit for bit in reversed(range(bits - 1))):
            vectors = [exchanged(own, distance) for own in range(count)]
    return interleaved(vectors, lanes)
