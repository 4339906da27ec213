"""The backward pass of a traced call, as one fused function of its inputs and its gradients."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from lanewise.core.dtypes import DEFAULT_FOR_SCALAR
from lanewise.core.errors import KernelNotFoundError, blame
from lanewise.engine import schedule
from lanewise.engine.dispatch import connect
from lanewise.engine.op import Op
from lanewise.engine.tape import Slot, Step, Tape
from lanewise.engine.trace import Trace
from lanewise.engine.traced import Traced, kind_of
from lanewise.engine.tracing import capture
from lanewise.ir.expr import Buffer
from lanewise.ir.loops import buffers_read
from lanewise.ops import statistics
from lanewise.ops.elementwise import cast
from lanewise.ops.gradients.support import filled, zeros


class Derivative:
    """The gradients of a tape's `wanted` inputs.

    It computes again whatever it needs of the forward pass, so only inputs are ever kept.
    """

    def __init__(self, name: str, tape: Tape, wanted: Sequence[int], like: Trace) -> None:
        self.tape, self.wanted = tape, wanted
        self._active = _depending_on(wanted, tape)
        #: The places, among the leaves of the result, of those that have a gradient.
        self.outputs = [
            place
            for place, leaf in enumerate(tape.leaves)
            if type(leaf) is Slot and leaf in self._active
        ]
        self._op = connect(Op(f"{name} backward", self._backward, (), fused=True, private=True))
        self._op.run_time_types = (bool, int, float)
        #: The inputs whose values the backward pass reads.
        self.needed = self._inputs_read(like) if self.outputs else []

    def __call__(self, kept: Sequence[Any], gradients: Sequence[Any]) -> tuple[Any, ...]:
        """From the `needed` inputs and the `outputs`' gradients. None stands for zeros."""
        if all(g is None for g in gradients):
            return (None,) * len(self.wanted)
        given = dict(zip(self.needed, kept, strict=True))
        inputs = map(given.get, range(self.tape.input_count))
        found: tuple[Any, ...] = self._op.call(None, *inputs, *gradients)
        return found

    def _backward(self, *args: Any) -> tuple[Any, ...]:
        tape, count = self.tape, self.tape.input_count
        seeds = zip(self.outputs, args[count:], strict=True)
        arriving = [(tape.leaves[place], g) for place, g in seeds if g is not None]
        traced = arriving[0][1]
        inputs = [
            zeros(traced, like.shape, like.element) if given is None else given
            for given, like in zip(args[:count], tape.traced, strict=False)
        ]
        constants = [capture(traced.trace, each, "array") for each in tape.constants]
        values = tape.run(inputs, constants)
        totals: dict[int, Any] = {}

        def add(slot: Slot, g: Traced) -> None:
            part = _summed_to(g, values[slot])
            totals[slot] = totals[slot] + part if slot in totals else part

        for slot, g in arriving:
            add(slot, g)
        for step in reversed(tape.steps):
            (slot, *_), rule = step.results, step.op.gradient
            if rule is not None and slot in totals:
                g = totals.pop(slot)
                parts = rule(g, values[slot], *_as_the_op_saw(step, values, g))
                for operand, part in zip(step.args, parts, strict=False):
                    if part is not None and type(operand) is Slot and operand in self._active:
                        add(operand, part)
        return tuple(map(totals.get, self.wanted))

    def _inputs_read(self, like: Trace) -> list[int]:
        trace = Trace(like.device, like.has_float64)

        def stand_in(slot: int, buffer: Buffer) -> Any:
            value = self.tape.traced[slot]
            if isinstance(value, Traced):
                return trace.input(trace.spec_for(value), buffer)
            return trace.host_argument(slot, value.kind)

        buffers = [Buffer() for _ in range(self.tape.input_count)]
        inputs = [stand_in(slot, buffer) for slot, buffer in enumerate(buffers)]
        seeds = [stand_in(self.tape.leaves[place], Buffer()) for place in self.outputs]
        gradients = [g for g in self._backward(*inputs, *seeds) if g is not None]
        _, loops = schedule.into_new_arrays(trace, gradients)
        read = {buffer for loop in loops for buffer in buffers_read(loop)}
        return [
            slot
            for slot, (value, buffer) in enumerate(zip(inputs, buffers, strict=True))
            if buffer in read or not isinstance(value, Traced)
        ]


def _depending_on(wanted: Collection[int], tape: Tape) -> set[int]:
    """The float values that change with the wanted inputs."""
    active = set(wanted)
    for step in tape.steps:
        floats = [slot for slot in step.results if tape.traced[slot].element.is_float]
        if floats and any(type(arg) is Slot and arg in active for arg in step.args):
            _require_rule(step)
            active.update(floats)
    return active


def _require_rule(step: Step) -> None:
    if step.op.gradient is None or len(step.results) > 1:
        error = KernelNotFoundError("this op has no gradient; detach its operands")
        blame(error, step.op.name)
        raise error


def _as_the_op_saw(step: Step, values: Sequence[Any], beside: Traced) -> list[Any]:
    """A step's arguments, with Python scalars as 0-d arrays unless the op takes them as such."""
    args = step.arguments(values)
    for place, arg in enumerate([] if step.op.weak_scalars else args[: len(step.op.operands)]):
        if arg is not None and not isinstance(arg, Traced):
            args[place] = filled(beside, (), arg, DEFAULT_FOR_SCALAR[kind_of(arg)])
    return args


def _summed_to(g: Any, operand: Traced) -> Any:
    """Undoes broadcasting and promotion."""
    if g.shape != operand.shape:
        extra = g.ndim - operand.ndim
        stretched = [extra + axis for axis, extent in enumerate(operand.shape) if extent == 1]
        g = statistics.sum(g, [*range(extra), *stretched], keepdim=True)[(0,) * extra]
    return g if g.element is operand.element else cast(g, operand.element)
