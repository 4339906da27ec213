"""Run a script or a module as `python` does, with its NumPy code and its loops accelerated."""

from __future__ import annotations

import argparse
import atexit
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

from lanewise.acceleration import launching
from lanewise.acceleration.profiling import Profile
from lanewise.acceleration.report import report_of
from lanewise.cli.preamble import APPLIED, early_settings


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "lanewise run [OPTION ...] (SCRIPT | -m MODULE | -c CODE) [ARG ...]"
    parser.allow_abbrev = False
    parser.add_argument(
        "--profile", action="store_true", help="then show where the time went, on standard error"
    )
    parser.add_argument("--json", action="store_true", help="give that profile as JSON")
    parser.add_argument("--output", metavar="FILE", help="write that profile to a file")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("-c", dest="is_command", action="store_true", help="run a line of code")
    parser.add_argument("words", nargs=argparse.REMAINDER, help="the script, and its arguments")


def main(parser: argparse.ArgumentParser, words: list[str]) -> int:
    """The script's own words never meet the parser, which would take some for its own."""
    count = _count_of_ours(words)
    if words[count:] and words[count].startswith(("-m", "-c")) and "-m" not in words[:count]:
        words[count : count + 1], count = [words[count][:2], words[count][2:]], count + 1
    args = parser.parse_args(words[:count])
    if not words[count:] or (args.is_module and args.is_command):
        parser.error("name one script, module or line of code")
    target, *rest = words[count:]
    if args.output:
        args.output = Path(args.output).absolute()
        if args.output.is_dir() or not os.access(args.output.parent, os.W_OK):
            parser.error(f"--output: cannot write {args.output}")
        if args.output.suffix == ".py":
            parser.error(f"--output takes the profile's file, and {args.output.name} is a script")
    if not (args.is_module or args.is_command) and (settings := early_settings(target)):
        raise SystemExit(_started_again(settings))
    package = target.partition(".")[0] if args.is_module else "__main__"
    is_profiled = args.profile or args.json or args.output
    profile = Profile(package, is_thorough=False) if is_profiled else None
    if profile:
        name = "-c" if args.is_command else target
        atexit.register(_show, profile, name, args, os.getpid())
    run = launching.run_command if args.is_command else launching.run_script
    try:
        with profile or nullcontext():
            (launching.run_module if args.is_module else run)(target, rest, profile)
    except SystemExit:
        raise
    except BaseException:
        launching.hide_our_frames()
        raise
    return 0


def _started_again(settings: dict[str, str]) -> int:
    command, environment = (
        [sys.executable, *sys.orig_argv[1:]],
        os.environ | settings | {APPLIED: "1"},
    )
    if os.name == "posix":
        os.execve(sys.executable, command, environment)
    return subprocess.call(command, env=environment)


def _count_of_ours(words: list[str]) -> int:
    for at, word in enumerate(words):
        is_a_value = words[at - 1 : at] == ["--output"]
        is_joined = word.startswith(("-m", "-c")) and len(word) > 2
        if (
            is_joined
            or words[at - 1 : at] in (["-m"], ["-c"])
            or not (word.startswith("-") or is_a_value)
        ):
            return at
    return len(words)


def _show(profile: Profile, name: str, args: argparse.Namespace, process: int) -> None:
    """At exit, so that it follows the script's output and any traceback."""
    if os.getpid() != process or not profile.lines:
        return
    report = report_of(profile, name)
    text = json.dumps(report.as_json(), indent=2) if args.json else str(report)
    if args.output:
        args.output.write_text(text + "\n", encoding="utf-8")
    else:
        sys.stdout.flush()
        print(text, file=sys.stderr)
