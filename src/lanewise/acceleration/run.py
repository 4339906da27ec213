"""One call of an accelerated function: which of its steps are put off, and which go to NumPy."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, cast, final

import numpy as np

from lanewise.acceleration.finalisers import Dropped
from lanewise.acceleration.inertness import ATOMS
from lanewise.acceleration.pending import Pending
from lanewise.acceleration.recipes import (
    Callee,
    Deferred,
    Foreign,
    Leaf,
    Recipe,
    Site,
    cost_of,
    described,
    own_step,
    recipe_for,
)
from lanewise.acceleration.regions import Form, bytes_of, is_same_view, span_of
from lanewise.acceleration.shortcuts import SPARSE, shortcut_for
from lanewise.acceleration.warning_filters import Heeded, heeded, warning_log
from lanewise.core.errors import OutOfRangeError
from lanewise.graph.methods import OwnArray
from lanewise.graph.op import OPS
from lanewise.graph.operators import ARITHMETIC
from lanewise.graph.stand_ins import StandIn
from lanewise.graph.trees import Args
from lanewise.ops.elementwise import where
from lanewise.system.host_memory import Array
from lanewise.translation.operands import written
from lanewise.translation.reductions import OF_SELECTIONS, of_selection
from lanewise.translation.table import TABLE, Cost

#: The step is NumPy's to take.
DECLINED = object()

_IN_PLACE = {each.in_place for each in ARITHMETIC}
_MOST_STEPS = 96
_STEPS_OF_A_TURN = 16
_TURNS_WITH_JOINS = 3


@own_step(Cost.ELEMENTWISE)
def _selection(x: StandIn, mask: StandIn, count: int) -> StandIn:
    return OPS["masked_select"].call(None, x, mask, count)


@own_step(Cost.ELEMENTWISE)
def _merged(x: StandIn, mask: StandIn, values: StandIn) -> OwnArray:
    return where(mask, written(values, x), x)


@own_step(Cost.PASS)
def _reduced(x: StandIn, mask: StandIn, name: str) -> OwnArray:
    return of_selection(name, x, mask)


@dataclass
class LoopState:
    gains: int = -1  # the run's, at the start of the last turn
    idle_turns: int = 0


@final
class Declined(NamedTuple):
    """NumPy must take the step."""

    reason: str


_TOO_SMALL = Declined("it is too small to gain")


class Run(Pending):
    def __init__(self, package: str) -> None:
        super().__init__()
        self.package = package  # of the decorated function
        self.gains = 0  # large steps that were put off
        self.followed = 0  # calls, since the last of those
        self.loops: dict[object, LoopState] = {}
        self.is_in_a_loop = False
        self.turns = 0  # of all loops
        self.has_selected = False  # in this turn
        self.dropped = Dropped()
        self._warning_log = warning_log()
        self._heeded: Heeded | None = None  # None if it may have changed
        self.note: Callable[[object, Deferred | str], None] | None = None

    def barrier(self) -> None:
        """Before code that may do anything."""
        self._heeded = None
        self.dropped.release(self)
        if self.cells or self.steps:
            self.flush()
        self.unshared.clear()
        self.dropped.kept.clear()

    def hold(self, value: object) -> None:
        """Before an instruction that drops a reference. See Note [Finalisers]."""
        if (self.cells or self.dropped.kept) and type(value) not in ATOMS:
            self.dropped.held.append(value)

    def next_turn(self) -> None:
        """Short turns may fuse with the next, unless what they store would pile up."""
        is_full = self.has_selected or len(self.turns_with_joins) >= _TURNS_WITH_JOINS
        if is_full or self.steps >= _STEPS_OF_A_TURN:
            self.flush()
        self.turns, self.has_selected = self.turns + 1, False

    def step(
        self,
        function: Callee,
        given: Args,
        least: int,
        target: int | None = None,
        names: tuple[str, ...] = (),
        may_write: bool = False,
    ) -> object:
        """The call's result, or DECLINED once it is safe for NumPy to make it.

        The last of the arguments have `names`. It writes to number `target`, and if it is declined
        it `may_write` to any.
        """
        leaves: list[Leaf] = []
        try:
            site = Site(function, names, described(given, leaves), target)
        except Foreign:
            return self.foreign(function, "an argument is no plain array or number")
        outcome = self._defer(site, given, leaves, least)
        if type(outcome) is not Declined:
            return outcome
        arrays = [leaf for leaf in leaves if type(leaf) is np.ndarray]
        if self.note and arrays:
            self.note(function, outcome.reason)
        if any(each.dtype.hasobject for each in arrays):
            self.barrier()
        if not self.cells:
            return DECLINED
        for array in arrays:
            is_target = target is not None and array is given[target]
            if is_target or may_write:
                self.before_writing(array, is_certain=is_target)
            else:
                self.before_reading(array)
        if outcome is not _TOO_SMALL:
            self.before_allocating(least)
        return DECLINED

    def foreign(self, function: object, reason: str) -> object:
        if self.note:
            self.note(function, reason)
        self.barrier()
        return DECLINED

    def _defer(self, site: Site, given: Args, leaves: list[Leaf], least: int) -> object:
        """Defer the step and give its result, or say why NumPy must take it."""
        for leaf in leaves:
            if type(leaf) is np.ndarray and leaf.nbytes >= least:
                break
        else:
            if not self._follows(leaves) and _most_bytes(leaves) < least:
                return _TOO_SMALL
        cost = cost_of(site.function)
        if reason := self._why_warnings_matter(cost):
            return Declined(reason)
        recipe = recipe_for(site, leaves)
        if isinstance(recipe, str):
            return Declined(recipe)
        is_large, target = recipe.work >= least, None if site.target is None else given[site.target]
        if target is not None and not (type(target) is np.ndarray and target.flags.writeable):
            return Declined("it writes to something that is no writable array")
        if not (is_large or self._follows(leaves)):
            return _TOO_SMALL
        if target is not None and (reason := _why_order_matters(recipe, target, leaves)):
            return Declined(reason)
        if reason := shortcut_for(self, site.function, *site.split(given)):
            return Declined(reason)
        # A pass that stores its result is not put off beside another, or their memory would add up.
        is_full = cost is Cost.PASS and is_large and self.stored_bytes >= recipe.work
        if is_full or self.steps >= _MOST_STEPS:
            self.flush()
        if target is not None:
            self.make_way(target)
        operands, has_selection = [], False
        for at in recipe.reads:
            operand = leaves[at]
            if type(operand) is np.ndarray:
                operand = self.read(operand, not (is_large or recipe.has_index))
                has_selection |= _mask_of(operand) is not None
            operands.append(operand)
        if not (is_large or any(type(x) is Deferred and x.recipe for x in operands)):
            return _TOO_SMALL
        term = self._of_selections(site, recipe, leaves, operands) if has_selection else None
        term = term or Deferred(recipe.form, recipe, operands)
        return self._delivered(site.function, term, recipe, target, is_large)

    def _why_warnings_matter(self, cost: Cost | None) -> str | None:
        if cost is None:  # our own ops give none
            return None
        self._heeded = self._heeded or heeded(self._warning_log)
        return self._heeded.statistics if cost is Cost.PASS else self._heeded.arithmetic

    def _follows(self, leaves: Sequence[Leaf]) -> bool:
        return bool(self.cells) and any(type(x) is np.ndarray and self.meeting(x) for x in leaves)

    def _delivered(
        self, function: Callee, term: Deferred, recipe: Recipe, target: Array | None, is_large: bool
    ) -> object:
        if self.note:
            self.note(function, term)
        if recipe.has_index:
            try:
                self.compute((), [term])
            except OutOfRangeError:
                return Declined("an index is out of range")
        self.steps += 1
        if cost_of(function) is Cost.PASS and not recipe.scalar:
            self.stored_bytes += bytes_of(recipe.form)
        self.has_selected |= function is _selection
        if recipe.cost is Cost.MOVEMENT:
            self.turns_with_joins.add(self.turns)
        if is_large:
            self.gains, self.followed = self.gains + 1, 0
        if target is not None:
            self.write(target, term)
            return target
        if recipe.scalar:
            return recipe.scalar(self.value(term, self.is_in_a_loop)[()])
        return self.promise(term)

    def _term(
        self, function: Callee, given: Args, target: int | None = None, names: tuple[str, ...] = ()
    ) -> Deferred | None:
        leaves: list[Leaf] = []
        try:
            site = Site(function, names, described(given, leaves), target)
        except Foreign:
            return None
        recipe = recipe_for(site, leaves)
        if isinstance(recipe, str):
            return None
        operands = (leaves[at] for at in recipe.reads)
        return Deferred(
            recipe.form, recipe, [self.read(x) if type(x) is np.ndarray else x for x in operands]
        )

    def created(self, form: Form, filling: Callee, element: object, filled: Array | None) -> object:
        """A new array of `element`. NumPy may have `filled` one already, at no cost."""
        term = self._term(filling, (Deferred(form), element))
        if not term:
            return DECLINED
        term.form, self.steps = form, self.steps + 1
        if self.note:
            self.note(np.full, term)
        return self.promise(term, filled)

    def selected(self, x: Array, mask: Array, least: int) -> object:
        """`x[mask]`. Its elements are counted now, and gathered only if that is needed."""
        if x.dtype.hasobject:
            return self.foreign(operator.getitem, "it is of objects")
        # A small selection is NumPy's anyway, and sampling its mask would cost more than it does.
        reason = shortcut_for(self, operator.getitem, (x, mask), {}) if x.nbytes >= least else None
        count = DECLINED if reason else self.step(np.count_nonzero, (mask,), least // x.itemsize)
        if isinstance(count, int | np.integer):
            if count >= SPARSE * mask.size:
                return self.step(_selection, (x, mask, int(count)), 0)
            reason = "its mask is sparse"
        if self.note and reason:
            self.note(operator.getitem, reason)
        self.before_reading(x)
        self.before_reading(mask)
        return DECLINED

    def merged(self, x: Array, mask: Array, values: Array) -> object:
        """`x[mask] = values`, if those were worked out from a selection by the same mask."""
        if not (self.meeting(values) and x.flags.writeable):
            return DECLINED
        self.make_way(x)
        chosen, _, selection = self.read(mask), self.read(x), self.read(values)
        if (own := _mask_of(selection)) and _are_equal(own, chosen):
            term = self._term(_merged, (x, chosen, selection.operands[0]), target=0)
            if term and term.recipe:
                return self._delivered(operator.setitem, term, term.recipe, x, True)
        return DECLINED

    def _of_selections(
        self, site: Site, recipe: Recipe, leaves: list[Leaf], operands: Sequence[Leaf]
    ) -> Deferred | None:
        """An elementwise step is done on the whole arrays, and a reduction skips by the mask."""
        terms = [x for x in operands if type(x) is Deferred]
        mask, call = _mask_of(terms[0]), TABLE.get(site.function)
        if not (mask and all((own := _mask_of(x)) and _are_equal(own, mask) for x in terms)):
            return None
        if call and call.name in OF_SELECTIONS and site.key == described((terms[0],), []):
            return self._term(_reduced, (terms[0].operands[0], mask, call.name))
        if recipe.cost is not Cost.ELEMENTWISE or len(operands) < len(leaves):
            return None
        if any(x.form[1] != recipe.form[1] for x in terms):
            return None
        wide = site.given([x.operands[0] if type(x) is Deferred else x for x in operands])
        whole = self._term(site.function, wide, site.target, site.names)
        return whole and self._term(_selection, (whole, mask, recipe.form[1][0]))


def _why_order_matters(recipe: Recipe, target: Array, leaves: Sequence[Leaf]) -> str | None:
    """Our writes act as if all operands had been read first. NumPy's ufuncs do too, if they can
    see the overlap, but its other functions read and write in an order of their own."""
    span = span_of(target)
    is_copy = recipe.function in (operator.setitem, np.copyto)
    is_ufunc = type(recipe.function) is np.ufunc or recipe.function in _IN_PLACE
    met = [x for x in leaves if type(x) is np.ndarray and span_of(x).meets(span)]
    if len(met) == 1:  # the target itself
        return None
    for array in met:
        if recipe.cost is Cost.ELEMENTWISE and is_same_view(array, target):
            continue
        is_shifted = array.strides == target.strides and array.dtype != bool
        if span.is_foreign or not (is_ufunc or (is_copy and is_shifted)):
            return "its operands may share memory with the array that it writes to"
    return None


def _mask_of(term: Deferred) -> Deferred | None:
    is_selection = term.recipe is not None and term.recipe.function is _selection
    return cast(Deferred, term.operands[1]) if is_selection else None


def _are_equal(a: Leaf, b: Leaf) -> bool:
    if a is b or type(a) is not Deferred or type(b) is not Deferred:
        return a is b or (type(a) is type(b) and repr(a) == repr(b))
    if a.recipe is None:
        return b.recipe is None and (a.address, a.form) == (b.address, b.form)
    return a.recipe is b.recipe and all(map(_are_equal, a.operands, b.operands))


def _most_bytes(leaves: Sequence[Leaf]) -> int:
    """That the arrays could take if they were broadcast together."""
    shapes = {leaf.shape for leaf in leaves if type(leaf) is np.ndarray}
    return 8 * math.prod(map(math.prod, shapes)) if len(shapes) > 1 else -1


CURRENT: ContextVar[Run] = ContextVar("lanewise_run")


def current() -> Run:
    """For a hook whose instruction could observe what a finaliser does."""
    run = CURRENT.get()
    if run.dropped.held or run.dropped.watched:
        run.dropped.release(run)
    return run
