"""The core ops and their gradients beside Paddle's own, on random inputs."""

import subprocess
import sys

import numpy as np
import pytest
from framework_libraries import PADDLE, leaf, paddle

import lanewise as lw

pytestmark = pytest.mark.frameworks
COMPARISONS = ["equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"]


@pytest.fixture(params=["int32", "int64", "float32", "float64"] * 3)
def draw(request):
    """Small quarters, so that ties are common and Paddle's sums are exact too."""
    rng = np.random.default_rng(request.param_index)

    def tensor(*shape):
        return paddle.to_tensor(np.asarray(rng.integers(-20, 20, shape) / 4).astype(request.param))

    tensor.rng, tensor.shape = rng, rng.integers(1, 20, rng.integers(1, 4)).tolist()
    return tensor


def same(ours, theirs):
    assert isinstance(ours, paddle.Tensor)
    np.testing.assert_array_equal(ours.numpy(), theirs.numpy(), strict=True)


def test_sum_and_flip(draw):
    x = draw(*draw.shape)
    axes = draw.rng.permutation(x.ndim)[: draw.rng.integers(1, 4)].tolist()
    same(lw.sum(x), paddle.sum(x))
    same(lw.sum(x, axes, keepdim=True), paddle.sum(x, axes, keepdim=True))
    same(lw.flip(x, axes), paddle.flip(x, axes))


def test_comparisons(draw):
    x, y = draw(*draw.shape), draw(*draw.shape[1:])
    for name in COMPARISONS:
        same(getattr(lw, name)(x, y), getattr(paddle, name)(x, y))


def test_increment(draw):
    x = draw(1)
    same(lw.increment(x.clone(), -2.5), paddle.increment(x.clone(), -2.5))


@pytest.mark.parametrize("overwrite", [True, False])
def test_scatter(draw, overwrite):
    rows, *row = draw.shape
    x, updates = draw(rows, *row), draw(12, *row)
    index = paddle.to_tensor(draw.rng.integers(-rows, rows, 10))
    same(lw.scatter(x, index, updates, overwrite), paddle.scatter(x, index, updates, overwrite))


def test_gradients_of_the_core_ops():
    rng = np.random.default_rng(0)
    data, weights = rng.random((2, 5, 3)), paddle.to_tensor(rng.random(5))
    index, found = paddle.to_tensor([4, 0, 4, 1, 1]), []
    for ops in lw, paddle:
        x, updates = leaf(PADDLE, data[0]), leaf(PADDLE, data[1])
        rows = ops.sum(ops.flip(ops.scatter(x, index, updates, False), [0]), 1)
        found.append(paddle.grad((rows * weights).sum(), [x, updates]))
    for ours, theirs in zip(*found, strict=True):
        same(ours, theirs)


def test_a_reversed_view_is_read_in_place():
    x = paddle.arange(5)[::-1]
    assert lw.copy(x).tolist() == [4, 3, 2, 1, 0]


def test_what_is_not_plain_memory_is_refused():
    with pytest.raises(lw.InvalidTypeError, match="sparse"):
        lw.sum(paddle.eye(2).to_sparse_coo(2))


def test_a_static_graph_is_refused():
    def total(x):
        return lw.sum(x)

    with pytest.raises(lw.InvalidTypeError, match="static Paddle graph"):
        paddle.jit.to_static(total, full_graph=True)(paddle.ones([2]))


def test_to_static_gives_right_results_from_the_first_call(tmp_path):
    (tmp_path / "script.py").write_text("""
import lanewise as lw, paddle
squares = lw.fuse(lambda x: lw.sum(x * x))
@paddle.jit.to_static(backend=None)
def total(x):
    return lw.sum(lw.flip(x * 2)) + squares(x)
for value in 1.0, 2.0, 3.0:
    x = paddle.to_tensor([value, value], stop_gradient=False)
    y = total(x)
    y.backward()
    assert (y.item(), x.grad.tolist()) == (4 * value + 2 * value**2, [2 + 2 * value] * 2)
""")
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
