"""pandas and xarray pair elements by label. We pair them by position, or refuse."""

import numpy as np
import pytest

import lanewise as lw

pd, xr = pytest.importorskip("pandas"), pytest.importorskip("xarray")
pytestmark = pytest.mark.frameworks

SERIES = pd.Series([1, 2, 0], index=list("abc"))
FIELD = xr.DataArray(np.arange(9.0).reshape(3, 3), {"lat": [0, 10, 20], "lon": [5, 6, 7]})
BY_LAT, BY_LON = FIELD.sum("lon"), FIELD.sum("lat")


def by_position(function):
    """Fused, on the results of an op. The arguments' own operators would be their library's."""
    return lw.fuse(lambda *args: function(*[x if np.isscalar(x) else lw.copy(x) for x in args]))


def test_the_operators_of_labelled_arguments_are_their_librarys():
    def function(a, b):
        return (a - b).sum() + lw.sum(a), a * b

    fused = lw.fuse(function)
    for _ in range(2):
        total, product = fused(SERIES, SERIES[::-1])
        assert total == SERIES.sum()
        pd.testing.assert_series_equal(product, SERIES * SERIES[::-1])
    pd.testing.assert_series_equal(lw.fuse(lambda x: x * SERIES)(np.ones(3)), SERIES * 1.0)
    assert lw.fuse(lambda a: (lw.sum(a), a.dtype))(SERIES.astype("Int64"))[1] == "Int64"
    with pytest.raises(lw.TracingError, match="runs as it is"):
        lw.explain(lw.fuse(function), SERIES, SERIES)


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
        by_position(lambda a, b: lw.sum((a - lw.mean(a)) * (b + 1))),
        by_position(lambda a, b: a[1:] - b[1:]),
        by_position(lambda a, b: a[1:] - b[:-1]),
        lambda a, b: lw.fuse(lambda a: lw.subtract(a, b))(a),
    ],
)
def test_series_must_have_one_index(call):
    expected = call(SERIES.to_numpy(), SERIES.to_numpy())
    for other in SERIES, pd.Series([1, 2, 0], index=list("abc")), SERIES.to_numpy():
        assert np.array_equal(call(SERIES, other), expected)
    with pytest.raises(lw.InvalidArgumentError, match=r"index \['c', 'b', 'a'\].*disagree"):
        call(SERIES, SERIES[::-1])


@pytest.mark.parametrize("multiply", [lw.multiply, by_position(lambda a, b: a * b)])
def test_dimensions_must_meet_their_namesakes(multiply):
    assert np.array_equal(multiply(FIELD, BY_LON), FIELD * BY_LON)
    for other in BY_LAT, FIELD.T, BY_LAT[:1]:
        with pytest.raises(lw.InvalidArgumentError, match=r"dimension 'l..'.*dimension 'l..'"):
            multiply(FIELD, other)
    with pytest.raises(lw.InvalidArgumentError, match=r"\[5, 6, 7\].*\[7, 6, 5\]"):
        multiply(FIELD, BY_LON[::-1])


def test_a_fused_function_is_judged_by_the_axes_that_it_pairs():
    traces = []

    @by_position
    def weighted(x, w):
        traces.append(None)
        return x * w[:, None], lw.sum(x, 1) / w

    for _ in range(2):
        assert np.array_equal(weighted(FIELD, BY_LAT)[0], FIELD * BY_LAT)
    with pytest.raises(lw.InvalidArgumentError, match="disagree"):
        weighted(FIELD, BY_LON)
    assert len(traces) == 1
    assert by_position(lambda a, b: lw.sum(a) - lw.sum(b))(BY_LAT, BY_LON) == 0
    assert np.array_equal(
        by_position(lambda a, b: a - lw.transpose(b))(FIELD, FIELD), FIELD.values - FIELD.values.T
    )


def test_a_frame_meets_a_series_along_the_axis_that_the_op_pairs():
    frame = pd.DataFrame(np.arange(9).reshape(3, 3), index=list("abc"), columns=list("xyz"))
    assert np.array_equal(lw.subtract(frame, frame.mean()), frame - frame.mean())
    assert np.array_equal(lw.segment_reduce(frame, SERIES, 3), frame.groupby(SERIES).sum())
    assert np.array_equal(lw.gather(frame["x"][::-1], SERIES), [3, 0, 6])
    with pytest.raises(lw.InvalidArgumentError, match="disagree"):
        lw.subtract(frame, SERIES)


def test_labels_agree_by_value_in_the_parts_that_meet():
    assert not by_position(lambda a, b: a[::-1][1:] - b)(SERIES, SERIES[::-1][1:]).any()
    plain = pd.Series([1, 2, 0])
    assert not lw.subtract(plain, plain.set_axis(pd.Index([0, 1, 2], "Int64"))).any()
    assert lw.scatter(np.arange(3), plain[:2], plain).tolist() == [0, 1, 2]


def test_notes_on_units_are_no_units():
    a, b = BY_LAT.assign_attrs(units="K"), BY_LAT.assign_attrs(units="kelvin")
    assert np.array_equal(lw.add(a, b), a + b)


REARRANGEMENTS = {
    "roll": lambda x: lw.roll(x, 1),
    "roll along": lambda x: lw.roll(x, 2, 0),
    "pad": lambda x: lw.pad(x, 1),
    "reflect": lambda x: lw.pad(x, 1, "reflect"),
    "concat": lambda x: lw.concat([x, x]),
    "stack": lambda x: lw.stack([x, x]),
    "cumsum": lw.cumsum,
    "cummax": lw.cummax,
    "reshape": lambda x: x.reshape(-1, 1),
    "ravel": lambda x: x[None].ravel(),
    "repeat": lambda x: x.repeat(2),
    "gather": lambda x: lw.gather(x, [2, 0]),
    "index": lambda x: x[np.array([2, 0])],
    "softmax": lw.softmax,
    "rolling": lambda x: lw.rolling(x, 2),
    "scatter": lambda x: lw.scatter(x, [0], [5]),
    "index_add": lambda x: lw.index_add(x, [0], [5]),
    "segment_softmax": lambda x: lw.segment_softmax(x, [0, 0, 1], 2),
    "searchsorted": lambda x: lw.searchsorted([1], x),
}


@pytest.mark.parametrize("step", REARRANGEMENTS.values(), ids=list(REARRANGEMENTS))
def test_no_op_drops_labels(step):
    fused, plain = by_position(lambda a, b: step(a) - step(b * 2)), SERIES.to_numpy()
    np.testing.assert_allclose(fused(SERIES, SERIES.copy()), fused(plain, plain))
    with pytest.raises(lw.InvalidArgumentError, match="disagree"):
        fused(SERIES, SERIES[::-1])


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: lw.average(a, weights=b),
        lambda a, b: lw.average(a, 0, b),
        lambda a, b: lw.histogram(a, 2, (0, 2), weights=b)[0],
        lambda a, b: lw.segment_softmax(a, b, 3),
        lambda a, b: lw.segment_reduce(a, b, 3, "median"),
        lambda a, b: lw.logsumexp(a, where=b > 0),
        lambda a, b: lw.masked_select(a, b > 0),
        lambda a, b: lw.sum([a, b], 0),
        lambda a, b: lw.subtract([a, a], b),
        by_position(lambda a, b: a @ b),
    ],
)
def test_every_pair_of_operands_is_checked(call):
    np.testing.assert_array_equal(call(SERIES, SERIES), call(*[SERIES.to_numpy()] * 2))
    with pytest.raises(lw.InvalidArgumentError, match="disagree"):
        call(SERIES, SERIES[::-1])


def test_labels_are_followed_through_a_join():
    other = pd.Series([7, 8], index=list("xy"))
    whole, fused = (
        pd.concat([SERIES, other]),
        by_position(lambda a, b, c: lw.concat([a, b])[::-2] - c),
    )
    assert not fused(SERIES, other, whole[::-2]).any()
    with pytest.raises(lw.InvalidArgumentError, match="disagree"):
        fused(SERIES, other[::-1], whole[::-2])


@pytest.mark.parametrize("columns", ["xy", "xyz"])
@pytest.mark.parametrize(
    "summary",
    [
        lambda x: lw.median(x, 0),
        lambda x: lw.quantile(x, [0.1, 0.5, 0.9], 0),
        lambda x: lw.average(x, 0, np.ones(3)),
        lambda x: lw.logsumexp(x, 0, keepdim=True),
        lambda x: lw.segment_reduce(x, [0, 0, 1], 3),
        lambda x: np.ones(3) @ x,
        lambda x: lw.topk(x, 1, 0)[0],
    ],
)
def test_a_summary_keeps_the_labels_of_the_other_axis(summary, columns):
    frame = pd.DataFrame(np.ones((3, len(columns))), list("abc"), list(columns))
    fused, means = by_position(lambda x, m: summary(x) - m), frame.mean()
    np.testing.assert_allclose(fused(frame, means), summary(frame.to_numpy()) - 1)
    with pytest.raises(lw.InvalidArgumentError, match="disagree"):
        fused(frame, means[::-1])


def test_groups_of_differently_labelled_rows_may_meet():
    fused = by_position(lambda a, b: lw.bincount(a, size=3) - lw.bincount(b, size=3))
    assert not fused(SERIES, SERIES[::-1]).any()


@pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")
@pytest.mark.parametrize("library", ["astropy.units", "pint"])
def test_real_units_are_multiplied_by_their_library(library):
    module = pytest.importorskip(library)
    unit = module.UnitRegistry().Unit if library == "pint" else module.Unit
    speed, time, km, m = (np.array([2.0, 3.0]) * unit(x) for x in ("km/s", "s", "km", "m"))
    travelled = by_position(lambda speed, time, start: speed * time + start)
    assert travelled(speed, time, km).tolist() == [6, 12]
    assert lw.histogram(km, km)[0].tolist() == [2]
    assert lw.add(km, km, out=(total := km * 0)) is total and all(total == km * 2)
    for call in (
        lambda: travelled(speed, time, m),
        lambda: lw.histogram(km, m),
        lambda: lw.add(km, m),
        lambda: lw.copy(km, out=m),
        lambda: lw.sum([km, m]),
        lambda: lw.pad(km, 1, constant_values=m[0]),
    ):
        with pytest.raises(lw.InvalidArgumentError, match="units are not converted"):
            call()
    with pytest.raises(lw.Error, match="initial"):
        lw.max(km, initial=m[0])


@pytest.fixture(scope="module", params=["astropy.units", "pint"])
def of(request):
    """Makes the quantity [1, 2, 4] in a unit."""
    module = pytest.importorskip(request.param)
    make = module.UnitRegistry().Quantity if request.param == "pint" else module.Quantity
    return lambda unit: make(VALUES.copy(), unit)


VALUES = np.array([1.0, 2.0, 4.0])
stripping_units = pytest.mark.filterwarnings("ignore:The unit of the quantity is stripped")


@stripping_units
@pytest.mark.parametrize(
    ("function", "right", "wrong"),
    [
        (lambda a, b: a**3 - b, "km km**3", "km km"),
        (lambda a, b: lw.pow(a, 2) - b, "km km**2", "km m**2"),
        (lambda a, b: a ** (1 / 3) - b, "km**3 km", "km**3 m"),
        (lambda a, b: a**2 - b**2, "km km", "km m"),
        (lambda a, b: a**0.5 - b, "km**2 km", "km**2 m"),
        (lambda a, b: lw.prod(a) - b, "km km**3", ""),
        (lambda a, b: lw.segment_reduce(a, [0, 0, 0], 1, "prod") - b, "km km**3", ""),
        (lambda a, b: a ** np.full(3, 2.0) - b, "km km**2", ""),
        (lambda a, b: lw.sum(lw.softmax(a) * b) - b, "km s", ""),
        (lambda a, b: lw.exp(a) * b - lw.tanh(a) * b - b, "km s", ""),
        (lambda a, b: a.astype(bool) * b - b, "km s", ""),
        (lambda a, b: lw.log(a) - lw.log(b), "km s", "km m"),
        (lambda m, a, f: m * a - f, "kg m/s**2 N", "g m/s**2 N"),
        (lambda i, r, v: i * r - v, "A ohm V", "A ohm s"),
        (lambda a, b: a - b, "N kg*m/s**2", "N g*m/s**2"),
        (lambda f, t: lw.sin(f * t), "Hz s", "Hz ms"),
        (lambda w, t: lw.sin(w * t), "rad/s s", "deg/s s"),
    ],
)
def test_units_follow_powers_and_functions(of, function, right, wrong):
    fused, names = by_position(function), right.split()
    np.testing.assert_allclose(fused(*map(of, names)), function(*[VALUES] * len(names)))
    if wrong:
        with pytest.raises(lw.InvalidArgumentError, match="units are not converted"):
            fused(*map(of, wrong.split()))


@stripping_units
def test_each_calls_exponent_decides_the_unit(of):
    fused = by_position(lambda a, n, b: a ** (n + 1) - b)
    for n in 2, 3, 2.0, 3.0, np.float64(2), np.float64(3):
        right, wrong = of(f"km**{n:g}"), of(f"km**{5 - n:g}")
        assert lw.pow(of("km"), n, out=right) is right
        assert np.array_equal(np.asarray(right), VALUES**n)
        with pytest.raises(lw.InvalidArgumentError, match="out is in"):
            lw.pow(of("km"), n, out=wrong)
        assert np.array_equal(np.asarray(wrong), VALUES)
    for n in 2.0, 3.0:
        assert not fused(of("km"), n - 1, lw.pow(of("km"), n, out=of(f"km**{n:g}"))).any()
        with pytest.raises(lw.InvalidArgumentError, match="units are not converted"):
            fused(of("km"), n - 1, of("km"))


@stripping_units
def test_units_that_cannot_be_multiplied():
    u, pint = pytest.importorskip("astropy.units"), pytest.importorskip("pint").UnitRegistry()
    spread = by_position(lambda a, b: lw.var(a) - lw.var(b))
    celsius, fahrenheit = pint.Quantity(VALUES, "degC"), pint.Quantity(VALUES, "degF")
    for a, b in (VALUES * u.ABmag, VALUES * u.STmag), (celsius, fahrenheit):
        assert spread(a, a.copy()) == 0
        with pytest.raises(lw.InvalidArgumentError, match="units are not converted"):
            spread(a, b)
    with pytest.raises(lw.InvalidArgumentError, match="units are not converted"):
        lw.add(celsius, pint.Quantity(VALUES, "K"))
    heat = by_position(lambda k, t, q: k * (t - t[0]) + q)
    found = heat(pint.Quantity(VALUES, "W/K"), celsius, pint.Quantity(VALUES, "W"))
    assert found.tolist() == [1, 4, 16]


@stripping_units
def test_a_data_array_has_the_unit_of_its_data(of):
    km, m = xr.DataArray(of("km")), xr.DataArray(of("m"))
    assert lw.add(km, km).tolist() == [2, 4, 8]
    for call in lw.add, by_position(lambda a, b: a - b), lambda a, b: lw.sum([a, b]):
        for other in m, of("m"):
            with pytest.raises(lw.InvalidArgumentError, match="units are not converted"):
                call(km, other)
