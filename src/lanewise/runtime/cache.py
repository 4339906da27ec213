"""The templates of one function, in the form that the native path of a call reads.

    cache      (filled templates by exact key, tuples of templates by family key, the cold path)
    template   (its formula, `Plan.run`, `Plan.native`)
    filled     (a template, its words), or any callable that takes the call over

See Note [Signatures] for the keys.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.core.locks import SETUP_LOCK

if TYPE_CHECKING:
    from lanewise.targets.cpu.native.library import Builtins

MAX_FAMILIES = 256
MAX_FAMILY = 256  # templates
MAX_LAUNCHES = 1024

Launch = Callable[..., Any]  # takes `out`, and then the call's arguments


class Template(NamedTuple):
    formula: bytes
    run: Callable[..., Any]
    native: tuple[object, ...] | None


def native() -> Builtins:
    """Its first use loads LLVM."""
    from lanewise.targets.cpu.native.library import builtins

    return builtins()


class Cache:
    def __init__(self) -> None:
        self.generation = 0  # changes whenever what is cached may have become wrong
        self.filled: dict[Hashable, object] = {}
        self.templates: dict[Hashable, tuple[Template, ...]] = {}

    def entry(self, cold: Launch) -> Launch:
        """A native function that runs the calls that it finds here, and passes on the others."""
        return native().enter((self.filled, self.templates, cold))

    def add(self, family: Hashable, template: Template, generation: int) -> None:
        """`generation` is from before the template was planned."""
        with SETUP_LOCK:
            if generation == self.generation:
                older = self.templates.pop(family, ())
                if len(self.templates) >= MAX_FAMILIES:
                    del self.templates[next(iter(self.templates))]
                self.templates[family] = (*older[1 - MAX_FAMILY :], template)

    def clear(self) -> None:
        with SETUP_LOCK:
            self.generation += 1
            self.templates.clear()
            self.filled.clear()


class LaunchCache(Cache):
    """For a user's function, which has no templates of its own: a launch for each exact key."""

    filled: OrderedDict[Hashable, object]

    def __init__(self) -> None:
        super().__init__()
        self.filled = OrderedDict()

    def keep(self, exact: Hashable, launch: Launch) -> None:
        with SETUP_LOCK:
            self.filled[exact] = launch
            if len(self.filled) > MAX_LAUNCHES:
                self.filled.popitem(last=False)
