"""The table of tiers, and the choice of cases from it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from lanewise.cli.bench import timers
from lanewise.cli.bench.calls import accumulate, compare, flip, increment, overwrite, total
from lanewise.cli.bench.case import Benchmark, Input, M
from lanewise.cli.bench.exact import EXACT_CASES
from lanewise.cli.bench.fresh import FRESH_CASES
from lanewise.cli.bench.huge import HUGE_CASES, HUGE_LABEL_CASES
from lanewise.cli.bench.labels import LABEL_CASES
from lanewise.cli.bench.loops import LOOP_CASES
from lanewise.cli.bench.mathematics import MATH_CASES
from lanewise.cli.bench.models import GRAPH_CASES, MODEL_CASES
from lanewise.cli.bench.pipelines import PIPELINES
from lanewise.cli.bench.programs import PROGRAMS, SMALL_PROGRAMS
from lanewise.cli.bench.statistics import ORDER_CASES, PATTERN_CASES, SCAN_CASES
from lanewise.cli.bench.sweep import sweep
from lanewise.cli.bench.training import AUTOGRAD_CASES


class Tier(NamedTuple):
    about: str
    cases: list[Benchmark]
    unit: str = "ms"
    #: The peers that are timed too, or None for all.
    peers: tuple[str, ...] | None = None
    #: The seconds spent on timing each case in each round, and the number of rounds.
    budget: float = 0.15
    rounds: int = 3
    cpu_only: bool = False
    off_cpu_only: bool = False
    needs: str = "numpy"  # a package


_FRAMES = Input((8, 1080, 1920, 3), "uint8")
_POINTS = Input((8 * M, 3))
_LARGE = [
    total(Input((32 * M,))),
    total(Input((8192, 4096)), 0),
    total(Input((8192, 4096)), 1, quick=True),
    total(_POINTS, 0, quick=True),
    total(_POINTS, 1),
    total(Input((128, 64, 56, 56)), (0, 2, 3)),
    total(Input((16384, 4096), "float16"), 1),
    total(Input((16384, 4096), "bfloat16"), 0),
    total(Input((64 * M,), "int8"), quick=True),
    total(Input((16384, 4096), "bool"), 1),
    compare("less_than", Input((16 * M,)), Input((16 * M,)), quick=True),
    compare("equal", Input((4096, 1), "int64"), Input((1, 8192), "int64")),
    compare("greater_equal", Input((8192, 4096), "float16"), Input((4096,), "float16")),
    compare("not_equal", Input((32 * M,), "bfloat16"), Input((32 * M,), "bfloat16")),
    compare("greater_than", _POINTS, Input((3,))),
    flip(Input((4096, 4096)), 0),
    flip(Input((4096, 4096)), 1),
    flip(_FRAMES, 3, quick=True),
    flip(_FRAMES, 2),
    overwrite(Input((200_000, 128)), 50_000),
    accumulate(Input((50_000, 64)), 500_000),
    accumulate(Input((100_000,)), 8 * M, quick=True),
    accumulate(Input((32_000, 512), "bfloat16"), 65_536),
]
_GIGABYTE = [
    total(Input((256 * M,))),
    total(Input((16384, 16384)), 0, spot_axis=1),
    total(Input((16384, 16384)), 1, spot_axis=0),
    total(Input((M, 256)), 0, spot_axis=1),
    total(Input((M, 256)), 1, spot_axis=0),
    compare("less_than", *[Input((8192, 16384))] * 2, spot_axis=0),
    flip(Input((16384, 16384)), 0, spot_axis=1),
    flip(Input((16384, 16384)), 1, spot_axis=0),
]
_CACHED = [
    total(Input((512, 512)), 1, streams=False),
    total(Input((512, 512)), 0, streams=False),
    compare("less_than", Input((512, 512)), Input((512,)), streams=False),
    flip(Input((512, 512)), 1, streams=False),
    accumulate(Input((1024, 64)), 4096, streams=False),
]
_TINY = [
    replace(case, streams=False)
    for case in (
        total(Input((8, 8)), 1),
        compare("less_than", Input((64,)), Input((64,))),
        flip(Input((8, 8)), 1),
        overwrite(Input((8, 8)), 4),
        increment(Input((1,), "int64")),
    )
]
_TINY_TENSORS = [replace(case, arrays_of="torch") for case in _TINY]


def _of_size(rows: int) -> list[Benchmark]:
    x = Input((rows, 1024))
    return [
        total(x, 0, spot_axis=1),
        total(x, 1, spot_axis=0),
        compare("less_than", x, Input((1024,)), spot_axis=0),
        flip(x, 1, spot_axis=0),
        accumulate(Input((rows, 64)), 10 * rows, spot_axis=1),
    ]


def _scaling() -> Iterator[Benchmark]:
    for small, large in zip(_of_size(16_000), _of_size(160_000), strict=True):
        yield small
        yield replace(large, name=f"{small.name}, ten times the size", baseline=small.name)
    for case in (*_of_size(16_000), *_CACHED):
        alone = replace(case, name=f"{case.name}, one thread", timer=timers.on_one_thread)
        yield alone
        name = f"{case.name}, one core busy"
        yield replace(case, name=name, timer=timers.with_a_busy_core, baseline=alone.name)
    name = "CPU time of an idle pool in one second"
    yield replace(_of_size(16_000)[0], name=name, timer=timers.idle_cpu_seconds, streams=False)


#: Stands for the import in the startup tier; it has no call to make.
IMPORT = Benchmark("import", (), {}, streams=False)

_on_cpu = partial(Tier, cpu_only=True)
_on_gpu = partial(Tier, rounds=1, off_cpu_only=True)
_on_tensors = partial(_on_cpu, peers=("torch",), needs="torch")
_compiled = partial(_on_cpu, peers=("torch", "inductor"), budget=0.5)
_alone = partial(Tier, peers=())

TIERS = {
    "large": Tier("single calls on arrays beyond the caches", _LARGE),
    "cached": Tier("single calls on about 1 MiB", _CACHED, unit="us"),
    "tiny": Tier("the cost of a call", _TINY, unit="us"),
    "pipeline": Tier("whole steps of work, fused", PIPELINES),
    "gigabyte": Tier("single calls on 1 GiB", _GIGABYTE, peers=("numpy", "torch"), budget=0.5),
    "program": _on_cpu("NumPy functions under each decorator", PROGRAMS),
    "small": _on_cpu("NumPy functions on small arrays", SMALL_PROGRAMS, unit="us"),
    "loop": _on_cpu(
        "Python's loops, beside Numba", LOOP_CASES, unit="us", peers=("numba", "numba-serial")
    ),
    "fresh": _on_cpu("a new shape on every call", FRESH_CASES, unit="us", peers=("numpy", "torch")),
    "labels": Tier("label patterns, plan reuse, short rows and early exits", LABEL_CASES),
    "math": Tier("transcendental functions, fused rows, stencils and blocks", MATH_CASES),
    "scan": Tier("running sums and moving windows", SCAN_CASES),
    "order": Tier("sorts, selections and bins", ORDER_CASES),
    "exact": Tier("exact sums against the default", EXACT_CASES, peers=("fsum", "xsum")),
    "patterns": _alone("patterned data, long windows and ten times the size", PATTERN_CASES),
    "autograd": _on_tensors("forward and backward on PyTorch tensors", AUTOGRAD_CASES),
    "graphs": _compiled(
        "training steps of PyTorch Geometric's networks", GRAPH_CASES, needs="torch_geometric"
    ),
    "models": _compiled(
        "transformers, a recommender, norms and losses", MODEL_CASES, needs="transformers"
    ),
    "frameworks": _on_tensors("tiny calls on PyTorch tensors", _TINY_TENSORS, unit="us"),
    "startup": _on_cpu(
        "the import, and first calls once the compiler is loaded",
        [IMPORT, *_CACHED],
        peers=("numpy", "jax"),
    ),
    "scaling": _alone(
        "ten times the size, a busy core and an idle pool",
        list(_scaling()),
        budget=0.3,
        rounds=1,
        cpu_only=True,
    ),
    "sweep": _alone(
        "shapes, dtypes and layouts against the memory ceiling", [*sweep()], budget=0.02, rounds=1
    ),
    "huge": _on_gpu("single calls beyond a GPU's cache", HUGE_CASES),
    "huge-labels": _on_gpu("scatters and group sums beyond a GPU's cache", HUGE_LABEL_CASES),
}
MAIN_TIERS = ["large", "cached", "tiny", "pipeline"]


def choose(tier: str, match: str, only_quick: bool) -> list[Benchmark]:
    """The tier's cases whose names hold `match`, and those that they are compared with."""
    cases = TIERS[tier].cases
    wanted = [case for case in cases if match in case.name and (case.quick or not only_quick)]
    names = {name for case in wanted for name in (case.name, case.baseline)}
    return [case for case in cases if case.name in names]


def find(tier: str, name: str) -> Benchmark:
    return next(case for case in TIERS[tier].cases if case.name == name)
