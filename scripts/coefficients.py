"""Derives the constants of the elementary functions, and prints `ir/elementary/coefficients.py`.

Each polynomial has the least degree that meets its bound. It is a weighted least-squares fit at
Chebyshev's nodes, which is close to the minimax one. Its coefficients are rounded one at a time
from the lowest, and the others are fitted again to make up for each.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from mpmath import mp, mpf

mp.prec = 400
PRECISIONS = {32: 24, 64: 53}
NODES = 120


class Fit(NamedTuple):
    """`weight` turns the polynomial's error into the relative error of what it is a part of."""

    target: Callable
    weight: Callable
    low: float
    high: float
    spare_bits: int  # the bound is this far below the type's own rounding
    pairs: int = 0  # leading coefficients that have two words


def of_square(function):
    return lambda z: function(mp.sqrt(z))


def unweighted(_):
    return 1


def scaled_erfc(u):
    """Shepherd and Laframboise's form, which stays near 1 for every x from 0 up."""
    x = 4 * (1 + u) / (1 - u)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def fits(bits):
    half_ln2, log_top, quarter_turn = 0.3467, 0.17158**2, 0.8**2
    return {
        "exp": Fit(
            lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.exp(r), -half_ln2, half_ln2, 4
        ),
        "expm1": Fit(
            lambda r: (mp.expm1(r) - r - r**2 / 2) / r**3, lambda r: r**2, -half_ln2, half_ln2, 6
        ),
        "fine expm1": Fit(lambda r: mp.expm1(r) / r, unweighted, -half_ln2, half_ln2, 14, 4),
        "log": Fit(
            of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3), lambda z: z / 2, 0, log_top, 5
        ),
        "fine log": Fit(of_square(lambda s: 2 * mp.atanh(s) / s), unweighted, 0, log_top, 15, 3),
        "sin": Fit(of_square(lambda r: (mp.sin(r) - r) / r**3), lambda z: z, 0, quarter_turn, 4),
        "cos": Fit(
            of_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4),
            lambda z: z**2,
            0,
            quarter_turn,
            5,
        ),
        "fine sin": Fit(of_square(lambda r: mp.sin(r) / r), unweighted, 0, quarter_turn, 6, 2),
        "fine cos": Fit(of_square(mp.cos), unweighted, 0, quarter_turn, 6, 2),
        "atan": Fit(of_square(lambda t: (mp.atan(t) - t) / t**3), lambda z: z, 0, 0.4143**2, 5),
        "fine atan": Fit(of_square(lambda t: mp.atan(t) / t), unweighted, 0, 0.4143**2, 15, 4),
        "scaled erfc": Fit(scaled_erfc, unweighted, -1, {32: 0.45, 64: 0.75}[bits], 5, 8),
        "erf": Fit(of_square(lambda x: mp.erf(x) / x), unweighted, 0, 1, 5, 2),
        "erf tail": Fit(
            lambda u: mp.log(mp.erfc(1 + u)) + (1 + u) ** 2,
            lambda u: mp.erfc(1 + u),
            0,
            {32: 3, 64: 5}[bits],
            4,
        ),
    }


def words(value, precision, count):
    """Floats of this precision whose sum is nearest to `value`."""
    parts = []
    for _ in range(count):
        with mp.workprec(precision):
            part = +value
        parts.append(float(part))
        value -= part
    return tuple(parts)


def least_squares(columns, wanted):
    normal = mp.matrix([[mp.fdot(a, b) for b in columns] for a in columns])
    return mp.lu_solve(normal, mp.matrix([mp.fdot(a, wanted) for a in columns]))


def polynomial(fit, precision):
    angles = (mp.pi * (number + 0.5) / NODES for number in range(NODES))
    nodes = [fit.low + (fit.high - fit.low) * (1 + mp.cos(angle)) / 2 for angle in angles]
    weights, bound = list(map(fit.weight, nodes)), mpf(2) ** -(precision + fit.spare_bits)
    wanted = [weight * fit.target(x) for x, weight in zip(nodes, weights, strict=True)]
    for terms in itertools.count(fit.pairs + 1):
        columns = [[w * x**n for x, w in zip(nodes, weights, strict=True)] for n in range(terms)]
        best = list(least_squares(columns, wanted))
        if (
            max(abs(y - mp.fdot(best, row)) for y, *row in zip(wanted, *columns, strict=True))
            > bound
        ):
            continue
        coefficients, left = [], wanted
        for power, column in enumerate(columns):
            exact = least_squares(columns[power:], left)[0]
            coefficients.append(words(exact, precision, 1 + (power < fit.pairs)))
            rounded = mp.fsum(coefficients[-1])
            left = [y - rounded * x for y, x in zip(left, column, strict=True)]
        if max(map(abs, left)) <= 2 * bound:
            return coefficients


def shown(parts):
    return '"' + " ".join(part.hex() for part in parts) + '"'


def main():
    print(
        '"""Written by scripts/coefficients.py. Each string is a sum of floats, in hexadecimal."""'
    )
    print("\n#: By name and the type's bits.\nCONSTANTS = {")
    constants = {"ln 2": mp.ln2, "1 / ln 2": 1 / mp.ln2, "1 / ln 10": 1 / mp.ln10}
    constants |= {"log10 2": mp.log10(2), "pi / 2": mp.pi / 2, "2 / pi": 2 / mp.pi}
    for (name, value), (bits, precision) in itertools.product(
        constants.items(), PRECISIONS.items()
    ):
        print(f'    ("{name}", {bits}): (')
        for part in words(+value, precision, {"ln 2": 4, "pi / 2": 3}.get(name, 2)):
            print(f"        {shown([part])},")
        print("    ),")
    print("}\n\n#: Likewise, from the lowest power up.\nPOLYNOMIALS = {")
    for bits, precision in PRECISIONS.items():
        for name, fit in fits(bits).items():
            print(f'    ("{name}", {bits}): (')
            for coefficient in polynomial(fit, precision):
                print(f"        {shown(coefficient)},")
            print("    ),")
    with mp.workprec(1400):
        digits = f"{int(mp.floor(2 / mp.pi * mpf(2) ** 1200)):x}"
    print("}\n\n#: Its first 1,200 bits after the point.\nTWO_OVER_PI = (")
    for start in range(0, len(digits), 60):
        print(f'    "{digits[start : start + 60]}"')
    print(")")


if __name__ == "__main__":
    main()
