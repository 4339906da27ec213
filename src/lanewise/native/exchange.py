"""Reads a framework's tensor through DLPack's table of C functions."""

from __future__ import annotations

from lanewise.core.dtypes import INT32, INT64, UINT8
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.values import POINTER, Register
from lanewise.native import cpython
from lanewise.native.cpython import drop, fields, hold, item, length_of
from lanewise.native.records import Exchange

DLTENSOR_BYTES = 48
_CPU = 1


class TensorFields:
    def __init__(self, block: Register) -> None:
        self.data = block.load()
        self.start = self.data + (block + 40).load()
        self.is_on_cpu = (block + 8).load(INT32).eq(_CPU)
        self.rank = (block + 16).load(INT32).convert(INT64)
        self.dtype = (block + 20).load(INT32).convert(INT64)
        self.itemsize = (block + 21).load(UINT8).convert(INT64) >> 3
        self.shape, self.steps = (block + 24).load(POINTER), (block + 32).load(POINTER)


@subroutine(POINTER, POINTER, INT64, gives=INT64)
def answers(f: Procedure, questions: Register, arguments: Register, count: Register) -> None:
    """Give 1 if each question gives its object. It may raise."""
    with f.range(0, length_of(questions)) as number:
        question = item(questions, number)
        answer = cpython.call_with(f, item(question, 0), arguments, count)
        drop(answer)
        f.give_if(answer.ne(item(question, 1)), 0)
    f.give(1)


@subroutine(POINTER, POINTER, POINTER, gives=INT64)
def is_plain(f: Procedure, record: Register, value: Register, block: Register) -> None:
    """Give 1 if the DLTensor that it writes at `block` says all that there is to say: the tensor
    is in the CPU's memory, and within its storage. It may raise."""
    exchange = fields(record, Exchange)
    f.give_if(answers(f, exchange.flags, cpython.on_stack(f, [value]), 1).eq(0), 0)
    reader = cpython.bytes_of(exchange.reader).load(POINTER)
    f.give_if(f.call(reader, INT32, value, block).ne(0), 0)
    tensor = TensorFields(block)
    f.give_if(~tensor.is_on_cpu | tensor.data.eq(0) | ((tensor.rank > 0) & tensor.steps.eq(0)), 0)

    held = f.variable(hold(value))
    with f.steps(0, length_of(exchange.capacity)) as number:
        found = cpython.call(f, item(exchange.capacity, number), held.value)
        drop(held.value)
        f.give_if(found.eq(0), 0)
        held.value = found
    capacity = _taken(f, held.value)
    offset = _taken(f, cpython.call(f, exchange.offset, value))
    unit = exchange.offset_is_in_bytes.eq(f.symbol("true")).select(f.value(1), tensor.itemsize)
    reach = f.variable(1)
    with f.range(0, tensor.rank) as axis:
        extent, step = (tensor.shape + axis * 8).load(), (tensor.steps + axis * 8).load()
        reach.value += ((extent - 1) * step).max(0)
    f.give((offset * unit + reach.value * tensor.itemsize <= capacity).convert(INT64))


def _taken(f: Procedure, number: Register) -> Register:
    """The value of a new reference to a size. The function gives 0 if there is none."""
    f.give_if(number.eq(0), 0)
    value = f.call("PyLong_AsLongLong", INT64, number)
    drop(number)
    f.give_if(value < 0, 0)
    return value
