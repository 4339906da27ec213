"""Spells the primitives of `ir.expr` in C, with no undefined behaviour."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from lanewise.core.dtypes import BOOL, DType
from lanewise.ir.expr import Expr, walk
from lanewise.ir.reducer import Reducer, Values
from lanewise.ir.routines import Body, body_of, is_any_call

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "shl": "<<"}
_BITWISE = {"and": "&", "or": "|", "xor": "^", "shr": ">>"}
_PLAIN = _BITWISE | {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}


def ctype(dtype: DType) -> str:
    return "u8" if dtype is BOOL else f"{dtype.kind}{dtype.bits}"


def from_bits(dtype: DType, bits: str) -> str:
    if dtype.is_float:
        return f"{ctype(dtype)}_of((u{dtype.bits}){bits})"
    return f"({ctype(dtype)}){bits}"


def spell(node: Expr, args: Sequence[str]) -> str:
    """The value of a node that needs nothing but its arguments."""
    op, dtype = node.op, node.dtype
    # Integers compute unsigned and at least 32 bits wide, where overflow is defined.
    wrapping = "" if dtype.is_float else f"(u{max(dtype.bits, 32)})"
    if op == "const":
        return from_bits(dtype, f"{node.attr:#x}u")
    if op in _ARITHMETIC:
        return f"{wrapping}{args[0]} {_ARITHMETIC[op]} {wrapping}{args[1]}"
    if op in _PLAIN:
        return f"{args[0]} {_PLAIN[op]} {args[1]}"
    if op == "neg":
        return f"-{wrapping}{args[0]}"
    if op == "not":
        return f"{'!' if dtype is BOOL else '~'}{args[0]}"
    if op == "select":
        return f"{args[0]} ? {args[1]} : {args[2]}"
    if op == "convert":
        return f"({ctype(dtype)}){args[0]}"
    if op == "bitcast":
        source = node.args[0].dtype
        bits = f"bits_of_{ctype(source)}({args[0]})" if source.is_float else args[0]
        return from_bits(dtype, bits)
    if op == "div" and not dtype.is_float:
        return f"{args[0]} / {args[1]}"
    if is_any_call(node):
        given = args[-len(body_of(node).parameters) :]
        call = f"{body_of(node).name}({', '.join(given)})"
        return call if op == "call" else f"{args[0]} ? {call} : {args[1]}"
    function = f"{op}_{ctype(dtype)}" if op in ("div", "sqrt", "abs", "fma") else op
    return f"{function}({', '.join(args)})"


def declare(node: Expr, value: str, names: dict[Expr, str]) -> str:
    names[node] = f"t{len(names)}"
    return f"const {ctype(node.dtype)} {names[node]} = {value};"


def words_of(variable: str, values: Values) -> dict[Expr, str]:
    """Binds each of a reducer's variables to its field in a State or a Block."""
    return {value: f"{variable}.w{number}" for number, value in enumerate(values)}


def shuffled_down(state: str, reducer: Reducer) -> list[str]:
    """Fills `other` with the state of the thread that is `gap` further on."""
    return [f"other.w{n} = SHUFFLE_DOWN({state}.w{n}, gap);" for n in range(len(reducer.state))]


def reducer_functions(reducer: Reducer, tag: str = "") -> list[str]:
    """The types State and Block, and a function for each part of the reducer, with `tag` after
    each name."""
    block, state = words_of("block", reducer.block), words_of("a", reducer.state)
    inputs = {value: f"x{number}" for number, value in enumerate(reducer.inputs)}
    given = "".join(f", {ctype(value.dtype)} {name}" for value, name in inputs.items())
    other, small, large = words_of("b", reducer.other), f"Block{tag}", f"State{tag}"
    return [
        _struct(small, reducer.start),
        _struct(large, reducer.identity),
        *_function(small, f"start{tag}(void)", reducer.start, {}),
        *_function(small, f"take{tag}({small} block{given})", reducer.step, block | inputs),
        *_function(large, f"widen{tag}({small} block)", reducer.widen, block),
        *_function(large, f"identity{tag}(void)", reducer.identity, {}),
        *_function(large, f"merge{tag}({large} a, {large} b)", reducer.merge, state | other),
    ]


def routine_functions(nodes: Iterable[Expr]) -> list[str]:
    """A function for each routine that the nodes call, after those that it calls itself."""
    functions: list[str] = []
    for call in filter(is_any_call, nodes):
        body = body_of(call)
        functions += _routine_functions(body, call.op == "call_if" and body.is_long)
    return functions


@cache
def _routine_functions(body: Body, is_rare: bool) -> tuple[str, ...]:
    names = {value: f"x{number}" for number, value in enumerate(body.parameters)}
    given = ", ".join(f"{ctype(value.dtype)} {name}" for value, name in names.items())
    kind = "RARE_FUNCTION" if is_rare else "FUNCTION"
    header = f"{kind} {ctype(body.result.dtype)} {body.name}({given}) {{"
    lines = [header, *_statements([body.result], names), f"return {names[body.result]};", "}"]
    return *routine_functions(walk([body.result])), "\n".join(lines)


def _statements(values: Sequence[Expr], names: dict[Expr, str]) -> list[str]:
    return [
        declare(node, spell(node, [names[arg] for arg in node.args]), names)
        for node in walk(values)
        if node not in names
    ]


def _struct(name: str, values: Values) -> str:
    words = " ".join(f"{ctype(value.dtype)} w{number};" for number, value in enumerate(values))
    return f"typedef struct {{ {words} }} {name};"


def _function(result: str, signature: str, values: Values, bound: Mapping[Expr, str]) -> list[str]:
    names = dict(bound)
    lines = [f"FUNCTION {result} {signature} {{", *_statements(values, names)]
    words = ", ".join(names[value] for value in values)
    return [*lines, f"const {result} result = {{{words}}};", "return result;", "}"]
