"""Which labelled axes a call pairs, and whether their labels agree."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.extents import Extent, Meetings, Stretch, lined_up, stretches_of
from lanewise.core.shapes import as_axis
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import Graph, as_tuple
from lanewise.graph.op import Op
from lanewise.ir.expr import Buffer
from lanewise.lower.lowering import Lowering
from lanewise.lower.values import Value
from lanewise.marks.labelled import ALIGN, AxisLabels, Marks
from lanewise.native.function import Function


def meetings_in(
    graph: Graph, args: Sequence[object], labelled: Sequence[int], lowering: Lowering
) -> Meetings:
    """The rules run on extents that note which others they are lined up with."""
    follower, given = _Follower(lowering), list(args)
    for position, spec in enumerate(args):
        if not isinstance(spec, ArraySpec):
            continue
        shape = []
        for axis, length in enumerate(spec.shape):
            whole = Stretch(position, axis, range(length), range(length))
            shape.append(Extent(length, {whole} if position in labelled else set(), follower.met))
        given[position] = follower.lowering.input(spec._replace(shape=tuple(shape)), Buffer())
    graph.evaluate(given, follower.apply)
    return follower.met


class _Follower:
    def __init__(self, lowering: Lowering) -> None:
        self.lowering, self.met = lowering, Meetings()
        self._picked_from: dict[Value, int] = {}  # by index, the axis that it was first used on

    def apply(self, op: Op, args: list[object]) -> object:
        answer = self.lowering.apply(op, args)
        if op.picks_by_index:
            self._note_pick(args[0], args[1], args[-1])
        results = [x for x in as_tuple(answer) if isinstance(x, Value)]
        operands = [x for x in args if isinstance(x, Value)]
        lost = [] if op.starts_afresh else _used_up(operands, results)
        for result in results:
            result.shape = tuple(self._inheriting(extent, lost) for extent in result.shape)
        return answer

    def _note_pick(self, x: object, index: object, axis: object) -> None:
        """One index pairs the axes that it picks from."""
        if isinstance(x, Value) and isinstance(index, Value):
            extent = x.shape[as_axis(axis, x.ndim)]
            lined_up(self._picked_from.setdefault(index, extent), extent)

    def _inheriting(self, extent: int, lost: Sequence[int]) -> Extent:
        """A plain int is an extent that the rule has worked out itself."""
        if type(extent) is Extent:
            return extent
        sources = [each for each in lost if each == extent] or lost
        if extent == 1:  # as `keepdim` leaves
            sources = []
        spread = {each.spread_over(extent) for source in sources for each in stretches_of(source)}
        return Extent(extent, spread, self.met)


def _used_up(operands: Sequence[Value], results: Sequence[Value]) -> list[int]:
    """The labelled extents of which the results have nothing."""
    kept = set().union(*(_axes_in(extent) for x in results for extent in x.shape))
    extents = [extent for x in operands for extent in x.shape if stretches_of(extent)]
    return [extent for extent in extents if kept.isdisjoint(_axes_in(extent))]


def _axes_in(extent: int) -> set[tuple[int, int]]:
    return {(each.position, each.axis) for each in stretches_of(extent)}


def check(function: Function, meetings: Meetings, marks: dict[int, Marks]) -> None:
    pairs = (sorted(pair, key=lambda each: each[:2]) for pair in meetings)
    for a, b in sorted(pairs, key=lambda pair: [each[:2] for each in pair]):
        left, right = marks[a.position].axes, marks[b.position].axes
        if a.position != b.position and not _agree(a, left, b, right):
            raise InvalidArgumentError(
                f"axis {a.axis} of {function.name_of(a.position)} ({left[a.axis]}) meets axis "
                f"{b.axis} of {function.name_of(b.position)} ({right[b.axis]}), {ALIGN}"
            )


def _agree(a: Stretch, left: Sequence[AxisLabels], b: Stretch, right: Sequence[AxisLabels]) -> bool:
    shared = range(max(a.places.start, b.places.start), min(a.places.stop, b.places.stop))
    if not shared or left[a.axis].agrees_with(right[b.axis]):
        return True
    if len(left) == len(right) and all(map(AxisLabels.agrees_with, left, right)):
        return True  # the function itself has moved an axis
    ours, theirs = a.sliced(shared).source, b.sliced(shared).source
    if ours is None or theirs is None:
        return False
    return _part_of(left[a.axis], ours).agrees_with(_part_of(right[b.axis], theirs))


def _part_of(labels: AxisLabels, part: range) -> AxisLabels:
    if labels.ticks is None:
        return labels
    return labels._replace(ticks=labels.ticks[part.start :: part.step][: len(part)])
