"""The cold path of every call.

A call first meets its function's native entry, which runs it if some template's guards hold. Only
the others come here, and `plan_call` then makes one more template.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter, is_not
from typing import Any, NoReturn, TypeVar

from lanewise.arrays.adapters import ADAPTERS, library_of
from lanewise.core.errors import Error, OutOfMemoryError, TracingError, blame
from lanewise.core.locks import run_with
from lanewise.core.sizes import Size, Sizes, TooManyGuards, value_of
from lanewise.graph.op import OPS, Op, Role
from lanewise.graph.stand_ins import NumberStandIn, Recording, StandIn, open_recording, recording_of
from lanewise.lower.scalars import NeedsOwnPlan
from lanewise.marks.units import IN_UNIT_OF
from lanewise.native import builtins
from lanewise.native.cache import Handler
from lanewise.native.function import Careful, Function, OpFunction, forget_plans
from lanewise.native.records import DESCRIBERS, INTERCEPTOR, Template
from lanewise.runtime import alignment, compilers, custom, registry
from lanewise.runtime.arguments import converted, placed, stand_in_for_out
from lanewise.runtime.call import Call, Lowered
from lanewise.runtime.plans import Plan, compiled_plan, handing_over, pack_words
from lanewise.runtime.recorder import capture, check_known, record, recording_plan

Connected = TypeVar("Connected", bound=Function)
#: Serves a call whose arguments are ready: (function, out, args) -> the answer.
Serve = Callable[[Any, Any, tuple[object, ...]], object]

DESCRIBERS.update(dict.fromkeys((StandIn, NumberStandIn), attrgetter("description")))
DESCRIBERS[Size] = lambda _size: None  # a key would pin it
registry.on_change.append(forget_plans)


def plan_call(
    function: Function, out: object, args: tuple[object, ...], sizes: Sizes | None
) -> Plan:
    """Each stage from a call to its kernels. All of them see Sizes, and record guards on them."""
    library = library_of(ADAPTERS[type(x)] for x in (out, *args) if type(x) in ADAPTERS)
    if handler := alignment.checker(function, out, args) or library.divert(function, out, args):
        return handing_over(handler)

    call = Call(function, out, args, sizes)  # check the arguments
    graph = function.graph(call.args)  # record the graph
    lowered = Lowered(call, graph)  # run each op's rule, which fuses expressions
    if call.out and (handler := library.assigner(function, call.out.spec, out, args)):
        return handing_over(handler)

    choice = registry.choose(lowered)  # ask the registry, and schedule the loops
    if choice.program is None and not isinstance(function, OpFunction):
        return custom.stepwise_plan(lowered)
    track = None if call.out else library.tracker(function, call.args, args)  # for autograd
    if choice.program is None:
        return custom.kernel_plan(lowered, choice, track)

    again = _careful(function) if lowered.lowering.doubts else function.otherwise
    return compiled_plan(lowered, choice.program, track, again)  # choose strategies, emit kernels


def _careful(function: Function) -> Handler:
    return function.derivatives.setdefault(Careful, go_native(Careful(function))).call


def run_new_template(function: Function, out: object, args: tuple[object, ...]) -> object:
    generation, keys = function.cache.generation, builtins().keys(out, *args)
    if keys is None or _has_float_option(function, args):
        return _run_one_off(function, out, args)
    _, family, words = keys
    values = memoryview(words).cast("q").tolist()
    try:
        plan = _plan(function, out, args, sizes := Sizes(values))
    except TooManyGuards:
        plan = _plan(function, out, args, sizes := Sizes(values, pinned=True))

    def run(words: bytes, out: object, *args: object) -> object:
        try:
            return run_plan(words, out, *args)
        except NeedsOwnPlan:
            return _guarded(function, _run_one_off, function, out, args)
        except (Error, MemoryError) as error:
            _raise_blamed(error, function.name)

    run_plan = plan.run  # the plan's Sizes need not live on
    template = Template(sizes.formula(plan.words), plan.after_a_fault or run, plan.natively)
    function.cache.add(family, template, generation)
    return run(pack_words(list(map(value_of, plan.words))), out, *args)


def _run_one_off(function: Function, out: object, args: tuple[object, ...]) -> object:
    plan = _plan(function, out, args, None)
    return plan.run(pack_words(plan.words), out, *args)


def _plan(function: Function, out: object, args: tuple[object, ...], sizes: Sizes | None) -> Plan:
    if isinstance(function, OpFunction) and recording_of(args):
        return recording_plan(function.op, args, sizes)
    return plan_call(function, out, args, sizes)


def _has_float_option(function: Function, args: tuple[object, ...]) -> bool:
    """No key holds a float's value, and `keepdim=1.0` passes where `keepdim=0.5` does not."""
    places = (at for at, arg in enumerate(args) if type(arg) in (float, complex))
    return any(each and each.role is Role.OPTION for each in map(function.parameter, places))


def connect(function: Connected, serve: Serve = run_new_template) -> Connected:
    """Make a function callable. Its native entry takes over at its first call."""
    function.enter_by(partial(dispatch, function, serve))
    return function


def define(op: Op) -> Op:
    """Make an op callable, and put it in the table."""
    OPS[op.name] = op
    connect(OpFunction(op))
    return op


def go_native(function: Connected, serve: Serve = run_new_template) -> Connected:
    function.enter_by(function.cache.enter(partial(dispatch, function, serve)))
    function.is_native = True
    return function


@compilers.opaque
def dispatch(function: Function, serve: Serve, out: object, *args: object) -> object:
    if compilers.tell_new_frameworks(dispatch):
        return dispatch(function, serve, out, *args)
    return _guarded(function, _dispatch, function, serve, out, args)


def _guarded(function: Function, work: Callable[..., object], *args: object) -> object:
    """Away from the frameworks' compilers, and from any rounding mode that a library has set."""
    try:
        return compilers.run_uncompiled(lambda: builtins().rounding_to_nearest(work, *args))
    except (Error, MemoryError) as error:
        _raise_blamed(error, function.name)


def _raise_blamed(error: Error | MemoryError, name: str) -> NoReturn:
    try:
        if isinstance(error, Error):
            blame(error, name)
            raise error
        blame(exhausted := OutOfMemoryError(str(error)), name)
        raise exhausted from error
    finally:
        # The traceback holds this frame, and a cycle would keep all the callers' variables alive.
        error = exhausted = None  # type: ignore[assignment]


def _dispatch(function: Function, serve: Serve, out: object, args: tuple[object, ...]) -> object:
    if not function.is_native:
        go_native(function, serve)
    recording = recording_of((out, *args))
    if recording and recording.symbolic:
        assert isinstance(function, OpFunction)
        return record(function.op, args)

    if out is not None and (recording or open_recording()):
        in_place = f", or an in-place {function.name}" if args and out is args[0] else ""
        raise TracingError(f"a fused function cannot use out={in_place}; return the new value")

    ready, made = converted(function, args)
    if recording:
        ready = _captured(function, recording, ready, made)
        if recording.infer and isinstance(function, OpFunction):
            check_known(function.op, ready)
            return record(function.op, ready)
    elif out is not None and (stand_in := stand_in_for_out(function, out, args, ready)) is not out:
        function.call(stand_in, *ready)
        return out
    elif made:
        ready = placed(out, ready, made)
    if any(map(is_not, ready, args)):
        return function.call(out, *ready)

    intercept = INTERCEPTOR.get()
    if intercept is None or recording:
        return serve(function, out, args)
    return run_with(INTERCEPTOR, None, intercept, function, out, args)


def _captured(
    function: Function, recording: Recording, args: list[object], made: list[int]
) -> list[object]:
    """The arguments of one step of a fused function, with a stand-in for each array."""
    return [
        capture(recording, arg, function.name_of(at), at in made) if type(arg) in ADAPTERS else arg
        for at, arg in enumerate(args)
    ]


define(IN_UNIT_OF)
define(custom.OWN_RESULT)
