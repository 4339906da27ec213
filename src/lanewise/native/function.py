"""What can be called on arrays: an op, a recorded graph, a backward pass, or a user's function."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, cast

from lanewise.core.locks import SETUP_LOCK
from lanewise.core.sizes import Size
from lanewise.core.spec import Layout
from lanewise.graph.graph import ARGUMENT, RESULT, Graph, Node, ref
from lanewise.graph.op import Caller, Op, Parameter, Role
from lanewise.native.cache import Cache, Handler

_all: weakref.WeakSet[Function] = weakref.WeakSet()


class Destination(NamedTuple):
    """Where one of a graph's outputs goes."""

    position: int | None  # of an argument, or None for a new array
    #: The part of that argument, or the layout of the new array. None is the whole argument.
    layout: Layout | None = None


class Writes(NamedTuple):
    """The destinations of a graph's outputs. No two share memory."""

    destinations: tuple[Destination, ...]
    #: The arguments that share some memory with a destination, but are not its own.
    overlapping: frozenset[int] = frozenset()


class Function:
    """It is called as `call(out, *args)`, once `dispatch.connect` has given it that."""

    call: Handler
    #: Its steps are ours alone, so registered kernels do not replace them.
    private = False
    #: Its exact sums take the slow way, which is never in doubt.
    is_careful = False
    #: As `Lowering.stores_freely`.
    stores_freely = False
    #: With these, it returns only the new arrays among them.
    writes: Writes | None = None
    #: Serves a call that has failed a check of its values, in the place of our error.
    otherwise: Handler | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.cache = Cache()
        self.is_native = False  # whether `call` is the cache's entry yet
        self.derivatives: dict[Hashable, Function] = {}
        SETUP_LOCK.run(_all.add, self)

    def graph(self, args: Sequence[object]) -> Graph:
        """What it computes from arguments like these, where each array is an ArraySpec."""
        raise NotImplementedError

    def parameter(self, position: int) -> Parameter | None:
        """None if any argument may be an array or any hashable value."""
        return None

    def name_of(self, position: int) -> str:
        return f"argument {position}"

    def enter_by(self, call: Handler) -> None:
        self.call = call

    def forget(self) -> None:
        """Drop its plans."""
        self.cache.clear()
        self.derivatives.clear()

    def resolved(
        self, out: object, args: tuple[object, ...]
    ) -> tuple[Function, tuple[object, ...]]:
        """The function with a graph that serves this call, and the arguments that it gets."""
        return self, args


class OpFunction(Function):
    """An eager call is a graph of one node."""

    def __init__(self, op: Op) -> None:
        super().__init__(op.title)
        self.op = op

    def graph(self, args: Sequence[object]) -> Graph:
        refs = [
            pinned(arg) if self.parameter(place).role is Role.OPTION else ref(ARGUMENT, place)
            for place, arg in enumerate(args)
        ]
        return Graph((Node(self.op, tuple(refs)),), (ref(RESULT, 0),))

    def parameter(self, position: int) -> Parameter:
        return self.op.parameter(position)

    def name_of(self, position: int) -> str:
        return self.parameter(position).name

    def enter_by(self, call: Handler) -> None:
        self.call = self.op.call = cast(Caller, call)


class GraphFunction(Function):
    """What a user's function recorded. Its arguments are the literals, None, and the user's."""

    def __init__(self, name: str, graph: Graph) -> None:
        super().__init__(name)
        self._graph = graph

    def graph(self, args: Sequence[object]) -> Graph:
        return self._graph

    def name_of(self, position: int) -> str:
        own = position - self._graph.literals - 1
        return super().name_of(own) if own >= 0 else "a captured array"


class Careful(Function):
    """Another function, for the calls in which one of its exact sums was in doubt."""

    is_careful = True

    def __init__(self, quick: Function) -> None:
        super().__init__(quick.name)
        self._quick, self.private, self.writes = quick, quick.private, quick.writes

    def graph(self, args: Sequence[object]) -> Graph:
        return self._quick.graph(args)

    def parameter(self, position: int) -> Parameter | None:
        return self._quick.parameter(position)

    def name_of(self, position: int) -> str:
        return self._quick.name_of(position)


def pinned(option: Any) -> Any:
    if type(option) in (list, tuple):
        return type(option)(map(pinned, option))
    return int(option) if isinstance(option, Size) else option


@SETUP_LOCK.around
def forget_plans() -> None:
    for function in list(_all):
        function.forget()
