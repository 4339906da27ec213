"""What a loop's variables hold as it is compiled.

A value is a tree of tuples. Its *leaves* are registers and hints, and all else is its *signature*.
Values with one signature can meet at a join, whatever their leaves.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from enum import Enum, auto
from types import UnionType
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from lanewise.acceleration.flow import Flow
from lanewise.acceleration.instructions import Place
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.core.dtypes import BOOL, COMPLEX128, FLOAT64, INT64, DType, complex_for
from lanewise.jit.values import POINTER, Code, Register
from lanewise.jit.values import Number as Operand

Tree = TypeVar("Tree")

#: The types that hold Python's numbers, as well as NumPy's.
PYTHONS = {BOOL: bool, INT64: int, FLOAT64: float, COMPLEX128: complex}

_FOLDED: dict[str, Callable[[int, int], int]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "xor", "eq", "ne", "lt")},
    "le": operator.le,
    "and": operator.and_,
    "or": operator.or_,
}


class Invariant(Register):
    """It is worked out as the loop is entered, so any block may use it."""

    __slots__ = ()


class Known(Invariant):
    """A constant. Arithmetic on two integers emits nothing."""

    __slots__ = ("number",)

    def __init__(self, register: Register, number: Any) -> None:
        super().__init__(register.code, register.dtype, 1, register.name)
        self.number = number

    def _folded(self, name: str, other: Operand) -> int | None:
        right = self.code.value(other, self.dtype)
        if not (isinstance(right, Known) and self.dtype in (INT64, BOOL) and name in _FOLDED):
            return None
        return _FOLDED[name](self.number, right.number)

    def _binary(self, integer: str, other: Operand, real: str = "") -> Register:
        if (folded := self._folded(integer, other)) is not None:
            return self.code.value(folded, self.dtype)
        if self.dtype is BOOL and integer in ("and", "or"):
            decides = bool(self.number) == (integer == "or")
            return self if decides else self.code.value(other, BOOL)
        return super()._binary(integer, other, real)

    def _compare(self, test: str, other: Operand) -> Register:
        folded = self._folded(test, other)
        return super()._compare(test, other) if folded is None else self.code.value(folded, BOOL)

    def __rand__(self, other: Register) -> Register:
        return self & other

    def __ror__(self, other: Register) -> Register:
        return self | other

    def select(self, if_true: Register, if_false: Operand) -> Register:
        return if_true if self.number else self.code.value(if_false, if_true.dtype)

    def convert(self, dtype: DType) -> Register:
        if dtype is self.dtype:
            return self
        if self.dtype in (INT64, BOOL) and dtype in (INT64, FLOAT64):
            return constant(self.code, self.number, dtype)
        return super().convert(dtype)


def constant(code: Code, number: float, dtype: DType) -> Register:
    if not dtype.is_float:
        return code.value(int(number), dtype)
    bits = int.from_bytes(dtype.numpy.type(number).tobytes(), "little")
    return Known(Code.value(code, bits, dtype), float(number))


def known(register: Register) -> Any:
    """Its number, or None."""
    return register.number if isinstance(register, Known) else None


class Hint:
    """A fact that makes code quicker. It is forgotten where paths that disagree meet."""

    __slots__ = ("fact",)

    def __init__(self, fact: Any = None) -> None:
        self.fact = fact


NO_HINT = Hint()


class Marker(Enum):
    NULL = auto()
    UNBOUND = auto()
    DEAD = auto()  # nothing will read it before it is stored


class Number(NamedTuple):
    """Python's floats and NumPy's mostly act alike, so which it is may be known only as it runs."""

    value: Register
    is_numpy: Register
    #: An int that it is not below. It is then also far from overflowing.
    least: Hint = NO_HINT
    #: Of a NaN that Python has, the object, as code may tell it from others by `is` or `in`.
    marker: Host | None = None

    @property
    def dtype(self) -> DType:
        return self.value.dtype


class Complex(NamedTuple):
    """Both parts are Python's floats, or both are NumPy's."""

    real: Number
    imag: Number

    @property
    def is_numpy(self) -> Register:
        return self.real.is_numpy

    @property
    def dtype(self) -> DType:
        return complex_for(self.real.dtype)


class View(NamedTuple):
    dtype: DType
    data: Register
    shape: tuple[Register, ...]
    strides: tuple[Register, ...]
    #: For each axis, the extent of a given array that it is about as long as.
    bounds: tuple[Hint, ...]
    is_writable: Register
    base: Register  # the ndarray that it is a view of, or null if the loop has made the memory
    is_whole: Register  # it is that array itself
    holder: Register  # see Note [Holders]


class Point(NamedTuple):
    """`lanes` elements along `axis`, from `indices` on."""

    indices: tuple[Register, ...]
    lanes: int = 1
    axis: int = -1


class Formula(NamedTuple):
    """An array that has not been stored yet. It lives on the stack, until the next write."""

    dtype: DType
    shape: tuple[Register, ...]
    read: Callable[[Point], Register]
    views: tuple[View, ...]  # that it reads


class Items(NamedTuple):
    """A tuple, a slice, or a list that nothing else has seen yet."""

    kind: type
    items: tuple[Value, ...]


class Sequence(NamedTuple):
    """A list or a long tuple that Python has."""

    kind: type
    address: Register
    holder: Register
    origin: Hint  # by which the types of its items are guessed


class Range(NamedTuple):
    start: Number
    stop: Register  # a whole number of steps from the start
    step: Register


class Stated(NamedTuple):
    """A `range`, with the stop that it was given."""

    span: Range
    stop: Register


class Method(NamedTuple):
    function: Host
    owner: Value
    name: str | None  # if it is one of a built-in type


class Counting(NamedTuple):
    """Each iterator has the `address` of Python's own if the loop was given it, or else None."""

    rest: Range
    address: Register | None = None


class Walking(NamedTuple):
    whole: View | Sequence | Items
    position: Register | int  # an int is part of the signature, which unrolls the loop
    step: int
    address: Register | None = None


class Enumerating(NamedTuple):
    inner: Iterating
    number: Number
    address: Register | None = None


class Zipping(NamedTuple):
    inners: tuple[Iterating, ...]
    is_strict: bool


class Unravelling(NamedTuple):
    inner: Counting
    shape: tuple[Register, ...]
    indices: tuple[Register, ...]


Iterating: TypeAlias = Counting | Walking | Enumerating | Zipping | Unravelling
Scalar: TypeAlias = Number | Complex
Array: TypeAlias = View | Formula
Value: TypeAlias = (
    Scalar | Array | Items | Sequence | Range | Stated | Method | Iterating | Host | Marker
)
Leaf: TypeAlias = Register | Hint


class Frame(NamedTuple):
    """The loop's own, or an inlined helper's. One that has called another is at that call."""

    flow: Flow
    function: Host | None
    place: Place
    variables: tuple[Value, ...]
    stack: tuple[Value, ...]
    #: See Note [Recursion]: the calls that wait beneath it, and the holders that they name.
    depth: Register
    holders: Register


State: TypeAlias = tuple[Frame, ...]


def taken_apart(tree: object) -> tuple[Hashable, list[Leaf]]:
    """Its signature and its leaves."""
    leaves: list[Leaf] = []
    return _flattened(tree, leaves), leaves


def rebuilt(tree: Tree, leaves: Iterable[Leaf]) -> Tree:
    return _with_leaves(tree, iter(leaves))


def _flattened(tree: object, leaves: list[Leaf]) -> Hashable:
    if isinstance(tree, tuple):
        return type(tree), *[_flattened(each, leaves) for each in tree]
    if isinstance(tree, Register | Hint):
        leaves.append(tree)
        return tree.dtype if isinstance(tree, Register) else Hint
    return tree


def _with_leaves(tree: Tree, leaves: Iterator[Leaf]) -> Tree:
    if isinstance(tree, tuple):
        parts = [_with_leaves(each, leaves) for each in tree]
        return cast(Tree, tuple.__new__(type(tree), parts))
    return cast(Tree, next(leaves)) if isinstance(tree, Register | Hint) else tree


def found_in(tree: object, kinds: type | tuple[type, ...] | UnionType) -> Iterator[Any]:
    if isinstance(tree, kinds):
        yield tree
    if isinstance(tree, tuple) and (type(tree) is not Number or kinds is Host):
        for each in tree:
            yield from found_in(each, kinds)


def contains(tree: object, kinds: type | UnionType) -> bool:
    return next(found_in(tree, kinds), None) is not None


def is_unsettled(tree: object) -> bool:
    """Whether it has a formula that is yet to be stored, or a list that is yet to be made."""
    return any(isinstance(x, Formula) or x.kind is list for x in found_in(tree, (Formula, Items)))


def null(code: Code) -> Register:
    return code.value(0, POINTER)


def expected(value: Value | None, kind: type[Tree]) -> Tree:
    if not isinstance(value, kind):
        raise Stop(f"it is not compiled for {described(value)}")
    return value


def described(value: Value | None) -> str:
    if isinstance(value, Host | Items | Sequence):
        return f"a {value.kind.__name__}"
    if isinstance(value, Scalar):
        return f"a {value.dtype}"
    return "an array" if isinstance(value, View | Formula) else "such a value"
