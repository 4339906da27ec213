"""Typed LLVM values, whose operators append instructions to their function."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from lanewise.core.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, DType

POINTER = DType("pointer", "u", 8)

_FLOAT_TYPES = {2: "half", 4: "float", 8: "double"}
_FLOAT_TESTS = {"eq": "oeq", "ne": "une", "lt": "olt", "le": "ole"}


def type_name(dtype: DType, lanes: int = 1) -> str:
    if dtype is POINTER or dtype is BOOL:
        name = "ptr" if dtype is POINTER else "i1"
    else:
        name = _FLOAT_TYPES[dtype.size] if dtype.is_float else f"i{dtype.bits}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


class Instruction(NamedTuple):
    """It keeps its operands apart from its text, so that it can be read and emitted again."""

    op: str
    #: Its text, with a field for each operand, and `type` for its result's.
    form: str
    operands: tuple[Register, ...] = ()
    result: Register | None = None
    #: A callee, or the labels that it names.
    detail: Any = None

    def __str__(self) -> str:
        if self.result is None:
            return self.form.format(*self.operands)
        return f"{self.result.name} = {self.form.format(*self.operands, type=self.result.type)}"


#: It starts the name of a function that has no effect, so that an unused call can be dropped.
PURE = "c_"


class Code:
    """A list of instructions. `builder.Procedure` adds loops and branches to it."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self._declarations = declarations  # the module's
        self._frame: list[object] = []
        self._prologue: list[object] = []
        self._lines: list[object] = []
        self._names = 0

    def emit(self, text: str) -> None:
        """An instruction that nothing reads again."""
        self._lines.append(text)

    def add(self, line: object) -> None:
        self._lines.append(line)

    def compute(
        self, op: str, dtype: DType, lanes: int, form: str, *operands: Register, detail: Any = None
    ) -> Register:
        result = self.register(dtype, lanes)
        self._lines.append(Instruction(op, form, operands, result, detail))
        return result

    def register(self, dtype: DType, lanes: int = 1) -> Register:
        return Register(self, dtype, lanes, self._fresh("%v"))

    def _fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    @contextmanager
    def prologue(self) -> Iterator[None]:
        """What is emitted inside runs once, on entry."""
        lines, self._lines = self._lines, self._prologue
        yield
        self._lines = lines

    def value(self, bits: Number, dtype: DType = INT64) -> Register:
        """A constant with these bits, unless `bits` is a value already."""
        if isinstance(bits, Register):
            return bits
        name = str(bits % (2 if dtype is BOOL else 1 << dtype.bits))
        if dtype is POINTER:
            name = f"inttoptr (i64 {name} to ptr)" if bits else "null"
        elif dtype.is_float:
            name = f"bitcast (i{dtype.bits} {name} to {type_name(dtype)})"
        return Register(self, dtype, 1, name)

    def int32(self, number: int) -> Register:
        return self.value(number, INT32)

    def vector(self, numbers: Sequence[int], dtype: DType = INT64) -> Register:
        items = [self.value(number, dtype) for number in numbers]
        return Register(self, dtype, len(items), f"<{listed(items)}>") if items[1:] else items[0]

    def stack(self, nbytes: Number) -> Register:
        """Uninitialised memory that lasts until the function returns."""
        form = "alloca i8, {0}, align 64"
        if isinstance(nbytes, Register):
            return self.compute("alloca", POINTER, 1, form, nbytes)
        return self.allocated(form, self.value(nbytes))

    def allocated(self, form: str, *operands: Register) -> Register:
        """LLVM keeps in registers only what is allocated before the first branch."""
        with self.prologue():
            place = self.compute("alloca", POINTER, 1, form, *operands)
        self._frame.append(self._prologue.pop())
        return place

    def symbol(self, name: str) -> Register:
        """The address of a function of this module, or of imported data."""
        self._declarations[name] = f"@{name} = external global i8"
        return Register(self, POINTER, 1, f"@{name}")

    def constant(self, name: str, data: bytes) -> Register:
        """The address of a table."""
        text = "".join(f"\\{byte:02x}" for byte in data)
        self._declarations[name] = f'@{name} = private constant [{len(data)} x i8] c"{text}"'
        return Register(self, POINTER, 1, f"@{name}")

    def call(
        self, callee: str | Register, result: DType, *args: Number, lanes: int = 1
    ) -> Register:
        values = [self.value(arg) for arg in args]
        target = self._declared(callee, type_name(result, lanes), values)
        form = f"call {{type}} {target}({', '.join(f'{{{at}}}' for at in range(len(args)))})"
        return self.compute("call", result, lanes, form, *values, detail=callee)

    def call_void(self, callee: str, *args: Number) -> None:
        self.emit(self._call(callee, "void", args))

    def _call(self, callee: str | Register, result: str, args: Sequence[Number]) -> str:
        values = [self.value(arg) for arg in args]
        return f"call {result} {self._declared(callee, result, values)}({listed(values)})"

    def _declared(self, callee: str | Register, result: str, values: Sequence[Register]) -> str:
        if isinstance(callee, Register):
            return callee.name
        types = ", ".join(value.type for value in values)
        facts = " memory(none) nounwind willreturn" if callee.startswith(PURE) else ""
        self._declarations[callee] = f"declare {result} @{callee}({types}){facts}"
        return f"@{callee}"


def listed(values: Sequence[Register]) -> str:
    return ", ".join(map(str, values))


def _instruction(integer: str, real: str = "") -> Callable[[Register, Number], Register]:
    return lambda left, right: left._binary(integer, right, real)


def _test(name: str) -> Callable[[Register, Number], Register]:
    return lambda left, right: left._compare(name, right)


class Register:
    """A scalar, or a vector of `lanes`. A scalar that meets a vector is spread over its lanes."""

    __slots__ = ("code", "dtype", "lanes", "name")

    def __init__(self, code: Code, dtype: DType, lanes: int, name: str) -> None:
        self.code, self.dtype, self.lanes, self.name = code, dtype, lanes, name

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        """Its type, in the name of an intrinsic."""
        kind = "f" if self.dtype.is_float else "i"
        vector = f"v{self.lanes}" if self.lanes > 1 else ""
        return f"{vector}p0" if self.dtype is POINTER else f"{vector}{kind}{self.dtype.bits}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth value; use Procedure.when")

    def _like(self, op: str, form: str, *others: Register, dtype: DType | None = None) -> Register:
        """`form` follows the op, and its first operand is this."""
        return self.code.compute(op, dtype or self.dtype, self.lanes, f"{op} {form}", self, *others)

    def _paired(self, other: Number) -> tuple[Register, Register]:
        right = self.code.value(other, self.dtype)
        lanes = max(self.lanes, right.lanes)
        return self.spread(lanes), right.spread(lanes)

    def _binary(self, integer: str, other: Number, real: str = "") -> Register:
        left, right = self._paired(other)
        return left._like(real if self.dtype.is_float else integer, "{0}, {1.name}", right)

    def _compare(self, test: str, other: Number) -> Register:
        left, right = self._paired(other)
        sign = "" if test in ("eq", "ne") else "s" if self.dtype.kind == "i" else "u"
        how = f"fcmp {_FLOAT_TESTS[test]}" if self.dtype.is_float else f"icmp {sign}{test}"
        return left._like(how, "{0}, {1.name}", right, dtype=BOOL)

    def __add__(self, other: Number) -> Register:
        if isinstance(other, int) and other == 0:
            return self
        if self.dtype is POINTER:
            return self._like("getelementptr", "i8, {0}, {1}", self.code.value(other))
        return self._binary("add", other, "fadd")

    def __mul__(self, other: Number) -> Register:
        if isinstance(other, int) and other in (0, 1):
            return self if other else self.code.value(0, self.dtype)
        return self._binary("mul", other, "fmul")

    __radd__, __rmul__ = __add__, __mul__
    __sub__ = _instruction("sub", "fsub")
    __floordiv__ = _instruction("udiv")  # of integers that are not negative
    __mod__ = _instruction("urem")
    __and__ = _instruction("and")
    __or__ = _instruction("or")
    __xor__ = _instruction("xor")
    __lshift__ = _instruction("shl")
    __lt__ = _test("lt")
    __le__ = _test("le")
    eq = _test("eq")
    ne = _test("ne")

    def __truediv__(self, other: Number) -> Register:
        if self.dtype.is_float or self.dtype.size == 8:
            return self._binary("sdiv" if self.dtype.kind == "i" else "udiv", other, "fdiv")
        # Vectors have no integer division, and in a type this much wider the quotient cuts alike.
        real = FLOAT64 if self.dtype.size == 4 else FLOAT32
        left, right = self._paired(other)
        return (left.convert(real) / right.convert(real)).convert(self.dtype)

    def __rshift__(self, other: Number) -> Register:
        return self._binary("ashr" if self.dtype.kind == "i" else "lshr", other)

    def __gt__(self, other: Number) -> Register:
        return self.code.value(other, self.dtype)._compare("lt", self)

    def __ge__(self, other: Number) -> Register:
        return self.code.value(other, self.dtype)._compare("le", self)

    def __neg__(self) -> Register:
        if self.dtype.is_float:
            return self._like("fneg", "{0}")
        return self.code.value(0, self.dtype) - self

    def __invert__(self) -> Register:
        return self ^ -1

    def __abs__(self) -> Register:
        return self.intrinsic("fabs")

    def sqrt(self) -> Register:
        return self.intrinsic("sqrt")

    def fma(self, factor: Register, addend: Register) -> Register:
        return self.intrinsic("fma", factor, addend)

    def frozen(self) -> Register:
        """The same value. If LLVM holds it to be undefined, it becomes some fixed one."""
        return self._like("freeze", "{0}")

    def intrinsic(self, name: str, *others: Register) -> Register:
        lanes = max(each.lanes for each in (self, *others))
        args = [each.spread(lanes) for each in (self, *others)]
        return self.code.call(f"llvm.{name}.{args[0].suffix}", self.dtype, *args, lanes=lanes)

    def min(self, other: Number) -> Register:
        return (self < other).select(self, other)

    def max(self, other: Number) -> Register:
        return (self > other).select(self, other)

    def select(self, if_true: Register, if_false: Number) -> Register:
        lanes = max(self.lanes, if_true.lanes)
        yes, no = if_true.spread(lanes)._paired(if_false)
        return self.code.compute(
            "select", yes.dtype, yes.lanes, "select {0}, {1}, {2}", self, yes, no
        )

    def convert(self, dtype: DType) -> Register:
        source = self.dtype
        signed = source.kind == "i"
        if type_name(source) == type_name(dtype):
            return Register(self.code, dtype, self.lanes, self.name)
        if POINTER in (source, dtype):
            how = "ptrtoint" if source is POINTER else "inttoptr"
        elif source.is_float and dtype.is_float:
            how = "fpext" if dtype.size > source.size else "fptrunc"
        elif source.is_float:
            how = "fptosi" if dtype.kind == "i" else "fptoui"
        elif dtype.is_float:
            how = "sitofp" if signed else "uitofp"
        else:
            how = "trunc" if dtype.size < source.size else "sext" if signed else "zext"
        return self._like(how, "{0} to {type}", dtype=dtype)

    def bitcast(self, dtype: DType) -> Register:
        """The same bytes, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.size // dtype.size
        return self.code.compute("bitcast", dtype, lanes, "bitcast {0} to {type}", self)

    def spread(self, lanes: int) -> Register:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, (self.lanes, lanes)
        if not self.name.startswith("%"):
            return Register(self.code, self.dtype, lanes, f"splat ({self})")
        form = "insertelement {type} poison, {0}, i32 0"
        return self.code.compute("insertelement", self.dtype, 2, form, self).shuffle([0] * lanes)

    def lane(self, number: int) -> Register:
        if self.lanes == 1:
            return self
        form = f"extractelement {{0}}, i32 {number}"
        return self.code.compute("extractelement", self.dtype, 1, form, self)

    def shuffle(self, lanes: Sequence[int | None], second: Register | None = None) -> Register:
        """The chosen lanes, counting on into `second`. None is a lane that does not matter."""
        if list(lanes) == list(range(self.lanes)):
            return self
        if self.lanes == 1:
            return joined([self if number == 0 or second is None else second for number in lanes])
        if len(lanes) == 1 and second is None:
            return self.lane(lanes[0] or 0)
        mask = ", ".join(f"i32 {'poison' if number is None else number}" for number in lanes)
        other = Register(self.code, self.dtype, self.lanes, "poison") if second is None else second
        form = f"shufflevector {{0}}, {{1}}, <{len(lanes)} x i32> <{mask}>"
        return self.code.compute("shufflevector", self.dtype, len(lanes), form, self, other)

    def any(self) -> Register:
        if self.lanes == 1:
            return self
        return self.code.call(f"llvm.vector.reduce.or.v{self.lanes}i1", BOOL, self)

    def as_bits(self) -> Register:
        """A mask's lanes as the low bits of an int64."""
        packed = self.code.compute("bitcast", INT64, 1, f"bitcast {{0}} to i{self.lanes}", self)
        if self.lanes == 64:
            return packed
        return self.code.compute("zext", INT64, 1, f"zext i{self.lanes} {{0.name}} to i64", packed)

    def load(self, dtype: DType = INT64, lanes: int = 1) -> Register:
        """Any byte but zero is a true bool."""
        if dtype is BOOL:
            return self.load(UINT8, lanes).ne(0)
        return self.code.compute("load", dtype, lanes, "load {type}, {0}, align 1", self)

    def words(self, count: int, dtype: DType = INT64) -> list[Register]:
        """The first `count` words at this address."""
        return [(self + 8 * number).load(dtype) for number in range(count)]

    def store(self, value: Number) -> None:
        value = self.code.value(value)
        stored = value.convert(UINT8) if value.dtype is BOOL else value
        self.code.add(Instruction("store", "store {1}, {0}, align 1", (self, stored)))

    def load_where(self, mask: Register, others: Register) -> Register:
        """It touches no memory in the lanes where `mask` is false, which get `others`."""
        name, given = f"llvm.masked.load.{others.suffix}.p0", (self.code.int32(1), mask, others)
        return self.code.call(name, others.dtype, self, *given, lanes=others.lanes)

    def store_where(self, mask: Register, value: Register) -> None:
        name = f"llvm.masked.store.{value.suffix}.p0"
        self.code.call_void(name, value, self, self.code.int32(1), mask)

    def stream(self, value: Register, alignment: int) -> None:
        """Store around the caches."""
        self.code.emit(f"store {value}, {self}, align {alignment}, !nontemporal !{{i32 1}}")

    def prefetch(self) -> None:
        """Never faults, wherever it points."""
        self.code.call_void("llvm.prefetch.p0", self, *map(self.code.int32, (0, 3, 1)))


Number = Register | int


def joined(parts: Sequence[Register]) -> Register:
    """Scalars, or a power of two of equal vectors, end to end."""
    first = parts[0]
    if len(parts) == 1:
        return first
    if first.lanes > 1:
        low, high = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
        return low.shuffle(range(2 * low.lanes), high)
    vector = Register(first.code, first.dtype, len(parts), "poison")
    for number, part in enumerate(parts):
        vector = vector._like("insertelement", f"{{0}}, {{1}}, i32 {number}", part)
    return vector
