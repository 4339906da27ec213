"""`lanewise.torch` against PyTorch Geometric, and against loops where only torch_scatter has it."""

import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from framework_libraries import torch

import lanewise as lw

with warnings.catch_warnings(action="ignore"):
    pyg = pytest.importorskip("torch_geometric")
ours = pytest.importorskip("lanewise.torch")

pytestmark = pytest.mark.frameworks
close = torch.testing.assert_close


def drawn(seed, dtype=torch.float64):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 9, rng.integers(1, 4)).tolist()
    dim = int(rng.integers(-len(shape), len(shape)))
    shape[dim] = int(rng.choice([0, 1, 17, 200]))
    src = torch.tensor(rng.normal(0, 1 if dtype.is_floating_point else 30, shape)).to(dtype)
    return src, torch.tensor(rng.integers(7, size=shape[dim])), dim


def with_gradient(function, src):
    src = src.clone().requires_grad_()
    result = function(src)
    weights = torch.arange(result.numel()).reshape(result.shape).cos()
    return result, torch.autograd.grad((result * weights).sum(), src)


def by_loops(src, index, dim, size, reduce):
    """`index` has the shape of `src`, and `reduce` takes a group's values and their places."""
    src, index = np.moveaxis(src.numpy(), dim, -1), np.moveaxis(index.numpy(), dim, -1)
    result = np.zeros((*src.shape[:-1], size))
    for *line, group in np.ndindex(result.shape):
        (places,) = np.nonzero(index[*line] == group)
        result[*line, group] = reduce(src[*line][places], places)
    return np.moveaxis(result, -1, dim)


@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "min", "max", "amin", "amax", "mul"])
def test_scatter_is_pytorch_geometrics(reduce):
    for seed in range(12):
        src, index, dim = drawn(seed)
        size = (None, 9)[seed % 2]
        found = with_gradient(lambda x: ours.scatter(x, index, dim, None, size, reduce), src)  # noqa: B023
        close(found, with_gradient(lambda x: pyg.utils.scatter(x, index, dim, size, reduce), src))  # noqa: B023


def test_softmax_is_pytorch_geometrics():
    for seed in range(12):
        src, index, dim = drawn(seed)
        found = with_gradient(lambda x: ours.scatter_softmax(x, index, dim), src)  # noqa: B023
        close(found, with_gradient(lambda x: pyg.utils.softmax(x, index, dim=dim), src))  # noqa: B023


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
@pytest.mark.parametrize("seed", range(10))
def test_an_index_for_each_element(seed, dtype):
    src, _, dim = drawn(seed, dtype)
    rng, length = np.random.default_rng(seed), src.shape[dim]
    index = torch.tensor(rng.integers(7, size=[n if rng.random() < 0.7 else 1 for n in src.shape]))
    divide = np.divide if dtype.is_floating_point else np.floor_divide
    oracles = [
        (ours.scatter_add, lambda x, _: x.sum()),
        (ours.scatter_mean, lambda x, _: divide(x.sum(), max(len(x), 1))),
        (lambda *a: ours.scatter_max(*a)[0], lambda x, _: x.max() if len(x) else 0),
        (lambda *a: ours.scatter_min(*a)[1], lambda x, at: at[x.argmin()] if len(x) else length),
    ]
    if dtype.is_floating_point:
        oracles.append((ours.scatter_std, lambda x, _: x.std(ddof=1) if len(x) > 1 else 0))
    for at, (function, oracle) in enumerate(oracles):
        found = function(src, index, dim, None, 8)
        assert found.dtype == (torch.int64 if at == 3 else dtype)
        wanted = by_loops(src, index.expand(src.shape), dim, 8, oracle)
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)


def test_out_takes_part_as_in_torch_scatter():
    src, index = torch.tensor([1.0, 5, 2]), torch.tensor([0, 0, 2])
    wanted = {"sum": [9, 3, 5], "mean": [4.5, 3, 5], "max": [5, 3, 3], "mul": [15, 3, 6]}
    for reduce, values in (wanted | {"any": [5, 3, 2]}).items():
        out = torch.full((3,), 3.0)
        assert ours.scatter(src, index, out=out, reduce=reduce) is out and out.tolist() == values
    assert ours.scatter_max(src, index, out=torch.full((3,), 3.0))[1].tolist() == [1, 3, 3]


def test_the_first_of_ties_gets_the_gradient_unless_the_name_is_pytorch_geometrics():
    index = torch.zeros(2, dtype=torch.int64)
    for reduce, wanted in ("max", [1, 0]), ("amax", [0.5, 0.5]):
        src = torch.ones(2, requires_grad=True)
        ours.scatter(src, index, reduce=reduce).sum().backward()
        assert src.grad.tolist() == wanted


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segments(reduce):
    src, indptr = torch.rand(2, 9, 3), torch.tensor([[1, 4, 4, 8], [0, 2, 5, 9]])
    function = {"min": torch.amin, "max": torch.amax}.get(reduce) or getattr(torch, reduce)
    wanted = torch.zeros(2, 3, 3)
    for row, group in np.ndindex(2, 3):
        if len(part := src[row, slice(*indptr[row, group : group + 2])]):
            wanted[row, group] = function(part, 0)
    close(ours.segment_csr(src, indptr, reduce=reduce), wanted)
    close(ours.segment_csr(src[0], indptr[0], torch.ones(3, 3), reduce), wanted[0])
    index = torch.tensor([[0, 0, 1, 1, 1, 2, 2, 2, 2]])
    close(ours.segment_coo(src, index, reduce=reduce)[1], wanted[1])


def test_each_named_reduction_of_segments():
    src, indptr = torch.tensor([9.0, 1, 5, 2, 2, 9]), torch.tensor([1, 3, 3, 5])
    index = torch.tensor([0, 0, 2, 2])
    wanted = {"sum": [6, 0, 4], "add": [6, 0, 4], "mean": [3, 0, 2]}
    for name, values in wanted.items():
        assert getattr(ours, f"segment_{name}_csr")(src, indptr).tolist() == values
        assert getattr(ours, f"segment_{name}_coo")(src[1:5], index).tolist() == values
    assert [x.tolist() for x in ours.segment_min_csr(src, indptr)] == [[1, 0, 2], [1, 6, 3]]
    assert [x.tolist() for x in ours.segment_max_csr(src, indptr)] == [[5, 0, 2], [2, 6, 3]]
    assert [x.tolist() for x in ours.segment_min_coo(src[1:5], index)] == [[1, 0, 2], [0, 4, 2]]
    assert [x.tolist() for x in ours.segment_max_coo(src[1:5], index)] == [[5, 0, 2], [1, 4, 2]]
    assert ours.scatter_mul(src[1:5], index).tolist() == [5, 1, 4]


def test_gathers_undo_the_segments():
    src, indptr = torch.rand(2, 3, 4), torch.tensor([[0, 2, 2, 5], [0, 1, 4, 5]])
    index = torch.tensor([[0, 0, 2, 2, 2], [0, 1, 1, 1, 2]])
    wanted = with_gradient(lambda x: x.gather(1, index[..., None].expand(2, 5, 4)), src)
    close(with_gradient(lambda x: ours.gather_coo(x, index), src), wanted)
    close(with_gradient(lambda x: ours.gather_csr(x, indptr), src), wanted)
    close(ours.gather_coo(src[0], index[0]), wanted[0][0])
    out, pair = torch.full((5,), 7.0), torch.tensor([1.0, 2])
    assert ours.gather_csr(pair, torch.tensor([1, 2, 4]), out).tolist() == [7, 1, 2, 2, 7]
    for bad in -1, 2:
        with pytest.raises(lw.OutOfRangeError):
            ours.gather_coo(pair, torch.tensor([0, 0, 0, 0, bad]), out)
    with pytest.raises(lw.InvalidArgumentError, match="marks out 1"):
        ours.gather_csr(pair, torch.tensor([0, 5]), out)
    assert out.tolist() == [7, 1, 2, 2, 7]


@pytest.mark.parametrize("seed", range(6))
def test_logarithms_of_sums_and_shares(seed):
    src, index, dim = drawn(seed)

    def by_groups(x):
        groups = [x.index_select(dim, (index == n).nonzero()[:, 0]) for n in range(8)]
        return torch.stack([x.logsumexp(dim) if x.numel() else x.sum(dim) for x in groups], dim)

    src = src * 300  # whose powers overflow
    found = with_gradient(lambda x: ours.scatter_logsumexp(x, index, dim, dim_size=8), src)
    close(found, with_gradient(by_groups, src))
    found = with_gradient(lambda x: ours.scatter_log_softmax(x, index, dim, dim_size=8), src)
    close(found, with_gradient(lambda x: x - by_groups(x).index_select(dim, index), src))


def test_pytorch_geometrics_indices():
    edges = pyg.EdgeIndex([[0, 1, 1], [1, 0, 1]], sparse_size=(2, 2))
    src = torch.tensor([1.0, 2, 4])
    for index in edges[1], pyg.Index([1, 0, 1], dim_size=2):
        for found in ours.scatter(src, index), lw.segment_reduce(src, index):
            assert type(found) is torch.Tensor and found.tolist() == [2, 5]
    assert ours.scatter(torch.ones(2, 3), edges).tolist() == [[1, 2], [1, 2]]


def test_bad_input_is_refused_and_nothing_is_written():
    src, out = torch.ones(2, 3), torch.zeros(2, 2)
    for index, words in [
        ([0, 1, 2], "index 2"),
        ([[0, 1, 2], [0, 0, 0]], "index 2"),
        ([[0, 0, 0], [-1, 0, 0]], "index -1"),
        ([0, 1], "must broadcast"),
        ([0.0, 1.0, 1.0], "integer"),
    ]:
        with pytest.raises(lw.Error, match=words):
            ours.scatter(src, torch.tensor(index), 1, out)
    assert not out.any()
    for indptr in [0, 2, 1], [0, 3], [-1, 1]:
        with pytest.raises(lw.OutOfRangeError, match="indptr"):
            ours.segment_csr(src, torch.tensor(indptr))
    with pytest.raises(lw.InvalidArgumentError, match="use one of"):
        ours.scatter(src, torch.tensor([0, 0, 0]), reduce="median")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_it_compiles_whole():
    def function(src, index, indptr):
        return (
            ours.scatter(src, index, 0, reduce="mean"),
            ours.scatter_max(src, index, 0, dim_size=len(src))[0],
            ours.scatter_softmax(src, index[:, None].expand_as(src), 0, 7),
            ours.scatter_std(src, index[:, None].repeat(1, 3), 0, dim_size=7),
            ours.segment_csr(src, indptr),
        )

    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in 9, 20:
        args = torch.rand(rows, 3), torch.randint(7, (rows,)), torch.tensor([0, 1, 4, rows])
        close(compiled(*args), function(*args))


def test_the_example_trains():
    path = Path(__file__).parents[2] / "examples" / "graph_networks.py"
    subprocess.run([sys.executable, path], check=True)
