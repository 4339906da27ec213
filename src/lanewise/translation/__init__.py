"""What NumPy's functions, methods and operators mean, in one table. See Note [The table]."""

from lanewise.translation import methods, tensors, unbuilt

__all__ = ["methods", "tensors", "unbuilt"]
