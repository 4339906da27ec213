"""Compiles a kernel to a cubin. It needs NVRTC, but no driver and no GPU."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from lanewise.core.errors import DeviceError

PRELUDE = files(__package__).joinpath("prelude.cuh").read_text()
INSTALL = "pip install 'lanewise[cuda]'"

OPTIONS = ("--fmad=false", "--ftz=false", "--std=c++17", "--ptxas-options=-v")


class Cubin(NamedTuple):
    code: bytes
    registers: int
    spills: int  # bytes of local memory: spilt registers, and arrays that never reached them


@cache
def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise DeviceError(f"cuda needs NVRTC and its bindings: {INSTALL} ({error})") from error
    return nvrtc


def _call(name: str, *args: Any) -> Any:
    status, *results = getattr(_bindings(), name)(*args)
    if status:
        raise DeviceError(f"{name} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def version() -> tuple[int, int]:
    major, minor = _call("nvrtcVersion")
    return major, minor


def compile_kernel(source: str, arch: str) -> Cubin:
    """`arch` is like `sm_90`."""
    program = _call("nvrtcCreateProgram", (PRELUDE + source).encode(), b"kernel.cu", 0, [], [])
    try:
        options = [option.encode() for option in (f"--gpu-architecture={arch}", *OPTIONS)]
        try:
            _call("nvrtcCompileProgram", program, len(options), options)
        except DeviceError as error:
            raise DeviceError(f"{error} for {arch}:\n{_log(program)}") from None
        code, log = _fetch(program, "CUBIN"), _log(program)
    finally:
        _call("nvrtcDestroyProgram", program)
    return Cubin(code, _figure(r"Used (\d+) registers", log), _figure(r"(\d+) bytes stack", log))


def _fetch(program: Any, part: str) -> bytes:
    contents = bytearray(_call(f"nvrtcGet{part}Size", program))
    _call(f"nvrtcGet{part}", program, contents)
    return bytes(contents)


def _log(program: Any) -> str:
    return _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")


def _figure(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)
