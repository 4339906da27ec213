"""The warm path of a call on any device: its caches, their native entry, and the thread pool."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

from lanewise.core.locks import uninterrupted

if TYPE_CHECKING:
    from lanewise.native.library import Builtins


@cache
def builtins() -> Builtins:
    """Its first use loads LLVM."""
    return uninterrupted(_load)


def _load() -> Builtins:
    from lanewise.native import library

    return library.load()
