"""Show or clear the compiled kernels on disk."""

from __future__ import annotations

import argparse
from typing import Any

from lanewise.cli.terminal import as_json, size_text
from lanewise.system import disk_cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    parser.add_argument("--json", action="store_true", help="print JSON")


def facts() -> dict[str, Any]:
    sizes = [status.st_size for _, status in disk_cache.entries()]
    return {
        "directory": str(disk_cache.directory()),
        "kernels": len(sizes),
        "bytes": sum(sizes),
        "capacity_bytes": disk_cache.CAPACITY_BYTES,
    }


def summary(cache: dict[str, Any]) -> str:
    used, capacity = size_text(cache["bytes"]), size_text(cache["capacity_bytes"])
    return f"{cache['directory']}: {cache['kernels']:,} kernels, {used} of {capacity}"


def run(args: argparse.Namespace) -> int:
    if args.action == "clear":
        entries = disk_cache.entries()
        for path, _ in entries:
            path.unlink(missing_ok=True)
        if not args.json:
            print(f"Removed {len(entries):,} kernels.")
    print(as_json(facts()) if args.json else summary(facts()))
    return 0
