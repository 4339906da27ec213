"""JAX arrays, eagerly and under `jit`, `grad` and `vmap`."""

from lanewise.interop.jax import dialect as _dialect  # noqa: F401 - `fuse` needs it
from lanewise.interop.jax.adapter import adapter_for

__all__ = ["adapter_for"]
