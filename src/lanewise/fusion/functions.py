"""When a user's function is traced again, and when an earlier graph serves."""

from __future__ import annotations

import contextlib
import marshal
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import cast

from lanewise.arrays.adapters import ADAPTERS
from lanewise.arrays.tensor import Tensor
from lanewise.core.errors import InvalidArgumentError, TracingError
from lanewise.core.sizes import SYMBOLS
from lanewise.fusion.captures import Captures
from lanewise.fusion.constants import is_constant
from lanewise.fusion.lifting import Substitution
from lanewise.fusion.nesting import Nesting
from lanewise.fusion.numpy_dialect import PlainCallNeeded
from lanewise.fusion.reuse import Reuse
from lanewise.fusion.traced import TWINS, Traced
from lanewise.fusion.tracing import Family, Sizer, Trace, traced
from lanewise.graph.graph import ARGUMENT, LITERAL, Ref
from lanewise.graph.stand_ins import FloatsNeeded, Infer, StandIn, Unknown
from lanewise.graph.trees import Args
from lanewise.native import builtins
from lanewise.native.cache import MAX_FAMILIES, Handler
from lanewise.native.function import Function
from lanewise.native.records import Template
from lanewise.runtime.dispatch import connect

_MOST_VARIANTS = 64  # traces of one signature
_MOST_BYTES_KEPT = 256 << 20  # of the arrays that one function's traces have made


class _Unwatchable(Exception):
    """The trace has shown that its graph cannot stand for the function."""


class Retraced(Function):
    """It traces the function on every call, on the real floats and the captures as they are."""

    is_run_once = True

    def __init__(self, name: str, captures: Captures, nesting: Nesting | None) -> None:
        super().__init__(name)
        self.foreign: Mapping[int, type] = dict(nesting.foreign) if nesting else {}
        self._captures, self._nesting = captures, nesting

    def __call__(self, args: Sequence[object], has_symbols: bool) -> object:
        return self._run(self._captures.roots, args)

    def _family_of(self, args: Args) -> Family:
        # A foreign argument might need a second run, which would repeat the function's effects.
        if self.foreign or self._captures.would_see_through(args):
            raise PlainCallNeeded
        return Family.of(self, args, sees_floats=True)

    def _run(self, roots: Sequence[object], args: Sequence[object]) -> object:
        function = cast(Callable[..., object], roots[0])
        return self._nesting.call(function, args, roots[1:]) if self._nesting else function(*args)

    def serve(self, _out: None, args: Args) -> object:
        family = self._family_of(args)
        if not family.arrays:
            return self(args, False)
        infer = family.library.inference(args)
        return traced(self, args, family, infer, _same if infer else int).handler(None, *args)

    def resolved(self, out: object, args: Args) -> tuple[Function, Args]:
        family = self._family_of(args)
        if not family.arrays:
            raise InvalidArgumentError(
                "explain: a fused function needs an array among its arguments"
            )
        trace = traced(self, args, family)
        return trace.function, (*trace.recording.literals, None, *args)


class Watched(Retraced):
    """For while its captures hold. It takes their arrays after the call's own arguments, and its
    cache sends each signature on to the function of the graph that was recorded for it."""

    is_run_once = False

    def __init__(self, name: str, captures: Captures, nesting: Nesting | None) -> None:
        super().__init__(name, captures, nesting)
        self._bytes_kept = 0
        self._families: dict[Hashable, tuple[Family, Reuse | None]] = {}

    def __call__(self, args: Sequence[object], has_symbols: bool) -> object:
        count = len(args) - len(self._captures.arrays)
        replacements = dict(zip(map(id, self._captures.arrays), args[count:], strict=True))
        replacements |= {**TWINS, id(type): _ClassOf}
        if has_symbols:
            replacements[id(len)] = _length_of
        copies = Substitution(self._captures.links, replacements)
        try:
            return self._run([copies.of(root) for root in self._captures.roots], args[:count])
        finally:
            if not all(each.hold() for each in copies.containers):
                raise _Unwatchable

    def resolved(self, out: object, args: Args) -> tuple[Function, Args]:
        with contextlib.suppress(Exception):
            trace = self._trace(args, Family.of(self, args, sees_floats=False))
            return trace.function, (*trace.recording.literals, None, *args)
        return self._retraced().resolved(out, args[: len(args) - len(self._captures.arrays)])

    def serve(self, _out: None, args: Args) -> object:
        exact, key, sizes = builtins().keys(None, *args) or (None, None, b"")
        count, generation = len(args) - len(self._captures.arrays), self.cache.generation
        try:
            family, reuse = self._families.get(key) or (Family.of(self, args, False), None)
            if infer := family.library.inference(args):
                trace: Trace | None = self._symbolic_trace(args, family, infer)
            else:
                trace = self._trace(args, family) if family.arrays else None
        except PlainCallNeeded:
            self._refuse_to_repeat_a_change()
            raise
        except Exception as error:
            # A lifted array may be needed for its contents, as in `np.linalg.inv(weights)`.
            are_own = all(a is b for a, b in zip(args[count:], self._captures.arrays, strict=True))
            if not (are_own and (count < len(args) or isinstance(error, _Unwatchable))):
                raise
            trace = None
        if trace is None:
            self._refuse_to_repeat_a_change()
            retraced = self._retraced()
            result = retraced.call(None, *args[:count])
            if exact is not None:
                self.cache.keep(exact, lambda out, *given: retraced.call(out, *given[:count]))
            return result
        if key is None or not (trace.is_reusable and self._captures.hold()):
            return trace.handler(None, *args)

        handler = self._heeding_floats(trace, family, args)
        self._make_room_for(trace)
        self.cache.keep(exact, handler)
        if not family.sees_floats:
            measured = _measured(trace, family)
            if reuse is None or not measured <= reuse.measured:
                reuse = Reuse(measured.union(reuse.measured if reuse else ()), args, sizes)
            reuse.add(sizes, handler)
            self.cache.add(key, Template(reuse.formula, redirect=reuse.find), generation, most=1)
        self._families[key] = family, reuse
        return trace.handler(None, *args)

    def forget(self) -> None:
        super().forget()
        self._families.clear()
        self._bytes_kept = 0

    def _retraced(self) -> Function:
        return connect(Retraced(self.name, self._captures, self._nesting), Retraced.serve)

    def _refuse_to_repeat_a_change(self) -> None:
        if not self._captures.containers_hold():
            raise TracingError(
                "the function changes a list, dict or set that a class holds, and would have to "
                "run a second time to be traced; make that change outside it"
            )

    def _trace(
        self, args: Args, family: Family, infer: Infer | None = None, size: Sizer = int
    ) -> Trace:
        try:
            trace = traced(self, args, family, infer, size)
        except FloatsNeeded:
            self._refuse_to_repeat_a_change()
            family.sees_floats = True
            trace = traced(self, args, family, infer, size)
        for leaf in trace.leaves:
            if not (isinstance(leaf, Traced) or is_constant(leaf) or type(leaf) in SYMBOLS):
                raise _Unwatchable  # each call must make its own, as the caller may change it
        if family.library.describe(args[min(family.arrays)]) is not None:  # else it is not kept
            for dialect in trace.recording.consulted:
                self._captures.heed(dialect.settings())
        return trace

    def _symbolic_trace(self, args: Args, family: Family, infer: Infer) -> Trace:
        """On a framework's symbolic sizes. Those are fixed if the function needs real ints, or if
        it does anything else with them, as after `isinstance(n, int)`."""
        example = family.library.example_of
        with contextlib.suppress(Exception):
            trace = self._trace(args, family, infer, _same)
            plain = self._trace(tuple(map(example, args)), family, None, cast(Sizer, example))
            if _contents(trace, example) == _contents(plain, example):
                return trace
        self._refuse_to_repeat_a_change()
        return self._trace(
            tuple([SYMBOLS[type(x)](x) if type(x) in SYMBOLS else x for x in args]), family
        )

    def _make_room_for(self, trace: Trace) -> None:
        copies = [x for x, _ in trace.recording.captured if type(x) is Tensor]
        nbytes = sum(each._spec.nbytes for each in copies)
        if self._bytes_kept + nbytes > _MOST_BYTES_KEPT or len(self._families) >= MAX_FAMILIES:
            self.forget()
        self._bytes_kept += nbytes

    def _heeding_floats(self, first: Trace, family: Family, args: Args) -> Handler:
        """No signature holds a float's value, so a trace that saw one is kept beside it."""
        if not family.sees_floats:
            return first.handler
        places = [at for at, arg in enumerate(args) if type(arg) in (float, complex)]
        handlers = {marshal.dumps([args[at] for at in places], 2): first.handler}  # by their bits

        def handler(_out: None, *args: object) -> object:
            bits = marshal.dumps([args[at] for at in places], 2)
            if known := handlers.get(bits):
                return known(None, *args)
            try:
                trace: Trace = builtins().rounding_to_nearest(self._trace, args, family)
            except Exception:  # the cold path has the fall-backs, and names the function
                self._refuse_to_repeat_a_change()
                self.forget()
                return self.call(None, *args)
            if len(handlers) >= _MOST_VARIANTS or trace.recording.captured:
                handlers.clear()
            if trace.is_reusable and self._captures.hold():
                handlers[bits] = trace.handler
            return trace.handler(None, *args)

        return handler


def _same(size: int) -> int:
    return size


def _length_of(value: Sequence[object]) -> int:
    """Python's `len` gives only real ints, and so would fix a symbolic size."""
    return value.shape[0] if isinstance(value, Traced) and value.ndim else len(value)


class _SeesThroughStandIns(type):
    def __call__(cls, *args: object) -> object:
        if len(args) == 1 and isinstance(args[0], Unknown):
            return args[0].__class__
        kind = cast(Callable[..., type], type)(*args)
        return cls if kind is type else kind

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, type)


class _ClassOf(metaclass=_SeesThroughStandIns):
    """What the function gets in place of `type`."""


def _measured(trace: Trace, family: Family) -> set[int]:
    """The positions of the arrays whose shapes the function may have seen."""
    refs = trace.recording.measured
    if any(each.scope != ARGUMENT for each in refs):
        return set(family.arrays)
    return {each.number - 1 for each in refs}


def _contents(trace: Trace, example: Callable[[object], object]) -> object:
    """All that a trace would do, with its symbols at their examples."""
    graph = trace.function.graph(())

    def spelt(x: object) -> object:
        if type(x) is Ref and x.scope == LITERAL:
            x = trace.recording.literals[x.number]
            return getattr(x, "shape", ()) if type(x) in ADAPTERS else repr(example(x))
        return tuple(map(spelt, x)) if type(x) is tuple else x

    others = [isinstance(x, StandIn) or repr(example(x)) for x in trace.leaves]
    nodes = [(op, spelt(args)) for op, args in graph.nodes]
    return nodes, spelt(graph.outputs), trace.structure, others
