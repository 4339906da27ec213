"""Evaluates the formulas that `core.formula` assembles."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from lanewise.core.dtypes import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT64,
    REALS,
    UNSIGNED,
    DType,
)
from lanewise.core.formula import HEAD, LEFT_IS_CONSTANT, MOST, RIGHT_IS_CONSTANT, Opcode
from lanewise.core.scalars import encode, rounding_limits
from lanewise.ir.expr import variables
from lanewise.ir.numerics import pack, unpack
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.expressions import evaluate
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython
from lanewise.native.pool import standard_floats

_STACK_BYTES = 4096  # of registers; a longer formula keeps them on the heap

_Require = Callable[[Register], None]  # the formula has no answer unless this holds


@subroutine(POINTER, INT64, POINTER, POINTER, gives=INT64)
def _steps(
    f: Procedure, first: Register, count: Register, registers: Register, results: Register
) -> None:
    """Give 1 if every step has an answer, and else 0."""

    def require(condition: Register) -> None:
        f.give_if(~condition, 0)

    with f.range(0, count) as number:
        step = first + number * 24
        code, result = step.load(), results + number * 8
        left, right = (
            (code & flag).ne(0).select(place, registers + place.load() * 8).load()
            for flag, place in ((LEFT_IS_CONSTANT, step + 8), (RIGHT_IS_CONSTANT, step + 16))
        )
        opcodes = [opcode for opcode in Opcode if opcode is not Opcode.INPUT]
        for opcode in f.switch(code & 0xFF, opcodes):
            result.store(_answer(f, opcode, left, right, require))
    f.give(1)


def _answer(f: Procedure, opcode: Opcode, a: Register, b: Register, require: _Require) -> Register:
    match opcode:
        case Opcode.ADD | Opcode.SUB | Opcode.MUL:
            return _exactly(f, opcode.name.lower(), a, b, require)
        case Opcode.SHIFT_LEFT:
            require((b >= 0) & (b < 63))
            return _exactly(f, "mul", a, f.value(1) << b, require)
        case Opcode.FLOOR_DIVIDE | Opcode.MODULO:
            require(b > 0)
            sign = a >> 63
            quotient = ((a ^ sign) // b) ^ sign
            return quotient if opcode is Opcode.FLOOR_DIVIDE else a - quotient * b
        case Opcode.MIN:
            return a.min(b)
        case Opcode.MAX:
            return a.max(b)
        case Opcode.AND:
            return a & b
        case Opcode.OR:
            return a | b
        case Opcode.BIT_LENGTH:
            return -f.call("llvm.ctlz.i64", INT64, a, f.value(0, BOOL)) + 64
        case Opcode.EQUAL | Opcode.UNEQUAL:
            require(a.eq(b) if opcode is Opcode.EQUAL else a.ne(b))
            return a
        case Opcode.LESS | Opcode.AT_MOST:
            require(a < b if opcode is Opcode.LESS else a <= b)
            return a
        case Opcode.TO_FLOAT:
            return a.convert(FLOAT64)
        case Opcode.ENCODE:
            bits = f.variable(0)
            for number in f.switch(b, range(len(REALS))):
                bits.value = _encoded(f, a.bitcast(FLOAT64), REALS[number], require)
            return bits.value
        case Opcode.ROUND:
            rounded = f.variable(a)
            for number in f.switch(b, [REALS.index(x) for x in (FLOAT16, BFLOAT16, FLOAT32)]):
                rounded.value = _rounded(f, a.bitcast(FLOAT64), REALS[number], require)
            return rounded.value
    return _float_answer(f, opcode, a.bitcast(FLOAT64), b.bitcast(FLOAT64), require)


def _exactly(f: Procedure, operation: str, a: Register, b: Register, require: _Require) -> Register:
    result, overflowed = f.with_overflow(operation, a, b)
    require(~overflowed)
    return result


def _real(f: Procedure, number: float) -> Register:
    return f.value(encode(float(number), FLOAT64), FLOAT64)


def _float_answer(
    f: Procedure, opcode: Opcode, x: Register, y: Register, require: _Require
) -> Register:
    if opcode in (Opcode.FLOOR, Opcode.CEIL):
        require(abs(x) < _real(f, 1 << 52))
        whole = x.convert(INT64)
        if opcode is Opcode.FLOOR:
            return (whole - (whole.convert(FLOAT64) > x).convert(INT64)).convert(FLOAT64)
        return (whole + (whole.convert(FLOAT64) < x).convert(INT64)).convert(FLOAT64)
    if opcode is Opcode.FLOAT_DIVIDE:
        require(y.ne(0))
    result: Register = {
        Opcode.FLOAT_ADD: operator.add,
        Opcode.FLOAT_SUB: operator.sub,
        Opcode.FLOAT_MUL: operator.mul,
        Opcode.FLOAT_DIVIDE: operator.truediv,
    }[opcode](x, y)
    require(result.eq(result))  # which NaN comes out is Python's to say
    return result


def _rounded(f: Procedure, x: Register, dtype: DType, require: _Require) -> Register:
    tiny, huge = (_real(f, limit) for limit in rounding_limits(dtype))
    require(((abs(x) > tiny) & (abs(x) < huge)) | x.eq(0) | abs(x).eq(_real(f, math.inf)))
    (number,) = variables("number", [FLOAT64])
    (rounded,) = evaluate(f, [unpack(pack(number, dtype), dtype).convert(FLOAT64)], {number: x})
    return rounded.bitcast(INT64)


def _encoded(f: Procedure, x: Register, dtype: DType, require: _Require) -> Register:
    """As `core.scalars.encode`."""
    if dtype.is_integer:
        require((x > _real(f, dtype.min - 1)) & (x < _real(f, dtype.max + 1)))
        stored = x.convert(dtype)
    else:
        require(x.eq(x) | (x.bitcast(INT64) & MOST).eq(encode(math.nan, FLOAT64)))
        (number,) = variables("number", [FLOAT64])
        (stored,) = evaluate(f, [pack(number, dtype)], {number: x})
    return (stored if dtype is BOOL else stored.bitcast(UNSIGNED[dtype.size])).convert(INT64)


@subroutine(POINTER, POINTER, POINTER, gives=POINTER)
def fill(f: Procedure, formula: Register, inputs: Register, target: Register) -> None:
    """Write the words at `target`, or to new bytes if that is null. Give those, or else null."""
    input_count, step_count = cpython.bytes_of(formula).words(2)
    nbytes = (input_count + step_count) * 8
    with f.when(nbytes <= _STACK_BYTES):
        f.give(_fill_in(f, formula, inputs, target, f.stack(_STACK_BYTES)))
    owner = cpython.new_bytes(f.value(0, POINTER), nbytes)
    f.give_if(owner.eq(0), 0)
    answer = _fill_in(f, formula, inputs, target, cpython.bytes_of(owner))
    cpython.drop(owner)
    f.give(answer)


@subroutine(POINTER, POINTER, POINTER, POINTER, gives=POINTER)
def _fill_in(
    f: Procedure, formula: Register, inputs: Register, target: Register, registers: Register
) -> None:
    """`fill`, given room for the registers."""
    head = cpython.bytes_of(formula)
    input_count, step_count, patch_count, word_count = head.words(len(HEAD))
    steps = head + 8 * len(HEAD)
    patches = steps + step_count * 24
    f.copy_words(registers, inputs, input_count)
    with standard_floats(f):
        passed = _steps(f, steps, step_count, registers, registers + input_count * 8)
    f.give_if(passed.eq(0), 0)
    answer, words = f.variable(target), f.variable(target)
    with f.when(target.eq(0)):
        answer.value = cpython.new_bytes(f.value(0, POINTER), word_count * 8)
        f.give_if(answer.value.eq(0), 0)
        words.value = cpython.bytes_of(answer.value)
    f.copy_words(words.value, patches + patch_count * 16, word_count)
    with f.range(0, patch_count) as number:
        place, register = (patches + number * 16).words(2)
        (words.value + place * 8).store((registers + register * 8).load())
    f.give(answer.value)


@cpython.fastcall
def filled(f: Procedure, _self: Register, arguments: Register, _count: Register) -> None:
    """`filled(formula, inputs)` goes from bytes to bytes or None."""
    formula, inputs = arguments.words(2, POINTER)
    words = fill(f, formula, cpython.bytes_of(inputs), f.value(0, POINTER))
    f.give_if(words.ne(0) | cpython.has_raised(f), words)
    f.give(cpython.hold(f.symbol("none")))
