"""The launch of a built-in kernel: allocate, run the compiled program, hand the results over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from lanewise.core.device import CPU, Location
from lanewise.core.dtypes import FLOAT64, INT64, UINT64
from lanewise.core.errors import OutOfRangeError, blame
from lanewise.core.shapes import dense_strides
from lanewise.core.spec import ArraySpec
from lanewise.engine import schedule, tensor, trees
from lanewise.engine.adapters import adapter_of
from lanewise.engine.op import Launch
from lanewise.engine.trace import IndexRule
from lanewise.engine.traced import HostValue, Traced, TracingError, as_array
from lanewise.engine.tracing import TracedCall, capture, is_traced
from lanewise.ir.accumulators import place_of_extreme
from lanewise.ir.expr import Access, Buffer, position, select, walk
from lanewise.ir.loops import Loop, MapLoop, Program, ReduceLoop, Store, expressions_of
from lanewise.ir.reducer import Reducer, Values
from lanewise.runtime.executable import LoopContext
from lanewise.runtime.locks import SETUP_LOCK


class Lowered:
    """A traced call as a program, whose arguments are out, inputs, results and constants."""

    def __init__(self, call: TracedCall) -> None:
        trace = call.trace
        leaves: list[Any] = []
        self.structure = trees.flatten(call.value, leaves)
        self.leaves = [self._as_result(call, leaf) for leaf in leaves]
        results = [leaf for leaf in self.leaves if isinstance(leaf, Traced)]
        if call.out:
            _, spec, buffer = call.out
            self.specs, buffers = [], list[Buffer]()
            loops = schedule.into_out(trace, results[0], spec, buffer, call.overlapping)
        else:
            self.specs = [trace.spec_for(result) for result in results]
            buffers, loops = schedule.into_new_arrays(trace, results)
        given = [*([call.out] if call.out else []), *call.inputs.values()]
        self.constants = [snapshot for _, snapshot, _ in trace.constants.values()]
        held = [value.expr.attr.buffer for _, _, value in trace.constants.values()]
        arguments = (*(each.buffer for each in given), *buffers, *held)
        self.program = Program(arguments, tuple(trace.scalars.values()), tuple(loops))

    @staticmethod
    def _as_result(call: TracedCall, leaf: Any) -> Any:
        if is_traced(leaf):
            return as_array(call.trace, leaf)
        if any(map(is_traced, getattr(leaf, "__dict__", {}).values())):
            raise TracingError(
                f"the result holds a {type(leaf).__name__}; return arrays in tuples, lists or dicts"
            )
        return capture(call.trace, leaf, "result") if adapter_of(leaf) else leaf

    def needs_float64(self) -> bool:
        roots = [root for loop in self.program.loops for root in expressions_of(loop)]
        return any(node.dtype is FLOAT64 for node in walk(roots))


class CompiledLaunch:
    def __init__(self, call: TracedCall, lowered: Lowered, context: LoopContext) -> None:
        self.lowered = lowered
        self.executable = context.compile(lowered.program)
        self.words = _remembering_words(call) if call.trace.scalars else None
        self.finish = None if call.out else self._finisher(call)
        self.inputs, self.out = call.inputs, call.out
        self._trace, self._context = call.trace, context
        self._stream = None if call.device == CPU else call.leader.stream
        self._wait = call.leader.wait
        self._locators = [(place, each.adapter.locate) for place, each in call.inputs.items()]
        self._allocators = [call.leader.allocator(spec) for spec in lowered.specs]
        self._locate_result = call.leader.locate
        self._constants = [snapshot._location for snapshot in lowered.constants]
        self._fault_finders: dict[int, Any] = {}
        call.trace.calls.clear()  # they keep every step of a long function alive

    def _finisher(self, call: TracedCall) -> Callable[..., Any] | None:
        finishers = [call.leader.finisher(spec) for spec in self.lowered.specs]
        structure, leaves = self.lowered.structure, self.lowered.leaves
        if structure is None and finishers:
            return finishers[0]

        def finish(*arrays: Any) -> Any:
            done = (f(array) if f else array for f, array in zip(finishers, arrays, strict=True))
            filled = [next(done) if isinstance(leaf, Traced) else leaf for leaf in leaves]
            return trees.rebuild(structure, iter(filled))

        return finish

    def run(self, out: Any, args: tuple[Any, ...]) -> Any:
        words = self.words(args) if self.words else ()
        locations = [self.out.adapter.locate(out)] if self.out else []
        for place, locate in self._locators:
            locations.append(locate(args[place]))
        results = []
        for allocate in self._allocators:
            results.append(allocate())
            locations.append(self._locate_result(results[-1]))
        locations += self._constants
        stream = self._stream(self._context.device) if self._stream else None
        if self.executable.run(locations, words, stream):
            self._raise_fault(locations, words, stream)
        if self.out:
            self.out.adapter.mark_written(out)
            return out
        return self.finish(*results) if self.finish else results[0]

    def shortest(self, call: TracedCall) -> Launch:
        """`run`, cut down for the commonest call: one library's CPU arrays in, and one out."""
        adapter, places = call.leader, list(call.inputs)
        if (
            call.out
            or self.finish
            or self._constants
            or self._stream
            or not places
            or any(each.adapter is not adapter for each in call.inputs.values())
        ):
            return self.run
        (allocate,), locate = self._allocators, adapter.locate
        execute, encode = self.executable.run, self.words

        def launch(_out: None, args: tuple[Any, ...]) -> Any:
            locations = []
            for place in places:
                locations.append(locate(args[place]))
            result = allocate()
            locations.append(locate(result))
            words = encode(args) if encode else ()
            if execute(locations, words, None):
                self._raise_fault(locations, words, None)
            return result

        return launch

    def _raise_fault(
        self, locations: Sequence[Location], words: Sequence[int], stream: int | None
    ) -> NoReturn:
        """Kernels say only that some index was bad. A second program finds the first one."""
        for number, (rule, _, _) in enumerate(self._trace.index_rules):
            if not rule.values.size:
                continue
            with SETUP_LOCK:
                if number not in self._fault_finders:
                    self._fault_finders[number] = self._context.compile(self._fault_finder(rule))
            found = tensor.empty(ArraySpec.dense((2,), INT64, self._context.device))
            self._fault_finders[number].run([*locations, found._location], words, stream)
            self._wait(self._context.device)
            raise_if_found(rule, rule.values.element is UINT64, *found.numpy().tolist())
        raise OutOfRangeError("an index was out of range, and changed while it was being read")

    def _fault_finder(self, rule: IndexRule) -> Program:
        shape, answer = rule.values.shape, Buffer()
        reducer, inputs = first_fault(rule)
        single = rule.values.size == 1
        stores = tuple(
            Store(Access(answer, 8 * word, (0,) * len(shape)), value)
            for word, value in enumerate(inputs if single else reducer.state)
        )
        axes = tuple(range(len(shape)))
        loop: Loop = (
            MapLoop(shape, stores) if single else ReduceLoop(shape, axes, reducer, inputs, stores)
        )
        loops = schedule.loops_for(self._trace, [self._trace.add_stage(lambda: [loop])])
        program = self.lowered.program
        return Program((*program.arguments, answer), program.scalars, tuple(loops))


def _remembering_words(call: TracedCall) -> Callable[[Sequence[Any]], list[int]]:
    """`Trace.words`, skipped when the numbers are the very objects that the last call passed."""
    places = [place for place, arg in enumerate(call.args) if isinstance(arg, HostValue)]
    encode = call.trace.words
    last = [(place, None) for place in places], [] if places else encode(())

    def words(args: Sequence[Any]) -> list[int]:
        nonlocal last
        numbers, known = last
        for place, number in numbers:
            if args[place] is not number:
                known = encode(args)
                last = [(place, args[place]) for place in places], known
                break
        return known

    return words


def first_fault(rule: IndexRule) -> tuple[Reducer, Values]:
    """A reducer and its inputs, whose state is the place and value of the first bad index."""
    places = select(rule.fault, position(dense_strides(rule.values.shape, 1)), INT64.max)
    return place_of_extreme(INT64, INT64, False), (places, rule.values.expr.convert(INT64))


def raise_if_found(rule: IndexRule, unsigned: bool, place: Any, value: Any) -> None:
    """Judge the state of `first_fault`."""
    if place != INT64.max:
        raise index_error(rule, int(place), int(value) % (1 << 64) if unsigned else int(value))


def index_error(rule: IndexRule, place: int, value: int) -> OutOfRangeError:
    shape = rule.values.shape
    where = tuple(map(int, np.unravel_index(place, shape))) if len(shape) > 1 else place
    ignored = "" if rule.ignore is None else f" or equal to ignore={rule.ignore}"
    error = OutOfRangeError(
        f"index {value} at position {where} is out of range; "
        f"it must be in [{rule.low}, {rule.high}){ignored}"
    )
    blame(error, rule.op)
    return error
