"""Einstein's notation: which axes of several arrays are the same, and which are summed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from lanewise.core.errors import InvalidArgumentError, InvalidTypeError
from lanewise.graph.methods import OwnArray

Array = TypeVar("Array", bound=OwnArray)
#: A letter, or for an axis under an ellipsis its place from the end, as in "-1".
Labels = Sequence[str]
_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class Labelled(NamedTuple, Generic[Array]):
    """An array with a label of its own for each axis."""

    array: Array
    labels: Labels

    def aligned(self, labels: Labels) -> Array:
        """A view with these axes, of which those that it lacks are 1 long."""
        order = tuple(self.labels.index(label) for label in labels if label in self.labels)
        key = tuple(slice(None) if label in self.labels else None for label in labels)
        return self.array._permuted(order)._sliced(key)


class Subscripts(NamedTuple):
    inputs: Sequence[Labels]
    output: Labels

    @classmethod
    def parse(cls, text: object, ranks: Sequence[int]) -> Subscripts:
        if not isinstance(text, str):
            raise InvalidTypeError(f"subscripts must be a string, got {type(text).__name__}")
        given, arrow, wanted = text.partition("->")
        terms = given.split(",")
        if len(terms) != len(ranks):
            raise InvalidArgumentError(f"{text!r} needs {len(terms)} operands, got {len(ranks)}")
        inputs = list(map(_labels, terms, ranks))
        listed = [label for labels in inputs for label in labels]
        unnamed = sorted({label for label in listed if not label.isalpha()}, key=int)
        if not arrow:
            single = (x for x in listed if x.isalpha() and listed.count(x) == 1)
            return cls(inputs, [*unnamed, *sorted(single)])
        output = _labels(wanted, sum(map(str.isalpha, wanted)) + len(unnamed))
        if len(set(output)) < len(output) or not set(output) <= set(listed):
            raise InvalidArgumentError(
                f"each label of the result in {text!r} must be an operand's, and come once"
            )
        return cls(inputs, output)

    @property
    def is_a_view(self) -> bool:
        """Whether it only takes diagonals and moves axes."""
        return len(self.inputs) == 1 and set(self.inputs[0]) == set(self.output)

    def labelled(self, operands: Sequence[Array]) -> list[Labelled[Array]]:
        """A label that comes twice in one operand takes a diagonal."""
        found = list(map(_on_diagonals, operands, self.inputs))
        extents: dict[str, int] = {}
        for array, labels in found:
            for label, extent in zip(labels, array.shape, strict=True):
                if extent != 1 and extents.setdefault(label, extent) != extent:
                    raise InvalidArgumentError(
                        f"the axis {label} is {extents[label]} long, and also {extent}"
                    )
        return found


def _labels(term: str, rank: int) -> Labels:
    found = _TERM.fullmatch(re.sub(r" +(?!\.)|(?<!\.) +", "", term))
    if found is None:
        raise InvalidArgumentError(f"{term!r} must be letters, with one ellipsis at most")
    before, ellipsis, after = found.groups()
    unnamed = rank - len(before) - len(after)
    if unnamed < 0 or (unnamed and not ellipsis):
        raise InvalidArgumentError(f"{term!r} does not name the {rank} axes of its array")
    return [*before, *map(str, range(-unnamed, 0)), *after]


def _on_diagonals(x: Array, labels: Labels) -> Labelled[Array]:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            pair = [axis for axis, each in enumerate(labels) if each == label][:2]
            others = [axis for axis in range(x.ndim) if axis not in pair]
            if x.shape[pair[0]] != x.shape[pair[1]]:
                raise InvalidArgumentError(f"the axes {label} of the shape {x.shape} must be equal")
            x = x._permuted((*others, *pair))._diagonal()
            labels = [*(labels[axis] for axis in others), label]
    return Labelled(x, labels)
