"""Show the devices, vector instructions, threads and kernel cache."""

from __future__ import annotations

import argparse
import platform
from importlib.metadata import version

import lanewise as lw
from lanewise.backend import Device
from lanewise.cli import cache
from lanewise.cli.terminal import as_json, show, table
from lanewise.targets.contexts import backend_named, backend_names, context_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _devices() -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    """The details of those that open, and why each of the others does not."""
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
    return devices, unavailable


def run(args: argparse.Namespace) -> int:
    threads, (devices, unavailable) = lw.get_num_threads(), _devices()
    versions = {"lanewise": lw.__version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("numpy", "llvmlite")}
    if args.json:
        host = {"platform": platform.platform(), "threads": threads, "cache": cache.facts()}
        print(as_json(dict(versions=versions, **host, devices=devices, unavailable=unavailable)))
        return 0
    rows = [
        ("versions", ", ".join(" ".join(each) for each in versions.items())),
        ("platform", platform.platform()),
        ("threads", str(threads)),
        ("cache", cache.summary()),
    ]
    for device, details in devices.items():
        rows.append((device, "\n".join(f"{key}: {value}" for key, value in details.items())))
    rows += [(name, f"unavailable: {reason}") for name, reason in unavailable.items()]
    listing = table(["", ""], rows)
    listing.show_header, listing.columns[0].style = False, "bold"
    show(listing)
    return 0
