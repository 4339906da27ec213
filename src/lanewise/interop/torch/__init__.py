"""PyTorch tensors, on the CPU and on CUDA, eagerly and under its compilers and transforms."""

from lanewise.interop.torch.adapter import adapter_for

__all__ = ["adapter_for"]
