"""The templates of one function, in the form that the native path of a call reads.

    cache     (entries by exact key, tuples of Templates by family key, the cold path,
               what drops old entries, a list that holds the entry used last)
    entry     (a Template, its words, the exact key), or a handler that takes the call over

See Note [Signatures] for the keys.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.core.locks import SETUP_LOCK
from lanewise.targets.interface import MOST_FILLED

if TYPE_CHECKING:
    from lanewise.targets.cpu.native.library import Builtins

MAX_FAMILIES = 256
MAX_FAMILY = 256  # templates
KEPT_ENTRIES = 1024  # the newest, which always stay

Handler = Callable[..., Any]  # takes `out`, and then the call's arguments


class Template(NamedTuple):
    formula: bytes  # the guards, and the plan's words
    run: Callable[..., Any] | None = None  # this and the next are the plan's
    native: tuple[object, ...] | None = None
    #: In place of a plan: gives the handler to enter for the call's exact key, or None.
    redirect: Callable[[], Handler | None] | None = None


@cache
def native() -> Builtins:
    """Its first use loads LLVM."""
    from lanewise.targets.cpu.native.library import builtins

    return builtins()


class Cache:
    def __init__(self) -> None:
        self.generation = 0  # changes whenever what is cached may have become wrong
        self.entries: dict[Hashable, object] = {}
        self.templates: dict[Hashable, tuple[Template, ...]] = {}
        self._last: list[object] = [None]

    def enter(self, cold: Handler) -> Handler:
        """A native function that runs the calls that it finds here, and passes on the others."""
        trim = partial(_drop_oldest, self.entries)
        return native().enter((self.entries, self.templates, cold, trim, self._last))

    def add(
        self, family: Hashable, template: Template, generation: int, most: int = MAX_FAMILY
    ) -> None:
        """`generation` is from before the template was planned."""
        with SETUP_LOCK:
            if generation == self.generation:
                older = self.templates.pop(family, ())
                if len(self.templates) >= MAX_FAMILIES:
                    del self.templates[next(iter(self.templates))]
                # A template takes the place of one with its guards, whose plan has gone stale.
                others = [each for each in older if each.formula != template.formula]
                self.templates[family] = (*others, template)[-most:]

    def keep(self, exact: Hashable, handler: Handler) -> None:
        if len(self.entries) >= MOST_FILLED:
            _drop_oldest(self.entries)
        self.entries[exact] = handler

    def clear(self) -> None:
        with SETUP_LOCK:
            self.generation += 1
            self.templates.clear()
            self.entries.clear()
            self._last[0] = None


def _drop_oldest(entries: dict[Hashable, object]) -> None:
    for key in list(entries)[:-KEPT_ENTRIES]:
        entries.pop(key, None)
