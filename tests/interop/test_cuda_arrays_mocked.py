"""CuPy arrays and CUDA streams, against a mock device whose memory and kernels are the CPU's."""

import contextlib
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import lanewise as lw
from lanewise.core.device import CPU, Device
from lanewise.native import function
from lanewise.targets import contexts
from lanewise.targets.interface import LoopContext

OURS, THEIRS = 700, 900


class MockContext(LoopContext):
    stream_handle = OURS

    def __init__(self):
        super().__init__(Device("cuda"))
        self.cpu, self.log = contexts.context_of(CPU), []

    def allocate(self, nbytes):
        return self.cpu.allocate(nbytes)

    def copy_to_device(self, *args):
        self.cpu.copy_to_device(*args)

    def copy_to_host(self, *args):
        self.cpu.copy_to_host(*args)

    def report(self, program):
        return self.cpu.report(program)

    def compile(self, program):
        executable, planned = self.cpu.compile(program)

        def run(words, locations, scalars, stream):
            self.log.append(("run", stream))
            return executable.run(words, locations, scalars, None)

        return SimpleNamespace(run=run, queue=None), planned

    def order_streams(self, earlier, later):
        self.log.append(("order", earlier, later))

    def end_borrowing(self, owner):
        self.log.append("drain")

    def end_loan(self, memory):
        self.log.append("taken back")


class CupyArray:
    __module__ = "cupy"

    def __init__(self, shape, dtype, memptr, strides):
        self.host = np.ndarray(shape, dtype, memptr.block, 0, strides)
        self.shape, self.dtype, self.strides, self.data = shape, dtype, strides, memptr


def alloc(nbytes):
    block = np.empty(nbytes, np.uint8)
    return SimpleNamespace(block=block, ptr=block.ctypes.data, device_id=0)


def on_device(host):
    array = CupyArray(host.shape, host.dtype, alloc(host.nbytes), host.strides)
    array.host[...] = host
    return array


STREAM = SimpleNamespace(ptr=THEIRS)
CUDA = SimpleNamespace(
    alloc=alloc,
    Device=contextlib.nullcontext,
    get_current_stream=lambda _index: STREAM,
    runtime=SimpleNamespace(is_hip=False),
)


@pytest.fixture
def log(monkeypatch):
    context = MockContext()
    monkeypatch.setitem(contexts._contexts, context.device, context)
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=CupyArray, cuda=CUDA))
    function.forget_plans()
    yield context.log
    function.forget_plans()
    sys.modules.pop("lanewise.interop.cupy", None)


def test_cupy_calls_run_on_the_current_stream(log, monkeypatch):
    host = np.arange(6.0).reshape(2, 3).T
    result = lw.negative(on_device(host))
    assert type(result) is CupyArray and result.strides == host.strides
    np.testing.assert_array_equal(result.host, -host)
    monkeypatch.setattr(STREAM, "ptr", 0)
    lw.negative(on_device(host))
    assert log == [("run", THEIRS), ("run", 1)]


def test_lists_join_a_device_array_but_numpy_arrays_do_not(log):
    x = on_device(np.arange(4.0))
    assert lw.gather(x, [3, 0]).host.tolist() == [3, 0]
    with pytest.raises(lw.InvalidArgumentError, match=r"cuda:0.*cpu"):
        lw.gather(x, np.array([3, 0]))
    with pytest.raises(IndexError, match="9 at position 1"):
        lw.gather(x, [3, 9])


def test_a_borrowed_array_is_waited_for_and_drained(log):
    tensor = lw.asarray(on_device(np.arange(4.0)))
    assert (tensor.device, log) == ("cuda:0", [("order", THEIRS, OURS)])
    del tensor
    assert log[1:] == ["drain"]


@pytest.mark.parametrize(("stream", "waiting"), [(None, 1), (1, 1), (2, 2), (77, 77), (-1, None)])
def test_an_export_orders_the_consumers_stream(log, stream, waiting):
    tensor = lw.asarray([1.0], device="cuda")
    assert tensor.__dlpack_device__() == (2, 0)
    capsule = tensor.__dlpack__(stream=stream)
    assert log == ([("order", OURS, waiting)] if waiting else [])
    del capsule
    assert log[-1] == "taken back"
    with pytest.raises(BufferError, match="stream is 0"):
        tensor.__dlpack__(stream=0)


def test_an_import_gives_the_producer_our_stream(log):
    source, asked = lw.asarray([1.0, 2.0], device="cuda"), []

    class Producer:
        __dlpack_device__ = source.__dlpack_device__

        def __dlpack__(self, stream, max_version):
            asked.append(stream)
            return source.__dlpack__(stream=-1, max_version=max_version)

    total = lw.sum(Producer())
    assert (asked, total.device, total.item()) == ([OURS], "cuda:0", 3)
    assert log[:2] == [("run", None), "drain"]
