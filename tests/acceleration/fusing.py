"""Makes `accelerate` compile whatever it can, and counts what it compiles. It needs no pytest."""

import contextlib
import threading
from collections import Counter
from functools import partial
from unittest import mock

from lanewise.acceleration import loop_compilation, loop_sites, programs, regions, sites
from lanewise.acceleration.reading import selections, steps
from lanewise.acceleration.turns.plans import ParallelPlan, SearchPlan

_steps_run = Counter()  # by thread


def _count(steps):
    _steps_run[threading.get_ident()] += steps


def _with_a_counter(site, region, answer=sites.Site._answer):
    """Each region that is compiled from now on says when it has run."""
    if region.exit:
        script = region.reader.script
        region.reader.later(script.constant(partial(_count, len(region.steps)), key=_count))
    return answer(site, region)


sites.Site._answer = _with_a_counter


@contextlib.contextmanager
def whatever_the_size():
    """No step is too small to gain, or has a shortcut in NumPy."""
    programs._rewritten_code.cache_clear()
    try:
        with (
            mock.patch.object(regions.Compilation, "_gains", lambda _, __, at: at.steps > 0),
            mock.patch.object(steps, "may_have_shortcut", lambda *_: False),
            mock.patch.object(selections, "SPARSE", 1e-9),
        ):
            yield
    finally:
        programs._rewritten_code.cache_clear()


class FusedSteps:
    """While it is entered, it counts the steps that our kernels take, on each thread."""

    def __enter__(self):
        self._before, self._after = _steps_run.copy(), _steps_run
        return self

    def __exit__(self, *_):
        self._after = _steps_run.copy()

    @property
    def here(self):
        thread = threading.get_ident()
        return self._after[thread] - self._before[thread]

    @property
    def total(self):
        return self._after.total() - self._before.total()


@contextlib.contextmanager
def must_fuse(steps=1):
    with FusedSteps() as fused:
        yield
    assert fused.total >= steps, f"{fused.total} steps were fused, of at least {steps}"


class NativeLoops:
    """While it is entered, it notes each time that a compiled loop is left, and why."""

    def __enter__(self):
        self.ticks, self.ends, self.reasons = 0, 0, []
        _watching.append(self)
        return self

    def __exit__(self, *_):
        _watching.remove(self)


_watching = []


def _left(site, loop, number, work, *rest, leave=loop_sites.LoopSite._leave):
    stop = loop.exits.ways[number].stop
    for each in _watching:
        each.ticks, each.ends = each.ticks + work, each.ends + (stop is None)
        each.reasons += [stop.reason] if stop else []
    return leave(site, loop, number, work, *rest)


loop_sites.LoopSite._leave = _left


@contextlib.contextmanager
def must_be_native(exits=0):
    """Some loop ran natively to its end, and Python took at most so many steps for any."""
    with NativeLoops() as loops:
        yield loops
    assert loops.ends and len(loops.reasons) <= exits, (loops.ends, loops.reasons[:9])


class Kernels:
    """While it is entered, it notes the loops that are compiled, and what their kernels do."""

    def __init__(self, is_eager=True):
        """An eager loop gets its kernel at its first turn."""
        self._is_eager = is_eager

    def __enter__(self):
        self.offers, compiled = [], loop_compilation.compiled

        def noted(*given):
            loop = compiled(*given)
            if loop.survey:
                self.offers += loop.survey.offers
                if self._is_eager:
                    loop.make_eager()
            return loop

        self._patch = mock.patch.object(loop_compilation, "compiled", noted)
        self._patch.start()
        programs._rewritten_code.cache_clear()
        return self

    def __exit__(self, *_):
        self._patch.stop()
        programs._rewritten_code.cache_clear()

    def forgive(self):
        """No loop gives its kernel up, or waits to ask for one."""
        for offer in self.offers:
            offer._rests_until, offer._is_resting = 0, False
            offer._set(trust=1 << 24)
            offer.make_eager()

    @property
    def used(self):
        found = {"in order" for each in self.offers if each.plan and each.refusal}
        if any(isinstance(each.plan, SearchPlan) and each.get("threads") for each in self.offers):
            found.add("search")
        for offer in (
            each
            for each in self.offers
            if each.get("threads") and isinstance(each.plan, ParallelPlan)
        ):
            facts = {
                "kernel": True,
                "vectors": offer.plan.vectors,
                "masks": any(each.lanes.masked for each in offer.plan.vectors.values()),
                "threads": offer.get("threads") > 1,
                "log": offer.plan.logged,
                "reductions": offer.plan.recurrences.reductions,
                "tiles": offer.get("is_tiled"),
            }
            found.update(name for name, holds in facts.items() if holds)
        return found


@contextlib.contextmanager
def readings():
    """Gives a list, which gains an item for each region that is read."""
    found, region = [], regions.Compilation.region

    def counted(compilation):
        found.append(compilation)
        return region(compilation)

    with mock.patch.object(regions.Compilation, "region", counted):
        yield found
