"""Typed scalar expressions: the primitives that a built-in back end must know.

Half floats are not expression types. They travel as uint16 bits, and `ir.numerics` spells their
arithmetic, like every other edge case, in these primitives:

    const                        `attr` is the value's unsigned bits
    scalar                       a run-time value; `attr` is a Scalar
    load                         `attr` is an Access; `args` are int64 indices, one per jump.
                                 Any non-zero byte loads as a true bool
    position                     an int64: the offset that the Access in `attr` has reached
    var                          `attr` is (role, number), bound by the loop
    add sub mul neg              integers wrap; floats follow IEEE and are never contracted
    div                          floats round correctly; integers cut toward zero, and are known
                                 neither to overflow nor to divide by zero
    sqrt abs                     floats only, correctly rounded
    fma                          x * y + z, rounded once. No result may depend on a product's bits
                                 below the least subnormal, or on one that overflows
    and or xor not               bools and integers
    shl shr                      by a count below the width; shr follows the sign
    eq ne lt le                  to bool; only `ne` is true for NaN
    select                       (condition, if true, if false); both sides are safe to compute
    convert                      between numbers, or from bool. Integers wrap, floats round to
                                 nearest even; a float is cut toward zero and is known to fit
    bitcast                      between types of one size, bool aside
    half_to_float float_to_half  IEEE binary16 bits to and from float32, rounding to nearest even
    call                         `attr` names a routine of `ir.routines`, which `args` are given to
    call_if                      the same with (condition, if false, *args), for a rare condition
    real imag complex            a part of a complex load, and two parts as a value to store.
                                 See Note [Complex numbers]
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from lanewise.core.dtypes import BOOL, INT64, UINT16, DType, complex_for
from lanewise.core.locks import INTERN_LOCK
from lanewise.core.scalars import Number, encode
from lanewise.core.shapes import Shape, Strides
from lanewise.core.sizes import identity


class Buffer:
    """A block of memory, by identity. `nbytes` matters for those that the program itself needs."""

    __slots__ = ("misalignment", "nbytes")

    def __init__(self, nbytes: int = 0, misalignment: int = 0) -> None:
        self.nbytes = nbytes
        self.misalignment = misalignment  # on a device, its address modulo DEVICE_ALIGNMENT


class Scalar:
    """A value passed to a kernel, so that code does not depend on it. No bits: set per call."""

    __slots__ = ("bits",)

    def __init__(self, bits: int | None = None) -> None:
        self.bits = bits


class Access(NamedTuple):
    """Byte `offset + sum(i * stride) + sum(index * jump)` of a buffer, at each point `i`."""

    buffer: Buffer | None
    offset: int
    strides: Strides
    jumps: Strides = ()
    reaches: Shape = ()  # each index is less than its own of these

    def identity(self) -> Hashable:
        """A key that pins no Size. Accesses with one key are equal; others may be too."""
        numbers = self.offset, *self.strides, *self.jumps, *self.reaches
        return self.buffer, len(self.jumps), *map(identity, numbers)


_PARTS = "real", "imag"


class Expr:
    """A node of an immutable graph. Equal nodes are one object, so identity compares structure.

    Two accesses whose Sizes merely have equal values are two nodes; `is_load_of` sees through that.
    """

    __slots__ = ("__weakref__", "args", "attr", "dtype", "op")
    op: str
    dtype: DType
    args: tuple[Expr, ...]
    attr: Any

    def __new__(
        cls, op: str, dtype: DType, args: tuple[Expr, ...] = (), attr: Hashable = None
    ) -> Expr:
        if op in _PARTS and args[0].op == "complex":
            return args[0].args[_PARTS.index(op)]
        key = (op, dtype, args, attr.identity() if type(attr) is Access else attr)
        node = _interned(key)
        if node is None:
            node = super().__new__(cls)
            node.op, node.dtype, node.args, node.attr = op, dtype, args, attr
            node = INTERN_LOCK.run(_intern, key, node)
        return node

    def _binary(self, op: str, other: Expr | Number, result: DType | None = None) -> Expr:
        right = self.like(other)
        assert right.dtype is self.dtype.part is self.dtype, (op, self.dtype, right.dtype)
        return Expr(op, result or self.dtype, (self, right))

    def like(self, value: Expr | Number) -> Expr:
        """`value`, with a Python number made a constant of this node's type."""
        return value if isinstance(value, Expr) else const(value, self.dtype)

    def __add__(self, other: Expr | Number) -> Expr:
        return self._binary("add", other)

    def __sub__(self, other: Expr | Number) -> Expr:
        return self._binary("sub", other)

    def __mul__(self, other: Expr | Number) -> Expr:
        return self._binary("mul", other)

    def __truediv__(self, other: Expr | Number) -> Expr:
        return self._binary("div", other)

    def __and__(self, other: Expr | Number) -> Expr:
        return self._binary("and", other)

    def __or__(self, other: Expr | Number) -> Expr:
        return self._binary("or", other)

    def __xor__(self, other: Expr | Number) -> Expr:
        return self._binary("xor", other)

    def __lshift__(self, count: Expr | int) -> Expr:
        return self._binary("shl", count)

    def __rshift__(self, count: Expr | int) -> Expr:
        return self._binary("shr", count)

    def __lt__(self, other: Expr | Number) -> Expr:
        return self._binary("lt", other, BOOL)

    def __le__(self, other: Expr | Number) -> Expr:
        return self._binary("le", other, BOOL)

    def __gt__(self, other: Expr | Number) -> Expr:
        return self.like(other) < self

    def __ge__(self, other: Expr | Number) -> Expr:
        return self.like(other) <= self

    def eq(self, other: Expr | Number) -> Expr:
        return self._binary("eq", other, BOOL)

    def ne(self, other: Expr | Number) -> Expr:
        return self._binary("ne", other, BOOL)

    def __neg__(self) -> Expr:
        return Expr("neg", self.dtype, (self,))

    def __invert__(self) -> Expr:
        return Expr("not", self.dtype, (self,))

    def __abs__(self) -> Expr:
        return Expr("abs", self.dtype, (self,))

    def sqrt(self) -> Expr:
        return Expr("sqrt", self.dtype, (self,))

    def convert(self, dtype: DType) -> Expr:
        return self if dtype is self.dtype else Expr("convert", dtype, (self,))

    def bitcast(self, dtype: DType) -> Expr:
        return self if dtype is self.dtype else Expr("bitcast", dtype, (self,))

    @property
    def parts(self) -> tuple[Expr, Expr]:
        """The real and the imaginary one."""
        if not self.dtype.is_complex:
            return self, const(0, self.dtype)
        return Expr("real", self.dtype.part, (self,)), Expr("imag", self.dtype.part, (self,))

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value; use select()")

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>"


class _Entry(weakref.ref[Expr]):
    __slots__ = ("key",)
    key: Hashable


# A WeakValueDictionary runs Python code as each node dies, and Ctrl-C is lost if it lands there.
_INTERNED: dict[Hashable, _Entry] = {}
_DEAD: list[_Entry] = []


def _interned(key: Hashable) -> Expr | None:
    entry = _INTERNED.get(key)
    return None if entry is None else entry()


def _intern(key: Hashable, node: Expr) -> Expr:
    while _DEAD:
        dead = _DEAD.pop()
        if _INTERNED.get(dead.key) is dead:
            del _INTERNED[dead.key]
    known = _interned(key)
    if known is not None:
        return known
    entry = _Entry(node, _DEAD.append)
    entry.key = key
    _INTERNED[key] = entry
    return node


def storage(dtype: DType) -> DType:
    """The expression type that carries a dtype."""
    return UINT16 if dtype.is_half else dtype


def const(value: Number, dtype: DType) -> Expr:
    """A value that is compiled into the kernel."""
    if dtype.is_complex:
        return from_parts(const(value, dtype.part), const(0, dtype.part))
    return Expr("const", storage(dtype), attr=int(encode(value, dtype)) % (1 << 64))


def from_parts(real: Expr, imag: Expr) -> Expr:
    assert real.dtype is imag.dtype and real.dtype.is_float
    if (real.op, imag.op) == _PARTS and real.args == imag.args:
        return real.args[0]
    return Expr("complex", complex_for(real.dtype), (real, imag))


def by_parts(function: Callable[..., Expr], *operands: Expr) -> Expr:
    """The function of the real parts, beside that of the imaginary ones."""
    return from_parts(*map(function, *(each.parts for each in operands)))


def scalar(value: Number, dtype: DType) -> Expr:
    """A value that is known now but passed to the kernel, so that others can share its code."""
    return Expr("scalar", storage(dtype), attr=Scalar(encode(value, dtype)))


def load(access: Access, dtype: DType, indices: tuple[Expr, ...] = ()) -> Expr:
    return Expr("load", storage(dtype), indices, access)


def is_load_of(node: Expr, access: Access) -> bool:
    return node.op == "load" and node.attr == access


def position(strides: Strides, offset: int = 0) -> Expr:
    return Expr("position", INT64, attr=Access(None, offset, strides))


def variables(role: str, dtypes: Iterable[DType]) -> tuple[Expr, ...]:
    return tuple(Expr("var", dtype, attr=(role, number)) for number, dtype in enumerate(dtypes))


def select(condition: Expr, if_true: Expr, if_false: Expr | Number) -> Expr:
    other = if_true.like(if_false)
    assert condition.dtype is BOOL and other.dtype is if_true.dtype
    if other.dtype.is_complex:
        return by_parts(lambda a, b: select(condition, a, b), if_true, other)
    return Expr("select", if_true.dtype, (condition, if_true, other))


def fma(x: Expr, y: Expr | Number, z: Expr | Number) -> Expr:
    return Expr("fma", x.dtype, (x, x.like(y), x.like(z)))


def walk(roots: Iterable[Expr], stop: Iterable[Expr] = ()) -> list[Expr]:
    """Every node once, each after its arguments. It does not go into those in `stop`."""
    done = dict.fromkeys(stop)
    skipped = len(done)
    stack = [root for root in roots if root not in done][::-1]
    while stack:
        for arg in stack[-1].args:
            if arg not in done:
                stack.append(arg)
                break
        else:
            done[stack.pop()] = None
    return list(done)[skipped:]


def rewrite(roots: Sequence[Expr], change: Callable[[Expr], Expr]) -> tuple[Expr, ...]:
    """Rebuild from the leaves up. `change` sees each node with its arguments already rebuilt."""
    rebuilt: dict[Expr, Expr] = {}
    for node in walk(roots):
        args = tuple(rebuilt[arg] for arg in node.args)
        same = args == node.args
        rebuilt[node] = change(node if same else Expr(node.op, node.dtype, args, node.attr))
    return tuple(rebuilt[root] for root in roots)


def substitute(roots: Sequence[Expr], leaves: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    """With these in the places of some nodes, whose own arguments are then not visited."""
    rebuilt = dict(leaves)
    for node in walk(roots, stop=leaves):
        args = tuple(rebuilt[arg] for arg in node.args)
        rebuilt[node] = node if args == node.args else Expr(node.op, node.dtype, args, node.attr)
    return tuple(rebuilt[root] for root in roots)


def has_access(node: Expr) -> bool:
    return node.op in ("load", "position")


def move(roots: Sequence[Expr], change: Callable[[Access], Access]) -> tuple[Expr, ...]:
    """The same expressions over another index space: all data movement is a change of accesses."""
    return rewrite(
        roots,
        lambda node: (
            Expr(node.op, node.dtype, node.args, change(node.attr)) if has_access(node) else node
        ),
    )


def loads(roots: Iterable[Expr]) -> list[Expr]:
    return [node for node in walk(roots) if node.op == "load"]
