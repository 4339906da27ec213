"""The processor that kernels are compiled for. Its features change speed, and never a result."""

from __future__ import annotations

import contextlib
import os
from functools import cache
from typing import NamedTuple

from lanewise.core.errors import InvalidArgumentError
from lanewise.core.locks import uninterrupted
from lanewise.core.operating_system import cache_sizes

LINE = 64  # bytes in a cache line
MOST_STREAMS = 4

_NOTABLE = ("avx512bw", "avx2", "f16c", "sse4.2", "sse2", "neon")
_SLOW = {"sse4a"}  # LLVM uses its bit-field moves in shuffles, where they cost several times more
_ASSUMED_CACHE_BYTES = 32 << 20


class Host(NamedTuple):
    triple: str
    cpu: str
    features: frozenset[str]
    absent: frozenset[str] = frozenset()  # usual for `cpu`, perhaps, but switched off

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    @property
    def streams(self) -> int:
        """How many places in memory one thread does best to read at once.

        Zen 2 reads 1.5 times as fast from four. Zen 5 sums a third slower from four than from one.
        """
        is_late_zen = self.cpu.startswith("znver") and self.cpu > "znver3"
        return MOST_STREAMS if self.is_x86 and not is_late_zen else 1

    @property
    def converts_halves(self) -> bool:
        return self.is_arm or "f16c" in self.features

    @property
    def has_fma(self) -> bool:
        return self.is_arm or "fma" in self.features

    @property
    def flags(self) -> str:
        signed = [f"+{name}" for name in self.features] + [f"-{name}" for name in self.absent]
        return ",".join(sorted(signed))

    @property
    def instructions(self) -> str:
        return " ".join(name for name in _NOTABLE if name in self.features) or "baseline"


@cache
def this_host() -> Host:
    return uninterrupted(_ask_llvm)


def _ask_llvm() -> Host:
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    choice = os.environ.get("LANEWISE_CPU", "").strip() or "native"
    if choice not in ("native", "baseline"):
        raise InvalidArgumentError(f"LANEWISE_CPU is {choice!r}; it must be native or baseline")
    if choice == "native":
        with contextlib.suppress(RuntimeError):  # LLVM cannot ask every system
            found = llvm.get_host_cpu_features()
            present = frozenset(name for name, on in found.items() if on) - _SLOW
            return Host(triple, llvm.get_host_cpu_name(), present, frozenset(found) - present)
    return Host(triple, "x86-64" if triple.startswith("x86_64") else "generic", frozenset())


@cache
def last_cache_bytes() -> int:
    return max(cache_sizes(), default=0) or _ASSUMED_CACHE_BYTES
