"""Reverse-mode gradients. Importing this package attaches a rule to each op's record, but
for the elementwise ops, whose records come with theirs.

A rule is called as `rule(g, result, *arguments)` on traced values, where `g` is the gradient of
the result, and gives each operand's gradient or None. These may be broadcast or of a wider dtype.
Rules use only ops, so they fuse, what nobody needs is never computed, and they have gradients too.
"""

from lanewise.ops.gradients import indexing, movement, reductions

__all__ = ["indexing", "movement", "reductions"]
