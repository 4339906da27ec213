"""Reads a call's arguments, and makes the one key that every cache of calls uses.

Note [Signatures]
A call is read into six lists.

    structure   types, dtypes, ranks, flags, and how each array overlaps `out`
    sizes       each array's extents and then its strides, and each int, in the order of the call
    numbers     each float, and both parts of each complex number
    addresses   each array's first element
    objects     any other argument, such as a string, and whatever else a library says of an array
    copies      each Python list as a tuple, which no other thread can change under the reader

The *family* key is the structure and the objects: calls that share it may share a template. The
*exact* key adds the sizes: calls that share it share a filled-in one. Numbers and addresses are
in no key. A NumPy scalar is read as a read-only 0-d array.

For `call(None, x, 0.5, "mean", 1)`, where `x` is a dense float32 array of shape (2, 3):

    structure   5 arguments; None; a writable float32 array of rank 2; a float; a str; an int
    sizes       2, 3, 12, 4, 1
    numbers     0.5
    objects     "mean"

With 0.25 for 0.5 the exact key is the same. With a shape of (7, 3) only the family key is.
"""

from __future__ import annotations

import numpy as np

from lanewise.core.dtypes import FLOAT64, INT32, INT64
from lanewise.core.spec import Overlap
from lanewise.jit.builder import Procedure, subroutine
from lanewise.jit.values import POINTER, Number, Register
from lanewise.native import cpython
from lanewise.native.cpython import drop, hold, is_exactly
from lanewise.native.exchange import DLTENSOR_BYTES, TensorFields, answers, is_plain
from lanewise.native.records import Exchange

READ, KEYLESS, FULL = range(3)  # how reading ends; a Python error is KEYLESS

_LISTS = ("structure", "sizes", "numbers", "addresses", "objects", "copies")
_OWNED = _LISTS[-2:]  # the lists of references
_FIELDS = ("capacity", "owner", "has_scalar", *_LISTS, *(f"{x}_end" for x in _LISTS))
_STACK_WORDS = 128  # in each list; a longer call is read again, into the heap
_DEEPEST, _LONGEST_LIST = 4, 64
# An argument's structure opens with one of these, or else with an address, which is even.
_ARRAY, _INT, _FLOAT, _COMPLEX, _TUPLE, _LIST = range(1, 12, 2)


class Signature:
    """The memory that holds one call's lists. See Note [Signatures]."""

    def __init__(self, f: Procedure, block: Register) -> None:
        self._f, self.block = f, block

    @classmethod
    def read(cls, f: Procedure, arguments: Register, count: Register) -> tuple[Signature, Register]:
        """With whether the call has a key. It must be released either way."""
        signature = cls(f, f.stack(8 * (len(_FIELDS) + len(_LISTS) * _STACK_WORDS)))
        return signature, _read(f, signature.block, arguments, count).eq(READ)

    def place(self, field: str) -> Register:
        return self.block + 8 * _FIELDS.index(field)

    def pointer(self, field: str) -> Register:
        return self.place(field).load(POINTER)

    def length(self, name: str) -> Register:
        return (self.place(f"{name}_end").load() - self.place(name).load()) >> 3

    def key(self, exact: bool) -> Register:
        """A new reference, or null."""
        return _key(self._f, self.block, int(exact))

    def has_key(self, key: Register, exact: bool) -> Register:
        """Whether the bytes `key` are this call's exact key, or else that of a call of its family.

        It makes and hashes no key of its own.
        """
        f = self._f
        structure, sizes = self.length("structure"), self.length("sizes")
        differences = f.variable(
            (cpython.length_of(key) ^ (structure + sizes) * 8) | self.length("objects")
        )
        words = cpython.bytes_of(key)
        parts = (
            {"structure": words, "sizes": words + structure * 8} if exact else {"structure": words}
        )
        for name, start in parts.items():
            own = self.pointer(name)
            with f.when(differences.value.eq(0)), f.range(0, self.length(name)) as at:
                differences.value |= (own + at * 8).load() ^ (start + at * 8).load()
        return differences.value.eq(0)

    def own_nothing(self) -> None:
        for name in _OWNED:
            self.place(f"{name}_end").store(self.pointer(name))

    def release(self) -> None:
        f = self._f
        for name in _OWNED:
            with f.range(0, self.length(name)) as number:
                drop((self.pointer(name) + number * 8).load(POINTER))
        with f.when(self.pointer("owner").ne(0)):
            drop(self.pointer("owner"))


@subroutine(POINTER, POINTER, INT64, gives=INT64)
def _read(f: Procedure, block: Register, arguments: Register, count: Register) -> None:
    """Read with ever more room, until there is enough."""
    signature, capacity = Signature(f, block), f.variable(_STACK_WORDS)
    room = f.variable(block + 8 * len(_FIELDS))
    signature.place("owner").store(0)
    with f.loop():
        signature.place("capacity").store(capacity.value)
        signature.place("has_scalar").store(0)
        for number, name in enumerate(_LISTS):
            signature.place(name).store(room.value + capacity.value * (8 * number))
        signature.own_nothing()
        outcome = _read_once(f, block, arguments, count)
        f.give_if(outcome.ne(FULL), outcome)
        signature.release()
        capacity.value *= 8
        owner = cpython.new_bytes(f.value(0, POINTER), capacity.value * (8 * len(_LISTS)))
        signature.place("owner").store(owner)
        signature.own_nothing()
        f.give_if(owner.eq(0), KEYLESS)
        room.value = cpython.bytes_of(owner)


@subroutine(POINTER, POINTER, INT64, gives=INT64)
def _read_once(f: Procedure, *_call: Register) -> None:
    _Reader(f).emit()


class _Reader:
    """Emits a function of `(block, arguments, count)`. The first of the arguments is `out`."""

    def __init__(self, f: Procedure) -> None:
        self.f = f
        self.signature = Signature(f, f.arguments[0])
        self.ends = {name: f.variable(self.signature.pointer(name)) for name in _LISTS[:-2]}
        self.room = f.variable(self.signature.place("capacity").load())
        # The items still to read at this depth, and those of the containers around them.
        self.next, self.left = f.variable(f.arguments[1]), f.variable(f.arguments[2])
        self.depth, self.outer = f.variable(0), f.stack(16 * _DEEPEST)
        self.has_out = f.variable(0)
        self.tensor, self.settled = f.stack(DLTENSOR_BYTES), f.variable(0, POINTER)
        self.out = {name: f.variable(0) for name in ("block", "start", "low", "high")}

    def emit(self) -> None:
        f = self.f
        self.reserve(1)
        self.put("structure", self.left.value)
        with f.loop() as go_on_if:
            with f.loop() as leave_container_if:
                leave_container_if(self.left.value.eq(0) & (self.depth.value > 0))
                self.depth.value -= 1
                saved = self.outer + self.depth.value * 16
                self.next.value, self.left.value = saved.load(POINTER), (saved + 8).load()
            go_on_if(self.left.value > 0)
            value = self.next.value.load(POINTER)
            self.next.value += 8
            self.left.value -= 1
            self.reserve(3)
            self.argument(value)
        for name, end in self.ends.items():
            self.signature.place(f"{name}_end").store(end.value)
        f.give(READ)

    def reserve(self, words: Number) -> None:
        """One count serves all the lists, so the structure has room for the sizes after it."""
        self.room.value -= words
        self.f.give_if(self.room.value < 0, FULL)

    def put(self, name: str, *words: Number) -> None:
        for word in words:
            self.ends[name].value.store(word)
            self.ends[name].value += 8

    def argument(self, value: Register) -> None:
        f = self.f
        with f.cases() as case:
            with case(is_exactly(value, np.ndarray)):
                self.ndarray(value)
            with case(value.eq(f.symbol("none")) | is_exactly(value, bool)):
                self.put("structure", value)
            with case(is_exactly(value, int)):
                self.integer(value)
            with case(is_exactly(value, float)):
                self.put("structure", _FLOAT)
                self.put("numbers", f.call("PyFloat_AsDouble", FLOAT64, value))
            with case(is_exactly(value, complex)):
                self.put("structure", _COMPLEX)
                for part in "Real", "Imag":
                    self.put("numbers", f.call(f"PyComplex_{part}AsDouble", FLOAT64, value))
            with case(is_exactly(value, tuple)):
                self.container(_TUPLE, cpython.items_of(value), cpython.length_of(value))
            with case(is_exactly(value, list)):
                f.give_if(cpython.length_of(value) > _LONGEST_LIST, KEYLESS)
                copy = f.call("PyList_AsTuple", POINTER, value)
                f.give_if(copy.eq(0), KEYLESS)
                self.keep(copy, "copies")
                self.container(_LIST, cpython.items_of(copy), cpython.length_of(copy))
            dtype = cpython.look_up(f.symbol("scalar_dtypes"), cpython.type_of(value))
            with case(dtype.ne(0)):
                self.scalar(value, dtype)
            self.put("structure", cpython.type_of(value))
            with case(self.is_exchanged(value)):
                self.exchanged()
            describe = cpython.look_up(f.symbol("describers"), cpython.type_of(value))
            with case(describe.ne(0)):
                self.described(value, describe)
            self.keep(hold(value))

    def integer(self, value: Register) -> None:
        f, overflow = self.f, self.f.stack(4)
        number = f.call("PyLong_AsLongLongAndOverflow", INT64, value, overflow)
        with f.when(overflow.load(INT32).eq(0)) as otherwise:
            self.put("structure", _INT)
            self.put("sizes", number)
            otherwise()
            self.put("structure", cpython.type_of(value))
            self.keep(hold(value))

    def container(self, tag: int, items: Register, length: Register) -> None:
        self.f.give_if(self.depth.value.eq(_DEEPEST), KEYLESS)
        self.put("structure", (length << 8) + tag)
        saved = self.outer + self.depth.value * 16
        saved.store(self.next.value)
        (saved + 8).store(self.left.value)
        self.depth.value += 1
        self.next.value, self.left.value = items, length

    def keep(self, value: Register, name: str = "objects") -> Register:
        """Add a new reference to a list, and give its place."""
        end = self.signature.pointer(f"{name}_end")
        end.store(value)
        self.signature.place(f"{name}_end").store(end + 8)
        return end

    def ndarray(self, value: Register) -> None:
        array = cpython.ArrayFields(value)
        self.reserve(2 * array.rank + 1)
        self.put("structure", (array.rank << 16 | array.writable) + _ARRAY)
        self.put("structure", cpython.code_of(array.dtype))
        sizes = self.ends["sizes"].value
        with self.f.range(0, array.rank) as axis:
            for half, word in enumerate(array.axis(axis)):
                (sizes + (array.rank * half + axis) * 8).store(word)
        self.ends["sizes"].value += array.rank * 16
        self.memory(array.data, self.f.symbol("none"), array.itemsize, sizes, array.rank)

    def scalar(self, value: Register, dtype: Register) -> None:
        self.reserve(1)
        self.signature.place("has_scalar").store(1)
        self.put("structure", _ARRAY, cpython.code_of(dtype))
        self.put("addresses", cpython.scalar_data_of(value))
        with self.f.when(self.has_out.value.ne(0)):
            self.put("structure", Overlap.NONE)

    def is_exchanged(self, value: Register) -> Register:
        f, is_read = self.f, self.f.variable(0)
        record = cpython.look_up(f.symbol("exchanges"), cpython.type_of(value))
        with f.when(record.ne(0) & self.depth.value.eq(0)):
            settings = cpython.fields(record, Exchange).settings
            with f.when(self.settled.value.ne(settings)):
                are_usual = answers(f, settings, f.value(0, POINTER), 0).ne(0)
                with f.when(are_usual):
                    self.settled.value = settings
            with f.when(self.settled.value.eq(settings)):
                is_read.value = is_plain(f, record, value, self.tensor)
            with f.when(is_read.value.eq(0)):
                f.give_if(~cpython.recovers(f), KEYLESS)
        return is_read.value.ne(0)

    def exchanged(self) -> None:
        tensor = TensorFields(self.tensor)
        self.reserve(2 * tensor.rank + 2)
        self.put("structure", -tensor.rank - 1, tensor.dtype)
        sizes = self.ends["sizes"].value
        with self.f.range(0, tensor.rank) as axis:
            (sizes + axis * 8).store((tensor.shape + axis * 8).load())
            stride = (tensor.steps + axis * 8).load() * tensor.itemsize
            (sizes + (tensor.rank + axis) * 8).store(stride)
        self.ends["sizes"].value += tensor.rank * 16
        self.memory(tensor.start, self.f.symbol("none"), tensor.itemsize, sizes, tensor.rank)

    def described(self, value: Register, describe: Register) -> None:
        """`describe` gives a `arrays.adapters.Description`, or None for a call with no key."""
        f = self.f
        f.give_if(self.depth.value > 0, KEYLESS)  # only a whole argument is an array
        description = f.call("PyObject_CallOneArg", POINTER, describe, value)
        f.give_if(description.eq(0), KEYLESS)
        kept = self.keep(description)
        f.give_if(~is_exactly(description, tuple), KEYLESS)
        kind, shape, strides, *numbers, block = cpython.items_of(description).words(7, POINTER)
        unit, itemsize, address = (
            f.call("PyLong_AsUnsignedLongLongMask", INT64, number) for number in numbers
        )
        rank, steps = cpython.length_of(shape), cpython.length_of(strides)
        self.reserve(rank + steps + 1)
        self.put("structure", rank << 32 | steps)
        sizes = self.ends["sizes"].value
        for sequence, length, scale in (shape, rank, f.value(1)), (strides, steps, unit):
            with f.range(0, length) as axis:
                number = cpython.item(sequence, axis)
                self.put("sizes", f.call("PyLong_AsLongLong", INT64, number) * scale)
        self.memory(address, block, itemsize, sizes, steps)
        kept.store(hold(kind))
        drop(description)
        f.give_if(cpython.has_raised(f), KEYLESS)

    def memory(
        self, start: Register, block: Register, itemsize: Register, sizes: Register, rank: Register
    ) -> None:
        """Note the array's address, and how it overlaps `out`, as `core.spec.overlap` has it."""
        f = self.f
        self.put("addresses", start)
        is_out = (self.left.value + 1).eq(f.arguments[2]) & self.depth.value.eq(0)
        with f.when(is_out | self.has_out.value.ne(0)):
            low, high = self.span(start, itemsize, sizes, rank)
            own = {"block": block.convert(INT64), "start": start, "low": low, "high": high}
            with f.when(is_out) as otherwise:
                self.has_out.value = 1
                for name, word in own.items():
                    self.out[name].value = word
                otherwise()
                out = {name: variable.value for name, variable in self.out.items()}
                meet = (low < out["high"]) & (out["low"] < high)
                relation = meet.select(f.value(Overlap.OTHER), Overlap.NONE)
                relation = start.eq(out["start"]).select(f.value(Overlap.SAME_START), relation)
                self.put("structure", own["block"].eq(out["block"]).select(relation, Overlap.NONE))

    def span(
        self, start: Register, itemsize: Register, sizes: Register, rank: Register
    ) -> tuple[Register, Register]:
        f = self.f
        low, high = f.variable(start), f.variable(start + itemsize)
        least = f.variable(1)
        with f.range(0, rank) as axis:
            extent, stride = (sizes + axis * 8).load(), (sizes + (rank + axis) * 8).load()
            low.value += ((extent - 1) * stride).min(0)
            high.value += ((extent - 1) * stride).max(0)
            least.value = least.value.min(extent)
        is_empty = least.value.eq(0)
        return is_empty.select(start, low.value), is_empty.select(start, high.value)


@subroutine(POINTER, INT64, gives=POINTER)
def _key(f: Procedure, block: Register, exact: Register) -> None:
    """Give bytes, or a tuple that has the objects too."""
    signature = Signature(f, block)
    sizes = signature.length("sizes") * exact
    f.copy_words(signature.pointer("structure_end"), signature.pointer("sizes"), sizes)
    length = (signature.length("structure") + sizes) * 8
    words = cpython.new_bytes(signature.pointer("structure"), length)
    objects = signature.pointer("objects")
    count = signature.length("objects")
    f.give_if(words.eq(0) | count.eq(0), words)
    signature.pointer("objects_end").store(words)
    key = cpython.objects(f, objects, count + 1)
    drop(words)
    f.give(key)


@cpython.fastcall
def keys(f: Procedure, _self: Register, arguments: Register, count: Register) -> None:
    """`keys(out, *args)` gives (the exact key, the family key, the sizes), or None."""
    signature, has_key = Signature.read(f, arguments, count)
    answer = f.variable(0, POINTER)
    with f.when(has_key):
        exact, family = signature.key(exact=True), signature.key(exact=False)
        sizes = cpython.new_bytes(signature.pointer("sizes"), signature.length("sizes") * 8)
        with f.when(exact.ne(0) & family.ne(0) & sizes.ne(0)):
            answer.value = cpython.new_tuple(f, exact, family, sizes)
        for each in exact, family, sizes:
            drop(each)
    signature.release()
    f.give_if(answer.value.ne(0) | ~cpython.recovers(f), answer.value)
    f.give(hold(f.symbol("none")))
