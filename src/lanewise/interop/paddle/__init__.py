"""Paddle tensors, on the CPU and on CUDA."""

from lanewise.interop.paddle.adapter import adapter_for

__all__ = ["adapter_for"]
