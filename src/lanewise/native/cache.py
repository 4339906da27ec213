"""The templates of one function, and the entries that they have filled. See Note [Signatures]."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial

from lanewise.core.locks import SETUP_LOCK
from lanewise.native import builtins
from lanewise.native.records import KEPT_ENTRIES, MOST_ENTRIES, NativeCache, Template

MAX_GRAPHS = 256  # that stay planned, beside those that remembered signatures still use
MAX_FAMILIES = 256
MAX_FAMILY = 256  # templates

Handler = Callable[..., object]  # takes `out`, and then the call's arguments


class Cache:
    def __init__(self) -> None:
        self.generation = 0  # changes whenever what is cached may have become wrong
        self.entries: dict[Hashable, object] = {}
        self.templates: dict[Hashable, tuple[Template, ...]] = {}
        self._last: list[object] = [None]

    def enter(self, cold: Handler) -> Handler:
        """A native function that runs the calls that it finds here, and passes on the others."""
        trim = partial(_drop_oldest, self.entries)
        return builtins().enter(NativeCache(self.entries, self.templates, cold, trim, self._last))

    @SETUP_LOCK.around
    def add(
        self, family: Hashable, template: Template, generation: int, most: int = MAX_FAMILY
    ) -> None:
        """`generation` is from before the template was planned."""
        if generation == self.generation:
            older = self.templates.pop(family, ())
            if len(self.templates) >= MAX_FAMILIES:
                del self.templates[next(iter(self.templates))]
            # A template takes the place of one with its guards, whose plan has gone stale.
            others = [each for each in older if each.formula != template.formula]
            self.templates[family] = (*others, template)[-most:]

    def keep(self, exact: Hashable, handler: Handler) -> None:
        if len(self.entries) >= MOST_ENTRIES:
            _drop_oldest(self.entries)
        self.entries[exact] = handler

    @SETUP_LOCK.around
    def clear(self) -> None:
        self.generation += 1
        self.templates.clear()
        self.entries.clear()
        self._last[0] = None


def _drop_oldest(entries: dict[Hashable, object]) -> None:
    for key in list(entries)[:-KEPT_ENTRIES]:
        entries.pop(key, None)
