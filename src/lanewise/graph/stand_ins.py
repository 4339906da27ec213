"""What a function computes on while it is recorded, and the recording that its calls add to."""

from __future__ import annotations

import inspect
import math
import operator
import struct
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from itertools import starmap
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import DEFAULT_FOR_SCALAR, FLOAT64, DType
from lanewise.core.errors import InvalidTypeError, TracingError, warn
from lanewise.core.locks import run_with
from lanewise.core.shapes import Shape
from lanewise.core.sizes import SYMBOLS, Size
from lanewise.core.slicing import Window, spelt_out
from lanewise.graph.disguise import is_asking_for_class
from lanewise.graph.graph import ARGUMENT, LITERAL, RESULT, Graph, Node, Ref, as_tuple, ref
from lanewise.graph.methods import Methods
from lanewise.graph.numpy_calls import REFLECTED, fused, ufunc_method
from lanewise.graph.op import OPS, Op, Parameter, Role
from lanewise.graph.operators import Operators

Result = TypeVar("Result")
#: From an op and its arguments, the shapes and dtypes of its results.
Infer = Callable[[Op, Sequence[Any]], tuple[list[Shape], list[DType]]]

#: For a step that has no stand-in among its arguments to say whose it is.
current_recording: ContextVar[Recording | None] = ContextVar("lanewise_recording", default=None)


class FloatsNeeded(BaseException):
    """A dtype or an array would follow from a float argument, so trace again on the real floats."""


class Appearance(NamedTuple):
    """What a stand-in's array would say of itself."""

    kind: type
    dtype: Any


def _as_numpy(x: StandIn) -> Appearance:
    return Appearance(np.ndarray, x.element.numpy)


class Recording:
    """The nodes of a function that is running on stand-ins. It is open during `run`.

    A user's function sees real ints, and the numbers that it passes to ops become *literals*,
    which stay out of the graph. So calls that differ only in those give equal graphs. Our own
    functions are `symbolic`: they see Sizes, and their graphs hold those. With `infer`, shapes may
    hold a framework's symbols, which only that function can work with.
    """

    def __init__(
        self,
        device: Device,
        symbolic: bool = False,
        appearance: Callable[[StandIn], Appearance] = _as_numpy,
        infer: Infer | None = None,
    ) -> None:
        self.device, self.symbolic, self.appearance = device, symbolic, appearance
        self.infer, self.has_real_sizes = infer, not (symbolic or infer)
        self.nodes: list[Node] = []
        self.literals: list[Any] = []
        #: By `id`, the arrays that the function used but was not given.
        self.captured: dict[int, Any] = {}
        #: By `id`, the literals that are arrays.
        self.arrays: dict[int, Ref] = {}
        #: The values whose shapes the function has read.
        self.measured: set[Ref] = set()
        #: The target and the result of each augmented assignment.
        self.updates: list[tuple[Ref, Ref]] = []
        #: Whether the function has been told that a number's stand-in is a real number.
        self.has_disguised_a_number = False
        #: Whether an op may refuse the values of an array that is no index.
        self.checks_values = False
        #: The DataFrames and their like, and the nodes that take one. See `is_table`.
        self.tables: set[Ref] = set()
        self.is_open = False
        self._numbers: dict[object, Ref] = {}

    def run(self, function: Callable[..., Result], *args: object) -> Result:
        try:
            self.is_open = True
            return run_with(current_recording, self, function, *args)
        finally:
            self.is_open = False

    def literal(self, value: object) -> Ref:
        self.literals.append(value)
        return ref(LITERAL, len(self.literals) - 1)

    def operand(self, value: Any) -> object:
        """How a node refers to a value that is no option."""
        kind = type(value)
        if kind is StandIn or kind is NumberStandIn:
            return value.ref
        if kind is tuple or kind is list:
            return tuple([self.operand(item) for item in value])
        if self.symbolic or not (kind is int or kind is float):
            return self.literal(value) if kind in SYMBOLS else value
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
        node = ref(RESULT, len(self.nodes) - 1)
        if self.tables and any(type(arg) is StandIn and self.is_table(arg) for arg in args):
            self.tables.add(node)
        return node

    def is_table(self, x: StandIn) -> bool:
        """Whether it is one, or comes from one by steps that each have two axes."""
        return x.ndim == 2 and ref(x.ref.scope, x.ref.number) in self.tables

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


def graph_of(composition: Callable[..., object], args: Sequence[Any]) -> Graph:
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


def open_recording() -> Recording | None:
    """A thread or a task may have inherited one that has closed since."""
    recording = current_recording.get()
    return recording if recording and recording.is_open else None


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
    recording: Recording
    description: tuple[object, ...] | None  # see Note [Signatures]

    def _stands_for(self) -> type:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._stands_for() if is_asking_for_class(sys._getframe(1)) else type(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        is_operator = ufunc in REFLECTED and method == "__call__" and not options
        if is_operator and isinstance(inputs[0], np.ndarray | np.generic):
            return getattr(self, REFLECTED[ufunc])(inputs[0])
        return fused(ufunc_method(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, _types: object, args: Any, options: Any) -> Any:
        return fused(function, args, dict(options))

    def _before_refusing(self) -> None:
        """The function has asked for the contents."""

    def __bool__(self) -> NoReturn:
        self._before_refusing()
        raise TracingError(
            "a fused function cannot branch on a traced value, which is unknown while tracing; "
            "use lw.where, pass the value as an int or bool, or use lw.accelerate"
        )

    def _refuse(self, *_args: object, **_options: object) -> NoReturn:
        self._before_refusing()
        raise TracingError(
            "a traced value has no contents while a fused function is traced, so only lanewise "
            "ops, operators and some of NumPy's functions can take it; return it, and use it "
            "outside the function, or use lw.accelerate"
        )

    __float__ = __int__ = __index__ = __array__ = item = numpy = tolist = _refuse


def _augmented(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def method(self: StandIn, other: object) -> Any:
        result = function(self, other)
        self.recording.updates.append((self.ref, result.ref))
        return result

    return method


class StandIn(Unknown, Methods):
    """For an array."""

    __slots__ = ("_shape", "element", "ref")

    def __init__(self, recording: Recording, ref: Ref, shape: Shape, element: DType) -> None:
        self.recording, self.ref, self._shape, self.element = recording, ref, shape, element
        self.description = (element, shape, (), 0, 0, 0, None) if recording.has_real_sizes else None

    @property
    def shape(self) -> Shape:
        self.recording.measured.add(self.ref)
        return self._shape

    @property
    def dtype(self) -> Any:
        return self.recording.appearance(self).dtype

    def _stands_for(self) -> type:
        return self.recording.appearance(self).kind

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

    def _sliced(self, key: object) -> StandIn:
        return OPS["slice"].call(None, self, spelt_out(key))

    def _reshaped(self, shape: object) -> StandIn:
        return OPS["reshaped"].call(None, self, shape)

    def _permuted(self, axes: tuple[int, ...]) -> StandIn:
        return OPS["permuted"].call(None, self, axes)

    def _through(self, window: Window) -> StandIn:
        parts = tuple(None if part is None else tuple(part) for part in window)
        return OPS["view"].call(None, self, parts)

    def _differs_in(self, libraries: tuple[str, ...], what: str) -> None:
        library = self._stands_for().__module__.partition(".")[0]
        if library in libraries:
            warn(f"in a fused function, {what}, as in NumPy and not in {library}", UserWarning)

    def __setitem__(self, _key: object, _value: object) -> NoReturn:
        raise TracingError(
            "a fused function cannot assign to elements; build the new array with lw.where or "
            "lw.scatter, and return it, or use lw.accelerate"
        )

    __iadd__, __isub__ = _augmented(operator.add), _augmented(operator.sub)
    __imul__, __itruediv__ = _augmented(operator.mul), _augmented(operator.truediv)
    __iand__, __ior__ = _augmented(operator.and_), _augmented(operator.or_)
    __ixor__, __ipow__ = _augmented(operator.xor), _augmented(operator.pow)
    __ifloordiv__, __imod__ = _augmented(operator.floordiv), _augmented(operator.mod)
    __ilshift__, __irshift__ = _augmented(operator.lshift), _augmented(operator.rshift)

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
        given = tuple([SYMBOLS[type(x)](x) if type(x) in SYMBOLS else x for x in given])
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
    kind, last = type(op.rule(*examples)), operands[-1]
    if op.rule is operator.pow and kind is int and type(last) is NumberStandIn and last.kind is int:
        raise FloatsNeeded  # a negative exponent would make it a float
    return NumberStandIn(recording, recording.add(op, operands), kind)


def _is_exact_in_a_float(value: object) -> bool:
    return type(value) is int and abs(value) <= 1 << FLOAT64.precision


def _real(number: object) -> object:
    return int(number) if isinstance(number, Size) else number


class NumberStandIn(Unknown):
    """For a Python number that each call supplies. The arithmetic on it is Python's own."""

    __slots__ = ("kind", "ref")

    def __init__(self, recording: Recording, ref: object, kind: type) -> None:
        self.recording, self.ref, self.kind = recording, ref, kind
        self.description = (kind, (), (), 0, 0, 0, None) if recording.has_real_sizes else None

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

    def _stands_for(self) -> type:
        self.recording.has_disguised_a_number = True
        return self.kind

    def _before_refusing(self) -> None:
        if self.recording.has_disguised_a_number and self.recording.is_open:
            raise FloatsNeeded

    def __repr__(self) -> str:
        return f"Traced({self.kind.__name__})"
