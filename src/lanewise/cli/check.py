"""Run the conformance kit on a device, and print a matrix of ops by dtypes."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from rich.text import Text

from lanewise.cli.terminal import as_json, comma_list, progress_bar, show, table
from lanewise.core.device import as_device
from lanewise.core.dtypes import DTYPES
from lanewise.core.errors import InvalidArgumentError

if TYPE_CHECKING:
    from lanewise.testing import Report

_MARKS = {
    "pass": Text("ok", "green"),
    "fall-back": Text("cpu", "yellow"),
    "fail": Text("FAIL", "bold red"),
    None: Text("-", "dim"),
}
_LEGEND = "ok: passed; cpu: passed by falling back to the CPU; FAIL: failed; -: not run"


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("device", nargs="?", default="cpu", metavar="DEVICE", help="such as xpu (default: cpu)")
    add("--ops", type=comma_list, help="only these ops, such as sum,flip")
    add("--dtypes", type=comma_list, help="only these dtypes, such as int8,float32")
    add("--quick", action="store_true", help="a sample of the cases")
    add("--no-fallback", action="store_true", help="count a fall-back to the CPU as a failure")
    add("--compile-only", action="store_true", help="compile the cuda kernels; needs no GPU")
    add("--arch", type=comma_list, help="with --compile-only (default: sm_80,sm_90)")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    from lanewise import testing

    if args.compile_only and as_device(args.device).backend != "cuda":
        raise InvalidArgumentError(f"--compile-only is for the device cuda, not {args.device}")
    if args.arch and not args.compile_only:
        raise InvalidArgumentError("--arch goes with --compile-only")
    with progress_bar() as advance:
        options = {
            "ops": args.ops,
            "dtypes": args.dtypes,
            "quick": args.quick,
            "progress": lambda done, total: advance(done, total, args.device),
        }
        if args.compile_only:
            report = testing.check_compiles(*filter(None, [args.arch]), **options)
        else:
            report = testing.check(args.device, fallback=not args.no_fallback, **options)
    if args.json:
        _print_json(report)
    else:
        _show_matrix(report)
        show("ok: compiled with no register spills; nothing ran" if args.compile_only else _LEGEND)
        show(repr(report))
    return 0 if report.ok else 1


def _print_json(report: Report) -> None:
    cells = [{"op": op, "dtype": dtype, "status": s} for (op, dtype), s in report.cells.items()]
    failures = [failure._asdict() for failure in report.failures]
    summary = {"device": report.device, "ok": report.ok, "cases": report.cases}
    print(as_json({**summary, "cells": cells, "failures": failures}))


def _show_matrix(report: Report) -> None:
    seen = {dtype for _, dtype in report.cells}
    dtypes = [dtype.name for dtype in DTYPES if dtype.name in seen]
    # Short enough for all thirteen to fit in 80 columns.
    headers = [name.replace("uint", "u").replace("int", "i").replace("loat", "") for name in dtypes]
    ops = dict.fromkeys(op for op, _ in report.cells)
    rows = [[Text(op), *(_MARKS[report.cells.get((op, each))] for each in dtypes)] for op in ops]
    show(table(["op", *headers], rows, numbers=True), "")
