"""Chooses cases from the records, runs them, and fills the report."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.core.device import CPU, Device, as_device
from lanewise.core.dtypes import DTYPES, as_dtype
from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.core.errors import InvalidArgumentError, KernelNotFoundError
from lanewise.core.locks import run_with
from lanewise.ir.loops import Program
from lanewise.native.function import Function
from lanewise.runtime import custom
from lanewise.runtime.call import lowered_as_it_is
from lanewise.runtime.explain import intercepted
from lanewise.runtime.registry import ALIASES
from lanewise.targets.contexts import context_of
from lanewise.testing.exact import FLOAT64, Refusal, part_of
from lanewise.testing.graphs import FUSION
from lanewise.testing.records import RECORDS, Record
from lanewise.testing.report import Failure, Report, Status
from lanewise.testing.scenes import LARGE
from lanewise.testing.trial import Case, Mismatch, Trial

Progress = Callable[[int, int], object]  # (cases done, all cases)
Names = Iterable[Any] | str | None

ALL_RECORDS = (*RECORDS, FUSION)
_QUICK_DTYPES = 3  # for each op that is not thorough
_SCENES_PER_DTYPE = 5


def check(
    device: str | Device = "cpu",
    *,
    ops: Names = None,
    dtypes: Names = None,
    quick: bool = False,
    fallback: bool = True,
    progress: Progress | None = None,
) -> Report:
    """Run ops on `device` over dtypes, layouts and shapes, and compare them with wide oracles.

    `quick` keeps a subset that still meets every op, dtype, shape and layout, and every pairing
    of an op with a dtype that `dtypes` lists. With `fallback=False`, a missing kernel is a failure.
    """
    place = as_device(device)
    usable = dtypes_of(place)

    def run(case: Case) -> Iterator[Status | Failure]:
        flavours = case.record.flavours[: 2 if math.prod(case.scene.shape) > LARGE else None]
        for number, flavour in enumerate(flavours):
            trial = Trial(case, flavour, zlib.crc32(case.seed.encode()) + number, place, usable)
            if FLOAT64 in usable or not trial.needs_float64:
                yield outcome(case, trial, fallback)

    return _report(str(place), _cases(ops, dtypes, usable, quick), run, progress)


def check_compiles(
    arch: str | Sequence[str] = ("sm_80", "sm_90"),
    *,
    ops: Names = None,
    dtypes: Names = None,
    quick: bool = False,
    progress: Progress | None = None,
) -> Report:
    """Compile the CUDA kernels of the same cases, with no GPU. A register spill is a failure."""
    from lanewise.targets.cuda.compile_only import compile_program

    targets, usable = _listed(arch), dtypes_of(CPU)
    compile_program(Program((), (), ()), targets[0])  # a missing compiler is an error, once

    def run(case: Case) -> Iterator[Status | Failure]:
        trial = Trial(case, case.record.flavours[0], 0, CPU, usable)
        if isinstance(trial.expected, Refusal):
            return
        for program, target in itertools.product(_programs(trial), targets):
            try:
                spills = compile_program(program, target).spills
            except Exception as error:
                yield _failure(case, trial, f"for {target}: {error}")
            else:
                reason = f"{spills} bytes spill on {target}"
                yield _failure(case, trial, reason) if spills else "pass"

    cases = _cases(ops, dtypes, usable, quick)
    return _report(f"cuda ({', '.join(targets)})", cases, run, progress)


def dtypes_of(device: Device) -> list[Dtype]:
    """Those that the device has."""
    has_float64 = getattr(context_of(device), "has_float64", True)
    dtypes = [dtype.numpy for dtype in DTYPES]
    return [dtype for dtype in dtypes if has_float64 or part_of(dtype) != FLOAT64]


def outcome(case: Case, trial: Trial, may_fall_back: bool) -> Status | Failure:
    try:
        try:
            with custom.fallback(False):
                trial.run()
        except KernelNotFoundError:
            if not may_fall_back:
                raise
            with custom.fallback(True):
                run_with(custom.IS_FALLBACK_QUIET, True, trial.run)
            return "fall-back"
    except Exception as error:
        return _failure(case, trial, str(error) if type(error) is Mismatch else repr(error))
    return "pass"


def _failure(case: Case, trial: Trial, reason: str) -> Failure:
    return Failure(case.record.op, case.dtype.name, str(trial), reason)


def _report(
    device: str,
    cases: Sequence[Case],
    run: Callable[[Case], Iterator[Status | Failure]],
    progress: Progress | None,
) -> Report:
    report = Report(device)
    for done, case in enumerate(cases, 1):
        for result in run(case):
            report._add(case.record.op, case.dtype.name, result)
            if isinstance(result, Failure):
                break
        if progress:
            progress(done, len(cases))
    return report


def _listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def records_named(ops: Names) -> list[Record]:
    known = dict.fromkeys(record.op for record in ALL_RECORDS)
    wanted = list(known) if ops is None else [ALIASES.get(op, op) for op in _listed(ops)]
    if unknown := [repr(op) for op in wanted if op not in known]:
        raise InvalidArgumentError(f"ops has {', '.join(unknown)}; the ops are {', '.join(known)}")
    return [record for record in ALL_RECORDS if record.op in wanted]


def _cases(ops: Names, dtypes: Names, usable: Sequence[Dtype], quick: bool) -> list[Case]:
    wanted = usable if dtypes is None else [as_dtype(each).numpy for each in _listed(dtypes)]
    cases = []
    for record in records_named(ops):
        taken = [dtype for dtype in usable if dtype in wanted and record.takes(dtype)]
        if not taken:
            continue
        scenes, turn = record.scenes, ALL_RECORDS.index(record)
        if not quick:
            count = len(taken) * (len(scenes) if record.thorough else _SCENES_PER_DTYPE)
        else:
            count = _QUICK_DTYPES if dtypes is None else len(taken)
            count = max(count, len(scenes)) if record.thorough else count
        # Dtypes and scenes both advance in turn, from where the previous record left off.
        lap = math.lcm(len(taken), len(scenes))
        for step in range(count):
            start = turn * _QUICK_DTYPES + step
            dtype = taken[start * _coprime_step(len(taken)) % len(taken)]
            scene = scenes[(start + step // lap) % len(scenes)]
            cases.append(Case(record, dtype, scene, f"{turn} {dtype} {step}"))
    if not cases:
        raise InvalidArgumentError("these ops and dtypes leave nothing to check on this device")
    return cases


def _coprime_step(count: int) -> int:
    """A stride through the dtypes that meets them all, and mixes their kinds and widths."""
    return next(step for step in itertools.count(count // 3 + 1) if math.gcd(step, count) == 1)


def _programs(trial: Trial) -> list[Program]:
    """What the trial's call would compile. Nothing runs, and each op returns zeros."""
    programs = []

    def lower(function: Function, out: object, args: tuple[object, ...]) -> object:
        lowered = lowered_as_it_is(function, out, args)
        programs.append(lowered.scheduled())
        zeros = tuple(np.zeros(spec.shape, spec.dtype.numpy) for spec in lowered.specs)
        return zeros[0] if len(zeros) == 1 else zeros

    _, call = trial.prepare()
    intercepted(lower, call)
    return programs
