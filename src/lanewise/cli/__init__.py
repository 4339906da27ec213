"""The command line. Each command is a module with `configure(parser)` and `run(args) -> status`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

import lanewise as lw
from lanewise.cli import bench, cache, check, info, ops

COMMANDS = {"info": info, "ops": ops, "check": check, "bench": bench, "cache": cache}
CANNOT_RUN = 2  # as argparse has it; 1 is kept for a wrong result


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lanewise", description=lw.__doc__)
    parser.add_argument("--version", action="version", version=f"lanewise {lw.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, module in COMMANDS.items():
        summary = (module.__doc__ or "").partition("\n")[0]
        module.configure(commands.add_parser(name, help=summary, description=summary))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 0
    try:
        status: int = COMMANDS[args.command].run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (lw.Error, OSError) as error:
        print(f"lanewise {args.command}: {error}", file=sys.stderr)
        return CANNOT_RUN
    except KeyboardInterrupt:
        return 130
    return status
