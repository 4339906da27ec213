"""Compiles a kernel. It needs NVRTC, but no driver and no GPU."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from lanewise.core.errors import DeviceError
from lanewise.system import disk_cache
from lanewise.targets.simt import tuning

PRELUDE = files(__package__).joinpath("prelude.cuh").read_text()
INSTALL = "pip install 'lanewise[cuda]'"

# A hit in NVRTC's own cache has no log, and so would hide a spill.
OPTIONS = ("--fmad=false", "--ftz=false", "--std=c++17", "--ptxas-options=-v", "--no-cache")

_MOST_REGISTERS = 255


class Image(NamedTuple):
    """A cubin, or PTX, whose registers only the driver decides."""

    code: bytes
    registers: int
    spills: int  # bytes of local memory: spilt registers, and arrays that never reached them


@cache
def _bindings() -> object:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise DeviceError(f"cuda needs NVRTC and its bindings: {INSTALL} ({error})") from error
    return nvrtc


def _call(name: str, *args: object) -> Any:
    status, *results = getattr(_bindings(), name)(*args)
    if status:
        raise DeviceError(f"{name} failed with {status.name}")
    return results[0] if len(results) == 1 else results


def version() -> tuple[int, int]:
    major, minor = _call("nvrtcVersion")
    return major, minor


def target_for(capability: int) -> str | None:
    """What to compile for a GPU, given as 90 for 9.0. None if it is too old.

    One that is newer than NVRTC gets PTX, which its driver finishes.
    """
    older = [each for each in _call("nvrtcGetSupportedArchs") if each <= capability]
    if not older:
        return None
    return f"sm_{capability}" if capability in older else f"compute_{max(older)}"


def cached_code(source: str, arch: str) -> bytes:
    ingredients = repr((version(), arch, OPTIONS, tuning.REGISTERS, PRELUDE, source))
    return disk_cache.fetch(ingredients, lambda: compile_kernel(source, arch).code)


def compile_kernel(source: str, arch: str) -> Image:
    """`arch` is like `sm_90`, or `compute_90` for PTX."""
    if arch.startswith("sm_") and not (image := _compile(source, arch, tuning.REGISTERS)).spills:
        return image
    return _compile(source, arch, _MOST_REGISTERS)


def _compile(source: str, arch: str, registers: int) -> Image:
    program = _call("nvrtcCreateProgram", (PRELUDE + source).encode(), b"kernel.cu", 0, [], [])
    try:
        options = f"--gpu-architecture={arch}", f"--maxrregcount={registers}", *OPTIONS
        try:
            _call("nvrtcCompileProgram", program, len(options), [each.encode() for each in options])
        except DeviceError as error:
            raise DeviceError(f"{error} for {arch}:\n{_log(program)}") from None
        code, log = _fetch(program, "CUBIN" if arch.startswith("sm_") else "PTX"), _log(program)
    finally:
        _call("nvrtcDestroyProgram", program)
    return Image(code, _figure(r"Used (\d+) registers", log), _figure(r"(\d+) bytes stack", log))


def _fetch(program: object, part: str) -> bytes:
    contents = bytearray(_call(f"nvrtcGet{part}Size", program))
    _call(f"nvrtcGet{part}", program, contents)
    return bytes(contents)


def _log(program: object) -> str:
    return _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")


def _figure(pattern: str, log: str) -> int:
    return max(map(int, re.findall(pattern, log)), default=0)
