"""Calls as Paddle's users write them, and releases of Paddle that lack our private hooks."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
from framework_libraries import paddle

import lanewise as lw

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize("axis", [[], ()])
@pytest.mark.parametrize(
    "call",
    [
        *(lw.sum, lw.mean, lw.max, lw.any, lw.var, lw.logsumexp, lw.count_nonzero, lw.median),
        lambda x, axis: lw.nansum(x, axis, where=x > 0, exact=True),
        lambda x, axis: lw.fuse(lambda x: lw.sum(x * 1, axis))(x),
    ],
)
def test_an_empty_axis_is_refused_naming_both_meanings(call, axis):
    assert call(np.ones((2, 3)), axis).shape == (2, 3)
    with pytest.raises(lw.InvalidArgumentError, match="every axis to Paddle but no axis to NumPy"):
        call(paddle.ones([2, 3]), axis)


def test_an_empty_axis_passes_where_the_meanings_agree():
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    assert lw.flip(x, []).tolist() == paddle.flip(x, []).tolist()
    assert lw.sum_raw(x, []).item() == 3 and lw.sum(x[1], []).item() == 2
    lw.fuse(lambda x: x[1:])(x).sum().backward()  # which sums over no axes
    assert x.grad.tolist() == [0, 1]


def test_every_op_with_paddles_name_takes_name():
    for name in lw.__all__:
        theirs = getattr(paddle.nn.functional, name, None) or getattr(paddle, name, None)
        if inspect.isroutine(theirs) and name not in ("asarray", "from_dlpack"):
            assert "name" in inspect.signature(getattr(lw, name)).parameters, name
    x = paddle.to_tensor([1.0, 2.0])
    assert lw.sum(x, name="n").item() == 3
    assert lw.less_than(x, 2, name="n").tolist() == [True, False]


@pytest.mark.parametrize(
    "view", [lambda x: x.reshape([4]), lambda x: x.T, lambda x: x[None], paddle.flatten]
)
def test_a_view_of_a_whole_tensor_as_out_is_refused(view):
    x = paddle.to_tensor([[1.0, 2.0], [3.0, 4.0]], stop_gradient=False)
    base = x * 2
    with pytest.raises(lw.InvalidArgumentError, match=r"out is a view.*gradient"):
        lw.negative(view(x), out=view(base))
    assert base.tolist() == [[2, 4], [6, 8]]
    own = lw.multiply(x, 2)
    lw.negative(own, out=own).sum().backward()
    assert x.grad.tolist() == [[-2, -2]] * 2


WITHOUT_HOOKS = """
import paddle
import pytest

import lanewise as lw

tensor, eager = paddle.Tensor, paddle.base.core.eager
run_partial_grad, empty = eager.run_partial_grad, paddle._C_ops.empty

class Hiding:
    \"""The class as lanewise sees it while it loads. Paddle's own code still has the names.\"""

    def __getattr__(self, name):
        if name.startswith("_") and not name.startswith("__"):
            raise AttributeError(name)
        return getattr(tensor, name)

paddle.Tensor = Hiding()
del eager.run_partial_grad, paddle._C_ops.empty
import lanewise.interop.paddle
paddle.Tensor, eager.run_partial_grad, paddle._C_ops.empty = tensor, run_partial_grad, empty

x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
assert paddle.grad(lw.sum(lw.square(x)), x)[0].tolist() == [2, 4]
target = paddle.zeros([2])
version = target.inplace_version
assert lw.flip(x.detach(), out=target).tolist() == [2, 1] and target.inplace_version > version
total = lw.sum(x)
total.backward(retain_graph=True)
with pytest.raises(RuntimeError, match="cannot go twice"):
    paddle.grad(total, x)
"""


def test_paddle_works_without_its_private_names():
    done = subprocess.run([sys.executable, "-c", WITHOUT_HOOKS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
