"""Typed scalar expressions, reducers, and the loops that built-in back ends run."""
