"""A user's function is recorded as a graph, and equal graphs share their templates."""

from __future__ import annotations

import contextlib
import functools
import struct
import sys
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lanewise.arrays.adapters import ADAPTERS, NUMPY, TENSOR, Adapter, library_of
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DType
from lanewise.core.errors import InvalidArgumentError, warn
from lanewise.core.sizes import SYMBOLS
from lanewise.fusion.captures import Captures
from lanewise.fusion.outputs import as_output, rebuilding
from lanewise.fusion.reuse import Reuse
from lanewise.graph import trees
from lanewise.graph.graph import ARGUMENT, LITERAL, Graph, Ref, ref
from lanewise.graph.stand_ins import (
    Appearance,
    FloatsNeeded,
    Infer,
    NumberStandIn,
    Recording,
    StandIn,
    recording_of,
)
from lanewise.marks.labelled import Labelled, holds_a_table
from lanewise.native import builtins
from lanewise.native.cache import MAX_FAMILIES, Handler
from lanewise.native.function import Function, GraphFunction
from lanewise.native.records import Template
from lanewise.runtime.arguments import device_of
from lanewise.runtime.dispatch import go_native
from lanewise.runtime.pitfalls import explain_size_call, pitfalls_of

MAX_GRAPHS = 256  # that stay planned, beside those that remembered signatures still use
_MOST_VARIANTS = 64  # traces of one signature

_Size = Callable[[Any], Any]  # what a function sees of an array's extent
_LEN = len

_HARMLESS = frozenset([type(None), bool, int, float])  # in the key of a graph's call


@functools.lru_cache(MAX_GRAPHS)
def _function_of(name: str, graph: Graph) -> Function:
    return go_native(GraphFunction(name, graph))


@dataclass
class _Family:
    """What is known of the calls that differ only in shapes, strides and int arguments."""

    dtypes: dict[int, DType]  # of the arrays, by position
    device: Device
    library: Adapter
    generation: int  # of the function's cache
    reuse: Reuse | None = None
    traces_each_shape: bool = False
    sees_floats: bool = False  # see FloatsNeeded

    def statics(self, args: tuple[Any, ...]) -> list[Any]:
        """The arguments that are no arrays."""
        return [arg for at, arg in enumerate(args) if at not in self.dtypes]


class _Trace(NamedTuple):
    function: Function
    literals: list[Any]
    handler: Handler
    captured: list[Any]
    measured: set[int]  # the positions of the arrays whose shapes the function may have seen
    answer: tuple[trees.Structure | None, list[Any]]


class UserFunction(Function):
    """Its cache sends each signature on to the function of the graph that was recorded for it."""

    def __init__(self, written: Callable[..., Any], body: Callable[..., Any]) -> None:
        super().__init__(getattr(written, "__name__", "fused function"))
        self._written, self._body = written, body
        self._families: dict[Hashable, _Family] = {}
        self._warned: set[str] = set()

    def serve(self, _out: None, args: tuple[Any, ...]) -> Any:
        if recording_of(args):  # a step of another fused function
            return self._body(*args)
        exact, key, sizes = builtins().keys(None, *args) or (None, None, b"")
        family = self._families.get(key)
        if family is None or family.generation != self.cache.generation:
            family = self._family_of(args)
        if not family.dtypes:
            return self._body(*args)
        if infer := family.library.inference(args):
            return self._symbolic_trace(args, family, infer).handler(None, *args)
        captures = self._captures(family, args)
        trace = self._trace(args, family)
        if key is not None:
            if len(self._families) >= MAX_FAMILIES:
                self._families.clear()
            self._families[key] = family
            self.cache.keep(exact, self._heeding_changes(trace, family, args))
            if captures and not family.sees_floats and _suits_other_shapes(trace, captures):
                reuse = family.reuse
                if not (reuse and reuse.captures is captures and trace.measured <= reuse.measured):
                    measured = trace.measured.union(reuse.measured if reuse else ())
                    reuse = family.reuse = Reuse(captures, measured, args, sizes)
                    template = Template(reuse.formula, redirect=reuse.find)
                    self.cache.add(key, template, family.generation, most=1)
                reuse.add(sizes, trace.handler)
            else:
                family.traces_each_shape = True
        return trace.handler(None, *args)

    def _captures(self, family: _Family, args: tuple[Any, ...]) -> Captures | None:
        """What the function can reach now, unless no later call could use this call's graph."""
        if family.traces_each_shape:
            return None
        if family.reuse and family.reuse.captures.hold():
            return family.reuse.captures
        statics = family.statics(args)
        return Captures([self._written, *statics])

    def resolved(self, out: object, args: tuple[Any, ...]) -> tuple[Function, tuple[Any, ...]]:
        family = self._family_of(args)
        if not family.dtypes:
            raise InvalidArgumentError(
                "explain: a fused function needs an array among its arguments"
            )
        trace = self._trace(args, family)
        return trace.function, (*trace.literals, None, *args)

    def _family_of(self, args: tuple[Any, ...]) -> _Family:
        adapters = {at: ADAPTERS[type(x)] for at, x in enumerate(args) if type(x) in ADAPTERS}
        library = library_of(adapters.values())
        specs = {at: each.spec(args[at], self.name_of(at)) for at, each in adapters.items()}
        device = device_of({self.name_of(at): spec.device for at, spec in specs.items()})
        dtypes = {at: spec.dtype for at, spec in specs.items()}
        return _Family(dtypes, device, library, self.cache.generation)

    def _symbolic_trace(self, args: tuple[Any, ...], family: _Family, infer: Infer) -> _Trace:
        """On a framework's symbolic sizes. Those are fixed if the function needs real ints, or if
        it does anything else with them, as after `isinstance(n, int)`."""
        example = family.library.example_of
        with contextlib.suppress(Exception), _symbolic_len():
            trace = self._trace(args, family, infer, lambda size: size)
            plain = self._trace(tuple(map(example, args)), family, None, example)
            if _contents(trace, example) == _contents(plain, example):
                return trace
        return self._trace(tuple([int(x) if type(x) in SYMBOLS else x for x in args]), family)

    def _trace(
        self, args: tuple[Any, ...], family: _Family, infer: Infer | None = None, size: _Size = int
    ) -> _Trace:
        try:
            return self._trace_once(args, family, infer, size)
        except FloatsNeeded:
            family.sees_floats = True
        return self._trace_once(args, family, infer, size)

    def _trace_once(
        self, args: tuple[Any, ...], family: _Family, infer: Infer | None, size: _Size
    ) -> _Trace:
        """Run the function on stand-ins."""
        appearance = functools.partial(_appearance, args, family.library)
        recording, given = Recording(family.device, False, appearance, infer), list(args)
        for at, arg in enumerate(args):
            # The graph's argument 0 is the `out` of this call, which is passed on with it.
            if at in family.dtypes:
                shape = tuple(map(size, arg.shape))
                given[at] = StandIn(recording, ref(ARGUMENT, at + 1), shape, family.dtypes[at])
                if holds_a_table(arg):
                    recording.tables.add(given[at].ref)
            elif type(arg) is float and not family.sees_floats:
                given[at] = NumberStandIn(recording, ref(ARGUMENT, at + 1), float)

        def run() -> tuple[trees.Structure | None, list[Any]]:
            leaves: list[Any] = []
            structure = trees.flatten(self._body(*given), leaves)
            return structure, [as_output(recording, leaf) for leaf in leaves]

        try:
            structure, leaves = recording.run(run)
        except TypeError as error:
            explain_size_call(error)
            raise
        outputs = [leaf for leaf in leaves if type(leaf) is StandIn]
        graph = recording.graph(outputs)
        statics = family.statics(args)
        for pitfall in pitfalls_of(self._written, statics, recording, graph):
            if pitfall not in self._warned:
                warn(f"{self.name}: {pitfall}", UserWarning)
                self._warned.add(pitfall)
        function, literals = _function_of(self.name, graph), recording.literals
        if family.device != CPU and family.library is not TENSOR:
            beside = functools.partial(family.library.beside, args[min(family.dtypes)])
            literals = [beside(x.numpy()) if type(x) is Tensor else x for x in literals]
        handler: Handler = functools.partial(function.call, None, *literals)
        if any(
            type(arg) not in _HARMLESS and at not in family.dtypes for at, arg in enumerate(args)
        ):
            handler = _without_statics(
                handler, [type(x) is float or at in family.dtypes for at, x in enumerate(args)]
            )
        if structure is not None or not outputs:
            handler = rebuilding(handler, structure, leaves, [self._written, *statics])
        captured = list(recording.captured.values())
        measured: set[int] = set()
        for each in recording.measured:
            measured |= {each.number - 1} if each.scope == ARGUMENT else family.dtypes.keys()
        return _Trace(function, literals, handler, captured, measured, (structure, leaves))

    def _heeding_changes(self, first: _Trace, family: _Family, args: tuple[Any, ...]) -> Handler:
        """For what a trace depends on beyond its signature: the floats, if it saw them, and whether
        a captured framework's array needs a gradient. While one does, each call is traced."""
        adapters = [(ADAPTERS[type(array)], array) for array in first.captured]
        watched = [(each, array) for each, array in adapters if each not in (NUMPY, TENSOR)]
        floats = [at for at, arg in enumerate(args) if type(arg) is float and family.sees_floats]
        if not (watched or floats):
            return first.handler
        handlers: dict[Hashable, Handler] = {}

        def state(args: tuple[Any, ...]) -> Hashable:
            numbers = [struct.pack("d", args[at]) for at in floats]
            return *numbers, *[(each.records_gradients(), each.is_live(x)) for each, x in watched]

        def note(trace: _Trace, args: tuple[Any, ...]) -> Handler:
            if len(handlers) >= _MOST_VARIANTS:
                handlers.clear()
            is_live = any(ADAPTERS[type(array)].is_live(array) for array in trace.captured)
            if not is_live and (floats or not family.sees_floats):
                handlers[state(args)] = trace.handler
            return trace.handler

        def handler(_out: None, *args: Any) -> Any:
            known = handlers.get(state(args))
            if known is None:
                known = note(builtins().rounding_to_nearest(self._trace, args, family), args)
            return known(None, *args)

        note(first, args)
        return handler


def _contents(trace: _Trace, example: _Size) -> object:
    """All that a trace would do, with its symbols at their examples."""
    graph, (structure, leaves) = trace.function.graph(()), trace.answer

    def spelt(x: Any) -> object:
        if type(x) is Ref and x.scope == LITERAL:
            x = trace.literals[x.number]
            return x.shape if type(x) in ADAPTERS else repr(example(x))
        return tuple(map(spelt, x)) if type(x) is tuple else x

    others = [type(x) is StandIn or repr(example(x)) for x in leaves]
    return [(op, spelt(args)) for op, args in graph.nodes], spelt(graph.outputs), structure, others


@contextlib.contextmanager
def _symbolic_len() -> Iterator[None]:
    """Python's `len` gives only real ints. For all else, the function in its place is the same."""
    names = vars(sys.modules["builtins"])
    names["len"] = lambda x: x.shape[0] if type(x) is StandIn and x.ndim else _LEN(x)
    try:
        yield
    finally:
        names["len"] = _LEN


def _appearance(args: tuple[Any, ...], library: Adapter, x: StandIn) -> Appearance:
    if x.ref.scope != ARGUMENT:
        return Appearance(library.class_for(x.element, x.ndim), library.dtype_for(x.element))
    arg = args[x.ref.number - 1]
    # A NumPy scalar arrives as a read-only array, and pandas' or xarray's data as a Labelled one.
    is_scalar = type(arg) is np.ndarray and not (arg.ndim or arg.flags.writeable)
    kind = NUMPY.class_for(x.element, x.ndim) if is_scalar or type(arg) is Labelled else type(arg)
    return Appearance(kind, arg.dtype)


def _suits_other_shapes(trace: _Trace, captures: Captures) -> bool:
    captures.accept_logging()
    return not (trace.captured or captures.opaque) and captures.hold()


def _without_statics(handler: Handler, is_read: list[bool]) -> Handler:
    """A graph's cache outlives the fused function, so it must not hold the user's objects."""
    return lambda out, *args: handler(
        out, *[x if read else None for x, read in zip(args, is_read, strict=True)]
    )
