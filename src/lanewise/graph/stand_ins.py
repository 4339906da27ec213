"""What a function computes on while it is recorded, and the recording that its calls add to."""

from __future__ import annotations

import inspect
import math
import operator
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from lanewise.core.device import Device
from lanewise.core.dtypes import DEFAULT_FOR_SCALAR, FLOAT64, DType
from lanewise.core.errors import InvalidTypeError, TracingError
from lanewise.core.shapes import Shape
from lanewise.core.sizes import Size
from lanewise.core.slicing import spelt_out
from lanewise.graph.graph import LITERAL, RESULT, Graph, Node, Ref, ref
from lanewise.graph.op import OPS, Op, Parameter, Role
from lanewise.graph.operators import Operators

#: For a step that has no stand-in among its arguments to say whose it is.
current_recording: ContextVar[Recording | None] = ContextVar("lanewise_recording", default=None)


class Recording:
    """The nodes of a function that is running on stand-ins. It is open inside a `with` block.

    A user's function sees real ints, and the numbers that it passes to ops become *literals*,
    which stay out of the graph. So calls that differ only in those give equal graphs. Our own
    functions are `symbolic`: they see Sizes, and their graphs hold those.
    """

    def __init__(self, device: Device, symbolic: bool = False) -> None:
        self.device, self.symbolic = device, symbolic
        self.nodes: list[Node] = []
        self.literals: list[Any] = []
        #: By `id`, each array that the function used but was not given, and its stand-in.
        self.captured: dict[int, tuple[Any, StandIn]] = {}
        #: The values whose shapes the function has read.
        self.measured: set[Ref] = set()
        self.is_open = False
        self._numbers: dict[object, Ref] = {}

    def __enter__(self) -> Recording:
        self.is_open, self._token = True, current_recording.set(self)
        return self

    def __exit__(self, *_error: object) -> None:
        self.is_open = False
        current_recording.reset(self._token)

    def literal(self, value: object) -> Ref:
        self.literals.append(value)
        return ref(LITERAL, len(self.literals) - 1)

    def operand(self, value: Any) -> object:
        """How a node refers to a value that is no option."""
        kind = type(value)
        if kind is StandIn or kind is NumberStandIn:
            return value.ref
        if kind is tuple:
            return tuple([self.operand(item) for item in value])
        if self.symbolic or not (kind is int or kind is float):
            return value
        key = struct.pack("d", value) if kind is float else value
        if key not in self._numbers:
            self._numbers[key] = self.literal(value)
        return self._numbers[key]

    def add(self, op: Op, args: Sequence[Any]) -> Ref:
        # It runs for each op of a function that is traced again, and is written for speed.
        refs, options = list(args), op.options
        for position, arg in enumerate(args):
            if type(arg) is StandIn:
                refs[position] = arg.ref
            elif arg is not None:
                refs[position] = _frozen(arg) if position in options else self.operand(arg)
        self.nodes.append(tuple.__new__(Node, (op, tuple(refs))))
        return ref(RESULT, len(self.nodes) - 1)

    def results(self, node: Ref, shapes: Sequence[Shape], dtypes: Sequence[DType]) -> Any:
        """The stand-in for a node's result, or a tuple of them."""
        if len(shapes) == 1:
            return StandIn(self, node, shapes[0], dtypes[0])
        described = enumerate(zip(shapes, dtypes, strict=True))
        return tuple(StandIn(self, node._replace(item=item), *each) for item, each in described)

    def graph(self, outputs: Iterable[StandIn | None]) -> Graph:
        refs = tuple([None if output is None else output.ref for output in outputs])
        return Graph(tuple(self.nodes), refs, len(self.literals))


def _frozen(option: Any) -> object:
    return tuple(map(_frozen, option)) if type(option) in (list, tuple) else option


def recording_of(values: Iterable[object]) -> Recording | None:
    found = None
    for value in values:
        if isinstance(value, Unknown) and value.recording is not found:
            if found is not None or not value.recording.is_open:
                raise TracingError(
                    "a traced value was used outside the fused function that made it"
                )
            found = value.recording
    return found


class Unknown(Operators):
    """A value that does not exist until the call runs."""

    __slots__ = ("description", "recording")
    __array_ufunc__ = None
    recording: Recording
    description: tuple[object, ...] | None  # see Note [Signatures]

    def __bool__(self) -> NoReturn:
        raise TracingError(
            "a fused function cannot branch on a traced value, which is unknown while tracing; "
            "use lw.where, or pass the value as an int or bool"
        )

    def _refuse(self, *_args: object, **_options: object) -> NoReturn:
        raise TracingError(
            "a traced value has no contents while a fused function is traced, so only lanewise "
            "ops and operators can take it; return it, and use it outside the function"
        )

    __float__ = __int__ = __index__ = __array__ = item = numpy = _refuse


class StandIn(Unknown):
    """For an array."""

    __slots__ = ("_shape", "element", "ref")

    def __init__(self, recording: Recording, ref: Ref, shape: Shape, element: DType) -> None:
        self.recording, self.ref, self._shape, self.element = recording, ref, shape, element
        self.description = None if recording.symbolic else (element, shape, (), 0, 0, 0, None)

    @property
    def shape(self) -> Shape:
        self.recording.measured.add(self.ref)
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.numpy

    @property
    def device(self) -> Device:
        return self.recording.device

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self._shape:
            raise InvalidTypeError("a 0-d value has no len()")
        return self.shape[0]

    def __iter__(self) -> Iterator[StandIn]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: object) -> StandIn:
        view: StandIn = OPS["slice"].call(None, self, spelt_out(key))
        return view

    def __repr__(self) -> str:
        return f"Traced(shape={self.shape}, dtype={self.element})"


def _on_host(name: str, swap: bool = False) -> Callable[..., Any]:
    """The method for one of Python's operators, which also gives that operator its op."""
    function, title = getattr(operator, name), f"operator.{name}"
    if title not in OPS:
        numbers = (Parameter(Role.NUMBER),) * len(inspect.signature(function).parameters)
        OPS[title] = Op(title, function, numbers, private=True, on_host=True)
    on_arrays = getattr(Operators, f"__{'r' * swap}{name}__", None)

    def method(*given: Any) -> Any:
        if any(type(each) not in (bool, int, float, Size, NumberStandIn) for each in given):
            return on_arrays(*given) if on_arrays else NotImplemented
        return computed_on_host(OPS[title], given[::-1] if swap else given)

    return method


def computed_on_host(op: Op, operands: Sequence[Any]) -> Any:
    recording = recording_of(operands)
    if recording is None:
        return op.rule(*operands)
    unknown = [each.kind for each in operands if type(each) is NumberStandIn]
    if float in unknown and not recording.symbolic:
        # Python would do this too, and a float literal does not have to be pinned.
        operands = [float(x) if _is_exact_in_a_float(x) else x for x in operands]
    examples = (x.kind(1) if type(x) is NumberStandIn else _real(x) for x in operands)
    return NumberStandIn(recording, recording.add(op, operands), type(op.rule(*examples)))


def _is_exact_in_a_float(value: object) -> bool:
    return type(value) is int and abs(value) <= 1 << FLOAT64.precision


def _real(number: object) -> object:
    return int(number) if isinstance(number, Size) else number


class NumberStandIn(Unknown):
    """For a Python number that each call supplies. The arithmetic on it is Python's own."""

    __slots__ = ("kind", "ref")

    def __init__(self, recording: Recording, ref: object, kind: type) -> None:
        self.recording, self.ref, self.kind = recording, ref, kind
        self.description = None if recording.symbolic else (kind, (), (), 0, 0, 0, None)

    __add__, __radd__ = _on_host("add"), _on_host("add", True)
    __sub__, __rsub__ = _on_host("sub"), _on_host("sub", True)
    __mul__, __rmul__ = _on_host("mul"), _on_host("mul", True)
    __truediv__, __rtruediv__ = _on_host("truediv"), _on_host("truediv", True)
    __floordiv__, __rfloordiv__ = _on_host("floordiv"), _on_host("floordiv", True)
    __mod__, __rmod__ = _on_host("mod"), _on_host("mod", True)
    __pow__, __rpow__ = _on_host("pow"), _on_host("pow", True)
    __lt__, __le__, __gt__, __ge__ = map(_on_host, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _on_host("eq"), _on_host("ne")
    __neg__, __pos__, __abs__ = map(_on_host, ("neg", "pos", "abs"))

    @property
    def dtype(self) -> np.dtype[Any]:
        return DEFAULT_FOR_SCALAR[self.kind].numpy

    def __repr__(self) -> str:
        return f"Traced({self.kind.__name__})"
