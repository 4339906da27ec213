"""Runs a user's function on stand-ins. Equal graphs share one function, and so its templates."""

from __future__ import annotations

import functools
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import NamedTuple, NoReturn, Protocol, cast

from lanewise.arrays.adapters import ADAPTERS, TENSOR, Adapter, library_of
from lanewise.arrays.libraries import LIBRARIES
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device
from lanewise.core.errors import Error, TracingError
from lanewise.core.spec import ArraySpec
from lanewise.fusion.escapes import escaped_among, put_in_place
from lanewise.fusion.numpy_dialect import ForeignTraced, PlainCallNeeded, TracedNumber
from lanewise.fusion.outputs import as_output, rebuilding
from lanewise.fusion.traced import DIALECTS, Traced, UserRecording
from lanewise.graph import trees
from lanewise.graph.graph import ARGUMENT, Graph, ref
from lanewise.graph.stand_ins import FloatsNeeded, Infer
from lanewise.graph.trees import Args
from lanewise.marks.labelled import holds_a_table
from lanewise.native.cache import MAX_GRAPHS, Handler
from lanewise.native.function import Function, GraphFunction
from lanewise.runtime.arguments import device_of
from lanewise.runtime.dispatch import go_native

#: Gives what the function sees of an array's extent.
Sizer = Callable[[int], int]

_HARMLESS = frozenset([type(None), bool, int, float, complex])  # in the key of a graph's call


class Traceable(Protocol):
    """A user's function, on the flat list of its arguments."""

    name: str
    #: By position, the types of the arguments that have been converted to arrays.
    foreign: Mapping[int, type]
    is_run_once: bool  # its graph serves no other call

    def __call__(self, args: Sequence[object], has_symbols: bool) -> object: ...


@dataclass
class Family:
    """What is known of the calls that differ only in shapes, strides and int arguments."""

    arrays: set[int]  # their positions
    device: Device
    library: Adapter
    sees_floats: bool  # see FloatsNeeded

    @staticmethod
    def of(function: Function, args: Args, sees_floats: bool) -> Family:
        adapters = {at: ADAPTERS[type(x)] for at, x in enumerate(args) if type(x) in ADAPTERS}
        library = library_of(adapters.values())
        names = {at: function.name_of(at) for at in adapters}
        specs: dict[int, ArraySpec] = {
            at: x.spec(args[at], names[at]) for at, x in adapters.items()
        }
        device = device_of([(names[at], spec.device) for at, spec in specs.items()])
        return Family(set(adapters), device, library, sees_floats)


class Trace(NamedTuple):
    function: Function
    recording: UserRecording
    handler: Handler
    structure: trees.Structure | None
    leaves: list[object]
    is_reusable: bool


@functools.lru_cache(MAX_GRAPHS)
def _function_of(name: str, graph: Graph) -> Function:
    return go_native(GraphFunction(name, graph))


def traced(
    body: Traceable,
    args: Args,
    family: Family,
    infer: Infer | None = None,
    size: Sizer = int,
) -> Trace:
    recording = UserRecording(family.device, infer)
    try:
        structure, leaves = recording.run(_results_of, body, recording, args, family, size)
    except Exception as error:
        _raise_explained(recording.refusal or error, error, recording.stack)
    finally:  # these would keep all the stand-ins, and the literals, in a cycle
        recording.views.clear()
        recording.refusal, recording.stack = None, []
    if escaped := escaped_among(recording.made):
        structure = trees.Structure(tuple, None, (structure, *[None] * len(escaped)))
        leaves += [each.detached() for each in escaped]
    graph = recording.graph(x for x in leaves if isinstance(x, Traced))

    function, literals = _function_of(body.name, graph), recording.literals
    if family.device != CPU and family.library is not TENSOR:
        beside = functools.partial(family.library.beside, args[min(family.arrays)])
        literals = [beside(x.numpy()) if type(x) is Tensor else x for x in literals]
    handler: Handler = functools.partial(function.call, None, *literals)
    is_read = [at in family.arrays or type(x) in _HARMLESS for at, x in enumerate(args)]
    if not all(is_read):
        handler = functools.partial(_without_statics, handler, is_read)
    captured = (ADAPTERS[type(x)] for x in literals if type(x) in ADAPTERS)
    handler = rebuilding(handler, structure, leaves, library_of([family.library, *captured]))
    if escaped:
        handler = functools.partial(_once, handler, escaped)
    # A framework may have made a tracer of an array that the function created.
    is_reusable = not any(type(x) in ADAPTERS and ADAPTERS[type(x)].is_live(x) for x in literals)
    return Trace(function, recording, handler, structure, leaves, is_reusable and not escaped)


def _results_of(
    body: Traceable, recording: UserRecording, args: Args, family: Family, size: Sizer
) -> tuple[trees.Structure | None, list[object]]:
    given, first_places = list(args), dict[int, int]()
    for at, arg in enumerate(args):
        if at in family.arrays:
            first = first_places.setdefault(id(arg), at) if body.is_run_once else at
            is_new = first == at
            foreign = body.foreign.get(at)
            given[at] = _stand_in(recording, at, arg, size, foreign) if is_new else given[first]
        elif type(arg) in (float, complex) and not family.sees_floats:
            given[at] = TracedNumber(recording, ref(ARGUMENT, at + 1), type(arg))
    found: list[object] = []
    structure = trees.flatten(body(given, recording.infer is not None), found)
    leaves = [as_output(recording, leaf) for leaf in found]
    if recording.refusal:
        raise recording.refusal
    return structure, leaves


def _once(handler: Handler, escaped: list[Traced], *call: object) -> NoReturn:
    answer, *arrays = cast(Args, handler(*call))
    put_in_place(escaped, arrays)
    raise PlainCallNeeded(answer)


def _stand_in(
    recording: UserRecording, at: int, array: object, size: Sizer, kind: type | None
) -> Traced:
    # The graph's argument 0 is the `out` of this call, which is passed on with it.
    own, adapter = ref(ARGUMENT, at + 1), ADAPTERS[type(array)]
    shape = tuple(map(size, getattr(array, "shape", ())))
    if holds_a_table(array):
        recording.tables.add(own)
    if kind is None:
        return DIALECTS[adapter].argument(recording, own, shape, array)
    foreign = ForeignTraced.argument(recording, own, shape, array)
    vars(foreign).update(kind=kind, adapter=adapter, dialect=DIALECTS[adapter])
    return foreign


def _without_statics(handler: Handler, is_read: list[bool], out: None, *args: object) -> object:
    """A graph's cache outlives the fused function, and must not be split by what it never reads."""
    return handler(out, *[x if read else None for x, read in zip(args, is_read, strict=True)])


def _raise_explained(
    cause: BaseException, error: Exception, stack: Sequence[tuple[FrameType, int]]
) -> NoReturn:
    """A refusal gains the user's line. A library's complaint about a stand-in becomes a refusal."""
    lines, is_in_a_library = [], False
    # A library may have caught a refusal, and so cut its traceback short.
    frames = reversed(stack) if stack else traceback.walk_tb(cause.__traceback__)
    for frame, line in frames:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in LIBRARIES:
            is_in_a_library = True
        elif package not in ("lanewise", "numpy", "pandas", "xarray", *sys.stdlib_module_names):
            is_in_a_library = False
            lines.append(f"line {line} of {frame.f_code.co_filename}: ")
    where = lines[-1] if lines else ""
    if isinstance(cause, TracingError):
        raise TracingError(f"{where}{cause}").with_traceback(cause.__traceback__) from None
    if TracedNumber.__name__ in str(cause):
        raise FloatsNeeded
    is_named = any(each.complaint in str(cause) for each in DIALECTS.values())
    is_complaint = isinstance(cause, Exception) and (is_named or is_in_a_library)
    if is_complaint and not isinstance(cause, Error):
        raise TracingError(
            f"{where}this call cannot take a traced value; use lanewise's operators, or make it "
            "outside the fused function"
        ) from error
    raise cause
