"""List the registered kernels."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

import lanewise as lw
from lanewise.cli.terminal import as_json, show, table
from lanewise.core.dtypes import DTYPES, REALS, as_dtype
from lanewise.runtime.registry import LAYOUTS, KernelEntry
from lanewise.targets.contexts import backend_named

_FAMILIES = {
    "all": [dtype.name for dtype in DTYPES],
    "reals": [dtype.name for dtype in REALS],
    "integers": [dtype.name for dtype in DTYPES if dtype.is_integer],
    "floats": [dtype.name for dtype in DTYPES if dtype.is_float],
    "complex": [dtype.name for dtype in DTYPES if dtype.is_complex],
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="OP", help="only this op")
    parser.add_argument("--op", help="the same as OP")
    parser.add_argument("--backend", help="only this back end, such as cpu")
    parser.add_argument("--layout", choices=LAYOUTS, help="only this layout")
    parser.add_argument("--dtype", help="only this dtype of the first operand")
    parser.add_argument("--json", action="store_true", help="print JSON, one object for each key")


def run(args: argparse.Namespace) -> int:
    dtype = args.dtype and as_dtype(args.dtype, "--dtype").name
    entries = lw.kernels(args.name or args.op, args.backend)
    if args.backend and not entries:
        backend_named(args.backend)  # says so if it is misspelt or broken
    entries = [e for e in entries if dtype in (None, e.dtype) and args.layout in (None, e.layout)]
    if args.json:
        print(as_json([entry._asdict() for entry in entries]))
    elif entries:
        show(table(["op", "back ends", "layout", "dtype -> output dtype"], _rows(entries)))
    else:
        print("No kernel matches.")
    return 0


def _rows(entries: list[KernelEntry]) -> Iterator[tuple[str, ...]]:
    """One row for each op and layout, shared by the back ends that take the same dtypes."""
    kernels: dict[tuple[str, str, str], list[KernelEntry]] = {}
    for entry in entries:
        kernels.setdefault((entry.op, entry.layout, entry.backend), []).append(entry)
    backends: dict[tuple[str, str, str], list[str]] = {}
    for (op, layout, backend), same in kernels.items():
        backends.setdefault((op, layout, _signatures(same)), []).append(backend)
    for (op, layout, signatures), names in sorted(backends.items()):
        yield op, " ".join(names), layout, signatures


def _signatures(entries: list[KernelEntry]) -> str:
    """Such as `bool, integers -> float64` and `floats -> same`, one to a line."""
    one_output = len({entry.output_dtype for entry in entries}) == 1
    inputs: dict[str, list[str]] = {}
    for entry in entries:
        same = entry.dtype == entry.output_dtype and not one_output
        inputs.setdefault("same" if same else entry.output_dtype, []).append(entry.dtype)
    return "\n".join(f"{_abridged(names)} -> {output}" for output, names in inputs.items())


def _abridged(names: list[str]) -> str:
    for family, members in _FAMILIES.items():
        if set(members) <= set(names):
            names = [family if name in members else name for name in names]
    return ", ".join(dict.fromkeys(names))
