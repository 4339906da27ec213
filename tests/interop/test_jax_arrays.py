"""JAX: immutable arrays and 32-bit results."""

import numpy as np
import pytest
from framework_libraries import jax

import lanewise as lw

pytestmark = pytest.mark.frameworks
jnp = jax.numpy


def test_jax_arrays_are_never_written():
    x = jnp.ones(1)
    for write in (
        lambda: lw.increment(x),
        lambda: lw.negative(np.ones(1, np.float32), out=x),
        lambda: lw.increment(lw.asarray(x)),
    ):
        with pytest.raises(lw.InvalidArgumentError, match=r"immutable|read-only"):
            write()
    assert x.tolist() == [1]


def test_results_narrow_as_jaxs_do_but_never_wrap():
    small, large = jnp.array([1, 2]), jnp.array([2**31 - 1, 1])
    assert (lw.sum(small).dtype, lw.mean(small).dtype) == (np.int32, np.float32)
    assert (lw.sum(small), lw.mean(small)) == (3, 1.5)
    for x in large, -large - 1:
        with pytest.raises(lw.InvalidArgumentError, match=r"sum: .*jax_enable_x64"):
            lw.sum(x)
    with jax.enable_x64(True):
        assert lw.sum(large).item() == 2**31


def test_a_pure_callback_may_call_us():
    total = jax.jit(lambda x: jax.pure_callback(lw.sum, jax.ShapeDtypeStruct((), x.dtype), x))
    assert total(jnp.arange(4.0)) == 6


def test_an_array_still_being_computed_is_waited_for():
    ones = jnp.ones((700, 700))
    lw.min(ones)
    assert lw.min(ones @ ones @ ones) == 700**2


def test_results_in_another_order_are_right_in_jax():
    data = np.arange(6, dtype=np.float32).reshape(2, 3).T
    result = lw.multiply(data, jnp.float32(2))
    assert (result + 1).tolist() == (data * 2 + 1).tolist()
    assert lw.copy(result).tolist() == (data * 2).tolist()


def test_arrays_without_numbers_are_refused():
    x = jnp.ones(2)
    x.delete()
    with pytest.raises(lw.InvalidArgumentError, match="deleted"):
        lw.sum(x)
    with pytest.raises(lw.InvalidTypeError, match="key"):
        lw.copy(jax.random.key(0))
