"""Reads a region once, on the types of its live values.

`frames` runs its instructions on symbolic `values`. What Python does to numbers and objects goes
into a `script`, with a guard for all that was assumed. What NumPy does to arrays goes, through its
table, into a graph over the base arrays of `memory`.
"""
