"""The writes that have been put off, and running them.

A term means what memory held when it was read. So before anything writes to memory that a term
reads, every pending write is made.

Note [Scalars]
A scalar cannot be deferred, as it has no memory to fill in later. `Pending.value` works it out at
once, and must choose which of the pending arrays to store in the same pass.

    d = x - y
    e = d * 2
    s = np.sum(e * e)

The sum reads `x` and `y` and stores nothing. `d`, `e` and `e * e` stay pending, and if they die
first they are never written. If another scalar needs them, they are worked out again. That must not
go on and on, so there are three exceptions.

- In a loop, `d` and `e` are stored, or each turn would repeat the steps of all earlier turns. The
  sum's own operand is still spared, as it is mostly a temporary that dies with the call.
- Once a step has been run more than `_MOST_RUNS` times, that operand is stored too.
- After `x += 1`, the sum depends on a write that has to be made anyway, so the pass is a flush. It
  spares that operand, and new arrays that the sum does not need, unless one of them reads memory
  that is about to be overwritten.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from lanewise.acceleration.finalisers import ONLY_REFERENCE, OwnReference
from lanewise.acceleration.recipes import Deferred, Leaf, Recipe, allocated, stand_in
from lanewise.acceleration.regions import (
    Form,
    Span,
    bytes_of,
    dense_like,
    form_of,
    is_foreign,
    owner_of,
    span_of,
    window_on,
)
from lanewise.core.device import CPU
from lanewise.core.shapes import Shape
from lanewise.core.slicing import Window
from lanewise.graph.graph import Graph
from lanewise.graph.stand_ins import Recording, StandIn
from lanewise.native.cache import MAX_GRAPHS
from lanewise.native.function import Function, GraphFunction, Writes
from lanewise.runtime.dispatch import go_native
from lanewise.system.host_memory import Array, address_of
from lanewise.translation.table import Cost

#: A recipe and its operands, each the number of an earlier step or `~position` of an argument.
Step = tuple[Recipe, tuple[int, ...]]

_MOST_RUNS = 2  # of one term, before its result is stored


class Cell:
    """Memory, and the value that it is owed. A new array's is dropped with the array."""

    __slots__ = ("address", "array", "form", "owner", "span", "stored", "term")

    def __init__(self, array: Array, term: Deferred, owner: OwnReference | None = None) -> None:
        self.address, self.form, self.span = address_of(array), form_of(array), span_of(array)
        self.term, self.owner = term, owner
        self.array = None if owner else array
        self.stored: Deferred | None = None  # a term that the memory is known to hold already

    def held(self) -> Array | None:
        if self.owner is None:
            return self.array
        if (owner := self.owner()) is None or owner.base is None:
            return owner
        return np.ndarray(self.form[1], self.form[0], owner, 0, self.form[2])


class _Flush(NamedTuple):
    cells: list[tuple[Cell, Array]]
    receipt: Array  # true once they have been written


class Pending:
    def __init__(self) -> None:
        self.cells: dict[int, Cell] = {}  # by address; no two overlap
        self.steps = 0  # since nothing was pending
        self.observer: Callable[[list[Deferred], Function, list[object]], None] | None = None
        #: The ids of the new arrays that no other thread can have seen yet.
        self.unshared: set[int] = set()
        self.touches_foreign_memory = False
        #: The bytes of the results that a flush will have to store, whether or not they are needed.
        self.stored_bytes = 0
        #: The turns of loops that have a pending join or gather, which may be stored too.
        self.turns_with_joins: set[int] = set()
        self._launch: _Flush | None = None

    def meeting(self, array: Array) -> list[Cell]:
        span = span_of(array)
        return [cell for cell in tuple(self.cells.values()) if cell.span.meets(span)]

    def is_stored(self, array: Array) -> bool:
        return not (self.cells and self.meeting(array))

    def read(self, array: Array, whole_only: bool = False) -> Deferred:
        """What the array is to hold. With `whole_only`, a view of a part is not put off."""
        address, form = address_of(array), form_of(array)
        if self.cells:
            if (cell := self.cells.get(address)) and cell.form == form:
                return cell.term
            if cells := self.meeting(array):
                cell = cells[0]
                found = window_on(cell.form, form, address - cell.address)
                if found and (array.nbytes >= bytes_of(cell.form) or not whole_only):
                    return Deferred(form, _viewing(cell.form, form, *found), (cell.term,))
                self.settle(cells)
        term = Deferred(form)
        term.array, term.address = array, address
        self.touches_foreign_memory |= is_foreign(array)
        return term

    def make_way(self, target: Array) -> None:
        """Before the operands of a write are read, as this may change what earlier terms mean."""
        cell = self.cells.get(address_of(target))
        if self.cells and not (cell and cell.form == form_of(target)):
            self.settle(self.meeting(target))

    def write(self, target: Array, term: Deferred) -> None:
        if cell := self.cells.get(address_of(target)):
            cell.term = term
        else:
            self.touches_foreign_memory |= is_foreign(target)
            self.cells[address_of(target)] = Cell(target, term)

    def promise(self, term: Deferred, holding_it: Array | None = None) -> Array:
        """A new array, which will hold the term if it lives until that is needed."""
        array = allocated(term.form) if holding_it is None else holding_it
        address, cells, owner = address_of(array), self.cells, owner_of(array)
        # A callback in Python could swallow a KeyboardInterrupt. Its argument is pop's default.
        cell = Cell(array, term, OwnReference(owner, partial(cells.pop, address)))
        cell.stored = None if holding_it is None else term
        cells[address] = cell
        self.unshared.add(id(owner))
        return array

    def before_reading(self, array: Array) -> None:
        if self.touches_foreign_memory and is_foreign(array):
            self.flush()  # another process may rely on the order of the reads
        self.settle(self.meeting(array))

    def before_writing(self, array: Array, is_certain: bool = True) -> None:
        """A write that another thread could see may be its signal that earlier work is done."""
        if is_certain and id(owner_of(array)) not in self.unshared:
            self.flush()
            return
        self.before_reading(array)
        if _reads([x.term for x in tuple(self.cells.values())], [span_of(array)]):
            self.flush()

    def before_allocating(self, least: int) -> None:
        """NumPy's results would pile up if terms kept them alive after the program let them go."""
        if _orphaned_bytes([x.term for x in tuple(self.cells.values())]) >= max(least, 1):
            self.flush()

    def settle(self, cells: Sequence[Cell]) -> None:
        if any(x.owner is None for x in cells):
            self.flush()  # other terms may read what these overwrite
        elif cells:
            self.compute(cells)

    def flush(self, also: Sequence[Cell] = (), spared: Sequence[Cell] = ()) -> None:
        self._finish_launch()
        cells = [cell for cell in tuple(self.cells.values()) if cell not in spared]
        self._run([*cells, *also], ())
        if not self.cells:
            self.steps = self.stored_bytes = 0
            self.touches_foreign_memory = False
            self.turns_with_joins.clear()
            self.unshared.clear()

    def value(self, term: Deferred, is_in_a_loop: bool) -> Array:
        """The term's result, now. See Note [Scalars]."""
        own, sources = _own_cell(term), set(_upstream([term]))
        cells = tuple(self.cells.values())
        needed = [cell for cell in cells if cell.term in sources]
        is_stale = any(each.runs > _MOST_RUNS for each in sources)
        temporaries = [] if is_stale else [x for x in term.operands if type(x) is Deferred]
        spared = [x for x in cells if x.owner and (x not in needed or x.term in temporaries)]
        if not all(cell.owner for cell in needed):
            spans = [x.span for x in cells if not x.owner]
            done = [x.term for x in cells if x not in spared]
            self.flush([own], () if _reads([x.term for x in spared], spans, done) else spared)
        elif is_stale or is_in_a_loop:
            self.compute([own, *(x for x in needed if x not in spared)])
        else:
            self.compute([own])
        assert own.array is not None
        return own.array

    def compute(self, cells: Sequence[Cell], checked: Sequence[Deferred] = ()) -> None:
        """For new arrays. What a pass stores anyway is kept, in case another term needs it."""
        done = {cell.term for cell in cells}
        homes = {x.term: x for x in tuple(self.cells.values()) if x.owner}
        passes = [
            homes.get(term) or _own_cell(term)
            for term in _upstream([*done, *checked])
            if term.recipe and term.recipe.cost is Cost.PASS and term not in (*done, *checked)
        ]
        self._run([*cells, *passes], checked)

    def _run(self, cells: Sequence[Cell], checked: Sequence[Deferred]) -> None:
        live = [(cell, array) for cell in cells if (array := cell.held()) is not None]
        self._mark_stored([(cell, array) for cell, array in live if cell.term is cell.stored])
        live = [(cell, array) for cell, array in live if cell.term is not cell.stored]
        if not (live or checked):
            return
        for cell, _ in live:
            if not cell.term.recipe:  # it has been stored elsewhere since
                cell.term = Deferred(cell.form, _copying(cell.term.form), (cell.term,))
        batch = _Batch()
        outputs = tuple([batch.number(cell.term) for cell, _ in live])
        for term in checked:
            batch.number(term)
        launch = _Flush(live, np.zeros((), np.int64))
        writes = batch.writes_to(launch)
        function, literals = _plan(tuple(batch.steps), outputs, writes)
        if self.observer:
            self.observer(list(batch.numbers), function, [*literals, *batch.args])
        self._launch = launch
        function.call(None, *literals, *batch.args)
        self._finish_launch()

    def _finish_launch(self) -> None:
        """After an exception such as KeyboardInterrupt, the next flush comes here first. The
        receipt tells it whether the writes were made, so none is lost or made twice."""
        if self._launch and self._launch.receipt:
            self._mark_stored(self._launch.cells)
        self._launch = None

    def _mark_stored(self, cells: Iterable[tuple[Cell, Array]]) -> None:
        for cell, array in cells:
            term = cell.term
            term.array, term.address = array, cell.address
            term.recipe, term.operands, term.form = None, (), cell.form
            self.cells.pop(cell.address, None)


class _Batch:
    """Terms as the steps and the arguments of one function."""

    def __init__(self) -> None:
        self.args: list[Any] = []  # arrays and floats
        self.steps: list[Step] = []
        self.numbers: dict[Deferred, int] = {}
        self._positions: dict[tuple[int, Form], int] = {}

    def number(self, term: Leaf) -> int:
        """That of the term's step, or `~position` of its argument."""
        if type(term) is not Deferred:
            self.args.append(term if type(term) is float else np.asarray(term))
            return -len(self.args)
        if term.recipe is None:
            return ~self._position(term.array, term.address, term.form)
        if term not in self.numbers:
            self.steps.append((term.recipe, tuple([self.number(x) for x in term.operands])))
            self.numbers[term] = len(self.steps) - 1
            term.runs += 1
        return self.numbers[term]

    def _position(self, array: Array, address: int, form: Form) -> int:
        position = self._positions.setdefault((address, form), len(self.args))
        if position == len(self.args):
            self.args.append(array)
        return position

    def writes_to(self, launch: _Flush) -> Writes:
        inputs = [(at, span_of(self.args[at])) for at in self._positions.values()]
        targets, read, overlapping = list[int](), set[int](), set[int]()
        for cell, array in launch.cells:
            targets.append(target := self._position(array, cell.address, cell.form))
            if met := {at for at, span in inputs if span.meets(cell.span)}:
                read.add(target)
                overlapping |= met - {target}
        self.args.append(launch.receipt)
        return Writes(tuple(targets), frozenset(read), frozenset(overlapping), len(self.args) - 1)


def _own_cell(term: Deferred) -> Cell:
    assert term.recipe
    return Cell(allocated(dense_like(term.form)), term)


def _reads(terms: Sequence[Deferred], spans: Sequence[Span], done: Sequence[Deferred] = ()) -> bool:
    """Whether the terms read those spans of memory, other than through terms that are `done`."""
    inputs = [span_of(x.array) for x in _upstream(terms, done) if not x.recipe]
    return any(each.meets(span) for each in inputs for span in spans)


def _orphaned_bytes(terms: Iterable[Deferred]) -> int:
    """Of the memory that nothing but the inputs of these terms refers to.

    After `total += (a @ b).T`, one term refers to the view, and the view alone to the product. So
    the first round finds the view, and the second counts the product.
    """
    inputs = [x for x in _upstream(terms) if not x.recipe]
    ours = Counter(id(x.array) for x in inputs)
    arrays: dict[int, Any] = {id(x.array): x.array for x in inputs}
    total = 0
    for _ in "views", "owners":
        orphans = [x for x in arrays if sys.getrefcount(arrays[x]) == ours[x] + ONLY_REFERENCE]
        views = [key for key in orphans if type(arrays[key].base) is np.ndarray]
        total += sum(arrays[key].nbytes for key in orphans if key not in views)
        ours.update(id(arrays[key].base) for key in views)
        arrays = {id(arrays[key].base): arrays[key].base for key in views}
    return total


def _upstream(roots: Iterable[Deferred], left_out: Iterable[Deferred] = ()) -> list[Deferred]:
    found = list(dict.fromkeys(roots))
    seen = dict.fromkeys((*found, *left_out))
    for term in found:
        for each in term.operands:
            if type(each) is Deferred and each not in seen:
                seen[each] = None
                found.append(each)
    return found


@lru_cache(1024)
def _copying(form: Form) -> Recipe:
    return Recipe(None, lambda x: x, [form], [0], form, Cost.MOVEMENT)


@lru_cache(1024)
def _viewing(whole: Form, part: Form, flattening: Shape | None, window: Window) -> Recipe:
    def build(x: StandIn) -> StandIn:
        return (x if flattening is None else x._permuted(flattening).ravel())._through(window)

    return Recipe(None, build, [whole], [0], part, Cost.MOVEMENT)


@lru_cache(1024)
def _plan(
    steps: tuple[Step, ...], outputs: tuple[int, ...], writes: Writes
) -> tuple[Function, list[object]]:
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
    first = graph.literals
    assert writes.receipt is not None
    key = Writes(
        tuple(first + at for at in writes.targets),
        frozenset(first + at for at in writes.read),
        frozenset(first + at for at in writes.overlapping),
        first + writes.receipt,
    )
    return _function_of(graph, key), recording.literals


@lru_cache(MAX_GRAPHS)
def _function_of(graph: Graph, writes: Writes) -> Function:
    function = GraphFunction("accelerate", graph)
    function.writes, function.private = writes, True
    return go_native(function)
