"""How a stream of values folds into a state, in two levels.

A *block* is a few cheap accumulators: it starts at `start` and takes at most `limit` steps.
It is then *widened* into a *state*, and states *merge* in any grouping within the accuracy promise.
That one shape gives narrow integer sums, compensated float sums and one-pass variance.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from lanewise.core.dtypes import BOOL, DType
from lanewise.ir.expr import Expr, select, substitute, variables

Values = tuple[Expr, ...]


@dataclass(frozen=True)
class Reducer:
    inputs: Values  # variables
    start: Values  # constants
    step: Values  # of `block` and `inputs`
    limit: int | None  # None: any number of steps, and a block is a state
    widen: Values  # of `block`; an empty block widens to a state that changes no result
    identity: Values  # constants
    merge: Values  # of `state` and `other`
    # Once it has absorbed a value, the first word of a state never has the identity's bits.
    leaves_mark: bool = False
    # The state is one bool that is true if any input is, so the search may stop there.
    stops_early: bool = False
    # The state is the sum of the one input, and any word after the first is its rounding error.
    is_sum: bool = False

    @cached_property
    def block(self) -> Values:
        return variables("block", dtypes_of(self.start))

    @cached_property
    def state(self) -> Values:
        return variables("state", dtypes_of(self.identity))

    @cached_property
    def other(self) -> Values:
        return variables("other", dtypes_of(self.identity))

    def stepped(self, block: Values, inputs: Values) -> Values:
        return _apply(self.step, self.block + self.inputs, block + inputs)

    def widened(self, block: Values) -> Values:
        return _apply(self.widen, self.block, block)

    def merged(self, state: Values, other: Values) -> Values:
        return _apply(self.merge, self.state + self.other, state + other)

    def alone(self, inputs: Values) -> Values:
        """The state of one element."""
        return self.widened(self.stepped(self.start, inputs))

    @cached_property
    def absorb(self) -> Values:
        """The next state, of `state` and `inputs`, for loops that keep no block."""
        if self.limit is None and (self.start, self.widen) == (self.identity, self.block):
            return self.stepped(self.state, self.inputs)
        return self.merged(self.state, self.alone(self.inputs))

    @cached_property
    def of_states(self) -> Reducer:
        """The reducer whose inputs are this one's states: the second stage of a split loop."""
        return define(dtypes_of(self.identity), self.identity, self.merged)

    @cached_property
    def unblocked(self) -> Reducer:
        """The reducer that absorbs each value at once, and so takes any number of steps."""
        names = self.state + self.inputs
        return define(
            dtypes_of(self.inputs),
            self.identity,
            self.merged,
            step=lambda state, inputs: _apply(self.absorb, names, state + inputs),
        )

    def marking(self) -> Reducer:
        return replace(self, leaves_mark=True)


def dtypes_of(values: Sequence[Expr]) -> tuple[DType, ...]:
    return tuple(value.dtype for value in values)


def _apply(body: Values, parameters: Values, arguments: Values) -> Values:
    return substitute(body, dict(zip(parameters, arguments, strict=True)))


def define(
    inputs: Sequence[DType],
    identity: Values,
    merge: Callable[[Values, Values], Values],
    *,
    start: Values | None = None,
    step: Callable[[Values, Values], Values] | None = None,
    widen: Callable[[Values], Values] | None = None,
    limit: int | None = None,
) -> Reducer:
    """Build a reducer from Python functions. By default a block is a state and a step a merge."""
    start = identity if start is None else start
    block, given = variables("block", dtypes_of(start)), variables("input", inputs)
    state, other = (variables(role, dtypes_of(identity)) for role in ("state", "other"))
    return Reducer(
        inputs=given,
        start=start,
        step=(step or merge)(block, given),
        limit=limit,
        widen=widen(block) if widen else block,
        identity=identity,
        merge=merge(state, other),
    )


def product(*parts: Reducer) -> Reducer:
    """Run several reducers side by side: inputs, blocks and states are concatenated."""
    if len(parts) == 1:
        return parts[0]

    def cut(values: Values, field: str) -> list[Values]:
        remaining = iter(values)
        return [tuple(next(remaining) for _ in getattr(part, field)) for part in parts]

    def each(method: Callable[..., Values], *columns: list[Values]) -> Values:
        return tuple(word for row in zip(parts, *columns, strict=True) for word in method(*row))

    return define(
        [value.dtype for part in parts for value in part.inputs],
        each(lambda part: part.identity),
        lambda a, b: each(Reducer.merged, cut(a, "identity"), cut(b, "identity")),
        start=each(lambda part: part.start),
        step=lambda block, xs: each(Reducer.stepped, cut(block, "start"), cut(xs, "inputs")),
        widen=lambda block: each(Reducer.widened, cut(block, "start")),
        limit=min((part.limit for part in parts if part.limit), default=None),
    )


def masked(reducer: Reducer) -> Reducer:
    """It takes one more input, and skips the others where that is false."""

    def step(block: Values, inputs: Values) -> Values:
        stepped = reducer.stepped(block, inputs[:-1])
        return tuple(select(inputs[-1], new, old) for new, old in zip(stepped, block, strict=True))

    return define(
        [*dtypes_of(reducer.inputs), BOOL],
        reducer.identity,
        reducer.merged,
        start=reducer.start,
        step=step,
        widen=reducer.widened,
        limit=reducer.limit,
    )
