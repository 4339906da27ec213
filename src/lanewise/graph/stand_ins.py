"""What a function computes on while it is recorded, and the recording that its calls add to."""

from __future__ import annotations

import marshal
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from itertools import starmap
from threading import get_ident
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DEFAULT_FOR_SCALAR, FLOAT64, DType, NumpyDtype
from lanewise.core.errors import TracingError
from lanewise.core.locks import run_with
from lanewise.core.shapes import Shape
from lanewise.core.sizes import SYMBOLS, Size
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import ARGUMENT, LITERAL, RESULT, Graph, Node, Ref, as_tuple, ref
from lanewise.graph.methods import OwnArray
from lanewise.graph.op import OPS, Op, Parameter, Role
from lanewise.graph.operators import ARITHMETIC, OPERATORS, UNARY, Operator

Result = TypeVar("Result")
#: From an op and its arguments, the shapes and dtypes of its results.
Infer = Callable[[Op, Sequence[object]], tuple[list[Shape], list[DType]]]

#: For a step that has no stand-in among its arguments to say whose it is.
current_recording: ContextVar[Recording | None] = ContextVar("lanewise_recording", default=None)

ESCAPED = "a traced value was used outside the fused function that made it"


class FloatsNeeded(BaseException):
    """The function needs the value of a float argument, so trace it again on the real floats."""


class Recording:
    """The nodes of a function that is running on stand-ins. It is open during `run`.

    A user's function sees real ints, and the numbers that it passes to ops become *literals*,
    which stay out of the graph. So calls that differ only in those give equal graphs. Our own
    functions are `symbolic`: they see Sizes, and their graphs hold those. With `infer`, shapes may
    hold a framework's symbols, which only that function can work with.
    """

    #: Whether a call that is refused goes to NumPy, and is no error.
    can_decline = False

    def __init__(self, device: Device, symbolic: bool = False, infer: Infer | None = None) -> None:
        self.device, self.symbolic = device, symbolic
        self.infer, self.has_real_sizes = infer, not (symbolic or infer)
        self.nodes: list[Node] = []
        self.literals: list[object] = []
        #: The arrays that the function used but was not given, or copies of them, in order.
        self.captured: list[tuple[object, Ref]] = []
        #: The values whose shapes the function has read.
        self.measured: set[Ref] = set()
        #: The DataFrames and their like, and the nodes that take one. See `is_table`.
        self.tables: set[Ref] = set()
        #: The first that a stand-in raised. It holds even if the function has caught it.
        self.refusal: BaseException | None = None
        self.is_open, self.thread = False, get_ident()
        self._numbers: dict[object, Ref] = {}

    def run(self, function: Callable[..., Result], *args: object) -> Result:
        try:
            self.is_open = True
            return run_with(current_recording, self, function, *args)
        finally:
            self.is_open = False

    def refuse(self, refusal: BaseException) -> NoReturn:
        if not self.is_open:
            raise TracingError(ESCAPED)
        self.refusal = self.refusal or refusal
        raise refusal

    def beforehand(self, function: Callable[..., object], operands: Sequence[object]) -> object:
        """What the function gives of the operands' values, before any kernel runs, or else None."""
        return None

    def literal(self, value: object) -> Ref:
        self.literals.append(value)
        return ref(LITERAL, len(self.literals) - 1)

    def operand(self, value: object) -> object:
        """How a node refers to a value that is no option."""
        kind = type(value)
        if isinstance(value, StandIn | NumberStandIn):
            return value.ref
        if type(value) is tuple or type(value) is list:
            return tuple([self.operand(item) for item in value])
        if self.symbolic or kind not in (int, float, complex):
            return self.literal(value) if kind in SYMBOLS else value
        # A float counts by its bits.
        key = value if kind is int else marshal.dumps(value, 2)  # type: ignore[arg-type]
        if key not in self._numbers:
            self._numbers[key] = self.literal(value)
        return self._numbers[key]

    def add(self, op: Op, args: Sequence[object]) -> Ref:
        refs, options = list(args), op.options
        for position, arg in enumerate(args):
            if isinstance(arg, StandIn):
                refs[position] = arg.ref
            elif arg is not None:
                refs[position] = _frozen(arg) if position in options else self.operand(arg)
        self.nodes.append(tuple.__new__(Node, (op, tuple(refs))))
        node = ref(RESULT, len(self.nodes) - 1)
        if self.tables and any(isinstance(arg, StandIn) and self.is_table(arg) for arg in args):
            self.tables.add(node)
        return node

    def is_table(self, x: StandIn) -> bool:
        """Whether it is one, or comes from one by steps that each have two axes."""
        return x.ndim == 2 and ref(x.ref.scope, x.ref.number) in self.tables

    def stand_in(self, at: Ref, shape: Shape, dtype: DType, sources: Sequence[object]) -> StandIn:
        """For a value that comes from the `sources`: an op's arguments, or a captured array."""
        return StandIn(self, at, shape, dtype)

    def step(
        self, op: Op, args: Sequence[object], shapes: Sequence[Shape], dtypes: Sequence[DType]
    ) -> StandIn | tuple[StandIn, ...]:
        """Add a node, and give the stand-ins for its results."""
        node = self.add(op, args)
        if len(shapes) == 1:
            return self.stand_in(node, shapes[0], dtypes[0], args)
        results = enumerate(zip(shapes, dtypes, strict=True))
        return tuple(self.stand_in(node._replace(item=at), *each, args) for at, each in results)

    def graph(self, outputs: Iterable[StandIn | None]) -> Graph:
        refs = tuple([None if output is None else output.ref for output in outputs])
        return Graph(tuple(self.nodes), refs, len(self.literals))


def _frozen(option: object) -> object:
    return tuple(map(_frozen, option)) if type(option) is list or type(option) is tuple else option


def graph_of(composition: Callable[..., object], args: Sequence[object]) -> Graph:
    """For arguments like these, in which arrays have an `element` and unknown numbers a `kind`."""
    recording = Recording(CPU, symbolic=True)

    def standing_in(position: int, arg: Any) -> object:
        if hasattr(arg, "element"):
            return StandIn(recording, ref(ARGUMENT, position), arg.shape, arg.element)
        if getattr(arg, "kind", None) in DEFAULT_FOR_SCALAR:
            return NumberStandIn(recording, ref(ARGUMENT, position), arg.kind)
        return arg

    results = recording.run(composition, *starmap(standing_in, enumerate(args)))
    return recording.graph(as_tuple(results))


def stand_in_for(recording: Recording, position: int, arg: object) -> Any:
    """For an argument of a call, in which each array is an ArraySpec."""
    if isinstance(arg, ArraySpec):
        return StandIn(recording, ref(ARGUMENT, position), arg.shape, arg.dtype)
    if type(arg) in (float, complex):
        return NumberStandIn(recording, ref(ARGUMENT, position), type(arg))
    return arg


def open_recording() -> Recording | None:
    """A thread may have inherited another's, and a task one that has closed since."""
    recording = current_recording.get()
    is_ours = recording and recording.is_open and recording.thread == get_ident()
    return recording if is_ours else None


def recording_of(values: Iterable[object]) -> Recording | None:
    found = None
    for value in values:
        if isinstance(value, Unknown) and value.recording is not found:
            if found is not None or not value.recording.is_open:
                raise TracingError(ESCAPED)
            found = value.recording
    return found


class Unknown:
    """A value that does not exist until the call runs."""

    recording: Recording
    description: tuple[object, ...] | None  # see Note [Signatures]

    def _needs_contents(self, *_args: object, **_options: object) -> NoReturn:
        raise NotImplementedError

    def __init_subclass__(cls) -> None:
        for name in ("bool", "float", "int", "index", "complex", "round", "array", "reduce_ex"):
            setattr(cls, f"__{name}__", cls._needs_contents)


class StandIn(Unknown, OwnArray):
    """For an array. Its methods are a Tensor's: see Note [Methods]."""

    def __init__(self, recording: Recording, ref: Ref, shape: Shape, element: DType) -> None:
        self.recording, self.ref, self._shape, self.element = recording, ref, shape, element
        self.description = (element, shape, (), 0, 0, 0, None) if recording.has_real_sizes else None

    @property
    def shape(self) -> Shape:
        self.recording.measured.add(self.ref)
        return self._shape

    @property
    def dtype(self) -> NumpyDtype:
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

    def _as_tensor(self) -> StandIn:
        """What `asarray` gives."""
        return self

    def _needs_contents(self, *_args: object, **_options: object) -> NoReturn:
        self.recording.refuse(
            TracingError(
                "a traced value has no contents while a fused function is traced, so nothing can "
                "branch on it or read it; use lw.where, return it, or use lw.accelerate"
            )
        )

    def __repr__(self) -> str:
        return f"Traced(shape={self.shape}, dtype={self.element})"


class NumberStandIn(Unknown):
    """For a Python number that each call supplies. The arithmetic on it is Python's own."""

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, recording: Recording, ref: object, kind: type) -> None:
        self.recording, self.ref, self.kind = recording, ref, kind
        self.description = (kind, (), (), 0, 0, 0, None) if recording.has_real_sizes else None

    @property
    def dtype(self) -> NumpyDtype:
        return DEFAULT_FOR_SCALAR[self.kind].numpy

    def _needs_contents(self, *_args: object, **_options: object) -> NoReturn:
        self.recording.refuse(FloatsNeeded())

    def _beside(self, other: object) -> object:
        """What an operator gives, if its other operand is no number."""
        return NotImplemented if isinstance(other, StandIn) else self._needs_contents()

    def __repr__(self) -> str:
        return f"Traced({self.kind.__name__})"

    if TYPE_CHECKING:

        def __mul__(self, other: float) -> Self: ...


def computed_on_host(op: Op, operands: Sequence[object]) -> object:
    recording = recording_of(operands)
    if recording is None:
        return op.rule(*operands)
    unknown = [each for each in operands if isinstance(each, NumberStandIn)]
    if not recording.symbolic and any(each.kind is float for each in unknown):
        # Python would do this too, and a float literal does not have to be pinned.
        operands = [float(x) if type(x) is int and _is_exact_in_a_float(x) else x for x in operands]
    kind, last = type(op.rule(*map(_example_of, operands))), operands[-1]
    has_int_exponent = isinstance(last, NumberStandIn) and last.kind is int
    if op.rule is operator.pow and kind is int and has_int_exponent:
        raise FloatsNeeded  # a negative exponent would make it a float
    return type(unknown[0])(recording, recording.add(op, operands), kind)


def _is_exact_in_a_float(value: int) -> bool:
    return abs(value) <= 1 << FLOAT64.precision


def _example_of(number: object) -> object:
    if isinstance(number, NumberStandIn):
        return number.kind(1)
    return int(number) if isinstance(number, Size) else number


def _declare_on_host(each: Operator) -> None:
    numbers = (Parameter(Role.NUMBER),) * (1 if each in UNARY else 2)
    name = f"operator.{each.name}"
    OPS[name] = op = Op(name, each.function, numbers, private=True, on_host=True)

    def computed(self: NumberStandIn, *operands: object) -> object:
        given = [SYMBOLS[type(x)](x) if type(x) in SYMBOLS else x for x in operands]
        for x in given:
            if not (type(x) in (bool, int, float, complex, Size) or isinstance(x, NumberStandIn)):
                return self._beside(x)
        return computed_on_host(op, given)

    setattr(NumberStandIn, each.method, lambda self, *other: computed(self, self, *other))
    if each in ARITHMETIC:
        setattr(NumberStandIn, each.reflected, lambda self, other: computed(self, other, self))


for _operator in OPERATORS:
    _declare_on_host(_operator)
