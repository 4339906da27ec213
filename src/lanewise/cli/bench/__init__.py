"""The benchmarks, and what `lanewise bench` does with its arguments."""

from __future__ import annotations

import argparse
import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from lanewise.cli.bench import plot, results, tables
from lanewise.cli.bench.libraries import PEERS, installed_peers
from lanewise.cli.bench.runner import Request, Runner
from lanewise.cli.bench.tiers import MAIN_TIERS, TIERS, choose
from lanewise.cli.terminal import as_json, progress_bar
from lanewise.core.device import CPU, as_device
from lanewise.core.errors import InvalidArgumentError

STDOUT = Path("-")


def run(args: argparse.Namespace) -> int:
    tiers = _names("--tier", args.tier or [], ["all", *TIERS])
    tiers = list(TIERS) if "all" in tiers else tiers
    # Refuse now what would otherwise fail after minutes of timing.
    for path in filter(None, (args.json, args.plot)):
        if path != STDOUT:
            _check_can_write(path)
    if args.plot:
        plot.check_can_draw(args.plot)

    measured = _load(args, tiers) if args.load else _measure(args, tiers)
    if args.json == STDOUT:
        print(as_json(measured.as_dict()))
    else:
        _save(args.json, measured)
        tables.show_run(measured)
    if args.plot:
        plot.draw(measured, args.plot)
    return int(any(row.failure for row in measured.cases))


def _save(path: Path | None, run: results.BenchRun) -> None:
    if path and path != STDOUT:
        path.write_text(as_json(run.as_dict()) + "\n")


def _load(args: argparse.Namespace, tiers: list[str]) -> results.BenchRun:
    saved = results.load(args.load)
    saved.cases = [r for r in saved.cases if r.tier in (tiers or TIERS) and args.match in r.name]
    if not saved.cases:
        raise InvalidArgumentError(f"no case in {args.load} matches")
    return saved


def _measure(args: argparse.Namespace, tiers: list[str]) -> results.BenchRun:
    device = as_device(args.device)
    if args.rounds is not None and args.rounds < 1:
        raise InvalidArgumentError(f"--rounds is {args.rounds}; it must be at least 1")
    installed = installed_peers(device)
    if absent := [name for name in args.peers or () if name in PEERS and name not in installed]:
        raise InvalidArgumentError(
            f"--peers has {absent[0]!r}, which is not installed or does not run on {device}; "
            f"here it takes {', '.join(['none', *installed])}"
        )
    peers = _names("--peers", args.peers or installed, ["none", *installed])
    only_quick = args.quick and not tiers and not args.match
    cases, notes = {}, []
    for tier in tiers or MAIN_TIERS:
        if TIERS[tier].cpu_only and device != CPU:
            notes.append(f"The {tier} tier runs on the CPU only.")
        elif TIERS[tier].off_cpu_only and device == CPU:
            notes.append(f"The {tier} tier is for a GPU; name one with --device.")
        elif not find_spec(TIERS[tier].needs):
            notes.append(f"The {tier} tier needs {TIERS[tier].needs}, which is not installed.")
        elif chosen := choose(tier, args.match, only_quick):
            cases[tier] = chosen
    if not cases:
        searched = ", ".join(tiers or MAIN_TIERS)
        raise InvalidArgumentError(" ".join(notes) or f"no case in {searched} holds {args.match!r}")
    request = Request(device, cases, [p for p in peers if p != "none"], args.rounds, args.quick)
    with progress_bar() as report:
        measured = Runner(request, report, partial(_save, args.json)).run()
    measured.notes += notes
    return measured


def _names(option: str, names: list[str], known: list[str]) -> list[str]:
    for name in names:
        if name not in known:
            raise InvalidArgumentError(f"{option} has {name!r}; here it takes {', '.join(known)}")
    return list(dict.fromkeys(names))


def _check_can_write(path: Path) -> None:
    writable = os.access(path if path.exists() else path.parent, os.W_OK)
    if path.is_dir() or not path.parent.is_dir() or not writable:
        raise InvalidArgumentError(f"cannot write to {path}")
