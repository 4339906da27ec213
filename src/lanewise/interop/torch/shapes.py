"""Our ops' shapes for PyTorch's symbolic sizes.

A rule runs on Sizes, whose formulas and guards are then replayed on the SymInts. Most guards only
choose how to compute, and would narrow an exported program for nothing. So each is replayed only if
it is an equality, or if the rule gives other shapes beyond it. The operator checks its results.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from lanewise.core.device import CPU
from lanewise.core.dtypes import DType
from lanewise.core.errors import Error
from lanewise.core.formula import Opcode, Term
from lanewise.core.shapes import Shape
from lanewise.core.sizes import ARITHMETIC, Sizes
from lanewise.core.spec import ArraySpec
from lanewise.graph.op import Op
from lanewise.graph.stand_ins import StandIn
from lanewise.lower.inference import infer

Steps = dict[Opcode, Callable[[Any, Any], Any]]

_GUARDS: Steps = {
    Opcode.EQUAL: operator.eq,
    Opcode.UNEQUAL: operator.ne,
    Opcode.LESS: operator.lt,
    Opcode.AT_MOST: operator.le,
}
_ON_INTS: Steps = ARITHMETIC | _GUARDS
_ON_SYMBOLS: Steps = _ON_INTS | {Opcode.MIN: torch.sym_min, Opcode.MAX: torch.sym_max}
_UNKNOWN = 100_003  # stands for a size that depends on values
_EXTREMES = 0, 2, 1 << 24


def _mapped(arg: Any, change: Callable[[Any], int]) -> Any:
    if type(arg) is StandIn:
        return ArraySpec(_mapped(arg._shape, change), (), arg.element, CPU)
    if type(arg) in (tuple, list):
        return tuple([_mapped(item, change) for item in arg])
    return change(arg) if type(arg) is torch.SymInt else arg


def _evaluated(term: Term | int, inputs: Sequence[Any], steps: Steps) -> Any:
    if not isinstance(term, Term):
        return term
    if term.opcode is Opcode.INPUT:
        return inputs[operator.index(term.left)]  # type: ignore[arg-type]
    return steps[term.opcode](*(_evaluated(x, inputs, steps) for x in (term.left, term.right)))


def _probes(examples: Sequence[int]) -> Iterator[list[int]]:
    """Equal sizes move together, as they may have to be equal."""
    for extreme in _EXTREMES:
        yield [extreme] * len(examples)
        for moved in set(examples) if len(set(examples)) > 1 else ():
            yield [extreme if each == moved else each for each in examples]


def infer_symbolic(op: Op, args: Sequence[Any]) -> tuple[list[Shape], list[DType]]:
    found: dict[str, Any] = {}
    _mapped(args, lambda size: found.setdefault(str(size), size))
    symbols = list(found.values())
    if not symbols:
        return infer(op, args)

    def inferred(values: Sequence[int]) -> tuple[list[Shape], list[DType]]:
        by_name = dict(zip(found, values, strict=True))
        return infer(op, _mapped(args, lambda size: by_name[str(size)]))

    def shapes_at(inputs: Sequence[Any], steps: Steps) -> list[Shape]:
        return [tuple(_evaluated(n, inputs, steps) for n in shape) for shape in shapes]

    examples = [_UNKNOWN if size.node.hint is None else int(size.node.hint) for size in symbols]
    sizes = Sizes(examples)
    shapes, dtypes = inferred([sizes.take(each, min(each, 0)) for each in examples])
    needed = [
        guard
        for guard in sizes.guards
        if guard.opcode is Opcode.EQUAL and isinstance(guard.right, Term)
    ]
    for probe in _probes(examples):
        try:
            wanted = inferred(probe)
        except Error:  # the operator will raise it too
            continue
        broken = [guard for guard in sizes.guards if not _holds(guard, probe)]
        if broken and not _agree(lambda at=probe: shapes_at(at, _ON_INTS), wanted[0]):  # type: ignore[misc]
            needed += broken
    for guard in needed:
        torch._check(_evaluated(guard, symbols, _ON_SYMBOLS))
    return shapes_at(symbols, _ON_SYMBOLS), dtypes


def _holds(guard: Term, inputs: Sequence[int]) -> bool:
    return _agree(lambda: _evaluated(guard, inputs, _ON_INTS), True)


def _agree(evaluate: Callable[[], object], wanted: object) -> bool:
    try:
        return evaluate() == wanted
    except ZeroDivisionError:
        return False
