"""NumPy's memory cannot be freed under a Tensor, or under anything made of one."""

import mmap

import numpy as np
import pytest

import lanewise as lw

HOLDERS = [lambda t: t, lambda t: t[1:], lw.Tensor.numpy, np.from_dlpack]


@pytest.mark.parametrize("hold", HOLDERS)
@pytest.mark.parametrize("borrow", [lw.asarray, lw.from_dlpack, lambda x: lw.asarray(x[::2])])
def test_an_array_is_not_resized_while_it_is_held(borrow, hold):
    x = np.ones(1000)
    held = hold(borrow(x))
    with pytest.raises(ValueError, match="cannot resize"):
        x.resize(1 << 20, refcheck=False)
    del held
    x.resize(1 << 20, refcheck=False)


@pytest.mark.parametrize("hold", HOLDERS)
def test_a_buffer_is_not_closed_or_grown_while_it_is_held(hold):
    mapping, data = mmap.mmap(-1, 4096), bytearray(4096)
    for owner, free in (mapping, mapping.close), (data, data.clear):
        held = hold(lw.asarray(np.ndarray(512, float, owner)))
        with pytest.raises(BufferError):
            free()
        del held
        free()
