"""The report that `explain` and the profile give: where the time went, and why."""

from __future__ import annotations

import copy
import linecache
import os
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass, replace
from types import CodeType

from lanewise.acceleration.decorator import Accelerated
from lanewise.acceleration.following import with_code
from lanewise.acceleration.observing import Line, Note, Topic
from lanewise.acceleration.profiling import CHECKING, IMPORTING, LineRecord, Profile
from lanewise.acceleration.programs import rewritten_code
from lanewise.acceleration.remedies import NOTHING, remedy_for
from lanewise.core.errors import InvalidArgumentError
from lanewise.graph.trees import Args, Options
from lanewise.runtime.explain import Explanation
from lanewise.runtime.registry import Key

FORMAT_VERSION = 1

_MOST_ROWS, _MOST_NOTES, _WIDTH = 36, 3, 100  # of a screen
_LEAST_SHARE, _NEARLY_ALL = 0.01, 0.8
_FOREIGN = "it is not the program's own code"


@dataclass(frozen=True)
class LineFacts:
    file: str
    line: int | None
    function: str
    source: str
    seconds: float
    native_seconds: float
    is_native: bool
    reason: str | None  # why the rest of its time is not native
    remedy: str | None
    notes: list[str]


@dataclass(frozen=True, repr=False)
class Report(Explanation):
    """Its strategy has a line for each fused part, and for each step that Python took."""

    seconds: float
    compile_seconds: float
    lines: list[LineFacts]  # from the slowest

    def as_json(self) -> dict[str, object]:
        return {
            "version": FORMAT_VERSION,
            "name": self.op,
            "seconds": self.seconds,
            "compile_seconds": self.compile_seconds,
            "native_seconds": sum(each.native_seconds for each in self.lines),
            "passes": self.passes,
            "lines": [asdict(each) for each in self.lines],
        }

    def __repr__(self) -> str:
        whole, native = (
            sum(x.seconds for x in self.lines),
            sum(x.native_seconds for x in self.lines),
        )
        rows = [
            f"{self.op}: {_duration(self.seconds)}, with {_duration(native)} native and "
            f"{_duration(self.compile_seconds)} compiling "
            f"(fused passes: {self.passes}, threads: {self.threads})"
        ]
        files = {each.file for each in self.lines}
        shown = 0
        for each in self.lines:
            own = _rows_of(each, whole, has_file=len(files) > 1)
            is_slight = whole > 0.1 and each.seconds < _LEAST_SHARE * whole
            if is_slight or len(rows) + len(own) >= _MOST_ROWS:
                break
            rows, shown = rows + own, shown + 1
        if rest := self.lines[shown:]:
            seconds = sum(each.seconds for each in rest)
            rows.append(f"{_share(seconds, whole)}  {len(rest)} other lines")
        return "\n".join(rows)

    __str__ = __repr__


def _duration(seconds: float) -> str:
    return (
        f"{seconds:.2f} s"
        if seconds >= 1
        else f"{seconds * 1000:.{0 if seconds > 0.01 else 1}f} ms"
    )


def _share(seconds: float, whole: float) -> str:
    return f"{_duration(seconds):>8} {seconds / whole if whole else 0:4.0%}"


def _rows_of(facts: LineFacts, whole: float, has_file: bool) -> list[str]:
    place = f"line {facts.line}" + (f" of {os.path.basename(facts.file)}" if has_file else "")
    state = "native" if facts.is_native else "partly" if facts.native_seconds else "Python"
    head = f"{_share(facts.seconds, whole)}  {state}  {place}: {facts.source}"
    rows = [head if len(head) <= _WIDTH else head[: _WIDTH - 3] + "..."]
    notes = facts.notes[:_MOST_NOTES]
    if facts.remedy == NOTHING:
        notes = [f"{x}; no remedy" if x.startswith("not native") else x for x in notes]
    elif facts.remedy:
        notes.append(f"remedy: {facts.remedy}")
    for each in notes:
        rows += textwrap.wrap(
            each, _WIDTH, initial_indent=" " * 15, subsequent_indent=" " * 17, max_lines=2
        )
    return rows


def _counted(text: str, counts: Counter[object]) -> str:
    times = max(counts.values())
    return f"{text} ({times} times)" if times > 1 else text


def _true_notes(notes: dict[Note, Counter[object]]) -> dict[Note, Counter[object]]:
    """A region also stops at a call that is then followed, or that its site says more of. And a
    step that was cold may have become native since."""
    told = {x.lines for x in notes if x.topic is not Topic.DETAIL and x.reason != _FOREIGN}
    native = {line for x in notes if x.topic is Topic.NATIVE for line in x.lines}

    def is_true(note: Note) -> bool:
        if note.reason == _FOREIGN and note.text.startswith("not fused"):
            return note.lines not in told
        return not ("often enough" in note.reason and note.lines[0] in native)

    return {note: counts for note, counts in notes.items() if is_true(note)}


def _why_in_python(profile: Profile, line: Line, record: LineRecord) -> list[tuple[str, str]]:
    """Each reason with its text, from that of the place where the line spent most of its time."""
    notes = _true_notes(record.notes)
    busiest = max(record.elsewhere, key=record.elsewhere.__getitem__, default=line)
    is_native = record.native > 0 and record.native >= _NEARLY_ALL * record.seconds
    busiest = line if is_native else busiest
    stops = [x for x in notes if x.topic is Topic.PYTHON and x.lines[0] in (busiest, line)]
    stops = [x for x in stops if "small" not in x.reason or not is_native]
    stops.sort(key=lambda note: (note.lines[0] != busiest, "small" in note.reason))
    reasons = [(each.reason, _counted(each.text, notes[each])) for each in stops]
    if is_native or not record.elsewhere or (stops and stops[0].lines[0] == busiest):
        return reasons
    if busiest is IMPORTING:
        reason = "it imports modules"
    elif busiest is CHECKING:
        reason = "its time goes to lanewise's checks"
    elif module := profile.modules.get(busiest.code):
        reason = f"its time goes to {module}.{busiest.code.co_qualname}"
    elif record.native:
        reason = "its time goes to the interpreter, between the native parts"
    else:
        reason = "its time goes to Python, or to compiled code that it calls"
    general = reason, f"not native, as {reason}"
    is_diffuse = busiest is CHECKING and reasons
    return [*reasons, general] if is_diffuse else [general, *reasons]


def _what_is_native(line: Line, record: LineRecord) -> list[str]:
    notes = record.notes
    fused = [x for x in notes if x.steps]
    own = (tuple(y for at, y in zip(x.lines, x.steps, strict=True) if at == line) for x in fused)
    texts = [x.text for x in notes if x.topic is Topic.NATIVE and not x.steps]
    if steps := [name for each in dict.fromkeys(own) for name in each]:
        texts.append(f"fused: {', '.join(steps)}")
    elif fused:
        steps = [*dict.fromkeys(name for each in fused for name in each.steps)]
        texts.append(f"fused in what it calls: {', '.join(steps)}")
    texts += {x.lines: x.text for x in notes if x.topic is Topic.DETAIL}.values()
    return ["; ".join(texts)] if texts else []


def _facts_of(profile: Profile, line: Line, record: LineRecord) -> LineFacts:
    reasons, native = _why_in_python(profile, line, record), _what_is_native(line, record)
    reason = reasons[0][0] if reasons else None
    return LineFacts(
        line.code.co_filename,
        line.number,
        line.code.co_qualname,
        linecache.getline(line.code.co_filename, line.number or 0).strip(),
        record.seconds,
        record.native,
        bool(native) and not reasons,
        reason,
        reason and remedy_for(reason),
        [*native, *(text for _, text in reasons)],
    )


def _strategy(profile: Profile, code: CodeType | None) -> str:
    def place(line: Line) -> str:
        return f"line {line.number}{'' if line.code is code else f' of {line.code.co_name}'}"

    notes = sorted(_true_notes(profile.notes).items(), key=lambda x: x[0].topic is Topic.DETAIL)
    details = {x.lines: x for x, _ in notes if x.topic is Topic.DETAIL}
    return "\n".join(
        f"{', '.join(dict.fromkeys(map(place, note.lines)))}: {_counted(note.text, counts)}"
        for note, counts in notes
        if note.topic in (Topic.NATIVE, Topic.PYTHON) or note is details.get(note.lines)
    )


def report_of(profile: Profile, name: str, code: CodeType | None = None) -> Report:
    """`code` is that of the function whose lines need no further name."""
    lines = [_facts_of(profile, *each) for each in list(profile.lines.items())]
    parts = profile.parts
    return Report(
        name,
        parts[0].key if parts else Key("cpu", "any", "float64"),
        strategy=_strategy(profile, code),
        passes=profile.passes,
        threads=max((part.threads for part in parts), default=1),
        scratch=max((part.scratch for part in parts), default=0),
        source="\n".join(dict.fromkeys(part.source for part in parts)),
        seconds=profile.seconds,
        compile_seconds=profile.compiling_seconds,
        lines=sorted((x for x in lines if x.seconds or x.notes), key=lambda x: -x.seconds),
    )


def reported(entry: Accelerated, args: Args, options: Options) -> Report:
    """The function runs, as its branches need values, but on copies of its arguments."""
    name = getattr(entry.function, "__name__", "accelerated function")
    try:
        args, options = copy.deepcopy((args, options))
    except TypeError as error:
        raise InvalidArgumentError(
            f"explain: it runs {name} on copies of the arguments, but {error}"
        ) from error
    with Profile(entry.mode.package, is_thorough=True) as profile:
        code = rewritten_code(entry.code, replace(entry.mode, is_strict=False, observer=profile))
        with_code(entry.result, entry.code if isinstance(code, str) else code)(*args, **options)
    return report_of(profile, name, entry.code)
