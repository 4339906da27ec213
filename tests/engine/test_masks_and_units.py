"""Inputs that carry more than numbers, with no library but NumPy."""

from collections import deque

import numpy as np
import pytest

import lanewise as lw


class Variable:
    """As netCDF4's, it reads as a masked array."""

    def __init__(self, mask):
        self.mask = mask

    def __array__(self, dtype=None, copy=None):
        return np.ma.array([1.0, 2.0, 3.0, 9e36], mask=self.mask)


@pytest.mark.parametrize("wrap", [lambda variable: variable, np.asanyarray])
@pytest.mark.parametrize(
    "call",
    [
        lw.min,
        lw.fuse(lw.min),
        lambda x: lw.min([x, x]),
        lambda x: lw.min(deque([x])),
        lambda x: lw.min(lw.asarray(x)),
    ],
)
def test_a_mask_that_hides_something_is_refused(wrap, call):
    for clear in np.ma.nomask, [0, 0, 0, 0]:
        assert call(wrap(Variable(clear))) == 1
    with pytest.raises(lw.InvalidTypeError, match="masked array"):
        call(wrap(Variable([0, 0, 0, 1])))


class Quantity(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", None)


def quantity(value, unit):
    made = np.array([value], float).view(Quantity)
    made.unit = unit
    return made


KM, METRES = quantity(2, "km"), quantity(500, "m")


@pytest.mark.parametrize(
    "call",
    [
        lw.add,
        lw.less,
        lw.allclose,
        lambda a, b: lw.where([True], a, b),
        lambda a, b: lw.index_add(a, [0], b),
        lw.fuse(lambda a, b: lw.subtract(lw.mean(lw.flip(a, 0)), lw.abs(b))),
        lambda a, b: lw.fuse(lambda a: lw.add(a, b))(a),
    ],
)
def test_units_that_disagree_are_named(call):
    expected = call(np.array([2.0]), np.array([500.0]))
    for other in quantity(500, "km"), quantity(500, None), np.array([500.0]):
        assert call(KM, other) == expected
    with pytest.raises(lw.InvalidArgumentError, match=r"is in k?m but .* is in k?m"):
        call(KM, METRES)


@pytest.mark.parametrize("step", [lambda x: lw.max(x, initial=0), lw.average, lw.nan_to_num])
def test_a_unit_is_followed_through(step):
    with pytest.raises(lw.InvalidArgumentError, match="is in km but"):
        lw.fuse(lambda a, b: lw.add(step(a), b))(KM, METRES)


def test_units_may_differ_where_the_numbers_stay_right():
    assert lw.divide(METRES, KM) == 250
    assert lw.fuse(lambda a, b: lw.add(lw.multiply(a, 1000), b))(KM, METRES) == 2500
    assert lw.fuse(lambda a, b: lw.where(lw.greater(a, 1), b, 0))(KM, METRES) == 500


def line(unit):
    made = np.array([1.0, 2.0, 4.0]).view(Quantity)
    made.unit = unit
    return made


def one(unit):
    return line(unit)[1:2].copy().reshape(())


BESIDE_X = {
    "edges": lambda x, unit: lw.histogram(x, line(unit))[0],
    "range": lambda x, unit: lw.histogram(x, 2, (0, one(unit)))[0],
    "range array": lambda x, unit: lw.histogram(x, 2, line(unit)[:2])[0],
    "initial": lambda x, unit: lw.min(x, initial=one(unit)),
    "atol": lambda x, unit: lw.isclose(x, 0, atol=one(unit)),
    "nan": lambda x, unit: lw.nan_to_num(x, nan=one(unit)),
    "fill": lambda x, unit: lw.segment_reduce(x, [0, 0, 2], 3, fill=one(unit)),
    "constant": lambda x, unit: lw.pad(x, 1, constant_values=one(unit)),
    "constants": lambda x, unit: lw.pad(x, 1, constant_values=(0, one(unit))),
    "items": lambda x, unit: lw.add(x, [line(unit), line(unit)]),
    "scalar items": lambda x, unit: lw.add(x, [one(unit)] * 3),
}


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("name", BESIDE_X)
def test_every_argument_with_a_unit_is_checked(name, is_fused):
    def call(x, unit):
        return (lw.fuse(BESIDE_X[name]) if is_fused else BESIDE_X[name])(x, unit)

    expected = call(np.asarray(line("km")), None)
    np.testing.assert_array_equal(call(line("km"), "km"), expected)
    with pytest.raises(lw.InvalidArgumentError, match=r"is in k?m but .* is in k?m"):
        call(line("km"), "m")


def test_the_items_of_a_list_and_out_are_checked():
    with pytest.raises(lw.InvalidArgumentError, match="is in km but another is in m"):
        lw.sum([[KM], [METRES]])
    target = line("m")
    with pytest.raises(lw.InvalidArgumentError, match="x is in km but out is in m"):
        lw.flip(line("km"), out=target)
    with pytest.raises(lw.InvalidArgumentError, match="x is in m but value is in km"):
        lw.increment(target[:1], one("km"))
    assert target.tolist() == [1, 2, 4]
    assert lw.flip(line("m"), out=target) is target and target.tolist() == [4, 2, 1]


def test_a_pure_number_has_no_unit_and_an_angle_is_in_radians():
    for call in (
        lambda u: lw.isclose(1.0, 2.0, rtol=one(u)),
        lambda u: lw.quantile([1], line(u) / 4),
    ):
        call("")
        with pytest.raises(lw.InvalidArgumentError, match="is in %; it must be a pure number"):
            call("%")
    for sine in lw.sin, lw.fuse(lambda x: lw.sin(lw.negative(lw.abs(x))) * -1):
        np.testing.assert_allclose(sine(line("rad")), np.sin([1, 2, 4]))
        with pytest.raises(lw.InvalidArgumentError, match=r"is in deg.*radians"):
            sine(line("deg"))


STEPS_IN_THE_UNIT = [
    lambda x: lw.rolling(x, 1),
    lambda x: lw.rolling(x, 2, "std"),
    lambda x: lw.segment_reduce(x, [0, 1, 2], 3, "median"),
    lambda x: lw.bincount([0, 1, 2], x, size=3),
    lambda x: lw.histogram([0, 1, 2], 3, (0, 3), weights=x)[0],
    lambda x: lw.sum_raw(x),
    lambda x: lw.logsumexp(x),
    lambda x: lw.copysign(x, -1),
    lambda x: lw.sqrt(lw.var(x)),
    lambda x: lw.sqrt(lw.add(lw.multiply(x, x), lw.pow(x, 2))),
    lambda x: lw.divide(lw.square(x), x),
    lambda x: lw.topk(x, 3)[0],
]


@pytest.mark.parametrize("step", STEPS_IN_THE_UNIT)
def test_no_op_drops_a_unit(step):
    fused = lw.fuse(lambda a, b: lw.subtract(step(a), b))
    plain = np.asarray(line("km"))
    np.testing.assert_allclose(fused(line("km"), line("km")), step(plain) - plain)
    with pytest.raises(lw.InvalidArgumentError, match=r"is in km but .* is in m"):
        fused(line("km"), line("m"))


@pytest.mark.parametrize("step", [lw.var, lw.log, lw.square, lw.prod, lambda x: lw.multiply(x, x)])
def test_like_functions_of_unlike_units_do_not_meet(step):
    with pytest.raises(lw.InvalidArgumentError, match=r"is in km.* but .* is in m"):
        lw.fuse(lambda a, b: step(a) - step(b))(line("km"), line("m"))


@pytest.mark.parametrize(
    "step", [lw.argmax, lw.sign, lambda x: lw.rolling(x, 2, "count"), lambda x: lw.topk(x, 3)[1]]
)
def test_a_count_or_a_place_has_no_unit(step):
    plain = np.asarray(line("m"))
    found = lw.fuse(lambda a, b: lw.add(step(a), b))(line("km"), line("m"))
    np.testing.assert_array_equal(found, step(plain) + plain)


def test_a_power_of_a_name_may_have_another_name():
    assert lw.fuse(lambda a, b: lw.subtract(lw.square(a), b))(KM, quantity(4, "km2")) == 0
    with pytest.raises(lw.InvalidArgumentError, match=r"is in km\^2 but .* is in m\^2"):
        lw.fuse(lambda a, b: lw.pow(a, 2) - lw.pow(b, 2))(KM, METRES)


def test_a_subclasss_operators_keep_their_own_meaning():
    class Doubling(np.ndarray):
        def __add__(self, other):
            return 2 * np.add(np.asarray(self), other)

    fused = lw.fuse(lambda a, b: lw.abs(a + b))
    assert [fused(np.ones(1).view(kind), 2.0)[0] for kind in (Doubling, np.ndarray)] == [6, 3]
