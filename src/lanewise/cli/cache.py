"""Show or clear the compiled kernels on disk."""

from __future__ import annotations

import argparse

from lanewise.cli.terminal import as_json
from lanewise.system import disk_cache


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    parser.add_argument("--json", action="store_true", help="print JSON")


def facts() -> dict[str, object]:
    sizes = _sizes()
    return {
        "directory": str(disk_cache.directory()),
        "kernels": len(sizes),
        "bytes": sum(sizes),
        "capacity_bytes": disk_cache.CAPACITY_BYTES,
    }


def summary() -> str:
    sizes = _sizes()
    used, capacity = (f"{n / 2**20:,.1f} MiB" for n in (sum(sizes), disk_cache.CAPACITY_BYTES))
    return f"{disk_cache.directory()}: {len(sizes):,} kernels, {used} of {capacity}"


def _sizes() -> list[int]:
    return [status.st_size for _, status in disk_cache.entries()]


def run(args: argparse.Namespace) -> int:
    if args.action == "clear":
        entries = disk_cache.entries()
        for path, _ in entries:
            path.unlink(missing_ok=True)
        if not args.json:
            print(f"Removed {len(entries):,} kernels.")
    print(as_json(facts()) if args.json else summary())
    return 0
