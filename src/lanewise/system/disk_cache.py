"""Compiled kernels on disk. The cache is disposable: whatever fails here means a recompile.

An entry is named by the hash of all that went into it, and opens with a checksum of its name and
contents. It holds machine code, so a folder that another user can write to is never used.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

from lanewise.core.operating_system import is_private

CAPACITY_BYTES = 256 << 20
_SUFFIX = ".kernel"
_CHECKSUM_BYTES = 32
_TRIM_ONE_IN = 32  # writes; listing the folder costs more than a compile once it is large


def directory() -> Path:
    chosen = os.environ.get("LANEWISE_CACHE_DIR")
    if chosen:
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("lanewise")


def fetch(ingredients: str, build: Callable[[], bytes]) -> bytes:
    """The code for `ingredients`: source, compiler version, target and options."""
    digest = hashlib.sha256(ingredients.encode())
    path = directory() / (digest.hexdigest() + _SUFFIX)
    code = _read(path)
    if code is None:
        code = build()
        with contextlib.suppress(OSError):
            _write(path, code)
            if digest.digest()[0] % _TRIM_ONE_IN == 0:
                trim(CAPACITY_BYTES)
    return code


def entries() -> list[tuple[Path, os.stat_result]]:
    found = []
    with contextlib.suppress(OSError):
        for path in directory().glob(f"*{_SUFFIX}*"):
            if len(path.name.partition(".")[0]) == 2 * _CHECKSUM_BYTES:
                with contextlib.suppress(OSError):
                    found.append((path, path.stat()))
    return found


def trim(capacity: int) -> None:
    """Remove the oldest entries until the rest fit."""
    for path, status in sorted(entries(), key=lambda entry: -entry[1].st_mtime):
        capacity -= max(status.st_size, 1)
        if capacity < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()


def _read(path: Path) -> bytes | None:
    try:
        status = path.stat()
        if not (
            stat.S_ISREG(status.st_mode) and is_private(status) and is_private(path.parent.stat())
        ):
            return None
        stored = path.read_bytes()
    except OSError:
        return None
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return code if checksum == _checksum(path, code) else None


def _write(path: Path, code: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not is_private(path.parent.stat()):
        return
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=path.name)
    try:
        with open(descriptor, "wb") as file:
            file.write(_checksum(path, code) + code)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise
