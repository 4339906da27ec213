"""The command line. Each command is a module with `configure(parser)` and `run(args) -> status`."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Container, Sequence
from importlib import import_module
from types import ModuleType

import lanewise as lw
from lanewise.cli import run

#: The other commands' modules are slow to load, and a script does not wait for them.
COMMANDS = {
    "run": "run",
    "info": "info",
    "ops": "ops",
    "check": "check",
    "bench": "benchmark",
    "cache": "cache",
}
CANNOT_RUN = 2  # as argparse has it; 1 is kept for a wrong result


def _module_of(command: str) -> ModuleType:
    return import_module(f"{__name__}.{COMMANDS[command]}")


def build_parser(configured: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """It lists every command, and knows the arguments of those that are `configured`."""
    parser = argparse.ArgumentParser(prog="lanewise", description=lw.__doc__)
    parser.add_argument("--version", action="version", version=f"lanewise {lw.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name in COMMANDS:
        module = _module_of(name)
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=summary)
        if name in configured:
            module.configure(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if [*argv[:1]] == ["run"]:
        run.configure(own := argparse.ArgumentParser(prog="lanewise run", description=run.__doc__))
        return run.main(own, [*argv[1:]])
    words = [word for word in argv if not word.startswith("-")]
    parser = build_parser(configured=words[:1])
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 0
    try:
        status: int = _module_of(args.command).run(args)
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
