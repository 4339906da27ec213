"""A traced call as a list of ops, which can run again without the function that made it.

Running that function again could give other steps: what it captures may have changed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.core.slicing import Window
from lanewise.engine import trees
from lanewise.engine.op import Op
from lanewise.engine.traced import HostValue, Traced, TracingError
from lanewise.engine.tracing import TracedCall

#: Slicing and broadcasting as an op.
VIEW = Op("view", Traced.through, attributes={"window": None}, private=True)


class Slot(int):
    """A place in the list of values that a run of a tape fills."""


class Step(NamedTuple):
    op: Op
    args: tuple[Any, ...]  # with a Slot for each value that varies
    results: tuple[Slot, ...]

    def arguments(self, values: Sequence[Any]) -> list[Any]:
        return [values[arg] if type(arg) is Slot else arg for arg in self.args]


class Tape:
    """Its values are the call's arrays and numbers (the inputs), then the captured arrays, then
    each step's results."""

    def __init__(self, call: TracedCall) -> None:
        trace = call.trace
        leaves: list[Any] = []
        self.structure = trees.flatten(call.value, leaves)
        used = [*(arg for _, args, _ in trace.applied for arg in args), *leaves]
        numbers = {each.slot: each for each in used if isinstance(each, HostValue)}
        self._array_positions, self._number_slots = list(call.inputs), list(numbers)
        self._host_values = trace.host_values
        self.constants = [snapshot for _, snapshot, _ in trace.constants.values()]
        #: The stand-in of each value, which has its shape and dtype.
        self.traced: list[Any] = []
        self._slots: dict[int, Slot] = {}
        self.steps: list[Step] = []
        self._add(*(call.args[position] for position in call.inputs), *numbers.values())
        self.input_count = len(self.traced)
        self._add(*(value for _, _, value in trace.constants.values()))
        for op, args, result in trace.applied:
            given = tuple(map(self._slot_of, args))
            self.steps.append(Step(op, given, self._add(*_as_tuple(result))))
        self.leaves = list(map(self._slot_of, leaves))

    def _add(self, *values: Any) -> tuple[Slot, ...]:
        slots = tuple(map(Slot, range(len(self.traced), len(self.traced) + len(values))))
        self.traced += values
        self._slots.update(zip(map(id, values), slots, strict=True))
        return slots

    def _slot_of(self, value: Any) -> Any:
        if not isinstance(value, Traced | HostValue):
            return value
        views = []
        while id(value) not in self._slots:
            if not isinstance(value, Traced) or value.viewed is None:
                raise TracingError("a traced value was made by something other than an op")
            views.append((value, value.viewed[1]))
            value = value.viewed[0]
        slot = self._slots[id(value)]
        for view, window in reversed(views):
            self.steps.append(Step(VIEW, (slot, window), self._add(view)))
            slot = self.steps[-1].results[0]
        return slot

    def inputs(self, args: Sequence[Any]) -> list[Any]:
        """The inputs of a call with the traced call's signature."""
        numbers = self._host_values(args) if self._number_slots else []
        arrays = [args[position] for position in self._array_positions]
        return [*arrays, *(numbers[slot] for slot in self._number_slots)]

    def run(self, inputs: Sequence[Any], constants: Sequence[Any]) -> list[Any]:
        """Every value, real or traced as the inputs are."""
        values = [*inputs, *constants]
        for step in self.steps:
            values += _as_tuple(step.op.call(None, *step.arguments(values)))
        return values

    def result(self, values: Sequence[Any]) -> Any:
        """What the traced function returns, in arrays of its own."""
        taken = set(range(self.input_count + len(self.constants)))

        def fresh(slot: Slot) -> Any:
            if slot not in taken:
                taken.add(slot)
                return values[slot]
            shape = getattr(self.traced[slot], "shape", ())
            return VIEW.call(None, values[slot], Window(shape, range(len(shape))))

        filled = (fresh(leaf) if type(leaf) is Slot else leaf for leaf in self.leaves)
        return trees.rebuild(self.structure, filled)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)
