"""JAX arrays, eagerly and under `jit`, `grad` and `vmap`."""

from lanewise.interop.jax.adapter import adapter_for

__all__ = ["adapter_for"]
