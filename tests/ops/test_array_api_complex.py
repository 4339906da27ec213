"""The array API on complex numbers, above all where the standard's own suite checks no values."""

from math import inf, nan

import numpy as np
import pytest

import lanewise as lw
import lanewise.array_api as xp

DTYPES = pytest.mark.parametrize("dtype", [xp.complex64, xp.complex128], ids=str)
Z = [[1 + 2j, 1 - 1j, -3j], [0, 1 + 2j, 2]]
GAPPY = [complex(nan, 1), 1j, complex(1, nan), 1j, complex(nan, 1), complex(-0.0, 1), 0.5j]
CALLS = [
    *("z * z", "1j / z[0]", "z**2", "2**z", "z.real * 1j", "xp.abs(z)", "xp.sign(z)"),
    *("xp.real(z)", "xp.imag(z)", "xp.conj(z)", "xp.where(z == 0, 1j, z.real)", "z[z != 0]"),
    *("z @ z.T", "z.real @ z.T", "xp.tensordot(z, z)", "xp.vecdot(z, z[::-1], axis=-2)"),
    *("xp.mean(z, axis=0)", "xp.prod(z, axis=1)", "xp.sum(z.real, dtype=z.dtype)"),
    "xp.cumulative_sum(z, axis=1, include_initial=True)",
    "xp.cumulative_prod(z, axis=1, include_initial=True)",
    *("xp.unique_all(z)", "xp.unique_all(z[:0])", "xp.unique_counts(gappy)"),
    *("xp.nonzero(z)", "xp.count_nonzero(z, axis=0)", "xp.all(z, axis=1)", "xp.astype(z, xp.bool)"),
    *("xp.tril(z)", "xp.diff(z, n=2, prepend=z)", "xp.full_like(z, 2 - 1j)", "xp.from_dlpack(z)"),
    "xp.eye(2, dtype=z.dtype, device=z.device)",
    "xp.linspace(1j, 2 + 3j, 5, device=z.device)",
    "xp.linspace(0, 2 + 3j, 4, dtype=z.dtype, device=z.device, endpoint=False)",
]


def evaluated(source, namespace, dtype, device):
    z, gappy = (namespace.asarray(each, dtype=dtype, device=device) for each in (Z, GAPPY))
    result = eval(source, {"xp": namespace, "z": z, "gappy": gappy})
    return result if isinstance(result, tuple) else (result,)


@DTYPES
@pytest.mark.parametrize("source", CALLS)
def test_calls_give_what_numpy_gives(source, dtype, device):
    pairs = evaluated(source, xp, dtype, device), evaluated(source, np, dtype, "cpu")
    for got, wanted in zip(*pairs, strict=True):
        assert type(got) is lw.Tensor and got.device.backend == device
        np.testing.assert_allclose(got.numpy(), wanted, 8 * xp.finfo(dtype).eps, strict=True)


#: The public suite cannot parse these from the standard's text. The cosine of 2 is negative.
SPECIAL_CASES = [
    *(("abs", z, inf) for z in ((-inf, nan), (nan, inf))),
    *(("abs", z, 3) for z in ((-0.0, -3), (-3, 0))),
    ("abs", (nan, 1), nan),
    ("cosh", (inf, 2), complex(-inf, inf)),
    ("sinh", (inf, 2), complex(-inf, inf)),
    ("exp", (inf, 2), complex(-inf, inf)),
    ("exp", (-inf, 2), complex(-0.0, 0)),
    ("expm1", (inf, 2), complex(-inf, inf)),
    ("expm1", (-inf, 2), complex(-1, 0)),
    *(("isfinite", z, False) for z in ((1, nan), (inf, 1), (1, -inf))),
    *(("isinf", z, True) for z in ((inf, nan), (nan, -inf))),
    *(("isnan", z, True) for z in ((inf, nan), (nan, 1))),
    *(("sign", z, complex(nan, nan)) for z in ((nan, 1), (0, nan), (inf, nan), (nan, -inf))),
    ("sqrt", (nan, inf), complex(inf, inf)),
    ("sqrt", (-inf, 2), complex(0, inf)),
    ("sqrt", (nan, 0), complex(nan, nan)),
    ("tanh", (nan, 2), complex(nan, nan)),
]


@DTYPES
def test_special_cases(dtype, device):
    for name, parts, wanted in SPECIAL_CASES:
        got = getattr(xp, name)(xp.asarray([complex(*parts)], dtype=dtype, device=device))
        # The text tells the signs of zeros apart, and lets NaN equal NaN.
        assert repr(complex(got.item())) == repr(complex(wanted)), (name, parts)


def test_the_namespace_knows_its_complex_dtypes():
    info = xp.__array_namespace_info__()
    assert list(info.dtypes(kind="complex floating")) == ["complex64", "complex128"]
    assert info.default_dtypes()["complex floating"] == xp.asarray(1j).dtype == xp.complex128
    assert xp.finfo(xp.complex64) == xp.finfo(xp.float32)
    assert xp.result_type(xp.float32, 1j) == xp.complex64
    assert xp.result_type(xp.float64, xp.complex64) == xp.complex128
    assert xp.can_cast(xp.float32, xp.complex64) and not xp.can_cast(xp.complex64, xp.float64)


def test_one_end_of_a_complex_line_may_be_a_large_integer():
    assert xp.linspace(2**70, 2j, 3).tolist() == [2**70, 2**69 + 1j, 2j]


@pytest.mark.parametrize(
    "source",
    [
        *("xp.sort(z)", "xp.max(z)", "z < z", "xp.clip(z, 0, 1)", "xp.isin(z, z)"),
        *("xp.astype(z, xp.float64)", "xp.full(2, 1j, dtype=xp.float64)"),
        "xp.linspace(0, 1j, 3, dtype=xp.float64)",
    ],
)
def test_an_order_or_a_lost_imaginary_part_is_refused(source):
    with pytest.raises(lw.InvalidTypeError, match="complex"):
        evaluated(source, xp, xp.complex64, "cpu")
