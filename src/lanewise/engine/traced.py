"""The stand-ins that an op's rule, or a fused function, computes on."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from lanewise.core.device import Device
from lanewise.core.dtypes import DEFAULT_FOR_SCALAR, DType
from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.core.scalars import Number, encode
from lanewise.core.shapes import Shape, Strides, dense_strides, within_limits
from lanewise.core.slicing import Window, basic_index
from lanewise.engine.operators import Operators
from lanewise.ir.expr import Access, Expr, Scalar, move, storage

if TYPE_CHECKING:
    from lanewise.engine.trace import Trace


STEP_TOKENS = itertools.count()


class TracingError(InvalidArgumentError, InvalidTypeError):
    """Something that a traced function cannot do."""


class _Unknown(Operators):
    """A value that does not exist until the call runs."""

    __slots__ = ("trace",)
    __array_ufunc__ = None
    trace: Trace

    def __bool__(self) -> NoReturn:
        raise TracingError(
            "a fused function cannot branch on a traced value, which is unknown while tracing; "
            "use lw.where, or pass the value as an int or bool"
        )

    def _refuse(self, *_args: Any, **_options: Any) -> NoReturn:
        raise TracingError(
            "a traced value has no contents while a fused function is traced, so only lanewise "
            "ops and operators can take it; return it, and use it outside the function"
        )

    __float__ = __int__ = __index__ = __array__ = item = numpy = _refuse


class Traced(_Unknown):
    """An array, as an expression over the points of its shape."""

    __slots__ = ("element", "expr", "layout", "shape", "steps", "viewed")

    def __init__(
        self,
        trace: Trace,
        shape: Shape,
        element: DType,
        expr: Expr,
        layout: Strides | None = None,
        steps: frozenset[int] | None = None,
    ) -> None:
        self.trace = trace
        self.shape = within_limits(shape)
        self.element = element
        self.expr = expr
        # Strides, in any unit, that give the order in which the array would lie in memory.
        self.layout = dense_strides(shape, 1) if layout is None else layout
        # One token for each operand and op folded into `expr`, to bound a kernel's size.
        self.steps = frozenset([next(STEP_TOKENS)]) if steps is None else steps
        self.viewed: tuple[Traced, Window] | None = None  # what `through` made this from

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.element.numpy

    @property
    def device(self) -> Device:
        return self.trace.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise InvalidTypeError("a 0-d value has no len()")
        return self.shape[0]

    def __getitem__(self, key: Any) -> Traced:
        return self.through(basic_index(self.shape, key))

    def __repr__(self) -> str:
        return f"Traced(shape={self.shape}, dtype={self.element})"

    def through(self, window: Window) -> Traced:
        def seen(access: Access) -> Access:
            offset = access.offset + window.offset(access.strides)
            return access._replace(offset=offset, strides=window.strides(access.strides))

        (expr,) = move([self.expr], seen)
        layout = window.strides(self.layout)
        # Two different views of one expression share no work, so each counts in full.
        name = repr(window)
        steps = frozenset(hash((step, name)) for step in self.steps)
        view = Traced(self.trace, window.shape, self.element, expr, layout, steps)
        view.viewed = self, window
        return view

    def permuted(self, axes: Sequence[int]) -> Traced:
        return self.through(Window(tuple(self.shape[axis] for axis in axes), axes))

    def broadcast_to(self, shape: Shape) -> Traced:
        if shape == self.shape:
            return self
        own = [None if extent == 1 else axis for axis, extent in enumerate(self.shape)]
        return self.through(Window(shape, [*[None] * (len(shape) - self.ndim), *own]))

    def in_c_order(self) -> Traced:
        return Traced(self.trace, self.shape, self.element, self.expr, None, self.steps)


def _on_host(name: str, swap: bool = False) -> Callable[..., Any]:
    function = getattr(operator, name)
    on_arrays = getattr(Operators, f"__{'r' * swap}{name}__", None)

    def method(*given: Any) -> Any:
        if any(type(each) not in (bool, int, float, HostValue) for each in given):
            return on_arrays(*given) if on_arrays else NotImplemented
        operands = given[::-1] if swap else given
        kind = type(function(*(x.kind(1) if type(x) is HostValue else x for x in operands)))
        return given[0].trace.on_host(lambda *values: kind(function(*values)), operands, kind)

    return method


class HostValue(_Unknown):
    """A Python number that each call supplies. Python itself does the arithmetic on it."""

    __slots__ = ("kind", "slot")

    def __init__(self, trace: Trace, slot: int, kind: type) -> None:
        self.trace = trace
        self.slot = slot
        self.kind = kind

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


Weak = Number | HostValue
Operand = Traced | Weak


def kind_of(value: Weak) -> type:
    return value.kind if isinstance(value, HostValue) else type(value)


def as_number(value: Any, argument: str) -> Weak:
    if type(value) not in (bool, int, float, HostValue):
        raise InvalidTypeError(f"{argument} must be a number, got {type(value).__name__}")
    checked: Weak = value
    return checked


def trace_of(values: Iterable[Any]) -> Trace | None:
    traces = {value.trace for value in values if isinstance(value, _Unknown)}
    if len(traces) > 1 or any(trace.closed for trace in traces):
        raise TracingError("a traced value was used outside the fused function that made it")
    return traces.pop() if traces else None


def computed(function: Callable[..., Any], value: Weak, *constants: Any) -> Any:
    """`function(value, *constants)`: now, or on each call where the value is a HostValue."""
    if isinstance(value, HostValue):
        return value.trace.on_host(function, (value, *constants), object)
    return function(value, *constants)


def passed(value: Weak, dtype: DType, argument: str = "the scalar") -> Expr:
    """A Python number as a kernel argument of `dtype`."""
    bits = computed(encode, value, dtype, argument)
    source = bits.trace.scalar_for(bits) if isinstance(bits, HostValue) else Scalar(bits)
    return Expr("scalar", storage(dtype), attr=source)


def as_array(trace: Trace, value: Operand, argument: str = "the scalar") -> Traced:
    """A Python number as a 0-d array of its default dtype."""
    if isinstance(value, Traced):
        return value
    dtype = DEFAULT_FOR_SCALAR[kind_of(value)]
    return Traced(trace, (), dtype, passed(value, dtype, argument))
