"""The stand-ins that a user's function sees.

Note [Dialects]
`a.var()`, `a.repeat(2)` and `a * longs` mean one thing to NumPy and another to PyTorch. So each
library has a class of stand-in, its *dialect*, with a table of the methods whose meaning we know.
All else is refused. No table repeats a library's rules for promotion: the library makes the same
call on tiny arrays, and so shows the result's dtype. For PyTorch's `(a > 1) * 0.5`, that *trial*
multiplies two bools by 1.0 and gets float32, so both operands are cast to float32 for our op.

Note [Writes]
A graph has no writes. `y += 1` gives the object `y` a new node, which all its names then see. A
view of `y` would have changed too, so it becomes unusable; and an argument's owner would miss the
change, so that is refused.

    y = x * 2
    row = y[0]
    row += 1      # fine
    return y      # refused, as the write is not in y's node
"""

from __future__ import annotations

import inspect
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from operator import methodcaller
from types import FrameType
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from lanewise.arrays.adapters import ADAPTERS, NUMPY, TENSOR, Adapter, adapter_of
from lanewise.arrays.host_data import host_array, is_array_like
from lanewise.core.device import Device
from lanewise.core.dtypes import FLOAT32, DType, as_dtype
from lanewise.core.errors import InvalidArgumentError, TracingError
from lanewise.core.scalars import is_modest
from lanewise.core.shapes import Shape
from lanewise.core.sizes import SYMBOLS
from lanewise.fusion.constants import declare_pure
from lanewise.fusion.trials import Sample, Settings, Verdict, tried
from lanewise.graph import trees
from lanewise.graph.graph import LITERAL, RESULT, Ref
from lanewise.graph.methods import OwnArray
from lanewise.graph.operators import ARITHMETIC, OPERATORS, Operator
from lanewise.graph.stand_ins import Infer, NumberStandIn, Recording, StandIn, Unknown, recording_of
from lanewise.graph.trees import Args, Options
from lanewise.native.records import DESCRIBERS
from lanewise.ops import elementwise
from lanewise.runtime.recorder import capture
from lanewise.translation.indexing import is_mask
from lanewise.translation.methods import METHODS
from lanewise.translation.reductions import of_selection
from lanewise.translation.table import TABLE, Build, Effect, NoTranslation, mismatch, name_of

Result = TypeVar("Result")

#: By its library's adapter.
DIALECTS: dict[Adapter, type[Traced]] = {}
#: By the id of a library's function, what a fused function calls in its place. See `intercept`.
TWINS: dict[int, object] = {}

_OWN_ATTRIBUTES = {"recording", "ref", "_shape", "element", "description", "_owner", "variant"}
_AGREED = "+", "-", "*", "/"
_NOT_TRIED = Effect.VIEW, Effect.VIEW_OR_COPY, Effect.DESCRIBE  # which keep the dtype


class Meaning(NamedTuple):
    """What one of a library's calls does."""

    #: From the dtype that the trial gave, or None, and the call's arguments: its result.
    build: Callable[..., object]
    effect: Effect = Effect.NEW
    #: What to try in place of the call itself.
    trial: Callable[..., object] | None = None


class UserRecording(Recording):
    def __init__(self, device: Device, infer: Infer | None) -> None:
        super().__init__(device, infer=infer)
        #: While a Meaning is built, stand-ins are plain ones.
        self.is_building = False
        #: By the value that owns it, the stand-ins that share some memory. See Note [Writes].
        self.views: dict[Ref, list[Traced]] = {}
        #: Each library's `mode()`, as the function found it.
        self.modes = {dialect: dialect.mode() for dialect in list(DIALECTS.values())}
        #: Those whose settings may have shaped the graph.
        self.consulted: set[type[Traced]] = set()
        self.made: list[weakref.ref[Traced]] = []
        self.stack: list[tuple[FrameType, int]] = []  # at the first refusal, innermost first
        self.has_gradients = False  # of the arrays that it has met so far

    def stand_in(self, at: Ref, shape: Shape, dtype: DType, sources: Sequence[object]) -> StandIn:
        if self.is_building:
            return StandIn(self, at, shape, dtype)
        dialect = dialect_of(sources)
        if at.scope == LITERAL:
            self.consulted.add(dialect)  # as the function may have made it, in a default dtype
            return dialect.argument(self, at, shape, sources[0])
        return dialect.result(self, StandIn(self, at, shape, dtype))

    def refuse(self, refusal: BaseException) -> NoReturn:
        self.stack = self.stack or list(traceback.walk_stack(inspect.currentframe()))
        super().refuse(refusal)

    def building(self, build: Callable[..., Result], /, *args: object) -> Result:
        was_building, self.is_building = self.is_building, True
        try:
            return build(*args)
        finally:
            self.is_building = was_building


def dialect_of(values: Sequence[object]) -> type[Traced]:
    """That of a result. NumPy's arrays go with any other library's."""
    found = DIALECTS[NUMPY]
    for value in values:
        own = value.dialect if isinstance(value, Traced) else None
        own = own or (DIALECTS[ADAPTERS[type(value)]] if type(value) in ADAPTERS else found)
        found = own if own.precedence > found.precedence else found
    return found


def is_foreign(value: object) -> bool:
    """Whether our ops take it as an array, though its own operators have no dialect."""
    if isinstance(value, Unknown | np.generic):
        return False
    adapter = adapter_of(value)
    if adapter is NUMPY:
        return type(value) not in (np.ndarray, np.memmap)
    return adapter is None and is_array_like(value)


class Traced(StandIn):
    """See Note [Dialects]."""

    adapter: ClassVar[Adapter]
    precedence: ClassVar[int] = 2
    meanings: ClassVar[Mapping[str, Meaning]] = {}
    #: The reductions of `x[mask]` that mean what NumPy's do.
    of_selections: ClassVar[tuple[str, ...]] = "sum", "prod", "mean", "any", "all"
    advice: ClassVar[str] = "use lanewise's operators, or call it outside the fused function"
    #: A word by which to know the library's own error, for a stand-in that it cannot take.
    complaint: ClassVar[str] = "Traced"

    dialect: type[Traced]
    recording: UserRecording
    #: What else a trial must know: that JAX's type is weak, or that NumPy's is no scalar.
    variant = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.dialect, DESCRIBERS[cls] = cls, DESCRIBERS[StandIn]
        if "adapter" in vars(cls):
            DIALECTS[cls.adapter] = cls

    def __init__(self, recording: UserRecording, ref: Ref, shape: Shape, element: DType) -> None:
        super().__init__(recording, ref, shape, element)
        recording.made.append(weakref.ref(self))
        self._owner = ref  # of its memory

    @classmethod
    def argument(cls, recording: UserRecording, at: Ref, shape: Shape, array: object) -> Traced:
        return cls(recording, at, shape, as_dtype(getattr(array, "dtype", None)))

    @classmethod
    def result(cls, recording: UserRecording, plain: StandIn) -> Traced:
        return cls(recording, plain.ref, plain._shape, plain.element)

    @staticmethod
    def mode() -> object:
        """A state of the library's that the function may switch, such as its autograd's."""

    @classmethod
    def has_switched_mode(cls, x: StandIn) -> bool:
        now = cls.mode()
        return cast(UserRecording, x.recording).modes.get(cls, now) != now

    @classmethod
    def settings(cls) -> Settings:
        return ()

    @classmethod
    def example(cls, shape: Shape, sample: Sample, device: Device) -> object:
        ones = np.ones(shape, sample.dtype.numpy)
        return ones if shape or sample.variant else ones[()]

    @classmethod
    def verdict(cls, call: Callable[..., object], examples: Sequence[object]) -> Verdict | None:
        return None

    def finisher(self, library: Adapter) -> Callable[[object], object] | None:
        """What makes the plain function's kind of array from the one that the call gives."""
        return None

    def _class(self) -> type:
        return self.adapter.class_for(self.element, self.ndim)

    __class__ = property(lambda self: self._class())  # which `isinstance` falls back on

    @property
    def dtype(self) -> Any:
        return self.adapter.dtype_for(self.element)

    def refuse(self, what: str, reason: object = "lanewise does not know it") -> NoReturn:
        self.recording.refuse(TracingError(f"{what} cannot be fused, as {reason}; {self.advice}"))

    def __getattr__(self, name: str) -> Any:
        if name == "ref":
            self.refuse("this array", "it shares memory with one that has been changed in place")
        real = None if name.startswith("_") else getattr(self._class(), name, None)
        if real is None:
            raise AttributeError(f"{self._class().__name__!r} object has no attribute {name!r}")
        if name in ("item", "tolist", "numpy"):
            return self._needs_contents
        refusal = partial(self.refuse, f"{self.adapter.name}'s .{name}")
        return (lambda *_, **__: refusal()) if callable(real) else refusal()

    def __setattr__(self, name: str, value: object) -> None:
        if name not in _OWN_ATTRIBUTES and hasattr(self._class(), name):
            self.refuse(f"an assignment to .{name}")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return self._needs_contents() if self.recording.is_open else super().__repr__()

    def detached(self) -> Traced:
        """A copy that the function has never held."""
        copy = type(self)(self.recording, self.ref, self._shape, self.element)
        vars(copy).update(vars(self))
        self.recording.made.pop()
        return copy

    def __setitem__(self, _key: object, _value: object) -> NoReturn:
        message = "a fused function cannot assign to elements; build the new array with lw.where "
        self.recording.refuse(TracingError(message + "or lw.scatter, or use lw.accelerate"))

    def __getitem__(self, key: object) -> Any:
        if isinstance(key, Traced) and is_mask(key.plain()) and key._shape == self._shape:
            return TracedSelection(self, key)
        meaning = self.meanings["__getitem__"]
        return self.call("this index", None, meaning, (self, key), {})

    def plain(self) -> StandIn:
        return StandIn(self.recording, self.ref, self._shape, self.element)

    def _as_tensor(self) -> StandIn:
        return self._viewed_by(DIALECTS[TENSOR].result(self.recording, self))

    @classmethod
    def learn(
        cls,
        meanings: Mapping[str, Meaning],
        properties: Sequence[str] = ("T", "mT", "real", "imag"),
    ) -> None:
        """They are by the names of the methods, special ones included."""
        cls.meanings = meanings
        for name in METHODS.keys() - meanings.keys() - vars(cls).keys():  # a Tensor's, so hidden
            setattr(cls, name, property(methodcaller("__getattr__", name)))
        for name, meaning in meanings.items():
            if not name.startswith("__") and name not in vars(cls):
                method = _method(cls, name, meaning)
                setattr(cls, name, property(method) if name in properties else method)
        for each in OPERATORS:
            setattr(cls, each.method, lambda *given, each=each: _operated(each, *given))
        for each in ARITHMETIC:
            setattr(cls, each.reflected, lambda x, y, each=each: _operated(each, y, x))
            setattr(cls, f"__i{each.name}__", lambda x, y, each=each: x._updated(each, y))

    @classmethod
    def answering(cls, each: Operator, operands: Args) -> type[Traced]:
        return cls

    @classmethod
    def first_in(cls, nested: object) -> Traced | None:
        leaves: list[object] = []
        trees.flatten(nested, leaves)
        return next(
            (leaf for leaf in leaves if isinstance(leaf, Traced) and type(leaf) is cls), None
        )

    @classmethod
    def intercept(cls, function: Callable[..., object], meaning: Meaning) -> None:
        """For a function that its library does not let a stand-in take over."""

        def twin(*args: object, **options: object) -> object:
            if (speaker := cls.first_in((args, options))) is None:
                return function(*args, **options)
            return speaker.call(name_of(function), function, meaning, args, options)

        TWINS[id(function)] = twin
        declare_pure(function)

    def call(
        self,
        title: str,
        own: Callable[..., object] | None,
        meaning: Meaning,
        args: Args,
        options: Options,
        dialect: type[Traced] | None = None,
    ) -> object:
        """The result of the library's `own` function, with this array among its arguments."""
        recording, dialect = self.recording, dialect or self.dialect
        structure, leaves = trees.flatten_call(args, options)
        recording_of(leaves)  # which refuses one that has escaped
        function = None if meaning.effect in _NOT_TRIED else meaning.trial or own
        leaves = [self._operand(x, bool(function) or not at) for at, x in enumerate(leaves)]
        first, verdict = len(recording.nodes), None
        try:
            if function:
                recording.consulted.add(dialect)
                samples = list(map(_sampled, leaves))
                verdict = tried(dialect, function, structure, samples, recording.device)
            given, named = trees.rebuild_call(structure, map(_plain, leaves))
            dtype = verdict and verdict.dtype
            answer = recording.building(dialect.built, meaning, dtype, given, named)
            if verdict and isinstance(answer, StandIn) and not meaning.trial:
                verdict.confirm(answer)
        except NoTranslation as reason:
            self.refuse(title, reason)
        operands = [leaf for leaf in leaves if isinstance(leaf, Traced)]

        def own_kind(result: object) -> object:
            if not isinstance(result, StandIn):
                return result
            traced = dialect.result(recording, result)
            traced._owner = Ref(RESULT, -id(traced))  # even if it is the operand's own node
            traced.variant = traced.variant_for(verdict, args)
            source = None if meaning.effect is Effect.NEW else _viewed(result, operands, first)
            is_view = meaning.effect is Effect.VIEW or (verdict and verdict.is_operand)
            source = operands[0] if source is None and is_view else source
            return traced if source is None else source._viewed_by(traced)

        if not isinstance(answer, tuple):
            return own_kind(answer)
        return trees.with_children(type(answer), None, map(own_kind, answer))

    @classmethod
    def built(cls, meaning: Meaning, dtype: DType | None, args: Args, options: Options) -> object:
        if wrong := mismatch(meaning.build, 1 + len(args), tuple(options)):
            raise NoTranslation(wrong)
        return meaning.build(dtype, *args, **options)

    def variant_for(self, verdict: Verdict | None, args: Args) -> bool:
        """Of a call's result."""
        return verdict is not None and verdict.variant and verdict.dtype is self.element

    def meets_plainly(self, x: object) -> bool:
        """Whether all libraries agree on their arithmetic, which then needs no trial."""
        if self.variant or not self.element.is_float or self.element.size < FLOAT32.size:
            return False
        if type(x) is not type(self):
            is_a_size = type(x) is int and x.bit_length() < 64
            return is_a_size or SYMBOLS.get(type(x)) is int or is_modest(x)
        return x.element is self.element and not x.variant

    def _operand(self, value: object, is_captured: bool) -> object:
        """With `is_captured`, a real array becomes a stand-in. An index may be a mask, so stays."""
        if isinstance(value, Traced):
            return value.operand()
        if type(value) in (int, float, complex, bool) or value is None:
            return value
        if is_foreign(value):
            self.refuse(f"a {type(value).__name__} as an operand", "its own rules would apply")
        if is_captured and type(value) is list:
            return capture(self.recording, host_array(value, "a list"), "list", movable=True)
        if is_captured and adapter_of(value):
            return capture(self.recording, value, "operand")
        return value

    def operand(self) -> Traced:
        return self

    def _is_mutable(self) -> bool:
        return hasattr(self._class(), "__iadd__")

    def _viewed_by(self, view: Traced) -> Traced:
        if view._is_mutable():
            view._owner = self._owner
            self.recording.views.setdefault(self._owner, [self]).append(view)
        return view

    def _updated(self, each: Operator, other: object) -> object:
        """See Note [Writes]."""
        if not hasattr(self._class(), f"__i{each.name}__"):
            return NotImplemented  # so Python binds the name to a new array, as it would unfused
        title = f"{each.symbol}="
        if self._owner.scope != RESULT:
            message = f"{title} would write to an argument or a captured array, which a fused "
            advice = f"function cannot do; write x = x {each.symbol} y, and return it"
            self.recording.refuse(TracingError(f"{message}{advice}, or use lw.accelerate"))
        result = _operated(each, self, other)
        assert isinstance(result, Traced)
        if result.dialect is not self.dialect or self.has_switched_mode(self):
            self.refuse(title, "its operands or its mode differ from those of its target")
        if result.element is not self.element:  # the library says whether that is allowed
            narrowing = Meaning(lambda _, x, y: elementwise.cast(y, x.element))
            result = self.call(title, each.in_place, narrowing, (self, result), {})
            assert isinstance(result, Traced)
        if result._shape != self._shape:
            raise InvalidArgumentError(f"{title} gives shape {result._shape}, for {self._shape}")
        changed = result.ref
        for view in self.recording.views.pop(self._owner, ()):
            vars(view).pop("ref", None)
        self.ref = changed
        return self


@cache
def method_call(name: str) -> Callable[..., object]:
    return lambda x, *args, **options: getattr(x, name)(*args, **options)


def _method(dialect: type[Traced], name: str, meaning: Meaning) -> Callable[..., object]:
    title, own = f"{dialect.adapter.name}'s .{name}", method_call(name)
    return lambda x, *args, **options: x.call(title, own, meaning, (x, *args), options)


def _operated(each: Operator, *operands: object) -> object:
    first = next(x for x in operands if isinstance(x, Traced))
    if each.symbol in _AGREED and all(map(first.meets_plainly, operands)):
        return cast(Build, TABLE[each.function].op)(*operands)
    dialect = dialect_of([x for x in operands if isinstance(x, Traced) or adapter_of(x)])
    dialect = dialect.answering(each, operands)
    title = f"{dialect.adapter.name}'s {each.symbol}"
    return first.call(title, each.function, dialect.meanings[each.method], operands, {}, dialect)


def _plain(value: object) -> object:
    if isinstance(value, Traced):
        return value.plain()
    if isinstance(value, NumberStandIn):
        return NumberStandIn(value.recording, value.ref, value.kind)
    return value


def _viewed(result: StandIn, operands: Sequence[Traced], first: int) -> Traced | None:
    """The operand that it views, through the nodes from number `first` on."""
    at: object = result.ref
    while isinstance(at, Ref) and at.scope == RESULT and at.number >= first:
        op, args = result.recording.nodes[at.number]
        at = args[0] if op.as_view else None
    return next((each for each in operands if each.ref == at), None)


def _sampled(x: object) -> object:
    return Sample(x.dialect, x.element, x.ndim, x.variant) if isinstance(x, Traced) else x


@cache
def _of_selection(name: str) -> Meaning:
    def build(dtype: DType | None, x: StandIn, mask: StandIn, *, ddof: float = 0) -> OwnArray:
        result = of_selection(name, x, mask, **({"ddof": ddof} if ddof else {}))
        return result if dtype is None else elementwise.cast(result, dtype)

    return Meaning(build, trial=lambda x, _mask, **options: getattr(x, name)(**options))


class TracedSelection:
    """`x[mask]` for a mask of the same shape. Its length is not known, but it can be reduced."""

    def __init__(self, x: Traced, mask: Traced) -> None:
        # Copies of the two, as either may yet be changed in place.
        self._given = tuple(y.dialect.result(y.recording, y) for y in (x, mask))

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("_"):
            raise AttributeError(name)
        x = self._given[0]
        if name not in x.of_selections:
            self._refuse()

        def reduction(*args: object, **options: object) -> object:
            if args:
                self._refuse()
            return x.call(name, None, _of_selection(name), self._given, options)

        return reduction

    def __array_function__(
        self, function: Callable[..., object], _: object, args: Args, options: Options
    ) -> object:
        if len(args) > 1 or self._given[0].dialect is not DIALECTS[NUMPY]:
            self._refuse()
        return getattr(self, function.__name__)(**options)

    def _refuse(self, *_args: object, **_options: object) -> NoReturn:
        reason = "its length depends on values, so it can only be summed or averaged"
        self._given[0].recording.refuse(
            TracingError(f"x[mask] cannot be fused, as {reason}; use lw.where, or lw.accelerate")
        )

    __array__ = __array_ufunc__ = __len__ = __getitem__ = __bool__ = _refuse


for _operator in OPERATORS:
    setattr(TracedSelection, _operator.method, TracedSelection._refuse)
    setattr(TracedSelection, _operator.reflected, TracedSelection._refuse)
