"""Paddle tensors, on the CPU and on CUDA."""

from lanewise.interop.paddle import dialect as _dialect  # noqa: F401 - `fuse` needs it
from lanewise.interop.paddle.adapter import adapter_for

__all__ = ["adapter_for"]
