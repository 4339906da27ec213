"""NumPy's elementwise calls on registers. Their meaning comes from the table, through the IR."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lanewise.acceleration.loops.emitter import Emitter
from lanewise.acceleration.loops.integers import exact_float
from lanewise.acceleration.loops.objects import SCALARS
from lanewise.acceleration.loops.values import PYTHONS, Array, Number, Scalar, constant, known
from lanewise.acceleration.reading.script import FAILURES, Stop
from lanewise.core.device import CPU
from lanewise.core.dtypes import BOOL, INT64, DType, NumpyDtype
from lanewise.graph.graph import ARGUMENT, ref
from lanewise.graph.stand_ins import Recording, StandIn
from lanewise.ir.expr import Expr, rewrite, variables, walk
from lanewise.ir.loops import MapLoop
from lanewise.ir.routines import Body, body_of
from lanewise.jit.builder import Procedure
from lanewise.jit.expressions import apply
from lanewise.jit.values import Register
from lanewise.native.function import GraphFunction
from lanewise.runtime.call import lowered_as_it_is
from lanewise.translation.operands import converted
from lanewise.translation.special import is_in_the_table
from lanewise.translation.table import TABLE

Operand = Number | Array

_MOST_TILED_COST = 24  # of a function that leaves a sweep waiting for memory

#: These give no warning, whatever their operands.
QUIET = {
    *(np.isnan, np.isinf, np.isfinite, np.signbit, np.equal, np.not_equal, np.less, np.greater),
    *(np.less_equal, np.greater_equal, np.logical_and, np.logical_or, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.floor, np.ceil, np.trunc),
}


class _Varying(NamedTuple):
    dtype: DType
    is_array: bool


class Elementwise(NamedTuple):
    dtype: DType
    #: From a register for each operand, of one lane or of many.
    emit: Callable[..., Register]


def traced(
    e: Emitter, build: Callable[..., object], operands: list[Operand], *options: Hashable
) -> Elementwise:
    """`build` takes the operands and then the options."""
    given = tuple(_Varying(each.dtype, not isinstance(each, Number)) for each in operands)
    body = _body(build, given, *options)
    if body is None or body.result.dtype not in SCALARS.values():
        raise Stop("no loop computes it for such operands", is_numpys=True)
    emit = Applied(body)
    e.suits_regions |= e.is_vast and emit.cost > _MOST_TILED_COST
    return Elementwise(
        body.result.dtype,
        lambda *values: e.summarised("function", values, lambda: emit(e, *values), emit),
    )


class Applied(NamedTuple):
    """What emits a body, in any function."""

    body: Body

    def __call__(self, code: Procedure, *values: Register) -> Register:
        return apply(code, [self.body.result], (self.body.parameters, values))[0]

    @property
    def cost(self) -> int:
        """Its usual number of instructions."""
        nodes = (each for each in walk([self.body.result]) if each.args)
        return sum(Applied(body_of(x)).cost if x.op == "call" else 1 for x in nodes)


@lru_cache(1024, typed=True)
def _body(
    build: Callable[..., Any], operands: tuple[_Varying, ...], *options: Hashable
) -> Body | None:
    """None unless it is one map, which checks nothing."""
    recording = Recording(CPU, symbolic=True)
    arrays = tuple(np.ones((2,) if x.is_array else (), x.dtype.numpy) for x in operands)
    stand_ins = [
        StandIn(recording, ref(ARGUMENT, at), arrays[at].shape, each.dtype)
        for at, each in enumerate(operands)
    ]
    try:
        result = recording.run(build, *stand_ins, *options)
        function = GraphFunction("element", recording.graph([result]))
        program = lowered_as_it_is(function, None, arrays).scheduled()
    except FAILURES:
        return None
    loop, *others = program.loops
    if others or not isinstance(loop, MapLoop) or program.scalars or result.element.is_half:
        return None
    parameters = variables("parameter", [each.dtype for each in operands])
    by_buffer = dict(zip(program.arguments, parameters, strict=False))

    def bound(node: Expr) -> Expr:
        if node.op == "scalar":
            return Expr("const", node.dtype, attr=node.attr.bits % (1 << 64))
        return by_buffer[node.attr.buffer] if node.op == "load" else node

    return Body("element", parameters, *rewrite([loop.stores[0].value], bound))


def is_finite(x: Register) -> Register:
    return abs(x) < constant(x.code, math.inf, x.dtype)


def builder_of(function: object) -> Callable[..., object]:
    build = TABLE[function].build
    assert build is not None
    return build


def weak_type(e: Emitter, operand: Scalar | Array) -> Any:
    """As NumPy's promotion sees it."""
    is_pythons = isinstance(operand, Scalar) and not e.decide(operand.is_numpy)
    return (
        PYTHONS[operand.dtype] if is_pythons and operand.dtype is not BOOL else operand.dtype.numpy
    )


def common_type(weak_types: Sequence[Any]) -> NumpyDtype:
    return np.result_type(*(x() if isinstance(x, type) else x for x in weak_types))


def dtype_of(given: object) -> DType:
    dtype = np.dtype(given)  # type: ignore[call-overload]
    if dtype.type not in SCALARS or not dtype.isnative or dtype.metadata is not None:
        raise Stop(f"no loop computes in {dtype}", is_numpys=True)
    return SCALARS[dtype.type]


def fitted(e: Emitter, number: Number, dtype: DType) -> Number:
    """One of Python's, in the dtype that NumPy has chosen for it."""
    value = number.value
    if dtype is BOOL:
        return e.numpys(value.ne(0))
    if dtype.is_float and dtype.size < 8:
        value = exact_float(e, number)
        if e.why_heeded:
            fits = is_finite(value.convert(dtype)) & e.flag(not e.heeds_underflow)
            e.check(fits | value.eq(0), e.why_heeded)
    elif dtype.is_integer and dtype is not INT64:
        e.check((value >= dtype.min) & (value <= min(dtype.max, INT64.max)))
    return e.numpys(value.convert(dtype))


def promoted(e: Emitter, operands: list[Operand]) -> tuple[DType, list[Operand]]:
    """Their common dtype, and the operands with Python's numbers in that."""
    types = [weak_type(e, each) for each in operands]
    dtype = dtype_of(common_type(types))
    return dtype, [
        fitted(e, each, dtype) if isinstance(each, Number) and isinstance(kind, type) else each
        for each, kind in zip(operands, types, strict=True)
    ]


def _types_for_a_ufunc(e: Emitter, operands: Sequence[Scalar | Array]) -> list[Any]:
    types = [weak_type(e, each) for each in operands]
    if all(isinstance(each, type) for each in types):
        return [each.dtype.numpy for each in operands]
    return types


def dtypes_of_ufunc(
    e: Emitter, ufunc: np.ufunc, operands: Sequence[Scalar | Array]
) -> tuple[NumpyDtype, ...]:
    """Those of the loop that NumPy chooses, with the result's last."""
    if not is_in_the_table(ufunc) or TABLE[ufunc].build is None or len(operands) != ufunc.nin:
        raise Stop("lanewise has no kernel for it", is_numpys=True)
    if ufunc not in QUIET:
        e.refuse_if_heeded()
    try:
        return ufunc.resolve_dtypes((*_types_for_a_ufunc(e, operands), None))
    except TypeError:
        raise Stop("NumPy raises there") from None


def of_ufunc(e: Emitter, ufunc: Any, operands: list[Operand]) -> tuple[Elementwise, list[Operand]]:
    """What it computes, and from which operands."""
    *wanted, _ = dtypes_of_ufunc(e, ufunc, operands)
    types = _types_for_a_ufunc(e, operands)
    given = [
        fitted(e, each, dtype_of(to))
        if isinstance(each, Number) and isinstance(kind, type)
        else each
        for each, kind, to in zip(operands, types, wanted, strict=True)
    ]
    build, last = builder_of(ufunc), operands[-1]
    exponent = known(last.value) if isinstance(last, Number) else None
    if ufunc is np.power and exponent is not None and isinstance(types[-1], type):
        return traced(e, build, given[:1], exponent), given[:1]
    return traced(e, build, given), given


def cast_to(e: Emitter, source: DType, dtype: DType) -> Callable[[Register], Register]:
    """As `astype` does."""
    if source is dtype or not (source.is_float and dtype.is_integer):
        if source.is_float and dtype.is_float and dtype.size < source.size:
            e.refuse_if_heeded()
        return lambda x: x.ne(0) if dtype is BOOL and source is not BOOL else x.convert(dtype)
    e.refuse_if_heeded()
    return traced(e, converted, [e.numpys(e.value(0, source))], dtype.numpy).emit
