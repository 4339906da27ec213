"""Emits the primitives of `ir.expr`. A value that is the same in every lane stays a scalar."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache

from lanewise.core.dtypes import FLOAT16, FLOAT32, UINT16, DType
from lanewise.ir import emulation
from lanewise.ir.expr import Expr, has_access, substitute, variables, walk
from lanewise.ir.reducer import dtypes_of
from lanewise.ir.routines import Body, body_of
from lanewise.jit.builder import Procedure
from lanewise.jit.values import Register

Bound = Mapping[Expr, Register]


def _interleaved(real: Register, imag: Register) -> Register:
    """A complex value has twice the lanes, with its parts as they lie in memory."""
    lanes = max(real.lanes, imag.lanes)
    order = [lane + start for lane in range(lanes) for start in (0, lanes)]
    return real.spread(lanes).shuffle(order, imag.spread(lanes))


_PRIMITIVES: dict[str, Callable[..., Register]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(Register, name) for name in ("eq", "ne", "sqrt", "select", "fma")},
    "lt": operator.lt,
    "le": operator.le,
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "real": lambda x: x.shuffle(range(0, x.lanes, 2)),
    "imag": lambda x: x.shuffle(range(1, x.lanes, 2)),
    "complex": _interleaved,
    "half_to_float": lambda x: x.bitcast(FLOAT16).convert(FLOAT32),
    "float_to_half": lambda x: x.convert(FLOAT16).bitcast(UINT16),
}
_EMULATIONS: dict[str, Callable[..., Expr]] = {
    "half_to_float": emulation.half_to_float_by_bits,
    "float_to_half": emulation.float_to_half_by_bits,
    "fma": emulation.fma_by_parts,
}


def evaluate(
    k: Procedure,
    roots: Iterable[Expr],
    known: dict[Expr, Register],
    access: Callable[[Expr, list[Register]], Register] | None = None,
) -> list[Register]:
    """Emit what is not `known` yet, and add it there."""

    def value_of(node: Expr) -> Register:
        if node not in known:
            known[node] = computed(node, [value_of(arg) for arg in node.args])
        return known[node]

    def computed(node: Expr, args: list[Register]) -> Register:
        if node.op == "const":
            return k.value(node.attr, node.dtype)
        if node.op == "scalar":
            return k.scalar(node.attr, node.dtype)
        if has_access(node):
            assert access is not None
            return access(node, args)
        if node.op in ("convert", "bitcast"):
            return (args[0].convert if node.op == "convert" else args[0].bitcast)(node.dtype)
        if node.op == "call":
            return evaluate(k, [_written_out(node)], known)[0]
        if node.op == "call_if":
            return _called_if(k, body_of(node), *args)
        is_native = k.host.has_fma if node.op == "fma" else k.host.converts_halves
        if node.op in _EMULATIONS and not is_native:
            return _inlined(k, _emulation(node.op, dtypes_of(node.args)), args)
        return _PRIMITIVES[node.op](*args)

    roots = list(roots)
    for node in walk(roots, stop=known):  # in order, so that a long chain does not recurse
        value_of(node)
    return [known[root] for root in roots]


@lru_cache(256)
def _written_out(call: Expr) -> Expr:
    """On its own arguments, so that `sin(x)` and `cos(x)` share the steps that they both take."""
    body = body_of(call)
    return substitute([body.result], dict(zip(body.parameters, call.args, strict=True)))[0]


@cache
def _emulation(op: str, dtypes: tuple[DType, ...]) -> Body:
    parameters = variables("parameter", dtypes)
    return Body(op, parameters, _EMULATIONS[op](*parameters))


def _inlined(k: Procedure, body: Body, args: Sequence[Register]) -> Register:
    return evaluate(k, [body.result], dict(zip(body.parameters, args, strict=True)))[0]


def _called_if(
    k: Procedure, body: Body, condition: Register, usual: Register, *args: Register
) -> Register:
    lanes = max(each.lanes for each in (condition, usual, *args))
    result = k.variable(usual.spread(lanes))
    with k.when(condition.any(), rarely=True):
        if body.is_long:
            values = [each.spread(lanes) for each in (condition, usual, *args)]
            result.value = _lane_by_lane(k, body, values)
        else:
            result.value = condition.select(_inlined(k, body, args), usual)
    return result.value


def _lane_by_lane(k: Procedure, body: Body, values: Sequence[Register]) -> Register:
    """`values` are those of a call_if. They go through the stack, to one function of scalars."""
    dtype, lanes = body.result.dtype, values[0].lanes
    if body.name not in k.module.functions:
        f = Procedure(k.module, body.name, dtype, *dtypes_of(body.parameters))
        f.give(_inlined(f, body, f.arguments))
    spills = [k.stack(lanes * each.dtype.size) for each in values]
    for spill, value in zip(spills, values, strict=True):
        spill.store(value)
    with k.steps(0, lanes) as lane:
        places = [spill + lane * x.dtype.size for spill, x in zip(spills, values, strict=True)]
        is_wanted, _, *args = (at.load(x.dtype) for at, x in zip(places, values, strict=True))
        with k.when(is_wanted):
            places[1].store(k.call(body.name, dtype, *args))
    return spills[1].load(dtype, lanes)


def apply(
    k: Procedure, body: Iterable[Expr], *pairs: tuple[Sequence[Expr], Sequence[Register]]
) -> list[Register]:
    """`body`, with each pair's variables bound to its values."""
    bound = {
        name: value for names, values in pairs for name, value in zip(names, values, strict=True)
    }
    return evaluate(k, body, bound)
