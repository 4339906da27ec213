"""Changes to loops that every target wants. Which strategy to use stays each target's choice."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

from lanewise.core.dtypes import BOOL
from lanewise.ir.expr import Expr, const
from lanewise.ir.loops import CheckLoop, Loop, ScatterLoop, SegmentLoop, SortLoop

NO_FAULT = const(False, BOOL)


def without_repeated_checks(loops: Sequence[Loop]) -> list[Loop]:
    """Each index is checked once. A check is a pass over it, and on a device a wait too."""
    kept: list[Loop] = []
    checked: set[Expr] = set()
    for loop, following in zip_longest(loops, loops[1:]):
        if isinstance(loop, CheckLoop):
            # A segment loop checks all its keys before it stores anything.
            if isinstance(following, SegmentLoop) and following.keys.fault is loop.fault:
                continue
            checked.add(loop.fault)
        elif isinstance(loop, ScatterLoop | SegmentLoop | SortLoop) and loop.keys.fault in checked:
            loop = replace(loop, keys=replace(loop.keys, fault=NO_FAULT))
        kept.append(loop)
    return kept
