"""PyTorch tensors, on the CPU and on CUDA, eagerly and under its compilers and transforms."""

from lanewise.interop.torch import dialect as _dialect  # noqa: F401 - `fuse` needs it
from lanewise.interop.torch.adapter import adapter_for

__all__ = ["adapter_for"]
