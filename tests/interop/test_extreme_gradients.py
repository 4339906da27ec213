"""Gradients where a step on the way could overflow, vanish or cancel. The oracles are fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from framework_libraries import jax, torch

import lanewise as lw

pytestmark = pytest.mark.frameworks
INF, NAN = math.inf, math.nan


def gradient(function, values, seed=None, dtype=torch.float64):
    x = torch.tensor(values, dtype=dtype, requires_grad=True)
    result = function(x)
    result.backward(torch.ones_like(result) if seed is None else torch.tensor(seed, dtype=dtype))
    return x.grad.double().numpy()


def rounded(exact):
    return float(exact) if abs(exact) < 2**1024 else INF if exact > 0 else -INF


def product_without(values, place):
    return math.prod(Fraction(value) for at, value in enumerate(values) if at != place)


FACTORS = [
    [0, 1e200, 1e200],
    [1e-170, 1e-170],
    [1e200, 1e200, 0, 1e-300, 0, 5],
    [0, 1e200, 1e200, 1e200],
    [-1e-300, 1e-300, 1e300, 1e300, 3, 5e-324],
    [1e300, 1e300, 1e300, 1e-300, 1e-300, 1e-300, 1e-300],
    [2.0**-600] * 40 + [2.0**600] * 40,
]


@pytest.mark.parametrize("values", FACTORS)
def test_products_whose_parts_leave_the_range(values):
    places = range(len(values))
    whole = [rounded(product_without(values, at)) for at in places]
    running = [
        rounded(sum(product_without(values[: end + 1], at) for end in places[at:])) for at in places
    ]
    for function, expected in (
        (lw.prod, whole),
        (lambda x: lw.segment_reduce(x, [0] * len(x), 1, "prod"), whole),
        (lambda x: lw.cumprod(x)[-1], whole),
        (lw.cumprod, running),
    ):
        np.testing.assert_allclose(gradient(function, values), expected, 1e-14)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([INF, 3], [3, INF]),
        ([2, -INF, -3], [INF, -6, -INF]),
        ([INF, 0], [0, INF]),
        ([INF, -INF, 2, INF], [-INF, INF, -INF, -INF]),
        ([NAN, 3], [3, NAN]),
    ],
)
def test_a_factor_that_is_not_finite_is_left_out_of_its_own_gradient(values, expected):
    for function in lw.prod, lambda x: lw.cumprod(x)[-1]:
        np.testing.assert_equal(gradient(function, values), expected)
    np.testing.assert_equal(gradient(lambda x: lw.cumprod(x)[0], values), np.eye(len(values))[0])


def spread_of(name):
    return [
        getattr(lw, name),
        getattr(lw, f"nan{name}"),
        lambda x: getattr(lw, name)(x, where=torch.ones(len(x), dtype=bool)),
        lambda x: lw.segment_reduce(x, [0] * len(x), 1, name),
        lambda x: lw.rolling(x, len(x), name)[-1],
    ]


@pytest.mark.parametrize(
    "values",
    [[1e308, -1e308], [1.7e308, -1.7e308, -1.7e308], [5e-324, 0], [1e15 + 1, 1e15 + 2, 1e15 + 5]],
)
def test_deviations_of_any_size_under_any_mean(values):
    count, exact = len(values), list(map(Fraction, values))
    deviations = [value - sum(exact) / count for value in exact]
    squares = sum(each**2 for each in deviations)
    of_std = [math.sqrt(each**2 / squares / count) * np.sign(each) for each in deviations]
    for function in spread_of("std"):
        np.testing.assert_allclose(gradient(function, values), of_std, 1e-14)
    of_var = [rounded(each * 2 / count) for each in deviations]
    for function in spread_of("var"):
        np.testing.assert_allclose(gradient(function, values), of_var, 1e-14, 5e-324)


def test_a_half_float_deviation_that_overflows_has_its_gradient():
    found = gradient(lambda x: lw.std(x, ddof=1), [6e4, -6e4], dtype=torch.float16)
    np.testing.assert_allclose(found, [0.5**0.5, -(0.5**0.5)], 1e-3)


@pytest.mark.parametrize("quantile", [lw.quantile, lw.nanquantile])
def test_a_share_that_falls_on_a_rank_has_a_slope(quantile):
    x, shares, slopes = torch.tensor([30.0, 0, 10]), [0, 0.25, 0.5, 1], [20, 20, 40, 40]
    fused = lw.fuse(lambda x, q: quantile(x, q))
    for function in fused, quantile:
        assert gradient(lambda q, f=function: f(x, q), shares).tolist() == slopes
        with pytest.raises(lw.InvalidArgumentError, match=r"q is 1\.5"):
            gradient(lambda q, f=function: f(x, q), 1.5)
    assert jax.jit(jax.grad(quantile, 1))(jax.numpy.array([0.0, 10, 20]), 0.5) == 20
    assert gradient(lambda x: quantile(x, [0.5, 1]), [30, 0, 10]).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("size", "dtype"), [(1e30, torch.float32), (1e-30, torch.float32), (1e300, torch.float64)]
)
def test_an_average_of_extreme_products(size, dtype):
    x = torch.tensor([size, 3 * size], dtype=dtype, requires_grad=True)
    weights = torch.tensor([size, size], dtype=dtype, requires_grad=True)
    lw.average(x, weights=weights).backward()
    np.testing.assert_allclose(
        [x.grad.tolist(), weights.grad.tolist()], [[0.5, 0.5], [-0.5, 0.5]], 1e-6
    )


def exact_spread_gradient(name, values):
    count, exact = len(values), list(map(Fraction, values))
    deviations = [value - sum(exact) / count for value in exact]
    if name == "var":
        return [rounded(each * 2 / count) for each in deviations]
    squares = sum(each**2 for each in deviations) or 1
    return [math.sqrt(each**2 / squares / count) * np.sign(each) for each in deviations]


@pytest.mark.parametrize("name", ["std", "var"])
@pytest.mark.parametrize(
    "values",
    [
        [1e308, 1, 1e-300, 3e-300],
        [1e280, 1, 1e-290, 3e-290],
        [1.7e308, -1.7e308, 1e-310, 3e-310, 1, 1e-270, 3e-272, 0],
    ],
)
def test_only_a_window_or_a_group_affects_its_own_gradient(name, values):
    places = np.arange(len(values))
    pairs, whole = [], np.zeros(len(values))
    for end in places[1:]:
        pairs.append(np.zeros(len(values)))
        pairs[-1][end - 1 : end + 1] = exact_spread_gradient(name, values[end - 1 : end + 1])
        for function in (
            lambda x, end=end: lw.rolling(x, 2, name, min_count=1)[end],
            lambda x, end=end: lw.segment_reduce(x, (places + end + 1) // 2, 9, name)[end],
        ):
            np.testing.assert_allclose(gradient(function, values), pairs[-1], 1e-14, 1e-323)
    if name == "std":
        found = gradient(lambda x: lw.rolling(x, 2, name, min_count=1), values)
        np.testing.assert_allclose(found, sum(pairs, whole), atol=1e-14)


@pytest.mark.parametrize(("mean", "dtype"), [(1e15, torch.float64), (1e6, torch.float32)])
def test_a_large_mean_costs_the_gradient_of_weights_nothing(mean, dtype):
    x = mean + torch.tensor([1, 2, 5], dtype=dtype)
    found = gradient(lambda weights: lw.average(x, weights=weights), [1, 1, 1], dtype=dtype)
    np.testing.assert_allclose(found, np.array([-5, -2, 7]) / 9, 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("seed", [NAN, INF])
@pytest.mark.parametrize(("q", "place"), [(0, 0), (0.5, 1), (1, 2)])
def test_a_neighbour_with_no_weight_in_a_quantile_gets_nothing(q, place, seed):
    found = gradient(lambda x: lw.quantile(x, q), [1, 2, 3], seed)
    np.testing.assert_equal(found, np.where(np.arange(3) == place, seed, 0))


@pytest.mark.parametrize("special", [INF, NAN])
def test_an_unused_product_that_is_not_finite_gives_no_gradient(special):
    for function in (
        lambda x: lw.prod(x, 1)[0],
        lambda x: lw.cumprod(x, 1)[0, -1],
        lambda x: lw.segment_reduce(x.ravel(), [0, 0, 1, 1], 2, "prod")[0],
    ):
        assert gradient(function, [[2, 3], [special, 5]]).tolist() == [[3, 2], [0, 0]]
