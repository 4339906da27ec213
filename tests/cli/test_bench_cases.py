"""The benchmark's cases, shrunk: every library does the same work, and a wrong result is caught."""

import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from lanewise.cli.bench import calls, libraries, tiers
from lanewise.cli.bench.case import LABELS, NO_DIGIT_RIGHT, Input
from lanewise.cli.bench.tiers import MAIN_TIERS, TIERS
from lanewise.core.device import CPU

# Cases with few rows leave groups empty, where a peer divides 0 by 0.
pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")


def shrunk(case):
    most = 8 if "numba-serial" in case.steps else 128  # its oracle is a loop in plain Python

    def extent(n):
        return n if n <= most else most + n.bit_length()

    operands = [
        replace(
            operand,
            shape=tuple(map(extent, operand.shape)),
            high=extent(operand.high)
            if operand.labels
            and any(word in case.name for word in ("scatter", "message", "hinge", "sparse p"))
            else operand.high,
        )
        for operand in case.operands
    ]
    return replace(case, operands=tuple(operands))


def outcome(name, case):
    library, arrays = libraries.load(name, CPU), case.draw()
    expected = case.expected(arrays)
    return library.to_numpy(libraries.call_of(name, CPU, case, arrays)()), expected


WITH_PEERS = [
    *MAIN_TIERS,
    "gigabyte",
    "program",
    "labels",
    "math",
    "scan",
    "order",
    "huge",
    "huge-labels",
]


@pytest.mark.parametrize("tier", [*WITH_PEERS, "small", "loop", "exact", "patterns", "sweep"])
def test_lanewise_passes_the_checks(tier, soak):
    cases = TIERS[tier].cases
    for case in map(
        shrunk, cases if soak or tier != "sweep" else random.Random(0).sample(cases, 20)
    ):
        assert case.error_ulps(*outcome("lanewise", case)) <= case.allowed_ulps, case.name


@pytest.mark.parametrize("case", TIERS["fresh"].cases, ids=lambda case: case.name)
def test_a_fresh_case_cuts_its_operands_to_lengths_that_do_not_repeat(case):
    call = case.bound(lambda *arrays: tuple(map(len, arrays)), case.draw())
    assert len({call() for _ in range(4000)}) == 4000


@pytest.mark.frameworks
@pytest.mark.parametrize("library", ["lanewise", "torch"])
def test_fresh_and_autograd_cases_give_the_right_answers(library):
    for case in (*TIERS["fresh"].cases, *map(shrunk, TIERS["autograd"].cases)):
        allowed = case.allowed_ulps if library == "lanewise" else 100
        assert case.error_ulps(*outcome(library, case)) <= allowed, case.name


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_compiled_models_have_the_gradients_of_eager_ones():
    for names in ("graphs", "GIN on about 3000 nodes"), ("models", "recommender, training"):
        case = tiers.find(*names)
        assert case.error_ulps(*outcome("lanewise", case)) <= case.allowed_ulps, case.name


def compare_with_oracle(peer):
    for tier in ["pipeline", "loop"] if peer == "numba" else WITH_PEERS:  # it refuses some programs
        for case in (shrunk(case) for case in TIERS[tier].cases if peer in case.steps):
            try:
                result, expected = outcome(peer, replace(case, spot_axis=None))
            except RuntimeError as error:
                assert peer == "paddle" and "not registered" in str(error), case.name
                continue
            if (peer, result.dtype.name) != ("paddle", "int8"):  # its narrow sums wrap
                got, want = result.astype(float), expected.astype(float)
                np.testing.assert_allclose(got, want, 0.04, err_msg=case.name)


@pytest.mark.frameworks
@pytest.mark.parametrize(
    "peer", ["torch", "jax", "paddle", "numba", "opencv", "bottleneck", "numbagg"]
)
def test_each_peer_does_the_same_work(peer):
    # In a process of its own, since loading a peer changes its settings.
    subprocess.run([sys.executable, __file__, peer], check=True)


@pytest.mark.frameworks
@pytest.mark.parametrize("peer", ["fsum", "xsum"])
def test_the_exact_peers_agree_with_us(peer):
    cases = [shrunk(case) for case in TIERS["exact"].cases if peer in case.steps]
    assert cases
    for case in cases:
        assert outcome(peer, case)[0].astype(case.rounded) == outcome("lanewise", case)[0]


@pytest.mark.parametrize("tier", TIERS)
def test_names_are_unique_and_baselines_exist(tier):
    names = [case.name for case in TIERS[tier].cases]
    assert len(set(names)) == len(names)
    assert {case.baseline for case in TIERS[tier].cases} <= {*names, None}


def test_a_matched_case_brings_its_baseline():
    names = [case.name for case in tiers.choose("labels", "into 100, skewed", only_quick=False)]
    assert [name.rpartition(", ")[2] for name in names] == ["uniform", "skewed"]


@pytest.mark.parametrize("pattern", LABELS)
def test_labels_are_in_range(pattern):
    labels = Input((1000,), "int64", 1000, pattern).draw(0)
    assert labels.shape == (1000,) and labels.min() >= 0 and labels.max() < 1000


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "float64"])
def test_operands_vary_and_differ_from_each_other(dtype):
    x, y = calls.compare("equal", *[Input((100,), dtype)] * 2).draw()
    assert x.dtype.name == dtype and x.min() < x.max() and (x != y).any()


def test_error_is_counted_in_units_of_the_last_place():
    case = calls.total(Input((2, 2)), 0)
    expected = np.array([3.0, 1000.0, np.nan])
    result = expected.astype(np.float32)
    assert case.error_ulps(result, expected) == 0
    result.view(np.int32)[1] += 3
    assert case.error_ulps(result, expected) == 3
    for wrong in ([3, np.nan, np.nan], [3, np.inf, np.nan], [3, 1000, 0], [[3, 1000, np.nan]]):
        assert case.error_ulps(np.float32(wrong), expected) == NO_DIGIT_RIGHT


@pytest.mark.parametrize("axis", [0, 1])
def test_a_spot_check_sees_the_last_element(axis):
    case = calls.flip(Input((200, 300), "int8"), axis, spot_axis=1 - axis)
    result, expected = outcome("numpy", case)
    assert case.error_ulps(result, expected) == 0
    result[-1, -1] += 1
    assert case.error_ulps(result, expected) == NO_DIGIT_RIGHT


if __name__ == "__main__":
    compare_with_oracle(sys.argv[1])
