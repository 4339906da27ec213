"""A gradient under PyTorch or Paddle is right, or there is an error. It is never dropped."""

import numpy as np
import pytest
from framework_libraries import PADDLE, TORCH, each_of, leaf, paddle, torch

import lanewise as lw

pytestmark = [pytest.mark.frameworks, each_of(TORCH, PADDLE)]


def no_grad(library):
    return torch.no_grad() if library is TORCH else paddle.no_grad()


def gradient(result, x):
    result.sum().backward()
    return x.grad.tolist()


def test_an_overwritten_update_gets_zero(library):
    x, updates = leaf(library, [1, 2, 3]), leaf(library, [5, 6, 7])
    assert gradient(lw.scatter(x, [1, 1], updates), updates) == [0, 1, 0]
    assert x.grad.tolist() == [1, 0, 1]


def test_only_float_results_in_grad_mode_are_tracked(library):
    x = leaf(library, [1, 2])
    with no_grad(library):
        untracked = lw.sum(x)
    for result in untracked, lw.argmax(x), lw.less(x, 2), lw.cast(x, "int32"):
        assert not result.requires_grad
    assert lw.sum(x).requires_grad


def test_second_derivatives(library):
    x = leaf(library, [1, 2])
    (first,) = grad(library, lw.fuse(lambda x: lw.sum(x * x * x))(x), x, create_graph=True)
    assert (first.tolist(), gradient(first, x)) == ([3, 12], [6, 12])


def grad(library, *args, **options):
    return (torch.autograd if library is TORCH else paddle).grad(*args, **options)


def test_gradients_of_some_inputs_only(library):
    x, weight = leaf(library, [1, 2]), leaf(library, [3, 5])
    loss = lw.sum(lw.multiply(lw.multiply(x, x), weight))
    assert grad(library, loss, [weight], retain_graph=True)[0].tolist() == [1, 4]
    (slope,) = grad(library, loss, [x], create_graph=True)
    assert slope.tolist() == [6, 20]
    assert grad(library, lw.sum(slope), [x], retain_graph=True)[0].tolist() == [6, 10]
    assert gradient(slope + loss, weight) == [4, 12] and x.grad.tolist() == [18, 50]


@pytest.mark.parametrize("function", [lw.abs, lambda x: lw.add(x, x * 0)])
def test_a_second_backward_pass_is_right_or_refused(library, function):
    x = leaf(library, [1])
    result = function(x)
    result.backward(retain_graph=True)
    if library is TORCH:
        assert gradient(result, x) == [2]
    else:
        with pytest.raises((RuntimeError, OSError), match="twice"):
            result.backward()


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)])
def test_a_hook_on_a_result_changes_its_gradient(library, shape):
    x = leaf(library, np.ones(shape))
    result = lw.multiply(x, 3)
    result.register_hook(lambda g: g * -2)
    assert np.sum(gradient(result, x)) == -6


def test_gradients_flow_through_a_0_d_out(library):
    x = leaf(library, [1, 2])
    total = lw.sum(x * x)
    address = library.address(total)
    assert lw.increment(total).item() == 6 and library.address(total) == address
    assert gradient(lw.multiply(total, total, out=total), x) == [24, 48]


@pytest.mark.parametrize("part", [slice(2), slice(1, 3)])
def test_a_slice_as_out_keeps_the_gradient_or_is_refused(library, part):
    x, whole = leaf(library, [1, 2]), library.array(np.zeros(3))
    if library is TORCH:
        lw.negative(x, out=whole[part])
        assert gradient(whole, x) == [-1, -1]
    else:
        with pytest.raises(lw.InvalidArgumentError, match=r"negative: .*gradient"):
            lw.negative(x, out=whole[part])
        assert whole.tolist() == [0, 0, 0]


def test_a_leaf_is_written_only_with_autograd_off(library):
    x = leaf(library, [1])
    with pytest.raises(lw.InvalidArgumentError, match="increment: x is a leaf"):
        lw.increment(x)
    with no_grad(library):
        lw.increment(x)
    assert x.tolist() == [2]


def test_gradients_flow_through_out(library):
    x = leaf(library, [1, 2])
    h, buffer = x * 1, library.array(np.zeros(2))
    assert lw.multiply(h, h, out=h) is h and lw.flip(h, out=buffer) is buffer
    lw.scatter(buffer, [0], [9.0], out=buffer)
    assert (buffer.tolist(), gradient(buffer, x)) == ([9, 1], [2, 0])


def test_overwriting_a_tracked_tensor_cuts_its_gradient(library):
    x = leaf(library, [1, 2])
    h = x * 3
    lw.copy(np.ones(2), out=h)
    assert gradient(h + x, x) == [1, 1]


def test_a_write_to_what_the_framework_saved_fails_its_backward(library):
    for write in lw.increment, lambda t: lw.increment(lw.asarray(t)):
        x, factor = leaf(library, [1]), library.array(np.ones(1))
        result = x * factor
        write(factor)
        with pytest.raises(RuntimeError, match="inplace"):
            result.backward()


def test_a_write_to_what_we_saved_fails_our_backward(library):
    x, factor = leaf(library, [1]), library.array(np.ones(1))
    product, total = lw.multiply(x, factor), lw.add(x, factor)
    factor.add_(factor)
    assert gradient(total, x) == [1]  # which needs no operand
    with pytest.raises((RuntimeError, OSError), match="inplace"):
        product.backward()


def test_a_numpy_operand_may_change_afterwards(library):
    x, factor = leaf(library, [1]), np.array([2.0])
    result = lw.multiply(x, factor)
    factor[0] = 5
    assert gradient(result, x) == [2]


def test_uses_that_would_drop_a_gradient_are_refused(library):
    x = leaf(library, [1])
    for use in (
        lambda: lw.asarray(x),
        lambda: lw.from_dlpack(x),
        lambda: lw.sum([x, x]),
        lambda: lw.increment(np.ones(1), x),
        lambda: lw.negative(x, out=np.ones(1)),
    ):
        with pytest.raises(lw.InvalidArgumentError, match="gradient"):
            use()


def test_a_fused_function_is_differentiated_as_each_call_ran(library):
    draws = iter([2.0, 3.0, 4.0])
    function = lw.fuse(lambda x: x * np.array([next(draws)]))
    x = leaf(library, [1])
    assert (function(x).tolist(), gradient(function(x), x)) == ([2], [3])


def test_unused_results_and_arguments(library):
    x, unused = leaf(library, [0, 2]), leaf(library, [1])
    doubled, _ = lw.fuse(lambda x, _: (x * 2, 1 / x))(x, unused)
    assert gradient(doubled, x) == [2, 2]
    assert unused.grad is None or unused.grad.tolist() == [0]


def test_captured_weights_get_gradients_even_if_first_seen_without(library):
    weight, x = leaf(library, [2]), library.array(np.array([3.0]))
    function = lw.fuse(lambda x: lw.multiply(x, weight * 2))
    with no_grad(library):
        assert function(x).tolist() == [12]
    assert gradient(function(x), weight) == [6]
    with no_grad(library):
        lw.increment(weight)
    assert function(x).tolist() == [18]


@pytest.mark.parametrize("on_numpy", [False, True])
def test_captured_weights_meet_the_librarys_arrays_and_numpys(library, on_numpy):
    weight, data = leaf(library, [1, 1]), np.array([3.0, 4.0])
    function = lw.fuse(lambda x: lw.multiply(lw.flip(x, 0) * len(x), weight))
    assert gradient(function(data if on_numpy else library.array(data)), weight) == [8, 6]


def test_a_registered_kernel_keeps_the_gradient(library):
    @lw.register_kernel("flip", replace=True)
    def flip(ctx, x, *, axis, out):
        out.numpy()[...] = np.flip(x.numpy(), axis)

    try:
        x = leaf(library, [1, 2, 3])
        assert gradient(lw.fuse(lambda x: lw.flip(x)[1:] * x[:0:-1])(x), x) == [2, 4, 2]
    finally:
        flip.remove()


def test_grad_after_backward_is_right_or_refused(library):
    x = leaf(library, [1, 2])
    result = lw.sum(x * x) * 2
    result.backward(retain_graph=True)
    if library is TORCH:
        assert grad(library, result, x)[0].tolist() == [4, 8]
    else:
        with pytest.raises(RuntimeError, match="twice"):
            grad(library, result, x)
    assert grad(library, lw.sum(x * x), x)[0].tolist() == [2, 4]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2.0**-600, 2.0**-500], [2.0**-500, 2.0**-600]),
        ([2.0**600, 2.0**500, 0], [0, 0, np.inf]),
        ([2.0**600, -(2.0**500)], [-(2.0**500), 2.0**600]),
        ([5e-324, 3], [3, 5e-324]),
        (
            [1.5] * 1000 + [0.75] * 1000 + [2.0**-1000] * 2,
            [0] * 2000 + [1.125**1000 * 2.0**-1000] * 2,
        ),
    ],
)
def test_the_gradient_of_a_product_that_is_out_of_range(library, values, expected):
    x = leaf(library, values)
    np.testing.assert_allclose(gradient(lw.prod(x), x), expected, 1e-12)


def test_the_gradient_of_a_half_float_deviation_that_overflows(library):
    x = leaf(library, [60000, -60000])
    deviation = lw.cast(lw.std(lw.cast(x, "float16"), ddof=1), "float64")
    np.testing.assert_allclose(gradient(deviation, x), [0.5**0.5, -(0.5**0.5)], 1e-3)
