"""The writes that have been put off, and running them.

A term means what memory held when it was read. So before anything writes to memory that a term
reads, every pending write is made.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lanewise.acceleration.recipes import Recipe, Term, allocated, stand_in
from lanewise.acceleration.regions import Form, memory_order, owner_of, reach, window_on
from lanewise.core.device import CPU
from lanewise.core.shapes import Shape, dense_strides
from lanewise.core.slicing import Window
from lanewise.graph.graph import Graph
from lanewise.graph.stand_ins import Recording, StandIn
from lanewise.runtime.dispatch import go_native
from lanewise.runtime.function import Function, GraphFunction, Writes
from lanewise.runtime.tracing import MAX_GRAPHS
from lanewise.system.host_memory import Array, address_of
from lanewise.translation.table import Kind

#: A recipe and its operands, each the number of an earlier step or `~position` of an argument.
Step = tuple[Recipe, tuple[int, ...]]

_MOST_RUNS = 2  # of one term, before its result is stored


class Cell:
    """Memory, and the value that it is owed. A new array's is dropped with the array."""

    __slots__ = ("address", "array", "form", "high", "low", "owner", "term")

    def __init__(self, address: int, form: Form, term: Term) -> None:
        below, above = reach(form)
        self.address, self.form, self.term = address, form, term
        self.low, self.high = address + below, address + above
        self.array: Array | None = None
        self.owner: weakref.ref[Array] | None = None

    def held(self) -> Array | None:
        if self.array is not None or self.owner is None:
            return self.array
        if (owner := self.owner()) is None or owner.base is None:
            return owner
        return np.ndarray(self.form[1], self.form[0], owner, 0, self.form[2])


class Pending:
    def __init__(self) -> None:
        self.cells: dict[int, Cell] = {}  # by address; no two overlap
        self.steps = 0  # since nothing was pending
        self.observer: Callable[[list[Term], Function, list[Any]], None] | None = None

    def meeting(self, array: Array) -> list[Cell]:
        return self._meeting(address_of(array), (array.dtype, array.shape, array.strides))

    def _meeting(self, address: int, form: Form) -> list[Cell]:
        below, above = reach(form)
        low, high = address + below, address + above
        return [x for x in tuple(self.cells.values()) if x.low < high and low < x.high]

    def read(self, array: Array, whole_only: bool = False) -> Term:
        """What the array is to hold. With `whole_only`, a view of a part is not put off."""
        address, form = address_of(array), (array.dtype, array.shape, array.strides)
        if self.cells:
            if (cell := self.cells.get(address)) and cell.form == form:
                return cell.term
            if cells := self._meeting(address, form):
                cell = cells[0]
                found = window_on(cell.form, form, address - cell.address)
                if found and (array.size >= _size(cell.form) or not whole_only):
                    return Term(form, _viewing(cell.form, form, *found), (cell.term,))
                self.settle(cells)
        term = Term(form)
        term.array, term.address = array, address
        return term

    def make_way(self, target: Array) -> None:
        """Before the operands of a write are read, as this may change what earlier terms mean."""
        address, form = address_of(target), (target.dtype, target.shape, target.strides)
        cell = self.cells.get(address)
        if self.cells and not (cell and cell.form == form):
            self.settle(self._meeting(address, form))

    def write(self, target: Array, term: Term) -> None:
        address = address_of(target)
        if cell := self.cells.get(address):
            cell.term = term
        else:
            cell = self.cells[address] = Cell(
                address, (target.dtype, target.shape, target.strides), term
            )
            cell.array = target

    def promise(self, term: Term) -> Array:
        """A new array, which will hold the term if it lives until that is needed."""
        array: Array = allocated(term.form)
        address, cells = address_of(array), self.cells
        cell = cells[address] = Cell(address, term.form, term)
        cell.owner = weakref.ref(owner_of(array), lambda _: cells.pop(address, None))
        return array

    def before_reading(self, array: Array) -> None:
        self.settle(self.meeting(array))

    def before_writing(self, array: Array) -> None:
        self.before_reading(array)
        address, (below, above) = (
            address_of(array),
            reach((array.dtype, array.shape, array.strides)),
        )
        if self._is_read(address + below, address + above):
            self.flush()

    def _is_read(self, low: int, high: int) -> bool:
        return _reads([x.term for x in tuple(self.cells.values())], [(low, high)])

    def settle(self, cells: Sequence[Cell]) -> None:
        if any(x.owner is None for x in cells):
            self.flush()  # other terms may read what these overwrite
        elif cells:
            self.compute(cells)

    def flush(self, also: Sequence[Cell] = (), spared: Sequence[Cell] = ()) -> None:
        cells = [cell for cell in tuple(self.cells.values()) if cell not in spared]
        try:
            self._run([*cells, *also], ())
        except KeyboardInterrupt:
            self.cells.clear()  # some may have been written, and must not be again
            raise
        self.steps *= bool(self.cells)

    def value(self, term: Term, is_in_a_loop: bool) -> Array:
        """What it depends on stays pending, to be worked out again, unless that would go on and on.

        Its own operands are often temporaries, which end as soon as this has been made.
        """
        own, sources = _own_cell(term), set(_upstream([term]))
        cells = tuple(self.cells.values())
        needed = [cell for cell in cells if cell.term in sources]
        operands = [each for each in term.operands if type(each) is Term]
        is_stale = any(each.runs > _MOST_RUNS for each in sources)
        spared = [
            x
            for x in cells
            if x.owner and (x not in needed or (x.term in operands and not is_stale))
        ]
        if all(cell.owner for cell in needed):
            self.compute(
                [own, *(x for x in needed if x not in spared and (is_stale or is_in_a_loop))]
            )
        else:
            spans = [(x.low, x.high) for x in cells if not x.owner]
            done = [x.term for x in cells if x not in spared]
            self.flush([own], () if _reads([x.term for x in spared], spans, done) else spared)
        assert own.array is not None
        return own.array

    def compute(self, cells: Sequence[Cell], checked: Sequence[Term] = ()) -> None:
        """For new arrays. What a pass stores anyway is kept, in case another term needs it."""
        done = {cell.term for cell in cells}
        homes = {x.term: x for x in tuple(self.cells.values()) if x.owner}
        passes = [
            homes.get(term) or _own_cell(term)
            for term in _upstream([*done, *checked])
            if term.recipe and term.recipe.kind is Kind.PASS and term not in (*done, *checked)
        ]
        self._run([*cells, *passes], checked)

    def _run(self, cells: Sequence[Cell], checked: Sequence[Term]) -> None:
        live = [(cell, array) for cell in cells if (array := cell.held()) is not None]
        if not (live or checked):
            return
        for cell, _ in live:
            if not cell.term.recipe:  # it has been stored elsewhere since
                cell.term = Term(cell.form, _copying(cell.term.form), (cell.term,))
        args: list[Any] = []
        steps: list[Step] = []
        terms: list[Term] = []
        places: dict[tuple[int, Form], int] = {}
        numbers: dict[Term, int] = {}

        def place(array: Array, address: int, form: Form) -> int:
            position = places.setdefault((address, form), len(args))
            args.extend([array] * (position == len(args)))
            return position

        def number(term: Any) -> int:
            if type(term) is not Term:
                args.append(term if type(term) is float else np.asarray(term))
                return -len(args)
            if term.recipe is None:
                return ~place(term.array, term.address, term.form)
            if term not in numbers:
                steps.append((term.recipe, tuple([number(each) for each in term.operands])))
                terms.append(term)
                numbers[term] = len(steps) - 1
                term.runs += 1
            return numbers[term]

        outputs = tuple([number(cell.term) for cell, _ in live])
        for term in checked:
            number(term)
        number = None  # type: ignore[assignment]  # it refers to itself, and so to the arrays
        read, overlapping = set[int](), set[int]()
        spans = [(at + reach(form)[0], at + reach(form)[1], n) for (at, form), n in places.items()]
        targets = tuple([place(array, cell.address, cell.form) for cell, array in live])
        for (cell, _), target in zip(live, targets, strict=True):
            for low, high, position in spans:
                if low < cell.high and cell.low < high:
                    read.add(target)
                    overlapping.update([position] * (position != target))
        writes = Writes(targets, frozenset(read), frozenset(overlapping))
        function, literals = _plan(tuple(steps), outputs, writes)
        if self.observer:
            self.observer(terms, function, [*literals, *args])
        function.call(None, *literals, *args)
        for cell, array in live:
            term = cell.term
            term.recipe, term.operands, term.form = None, (), cell.form
            term.array, term.address = array, cell.address
            self.cells.pop(cell.address, None)


def _size(form: Form) -> int:
    return math.prod(form[1])


def _own_cell(term: Term) -> Cell:
    assert term.recipe
    array = allocated(form := dense_like(term.form))
    cell = Cell(address_of(array), form, term)
    cell.array = array
    return cell


def dense_like(form: Form) -> Form:
    dtype, shape, strides = form
    return dtype, shape, dense_strides(shape, dtype.itemsize, memory_order(strides))


def _reads(
    terms: Sequence[Term], spans: Sequence[tuple[int, int]], done: Sequence[Term] = ()
) -> bool:
    """Whether the terms read those spans of memory, other than through terms that are `done`."""
    inputs = ((x.address, reach(x.form)) for x in _upstream(terms, done) if not x.recipe)
    return any(at + a < high and low < at + b for at, (a, b) in inputs for low, high in spans)


def _upstream(roots: Iterable[Term], left_out: Iterable[Term] = ()) -> list[Term]:
    found = list(dict.fromkeys(roots))
    seen = dict.fromkeys((*found, *left_out))
    for term in found:
        for each in term.operands:
            if type(each) is Term and each not in seen:
                seen[each] = None
                found.append(each)
    return found


@lru_cache(1024)
def _copying(form: Form) -> Recipe:
    return Recipe(None, lambda x: x, [form], [0], form, Kind.MOVEMENT)


@lru_cache(1024)
def _viewing(whole: Form, part: Form, flattening: Shape | None, window: Window) -> Recipe:
    def build(x: StandIn) -> StandIn:
        return (x if flattening is None else x._permuted(flattening).ravel())._through(window)

    return Recipe(None, build, [whole], [0], part, Kind.MOVEMENT)


@lru_cache(1024)
def _plan(
    steps: tuple[Step, ...], outputs: tuple[int, ...], writes: Writes
) -> tuple[Function, list[Any]]:
    recording, results = Recording(CPU), list[StandIn]()

    def run() -> None:
        for recipe, numbers in steps:
            given = dict(zip(recipe.reads, numbers, strict=True))
            operands = (
                results[given[at]]
                if given.get(at, -1) >= 0
                else stand_in(recording, ~given.get(at, -1), form)
                for at, form in enumerate(recipe.operands)
            )
            results.append(recipe.build(*operands))

    recording.run(run)
    graph = recording.graph(results[number] for number in outputs)
    shifted = ((graph.literals + at for at in part) for part in writes)
    key = Writes(tuple(next(shifted)), *map(frozenset, shifted))
    return _function_of(graph, key), recording.literals


@lru_cache(MAX_GRAPHS)
def _function_of(graph: Graph, writes: Writes) -> Function:
    function = GraphFunction("accelerate", graph)
    function.writes, function.private = writes, True
    return go_native(function)
