"""A call as text, which a framework's compiler can hold, store, and hand back with the arrays.

The text is JSON, and `torch.export` saves it, so its format is a promise. It has the call's graph,
whose arguments are the call's ints, its floats, its constant arrays, and then the framework's.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple

import numpy as np

from lanewise.arrays.adapters import ADAPTERS, NUMPY, Adapter, Own, adapter_of
from lanewise.core.device import CPU
from lanewise.core.dtypes import DType, as_dtype
from lanewise.core.errors import InvalidArgumentError
from lanewise.core.formula import LEAST, MOST
from lanewise.core.shapes import Shape, common_order, dense_strides
from lanewise.core.sizes import SYMBOLS
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import ARGUMENT, LITERAL, RESULT, Graph, Node, Ref, as_result, ref
from lanewise.graph.op import OPS
from lanewise.graph.stand_ins import Recording, StandIn
from lanewise.ir.expr import Buffer
from lanewise.lower.lowering import Lowering
from lanewise.lower.values import Value
from lanewise.native.function import Destination, Function, GraphFunction, Writes
from lanewise.ops.upgrades import node_of_format_1
from lanewise.runtime.dispatch import go_native
from lanewise.runtime.recorder import record
from lanewise.system.host_memory import Array
from lanewise.transforms.backward import Backward
from lanewise.transforms.derivatives import DERIVATIVES, Body, Composed

FORMAT = 2
_MOST_KEPT = 512

#: The dtype of each, and its axes from the slowest in memory.
Results = Sequence[tuple[DType, Shape]]
#: The dtype and the rank of each.
Ranks = tuple[tuple[DType, int], ...]


class Staged(NamedTuple, Generic[Own]):
    """A call that has been checked, and not run."""

    text: str
    ints: list[int]
    floats: list[float]
    arrays: list[Own]
    results: list[StandIn]
    is_absent: list[bool]  # for each output; a backward pass gives None for zeros

    def answer(self, arrays: Sequence[Own]) -> object:
        each = iter(arrays)
        return as_result([None if absent else next(each) for absent in self.is_absent])


def staged(function: Function, args: Sequence[object], library: Adapter[Own]) -> Staged[Own]:
    specs = {
        at: ADAPTERS[type(x)].spec(x, function.name_of(at))
        for at, x in enumerate(args)
        if type(x) in ADAPTERS
    }
    graph = function.graph([specs.get(at, arg) for at, arg in enumerate(args)])
    recording = Recording(CPU, symbolic=True, infer=library.inference(args))
    given = [
        StandIn(recording, ref(ARGUMENT, at), specs[at].shape, specs[at].dtype)
        if at in specs
        else arg
        for at, arg in enumerate(args)
    ]
    outputs = recording.run(graph.evaluate, given, record)
    results = [each for each in outputs if each is not None]

    groups: list[list[Any]] = [[], [], [], []]
    ints, floats, constants, arrays = groups

    def lifted(value: Any) -> object:
        kind = type(value)
        if kind is tuple or kind is list:
            return [lifted(item) for item in value]
        if kind in ADAPTERS:
            group = 3 if ADAPTERS[kind] is library else 2
        elif kind in SYMBOLS or kind is float or (kind is int and LEAST <= value <= MOST):
            group = 1 if kind is float else 0
        else:
            return _encoded(value)
        groups[group].append(value)
        return {"given": (group, len(groups[group]) - 1)}

    read = graph.positions_read()
    own = [lifted(arg) if at in read or at in specs else None for at, arg in enumerate(args)]
    first = {LITERAL: 0, ARGUMENT: graph.literals}

    def rewired(arg: object) -> object:
        if type(arg) is Ref:
            is_result = arg.scope == RESULT
            return {"result": arg[1:]} if is_result else own[first[arg.scope] + arg.number]
        return list(map(rewired, arg)) if type(arg) is tuple else _encoded(arg)

    fields = {
        "format": FORMAT,
        "name": function.name,
        "counts": [len(ints), len(floats)],
        "constants": [_packed(np.asarray(each)) for each in constants],
        "nodes": [[op.name, *map(rewired, given)] for op, given in graph.nodes],
        "outputs": [rewired(each) for each in graph.outputs if each is not None],
        "derivatives": [],
        "results": [
            [each.element.name, order]
            for each, order in zip(results, _orders(graph, specs, args, library), strict=True)
        ],
    }
    return Staged(_text(fields), ints, floats, arrays, results, [x is None for x in outputs])


def _orders(
    graph: Graph, specs: dict[int, ArraySpec], args: Sequence[object], library: Adapter[Own]
) -> list[Shape]:
    """The results' memory orders, as in an eager call."""

    def example(arg: object) -> Any:
        if isinstance(arg, tuple | list):
            return tuple(map(example, arg))
        return library.example_of(arg)

    def example_array(spec: ArraySpec) -> ArraySpec:
        shape = example(spec.shape)
        strides = example(spec.strides) or dense_strides(shape, spec.dtype.size)
        return ArraySpec(shape, strides, spec.dtype, CPU)

    given = [example_array(specs[at]) if at in specs else example(x) for at, x in enumerate(args)]
    values = _lowered(graph, given, Lowering(CPU))
    return [common_order(each.shape, [each.layout]) for each in values if each is not None]


def _lowered(graph: Graph, args: Sequence[object], lowering: Lowering) -> Sequence[Value | None]:
    """Each array is given by its spec."""
    given = list(args)
    for at, arg in enumerate(args):
        if isinstance(arg, ArraySpec):
            given[at] = lowering.input(arg, Buffer())
        elif type(arg) is float:
            given[at] = lowering.host.argument(at, float)
    return graph.evaluate(given, lowering.apply)


def _text(fields: Mapping[str, object]) -> str:
    return json.dumps(fields, separators=(",", ":"))


def _encoded(value: object) -> object:
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) is complex:
        return {"complex": [value.real, value.imag]}
    if isinstance(value, tuple | list | range):
        return list(map(_encoded, value))
    if value is ... or type(value) is slice:
        return {"slice": None if value is ... else _encoded((value.start, value.stop, value.step))}
    return as_dtype(value, "an option that a compiled program must store").name


def _packed(array: Array) -> list[object]:
    dtype = as_dtype(array.dtype)
    return [dtype.name, array.shape, base64.b64encode(array.astype(dtype.numpy).tobytes()).decode()]


@lru_cache(_MOST_KEPT)
def derived(
    text: str, kind: str, arrays: Ranks, wanted: Shape, outputs: Shape, absent: Shape = ()
) -> str:
    """The text of one of DERIVATIVES. The `absent` arrays have only their shapes, as
    `Loaded.dependence` found them unread. In the text, places count back from the last array."""
    fields = json.loads(text)
    if kind == "tangent":
        results = [fields["results"][at] for at in outputs]
    else:
        results = [[arrays[at][0].name, list(range(arrays[at][1]))] for at in wanted]
    count = len(arrays) + len(wanted if kind == "tangent" else outputs)  # with the seeds
    fields["absent"] = [at - count for at in absent]
    fields["derivatives"].append([kind, [at - len(arrays) for at in wanted], outputs])
    return _text(fields | {"results": results})


class Dependence(NamedTuple):
    """The arrays and the outputs that have a gradient, and the arrays that it reads."""

    inputs: list[int]
    outputs: list[int]
    read: set[int]


class Loaded:
    """What a text stands for."""

    def __init__(self, text: str) -> None:
        fields = json.loads(text)
        if fields["format"] not in (1, FORMAT):
            raise InvalidArgumentError(
                f"this program was exported in format {fields['format']}, and this release reads "
                f"up to format {FORMAT}; upgrade lanewise"
            )
        if fields["format"] == 1:
            fields["nodes"] = [node_of_format_1(*node) for node in fields["nodes"]]
        self.results = [(as_dtype(name), tuple(order)) for name, order in fields["results"]]
        self.float_outputs = [at for at, (dtype, _) in enumerate(self.results) if dtype.is_inexact]
        self.derivatives: list[tuple[str, list[int], list[int]]] = fields["derivatives"]
        self._absent: list[int] = fields.get("absent", [])
        self.own_name: str = fields["name"]
        self.name = " ".join([self.own_name, *(kind for kind, *_ in self.derivatives)])
        self._constants = [
            np.frombuffer(base64.b64decode(data), as_dtype(name).numpy).reshape(shape)
            for name, shape, data in fields["constants"]
        ]
        decoded = partial(_decoded, [*fields["counts"], len(self._constants)])
        nodes = tuple(Node(OPS[name], decoded(args)) for name, *args in fields["nodes"])
        self._graph = Graph(nodes, decoded(fields["outputs"]))
        self._function = go_native(self._made())
        self._writer: Function | None = None

    def _made(self) -> Function:
        if not self.derivatives:
            return GraphFunction(self.name, self._graph)

        def forward(*args: object) -> tuple[StandIn, ...]:
            return tuple(self._graph.evaluate(args, record))

        body: Body = forward
        for kind, wanted, outputs in self.derivatives:
            body = partial(DERIVATIVES[kind], body, wanted, outputs)
        return Composed(self.name, body, self._absent)

    def __call__(self, numbers: Sequence[float], arrays: Sequence[object]) -> object:
        return self._function.call(None, *self._arguments(numbers, arrays))

    def into(
        self, targets: Sequence[object], numbers: Sequence[float], arrays: Sequence[object]
    ) -> None:
        """The targets are new arrays that the framework has made."""
        args = self._arguments(numbers, arrays)
        if self._writer is None:
            self._writer = go_native(_Writer(self._function, len(args), len(targets)))
        self._writer.call(None, *args, *targets)

    def dependence(
        self, numbers: Sequence[float], specs: Sequence[ArraySpec], wanted: Shape
    ) -> Dependence:
        constants = [NUMPY.spec(each, "a constant") for each in self._constants]
        args, first = [*numbers, *constants, *specs], len(numbers) + len(constants)
        dtypes = tuple(x.dtype if isinstance(x, ArraySpec) else None for x in args)
        backward = Backward(self._function, dtypes, tuple(first + at for at in wanted), CPU)
        graph, outputs = backward.recorded(
            args, lambda active: [ArraySpec(x.shape, (), x.element, CPU) for x in active]
        )
        inputs = [at for at, each in zip(wanted, graph.outputs, strict=True) if each is not None]
        return Dependence(inputs, outputs, {at - first for at in graph.positions_read()})

    def waits(self, numbers: Sequence[float], specs: Sequence[ArraySpec]) -> bool:
        """Whether the host waits for a device: to upload a constant, or for a check's verdict."""
        if self._constants:
            return True
        args, lowering = [*numbers, *specs], Lowering(CPU)
        _lowered(self._function.graph(args), args, lowering)
        return bool(lowering.checks)

    def _arguments(self, numbers: Sequence[float], arrays: Sequence[object]) -> list[object]:
        beside = partial((adapter_of(arrays[0]) or NUMPY).beside, arrays[0])
        return [*numbers, *map(beside, self._constants), *arrays]


loaded: Callable[[str], Loaded] = lru_cache(_MOST_KEPT)(Loaded)


class _Writer(Function):
    private = True

    def __init__(self, function: Function, arguments: int, targets: int) -> None:
        super().__init__(function.name)
        self._function, self._arguments = function, arguments
        self.writes = Writes(tuple(map(Destination, range(arguments, arguments + targets))))

    def graph(self, args: Sequence[object]) -> Graph:
        return self._function.graph(args[: self._arguments])


def _decoded(counts: Sequence[int], value: object) -> Any:
    match value:
        case list():
            return tuple([_decoded(counts, item) for item in value])
        case {"result": [number, item]}:
            return Ref(RESULT, number, item)
        case {"given": [group, number]}:
            return ref(ARGUMENT, sum(counts[:group]) + number)
        case {"complex": parts}:
            return complex(*parts)
        case {"slice": bounds}:
            return ... if bounds is None else slice(*bounds)
    return value


def shapes_in(extents: Sequence[int], results: Results) -> list[Shape]:
    each = iter(extents)
    return [tuple(next(each) for _ in order) for _, order in results]
