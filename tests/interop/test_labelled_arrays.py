"""pandas and xarray pair elements by label. We pair them by position, or refuse."""

import numpy as np
import pytest

import lanewise as lw

pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")
pytestmark = pytest.mark.frameworks

SERIES = pd.Series([1, 2, 0], index=list("abc"))
FIELD = xr.DataArray(np.arange(9.0).reshape(3, 3), {"lat": [0, 10, 20], "lon": [5, 6, 7]})
BY_LAT, BY_LON = FIELD.sum("lon"), FIELD.sum("lat")


@pytest.mark.parametrize(
    "call",
    [
        lw.subtract,
        lw.array_equal,
        lambda a, b: lw.where(a, 0, b),
        lambda a, b: lw.segment_reduce(a, b, 3),
        lambda a, b: lw.bincount(a, b),
        lambda a, b: lw.index_add(np.arange(3), a, b),
        lambda a, b: lw.scatter(np.arange(3), a, b),
        lw.fuse(lambda a, b: lw.sum((a - lw.mean(a)) * (b + 1))),
        lw.fuse(lambda a, b: a[1:] - b[1:]),
        lw.fuse(lambda a, b: a[1:] - b[:-1]),
        lambda a, b: lw.fuse(lambda a: a - b)(a),
    ],
)
def test_series_must_have_one_index(call):
    expected = call(SERIES.to_numpy(), SERIES.to_numpy())
    for other in SERIES, pd.Series([1, 2, 0], index=list("abc")), SERIES.to_numpy():
        assert np.array_equal(call(SERIES, other), expected)
    with pytest.raises(lw.InvalidArgumentError, match=r"index \['c', 'b', 'a'\].*disagree"):
        call(SERIES, SERIES[::-1])


@pytest.mark.parametrize("multiply", [lw.multiply, lw.fuse(lambda a, b: a * b)])
def test_dimensions_must_meet_their_namesakes(multiply):
    assert np.array_equal(multiply(FIELD, BY_LON), FIELD * BY_LON)
    for other in BY_LAT, FIELD.T, BY_LAT[:1]:
        with pytest.raises(lw.InvalidArgumentError, match=r"dimension 'l..'.*dimension 'l..'"):
            multiply(FIELD, other)
    with pytest.raises(lw.InvalidArgumentError, match=r"\[5, 6, 7\].*\[7, 6, 5\]"):
        multiply(FIELD, BY_LON[::-1])


def test_a_fused_function_is_judged_by_the_axes_that_it_pairs():
    traces = []

    @lw.fuse
    def weighted(x, w):
        traces.append(None)
        return x * w[:, None], lw.sum(x, 1) / w

    for _ in range(2):
        assert np.array_equal(weighted(FIELD, BY_LAT)[0], FIELD * BY_LAT)
    with pytest.raises(lw.InvalidArgumentError, match="disagree"):
        weighted(FIELD, BY_LON)
    assert len(traces) == 1
    assert lw.fuse(lambda a, b: lw.sum(a) - lw.sum(b))(BY_LAT, BY_LON) == 0
    assert np.array_equal(
        lw.fuse(lambda a, b: a - lw.transpose(b))(FIELD, FIELD), FIELD.values - FIELD.values.T
    )


def test_a_frame_meets_a_series_along_the_axis_that_the_op_pairs():
    frame = pd.DataFrame(np.arange(9).reshape(3, 3), index=list("abc"), columns=list("xyz"))
    assert np.array_equal(lw.subtract(frame, frame.mean()), frame - frame.mean())
    assert np.array_equal(lw.segment_reduce(frame, SERIES, 3), frame.groupby(SERIES).sum())
    assert np.array_equal(lw.gather(frame["x"][::-1], SERIES), [3, 0, 6])
    with pytest.raises(lw.InvalidArgumentError, match="disagree"):
        lw.subtract(frame, SERIES)


def test_labels_agree_by_value_in_the_parts_that_meet():
    assert not lw.fuse(lambda a, b: a[::-1][1:] - b)(SERIES, SERIES[::-1][1:]).any()
    plain = pd.Series([1, 2, 0])
    assert not lw.subtract(plain, plain.set_axis(pd.Index([0, 1, 2], "Int64"))).any()
    assert lw.scatter(np.arange(3), plain[:2], plain).tolist() == [0, 1, 2]


def test_notes_on_units_are_no_units():
    a, b = BY_LAT.assign_attrs(units="K"), BY_LAT.assign_attrs(units="kelvin")
    assert np.array_equal(lw.add(a, b), a + b)
