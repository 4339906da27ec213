"""Times each of the user's lines, and keeps what compiled code says of it.

Native code and the compiler are timed exactly. The rest is sampled by a thread, so that the program
keeps its speed. What a library does counts for the innermost line of the user's that called it.
"""

from __future__ import annotations

import _thread
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Self, TypeVar

from lanewise.acceleration.modes import Owner, original_of, owner_of
from lanewise.acceleration.observing import Line, Note, Topic
from lanewise.runtime.explain import Explanation

Result = TypeVar("Result")

_INTERVAL = 0.001  # seconds
_MOST_PARTS = 10_000
_FOLDER = __file__.removesuffix("profiling.py")
_PASSED_OVER = "numpy._core", "numpy.lib", "numpy.fft", "numpy.linalg", "lanewise."

_REPORTERS = "report", "_report", "_note"

#: These stand for the lines that import a module, those of our sites, and the profile's own.
IMPORTING, CHECKING, _OBSERVING = (Line(compile("", "", "exec"), -n) for n in range(1, 4))


@dataclass
class LineRecord:
    native: float = 0  # seconds
    #: The other seconds, by the innermost line that was running.
    elsewhere: defaultdict[Line, float] = field(default_factory=lambda: defaultdict(float))
    notes: dict[Note, Counter[object]] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return self.native + sum(self.elsewhere.values())


class Profile:
    """An Observer. It samples while it is entered."""

    def __init__(self, package: str, is_thorough: bool) -> None:
        self._package, self.is_thorough = package, is_thorough
        self.codes: dict[Hashable, CodeType | str] = {}
        self.lines: defaultdict[Line, LineRecord] = defaultdict(LineRecord)
        #: In the order in which they were first made.
        self.notes: dict[Note, Counter[object]] = {}
        self.parts: list[Explanation] = []
        self.passes = 0
        self.seconds = self.compiling_seconds = 0.0
        self.modules: dict[CodeType, str] = {}  # of the libraries' code that has been seen
        #: By thread: when its native code started, and the frame and instruction that it is for.
        self._started: dict[int, tuple[float, int, int]] = {}
        #: By thread: its native and compiling seconds, and its other seconds at its last sample.
        self._timed, self._clocks = defaultdict[int, float](float), dict[int, float]()
        self._compilers: set[int] = set()
        self._outside: set[int] = set()  # the frames that were there before
        self._thread = _thread.get_ident()
        self._is_open, self._closed = False, _thread.allocate_lock()

    def __enter__(self) -> Self:
        self._outside = {id(each) for each in _frames_from(sys._getframe(1))}
        self._is_open, self._interval = True, sys.getswitchinterval()
        sys.setswitchinterval(_INTERVAL / 10)  # or samples would fall where the GIL is let go
        self._closed.acquire()
        self._clocks[self._thread] = start = time.perf_counter()
        self.seconds = -start
        _thread.start_new_thread(self._sample, ())
        return self

    def __exit__(self, *_: object) -> None:
        self.seconds += time.perf_counter()
        self._is_open = False
        sys.setswitchinterval(self._interval)
        self._closed.acquire(timeout=1)  # which never comes in a child that was forked

    def _sample(self) -> None:
        while self._is_open:
            time.sleep(_INTERVAL)
            self._add_samples()
        self._closed.release()

    def _add_samples(self) -> None:
        """A sample gets all of its thread's time since the last one that has not been timed."""
        for thread, frame in sys._current_frames().items():
            frames = _frames_from(frame)  # once, as the thread runs on and its frames come apart
            is_timed = thread in self._compilers or self._is_native(thread, frames)
            if is_timed or not self._is_open or (self.is_thorough and thread != self._thread):
                continue
            clock = time.perf_counter() - self._timed[thread]
            seconds, self._clocks[thread] = clock - self._clocks.get(thread, clock), clock
            if (own := self._users_line(frames)) and seconds > 0:
                innermost = self._innermost(frames)
                self.lines[own].elsewhere[innermost] += 0 if innermost is _OBSERVING else seconds

    def _is_native(self, thread: int, frames: list[FrameType]) -> bool:
        """A launch may decline and so never finish, but then its frame has moved on."""
        _, *place = self._started.get(thread, (0, 0, 0))
        return any([id(x), x.f_lasti] == place for x in frames)

    def _owner(self, frame: FrameType) -> Owner:
        return owner_of(frame.f_code, frame.f_globals, self._package)

    def _is_the_users(self, frame: FrameType) -> bool:
        """A library may generate code too, and one of our own functions runs with their globals."""
        path = frame.f_code.co_filename
        is_generated = path.startswith("<") and frame.f_globals.get("__name__") != "__main__"
        if path.startswith(_FOLDER) or (is_generated and not self.is_thorough):
            return False
        return self._owner(frame) is Owner.USER

    def _users_line(self, frames: list[FrameType]) -> Line | None:
        for frame in frames:
            if id(frame) in self._outside:
                break
            if self._is_the_users(frame):
                return _line_of(frame)
        return None

    def _innermost(self, frames: list[FrameType]) -> Line:
        """Outside NumPy and ourselves, as a note stands where one of those is called."""
        own = next(at for at, each in enumerate(frames) if self._is_the_users(each))
        modules = [str(each.f_globals.get("__name__")) for each in frames[:own]]
        if any(name.startswith("importlib.") or name == "lanewise.native" for name in modules):
            return IMPORTING
        if ours := [x.f_code for x in frames[:own] if x.f_code.co_filename.startswith(_FOLDER)]:
            is_observing = any(x.co_filename == __file__ or x.co_name in _REPORTERS for x in ours)
            return _OBSERVING if is_observing else CHECKING
        for frame, name in zip(frames, modules, strict=False):
            if not name.startswith(_PASSED_OVER):
                self.modules[(line := _line_of(frame)).code] = name
                return line
        return _line_of(frames[own])

    def _home(self, line: Line, running: Line | None) -> Line:
        """The user's own line, which may lie in a helper that has been inlined."""
        is_own = owner_of(line.code, {}, self._package) is Owner.USER
        is_ours = line.code.co_filename.startswith((_FOLDER, "<lanewise"))
        return line if (is_own and not is_ours) or running is None else running

    def note(self, note: Note, source: object = None) -> None:
        counts = self.notes.setdefault(note, Counter())
        counts[source] = counts[source] + 1 if source else 1
        running = self._users_line(_frames_from(sys._getframe(1)))
        lines = note.lines if note.topic is Topic.NATIVE else note.lines[:1]
        for line in lines:
            self.lines[self._home(line, running)].notes[note] = counts

    def start(self) -> None:
        frame = sys._getframe(1)
        self._started[_thread.get_ident()] = time.perf_counter(), id(frame), frame.f_lasti

    def finish(self, lines: Sequence[Line], part: Explanation | None) -> None:
        """A region's time is shared among its steps."""
        now = time.perf_counter()
        seconds = now - self._started.pop(_thread.get_ident(), (now,))[0]
        self._timed[_thread.get_ident()] += seconds
        running = self._users_line(_frames_from(sys._getframe(1)))
        for line in lines:
            self.lines[self._home(line, running)].native += seconds / len(lines)
        if part:
            self.passes += part.passes
            self.parts += [part] if len(self.parts) < _MOST_PARTS else []

    def compiling(self, work: Callable[[], Result]) -> Result:
        thread, start = _thread.get_ident(), time.perf_counter()
        if thread in self._compilers:
            return work()
        self._compilers.add(thread)
        try:
            return work()
        finally:
            self._compilers.discard(thread)
            self.compiling_seconds += (seconds := time.perf_counter() - start)
            self._timed[thread] += seconds
            if thread in self._started:
                then, frame, instruction = self._started[thread]
                self._started[thread] = then + seconds, frame, instruction


def _frames_from(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames


def _line_of(frame: FrameType) -> Line:
    """Some instructions have no line of their own."""
    code = original_of(frame.f_code) or frame.f_code
    return Line(code, frame.f_lineno or code.co_firstlineno)
