"""Emits a node that has no effect again, for its arguments' lanes, whatever their values."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.acceleration.loops.emitter import is_below
from lanewise.acceleration.turns.graphs import Node
from lanewise.acceleration.turns.recurrences import Fold, Reduction
from lanewise.core.dtypes import BOOL, INT64
from lanewise.jit.builder import Procedure
from lanewise.jit.values import Register

#: Any partial sum of Python's ints is kept below this, so that a round's cannot overflow.
_LARGEST_TERM = 1 << 45
#: LLVM's result for these may be undefined, in a lane or a turn that does not use it.
_PARTIAL = {"fptosi", "fptoui", "shl", "ashr", "lshr"}


def emitted(k: Procedure, node: Node, args: list[Register]) -> Register:
    op, source = node.op, node.source
    if op == "constant":
        return Register(k, node.dtype, node.lanes, source[0])
    if source is not None:  # a register may have been taken for another type of its size
        pairs = zip(source.operands, args, strict=True)
        args = [Register(k, like.dtype, x.lanes, x.name) for like, x in pairs]
    if op == "function":
        result: Register = source.detail(k, *args)
        return result
    is_widened = source is None or all(each.lanes == 1 for each in (node, *node.args))
    lanes = max(each.lanes for each in args) if is_widened else node.lanes
    if is_widened:
        args = [each.spread(lanes) for each in args]
    if op in _OWN:
        return _OWN[op](k, node, *args)
    if op == "call":
        if is_widened and lanes > 1:
            return args[0].intrinsic(source.detail.split(".")[1], *args[1:])
        return k.call(source.detail, node.dtype, *args, lanes=lanes)
    if op in ("sdiv", "udiv", "urem") and (node.args[1].constant or 0) <= 0:
        x, y = args
        traps = y.eq(0) | (y.eq(-1) & x.eq(x.dtype.min)) if op == "sdiv" else y.eq(0)
        args[1] = (~traps).select(y, 1)
    is_plain = op in ("add", "sub", "mul", "xor", "icmp slt")
    form = f"{op} {{0}}, {{1.name}}" if is_plain else source.form
    result = k.compute(op, node.dtype, lanes, form, *args)
    return result.frozen() if op in _PARTIAL and node.args[-1].constant is None else result


def _position(_k: Procedure, _node: Node, at: Register, length: Register) -> Register:
    return (at < 0).select(at + length, at)


def _modulo(k: Procedure, _node: Node, x: Register, y: Register) -> Register:
    remainder, y = k.variable(x), y.max(1)
    with k.when((~is_below(x, y)).any()):
        rest = x - x / y * y
        remainder.value = (rest < 0).select(rest + y, rest)
    return remainder.value


def _overflows(k: Procedure, node: Node, x: Register, y: Register) -> Register:
    return k.with_overflow(node.source.detail, x, y)[1]


def _range_stop(_k: Procedure, node: Node, last: Register, first: Register) -> Register:
    stop: Register = node.source.detail(last, first)
    return stop


_OWN: dict[str, Callable[..., Register]] = {
    "index": lambda _k, _node, index, _start, _stop: index,
    "position": _position,
    "modulo": _modulo,
    "overflows": _overflows,
    "range stop": _range_stop,
    "turns": lambda _k, _node, stop, first: stop - first,
}


def is_small_term(term: Register) -> Register:
    return is_below(term.convert(INT64) + _LARGEST_TERM, term.code.value(2 * _LARGEST_TERM))


def identity_of(k: Procedure, reduction: Reduction, so_far: Register) -> Register:
    """What a turn starts from. Adding -0.0 changes no float, not even a zero."""
    dtype = reduction.phi.dtype
    if reduction.fold is not Fold.SUM:
        return so_far
    zero = k.value(1 << dtype.bits - 1 if dtype.is_float else 0, dtype)
    # LLVM would negate the term instead, and with it the sign of a NaN.
    return zero.intrinsic("arithmetic.fence") if reduction.subtracts else zero


def folded(k: Procedure, reduction: Reduction, so_far: Register, terms: Register) -> Register:
    """With the terms of each lane in turn."""
    if reduction.fold is Fold.LAST:
        return terms.lane(terms.lanes - 1)
    if reduction.fold is Fold.SUM:
        if terms.lanes > 1 and not terms.dtype.is_float:
            return so_far + k.call(f"llvm.vector.reduce.add.{terms.suffix}", terms.dtype, terms)
        for lane in range(terms.lanes):
            so_far += terms.lane(lane)
        return so_far

    def beats(term: Register, best: Register) -> Register:
        pair = (best, term) if reduction.fold is Fold.MAXIMUM else (term, best)
        lanes, test = term.lanes, reduction.tests[0]
        return k.compute(test.op, BOOL, lanes, test.source.form, *(x.spread(lanes) for x in pair))

    best = k.variable(so_far)
    with k.when(beats(terms, so_far).any(), rarely=True):
        for term in map(terms.lane, range(terms.lanes)):
            best.value = beats(term, best.value).select(term, best.value)
    return best.value
