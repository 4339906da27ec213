"""The array API's ranges, repeats and bounds, where an integer could wrap or a dtype widen."""

import numpy as np
import pytest

import lanewise as lw
import lanewise.array_api as xp


@pytest.mark.parametrize(
    ("start", "stop", "num"),
    [(0, 49, 50), (0.0, 98.0, 50), (-7, 7, 6), (9, -90, 34), (-(2**63), 2**63 - 1, 8), (5, 9, 1)],
)
@pytest.mark.parametrize("endpoint", [True, False])
def test_integer_points_are_exact_and_round_down(start, stop, num, endpoint, device):
    gaps = max(num - endpoint, 1)
    expected = [int(start) + int(stop - start) * i // gaps for i in range(num)]
    points = xp.linspace(start, stop, num, dtype=xp.int64, device=device, endpoint=endpoint)
    assert points.tolist() == expected


def test_float_points_are_numpys_and_never_overflow():
    for given in (0, 49, 50), (0.1, -7.3, 11), (1, 1, 3), (2, 3, 2), (2, 3, 1), (2, 3, 0):
        assert xp.linspace(*given).tolist() == np.linspace(*given).tolist()
    assert xp.linspace(-1.5, 1.5, 4, dtype=xp.int8).tolist() == [-2, -1, 0, 1]
    top = 2.0**1023
    assert xp.linspace(-top, top, 5).tolist() == [-top, -top / 2, 0, top / 2, top]
    assert xp.arange(-top, top, top / 2).tolist() == [-top, -top / 2, 0, top / 2]


@pytest.mark.parametrize(
    "given",
    [(0, 10**20, 25 * 10**18), (-(10**20), 10, 10**20 + 1), (2**63 - 2, 2**64, 2**62), (3, -9, -5)],
)
def test_a_range_of_large_integers_does_not_wrap(given, device):
    values = xp.arange(*given, dtype=xp.float64, device=device)
    assert (values.tolist(), values.device) == (
        [float(each) for each in range(*given)],
        lw.full(1, 0, device=device).device,
    )


def test_a_range_that_its_dtype_cannot_hold_is_refused():
    assert xp.arange(250, 256, dtype=xp.uint8).tolist() == list(range(250, 256))
    assert xp.arange(2**60 + 1, 2**60 + 3, 1.0, dtype=xp.int64).tolist() == [2**60 + 1, 2**60 + 2]
    for call in (
        lambda: xp.arange(0, 10**20, 25 * 10**18),
        lambda: xp.arange(300, dtype=xp.int8),
        lambda: xp.arange(1, -2, -1, dtype=xp.uint64),
        lambda: xp.arange(0.5, 300, dtype=xp.uint8),
        lambda: xp.arange(0.0, xp.inf),
        lambda: xp.linspace(0, 300, 4, dtype=xp.uint8),
        lambda: xp.linspace(0.5, xp.nan, 4, dtype=xp.int64),
    ):
        with pytest.raises(lw.InvalidArgumentError):
            call()


@pytest.mark.parametrize(
    "repeats", [np.uint64([2**64 - 1, 3]), np.int64([2**63 - 1, 2**63 - 1]), np.float64([1.5, 1])]
)
def test_repeats_that_no_array_could_hold_are_refused(repeats):
    with pytest.raises(lw.InvalidArgumentError, match="repeat: repeats"):
        xp.repeat(xp.asarray([1, 2]), xp.asarray(repeats))


def test_clip_keeps_the_dtype_of_x(device):
    def clipped(dtype, *bounds):
        given = [xp.asarray(x, device=device) if type(x) is list else x for x in bounds]
        result = xp.clip(xp.asarray([0, 5, 100], dtype=dtype, device=device), *given)
        assert result.dtype == dtype
        return result.tolist()

    assert clipped(xp.float32, [0.5], [1e300]) == [0.5, 5, 100]
    assert clipped(xp.float32, np.float64(1), 50.0) == [1, 5, 50]
    assert clipped(xp.uint8, [-1, 6, -300], [300, 256, 50]) == [0, 6, 50]
    assert clipped(xp.int8, 1.0, xp.inf) == [1, 5, 100]
    for bounds in ([300],), (None, [-1]), (0.5,), ([xp.nan],):
        with pytest.raises(lw.InvalidArgumentError, match="cannot hold"):
            clipped(xp.uint8, *bounds)


@pytest.mark.parametrize("kind", [np.array, list])
def test_repeats_may_be_any_array(kind):
    assert xp.repeat(xp.asarray([5, 7]), kind([1, 3])).tolist() == [5, 7, 7, 7]
    with pytest.raises(lw.InvalidArgumentError, match="must not be negative"):
        xp.repeat(xp.asarray([5, 7]), kind([1, -3]))


@pytest.mark.parametrize("bounds", [(0, 1), (1, 1), (-3, 0), (None, 5), (0.0, np.int8(1))])
def test_clipped_bools_stay_bools(bounds):
    found = xp.clip(xp.asarray([False, True]), *bounds)
    assert found.dtype == xp.bool
    assert found.tolist() == np.clip([0, 1], *bounds).tolist()
    with pytest.raises(lw.InvalidArgumentError, match="cannot hold"):
        xp.clip(found, 2)
