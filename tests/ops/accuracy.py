"""The elementary functions' errors in ulps, against wider oracles.

`python tests/ops/accuracy.py [NAME...]` prints the largest, over every float32 and a million
float64s.
"""

import sys

import ml_dtypes
import mpmath
import numpy as np
import scipy.special

import lanewise as lw

LONG = np.longdouble


def erf(x):
    if x.dtype != LONG:
        return scipy.special.erf(x)
    x = np.clip(x, -7, 7)
    term = total = x  # a series whose terms all have one sign
    for n in range(1, 200):
        term = term * (2 * x * x) / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(LONG(1)))


def erfc(x):
    if x.dtype != LONG:
        return scipy.special.erfc(x)
    size = np.clip(abs(x), 1.5, 30)
    fraction = size  # Laplace's continued fraction, from its far end
    for n in range(300, 0, -1):
        fraction = size + LONG(n) / 2 / fraction
    high = size.astype(np.float32).astype(LONG)  # whose square is exact
    tail = np.exp(-high * high) * np.exp((high - size) * (high + size))
    tail = np.where(x == np.inf, 0, tail / fraction / (2 * np.sqrt(np.arctan(LONG(1)))))
    return np.where(x > 1.5, tail, 1 - erf(x))


def logaddexp(x, y):
    result = np.logaddexp(x, y)
    with mpmath.workprec(250):
        for at in np.flatnonzero(abs(result) < -np.maximum(x, y) / 4):
            high, low = sorted((float(x[at]), float(y[at])), reverse=True)
            exact = mpmath.log1p(mpmath.expm1(high) + mpmath.exp(low))
            result[at] = LONG(mpmath.nstr(exact, 25))
    return result


UNARY = {
    **{
        name: getattr(np, name)
        for names in (
            ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan"),
            ("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        )
        for name in names
    },
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": erf,
    "erfc": erfc,
}
BINARY = {"pow": np.power, "hypot": np.hypot, "atan2": np.atan2, "logaddexp": logaddexp}
ORACLES = UNARY | BINARY


@np.errstate(all="ignore")
def largest_error(name, got, *operands):
    """And where it is. A wrong special value or a zero of the wrong sign is infinitely wrong."""
    wide = LONG if got.dtype == np.float64 else np.float64
    want, info = ORACLES[name](*(x.astype(wide) for x in operands)), ml_dtypes.finfo(got.dtype)
    # Most results are the nearest float, and so at most half an ulp out.
    bits = f"u{got.itemsize}"
    others = (got.view(bits) != want.astype(got.dtype).view(bits)) & ((got == got) | (want == want))
    if not others.any():
        return 0.5, []
    got, want, *operands = (each[others] for each in (got, want, *operands))
    exponents = np.maximum(np.frexp(want)[1] - 1, info.minexp)
    errors = np.ldexp(abs(got - want), info.nmant - exponents)
    odd = np.flatnonzero(~(errors < 1) | (want == 0))
    ours, theirs, nearest = (
        got[odd].astype(wide),
        want[odd],
        want[odd].astype(got.dtype).astype(wide),
    )
    is_nearest = (ours == nearest) & (np.signbit(ours) == np.signbit(nearest))
    is_right = is_nearest | (np.isnan(ours) & np.isnan(theirs))
    errors[odd] = np.where(is_right, 0, np.where(errors[odd] >= 1, errors[odd], np.inf))
    at = errors.argmax()
    return float(errors[at]), [float(x[at]).hex() for x in operands]


def special_values(dtype):
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, 10, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    return np.array([sign * float(size) for size in sizes for sign in (1, -1)]).astype(dtype)


def hard_values(dtype):
    """Near the ends of each range, the zeros, and the seams between methods."""
    info, ln2 = np.finfo(dtype), np.log(2)
    limits = np.array([info.maxexp, info.maxexp + 1, info.minexp, info.minexp - info.nmant - 1])
    listed = [
        *(np.arange(1, 200) * np.pi / 4, np.arange(1, 80) * ln2 / 4, limits, limits * ln2),
        *(2.0 ** np.arange(-60, 61, 0.5), 10.0 ** np.arange(23), [np.sqrt(2) - 1, 4, 6]),
        # The floats that are nearest of all to multiples of pi / 2.
        [6381956970095103 * 2.0**797, 16367173 * 2.0**72, 252.89820861816406, 45.553093477052],
    ]
    centres = np.concatenate(listed).astype(dtype).view(f"i{info.bits // 8}")
    near = (centres[:, None] + np.arange(-2, 3, dtype=centres.dtype)).view(dtype).ravel()
    return np.concatenate([near, -near])


@np.errstate(all="ignore")
def inputs(name, dtype, count, seed=0):
    """About `count` random ones of several kinds, with the special and hard ones."""
    rng, info, n = np.random.default_rng(seed), np.finfo(dtype), count // 6

    def drawn():
        kinds = [
            np.frombuffer(rng.bytes(n * info.bits // 8), dtype),
            *(rng.uniform(-size, size, n) for size in (1, 6, info.maxexp)),
            rng.choice([-1, 1], n) * 2.0 ** rng.uniform(-60, 60, n),
            1 + rng.normal(size=n) * 2.0 ** rng.uniform(-info.nmant, 0, n),
            hard_values(dtype),
        ]
        return rng.permutation(np.concatenate(kinds).astype(dtype))

    specials = special_values(dtype)
    if name == "erfc":  # its tail, down to where it vanishes
        specials = np.append(specials, rng.uniform(0, 28, n).astype(dtype))
    if name in UNARY:
        return [np.concatenate([drawn(), specials])]
    pairs = [(drawn(), drawn()), [each.ravel() for each in np.meshgrid(specials, specials)]]
    if name == "pow":  # results of every size, from bases near 1 too
        base = abs(drawn()[:n])
        pairs.append((base, rng.uniform(-1.1, 1, n) * info.maxexp / np.log2(base)))
        base = 2 ** (
            rng.choice([-0.5, 0.5], n) * rng.uniform(0.9, 1.1, n)
        )  # the hardest logarithms
        pairs.append((base, rng.uniform(-1, 1, n) * info.maxexp / np.log2(base)))
        pairs.append((drawn()[:n], rng.integers(-5, 6, n)))
    if name == "logaddexp":  # probabilities that add up to 1, or nearly
        few = n // 16
        low = np.log(0.5) - rng.random(few) ** 4 * info.maxexp * 0.75
        nudge = 1 + rng.normal(size=few) * 2.0 ** rng.uniform(-1.5 * info.nmant, -1, few)
        pairs.append((low, np.log1p(-np.exp(low.astype(dtype).astype(float))) * nudge))
    return [np.concatenate(side).astype(dtype) for side in zip(*pairs, strict=True)]


def error_on(name, *operands):
    return largest_error(name, getattr(lw, name)(*operands), *operands)


def error_on_float32s(name, step=1):
    """On every `step`-th bit pattern."""
    span = step << 14
    blocks = (np.arange(at, min(at + span, 1 << 32), step, "u4") for at in range(0, 1 << 32, span))
    return max(error_on(name, block.view("f4")) for block in blocks)


if __name__ == "__main__":
    for name in sys.argv[1:] or ORACLES:
        sampled = (error_on(name, *inputs(name, dtype, 10**6)) for dtype in ("f4", "f8"))
        single, double = sampled
        print(name, error_on_float32s(name) if name in UNARY else single, double, flush=True)
