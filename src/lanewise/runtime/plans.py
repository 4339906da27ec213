"""How a call is run. Above all, by a built-in device's compiled kernels."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple, NoReturn

from lanewise.arrays import tensor
from lanewise.arrays.adapters import NUMPY, TENSOR, Adapter, After
from lanewise.core.device import CPU, Device, Location
from lanewise.core.dtypes import INT64, UINT8, DType
from lanewise.core.errors import OutOfRangeError
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_result, as_tuple
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import Program
from lanewise.lower.faults import fault_finder, judge_of
from lanewise.lower.scalars import HostProgram
from lanewise.native import builtins
from lanewise.native.cache import Handler
from lanewise.native.function import Function
from lanewise.native.records import NativeMaker, NativePlan
from lanewise.runtime.call import Lowered, lowered_as_it_is
from lanewise.targets.interface import Executable, LoopContext


class Plan(NamedTuple):
    """It serves every call whose sizes pass the guards that were recorded while it was made."""

    #: All that depends on the sizes. `run` gets one call's values of these, as bytes.
    words: Sequence[int]
    #: `run(words, out, *args)` gives the call's answer.
    run: Callable[..., object]
    #: For the native path to do the same without Python.
    natively: NativePlan | None = None
    #: Takes the place of `run` once the native path has failed, if a second try would be wasted.
    after_a_fault: Callable[..., object] | None = None


def handing_over(handler: Handler) -> Plan:
    return Plan((), lambda _words, *call: builtins().rounding_to_nearest(handler, *call))


def pack_words(words: Sequence[int]) -> bytes:
    return struct.pack(f"{len(words)}Q", *[word % (1 << 64) for word in words])


class Results:
    """Allocates a call's new arrays, and makes its answer of them.

    Each has these words: its bytes, its rank, its shape, and its strides in elements.
    """

    def __init__(self, lowered: Lowered, specs: Sequence[ArraySpec], track: After | None) -> None:
        library, out = lowered.call.library, lowered.call.out
        makers = [library.maker(spec.dtype, spec.device, len(spec.shape)) for spec in specs]
        #: The library that allocates them.
        self.storage = storage = makers[0].storage if makers else library
        self.makers = tuple(
            _native_maker(storage, spec.dtype, spec.device, maker.finish)
            for spec, maker in zip(specs, makers, strict=True)
        )
        self._ranks = [len(spec.shape) for spec in specs]
        self._layout = struct.Struct(f"{sum(2 + 2 * rank for rank in self._ranks)}q")
        self.size = self._layout.size
        is_absent = [output is None for output in lowered.outputs]
        steps = [_with_gaps(is_absent) if any(is_absent) else None, track]
        if out and out.adapter is not NUMPY:
            steps.append(_marking(out.adapter.mark_written))
        self.after = reduce(_in_turn, filter(None, steps)) if any(steps) else None

    @staticmethod
    def words_for(specs: Sequence[ArraySpec]) -> list[int]:
        return [word for s in specs for word in (s.nbytes, len(s.shape), *s.shape, *s.steps)]

    def allocate(self, words: bytes) -> list[object]:
        arrays, numbers, at = [], self._layout.unpack_from(words), 0
        for maker, rank in zip(self.makers, self._ranks, strict=True):
            shape, steps = at + 2, at + 2 + rank
            layout = numbers[shape:steps], numbers[steps : steps + rank], numbers[at]
            arrays.append(maker.allocate(*layout))
            at = steps + rank
        return arrays

    def answer(self, arrays: list[object], out: object, args: tuple[object, ...]) -> object:
        answer = out
        if out is None:
            made = zip(self.makers, arrays, strict=True)
            answer = as_result([maker.finish(x) if maker.finish else x for maker, x in made])
        return self.after(answer, out, *args) if self.after else answer


def _with_gaps(is_absent: list[bool]) -> After:
    def after(answer: object, *_call: object) -> object:
        arrays = iter(as_tuple(answer))
        return as_result([None if absent else next(arrays) for absent in is_absent])

    return after


def _marking(mark_written: Callable[[object], None]) -> After:
    def after(answer: object, *_call: object) -> object:
        mark_written(answer)
        return answer

    return after


def _in_turn(first: After, second: After) -> After:
    return lambda answer, *call: second(first(answer, *call), *call)


class Scalars:
    """Gives the bits of a program's scalars for one call."""

    def __init__(self, host: HostProgram) -> None:
        self._host, self.formula = host, host.formula()
        self._words = partial(builtins().rounding_to_nearest, host.words)
        self._pack = struct.Struct(f"{len(host.inputs)}d").pack
        self._last: tuple[bytes | None, bytes] = None, b""

    def __call__(self, _out: object, *args: object) -> bytes:
        numbers = self._pack(*[part(args[at]) for at, part in self._host.inputs])
        last, bits = self._last
        if numbers != last:
            filled = self.formula and builtins().filled(self.formula, numbers)
            bits = pack_words(self._words(args)) if filled is None else filled
            self._last = numbers, bits
        return bits


def compiled_plan(
    lowered: Lowered, program: Program, track: After | None = None, again: Handler | None = None
) -> Plan:
    """`again` serves a call whose results may be in doubt, and reports a bad index too."""
    call, host = lowered.call, lowered.lowering.host
    assert isinstance(call.context, LoopContext)
    executable, words = call.context.compile(program)
    function, device, stream_of = call.function, call.device, call.library.stream
    specs = [] if call.out else lowered.specs
    results = Results(lowered, specs, track)
    scalars = Scalars(host) if host.has_steps else None
    locate_out = call.out.adapter.locate if call.out else None
    locators = [(position, each.adapter.locate) for position, each in call.inputs.items()]
    # A library's own allocator knows when memory is free on its streams.
    scratch = _native_maker(NUMPY if device == CPU else call.library, UINT8, device)

    def run(words: bytes, out: object, *args: object) -> object:
        bits = scalars(out, *args) if scalars else b""
        locations = [locate_out(out)] if locate_out else []
        locations += [locate(args[position]) for position, locate in locators]
        arrays = results.allocate(words)
        locations += map(results.storage.locate, arrays)
        if _run(executable, words[results.size :], scratch, locations, bits, stream_of(device)):
            return again(out, *args) if again else _raise_fault(function, args)
        return results.answer(arrays, out, args)

    natively, queue = None, _on_current_stream(executable, call.library, device)
    if device == CPU or queue:
        formula, count = scalars.formula if scalars else None, len(host.scalars)
        natively = NativePlan(
            results.makers,
            scratch,
            count,
            formula,
            scalars,
            results.after,
            queue,
            call.library.team,
            executable,
        )
    redone = (lambda _words, *given: again(*given)) if again and natively else None
    return Plan([*Results.words_for(specs), *words], run, natively, redone)


def _on_current_stream(
    executable: Executable, library: Adapter, device: Device
) -> Callable[[bytes, bytes], bool] | None:
    queue, stream_of = executable.queue, library.stream
    if queue is None:
        return None
    if library is TENSOR:
        return partial(queue, None)
    return lambda words, slots: queue(stream_of(device), words, slots)


def _native_maker(
    storage: Adapter, dtype: DType, device: Device, finish: Callable[[object], object] | None = None
) -> NativeMaker:
    numpy_dtype = dtype.numpy if storage is NUMPY else None
    return NativeMaker(numpy_dtype, storage.allocator(dtype, device), storage.locate, finish)


def _run(
    executable: Executable,
    words: bytes,
    scratch: NativeMaker,
    arguments: Sequence[Location],
    scalars: bytes,
    stream: int | None,
) -> bool:
    (nbytes,) = struct.unpack_from("q", words)
    held = scratch.allocate((nbytes,), (1,), nbytes) if nbytes else None
    start = 0 if held is None else scratch.locate(held)
    return executable.run(words, [start, *arguments], scalars, stream)


def _raise_fault(function: Function, args: tuple[object, ...]) -> NoReturn:
    """Nothing of the caller's has been written, so another program can find the first bad index."""
    lowered = lowered_as_it_is(function, None, args)
    call, lowering = lowered.call, lowered.lowering
    assert isinstance(call.context, LoopContext)
    inputs = [each.buffer for each in call.inputs.values()]
    locations: list[Location] = [x.adapter.locate(args[at]) for at, x in call.inputs.items()]
    scalars, bits = tuple(lowering.host.scalars.values()), pack_words(lowering.host.words(args))
    scratch = _native_maker(TENSOR, UINT8, call.device)
    call.library.wait(call.device)
    for rule, _, _ in lowering.rules:
        if rule.values.size:
            answer, found = Buffer(), tensor.empty(ArraySpec.dense((2,), INT64, call.device))
            loops = tuple(fault_finder(lowering, rule, answer))
            executable, words = call.context.compile(Program((*inputs, answer), scalars, loops))
            _run(executable, pack_words(words), scratch, [*locations, found._location], bits, None)
            judge_of(rule)(*found.numpy().tolist())
    raise OutOfRangeError("an index was out of range, and changed while it was being read")
