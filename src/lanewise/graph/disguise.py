"""Lets `isinstance` take a stand-in for what it stands for, as it would in the unfused function.

`isinstance` falls back on an object's `__class__`. But so does PyTorch's C++, which would then
read the stand-in as a tensor and crash, so only a question asked in Python gets that answer.
"""

from __future__ import annotations

import dis
from functools import lru_cache
from types import CodeType, FrameType

# Their operators defer to ours only while they see a foreign type. `torch.is_tensor` may look.
_NOT_DECEIVED = ("lanewise", "cupy", "dask", "jax", "paddle", "torch")


def is_asking_for_class(frame: FrameType) -> bool:
    """Whether the frame that reads `__class__` is a user's test of a value's type."""
    while frame.f_back and frame.f_code.co_name == "__instancecheck__":
        frame = frame.f_back
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in _NOT_DECEIVED and not frame.f_code.co_name.startswith("is"):
        return False
    return frame.f_lasti in _questions_in(frame.f_code)


@lru_cache(256)
def _questions_in(code: CodeType) -> frozenset[int]:
    """The offsets of each call of `isinstance`, each class pattern, and each `.__class__`."""
    offsets, callees = set(), set()
    for step in dis.get_instructions(code):
        at = step.positions
        start = None if at is None or at.col_offset is None else (at.lineno, at.col_offset)
        if step.opname.startswith("LOAD_") and step.argval == "isinstance" and start:
            callees.add(start)  # a call starts where its callee does
        is_call = step.opname in ("CALL", "PRECALL") and start in callees
        is_attribute = step.opname == "LOAD_ATTR" and step.argval == "__class__"
        if is_call or is_attribute or step.opname == "MATCH_CLASS":
            offsets.add(step.offset)
    return frozenset(offsets)
