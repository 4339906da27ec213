"""What NumPy's functions do when they meet one of our arrays."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from lanewise.core.errors import Error, TracingError
from lanewise.graph.op import FROM_NUMPY

ADVICE = "lw.accelerate takes any NumPy function, and runs such parts in NumPy"

#: The ufunc that NumPy calls for `array + x` and its kin, and the method of `x` that answers it.
REFLECTED: dict[np.ufunc, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
}


class NoTranslation(TracingError):
    """Its message says which arguments our ops would not treat as NumPy does."""


def ufunc_method(ufunc: np.ufunc, method: str) -> Any:
    return ufunc if method == "__call__" else getattr(ufunc, method)


def name_of(function: Any) -> str:
    owner, module = getattr(function, "__self__", None), getattr(function, "__module__", None)
    if isinstance(owner, np.ufunc):
        return f"{name_of(owner)}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    if name is None:
        return f"a {type(function).__name__}"
    return f"{module.lstrip('_')}.{name}" if module and module != "builtins" else str(name)


def translated(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The result of NumPy's function, from our ops."""
    if function not in FROM_NUMPY:
        raise NoTranslation("lanewise has no kernel for it")
    try:
        return FROM_NUMPY[function](*args, **options)
    except TypeError as error:
        if not isinstance(error, Error):
            try:
                inspect.signature(FROM_NUMPY[function]).bind(*args, **options)
            except TypeError as mismatch:
                raise NoTranslation(f"lanewise's form of it {mismatch}") from None
        raise


def fused(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    try:
        if options.pop("out", None) is not None or function.__name__ in ("at", "copyto"):
            raise NoTranslation("it writes to an array")
        return translated(function, args, options)
    except NoTranslation as reason:
        raise TracingError(f"{name_of(function)} cannot be fused, as {reason}; {ADVICE}") from None
