"""Show the devices, vector instructions, threads and kernel cache."""

from __future__ import annotations

import argparse
import platform
from importlib.metadata import version
from typing import Any

import lanewise as lw
from lanewise.backend import Device
from lanewise.cli import cache
from lanewise.cli.terminal import as_json, show, table
from lanewise.targets.contexts import backend_named, backend_names, context_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def facts() -> dict[str, Any]:
    threads = lw.get_num_threads()
    devices, unavailable = {}, {}
    for name in backend_names():
        try:
            count = backend_named(name).device_count()
        except Exception as error:  # a plug-in may raise anything, and this is where to see it
            unavailable[name] = str(error)
            continue
        for index in range(count or 1):  # opening says why not
            device = Device(name, index)
            try:
                devices[str(device)] = dict(context_of(device).describe())
            except Exception as error:
                unavailable[name if count < 2 else str(device)] = str(error)
    return {
        "versions": {
            "lanewise": lw.__version__,
            "python": platform.python_version(),
            **{name: version(name) for name in ("numpy", "llvmlite")},
        },
        "platform": platform.platform(),
        "threads": threads,
        "cache": cache.facts(),
        "devices": devices,
        "unavailable": unavailable,
    }


def run(args: argparse.Namespace) -> int:
    found = facts()
    if args.json:
        print(as_json(found))
        return 0
    rows = [
        ("versions", ", ".join(" ".join(each) for each in found["versions"].items())),
        ("platform", found["platform"]),
        ("threads", str(found["threads"])),
        ("cache", cache.summary(found["cache"])),
    ]
    for device, details in found["devices"].items():
        rows.append((device, "\n".join(f"{key}: {value}" for key, value in details.items())))
    rows += [(name, f"unavailable: {reason}") for name, reason in found["unavailable"].items()]
    listing = table(["", ""], rows)
    listing.show_header, listing.columns[0].style = False, "bold"
    show(listing)
    return 0
