"""One record for each of NumPy's calls: its spellings, its builder, its effect and its cost.

Note [The table]
Every front end takes NumPy's meaning from here. This record

    @translates(np.ptp, cost=Cost.PASS)
    def ptp(a, axis=None, *, keepdims=False):
        return max(a, axis, keepdim=keepdims) - min(a, axis, keepdim=keepdims)

lets `accelerate` fuse `np.ptp(x)`, and `fuse` trace it. If `np.ndarray.ptp` were among its
spellings, Tensors and traced arrays would have the method too. A *builder* takes Tensors or
stand-ins, and gives NumPy's dtype. One whose call writes to an array gives that array's new
contents. It takes only the arguments that it honours, so any others leave the call to NumPy.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import TypeVar, cast

import numpy as np

from lanewise.core.errors import TracingError
from lanewise.graph.methods import OwnArray

Builder = TypeVar("Builder", bound=Callable[..., object])
Build = Callable[..., OwnArray]


class NoTranslation(TracingError):
    """Its message says which arguments our ops would not treat as NumPy does."""


class Effect(Enum):
    """What a call does to memory, apart from writing to its `out`."""

    NEW = auto()  # it reads its arguments, and gives a new array
    DESCRIBE = auto()  # it reads no elements
    VIEW = auto()  # it gives a view of its first argument, and reads no element of that
    VIEW_OR_COPY = auto()  # as the strides or the index allow
    SAME_OR_COPY = auto()  # its first argument itself, if that suits
    WRITE = auto()  # it changes its first argument
    FILL = auto()  # it makes an array from a shape and a value
    GENERATE = auto()  # it makes an array from numbers alone
    FILL_LIKE = auto()  # as FILL, in the form of its first argument


class Cost(Enum):
    """What a call adds to a fused program."""

    ELEMENTWISE = auto()
    MOVEMENT = auto()  # it reads no more than it gives
    PASS = auto()  # it makes a pass of its own, and stores its result
    NO_GAIN = auto()  # NumPy's own is a view, is quicker, or raises for some values
    IN_PYTHON = auto()  # NumPy writes it in Python, in steps that are in this table


@dataclass(frozen=True, eq=False)
class NumpyCall:
    name: str
    build: Callable[..., object] | None
    effect: Effect
    cost: Cost
    #: It is a mathematical function, which is slow, and which we may round otherwise than NumPy.
    is_transcendental: bool = False
    #: Of a ufunc: our op. With our own rules for promotion, it is the operator of a Tensor.
    op: Build | None = None
    #: Of a call that is a view for some arguments alone: whether it is for those given.
    is_view: Callable[..., bool] | None = None

    @cached_property
    def builds_out(self) -> bool:
        return self.build is not None and "out" in inspect.signature(self.build).parameters

    def built(self, args: Sequence[object], options: dict[str, object]) -> OwnArray:
        """Its result, from our ops. With `out`, that is what `out` is to hold."""
        if self.build is None:
            raise NoTranslation("lanewise has no kernel for it")
        if wrong := mismatch(self.build, len(args), tuple(options)):
            raise NoTranslation(wrong)
        if "out" not in options or self.builds_out:
            return cast(OwnArray, self.build(*args, **options))
        out = cast("OwnArray | None", (options := options.copy()).pop("out"))
        result = cast(OwnArray, self.build(*args, **options))
        if out is not None and (out.shape, out.dtype) != (result.shape, result.dtype):
            raise NoTranslation("out has another shape or dtype than the result")
        return result


#: By each of its spellings: a function, a method of `ndarray`, or a function of `operator`.
TABLE: dict[object, NumpyCall] = {}


@lru_cache(4096)
def mismatch(build: Callable[..., object], count: int, names: tuple[str, ...]) -> str | None:
    try:
        inspect.signature(build).bind(*range(count), **{x: None for x in names if x != "out"})
    except TypeError as error:
        return f"lanewise does not take it with these arguments ({error})"
    return None


def declare(
    *spellings: object,
    build: Callable[..., object] | None = None,
    effect: Effect = Effect.NEW,
    cost: Cost = Cost.NO_GAIN,
    is_transcendental: bool = False,
    op: Build | None = None,
    is_view: Callable[..., bool] | None = None,
) -> None:
    name = str(getattr(spellings[0], "__name__"))  # noqa: B009 - any callable may be a spelling
    call = NumpyCall(name, build, effect, cost, is_transcendental, op, is_view)
    TABLE.update(dict.fromkeys(spellings, call))


def translates(
    *spellings: object,
    effect: Effect = Effect.NEW,
    cost: Cost = Cost.NO_GAIN,
    is_view: Callable[..., bool] | None = None,
) -> Callable[[Builder], Builder]:
    """Declares a call whose builder is the decorated function."""

    def decorate(build: Builder) -> Builder:
        declare(*spellings, build=build, effect=effect, cost=cost, is_view=is_view)
        return build

    return decorate


def named(*names: str) -> list[object]:
    """NumPy's functions and methods of these names."""
    return [
        getattr(home, name) for name in names for home in (np, np.ndarray) if hasattr(home, name)
    ]


def ufunc_method(ufunc: np.ufunc, method: str) -> Callable[..., object]:
    return ufunc if method == "__call__" else cast(Callable[..., object], getattr(ufunc, method))


def name_of(function: object) -> str:
    owner, module = getattr(function, "__self__", None), getattr(function, "__module__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{getattr(function, '__name__', '')}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if name is None:
        return f"a {type(function).__name__}"
    return f"{module.lstrip('_')}.{name}" if module and module != "builtins" else str(name)
