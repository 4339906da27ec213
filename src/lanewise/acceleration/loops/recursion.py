"""Helpers that call themselves.

Note [Recursion]
A helper is inlined, so a call of one that is open already cannot be. It becomes a jump back to the
helper's start instead. The frames that it replaces *wait* in a record on a stack of the loop's own,
and a return takes the last record, and goes on in those. A frame's `depth` counts the records in
use. An exit reads them too, so Python can resume every frame.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.joins import Agreement, varying
from lanewise.acceleration.loops.records import Record
from lanewise.acceleration.loops.values import Leaf, State, rebuilt, taken_apart
from lanewise.acceleration.reading.script import Stop
from lanewise.jit.values import Register

DEEPEST, RECORD_BYTES = 128, 384


class Waiting(NamedTuple):
    """One kind of record. Its first word is its number."""

    context: Hashable  # the signature of the frames beneath, and the helper's code
    frames: State
    leaves: list[Leaf]
    record: Record


class Recursion:
    def __init__(self, e: Emitter) -> None:
        self._e = e
        self.kinds: list[Waiting] = []
        self._known: dict[Hashable, tuple[int, Agreement]] = {}

    @cached_property
    def records(self) -> Register:
        return self._e.stack(DEEPEST * RECORD_BYTES)

    def push(self, context: Hashable, frames: State) -> None:
        e, depth = self._e, frames[-1].depth
        signature, leaves = taken_apart(frames)
        key, had_learnt, e.has_learnt = (context, signature), e.has_learnt, False
        if key not in self._known:
            self._known[key], e.has_learnt = (len(self.kinds), Agreement(leaves)), True
        number, agreement = self._known[key]
        agreement.meet(e, leaves)
        if e.has_learnt:
            general = agreement.general(e, leaves)
            shown = rebuilt(frames, general)
            self.kinds[number : number + 1] = [
                Waiting(context, shown, general, Record(e, shown, 8))
            ]
        e.has_learnt |= had_learnt
        record = self.kinds[number].record
        if record.nbytes > RECORD_BYTES:
            raise Stop("it recurses with many variables")
        e.check(depth < DEEPEST, "it recurses deeply")
        words = self.records + depth * RECORD_BYTES
        words.store(number)
        record.write(words, leaves)

    def popped(self, context: Hashable, depth: Register) -> State:
        e, words = self._e, self.records + (depth - 1) * RECORD_BYTES
        *others, last = (at for at, each in enumerate(self.kinds) if each.context == context)
        number = next((at for at in others if e.decide(words.load().eq(at))), last)
        _, frames, general, record = self.kinds[number]
        loaded = {own: record.read(words, own) for own, _ in varying(general, general)}
        return rebuilt(
            frames, [loaded.get(x, x) if isinstance(x, Register) else x for x in general]
        )

    def may_wait_in(self, context: Hashable) -> bool:
        return any(each.context == context for each in self.kinds)
