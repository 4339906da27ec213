"""Gives Tensors and stand-ins the table's methods and operators. See Note [Methods]."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import cast

import numpy as np

from lanewise.core.dtypes import as_dtype
from lanewise.graph.methods import OwnArray, method_of
from lanewise.graph.operators import ARITHMETIC, OPERATORS, Operator
from lanewise.ops import elementwise as ops
from lanewise.ops import ordering
from lanewise.ops.declaration import FUNCTIONS

# Importing these fills the table.
from lanewise.translation import (  # noqa: F401
    binning,
    creation,
    elementwise,
    indexing,
    movement,
    products,
    reductions,
    sets,
)
from lanewise.translation.table import TABLE, Build, Cost, NumpyCall, mismatch

#: By the name of each method, property and special method that has a builder, NumPy's spelling.
METHODS: dict[str, object] = {
    **{
        name: member
        for name, member in vars(np.ndarray).items()
        if callable(member) or inspect.isdatadescriptor(member)
        if member in TABLE and TABLE[member].build
    },
    **{each.method: each.function for each in OPERATORS},
    "__getitem__": operator.getitem,
}


def _method(call: NumpyCall) -> Callable[..., object]:
    build = cast(Build, call.build)

    def method(self: OwnArray, *args: object, **options: object) -> OwnArray:
        result, out = call.built((self, *args), options), options.get("out")
        if out is None:
            return result
        out[...] = result  # type: ignore[index]
        return cast(OwnArray, out)

    def reduction(
        self: OwnArray, axis: object = None, *args: object, **options: object
    ) -> OwnArray:
        """It also takes the keywords of our own function, such as `exact`."""
        is_ours = options and mismatch(build, 2 + len(args), tuple(options))
        function = cast(Build, FUNCTIONS[call.name]) if is_ours else method
        return function(self, axis, *args, **options)

    first, *others = inspect.signature(build).parameters.values()
    vars(method)["__signature__"] = inspect.Signature([first.replace(name="self"), *others])
    is_reduction = call.cost is Cost.PASS and [each.name for each in others[:1]] == ["axis"]
    made: Callable[..., object] = reduction if is_reduction else method
    made.__name__, made.__doc__ = call.name, f"As `numpy.ndarray.{call.name}`."
    return made


def _attach_operator(each: Operator) -> None:
    """It promotes as our ops do, so `t > 0.1` is `greater_than(t, 0.1)`."""
    call = TABLE[each.function]
    build: Callable[..., object] | None = call.op or call.build
    assert build is not None

    def equality(self: OwnArray, other: object) -> object:
        # Lets `x == None` and `x in ["a", None]` mean what they do for any other object.
        return NotImplemented if other is None or isinstance(other, str) else build(self, other)

    is_equality = each.mirror == each.name
    method_of(OwnArray, each.method)(equality if is_equality else lambda *given: build(*given))
    if each in ARITHMETIC:
        method_of(OwnArray, each.reflected)(lambda self, other: build(other, self))


for _name, _spelling in METHODS.items():
    if not _name.startswith("__"):
        _built = _method(TABLE[_spelling])
        setattr(OwnArray, _name, _built if callable(_spelling) else property(_built))
for _operator in OPERATORS:
    _attach_operator(_operator)
method_of(OwnArray, "__getitem__")(indexing.getitem)


# NumPy leaves the results of these two open, and ours are fixed.
@method_of(OwnArray, "astype")
def astype(self: OwnArray, dtype: object, *, copy: bool = True) -> OwnArray:
    """As `lanewise.cast`, which saturates floats into integers."""
    return ops.cast(self, dtype) if copy or as_dtype(dtype).numpy != self.dtype else self


@method_of(OwnArray, "argsort")
def argsort(
    self: OwnArray, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> OwnArray:
    """It is stable, whether or not it is asked to be."""
    return ordering.argsort(self, axis, descending=descending)
