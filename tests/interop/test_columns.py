"""The columns and tables of pandas, Polars and Arrow."""

import numpy as np
import pytest

import lanewise as lw

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
pytestmark = pytest.mark.frameworks

ODD = 2**53 + 1
COLUMNS = {
    "Int64": lambda values: pd.Series(values, dtype="Int64"),
    "UInt64 array": lambda values: pd.array(values, "UInt64"),
    "Index": lambda values: pd.Index(values, "Int64"),
    "pandas on Arrow": lambda values: pd.Series(values, dtype="int64[pyarrow]"),
    "Categorical": lambda values: pd.Series(values, dtype=object).astype("category"),
    "Polars": pl.Series,
    "Arrow": pa.array,
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
    "chunks": lambda values: pa.chunked_array([values[:1], values[1:]], pa.int64()),
    "encoded chunks": lambda values: pa.chunked_array([pa.array(values).dictionary_encode()]),
}
TABLES = {"pandas": pd.DataFrame, "Polars": pl.DataFrame, "Arrow": pa.table}


def each(makers):
    return pytest.mark.parametrize("make", makers.values(), ids=list(makers))


@each(COLUMNS)
@pytest.mark.parametrize("read", [lw.copy, lw.asarray, lw.fuse(lambda x: lw.add(x, 0))])
def test_a_gap_is_nan_unless_that_would_round_an_integer(make, read):
    np.testing.assert_array_equal(read(make([5, None, 2**60])), [5, np.nan, 2**60])
    assert read(make([ODD, 2**53])).tolist() == [ODD, 2**53]
    with pytest.raises(lw.InvalidArgumentError, match=f"would round its integer {ODD}"):
        read(make([2**53, None, ODD]))


@each(COLUMNS)
def test_a_gap_does_not_become_zero(make):
    with pytest.raises(lw.InvalidArgumentError, match="has gaps"):
        lw.asarray(make([5, None]), "int64")


def test_a_column_is_checked_inside_a_list_but_not_where_floats_are_asked_for():
    column = pd.Series([ODD, None], dtype="Int64")
    with pytest.raises(lw.InvalidArgumentError, match="would round"):
        lw.copy([column, column])
    assert lw.asarray(column, "float64")[0].item() == 2**53


@each(TABLES)
def test_integers_beside_a_column_of_floats(make):
    assert lw.copy(make({"a": [3], "b": [1e300]})).tolist() == [[3, 1e300]]
    with pytest.raises(lw.InvalidArgumentError, match=f"would round its integer {ODD}"):
        lw.copy(make({"a": [0.5], "b": [ODD]}))


def test_arrow_arrays_that_dlpack_cannot_describe():
    for total in lw.nansum(pa.array([1.0, None])), lw.sum(pa.array([True, False])):
        assert type(total) is type(lw.sum(pa.array([1]))) and total.item() == 1
    bits = pa.array([True, False, True, True])[1:]
    assert lw.masked_select(np.arange(3), bits).tolist() == [1, 2]
    assert lw.sum(pa.chunked_array([bits, bits])) == 4
    encoded = pa.table({"a": pa.array([5, None]).dictionary_encode()})
    np.testing.assert_array_equal(lw.copy(encoded), [[5], [np.nan]])
    for call in lw.from_dlpack, lw.increment, lambda x: lw.copy([True], out=x):
        with pytest.raises(lw.InvalidArgumentError, match="refused to be shared"):
            call(pa.array([True]))


@pytest.mark.parametrize("make", [lambda x: pd.Series(x, dtype="boolean"), pl.Series, pa.array])
def test_bools_with_gaps_are_told_what_to_do(make):
    with pytest.raises(lw.InvalidTypeError, match=r"sum: x holds bools with gaps.*fillna\(False\)"):
        lw.sum(make([True, None]))


DOWN_COLUMNS = {
    "rolling": (lambda x, **axis: lw.rolling(x, 2, **axis), lambda x: x.rolling(2).mean()),
    "diff": (lw.diff, lambda x: x.diff()[1:]),
    "cumsum": (lw.cumsum, pd.DataFrame.cumsum),
    "cumprod": (lw.cumprod, pd.DataFrame.cumprod),
    "cummin": (lw.cummin, pd.DataFrame.cummin),
    "cummax": (lw.cummax, pd.DataFrame.cummax),
    "roll": (lambda x, **axis: lw.roll(x, 1, **axis), lambda x: x.iloc[[2, 0, 1]]),
    "sort": (lw.sort, lambda x: x.apply(sorted)),
    "argsort": (lw.argsort, lambda x: x.apply(pd.Series.argsort)),
    "topk": (lambda x, **axis: lw.topk(x, 1, **axis)[0], lambda x: [x.max()]),
}


@each(TABLES)
@pytest.mark.parametrize("name", DOWN_COLUMNS)
def test_a_table_must_be_given_an_axis(make, name):
    (call, in_pandas), data = DOWN_COLUMNS[name], {"a": [3.0, 1.0, 2.0], "b": [5.0, 9.0, 4.0]}
    frame, fused = pd.DataFrame(data), lw.fuse(lambda x: call(lw.add(x, 0)))
    np.testing.assert_array_equal(call(make(data), axis=0), in_pandas(frame))
    np.testing.assert_array_equal(call(make(data), axis=-1), call(frame.to_numpy(), axis=1))
    np.testing.assert_array_equal(fused(frame.to_numpy()), call(frame.to_numpy()))
    np.testing.assert_array_equal(call(frame["a"]), call(frame["a"].to_numpy()))
    for unnamed in call, fused:
        with pytest.raises(lw.InvalidArgumentError, match=f"{name}: x is a table.*axis=0"):
            unnamed(make(data))


@pytest.mark.parametrize("name", DOWN_COLUMNS)
def test_an_array_beside_a_table_is_no_table(name):
    call, frame = DOWN_COLUMNS[name][0], pd.DataFrame([[1.0, 2.0], [4.0, 3.0]])
    w = np.array([[2.0, 1.0], [3.0, 5.0]])
    found = lw.fuse(lambda d, w: lw.sum(d) + call(w * lw.max(d)))(frame, w)
    np.testing.assert_array_equal(found, 10 + call(w * 4))
    with pytest.raises(lw.InvalidArgumentError, match="is a table"):
        lw.fuse(lambda d, w: call(lw.multiply(w, d)))(frame, w)


@pytest.mark.parametrize("name", ["cumsum", "cumprod", "cummin", "cummax", "roll", "sort"])
def test_a_table_is_flattened_on_request(name):
    call, frame = DOWN_COLUMNS[name][0], pd.DataFrame([[1.0, 2.0], [4.0, 3.0]])
    for flattening in call, lw.fuse(call):
        found = flattening(frame, axis=None)
        np.testing.assert_array_equal(found.ravel(), call(np.array([1.0, 2.0, 4.0, 3.0])))


@pytest.mark.parametrize("scan", [np.cumsum, np.cumprod, lambda x: x.cumsum()])
def test_numpys_scans_of_a_table_are_pandas_own(scan):
    frame = pd.DataFrame([[1.0, 2.0], [np.nan, 3.0]])
    pd.testing.assert_frame_equal(lw.fuse(scan)(frame), scan(frame))
