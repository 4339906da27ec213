"""Sites that have no work stop being called, so that code which cannot gain keeps its speed.

Note [Sleep]
A site that has only ever been idle goes to sleep after some visits, and its statement with it. All
wake when the function is called with new types, and look again now and then.

Python gives the same bits as a region does, except for mathematical functions and reductions. So a
site that could meet one of those is not *exact*: it counts its visits afresh in each call of the
function, and sleeps only until the next. In

    for v in values:
        total += v * v + v**1.5

the statement's first site sleeps for good if `values` has Python's floats. The one at `**` is awake
again when the next call brings arrays in a list of the same type.

A script may have no arrays at all. Until one of its sites meets an array or a library, its code is
not *wary*, and all its idle sites sleep for good.
"""

from __future__ import annotations

import builtins
import ctypes
import itertools
import sys
from collections.abc import Callable, Iterable, Mapping
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np

from lanewise.acceleration.outlines import Names
from lanewise.acceleration.reading.script import Script
from lanewise.native.records import Action, Countdown
from lanewise.translation import special
from lanewise.translation.table import TABLE, Cost

IDLE_VISITS = 64  # after which a site may go to sleep
_CALLS_ASLEEP = 256
_OF_CONTAINERS = {name for kind in (str, list, dict, set) for name in vars(kind)}

#: What code calls those of NumPy's calls whose bits may be our own.
_INEXACT_NAMES = {"outer", "reduce", "accumulate", "at", "reduceat", *special.NAMES} | {
    name
    for home in (np, np.linalg, np.ndarray)
    for name, member in vars(home).items()
    if callable(member) and (call := TABLE.get(member))
    if call.is_transcendental or call.cost in (Cost.PASS, Cost.IN_PYTHON)
}


class Constant:
    """Of rewritten code. cloudpickle stores those with a function."""

    __slots__ = ("home", "key")

    def __init__(self, home: Sleepers, key: tuple[str, int]) -> None:
        self.home, self.key = home, key

    def __reduce__(self) -> tuple[object, ...]:
        return self.home.pickled("{}{}".format(*self.key))


class Statement(Constant):
    __slots__ = ("is_awake", "sites")

    def __init__(self, home: Sleepers, key: tuple[str, int], sites: list[Sleeper]) -> None:
        super().__init__(home, key)
        self.is_awake, self.sites = True, sites


class Sleepers:
    """The sites and statements of one function's code. See Note [Sleep]."""

    _unwary: ClassVar[WeakKeyDictionary[Sleepers, None]] = WeakKeyDictionary()
    _are_all_wary: ClassVar[bool] = False

    def __init__(self, may_sleep: bool, is_wary: bool) -> None:
        self.may_sleep, self.is_wary = may_sleep, is_wary or self._are_all_wary
        self.sleepers: list[Sleeper] = []
        self.statements: dict[int, Statement] = {}
        #: By the site of each innermost loop, its statements.
        self.loops: dict[Sleeper, list[Statement]] = {}
        # It never starts twice from one number, so its count tells one call from another.
        self._starts = itertools.count(1 << 62, -(1 << 20) - 1)
        #: Each call counts it down. It is made to end when a site is to wake at the next call.
        self.calls = Countdown(next(self._starts))
        self.rounds = Countdown(_CALLS_ASLEEP)  # likewise, until all look again
        self._is_resolved = False

    def note_built(self) -> None:
        """From here on, another thread may wake it."""
        if not self.is_wary:
            self._unwary[self] = None
            self.is_wary = self._are_all_wary

    @staticmethod
    def make_wary() -> None:
        Sleepers._are_all_wary = True
        for each in filter(None, [reference() for reference in Sleepers._unwary.keyrefs()]):
            Sleepers._unwary.pop(each, None)
            each.is_wary = True
            each.wake(all_sites=True)

    def pickled(self, name: str) -> tuple[object, ...]:
        raise NotImplementedError

    def wake(self, all_sites: bool = False) -> None:
        self.calls.left = next(self._starts)
        for each in self.sleepers:
            if all_sites or not each.is_exact:
                each.wake()
        self.update_statements()

    def stir(self) -> None:
        """An attribute may have come to hold an array, so each site gets one visit."""
        self.rounds.left = _CALLS_ASLEEP
        for each in self.sleepers:
            if each.enter_site is None and each.is_exact:
                each.wake(visits=1)
        self.update_statements()

    def count_a_call(self) -> None:
        """As the script of a first site does."""
        self.calls.left -= 1
        if self.calls.left <= 0:
            self.wake()
        self.rounds.left -= 1
        if self.rounds.left <= 0:
            self.stir()

    def resolve(self, names: Mapping[str, object]) -> None:
        """Judge the calls by the function's globals, once those are known."""
        if not self._is_resolved:
            self._is_resolved = True
            for each in self.sleepers:
                each.resolve(names)

    def update_statements(self) -> None:
        for statement in self.statements.values():
            first, *others = statement.sites
            awake = (each for each in others if each.enter_site and not each.is_negligible)
            statement.is_awake = bool(first.enter_site) or any(awake)
        for loop, statements in self.loops.items():
            loop.is_awake = bool(loop.enter_site) or any(each.is_awake for each in statements)

    @property
    def is_idle(self) -> bool:
        """Whether the function, which has run often, might as well be the plain one."""
        sites = sites_of([self])
        if any(each.may_work(self.is_wary) for each in sites):
            return False
        return not self.is_wary or all(each.is_exact or each.is_first for each in sites)


class Sleeper(Constant):
    """A site, as far as its sleep goes."""

    def __init__(
        self,
        home: Sleepers,
        key: tuple[str, int],
        entry: Callable[..., object],
        callee: Names | None = None,
        is_exact_arithmetic: bool = True,
    ) -> None:
        super().__init__(home, key)
        self._entry, self._names, self._is_exact_arithmetic = entry, callee, is_exact_arithmetic
        #: What rewritten code calls, or None while it sleeps.
        self.enter_site: Callable[..., object] | None = entry
        self.is_awake = True  # of a loop: whether it or any site within it is
        self.is_first = self.is_read = self.has_worked = False
        self.is_exact = self.is_exact_by_name = False
        self._is_plain_call = False  # it can be told, before it is reached, to have no work
        self.followed: set[Sleepers] = set()  # the helpers that it has had Python call
        self._visits = Countdown(IDLE_VISITS, IDLE_VISITS)
        home.sleepers.append(self)

    @property
    def is_unknown(self) -> bool:
        """Whether it is a call that has never been reached, and might have work."""
        return self._names is not None and not (self.is_read or self._is_plain_call)

    @property
    def is_negligible(self) -> bool:
        """Whether it has never been reached, as in a rare branch, and can change no bit."""
        if self.is_read:
            return False
        return not self.home.is_wary or (self.is_exact and not self.is_unknown)

    def may_work(self, is_wary: bool) -> bool:
        return self.has_worked or (is_wary and self.is_unknown)

    def wake(self, entry: Callable[..., object] | None = None, visits: int = IDLE_VISITS) -> None:
        self.enter_site = self._entry = entry or self._entry
        self._visits.left = visits

    def resolve(self, names: Mapping[str, object]) -> None:
        self.is_exact = self._is_exact_arithmetic
        if self._names:
            self.is_exact, self._is_plain_call = _judged_by_name(self._names, names)
        self.is_exact_by_name = self.is_exact
        if not self.is_exact:
            self._become_inexact()

    def note_visit(self, names: Mapping[str, object], callee: object) -> None:
        """`names` are the function's globals."""
        self.home.resolve(names)
        if self._names and _may_vary(self._names, names, callee):
            self._become_inexact()
        self.is_read = True

    def note_version(self, script: Script, works: bool) -> None:
        """It adds the steps that count visits to the script."""
        home, is_first = self.home, self.is_first
        self.has_worked |= works
        if is_first or works:
            home.wake(all_sites=True)
        if home.may_sleep and is_first and home.sleepers[1:]:
            _tally(script, home.calls, home.wake)
            _tally(script, home.rounds, home.stir)
        elif home.may_sleep and not (works or is_first):
            _tally(script, self._visits, self.tire)

    def count_a_visit(self) -> None:
        """As the script of an idle version does."""
        visits = self._visits
        if visits.within and visits.last_seen != self.home.calls.left:
            visits.left, visits.last_seen = visits.start, self.home.calls.left
        visits.left -= 1
        if visits.left <= 0:
            self.tire()

    def _become_inexact(self) -> None:
        self.is_exact = False
        if self.home.is_wary:
            self._visits.within = ctypes.addressof(self.home.calls)

    def tire(self) -> None:
        """It has been idle often enough."""
        home, helpers = self.home, sites_of(self.followed)
        may_work = any(each.may_work(home.is_wary) for each in (self, *helpers))
        if may_work or not home.may_sleep or self.is_first:
            self._visits.left = IDLE_VISITS**2
        elif home.is_wary and self.is_exact and not all(each.is_exact for each in helpers):
            self._become_inexact()
        else:
            self.sleep()

    def sleep(self) -> None:
        self.enter_site = None
        if self.home.is_wary and not self.is_exact:
            self._become_inexact()
            self.home.calls.left = 1
        self.home.update_statements()


def _tally(script: Script, countdown: Countdown, action: Callable[[], None]) -> None:
    script.made(Action.TALLY, [script.constant(action)], None, ctypes.addressof(countdown))


def _judged_by_name(path: Names, names: Mapping[str, object]) -> tuple[bool, bool]:
    """Whether a call is exact, and whether it is also plainly none of NumPy's or the program's."""
    root, *attributes = path
    named = names.get(root or "", vars(builtins).get(root or ""))
    if attributes:
        is_foreign = type(named) is ModuleType and named.__name__ in sys.stdlib_module_names
        is_exact = is_foreign or attributes[-1] not in _INEXACT_NAMES
        return is_exact, is_foreign or attributes[-1] in _OF_CONTAINERS
    is_plain = issubclass(type(named), type) or type(named) is BuiltinFunctionType
    return root is not None and type(named) not in (np.ufunc, type(np.sum)), is_plain


def _may_vary(path: Names, names: Mapping[str, object], callee: object) -> bool:
    """Whether it calls a function that an object holds, which may be `np.exp` the next time."""
    root, *attributes = path
    if not attributes or type(names.get(root or "")) is ModuleType:
        return False
    is_bound = type(callee) in (MethodType, BuiltinFunctionType)
    return not is_bound or type(getattr(callee, "__self__", None)) is ModuleType


def sites_of(helpers: Iterable[Sleepers]) -> list[Sleeper]:
    """With those of the helpers that they follow."""
    found = list(helpers)
    for home in found:
        found += {x for each in home.sleepers for x in [*each.followed]}.difference(found)
    return [each for home in found for each in home.sleepers]
