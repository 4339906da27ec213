"""Promotion, Python scalars and the edge cases of the elementwise ops, with stated answers."""

import itertools
import math
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import lanewise as lw
from lanewise.core import dtypes

NUMPY_DTYPES = [dtype for dtype in dtypes.DTYPES if dtype is not dtypes.BFLOAT16]
RELATIONS = {
    lw.equal: operator.eq,
    lw.not_equal: operator.ne,
    lw.less_than: operator.lt,
    lw.less_equal: operator.le,
    lw.greater_than: operator.gt,
    lw.greater_equal: operator.ge,
}


def empty(dtype):
    return np.empty(0, getattr(dtype, "numpy", dtype))


def test_promotion_is_numpy_2s():
    for a, b in itertools.product(NUMPY_DTYPES, repeat=2):
        assert lw.add(empty(a), empty(b)).dtype == np.result_type(a.numpy, b.numpy)
    for a, scalar in itertools.product(NUMPY_DTYPES, (True, 1, 1.0, np.float64(1), np.int16(1))):
        for op in ("add", "divide"):
            wanted = getattr(np, op)(scalar, empty(a)).dtype
            assert getattr(lw, op)(scalar, empty(a)).dtype == wanted
    assert lw.clip(*map(empty, ("int8", "uint8", "float16"))).dtype == np.float16


@pytest.mark.parametrize(
    ("other", "result"),
    [("float16", "float32"), ("uint8", "bfloat16"), ("int16", "float32"), ("int32", "float64")],
)
def test_bfloat16_meets_others_in_a_dtype_that_holds_both(other, result):
    assert lw.add(empty(bfloat16), empty(other)).dtype.name == result


def edges(dtype):
    whole = [s * 2**p + d for p in (0, 24, 31, 53, 63, 64) for d in (-1, 0, 1) for s in (1, -1)]
    if np.dtype(dtype).kind == "f":
        return np.array([*map(float, whole), 0.5, -0.5, math.inf, -math.inf, math.nan], dtype)
    return np.array([n for n in whole if np.iinfo(dtype).min <= n <= np.iinfo(dtype).max], dtype)


@pytest.mark.parametrize(
    "pair", list(itertools.combinations(["int32", "int64", "uint64", "float32", "float64"], 2))
)
def test_mixed_dtypes_compare_by_exact_value(pair):
    x, y = edges(pair[0]), edges(pair[1])
    results = lw.fuse(lambda a, b: [op(a[:, None], b) for op in RELATIONS])(x, y)
    for got, relation in zip(results, RELATIONS.values(), strict=True):
        assert got.tolist() == [[relation(a, b) for b in y.tolist()] for a in x.tolist()]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["int32", "uint64"]),
    st.sampled_from(list(RELATIONS)),
    st.integers(-(2**70), 2**70) | st.floats() | st.sampled_from(edges("float64").tolist()),
)
def test_a_python_scalar_is_compared_exactly_with_integers(dtype, op, scalar):
    x = edges(dtype)
    assert op(x, scalar).tolist() == [RELATIONS[op](each, scalar) for each in x.tolist()]
    assert op(scalar, x).tolist() == [RELATIONS[op](scalar, each) for each in x.tolist()]


def test_a_python_scalar_takes_a_float_arrays_dtype_but_a_numpy_scalar_does_not():
    tenth = np.array([0.1], np.float32)
    assert lw.equal(tenth, 0.1).all() and not lw.equal(tenth, np.float64(0.1)).any()
    assert lw.less(tenth, 10**400).all() and lw.greater(tenth, -(10**400)).all()


def test_equal_scalars_of_different_types_do_not_share_a_cached_call():
    x = np.array([True, False])
    assert [lw.add(x, one).dtype.name for one in (True, 1, 1.0) * 2] == [
        *("bool", "int64", "float64") * 2
    ]
    zeros = [lw.multiply(np.ones(1), zero)[0] for zero in (0.0, -0.0) * 2]
    assert np.signbit(zeros).tolist() == [False, True] * 2


def test_scalars_alone_are_operands():
    assert repr(lw.add(1, 2.5)) == "np.float64(3.5)"
    assert lw.less(2**80, 2**80 + 1) and lw.where(False, 1, 2) == 2


def test_minimum_and_maximum_propagate_nan_and_order_the_zeros():
    x, y = np.array([np.nan, 1, 0.0, -0.0]), np.array([1, np.nan, -0.0, 0.0])
    assert list(map(str, lw.minimum(x, y))) == ["nan", "nan", "-0.0", "-0.0"]
    assert list(map(str, lw.maximum(x, y))) == ["nan", "nan", "0.0", "0.0"]


def test_casts_to_integers_cut_saturate_and_turn_nan_into_zero():
    x = np.array([1.9, -1.9, 1e30, -1e30, np.inf, np.nan], np.float32)
    assert lw.cast(x, "int8").tolist() == [1, -1, 127, -128, 127, 0]
    assert lw.cast(x, "uint64").tolist() == [1, 0, 2**64 - 1, 0, 2**64 - 1, 0]


def test_division_by_zero_follows_ieee():
    assert list(map(str, lw.divide(np.array([1, -1, 0]), 0))) == ["inf", "-inf", "nan"]


def test_a_bound_beyond_the_dtype_clips_nothing():
    assert lw.clip(np.array([0, 9, 255], np.uint8), -5, 300).tolist() == [0, 9, 255]


def test_any_non_zero_byte_is_a_true_bool():
    odd = np.tile(np.array([0, 1, 2, 255], np.uint8), 100).view(bool)
    assert lw.sum(odd) == 300
    assert lw.equal(odd, True).sum() == lw.logical_and(odd, odd[::-1] | True).sum() == 300


@pytest.mark.parametrize(("value", "result"), [(1.9, 11), (-1.9, 9), (2**53 + 1, 2**53 + 11)])
def test_increment_cuts_its_step_toward_zero(value, result):
    x = np.array([[10]])
    assert lw.increment(x, value) is x and x.item() == result


def test_increment_writes_through_a_view_or_to_out():
    base, out = np.zeros(3, np.float32), np.zeros(1, np.float32)
    lw.increment(base[1:2])
    assert lw.increment(base[1:2], np.array([0.5]), out=out) is out
    assert (base.tolist(), out.tolist()) == ([0, 1, 0], [1.5])
    nothing = np.empty((0, 3))
    assert lw.increment(nothing) is nothing


@pytest.mark.parametrize("value", [128, -129.0, math.nan, math.inf])
def test_increment_refuses_a_step_that_the_dtype_cannot_hold(value):
    x = np.zeros(1, np.int8)
    lw.increment(x, type(value)(1))
    with pytest.raises(lw.InvalidArgumentError, match=r"increment: value is .* int8"):
        lw.increment(x, value)
    assert x == 1


def test_full_takes_its_dtype_from_the_value():
    made = [lw.full((2, 3), value) for value in (True, 7, 0.5, np.float16(2))]
    assert [each.dtype.name for each in made] == ["bool", "int64", "float64", "float16"]
    assert lw.full(np.array([1, 2]), lw.sum(made[3])).numpy().tolist() == [[12, 12]]
    assert isinstance(made[1], lw.Tensor) and made[1].numpy().tolist() == [[7] * 3] * 2
