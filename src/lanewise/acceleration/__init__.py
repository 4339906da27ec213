"""`accelerate`: NumPy code runs as written, and its large steps are put off and fused.

`rewriting` puts a hook before each instruction that could touch an array. The `hooks` either put
the step off, or first make memory what NumPy would have made it. There are no proxies: a result
that is put off is a real array, whose contents `pending` owes.
"""

from lanewise.acceleration.decorator import Entry, accelerate

__all__ = ["Entry", "accelerate"]
