"""Fused functions beside the frameworks' types, state and picklers."""

import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
from framework_libraries import JAX, PADDLE, TORCH, each_of, jax, paddle, torch

import lanewise as lw

pytestmark = pytest.mark.frameworks
ONES = np.ones(3, np.float32)


@each_of(TORCH, PADDLE, JAX)
def test_a_stand_in_has_its_librarys_class_and_dtype(library):
    x = library.array(ONES)

    @lw.fuse
    def inspect(y):
        facts = [
            (isinstance(z, library.kind), isinstance(z, np.ndarray), bool(z.dtype == x.dtype))
            for z in (y, lw.sum(y))
        ]
        return lw.cast(y > 0, y.dtype), str(facts), torch.is_tensor(y), paddle.is_tensor(y)

    result, facts, *is_tensor = inspect(x)
    assert (facts, result.dtype) == (str([(True, False, True)] * 2), x.dtype)
    assert is_tensor == [library is TORCH, library is PADDLE]


@each_of(TORCH, PADDLE)
def test_a_captured_tensor_is_read_on_each_call_with_no_new_trace(library):
    weight, traces = library.array(ONES * 2), []
    fused = lw.fuse(lambda x: traces.append(None) or weight * x)
    for value in 2, 3, 4:
        assert fused(library.array(ONES)).tolist() == [value] * 3
        lw.add(weight, 1, out=weight)
    assert len(traces) == 1


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_, x, work):
        return work(x)

    @staticmethod
    def backward(_, gradient):
        return -gradient, None


@pytest.mark.parametrize(
    "work", [lambda x: x, lambda x: x.clone(), lw.copy, lambda x: x.view_as(x)]
)
def test_a_custom_backward_is_never_dropped(work):
    a = torch.tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(lw.TracingError, match=r"line \d+ of .*outside the fused function"):
        lw.fuse(lambda a: Reverse.apply(a, work) * 2)(a)


def test_the_other_libraries_custom_gradients_are_refused():
    class Layer(paddle.autograd.PyLayer):
        forward = staticmethod(lambda _, x: x * 1)
        backward = staticmethod(lambda _, gradient: -gradient)

    custom = jax.custom_vjp(lambda x: x * 1)
    custom.defvjp(lambda x: (x, None), lambda _, gradient: (-gradient,))
    for function, library in (Layer.apply, PADDLE), (custom, JAX):
        with pytest.raises(lw.TracingError, match="outside the fused function"):
            lw.fuse(lambda x, function=function: function(x) * 2)(library.array(ONES))


def scaled_with_no_gradient(a):
    with torch.no_grad():
        largest = a.max()
    return a / largest


LONGS, INDEX = torch.tensor([3, 4]), torch.tensor([1, 0, 1])


@pytest.mark.parametrize(
    "function",
    [
        scaled_with_no_gradient,
        *(lambda a: a.repeat(2), lambda a: a * LONGS, lambda a: a + (a > 1) * 0.5),
        *(lambda a: a.var(), lambda a: a.max(0).values, lambda a: torch.exp(a).sum(dim=0)),
        lambda a: (a[:, None] * a.exp()).transpose(0, 1),
        lambda a: (a[:, None, None] * torch.arange(4.0).reshape(2, 2))[0, :, INDEX],
        lambda a: torch.nn.functional.softmax(torch.nn.functional.relu(a - 1), dim=0) * a.size(0),
    ],
)
def test_pytorchs_calls_have_pytorchs_meaning(function):
    a = torch.tensor([1.0, 2.0], requires_grad=True)
    got, wanted = (each(a) for each in (lw.fuse(function), function))
    assert "_LanewiseNode" in got.grad_fn.name(), "our kernels made it"
    torch.testing.assert_close(got, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), a) for y in (got, wanted)))


@pytest.mark.parametrize(
    "function",
    [lambda a: a[(a > 1).to(torch.uint8)], lambda a: a.erfinv(), lambda a: np.exp(a)],
)
def test_a_refusal_names_the_line_and_the_way_out(function):
    with pytest.raises(
        lw.TracingError, match=r"line \d+ of .*frameworks.py: .*lanewise's operators"
    ):
        lw.fuse(function)(torch.ones(2))


def test_a_pytorch_subclass_keeps_its_own_methods():
    class Loud(torch.Tensor):
        def sum(self):
            return super().sum() * 100

    with pytest.raises(lw.TracingError, match="subclass"):
        lw.fuse(lambda x: x.sum())(torch.ones(2).as_subclass(Loud))
    is_parameter = lw.fuse(lambda x: (x * 1, isinstance(x, torch.nn.Parameter)))
    assert is_parameter(torch.nn.Parameter(torch.ones(1)))[1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_scalar_beside_half_floats_keeps_its_digits(dtype):
    def function(x, scale):
        return x / scale, x * 0.1

    args = torch.arange(1, 200).to(dtype), torch.tensor(1e5)
    torch.testing.assert_close(lw.fuse(function)(*args), function(*args), rtol=0, atol=0)


def with_no_gradient(step):
    def function(x):
        with torch.no_grad():
            y = step(x)
        return x * y

    return lw.fuse(function)


def test_no_grad_cuts_nothing_that_pytorch_would_keep():
    x = torch.ones(2, requires_grad=True)
    for step in torch.Tensor.float, lambda x: x.contiguous(), lambda x: x.flatten():
        with pytest.raises(lw.TracingError, match="the tensor itself"):
            with_no_gradient(step)(x)
    with pytest.raises(lw.TracingError, match="forward mode"):
        torch.func.jvp(with_no_gradient(torch.exp), (x,), (x,))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.dtype == paddle.float32 else x * 0,
        lambda x: x.astype(paddle.float64).sum(dtype=paddle.float64),
        lambda x: x[0, :, [0, 1]],
        lambda x: paddle.nn.functional.softmax(x),
        lambda x: paddle.nn.functional.relu(paddle.sign(x / x) - 1) + (1 / x).clip(min=0),
    ],
)
def test_paddles_calls_have_paddles_meaning(function):
    x = paddle.arange(24.0).reshape([2, 3, 4])
    np.testing.assert_allclose(lw.fuse(function)(x).numpy(), function(x).numpy(), 1e-6, strict=True)


def stopped(x):
    y = x * 2
    y.stop_gradient = True
    return y * x


@pytest.mark.parametrize(
    "function", [stopped, lambda x: x.softmax(), lambda x: x.long() * 1.0, lambda x: x.clip(x)]
)
def test_paddles_own_ways_are_refused(function):
    with pytest.raises(lw.TracingError):
        lw.fuse(function)(paddle.to_tensor([[[1.0, 2.0]]], stop_gradient=False))


def test_jaxs_weak_types_are_kept():
    product, small = lw.fuse(lambda x, y: x * y), jax.numpy.array([200], "uint8")
    for y in jax.numpy.asarray(2), jax.numpy.int32(2), jax.numpy.asarray(2):
        for x in small, y:
            assert repr(product(x, y)) == repr(x * y)


def test_jaxs_conversions_are_right_or_refused():
    jnp, x = jax.numpy, jax.numpy.arange(3)
    assert lw.fuse(lambda x: jnp.asarray(x, jnp.float32) / 2)(x).tolist() == [0, 0.5, 1]
    with pytest.raises(lw.TracingError):
        lw.fuse(lambda x: jnp.float32(x))(x)


def test_a_tracer_that_the_function_made_is_not_kept():
    ones = jax.numpy.ones(3)
    fused = lw.fuse(lambda x: x * jax.numpy.ones(3))
    assert jax.jit(lambda t: fused(ones) + t)(ones).tolist() == [2] * 3
    assert fused(ones).tolist() == [1] * 3


def test_pytorchs_settings_are_heeded_on_each_call():
    halved, product = lw.fuse(lambda x: x / 2), lw.fuse(lambda x: x @ x)
    assert (halved(LONGS).dtype, product(torch.eye(2)).dtype) == (torch.float32, torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        assert product(torch.eye(2)).dtype == torch.bfloat16
    torch.set_default_dtype(torch.float64)
    try:
        assert halved(LONGS).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_captures_are_live_under_torch_compile():
    settings = types.SimpleNamespace(gain=2.0, bias=torch.zeros(3))
    fused = lw.fuse(lambda x: x * settings.gain + settings.bias)
    compiled = torch.compile(lambda x: fused(x) + 1, fullgraph=True, backend="aot_eager")
    assert compiled(torch.ones(3)).tolist() == [3] * 3
    settings.bias += 1
    assert compiled(torch.ones(3)).tolist() == [4] * 3
    settings.gain = 5.0
    assert compiled(torch.ones(3)).tolist() == [7] * 3
    settings.bias = torch.ones(3, requires_grad=True)
    compiled(torch.ones(3)).sum().backward()
    assert settings.bias.grad.tolist() == [1] * 3


def test_random_numbers_are_drawn_on_each_call_under_torch_compile():
    compiled = torch.compile(lw.fuse(lambda x: x * np.random.rand()), backend="aot_eager")
    assert len({compiled(torch.ones(())).item() for _ in range(3)}) == 3


def total_from(definitions):
    """The `total` of another process's `__main__`, once that has called it."""
    script = (
        "import sys, cloudpickle, numpy as np, lanewise as lw\n"
        f"{definitions}"
        "total(np.ones(3))\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(total))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    return pickle.loads(done.stdout)


def test_a_fused_function_of_a_script_travels_by_cloudpickle():
    script = (
        "inner = lw.fuse(lambda x: x * 2)\n"
        "@lw.fuse\n"
        "def total(x, by=1): return lw.sum(inner(x)) * by\n"
    )
    total = total_from(script)
    assert (total(ONES), total(ONES, by=3), total.__name__) == (6, 18, "total")
    assert lw.explain(total, ONES).passes == 2


def test_an_accelerated_function_of_a_script_travels_by_cloudpickle():
    script = (
        "@lw.accelerate(strict=True)\n"
        "def total(x, by=1): return np.cbrt(x) if by < 0 else (x * 2).sum() * by\n"
    )
    total = total_from(script)
    assert (total(ONES), total(ONES, by=3), total.__name__) == (6, 18, "total")
    with pytest.raises(lw.TracingError, match="cbrt"):
        total(ONES, -1)


def test_an_accelerated_function_breaks_torch_compiles_graph():
    grown = lw.accelerate(lambda x: np.exp(x * 0) + 1)
    compiled = torch.compile(lambda x: torch.from_numpy(grown(x.numpy())) * 2, backend="eager")
    assert compiled(torch.ones(2)).tolist() == [4, 4]
