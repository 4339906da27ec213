"""What a site needs of the program that it stands in."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from types import CodeType, FrameType, FunctionType

from lanewise.acceleration.flow import Flow, flow_of
from lanewise.acceleration.modes import Mode, Pace, Rewritten
from lanewise.acceleration.observing import Line
from lanewise.acceleration.reading.script import Stop
from lanewise.acceleration.rewriting import Layout
from lanewise.acceleration.sleep import Sleepers
from lanewise.core.errors import TracingError
from lanewise.graph.trees import Args, Options
from lanewise.native import builtins
from lanewise.native.records import NativeSite, nothing


class Home(Sleepers, Rewritten):
    def __init__(self, original: CodeType, mode: Mode) -> None:
        super().__init__(not mode.is_thorough, is_wary=not (mode.pace is Pace.LAZY and mode.adopts))
        self.original, self.mode = original, mode
        self.cold_calls = 0

    @cached_property
    def layout(self) -> Layout:
        return Layout(flow_of(self.original), self.mode.pace is Pace.LIBRARY)

    def twin_code(self, function: FunctionType) -> CodeType | None:
        """Of a function that this code calls, unless that is to run as it is."""
        raise NotImplementedError

    def own_code(self, code: CodeType) -> CodeType | str:
        """Rewritten as this code is, or else why it cannot be."""
        raise NotImplementedError

    def adopted_code(self, function: FunctionType) -> CodeType | None:
        raise NotImplementedError

    def resumed(self, flow: Flow) -> tuple[Layout, CodeType]:
        raise NotImplementedError

    def attempted(self, function: Callable[..., object], args: Args, options: Options) -> object:
        """The result of one step, as a region by itself gives it, or else NotImplemented."""
        raise NotImplementedError

    def note_compiled(self) -> None:
        raise NotImplementedError


def refusal(stop: Stop, line: Line) -> TracingError:
    return TracingError(
        f"accelerate: with strict=True, {stop.step or 'a step'} may not stay in Python, but it "
        f"does at line {line.number} of {line.code.co_filename}, as {stop.reason}"
    )


def run_once(script: tuple[object, ...], frame: FrameType, args: Args) -> object:
    """What a version that has just been compiled gives, or None if it fails."""
    return entered(builtins().site(NativeSite({None: (script,)}, nothing)), frame, args)


def entered(site: Callable[..., object], frame: FrameType, args: Args) -> object:
    """As if the frame had called it."""
    return FunctionType(_entered.__code__, frame.f_globals)(site, args)


def _entered(site: Callable[..., object], args: Args) -> object:
    """This runs with the user's globals, as a script finds those in the running frame."""
    return site(*args)
