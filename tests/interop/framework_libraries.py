"""Each framework's own ways to and from NumPy. Importing this skips a module if one is absent."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

with warnings.catch_warnings(action="ignore"):
    torch, paddle, jax = map(pytest.importorskip, ("torch", "paddle", "jax"))


class Library(NamedTuple):
    name: str
    kind: type
    array: Callable  # a copy of a NumPy array
    numpy: Callable
    address: Callable


def _torch_array(data):
    if data.dtype == ml_dtypes.bfloat16:
        return torch.tensor(data.astype(np.float32)).bfloat16()
    return torch.tensor(data)


def _torch_numpy(x):
    if x.dtype == torch.bfloat16:
        return x.detach().float().numpy().astype(ml_dtypes.bfloat16)
    return x.detach().numpy()


def _paddle_array(data):
    if data.dtype == ml_dtypes.bfloat16:
        return paddle.to_tensor(data.astype(np.float32)).astype("bfloat16")
    return paddle.from_dlpack(data.copy())


def _paddle_numpy(x):
    if x.dtype == paddle.bfloat16:
        return x.numpy().view(ml_dtypes.bfloat16)
    return np.from_dlpack(x.detach())


TORCH = Library("PyTorch", torch.Tensor, _torch_array, _torch_numpy, torch.Tensor.data_ptr)
PADDLE = Library("Paddle", paddle.Tensor, _paddle_array, _paddle_numpy, paddle.Tensor.data_ptr)
JAX = Library("JAX", jax.Array, jax.numpy.array, np.asarray, lambda x: x.unsafe_buffer_pointer())


def each_of(*libraries):
    return pytest.mark.parametrize("library", libraries, ids=lambda library: library.name)


def leaf(library, data):
    """An array that needs a gradient."""
    x = library.array(np.asarray(data, np.float64))
    x.requires_grad = True
    return x
