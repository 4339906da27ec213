"""Values and sizes that have no right answer are refused, and nothing is written."""

import numpy as np
import pytest

import lanewise as lw

A = np.array


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_a_negative_integer_exponent_is_named(dtype, device):
    exponents = np.ones((300, 200), dtype)
    exponents[250, 3], exponents[290, 0] = -2, -1
    y, out = lw.asarray(exponents, device=device), lw.full((300, 200), 7, dtype, device)
    for call in lambda: lw.pow(10, y, out=out), lambda: out**y, lambda: out.__ipow__(y):
        with pytest.raises(lw.InvalidArgumentError, match=r"pow: y is -2 at position \(250, 3\)"):
            call()
    assert (out.numpy() == 7).all()
    assert lw.pow(2.0, y)[250, 3].item() == 0.25


def test_a_negative_exponent_is_refused_on_a_warm_call_of_any_kind():
    fused = lw.fuse(lambda x, y: lw.sum(x ** (y - 1)))
    assert (fused(A([2, 3]), A([3, 3])), lw.pow(A([2]), np.int64(2))) == (13, 4)
    for call in lambda: fused(A([2, 3]), A([3, 0])), lambda: lw.pow(A([2]), np.int64(-1)):
        with pytest.raises(lw.InvalidArgumentError, match="y is -1"):
            call()


def test_a_registered_kernel_gets_no_negative_exponent():
    kernel = lw.register_kernel("pow", replace=True)(lambda _, x, y, out: None)
    try:
        with pytest.raises(lw.InvalidArgumentError, match="y is -2 at position 0"):
            lw.pow(10, A([-2, 2]))
    finally:
        kernel.remove()


def test_accelerate_does_not_put_off_a_refusal():
    @lw.accelerate
    def caught(x):
        try:
            powers = lw.pow(2, x - 1)
        except ValueError:
            return None
        return powers

    assert caught(np.zeros(1 << 20, int)) is None


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int64", np.float64("nan")),
        ("int32", np.float16("inf")),
        ("int64", np.float32(2**63)),
        ("uint8", np.int64(300)),
        ("uint64", np.int8(-1)),
        ("int64", np.uint64(2**63)),
    ],
)
def test_a_constant_that_the_dtype_cannot_hold(dtype, value):
    x, out = lw.full(1, 1, dtype), lw.full(3, 7, dtype)
    fused = lw.fuse(lambda x, value: lw.pad(x, 1, constant_values=value))
    for given in value, A(value), (0, value), lw.asarray(value):
        with pytest.raises(lw.InvalidArgumentError, match=f"constant_values is .*{dtype} holds"):
            lw.pad(x, 1, constant_values=given, out=out)
    assert out.tolist() == [7, 7, 7]
    assert fused(x, type(value)(5)).tolist() == [5, 1, 5]
    for call in (
        lambda: fused(x, value),
        lambda: lw.max(x, initial=value),
        lambda: lw.segment_reduce(x, [0], 2, "max", fill=value),
        lambda: lw.full(1, value, dtype),
    ):
        with pytest.raises(lw.InvalidArgumentError, match="hold"):
            call()


def test_a_lone_float_is_read_as_one_in_a_list_is():
    assert lw.asarray(2.5, "uint8").item() == 2
    for value in np.nan, 300.0:
        with pytest.raises(lw.InvalidArgumentError, match="does not fit uint8"):
            lw.asarray(value, "uint8")


@pytest.mark.parametrize("quantile", [lw.quantile, lw.nanquantile])
def test_a_share_that_a_fused_function_is_given_is_checked(quantile):
    fused, x = lw.fuse(lambda x, q: quantile(x, q)), A([0.0, 10])
    assert fused(x, 0.5).item() == 5
    for q in 1.5, -0.25, np.nan:
        with pytest.raises(lw.InvalidArgumentError, match=f"{quantile.__name__}: q is {q};"):
            fused(x, q)
        with pytest.raises(lw.InvalidArgumentError, match=f"q is {q} at position 1;"):
            fused(x, A([1, q], "f4"))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_a_variance_with_no_degree_of_freedom_is_nan(dtype):
    x = lw.asarray(A([2, 7], dtype))
    for name, ddof in ("var", 2), ("std", 2.5):
        results = (
            getattr(lw, name)(x, ddof=ddof),
            getattr(lw, f"nan{name}")(x, ddof=ddof),
            getattr(x.__array_namespace__(), name)(x, correction=ddof),
            getattr(lw.RunningStats().update(x), name)(ddof),
            lw.segment_reduce(x, [0, 0], 1, name, ddof=ddof),
            lw.rolling(x, 2, name, ddof=ddof)[1],
        )
        assert np.isnan([each.item() for each in results]).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_accelerate_keeps_numpys_infinite_variance():
    x = np.arange(float(1 << 20)).reshape(2, -1)
    assert (lw.accelerate(lambda x: np.var(x * 2, 0, ddof=2))(x) == np.inf).all()


def test_absurd_sizes_are_answered_at_once():
    x = np.zeros(10**6)
    assert lw.diff(x, 10**9).shape == (0,)
    assert lw.diff(np.zeros((10**12, 0), bool), 10**9, 0).shape == (10**12 - 10**9, 0)
    with pytest.raises(lw.InvalidArgumentError, match="n is 500000"):
        lw.diff(x, 500_000)
    with pytest.raises(lw.InvalidArgumentError, match="bins is 2000000000"):
        lw.histogram(x, 2 * 10**9)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([A([np.nan, 3.0])], "uint8"),
        ([[1, 2], A([1, 300])], "uint8"),
        ([lw.asarray([-1])], "uint64"),
        ([A([2.0**63])], "int64"),
        ([A([2.0**60, np.nan])], "int64"),
        ([np.int64(300)], "uint8"),
        (np.float64("nan"), "int64"),
        (np.float16("inf"), "int32"),
        (np.int64(-1), "uint8"),
    ],
)
def test_numpys_numbers_must_fit_as_pythons_must(data, dtype):
    with pytest.raises(lw.InvalidArgumentError, match=f"does not fit {dtype}"):
        lw.asarray(data, dtype)


def test_numbers_that_fit_once_their_fractions_are_cut():
    assert lw.asarray([A([255.5, -0.5])], "uint8").tolist() == [[255, 0]]
    assert lw.asarray([A([2**63 - 1]), [0.5]], "int64").tolist() == [[2**63 - 1], [0]]
    x = A([1], "uint8")
    for kind in float, np.float64, np.float16, lw.asarray:
        assert lw.pad(x, 1, constant_values=(kind(255.5), kind(-0.5))).tolist() == [255, 1, 0]
        for value in 256.0, -1.0:
            with pytest.raises(lw.InvalidArgumentError, match=f"constant_values is {value}"):
                lw.pad(x, 1, constant_values=kind(value))
