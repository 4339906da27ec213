"""No Tensor, plan or export reads memory that a framework has freed, or writes what it must not."""

import pickle

import numpy as np
import pytest
from framework_libraries import jax, paddle, torch

import lanewise as lw

pytestmark = pytest.mark.frameworks

N = 1 << 16
FREES = {
    "resize_": lambda x: x.resize_(64 * N),
    "storage": lambda x: x.untyped_storage().resize_(0),
    "out=": lambda x: torch.ones(64 * N, out=x.resize_(0)),
    "share_memory_": torch.Tensor.share_memory_,
}
USES = [
    lw.sum,
    lw.fuse(lambda t: t + 1),
    lambda t: lw.fuse(lambda x: x + t[0])(np.ones(1)),
    lambda t: lw.full(1, 0.0) + t,
    lambda t: lw.negative(np.ones(t.shape, "f4"), out=t),
    lambda t: t[0].item(),
    lambda t: lw.sum([t]),
    repr,
    pickle.dumps,
]


@pytest.mark.parametrize("borrow", [lw.asarray, lw.from_dlpack, lambda x: lw.asarray(x[1:])[::2]])
@pytest.mark.parametrize("free", FREES.values(), ids=list(FREES))
def test_a_tensor_on_freed_memory_is_refused(borrow, free):
    x = torch.ones(N)
    t = borrow(x)
    assert lw.sum(t).item() == t.size == len(t.tolist())
    free(x)
    for use in *USES, lw.Tensor.numpy, np.from_dlpack, torch.from_dlpack:
        with pytest.raises(lw.InvalidArgumentError, match="resized, moved or freed"):
            use(t)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
@pytest.mark.parametrize("export", [lw.Tensor.numpy, np.asarray, torch.from_dlpack])
def test_an_export_stops_a_resize(export, dtype):
    x = torch.ones(N, dtype=dtype)
    exported = export(lw.asarray(x))
    with pytest.raises(RuntimeError, match="not resizable"):
        x.untyped_storage().resize_(0)
    x[0] = 0
    assert lw.count_nonzero(exported) == N - 1


def exported_by_torch(function):
    module = type("Module", (torch.nn.Module,), {"forward": lambda _self, a: function(a)})
    return lambda a: torch.export.export(module(), (a,)).module()(a)


@pytest.mark.parametrize("export", [torch.from_dlpack, lambda t: torch.from_numpy(t.numpy())])
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.grad(lambda a: f(a).sum()),
        lambda f: lambda a: torch.func.jvp(f, (a,), (a,))[1],
        lambda f: lambda a: torch.func.vmap(f)(a[None])[0],
        torch.func.functionalize,
        exported_by_torch,
    ],
    ids=["grad", "jvp", "vmap", "functionalize", "export"],
)
def test_a_tensor_is_exported_while_pytorch_transforms(transform, export):
    x = torch.tensor([1.0, 2.0, 3.0])
    t = lw.asarray(x)
    assert transform(lambda a: a * export(t))(torch.ones(3)).tolist() == [1, 2, 3]
    assert not x.untyped_storage().resizable()


def test_what_only_reads_a_tensor_leaves_it_free_to_grow():
    x = torch.arange(4)
    plan, stats, copy = lw.plan_index(x, 4), lw.RunningStats().update(x), lw.asarray(x, "f4")
    x.resize_(64 * N).zero_()
    assert (lw.bincount(plan).tolist(), stats.sum(), copy.tolist()) == ([1] * 4, 6, [0, 1, 2, 3])


@pytest.mark.parametrize(
    ("ones", "replace"),
    [
        (torch.ones, lambda x: x.set_(torch.zeros(3))),
        (torch.ones, lambda x: setattr(x, "data", torch.zeros(3))),
        (paddle.ones, lambda x: x.resize_([64 * N])),
        (paddle.ones, lambda x: x.set_(paddle.zeros([3]))),
        (paddle.ones, lambda x: setattr(x, "data", paddle.zeros([N]))),
        (paddle.ones, lambda x: x._clear_data()),
        (jax.numpy.ones, lambda x: x.delete()),
    ],
)
def test_a_tensor_keeps_memory_that_its_source_gives_up(ones, replace):
    x = ones([N])
    t = lw.asarray(x)
    replace(x)
    reused = [ones([N]) * 0 for _ in range(8)]
    assert lw.sum(t).item() == N and reused


class Wrapper:
    def __init__(self, array):
        self.array, self.__dlpack_device__ = array, array.__dlpack_device__

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


@pytest.mark.parametrize("library", [torch, paddle])
def test_a_read_only_tensor_is_not_written_through_its_export(library):
    source = np.ones(3, "f4")
    source.flags.writeable = False
    t = lw.asarray(source)
    exported = library.from_dlpack(t)
    exported[0] = 5
    assert (source.tolist(), exported.tolist()) == ([1, 1, 1], [5, 1, 1])
    library.from_dlpack(Wrapper(t))[0] = 5
    assert source.tolist() == [1, 1, 1]
    shared = np.from_dlpack(t, copy=False)
    assert np.shares_memory(shared, source) and not shared.flags.writeable
