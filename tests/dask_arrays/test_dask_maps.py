import numpy as np
import pytest
from chunking import BFLOAT16, assert_accurate, assert_same, chunked, da, exact, sample

import lanewise as lw

pytestmark = pytest.mark.frameworks

SHAPE = (7, 9)
UNARY = "negative abs sqrt logical_not isnan isinf isfinite copy flip transpose"
BINARY = """add subtract multiply divide minimum maximum logical_and logical_or logical_xor isclose
equal not_equal less less_equal greater greater_equal"""


def awkward(seed):
    x = np.round(sample(SHAPE, "float32", seed) * 4 - 3)
    x.flat[seed::11], x.flat[seed + 3 :: 17] = np.nan, np.inf
    return x


@pytest.mark.parametrize("name", UNARY.split() + BINARY.split())
def test_each_op_matches_numpy(name):
    arrays = [awkward(seed) for seed in range(1 if name in UNARY.split() else 2)]
    lazy = [chunked(array, seed) for seed, array in enumerate(arrays)]
    with np.errstate(all="ignore"):
        assert_same(getattr(lw, name)(*lazy), getattr(np, name)(*arrays))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", BFLOAT16, "float64"])
def test_each_kind_of_dtype_passes_through(dtype):
    x, y = sample(SHAPE, dtype), sample(SHAPE, dtype, 1)
    assert_same(lw.where(chunked(x < y), chunked(x, 1), chunked(y, 2)), np.where(x < y, x, y))


@pytest.mark.parametrize("shape", [(), (1,), (9,), (7, 1), (1, 1), (3, 1, 9), SHAPE])
@pytest.mark.parametrize("wrap", [chunked, np.asarray, np.ndarray.tolist])
def test_broadcasting_with_dask_numpy_and_lists(shape, wrap):
    x, y = sample(SHAPE, "float64"), sample(shape, "float64", 1)
    assert_same(lw.subtract(wrap(y), chunked(x, 5)), y - x)


def test_numpy_operands_of_any_layout_are_taken_as_they_are_at_the_call():
    x, base = sample(SHAPE, "int32"), sample((18, 7), "int32", 1)
    for y in (base[::-2].T, base.astype(">i4")[:9].T, np.broadcast_to(base[0, :1], SHAPE)):
        assert_same(lw.add(chunked(x), y), x + y)
    y = np.ones(SHAPE, np.int32)
    lazy = lw.add(chunked(x), y)
    y[:] = 0
    assert_same(lazy, x + 1)


def test_byte_swapped_chunks():
    x = sample(SHAPE, "int16")
    assert_same(lw.flip(chunked(x.astype(">i2")), 0), x[::-1])


def test_scalars_are_read_on_each_call():
    x = sample(SHAPE, "float32")
    for low in (0.75, 1.25):
        assert_same(lw.clip(chunked(x), low, 1.3), np.clip(x, low, 1.3))
    assert_same(lw.less(chunked(sample(SHAPE, "uint8")), 300), np.ones(SHAPE, bool))


def test_cast_keeps_our_rule_rather_than_numpys():
    x = np.array([np.nan, 1e10, -1e10, -1.9, 7.9])
    assert_same(lw.cast(chunked(x), "int8"), np.array([0, 127, -128, -1, 7], np.int8))


@pytest.mark.parametrize("seed", range(6))
def test_flips_and_transposes(seed):
    rng = np.random.default_rng(seed)
    x = sample(tuple(rng.integers(1, 6, 3)), "int16")
    order = tuple(rng.permutation(3).tolist())
    assert_same(lw.transpose(chunked(x, seed), order), x.transpose(order))
    assert_same(lw.flip(chunked(x, seed), order[: seed % 4]), np.flip(x, order[: seed % 4]))


def test_chunks_are_kept_even_if_the_answer_ignores_the_values():
    x = da.ones(SHAPE, dtype="int32", chunks=((3, 4), (2, 6, 1)))
    assert lw.add(x, 1).chunks == lw.isnan(x).chunks == x.chunks
    assert lw.flip(x, 1).chunks == ((3, 4), (1, 6, 2))
    assert_same(lw.isnan(x), np.zeros(SHAPE, bool))


@pytest.mark.parametrize("shape", [(), (0,), (4, 0)])
def test_0d_and_empty_arrays(shape):
    x = sample(shape, "float32")
    assert_same(lw.multiply(chunked(x), 2), x * 2)
    assert_same(lw.flip(chunked(x)), x)


def test_a_result_of_numpy_arrays_alone_is_numpys():
    x = sample(SHAPE, "float32")
    lazy, plain = lw.fuse(lambda a, b: (lw.max(a), lw.max(b)))(chunked(x), x)
    assert type(plain) is np.float32 and lazy.compute() == plain == x.max()


def test_a_fused_function_returns_its_structure():
    weights = np.arange(9, dtype=np.float32)

    @lw.fuse
    def summarise(x, *, scale):
        y = x * weights * scale
        return {"y": y, "range": (lw.min(y), lw.max(y)), "scale": scale, "label": "text"}

    x = sample(SHAPE, "float32")
    for scale in (2.0, 0.3):
        got, y = summarise(chunked(x), scale=scale), x * weights * scale
        assert_same(got["y"], y)
        assert_same(got["range"][0], y.min())
        assert_same(got["range"][1], y.max())
        assert got["scale"] == scale
        assert got["label"] == "text"


def test_a_fused_function_can_use_its_own_reductions():
    x = sample(SHAPE, "float32")
    assert_same(lw.fuse(lambda a: a - lw.max(a, axis=0))(chunked(x)), x - x.max(0))
    dot = lw.fuse(lambda a, b: lw.sum(lw.sum(lw.cast(a, "float64") * b, axis=1)))
    assert_accurate(dot(chunked(x), chunked(x, 1)), (exact(x) ** 2).sum(), "float64")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:] - x[:-1],
        lambda x: x[::-3, 1::4] + x[0, 0],
        lambda x: x[5:1:-2, None, 3] * x[2],
        lambda x: x[:, 8:] + x[6:],
        lambda x: x[3:3],
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_slices_in_a_fused_function_cross_chunks(function, seed):
    x = sample(SHAPE, "int32")
    assert_same(lw.fuse(function)(chunked(x, seed)), function(x))


def test_a_long_fused_function_is_split():
    def steps(x):
        for _ in range(40):
            x = x * 3 + 1
        return x

    x = sample(SHAPE, "int32")
    assert_same(lw.fuse(steps)(chunked(x)), steps(x))


def test_a_fused_chain_adds_no_tasks_for_its_steps():
    x = da.ones(100, chunks=10)
    assert len(lw.fuse(lambda a: lw.sum((a * 2 + 1) / a - 2))(x).dask) == len(lw.sum(x).dask)
