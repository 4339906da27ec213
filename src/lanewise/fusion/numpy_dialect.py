"""The dialects that come from NumPy's table, and the stand-ins for all that has no dialect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from lanewise.arrays.adapters import NUMPY, TENSOR, Adapter, adapter_of
from lanewise.arrays.tensor import Tensor
from lanewise.core.dtypes import DType, as_dtype
from lanewise.core.scalars import is_modest, overflows, vanishes
from lanewise.core.shapes import Shape
from lanewise.fusion.traced import Meaning, Traced, UserRecording, dialect_of
from lanewise.fusion.trials import Verdict
from lanewise.graph import trees
from lanewise.graph.graph import Ref
from lanewise.graph.operators import Operator
from lanewise.graph.stand_ins import NumberStandIn, StandIn, Unknown
from lanewise.graph.trees import Args, Options
from lanewise.native.records import DESCRIBERS
from lanewise.ops.creation import asarray
from lanewise.ops.views import filled
from lanewise.translation.indexing import items_of
from lanewise.translation.methods import METHODS
from lanewise.translation.operands import as_operand, result_type, weak_dtype_of
from lanewise.translation.special import is_in_the_table
from lanewise.translation.table import (
    TABLE,
    Effect,
    NoTranslation,
    NumpyCall,
    name_of,
    ufunc_method,
)
from lanewise.translation.tensors import REFLECTED

_PROPERTIES = [name for name, spelling in METHODS.items() if not callable(spelling)]


class PlainCallNeeded(BaseException):
    """From now on the function must run as it is. This holds the call's answer, if it has one."""


@cache
def _meaning_of(call: NumpyCall) -> Meaning:
    def build(_dtype: DType | None, /, *args: object, **options: object) -> object:
        if call.op is not None:
            args = _with_numbers_rounded(args)
        return call.built(args, options)

    return Meaning(build, call.effect)


def _with_numbers_rounded(operands: Args) -> Args:
    """A ufunc first rounds a Python number to its arrays' dtype, where our ops keep a large one."""
    if all(isinstance(x, StandIn) or is_modest(x) for x in operands):
        return operands
    dtype = as_dtype(result_type(*map(as_operand, operands)))

    def rounded(x: object) -> object:
        is_extreme = isinstance(x, int | float) and (overflows(x, dtype) or vanishes(x, dtype))
        is_unknown = isinstance(x, NumberStandIn) and weak_dtype_of(as_operand(x)) is float
        return filled((), x, dtype) if is_extreme or is_unknown else x

    return tuple(map(rounded, operands)) if dtype.is_float and dtype.size < 8 else operands


def _function_call(
    recording: UserRecording, function: Callable[..., object], args: Args, options: Options
) -> object:
    _, leaves = trees.flatten_call(args, options)
    if not any(isinstance(leaf, Traced) for leaf in leaves):  # only numbers are unknown
        number = next(leaf for leaf in leaves if isinstance(leaf, NumberStandIn))
        speaker: Traced = NumpyTraced(recording, Ref(0, 0), (), as_dtype(number.dtype))
    else:
        speaker = next(leaf for leaf in leaves if isinstance(leaf, Traced))
    # NumPy reads a Tensor as one of its own arrays.
    dialect = dialect_of(leaves)
    dialect = NumpyTraced if dialect is TensorTraced else dialect
    title, call = name_of(function), TABLE[function] if is_in_the_table(function) else None
    if call is None or call.build is None or not issubclass(dialect, NumpyTraced):
        speaker.refuse(title, "lanewise has no kernel for it")
    if options.pop("out", None) is not None or call.effect is Effect.WRITE:
        speaker.refuse(title, "it writes to an array")
    return speaker.call(title, function, _meaning_of(call), args, options, dialect)


class _AnswersNumpy(Unknown):
    recording: UserRecording

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **named: object
    ) -> object:
        is_operator = ufunc in REFLECTED and method == "__call__" and not named
        if is_operator and isinstance(args[1], Tensor) and not isinstance(args[0], Tensor):
            return getattr(TensorTraced, REFLECTED[ufunc])(args[1], args[0])
        return _function_call(self.recording, ufunc_method(ufunc, method), args, named)

    def __array_function__(
        self, function: Callable[..., object], _: object, args: Args, options: Options
    ) -> object:
        return _function_call(self.recording, function, args, dict(options))


class NumpyTraced(Traced, _AnswersNumpy):
    """Its `variant` is a 0-d array, which unlike a scalar can be changed in place."""

    adapter = NUMPY
    precedence = 0
    of_selections = (*Traced.of_selections, "var", "std")
    advice = "lw.accelerate takes any NumPy code, and runs such parts in NumPy"

    @classmethod
    def argument(cls, recording: UserRecording, at: Ref, shape: Shape, array: object) -> Traced:
        traced = super().argument(recording, at, shape, array)
        # A NumPy scalar arrives as a read-only array.
        traced.variant = isinstance(array, np.ndarray) and not shape and array.flags.writeable
        return traced

    @classmethod
    def verdict(cls, call: Callable[..., object], examples: Sequence[object]) -> Verdict | None:
        try:
            result = call(*examples)
        except (ValueError, IndexError, ArithmeticError):  # which may be for the tiny shapes
            return None
        result = result[0] if type(result) is tuple and result else result
        if not isinstance(result, np.ndarray | np.generic | int):
            raise NoTranslation(f"NumPy gives a Python {type(result).__name__}")
        if not np.asarray(result).dtype.isnative:
            raise NoTranslation("its result has another byte order")
        is_0d = isinstance(result, np.ndarray) and not result.ndim
        is_view = any(np.may_share_memory(result, np.asarray(each)) for each in examples)
        return Verdict(as_dtype(np.asarray(result).dtype), np.ndim(result), is_0d, is_view)

    @staticmethod
    def mode() -> object:
        return {kind for kind, mode in np.geterr().items() if mode == "raise"}

    def variant_for(self, verdict: Verdict | None, args: Args) -> bool:
        if verdict is not None or self.ndim:
            return super().variant_for(verdict, args) and not self.ndim
        # It is a view, unless it was picked by integers alone.
        if len(args) < 2:
            return getattr(args[0], "variant", False) or getattr(args[0], "ndim", 0) > 0
        key = items_of(args[1])
        is_picked = len(key) == getattr(args[0], "ndim", 0) and all(x is not ... for x in key)
        return not (is_picked and all(type(x) is not tuple for x in key))

    @classmethod
    def result(cls, recording: UserRecording, plain: StandIn) -> Traced:
        traced = super().result(recording, plain)
        if cls.has_switched_mode(traced) and cls.mode():
            traced.refuse("this step", "errstate asks for errors that lanewise does not raise")
        return traced

    device = property(lambda self: "cpu" if self.adapter is NUMPY else self.recording.device)
    itemsize = property(lambda self: self.element.size)
    nbytes = property(lambda self: self.size * self.itemsize)

    def _class(self) -> type:
        return np.ndarray if self.variant else super()._class()

    def finisher(self, library: Adapter) -> Callable[[object], object] | None:
        if self.adapter is NUMPY and (library is not NUMPY or self.variant):
            return partial(_as_numpy, self.variant)
        return None


def _as_numpy(is_0d: bool, result: object) -> object:
    adapter = adapter_of(result)
    array = asarray(result).numpy() if adapter and not adapter.lazy else np.asarray(result)
    return array if array.ndim or is_0d else array[()]


NumpyTraced.learn({name: _meaning_of(TABLE[each]) for name, each in METHODS.items()}, _PROPERTIES)


for _function in np.asarray, np.asanyarray, np.array, np.ascontiguousarray:
    NumpyTraced.intercept(_function, _meaning_of(TABLE[_function]))


class LikeNumpyTraced(NumpyTraced):
    """For a library that follows NumPy, but has no scalars."""

    precedence = 2
    advice = Traced.advice

    def _class(self) -> type:
        return self.adapter.class_for(self.element, self.ndim)


class TensorTraced(Traced, _AnswersNumpy):
    """It has the very methods of a Tensor, and so needs no trials."""

    adapter = TENSOR
    precedence = 1
    of_selections = NumpyTraced.of_selections

    @classmethod
    def answering(cls, each: Operator, operands: Args) -> type[Traced]:
        """A Tensor leaves some operators to a NumPy array beside it."""
        met = operands if each.ufunc is np.matmul else operands[:1]
        has_numpys = any(isinstance(x, np.ndarray | np.generic) for x in met)
        return NumpyTraced if has_numpys and each.ufunc not in REFLECTED else cls

    def finisher(self, library: Adapter) -> Callable[[object], object] | None:
        return None if library is TENSOR else asarray


def _tensors_own(name: str, spelling: object) -> Meaning:
    def build(_dtype: None, x: object, /, *args: object, **options: object) -> object:
        if options.get("out") is not None:
            raise NoTranslation("it writes to an array")
        if name.startswith("__") and callable(spelling):
            return spelling(x, *args)
        member = getattr(x, name)
        return member(*args, **options) if callable(spelling) else member

    return Meaning(build, TABLE[spelling].effect)


TensorTraced.learn({name: _tensors_own(name, each) for name, each in METHODS.items()}, _PROPERTIES)


class ForeignTraced(Traced):
    """For a column, a quantity, a long list and their like, which only our ops can take."""

    kind: type

    def _class(self) -> type:
        return self.kind

    def _needs_contents(self, *_args: object, **_options: object) -> NoReturn:
        self.recording.refuse(PlainCallNeeded())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._needs_contents()

    def refuse(self, what: str, reason: object = "") -> NoReturn:
        self._needs_contents()

    dtype = device = property(_needs_contents)
    operand = __getitem__ = __setitem__ = __iter__ = _needs_contents
    __array_ufunc__ = __array_function__ = _updated = meets_plainly = _needs_contents


ForeignTraced.learn({})


class TracedNumber(NumberStandIn, _AnswersNumpy):
    """Whatever needs its value gets it, by a trace for each value."""

    __class__ = property(lambda self: self.kind)

    def _beside(self, other: object) -> object:
        is_numpys = isinstance(other, Unknown | np.generic) or type(other) is np.ndarray
        return NotImplemented if is_numpys else self._needs_contents()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.kind, name):
            raise AttributeError(f"{self.kind.__name__!r} object has no attribute {name!r}")
        self._needs_contents()

    def __repr__(self) -> str:
        return self._needs_contents() if self.recording.is_open else super().__repr__()

    __hash__ = __format__ = __divmod__ = __rdivmod__ = NumberStandIn._needs_contents  # type: ignore[assignment]
    __trunc__ = NumberStandIn._needs_contents


DESCRIBERS[TracedNumber] = DESCRIBERS[NumberStandIn]
