"""Check each result, then time it beside the installed peers and the speed of memory.

The package `bench` builds every case as it loads, so only this command's functions import it.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from lanewise.cli.terminal import comma_list


def configure(parser: argparse.ArgumentParser) -> None:
    from lanewise.cli.bench import STDOUT
    from lanewise.cli.bench.libraries import PEERS
    from lanewise.cli.bench.tiers import TIERS

    add = parser.add_argument
    add(
        "--tier",
        type=comma_list,
        action="extend",
        metavar="TIERS",
        help=f"all, or some of {', '.join(TIERS)} (default: the first four)",
    )
    add("--match", default="", metavar="TEXT", help="only cases whose name holds this text")
    add(
        "--quick",
        action="store_true",
        help="one short round; of a few cases, unless some are named",
    )
    add("--rounds", type=int, metavar="N", help="keep each case's best median of N rounds")
    add("--device", default="cpu", help="such as xpu or cuda:1 (default: cpu)")
    add(
        "--peers",
        type=comma_list,
        help=f"none, or some of {', '.join(PEERS)} (default: all that are installed)",
    )
    add(
        "--json",
        type=Path,
        nargs="?",
        const=STDOUT,
        metavar="FILE",
        help="save the run as JSON; without FILE, print that in place of the tables",
    )
    add("--plot", type=Path, metavar="FILE", help="draw speed-ups and errors; needs matplotlib")
    add("--load", type=Path, metavar="FILE", help="show or draw a saved run, and time nothing")


def run(args: argparse.Namespace) -> int:
    from lanewise.cli import bench

    return bench.run(args)
