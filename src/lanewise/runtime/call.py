"""One call, from its checked arguments to its program of loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.arrays.adapters import ADAPTERS, Adapter, library_of
from lanewise.core.device import misalignment
from lanewise.core.dtypes import FLOAT64
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.formula import LEAST, MOST
from lanewise.core.sizes import Sizes
from lanewise.core.spec import ArraySpec, Overlap, overlap
from lanewise.graph.graph import Graph
from lanewise.ir.expr import Buffer, walk
from lanewise.ir.loops import Program, expressions_of
from lanewise.lower import schedule
from lanewise.lower.lowering import Lowering
from lanewise.lower.schedule import Target
from lanewise.lower.values import Value
from lanewise.native.function import Destination, Function
from lanewise.runtime.arguments import device_of
from lanewise.targets.contexts import context_of
from lanewise.targets.interface import LoopContext


class ArrayArgument(NamedTuple):
    adapter: Adapter
    spec: ArraySpec
    buffer: Buffer


class Call:
    """A call's checked arguments. With `sizes`, each extent, stride and int is one of those, in
    the order of Note [Signatures]."""

    def __init__(
        self, function: Function, out: object, args: tuple[object, ...], sizes: Sizes | None = None
    ) -> None:
        self.function = function
        self.is_one_off = sizes is None  # its plan serves no other call
        self.inputs = {
            position: _describe(arg, function.name_of(position))
            for position, arg in enumerate(args)
            if type(arg) in ADAPTERS
        }
        # An op that works in place gets its first operand as `out`.
        self.out_name = function.name_of(0) if args and out is args[0] else "out"
        self.out = None if out is None else _describe(out, self.out_name)
        # The arrays of a list share one name.
        named = [(function.name_of(position), each) for position, each in self.inputs.items()]
        named += [(self.out_name, self.out)] if self.out else []
        self.library = library_of(each.adapter for _, each in named)
        self.device = device_of([(name, each.spec.device) for name, each in named])
        self.context = context_of(self.device)
        self.overlapping: set[Buffer] = set()  # inputs that share memory with `out`, unevenly
        if self.out:
            self._find_aliases(self.out, out, args)
            self.out = self.out._replace(spec=symbolic(self.out.spec, sizes))
            _check_writable(self.out, out, self.out_name)
        #: The arguments, with an ArraySpec for each array.
        self.args = [
            symbolic(self.inputs[position].spec if position in self.inputs else arg, sizes)
            for position, arg in enumerate(args)
        ]
        for position, each in self.inputs.items():
            self.inputs[position] = each._replace(spec=self.args[position])

    def _find_aliases(self, target: ArrayArgument, out: object, args: tuple[object, ...]) -> None:
        location, span = target.adapter.locate(out), target.spec.span()
        for position, (adapter, spec, buffer) in self.inputs.items():
            relation = overlap(location, span, adapter.locate(args[position]), spec.span())
            if relation is Overlap.SAME_START:
                self.inputs[position] = ArrayArgument(adapter, spec, target.buffer)
            elif relation is Overlap.OTHER:
                self.overlapping.add(buffer)


def symbolic(arg: Any, sizes: Sizes | None) -> Any:
    if sizes is None:
        return arg
    if type(arg) is ArraySpec:
        shape = tuple(sizes.take(extent, least=0) for extent in arg.shape)
        return arg._replace(shape=shape, strides=tuple(map(sizes.take, arg.strides)))
    if type(arg) in (tuple, list):
        return type(arg)(symbolic(item, sizes) for item in arg)
    return sizes.take(arg) if type(arg) is int and LEAST <= arg <= MOST else arg


def _describe(array: object, argument: str) -> ArrayArgument:
    adapter = ADAPTERS[type(array)]
    spec = adapter.spec(array, argument)
    odd_bytes = 0 if adapter.lazy else misalignment(spec.device, adapter.locate(array))
    return ArrayArgument(adapter, spec, Buffer(misalignment=odd_bytes))


def _check_writable(target: ArrayArgument, out: object, name: str) -> None:
    reason = target.adapter.why_read_only(out)
    if reason:
        raise InvalidArgumentError(f"{name} is {reason}; it must be writable")
    if target.spec.may_overlap_itself():
        raise InvalidArgumentError(
            f"{name} has strides {target.spec.strides} for shape {target.spec.shape}; "
            "it must not overlap itself"
        )


class Lowered:
    """A call whose graph's rules have run, so that its results are known but not computed."""

    def __init__(self, call: Call, graph: Graph) -> None:
        self.call, self.graph = call, graph
        has_float64 = not isinstance(call.context, LoopContext) or call.context.has_float64
        self.lowering = lowering = Lowering(
            call.device,
            has_float64,
            call.library.lazy,
            call.function.is_careful,
            call.function.stores_freely,
        )
        self.given: Sequence[object] = [self._given(*each) for each in enumerate(call.args)]
        self._values = graph.evaluate(self.given, lowering.apply)
        self.outputs: list[Value | None] = self._values
        self._targets: list[Target] = []
        if writes := call.function.writes:
            pairs = list(zip(writes.destinations, self._values, strict=True))
            self._targets = [self._target(*pair) for pair in pairs]
            new = [at for at, each in enumerate(writes.destinations) if each.position is None]
            self.outputs = [self._values[at] for at in new]
            self.specs = [self._targets[at].spec for at in new]
        else:
            self.specs = [lowering.spec_for(value) for value in self._values if value is not None]
        self.results = [output for output in self.outputs if output is not None]
        if call.out:
            _check_fits(call.out.spec, self.specs[0], call.out_name)

    def _target(self, destination: Destination, value: Value) -> Target:
        """A whole argument is the caller's room for a result. A part of one is in use."""
        position, layout = destination
        if layout is None:
            assert position is not None
            _, spec, buffer = self.call.inputs[position]
            _check_fits(spec, self.lowering.spec_for(value), "a target")
            return Target(spec, buffer, is_in_use=False)
        spec = ArraySpec(layout.shape, layout.strides, value.element, self.call.device)
        if position is None:
            return Target(spec, Buffer(spec.nbytes), is_in_use=False)
        buffer = self.call.inputs[position].buffer
        return Target(spec, buffer, is_in_use=True, is_a_part=True, offset=layout.offset)

    def _given(self, position: int, arg: object) -> object:
        if position in self.call.inputs:
            _, spec, buffer = self.call.inputs[position]
            return self.lowering.input(spec, buffer)
        if type(arg) not in (float, complex) or self.call.is_one_off:
            return arg
        number = self.lowering.host.argument(position, type(arg))
        parameter = self.call.function.parameter(position)
        return number if parameter is None or parameter.takes_floats else arg

    def is_contiguous(self, operand: Value) -> bool:
        for position, each in self.call.inputs.items():
            if self.given[position] is operand:
                return each.spec.is_c_contiguous
        spec = self.lowering.spec_for(operand)
        return spec == ArraySpec.dense(spec.shape, spec.dtype, spec.device)

    def scheduled(self) -> Program:
        """Its arguments are `out`, the inputs, and then the results if there is no `out`."""
        call, lowering = self.call, self.lowering
        inputs = [each.buffer for each in call.inputs.values()]
        aliased, outs = list[Buffer](), list[Buffer]()
        if writes := call.function.writes:
            named = {position: each.buffer for position, each in call.inputs.items()}
            overlapping = {named[at] for at in writes.overlapping}
            buffers, loops = schedule.scheduled(lowering, self._values, self._targets, overlapping)
            landed = list(zip((x.position for x in writes.destinations), buffers, strict=True))
            named.update((at, buffer) for at, buffer in landed if at is not None)
            arguments = *named.values(), *(buffer for at, buffer in landed if at is None)
            outs = [target.buffer for target in self._targets if target.is_in_use]
            aliased = outs if overlapping else []
        elif call.out:
            _, spec, buffer = call.out
            outs = [buffer]
            aliased = outs if call.overlapping else []
            targets = [Target(spec, buffer, is_in_use=True)]
            _, loops = schedule.scheduled(lowering, self.results[:1], targets, call.overlapping)
            arguments = buffer, *inputs
        else:
            buffers, loops = schedule.scheduled(lowering, self.results)
            arguments = *inputs, *buffers
        scalars = tuple(lowering.host.scalars.values())
        is_atomic = bool(writes and outs)
        return Program(
            arguments, scalars, tuple(loops), frozenset(outs), frozenset(aliased), is_atomic
        )


def lowered_as_it_is(function: Function, out: object, args: tuple[object, ...]) -> Lowered:
    """On real ints, for whatever needs this one call and no template."""
    function, args = function.resolved(out, args)
    call = Call(function, out, args)
    return Lowered(call, function.graph(call.args))


def needs_float64(program: Program) -> bool:
    roots = [root for loop in program.loops for root in expressions_of(loop)]
    return any(node.dtype.part is FLOAT64 for node in walk(roots))


def _check_fits(out: ArraySpec, result: ArraySpec, name: str) -> None:
    if (out.shape, out.dtype) != (result.shape, result.dtype):
        raise InvalidArgumentError(
            f"{name} has shape {out.shape} and dtype {out.dtype}, "
            f"but the result has shape {result.shape} and dtype {result.dtype}"
        )
