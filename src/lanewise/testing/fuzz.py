"""The differential fuzzer: the kit's records, on random shapes, layouts, overlaps and graphs.

python -m lanewise.testing.fuzz --device cpu --seed 0 --count 200000
"""

from __future__ import annotations

import argparse
import itertools
import math
import random
import sys
from collections.abc import Iterator, Sequence

from lanewise.core.device import Device, as_device
from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.core.errors import Error
from lanewise.testing import scenes
from lanewise.testing.arena import LAYOUTS
from lanewise.testing.exact import FLOAT64
from lanewise.testing.graphs import FUSION
from lanewise.testing.kit import Names, Progress, dtypes_of, outcome, records_named
from lanewise.testing.records import Record
from lanewise.testing.report import Failure, Report
from lanewise.testing.scenes import Scene
from lanewise.testing.trial import Case, Trial

_COMPILED_IN = 16  # a back end may build an extent up to this into its kernel
_OUTS = (None, None, None, "over", "across", *(each for each in LAYOUTS if each != "broadcast"))
_PARTNERS = ("alike", "alike", "dense", "row", "column", "scalar", "mixed")
_LABELS = ("uniform", "uniform", "sorted", "hot", "plan", "bad")
_DRAWS_PER_SHAPE = 10
_MOST_IN_WINDOWS = 2_000_000  # elements, as the oracle copies out every window
_CHEAP_POINTS = 1000  # larger cases get fewer calls, as the oracle is slow


def fuzz(
    device: str | Device = "cpu",
    *,
    seed: int = 0,
    count: int = 1000,
    reuse: int = 100,
    ops: Names = None,
    progress: Progress | None = None,
) -> Report:
    """Run `count` calls with fall-back off. About `reuse` in a row share a kernel's structure."""
    place, records = as_device(device), records_named(ops)
    usable, report = dtypes_of(place), Report(str(place))
    weights = [15 if each is FUSION else 3 if each.thorough else 1 for each in records]
    for family in itertools.count():
        draw = random.Random(f"{seed} {family}")
        (record,) = draw.choices(records, weights)
        for number, case in enumerate(_family(draw, record, usable, reuse)):
            if report.cases == count:
                return report
            flavour = record.flavours[number % len(record.flavours)]
            trial = Trial(case, flavour, draw.getrandbits(64), place, usable)
            if FLOAT64 in usable or not trial.needs_float64:
                result = outcome(case, trial, may_fall_back=False)
                report._add(record.op, case.dtype.name, result)
                if isinstance(result, Failure):
                    break
        if progress:
            progress(report.cases, count)
    raise AssertionError("unreachable")


def _family(
    draw: random.Random, record: Record, dtypes: Sequence[Dtype], reuse: int
) -> Iterator[Case]:
    """Cases that differ only in their data and in extents too large to be compiled in."""
    dtype = draw.choice([each for each in dtypes if record.takes(each)])
    base, seed = _random_scene(draw, record), str(draw.random())
    points = max(math.prod(base.shape), base.groups * _row_size(base))
    reuse = max(1, min(reuse, reuse * _CHEAP_POINTS // max(points, 1)))
    for number in range(reuse):
        if number % _DRAWS_PER_SHAPE == 0:
            shape = tuple(_near(draw, extent) for extent in base.shape)
            scene = base._replace(shape=shape, groups=_near(draw, base.groups))
        yield Case(record, dtype, scene, seed)


def _row_size(scene: Scene) -> int:
    """The elements that each label stands for."""
    return math.prod(extent for axis, extent in enumerate(scene.shape) if axis != scene.along)


def _near(draw: random.Random, extent: int) -> int:
    if extent <= _COMPILED_IN:
        return extent
    return extent + draw.randrange(min(extent, 130) // 2)


def _random_scene(draw: random.Random, record: Record) -> Scene:
    base = draw.choice(record.scenes)
    if record.scenes is scenes.SINGLES:
        return base._replace(layout=draw.choice(LAYOUTS), out=draw.choice(_OUTS))
    shape, axis = base.shape, base.axis
    if draw.random() < 0.7:
        if not base.groups:
            rank = draw.choice((1, 2, 2, 3, 3, 4, 5))
            whole = record.scenes is scenes.TRANSPOSES
            chosen = draw.sample(range(rank), rank if whole else draw.randint(1, rank))
            shape, axis = (0,) * rank, draw.choice((tuple(chosen), tuple(chosen), None))
        shape = _random_shape(draw, len(shape))
    row = _row_size(Scene(shape, axis))
    groups = min(draw.choice((1, 2, 7, 40, 300, 3000, 20_000)), 1 + scenes.LARGE // max(row, 1))
    if record.scenes is scenes.WINDOWS:
        groups = min(groups, 1 + _MOST_IN_WINDOWS // max(math.prod(shape), 1))
    labels = [each for each in _LABELS if any(scene.labels == each for scene in record.scenes)]
    return Scene(
        shape,
        axis,
        layout=draw.choice(("dense",) * 5 + LAYOUTS),
        partner=draw.choice(_PARTNERS),
        out=draw.choice(_OUTS),
        groups=base.groups and groups,
        labels=draw.choice(labels) if base.groups and not record.function else "uniform",
    )


def _random_shape(draw: random.Random, rank: int) -> tuple[int, ...]:
    room, extents = draw.choice((8, 100, 1000, 34_000, 34_000, 70_000)), []
    for _ in range(rank - 1):
        long = round(room ** draw.random())
        extents.append(draw.choice((1, 2, 3, 4, draw.randint(0, _COMPILED_IN), *[long] * 4)))
        room = math.ceil(room / max(extents[-1], 1))
    return tuple(draw.sample([*extents, room], rank))


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lanewise.testing.fuzz", description=fuzz.__doc__
    )
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--reuse", type=int, default=100)
    parser.add_argument("--ops", nargs="+", help="all by default; 'fuse' stands for fused graphs")
    options = parser.parse_args()
    if options.count < 1 or options.reuse < 1:
        parser.error("--count and --reuse must be at least 1")

    def show(done: int, total: int) -> None:
        print(f"\r{done} of {total}", end="\r", file=sys.stderr)

    try:
        report = fuzz(**vars(options), progress=show if sys.stderr.isatty() else None)
    except Error as error:
        parser.error(str(error))
    print(report)
    return 0 if report.ok else 1


if __name__ == "__main__":
    sys.exit(main())
