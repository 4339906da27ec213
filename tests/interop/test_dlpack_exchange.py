"""DLPack both ways, with NumPy and hand-made producers on the other side."""

import ctypes
import gc
import subprocess
import sys
import weakref

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.core.dtypes import DTYPES


class Producer:
    """Some other library's array."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


class Altered(Producer):
    """Overwrites one field of a versioned capsule, at its offset in dlpack.h."""

    def __init__(self, array, offset, value):
        self.array, self.offset, self.value = array, offset, value

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        field_of(capsule, self.offset, type(self.value)).value = self.value.value
        return capsule


def field_of(capsule, offset, kind):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return kind.from_address(pointer(capsule, b"dltensor_versioned") + offset)


FLAGS, TYPE_CODE, LANES, BYTE_OFFSET = 24, 52, 54, 72
VIEWS = [np.s_[...], np.s_[1:, ::2], np.s_[1, 2, ...], np.s_[:0], np.s_[None, 1]]


@pytest.mark.parametrize("key", VIEWS)
@pytest.mark.parametrize("dtype", [each.name for each in DTYPES if each.name != "bfloat16"])
def test_memory_is_shared_both_ways(dtype, key):
    array = np.arange(12).reshape(3, 4).astype(dtype)[key].T
    for seen in np.from_dlpack(lw.asarray(array)), lw.from_dlpack(Producer(array)).numpy():
        np.testing.assert_array_equal(seen, array, strict=True)
        assert not array.size or seen.ctypes.data == array.ctypes.data


@pytest.mark.parametrize("wrap", [Producer, OldProducer])
def test_bfloat16_survives_either_capsule(wrap):
    array = np.array([1.5, -2, 3e38], ml_dtypes.bfloat16)
    back = lw.from_dlpack(wrap(lw.asarray(array))).numpy()
    assert (back.dtype, back.ctypes.data) == (array.dtype, array.ctypes.data)
    capsule = lw.asarray(array).__dlpack__(max_version=(1, 0))
    assert field_of(capsule, TYPE_CODE, ctypes.c_uint8).value == 4


def test_any_producer_gives_a_tensor_and_can_be_written():
    array = np.arange(6.0)
    total = lw.sum(Producer(array[::-1]))
    assert isinstance(total, lw.Tensor) and total.item() == 15
    assert isinstance(lw.asarray(Producer(array)), lw.Tensor)
    target = Producer(array)
    assert lw.flip(Producer(array), out=target) is target
    one = Producer(array[:1])
    assert lw.increment(one) is one
    assert array.tolist() == [6, 4, 3, 2, 1, 0]


def test_read_only_memory_stays_so():
    array = np.arange(3.0)
    array.flags.writeable = False
    assert not np.from_dlpack(lw.asarray(array)).flags.writeable
    for producer in Producer(array), OldProducer(np.arange(3.0)):
        with pytest.raises(lw.InvalidArgumentError, match="read-only"):
            lw.negative(np.ones(3), out=producer)
    with pytest.raises(BufferError, match="read-only"):
        lw.asarray(array).__dlpack__(copy=False)
    copied = lw.from_dlpack(OldProducer(lw.asarray(array))).numpy()
    assert copied.tolist() == [0, 1, 2] and not np.shares_memory(copied, array)


@pytest.mark.parametrize(
    "array", [np.arange(4.0)[::-1], np.array([(1, 2), (3, 4)], "i1,f4")["f1"]], ids=["back", "odd"]
)
def test_strides_that_consumers_cannot_take_are_copied(array):
    tensor = lw.asarray(array)
    seen = np.from_dlpack(tensor)
    assert seen.flags.c_contiguous and seen.tolist() == array.tolist()
    capsule = tensor.__dlpack__(max_version=(1, 0))
    assert field_of(capsule, FLAGS, ctypes.c_uint64).value == 2
    with pytest.raises(BufferError, match="strides"):
        np.from_dlpack(tensor, copy=False)


def test_export_options():
    array = np.arange(3)
    tensor = lw.asarray(array)
    assert tensor.__dlpack_device__() == (1, 0)
    assert not np.shares_memory(np.from_dlpack(tensor, copy=True), array)
    assert '"dltensor"' in repr(tensor.__dlpack__(max_version=(0, 8)))
    for options in {"stream": 5}, {"dl_device": (2, 0)}:
        with pytest.raises(BufferError):
            tensor.__dlpack__(**options)


@pytest.mark.xpu
def test_an_xpu_tensor_is_exported_only_as_a_copy():
    tensor = lw.asarray([1, 2], device="xpu")
    assert np.from_dlpack(tensor, device="cpu").tolist() == [1, 2]
    assert lw.from_dlpack(tensor).device == tensor.device
    with pytest.raises(BufferError, match="xpu"):
        tensor.__dlpack__()


def test_the_byte_offset_is_added():
    shifted = Altered(np.arange(5)[:3], BYTE_OFFSET, ctypes.c_uint64(16))
    assert lw.from_dlpack(shifted).numpy().tolist() == [2, 3, 4]


def test_what_cannot_be_read_is_refused_by_name():
    on_metal = Producer(np.ones(2))
    on_metal.__dlpack_device__ = lambda: (8, 0)
    for producer, words in [
        (on_metal, "Metal"),
        (Altered(np.ones(2, np.complex64), LANES - 1, ctypes.c_uint8(32)), "32"),
        (Altered(np.ones(2), 0, ctypes.c_uint32(2)), "DLPack 2"),
        (Altered(np.ones(2), LANES, ctypes.c_uint16(4)), "4 x 64 bits"),
        ([1, 2], "__dlpack__"),
    ]:
        with pytest.raises(lw.Error, match=f"from_dlpack: .*{words}"):
            lw.from_dlpack(producer)


@pytest.mark.parametrize(
    "borrow",
    [
        lambda array: lw.from_dlpack(Producer(array))[1:],
        lambda array: lw.from_dlpack(OldProducer(array)),
        lambda array: np.from_dlpack(lw.asarray(array)),
        lambda array: lw.asarray(array).__dlpack__(),
    ],
)
def test_memory_lives_exactly_as_long_as_its_borrower(borrow):
    array = np.ones(4)
    alive, borrower = weakref.ref(array), borrow(array)
    del array
    gc.collect()
    assert alive() is not None
    del borrower
    assert alive() is None


@pytest.mark.parametrize("kind", [np.asarray, lw.asarray])
@pytest.mark.parametrize(
    "hold", [lambda r: r[1:], np.from_dlpack, lambda r: lw.from_dlpack(Producer(r))]
)
def test_a_recycled_result_is_not_reused_while_it_is_held(kind, hold):
    lw.empty_cache()
    source = kind(np.broadcast_to(np.uint8(1), 4 << 20))
    result = lw.add(source, 1)
    address, holder = np.asarray(result).ctypes.data, hold(result)
    del result
    other = lw.add(source, 2)
    assert (np.asarray(holder) == 2).all() and (np.asarray(other) == 3).all()
    del holder
    assert np.asarray(lw.add(source, 3)).ctypes.data == address


def test_deleters_are_quiet_during_an_exception_and_at_exit():
    script = """
import numpy as np, lanewise as lw
class Producer:
    def __dlpack__(self, **options): return lw.asarray(np.ones(3)).__dlpack__(**options)
def held(): return np.from_dlpack(Producer()), Producer().__dlpack__(), lw.from_dlpack(Producer())
try:
    [held(), 1 / 0]
except ZeroDivisionError:
    print("caught")
np.kept = cycle = [held()]
cycle.append(cycle)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "caught\n", "")
