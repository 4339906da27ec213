"""SciPy's special functions. Each joins the table when a program first calls it."""

from __future__ import annotations

import sys

import numpy as np

from lanewise.graph.methods import OwnArray
from lanewise.ops.elementwise import isnan, where
from lanewise.ops.transcendental import atanh, erf, erfc, log, sigmoid
from lanewise.translation.operands import Operand, converted, result_type, strong
from lanewise.translation.table import TABLE, Build
from lanewise.translation.ufuncs import declare_ufunc


def _logit(x: OwnArray) -> OwnArray:
    """Near a half, the quotient's rounding would be most of its logarithm."""
    return where((x > 0.25) & (x < 0.75), atanh(x * 2 - 1) * 2, log(x / (1 - x)))


def _xlogy(x: Operand, y: Operand) -> OwnArray:
    dtype = result_type(x, y)
    x, y = (converted(strong(each), dtype) for each in (x, y))
    return where((x == 0) & ~isnan(y), 0, x * log(y))


_BY_NAME: dict[str, Build] = {
    "erf": erf,
    "erfc": erfc,
    "expit": sigmoid,
    "logit": _logit,
    "xlogy": _xlogy,
}
NAMES = frozenset(_BY_NAME)


def is_in_the_table(function: object) -> bool:
    if isinstance(function, np.ufunc) and function not in TABLE:
        name = function.__name__
        scipys: object = getattr(sys.modules.get("scipy.special"), name, None)
        if name in NAMES and function is scipys:
            declare_ufunc(function, _BY_NAME[name], is_transcendental=True)
    return function in TABLE
