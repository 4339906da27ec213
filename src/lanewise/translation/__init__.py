"""NumPy's functions, methods and operators as our ops, with NumPy's dtypes and keywords.

They take stand-ins and Tensors. One that writes to an array gives that array's new contents.
"""

from lanewise.translation import elementwise, indexing, movement, products, reductions, ufuncs

__all__ = ["elementwise", "indexing", "movement", "products", "reductions", "ufuncs"]
