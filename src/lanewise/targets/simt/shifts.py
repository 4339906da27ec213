"""Loads a run of elements as vectors, wherever in a vector it starts.

Note [Shifted loads]
A GPU's vector must be aligned, and at an odd width each row starts somewhere else in one. So a
thread loads the aligned words that its run touches, which are one more than it fills, and shifts
the bytes down in registers. With 16 bytes that start 6 into a word:

    memory   ......ABCDEFGHIJ KLMNOP..........    two words, and a skew of 6
    by 4     ..ABCDEFGHIJKLMN OP..                chosen by selects, as registers have no index
    by 2     ABCDEFGHIJKLMNOP                     funnel shifts

The second word is the next thread's first, so memory sends it once. The other bytes of the words
must belong to the operand too. So it must have no gaps, and its two ends go element by element.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.targets.simt.kernel import fill, unrolled

REGISTER_BYTES = 4

_FETCH = """\
{
    const sidx start = $offset, skew = (start + $misalignment) & ($word_bytes - 1);
    const sidx lower = start - skew, upper = lower + (skew ? $nbytes : $nbytes - $word_bytes);
    if (lower >= $low && upper + $word_bytes <= $high) {
        UNROLL for (int w = 0; w < $words; w++) $run.word[w] = ((GLOBAL $word *)($base + lower))[w];
        $run.word[$words] = *(GLOBAL $word *)($base + upper);
        $skew = skew;
    } else {
        GLOBAL const $element *const elements = (GLOBAL $element *)($base + start);
        UNROLL for (int e = 0; e < $length; e++) $run.at[e] = elements[e];
        $skew = 0;
    }
}"""


class ShiftedRun(NamedTuple):
    """`run` is a union of `word`, `at` and `part`, with one word to spare."""

    run: str
    skew: str  # a variable
    word: str
    word_bytes: int
    element: str
    size: int  # of an element
    length: int

    def fetch(self, base: str, offset: str, misalignment: str, low: str, high: str) -> str:
        """The run is `offset` bytes from `base`. The operand's bytes are those in [low, high)."""
        nbytes = self.length * self.size
        places = {"base": base, "offset": offset, "low": low, "high": high}
        sizes = {"nbytes": nbytes, "words": nbytes // self.word_bytes}
        return fill(_FETCH, misalignment=misalignment, **self._asdict(), **places, **sizes)

    def shift(self) -> list[str]:
        part, count = f"{self.run}.part", self.length * self.size // REGISTER_BYTES
        lines = []
        for by in (2, 1):  # registers
            if by * REGISTER_BYTES < self.word_bytes:
                is_due = f"{self.skew} & {by * REGISTER_BYTES}"
                move = f"{part}[r] = {is_due} ? {part}[r + {by}] : {part}[r];"
                lines += unrolled("r", count + by, [move])
        if self.size < REGISTER_BYTES:
            pair = f"((u64){part}[r + 1] << 32 | {part}[r])"
            lines += unrolled("r", count, [f"{part}[r] = {pair} >> ({self.skew} & 3) * 8;"])
        return lines
