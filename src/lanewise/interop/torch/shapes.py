"""Our ops' shapes for PyTorch's symbolic sizes.

Note [Symbolic shapes]
A rule runs on Sizes, whose formulas and guards are then replayed on the SymInts. Most guards only
choose how to compute, and would narrow an exported program for nothing. So each is replayed only if
it is an equality, or if the rule gives other shapes beyond it. The operator checks its results.

Say that a rule gives `n if n < 8 else 8` rows. For 20 it gives 8, with the guard `8 <= n`. We then
*probe* it with 0, 2 and 2**24. At 2 it gives 2, not 8, so the guard is replayed. Had both branches
given `n` rows, no probe would differ, and the guard would be dropped.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import product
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
from lanewise.interop.torch.state import example_of
from lanewise.lower.inference import infer

Steps = dict[Opcode, Callable[[int, int], int]]

_GUARDS: Steps = {
    Opcode.EQUAL: operator.eq,
    Opcode.UNEQUAL: operator.ne,
    Opcode.LESS: operator.lt,
    Opcode.AT_MOST: operator.le,
}
_ON_INTS: Steps = ARITHMETIC | _GUARDS
_ON_SYMBOLS: Steps = _ON_INTS | {Opcode.MIN: torch.sym_min, Opcode.MAX: torch.sym_max}
_EXTREMES = 0, 2, 1 << 24


def _mapped(arg: object, change: Callable[[torch.SymInt], int]) -> Any:
    if isinstance(arg, StandIn):
        return ArraySpec(_mapped(arg._shape, change), (), arg.element, CPU)
    if type(arg) is tuple or type(arg) is list:
        return tuple([_mapped(item, change) for item in arg])
    return change(arg) if type(arg) is torch.SymInt else arg


def _evaluated(term: Term | int, inputs: Sequence[int], steps: Steps) -> int:
    if not isinstance(term, Term):
        return term
    if term.opcode is Opcode.INPUT:
        return inputs[operator.index(term.left)]  # type: ignore[arg-type]
    return steps[term.opcode](*(_evaluated(x, inputs, steps) for x in (term.left, term.right)))


def _probes(examples: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Each size moves alone, with those equal to it, and with all."""
    places = range(len(examples))
    groups = [[at for at in places if examples[at] == each] for each in examples]
    for extreme, moved in product(_EXTREMES, (*([at] for at in places), *groups, places)):
        yield tuple(extreme if at in moved else examples[at] for at in places)


def infer_symbolic(op: Op, args: Sequence[object]) -> tuple[list[Shape], list[DType]]:
    found: dict[str, torch.SymInt] = {}
    _mapped(args, lambda size: found.setdefault(str(size), size))
    symbols = list(found.values())
    if not symbols:
        return infer(op, args)

    def inferred(values: Sequence[int]) -> tuple[list[Shape], list[DType]]:
        by_name = dict(zip(found, values, strict=True))
        return infer(op, _mapped(args, lambda size: by_name[str(size)]))

    examples = tuple(map(example_of, symbols))
    sizes, seen = Sizes(examples), {}
    shapes, dtypes = inferred([sizes.take(each, min(each, 0)) for each in examples])
    for probe in dict.fromkeys([examples, *_probes(examples)]):
        with contextlib.suppress(Error):  # the operator will raise it too
            seen[probe] = inferred(probe)[0]
    needed = [x for x in sizes.guards if x.opcode is Opcode.EQUAL and isinstance(x.right, Term)]

    def extent(formula: Term | int, result: int, axis: int) -> Term | int:
        def misses(term: Term | int) -> list[tuple[int, ...]]:
            return [at for at, each in seen.items() if not _gives(term, at, each[result][axis])]

        # A roll's length, say, is that of its parts, which PyTorch cannot tell is its operand's.
        is_simple = not isinstance(formula, Term) or formula.opcode is Opcode.INPUT
        others = [] if is_simple else sizes.inputs
        simplest = next((each for each in others if not misses(each)), formula)
        for probe in misses(simplest):
            needed.extend(guard for guard in sizes.guards if not _gives(guard, probe, True))
        return simplest

    formulas = [
        [extent(each, result, axis) for axis, each in enumerate(shape)]
        for result, shape in enumerate(shapes)
    ]
    for guard in needed:
        torch._check(_evaluated(guard, symbols, _ON_SYMBOLS))
    return [tuple(_evaluated(x, symbols, _ON_SYMBOLS) for x in each) for each in formulas], dtypes


def _gives(term: Term | int, inputs: Sequence[int], wanted: int) -> bool:
    try:
        return bool(_evaluated(term, inputs, _ON_INTS) == wanted)
    except ZeroDivisionError:
        return False
