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
    unit = None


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
        lw.fuse(lambda a, b: lw.mean(a[:1]) - abs(b)),
        lambda a, b: lw.fuse(lambda a: a + b)(a),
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
        lw.fuse(lambda a, b: step(a) + b)(KM, METRES)


def test_units_may_differ_where_the_numbers_stay_right():
    assert lw.divide(METRES, KM) == 250
    assert lw.fuse(lambda a, b: a * 1000 + b)(KM, METRES) == 2500
    assert lw.fuse(lambda a, b: lw.where(a > 1, b, 0))(KM, METRES) == 500
