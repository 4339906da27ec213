"""Real PyTorch, CuPy and JAX arrays. With DEVICE=cpu, it rehearses what a CPU can."""

import os

import numpy as np
import pytest

import lanewise as lw

DEVICE = os.environ.get("DEVICE", "cuda")
RNG = np.random.default_rng(0)
X, INDEX = RNG.integers(0, 100, (6000, 24)).astype(np.float32), RNG.integers(0, 3000, 6000, "i4")
LONG = 1 << (28 if DEVICE == "cuda" else 10)  # a pass over it outlasts many calls on the host

needs_a_gpu = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


class Torch:
    def __init__(self):
        import torch

        self.module, self.streams = torch, torch.get_device_module(DEVICE)

    def array(self, host):
        return self.module.tensor(host, device=DEVICE)

    def numpy(self, x):
        return x.detach().cpu().numpy()

    def ones(self):
        return self.module.ones(LONG, device=DEVICE)

    def side_stream(self):
        stream = self.streams.Stream()
        return lambda: self.streams.stream(stream)


class CuPy:
    def __init__(self):
        import cupy

        self.module, self.array, self.numpy = cupy, cupy.asarray, cupy.asnumpy

    def ones(self):
        return self.module.ones(LONG, "float32")

    def side_stream(self):
        stream = self.module.cuda.Stream(non_blocking=True)
        return lambda: stream


class Jax:
    def __init__(self):
        import jax

        self.module, self.numpy = jax, np.asarray

    def array(self, host):
        return self.module.device_put(host, self.module.devices(DEVICE)[0])

    def ones(self):
        return self.module.numpy.ones(LONG, device=self.module.devices(DEVICE)[0])


WITH_STREAMS = [Torch, pytest.param(CuPy, marks=needs_a_gpu)]
ALL = [*WITH_STREAMS, Jax]


def group_sums(x, index, size):
    sums = np.zeros((size, *x.shape[1:]), x.dtype)
    np.add.at(sums, index, x)
    return sums


@pytest.mark.parametrize("make", ALL)
def test_results_are_the_librarys_own_arrays(make):
    library = make()
    x, index, weights = library.array(X), library.array(INDEX), library.array(X[0])
    fused = lw.fuse(lambda x: lw.sum(lw.where(x > 50, x * weights, 0), 1))
    for _ in range(3):  # later calls take the native path
        for got, want in (
            (lw.sum(x.T, 1), X.sum(0)),
            (lw.flip(x[1:, 1::2], 1), X[1:, 1::2][:, ::-1]),
            (lw.less(x, 30.5), X < 30.5),
            (lw.gather(x, [5, -1]), X[[5, -1]]),
            (lw.segment_reduce(x, index, 3000), group_sums(X, INDEX, 3000)),
            (lw.segment_reduce(x, index % 7, 7), group_sums(X, INDEX % 7, 7)),
            (fused(x), np.where(X > 50, X * X[0], 0).sum(1)),
        ):
            assert (type(got), got.device) == (type(x), x.device)
            np.testing.assert_array_equal(library.numpy(got), want, strict=True)
    with pytest.raises(lw.OutOfRangeError):
        lw.segment_reduce(x, index, 2)


@pytest.mark.parametrize("make", WITH_STREAMS)
def test_side_streams_need_no_waits_of_the_callers(make):
    library = make()
    streams, held = [library.side_stream(), library.side_stream()], [None, None]
    sums = []
    for step in range(12):
        with streams[step % 2]():
            x = held[step % 2] = library.ones() * float(step)
            lw.add(x, 1, out=x)
            sums.append(lw.sum(x) / LONG)
    for step, total in enumerate(sums):
        with streams[step % 2]():
            assert library.numpy(total) == step + 1


@pytest.mark.parametrize("make", WITH_STREAMS)
def test_tensors_share_memory_in_the_order_of_a_side_stream(make):
    library = make()
    with library.side_stream()():
        for step in range(6):
            doubled = lw.asarray(library.ones() * float(step)) * 2  # its source dies at once
            junk = library.ones()
            assert library.numpy(library.module.from_dlpack(doubled).max()) == 2 * step
            del junk


@pytest.mark.parametrize("make", [Jax])
def test_arrays_in_the_making_are_waited_for_and_can_then_be_donated(make):
    library = make()
    step = library.module.jit(lambda x: x + 1, donate_argnums=0)
    x, peaks = library.ones(), []
    for _ in range(6):
        peaks.append(lw.max(lw.add(x, x)))
        x = step(x)
    assert list(map(float, peaks)) == [2, 4, 6, 8, 10, 12]


@pytest.mark.parametrize("on_a_side_stream", [False, True])
def test_gradients_agree_with_pytorchs(on_a_side_stream):
    library = Torch()
    torch = library.module

    @lw.fuse
    def ours(x, index):
        return lw.sum(lw.var(lw.segment_reduce(lw.gather(x, index) * x, index, 3000), 1))

    def theirs(x, index):
        return x.new_zeros(3000, 24).index_add(0, index, x[index] * x).var(1, correction=0).sum()

    with library.side_stream()() if on_a_side_stream else torch.enable_grad():
        x, index = library.array(X).double().requires_grad_(), library.array(INDEX).long()
        got, again, want = (torch.autograd.grad(f(x, index), x)[0] for f in (ours, ours, theirs))
        torch.testing.assert_close(got, want)
        assert torch.equal(got, again)


@needs_a_gpu
def test_a_call_with_no_index_can_be_captured_in_a_cuda_graph():
    library = Torch()
    torch, x = library.module, library.array(X)
    lw.sum(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total = lw.sum(x)
    x.fill_(1)
    graph.replay()
    assert total.item() == X.size


@needs_a_gpu
def test_memory_that_is_dropped_during_a_capture_does_not_spoil_it():
    library = Torch()
    torch, x = library.module, library.array(X)
    garbage = [lw.asarray(x), torch.from_dlpack(lw.asarray(X, device=DEVICE))]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        garbage.clear()
        doubled = x * 2
    graph.replay()
    assert torch.equal(doubled, x + x)


def test_the_back_end_of_torch_compile():
    import torch

    from lanewise.interop.torch.compiler import backend  # A GPU's machine may not install us.

    def loss(x, index):
        sums = x.new_zeros(3000, 24).index_add(0, index, x.softmax(1))
        return torch.layer_norm(sums, [24])[index].mul(x).square().mean()

    x, index = Torch().array(X / 50).requires_grad_(), Torch().array(INDEX)
    fast = torch.compile(loss, backend=backend)
    found = [(y := f(x, index), *torch.autograd.grad(y, x)) for f in (loss, fast, fast)]
    torch.testing.assert_close(found[1], found[0], rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(found[2], found[1], rtol=0, atol=0)
    assert lw.explain(fast, x, index).key.backend == DEVICE
