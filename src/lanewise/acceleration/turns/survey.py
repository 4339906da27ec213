"""Finds the loops of a function that may get kernels, and says what became of each."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.heads import Head
from lanewise.acceleration.observing import Line
from lanewise.acceleration.turns import offers
from lanewise.acceleration.turns.graphs import Block, Loop, Refusal, blocks_of, structure_of
from lanewise.acceleration.turns.nests import may_do
from lanewise.acceleration.turns.offers import Offer, reason_for
from lanewise.acceleration.turns.plans import ParallelPlan, SearchPlan
from lanewise.jit.values import Instruction


class Survey:
    """It writes each head's lines, so it comes after the last walk."""

    def __init__(self, e: Emitter) -> None:
        self._host, self._imports = e.host, e.imports
        self.offers: list[Offer] = []  # each before those within it
        self._refusals: dict[Head, str] = {}
        self._heads = {x.header.label: x for x in e.lines if isinstance(x, Head)}
        whole = structure_of(blocks_of(e.lines))
        if _enter_by_heads(e, whole, self._heads):
            whole = structure_of(blocks_of(e.lines))
        self._visit(e, whole, None, self._is_quiet(whole))

    def _visit(self, e: Emitter, parent: Loop, outer: Offer | None, may_wait: bool) -> None:
        """Sweeps may wait in a queue while only quiet loops turn. See Note [Tiles]."""
        for loop in parent.children:
            is_quiet, offer = may_wait and self._is_quiet(loop), None
            if head := self._heads.get(loop.header.label):
                with e.writing(head):
                    offer = self._offer(e, loop, head, outer, may_wait and bool(parent.parent))
                    if may_wait and not is_quiet:
                        e.run.flush_if(e, head.count > 0 if offer and head.count is not None else 1)
            else:  # the first turn has jumped into the middle of it
                heads = (self._heads[x.label] for x in loop.own_blocks if x.label in self._heads)
                self._refusals |= dict.fromkeys(heads, "a variable changes its type as it turns")
            self._visit(e, loop, offer or outer, is_quiet)

    def _offer(
        self, e: Emitter, loop: Loop, head: Head, outer: Offer | None, may_wait: bool
    ) -> Offer | None:
        if not head.values:  # an inner axis of a formula
            return None
        try:
            offer = Offer(loop, head, outer, may_wait)
        except (Refusal, *offers.FAILURES) as refusal:
            self._refusals[head] = reason_for(refusal, head)
            return None
        offer.emit(e, f"slot{len(self.offers)}")
        self.offers.append(offer)
        return offer

    def _is_quiet(self, loop: Loop) -> bool:
        """Whether it touches memory only within inner loops that have heads."""
        headless = (x for x in loop.children if x.header.label not in self._heads)
        blocks = [*loop.own_blocks, *(block for each in headless for block in each.blocks)]
        return not any(may_do(block, "load", "store") for block in blocks)

    def make_eager(self) -> None:
        for each in self.offers:
            each.make_eager()

    def answer(self, work: int) -> None:
        for each in self.offers:
            each.answer(work, self._host, self._imports)

    def notes(self) -> dict[Line, str]:
        """Of a loop's versions, one whose kernel has run counts most, and then a refused one."""
        notes = {x.line: f"no vectors or threads, as {why}" for x, why in self._refusals.items()}
        for offer in (each for each in self.offers if each.refusal):
            hoisted = "; its checks are hoisted" if offer.plan else ""
            notes[offer.head.line] = f"no vectors or threads, as {offer.refusal}{hoisted}"
        for offer in self.offers[::-1]:
            own = dict(_notes_of(offer))
            notes = notes | own if offer.get("threads") else own | notes
        return dict(sorted(notes.items(), key=lambda note: note[0].number or 0))


def _notes_of(offer: Offer) -> Iterator[tuple[Line, str]]:
    if isinstance(plan := offer.plan, SearchPlan):
        (width,) = plan.vectors[plan.nest.loop].widths
        yield offer.head.line, f"vectors of {width} pass over the turns that do nothing; no threads"
    if not isinstance(plan, ParallelPlan):
        return
    for loop in [*plan.nest.loop.descendants()][::-1]:
        if loop.head is None:
            continue
        vectors, around = plan.vectors.get(loop), plan.vectors_around(loop)
        if vectors:
            text = f"vectors of {vectors.widths[0]}"
        elif around and (outer := around.loop.head):
            text = f"in the vectors of line {outer.line.number}"
        elif any(map(loop.holds, plan.vectors)):
            text = "vectors in an inner loop"
        else:
            text = f"no vectors, as {reason_for(plan.why_scalar[loop], loop.head)}"
        if loop is plan.nest.loop:
            threads = offer.get("threads")
            text += f"; {threads} threads" if threads > 1 else "; threads if it is long"
            text += "; tiled across steps" if offer.get("is_tiled") else ""
        else:
            text += f"; on the threads of line {offer.head.line.number}"
        yield loop.head.line, text


def _enter_by_heads(e: Emitter, whole: Loop, heads: dict[str, Head]) -> bool:
    """A turn that changes a type jumps into another version of its loop. It now goes by that one's
    head. Gives whether there was any."""
    blocks: dict[str, Block] = {each.label: each for each in whole.blocks}
    has_changed = False
    for label, head in heads.items():
        header = blocks.get(label)
        if header is None or header.loop.header is not header:
            continue
        for fork, slow in head.forks:
            quick = blocks.get(fork.meaning[0].detail[0])
            if quick and not header.dominates(quick):
                fork.lines, has_changed = [], True
                with e.writing(fork):
                    e.go_to(slow)
                fork.meaning = [each for each in fork.lines if isinstance(each, Instruction)]
    return has_changed
