"""Gradients of complex numbers follow each framework's own convention."""

import numpy as np
import pytest
from framework_libraries import JAX, PADDLE, TORCH, each_of, jax, paddle, torch

import lanewise as lw

pytestmark = pytest.mark.frameworks
jnp = jax.numpy
RNG = np.random.default_rng(0)
Z, W = (RNG.normal(size=(2, 3, 3, 2)) @ [1, 1j]).astype(np.complex64)

#: Each takes a module, two complex arrays and a real one, and is spelt alike in every library.
FUNCTIONS = {
    "arithmetic": lambda xp, z, w, x: xp.divide(xp.multiply(z, w), xp.add(w, z)),
    "functions": lambda xp, z, w, x: xp.exp(z) + xp.tanh(w),
    "parts": lambda xp, z, w, x: xp.real(z) * xp.imag(xp.conj(w)) + xp.angle(z) * xp.abs(w),
    "real operand": lambda xp, z, w, x: xp.multiply(x, z),
    "products": lambda xp, z, w, x: xp.matmul(z, xp.conj(w)),
    "sums": lambda xp, z, w, x: xp.sum(z, 0) * xp.cumsum(w, 1),
}
functions = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def loss(xp, result):
    """Real, and with a different slope for each part of each element."""
    weights = np.arange(9, dtype=np.float32).reshape(3, 3) - 2
    weights = {torch: TORCH, paddle: PADDLE, jnp: JAX}[xp].array(weights)
    if "complex" not in str(result.dtype).lower():
        return (result * weights).sum()
    return (xp.real(result) * weights + xp.imag(result) * weights.T).sum()


def gradients(library, function):
    """For `function`, which takes the library's module first."""
    arrays = [library.array(each) for each in (Z, W, Z.imag.copy())]
    if library is JAX:
        return jax.jit(jax.grad(lambda *args: loss(jnp, function(jnp, *args)), (0, 1, 2)))(*arrays)
    xp = torch if library is TORCH else paddle
    for each in arrays:
        each.requires_grad = True
    loss(xp, function(xp, *arrays)).backward()
    return [0 if each.grad is None else np.array(each.grad.tolist()) for each in arrays]


@functions
@each_of(TORCH, PADDLE, JAX)
@pytest.mark.parametrize("is_fused", [False, True], ids=["eager", "fused"])
def test_gradients_are_the_frameworks_own(library, function, is_fused):
    def ours(*args):
        return function(lw, *args)

    called = lw.fuse(ours) if is_fused else ours
    found = gradients(library, lambda _, *args: called(*args))
    for got, wanted in zip(found, gradients(library, function), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-4, 1e-5)


@functions
def test_forward_mode_is_the_frameworks_own(function):
    points, tangents = (Z, W, Z.imag.copy()), (W, Z * 1j, W.real.copy())
    for library, jvp, xp in (JAX, jax.jvp, jnp), (TORCH, torch.func.jvp, torch):
        given = [tuple(map(library.array, each)) for each in (points, tangents)]
        got, wanted = (jvp(lambda *args, xp=xp: function(xp, *args), *given)[1] for xp in (lw, xp))
        np.testing.assert_allclose(
            library.numpy(got.clone() if library is TORCH else got), wanted, 1e-4, 1e-5
        )


def test_pytorchs_conjugate_and_negative_bits_are_heeded():
    z = torch.tensor(Z)
    for _ in range(2):  # the second call takes the native path
        for view in z, z.conj(), z.conj().T, z.imag, z.conj().imag:
            torch.testing.assert_close(lw.add(view, 1), view + 1)
            torch.testing.assert_close(lw.fuse(lambda x: x * 2)(view), view * 2)
    np.testing.assert_array_equal(lw.asarray(z.conj()).numpy(), Z.conj())


def test_out_with_a_conjugate_bit_is_refused():
    z = torch.tensor(Z)
    lw.copy(z, out=torch.zeros_like(z))
    out = torch.zeros_like(z).conj()
    with pytest.raises(lw.Error):
        lw.copy(z, out=out)
    assert not out.any()


def test_a_gradient_passes_through_a_conjugate_bit():
    z = torch.tensor(Z, dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(lambda z: lw.multiply(z.conj(), z[0]).conj(), [z])
