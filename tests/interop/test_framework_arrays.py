"""What holds for every framework: the same kind comes out, and nothing is copied on the way in."""

import numpy as np
import pytest
from framework_libraries import JAX, PADDLE, TORCH, each_of, jax, paddle, torch

import lanewise as lw
from lanewise.core.dtypes import DTYPES
from lanewise.interop.framework import POOLED_BYTES

pytestmark = pytest.mark.frameworks
everywhere, writable = each_of(TORCH, PADDLE, JAX), each_of(TORCH, PADDLE)
DATA = np.arange(12, dtype=np.float32).reshape(3, 4)


def check(library, got, wanted):
    assert isinstance(got, library.kind)
    np.testing.assert_array_equal(library.numpy(got), wanted, strict=True)


@everywhere
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_comes_back_as_the_same_kind(library, dtype):
    data = DATA.astype(dtype.numpy)
    if (library, dtype.name) == (PADDLE, "uint16"):
        with pytest.raises(lw.InvalidTypeError, match="uint16"):
            lw.cast(library.array(DATA), "uint16")
        return
    with jax.enable_x64(True):
        x = library.array(data)
        check(library, lw.flip(x, 1), data[:, ::-1])
        check(library, lw.cast(library.array(DATA), x.dtype), data)


@everywhere
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (1, 1)])
def test_scalar_and_empty_arrays(library, shape):
    data = np.ones(shape, np.float32)
    check(library, lw.negative(library.array(data)), -data)
    check(library, lw.sum(library.array(data)), np.float32(data.size))


@everywhere
def test_kernels_see_the_callers_memory(library):
    x, seen = library.array(DATA), []

    @lw.register_kernel("flip", dtypes=["float32"], replace=True)
    def spy(ctx, x, *, axis, out):
        seen.extend(each.numpy().ctypes.data for each in (x, out))
        out.numpy()[...] = 7

    try:
        result = lw.flip(x)
    finally:
        spy.remove()
    assert seen[0] == library.address(x)
    assert seen[1] == library.address(result) or library is JAX  # which copies small results
    check(library, result, np.full_like(DATA, 7))
    for borrow in lw.asarray, lw.from_dlpack:
        assert borrow(x).numpy().ctypes.data == library.address(x)


@writable
def test_views_are_read_in_place_and_keep_their_order(library):
    x = library.array(DATA)
    check(library, lw.sum(x[1:, ::2], axis=0), DATA[1:, ::2].sum(0))
    np.testing.assert_array_equal(lw.asarray(x[1:, ::2]).numpy(), DATA[1:, ::2])
    result = lw.negative(x.T)
    check(library, result, -DATA.T)
    assert library.numpy(result).strides == DATA.T.strides


@writable
def test_borrowed_memory_outlives_changes_to_its_lender(library):
    x = library.array(DATA) * 1
    address, borrowed = library.address(x), lw.asarray(x)
    if library is TORCH:
        x.set_(torch.zeros(1))
    else:
        x.cast_("float64")
    litter = [library.array(-DATA) for _ in range(20)]
    assert address not in map(library.address, litter)
    np.testing.assert_array_equal(borrowed.numpy(), DATA)


@writable
def test_a_result_too_large_is_our_error(library):
    column = library.array(np.zeros((1 << 24, 1), np.uint8))
    with pytest.raises(lw.OutOfMemoryError, match="add: cannot allocate"):
        lw.add(column, column.T)


@writable
def test_writes_land_in_place(library):
    x = library.array(DATA)
    address, column = library.address(x), x[:, 1]
    assert lw.flip(column, out=column) is column
    lw.increment(x[0, :1], 0.5)
    with pytest.raises(IndexError, match="7 at position 1"):
        lw.scatter(x, [0, 7], x[1:], out=x)
    wanted = DATA.copy()
    wanted[:, 1], wanted[0, 0] = [9, 5, 1], 0.5
    check(library, x, wanted)
    assert library.address(x) == address


@everywhere
def test_numpy_arrays_lists_and_plans_mix_in(library):
    x = library.array(DATA)
    check(library, lw.less_than(DATA[::-1], x), DATA[::-1] < DATA)
    check(library, lw.gather(x, [2, 0]), DATA[[2, 0]])
    plan = lw.plan_index(library.array(np.array([1, 0, 1], np.int32)), 2)
    check(library, lw.segment_reduce(x, plan, 2), np.stack([DATA[1], DATA[0] + DATA[2]]))
    check(library, lw.sum(x, axis=library.array(np.array(1, np.int32))), DATA.sum(1))
    assert lw.array_equal(x, DATA) is True
    out = np.empty_like(DATA)
    assert lw.copy(x, out=out) is out and (out == DATA).all()


@everywhere
@pytest.mark.parametrize("pairs", [1, 9])
def test_every_array_of_a_list_decides_the_library(library, pairs):
    x = library.array(DATA)
    for arrays in [x, DATA] * pairs, [DATA, x] * pairs:
        check(library, lw.stack(arrays), np.stack([DATA] * 2 * pairs))
        check(library, lw.concat(arrays), np.concatenate([DATA] * 2 * pairs))
        check(library, lw.einsum("ij,ij->ij", *arrays[:2]), DATA * DATA)
    with pytest.raises(lw.MixedArraysError):
        lw.stack([x, lw.asarray(DATA)] * pairs)


@pytest.mark.parametrize("pairs", [1, 9])
def test_a_gradient_flows_from_any_place_in_a_list(pairs):
    x = torch.ones(3, requires_grad=True)
    lw.stack([x, np.ones(3, np.float32)] * pairs).sum().backward()
    assert x.grad.tolist() == [pairs] * 3


@everywhere
def test_two_libraries_do_not_mix(library):
    for other in lw.asarray(DATA), (PADDLE if library is TORCH else TORCH).array(DATA):
        with pytest.raises(lw.InvalidTypeError, match=f"mix {library.name} and"):
            lw.add(library.array(DATA), other)


@everywhere
def test_complex_arrays_have_no_order(library):
    with pytest.raises(lw.InvalidTypeError, match="max: x is complex"):
        lw.max(library.array(DATA.astype(np.complex64)))


@everywhere
@pytest.mark.parametrize("registered", [False, True])
def test_fused_functions_give_the_librarys_arrays_even_when_unfused(library, registered):
    offset, calls = np.float32([1, 2, 3, 4]), []

    @lw.fuse
    def function(x, scale):
        shifted = lw.subtract(lw.flip(x, 0) * (scale + 1), offset)
        return {"shifted": shifted, "same": x, "size": len(x) * x.shape[1]}

    def subtract(ctx, x, y, *, out):
        calls.append(out.shape)
        out.numpy()[...] = x.numpy() - y.numpy()

    x = library.array(DATA)
    kernel = lw.register_kernel("subtract", replace=True)(subtract) if registered else None
    try:
        results = [function(x, 1.0), function(x, 2.0)]
    finally:
        if kernel:
            kernel.remove()
    for factor, result in enumerate(results, 2):
        check(library, result["shifted"], DATA[::-1] * factor - offset)
        check(library, result["same"], DATA)
        assert result["size"] == 12 and library.address(result["same"]) != library.address(x)
    assert len(calls) == 2 * registered


@everywhere
def test_explain_takes_the_array(library):
    assert lw.explain(lw.sum, library.array(DATA), axis=0).passes == 1


@everywhere
def test_large_results_are_recycled_only_once_dropped(library):
    lw.empty_cache()
    column, row = library.array(np.zeros((POOLED_BYTES >> 12, 1), np.uint8)), np.ones(4096, "u1")
    first = lw.add(column, row)
    address, holder = library.address(first), lw.from_dlpack(first)[-1]
    del first
    second = lw.subtract(column, row)
    assert (holder.numpy() == 1).all() and library.address(second) != address
    del holder
    jax.jit(lambda: 0)()  # JAX lets go of foreign memory when it next runs
    assert library.address(lw.add(column, row)) == address


@everywhere
def test_frameworks_take_our_tensors(library):
    consume = {TORCH: torch, PADDLE: paddle, JAX: jax.dlpack}[library].from_dlpack
    for tensor in lw.asarray(DATA), lw.asarray(DATA)[::-1], lw.asarray(DATA, "bfloat16"):
        check(library, consume(tensor), tensor.numpy())
