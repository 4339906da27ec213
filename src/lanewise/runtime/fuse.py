"""`fuse`: a user's function is recorded as a graph, and equal graphs share their templates."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DType
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError, TracingError
from lanewise.graph import trees
from lanewise.graph.graph import ARGUMENT, Graph, as_tuple, ref
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import NumberStandIn, Recording, StandIn, Unknown, recording_of
from lanewise.runtime.adapters import ADAPTERS, NUMPY, TENSOR, Adapter, adapter_of, library_of
from lanewise.runtime.arguments import device_of
from lanewise.runtime.cache import MAX_FAMILIES, Handler
from lanewise.runtime.captures import FUSED, Captures
from lanewise.runtime.compilers import opaque
from lanewise.runtime.dispatch import connect, go_native
from lanewise.runtime.function import Function, GraphFunction
from lanewise.runtime.recorder import capture
from lanewise.runtime.reuse import Reuse
from lanewise.runtime.tensor import Tensor
from lanewise.targets.cpu.native import builtins
from lanewise.targets.cpu.native.records import Template

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

MAX_GRAPHS = 256  # that stay planned, beside those that remembered signatures still use

_STATIC_SCALARS = (np.integer, np.bool_)
_NEED_FLATTENING = (tuple, list, dict, trees.Branch, *_STATIC_SCALARS)
_HARMLESS = frozenset([type(None), bool, int, float])  # in the key of a graph's call
_COMMON_LEAVES = frozenset([np.ndarray, Tensor, float, int, np.float32, np.float64])


class _Nesting(NamedTuple):
    """How a call's leaves go back together."""

    structure: trees.Structure | None
    #: The place and type of each NumPy integer or bool, which goes as a Python int so that it does
    #: not pass for a 0-d array.
    scalars: tuple[tuple[int, type], ...]


def fuse(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run a function of lanewise ops in as few passes as it allows, with no intermediate arrays.

    It is traced at most once for each signature: the shapes, strides and dtypes of its arrays, and
    the values of its other arguments. Floats are read on each call. Captured values are fixed.
    """
    if not callable(function):
        raise InvalidTypeError(f"fuse: function must be callable, got {type(function).__name__}")

    def on_leaves(*leaves: Any) -> Any:
        *given, nesting = leaves
        for place, kind in nesting.scalars:
            given[place] = kind(given[place])
        args, options = trees.rebuild(nesting.structure, iter(given))
        return function(*args, **options)

    flat = connect(UserFunction(function, function), UserFunction.serve)
    nested = connect(UserFunction(function, on_leaves), UserFunction.serve)

    @opaque
    @functools.wraps(function)
    def fused(*args: Any, **options: Any) -> Any:
        if not options:
            for arg in args:
                if type(arg) not in _COMMON_LEAVES and isinstance(arg, _NEED_FLATTENING):
                    break
            else:
                return flat.call(None, *args)
        leaves: list[Any] = []
        structure, scalars = trees.flatten((args, options), leaves), []
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, _STATIC_SCALARS):
                leaves[place] = int(leaf)
                scalars.append((place, type(leaf)))
        return nested.call(None, *leaves, _Nesting(structure, tuple(scalars)))

    FUSED.add(fused)
    return cast(Callable[Parameters, Result], fused)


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


class _Trace(NamedTuple):
    function: Function
    literals: list[Any]
    handler: Handler
    captured: list[Any]
    measured: set[int]  # the positions of the arrays whose shapes the function may have seen


class UserFunction(Function):
    """Its cache sends each signature on to the function of the graph that was recorded for it."""

    def __init__(self, written: Callable[..., Any], body: Callable[..., Any]) -> None:
        super().__init__(getattr(written, "__name__", "fused function"))
        self._written, self._body = written, body
        self._families: dict[Hashable, _Family] = {}

    def serve(self, _out: None, args: tuple[Any, ...]) -> Any:
        if recording_of(args):  # a step of another fused function
            return self._body(*args)
        exact, key, sizes = builtins().keys(None, *args) or (None, None, b"")
        family = self._families.get(key)
        if family is None or family.generation != self.cache.generation:
            family = self._family_of(args)
        if not family.dtypes:
            return self._body(*args)
        captures = self._captures(family, args)
        trace = self._trace(args, family)
        if key is not None:
            if len(self._families) >= MAX_FAMILIES:
                self._families.clear()
            self._families[key] = family
            self.cache.keep(exact, self._heeding_autograd(trace, family))
            if captures and _suits_other_shapes(trace, captures):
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
        statics = [arg for at, arg in enumerate(args) if at not in family.dtypes]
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

    def _trace(self, args: tuple[Any, ...], family: _Family) -> _Trace:
        """Run the function on stand-ins."""
        with Recording(family.device) as recording:
            given = list(args)
            for at, arg in enumerate(args):
                # The graph's argument 0 is the `out` of this call, which is passed on with it.
                if at in family.dtypes:
                    shape, own = tuple(map(int, arg.shape)), ref(ARGUMENT, at + 1)
                    given[at] = StandIn(recording, own, shape, family.dtypes[at])
                elif type(arg) is float:
                    given[at] = NumberStandIn(recording, ref(ARGUMENT, at + 1), float)
            leaves: list[Any] = []
            structure = trees.flatten(self._body(*given), leaves)
            leaves = [_as_output(recording, leaf) for leaf in leaves]
        outputs = [leaf for leaf in leaves if type(leaf) is StandIn]
        function, literals = _function_of(self.name, recording.graph(outputs)), recording.literals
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
            handler = _rebuilding(handler, structure, leaves)
        captured = [array for array, _ in recording.captured.values()]
        measured: set[int] = set()
        for each in recording.measured:
            measured |= {each.number - 1} if each.scope == ARGUMENT else family.dtypes.keys()
        return _Trace(function, literals, handler, captured, measured)

    def _heeding_autograd(self, first: _Trace, family: _Family) -> Handler:
        """A snapshot of a framework's array must not serve once that, or what it was made from,
        needs a gradient. While it does, the function is traced on every call."""
        adapters = [(ADAPTERS[type(array)], array) for array in first.captured]
        watched = [(each, array) for each, array in adapters if each not in (NUMPY, TENSOR)]
        if not watched:
            return first.handler
        handlers: dict[Hashable, Handler] = {}

        def state() -> Hashable:
            return tuple([(each.records_gradients(), each.is_live(x)) for each, x in watched])

        def note(trace: _Trace) -> Handler:
            if not any(ADAPTERS[type(array)].is_live(array) for array in trace.captured):
                handlers[state()] = trace.handler
            return trace.handler

        def handler(_out: None, *args: Any) -> Any:
            return (handlers.get(state()) or note(self._trace(args, family)))(None, *args)

        note(first)
        return handler


def _suits_other_shapes(trace: _Trace, captures: Captures) -> bool:
    captures.accept_logging()
    return not (trace.captured or captures.opaque) and captures.hold()


def _without_statics(handler: Handler, is_read: list[bool]) -> Handler:
    """A graph's cache outlives the fused function, so it must not hold the user's objects."""
    return lambda out, *args: handler(
        out, *[x if read else None for x, read in zip(args, is_read, strict=True)]
    )


def _as_output(recording: Recording, leaf: Any) -> Any:
    """A stand-in for an array, or else the leaf as it is."""
    if isinstance(leaf, Unknown):
        if recording_of([leaf]) is not recording:
            raise TracingError("a traced value was used outside the fused function that made it")
        return leaf if type(leaf) is StandIn else OPS["slice"].call(None, leaf, ())
    if any(isinstance(each, Unknown) for each in getattr(leaf, "__dict__", {}).values()):
        raise TracingError(
            f"the result holds a {type(leaf).__name__}; return arrays in tuples, lists or dicts"
        )
    return capture(recording, leaf, "result") if adapter_of(leaf) else leaf


def _rebuilding(
    handler: Handler, structure: trees.Structure | None, leaves: Sequence[Any]
) -> Handler:
    """`handler`, with its arrays put in the places of the stand-ins among the result's leaves."""
    places = [place for place, leaf in enumerate(leaves) if type(leaf) is StandIn]
    others = [None if type(leaf) is StandIn else leaf for leaf in leaves]

    def rebuilt(*call: Any) -> Any:
        filled = others.copy()
        for place, array in zip(places, as_tuple(handler(*call)), strict=True):
            filled[place] = array
        return trees.rebuild(structure, iter(filled))

    return rebuilt
