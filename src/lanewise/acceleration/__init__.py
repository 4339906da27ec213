"""`accelerate`: a compiler for NumPy code, which runs inside the function's own frame.

`instructions` and `flow` read its bytecode, and `rewriting` adds the `sites` at which a region may
start. `reading` runs a region on symbolic values, `regions` plans its graph, and `exits` hand its
live values back to Python.
"""

from lanewise.acceleration.decorator import Entry, accelerate

__all__ = ["Entry", "accelerate"]
