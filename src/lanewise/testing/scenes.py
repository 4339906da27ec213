"""The shapes and layouts that make a back end take each of its strategies.

Back ends keep their special strategies for large loops, so many scenes are just over 2^15 points.
"""

from __future__ import annotations

from itertools import cycle
from typing import NamedTuple

from lanewise.core.shapes import Shape


class Scene(NamedTuple):
    shape: Shape  # of the first operand; for indexing, of the side with one slice for each label
    axis: tuple[int, ...] | None = None
    layout: str = "dense"
    #: Further operands are "alike", "dense", a "row", a "column", a "scalar" or "mixed" in dtype.
    partner: str = "alike"
    out: str | None = None  # a layout, "over" or "across"; by default that of a fresh result
    groups: int = 0
    #: The index is "uniform", "sorted", "hot", a "plan", or has a "bad" entry.
    labels: str = "uniform"

    @property
    def along(self) -> int:
        """The axis of an op that takes only one."""
        return self.axis[0] if self.axis else 0


LARGE = 50_000  # elements, past which the oracle costs more than compiling does
_LONG = 300_007  # enough for several threads, or blocks, and a ragged tail
_RANK_32 = (2, *(1,) * 14, 3, *(1,) * 15, 5)

MAPS = (
    Scene((1003,)),
    Scene((33_013,), partner="scalar"),
    Scene((1003,), partner="mixed"),
    Scene((37, 67), partner="row"),
    Scene((_LONG,)),
    Scene((257, 131), partner="column"),
    Scene((11_003, 3), partner="row"),
    Scene((6607, 5), partner="column"),
    Scene((5, 7, 19), layout="fortran"),
    Scene((257, 131), layout="fortran", partner="dense"),
    Scene((33_013,), layout="reversed", partner="mixed"),
    Scene((257, 131), layout="stepped", out="reversed"),
    Scene((3, 9, 43), layout="padded", partner="scalar", out="stepped"),
    Scene((517,), layout="shifted", out="shifted"),
    Scene((9, 43), layout="broadcast", partner="dense"),
    Scene((517,), layout="unaligned", out="unaligned"),
    Scene((517,), layout="swapped", partner="dense", out="swapped"),
    Scene((33_013,), out="over"),
    Scene((1003,), out="across"),
    Scene(_RANK_32, layout="rotated"),
    Scene(()),
    Scene((3, 0, 2), partner="row"),
)

REDUCTIONS = (
    Scene((1003,)),
    Scene((37, 531), (1,)),
    Scene((531, 67), (0,)),
    Scene((_LONG,)),
    Scene((11_003, 3), (1,)),
    Scene((30_011, 3), (0,)),
    Scene((3, 70_001), (1,)),
    Scene((3, 11_003), (0,)),
    Scene((2051, 67), (0,)),
    Scene((1031, 47), (-1,)),
    Scene((2053, 16), (1,)),
    Scene((29, 33, 41), (0, 2)),
    Scene((23, 300, 5), (1,)),
    Scene((3, 2203, 5), (1, 2), "padded"),
    Scene((3, 5, 7, 9, 11), (1, 3), "rotated"),
    Scene((67, 131), None, "fortran"),
    Scene((67, 131), (1,), "fortran", out="stepped"),
    Scene((257, 131), (1,), "reversed", out="reversed"),
    Scene((257, 131), (0,), "stepped", out="across"),
    Scene((37, 131), None, "padded"),
    Scene((37, 131), (0,), "broadcast"),
    Scene((5, 517), (1,), "shifted"),
    Scene((5, 517), (1,), "unaligned", out="unaligned"),
    Scene((517, 5), (0,), "swapped", out="swapped"),
    Scene(_RANK_32, (0, 3, -1)),
    Scene((5, 1, 9), (1,)),
    Scene((5, 9), ()),
    Scene(()),
    Scene((2, 0, 4), (1,)),
    Scene((2, 0), (0,)),
)

# For normalisations, whose result has the operand's shape.
ROWS = (
    *(scene for scene in REDUCTIONS if scene.layout == "dense"),
    Scene((3, 21, 1031), (1,), out="over"),
    Scene((257, 131), (1,), "reversed", out="across"),
    Scene((37, 131), (1,), "padded", out="stepped"),
)

# For scans and sorts.
LINES = (
    Scene((1003,), (0,)),
    Scene((37, 531), (1,)),
    Scene((531, 67), (0,)),
    Scene((100_003,)),
    Scene((11_003, 3), (1,)),
    Scene((35_011, 3), (0,)),
    Scene((3, 35_001), (1,)),
    Scene((2053, 17), (-1,)),
    Scene((15, 3001), (0,)),
    Scene((23, 300, 5), (1,), "rotated"),
    Scene((67, 131), (1,), "fortran", out="stepped"),
    Scene((257, 131), (1,), "reversed", out="reversed"),
    Scene((257, 131), (0,), "stepped", out="across"),
    Scene((37, 131), None, "padded"),
    Scene((37, 131), (0,), "broadcast"),
    Scene((5, 517), (1,), "unaligned", out="unaligned"),
    Scene((517, 5), (0,), "swapped", out="swapped"),
    Scene((5, 517), (1,), out="over"),
    Scene((5, 1, 9), (1,)),
    Scene((2, 0, 4), (1,)),
)

# `groups` is the window's length.
_LENGTHS = cycle([300, 30, 9, 5, 2, 1, 6])
WINDOWS = (
    *(scene._replace(groups=next(_LENGTHS)) for scene in LINES),
    Scene((3, 700), (1,), groups=520),
    Scene((200, 9), (0,), groups=500),
)

FLIPS = (
    Scene((_LONG,)),
    Scene((37, 131), (0,)),
    Scene((257, 131), (-1,)),
    Scene((83, 137, 3), (2,)),
    Scene((83, 137, 3), (1,)),
    Scene((61, 137, 4), (0, 2)),
    Scene((5, 7, 19), (0, 1), "fortran"),
    Scene((9, 43), (1,), "stepped", out="padded"),
    Scene((517,), None, "reversed"),
    Scene((517,), None, "unaligned"),
    Scene((5003,), out="over"),
    Scene((9, 43), ()),
    Scene((2, 0), (0,)),
)

# `axis` is the permutation.
TRANSPOSES = (
    Scene((75, 131)),
    Scene((277, 523)),
    Scene((3, 79, 47, 3), (0, 3, 1, 2)),
    Scene((3, 4, 59, 47), (0, 2, 3, 1)),
    Scene((7, 9, 43), (1, 0, 2), "padded"),
    Scene((29, 33, 43), (2, 1, 0), "reversed", out="stepped"),
    Scene((64, 64), out="over"),
    Scene(()),
)

INDEXING = (
    Scene((1003,), groups=7),
    Scene((1003,), groups=20_011, out="over"),
    Scene((211, 67), groups=50),
    Scene((11_003, 3), groups=1009, labels="sorted"),
    Scene((100_003,), groups=_LONG),
    Scene((100_003,), groups=21, labels="hot"),
    Scene((3001, 24), groups=2003, labels="hot"),
    Scene((9, 4099), groups=4, out="over"),
    Scene((5003,), groups=3001, out="over"),
    Scene((1003, 19), groups=101, labels="plan"),
    Scene((5, 211), (1,), groups=17),
    Scene((3, 211, 19), (1,), "fortran", groups=17, out="stepped"),
    Scene((211, 5), None, "reversed", groups=17, out="across"),
    Scene((211, 19), None, "unaligned", groups=17),
    Scene((1003,), groups=17, labels="bad", out="over"),
    Scene((211, 19), groups=17, labels="bad"),
    Scene((0, 3), groups=4),
)

SINGLES = (Scene(()), Scene((1,), out="over"), Scene((1, 1, 1), layout="shifted"), Scene((0,)))
