"""What would mend a line that is not native, by the reason that it gives."""

from __future__ import annotations

import re

NOTHING = "none"

#: By a pattern for the reason. The first that matches counts.
_REMEDIES = {
    r"PyTorch's|goes to torch\.": 'use `torch.compile(model, backend="lanewise")`',
    "has not run often enough|too small": "none is needed: compiling would cost more than it saves",
    "NumPy (stops at|gains from|shifts)|mask is sparse|few updates|written in place": (
        "none is needed: NumPy is the quicker here"
    ),
    "BLAS": "none is needed: BLAS is the quicker here",
    "warning filter": 'exempt them, as by `-W "default::RuntimeWarning"`',
    "errstate": "use np.errstate's 'ignore' or 'warn', and test the result with np.isfinite",
    "records NumPy's warnings": "move the arithmetic out of the function that records warnings",
    "byte-swapped": "convert the array once, with `x.astype(x.dtype.newbyteorder())`",
    "imports modules|its time goes to": NOTHING,
    "no kernel|compiled code": "none in lanewise; call it less often, or on less data",
    "these arguments|such arguments": "leave out the argument that lanewise does not take",
    "read-only": "write to a copy",
    "share memory|written through another": "write to an array that its operands do not view",
    "an operand is (object|<U|\\|S|datetime|timedelta)": "hold the numbers in a numeric dtype",
    "subclass|of the type": "pass plain arrays, as from np.asarray",
    "thread or a callback": "move the loop into a function, with local variables",
    "under another name|inside its caller's loop": "decorate the function with lw.accelerate",
    "coroutine": "move the arithmetic into a plain function",
    "each turn does|only Python can|not the program's own|no loop has a model|dict|str": (
        "keep numbers in arrays, lists and local variables, and move other work out of the loop"
    ),
    "many types|do not settle": "give each variable one type throughout the loop",
    "it is long|instructions": "split the function",
    "frame of its own": "give the helper plain parameters, with no `*args`, closure or `yield`",
}


def remedy_for(reason: str) -> str:
    found = (remedy for pattern, remedy in _REMEDIES.items() if re.search(pattern, reason))
    return next(found, "write the step with the calls that the manual lists as compiled")
