"""What a Tensor has beyond a stand-in: writes, and answers to NumPy's own functions."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU
from lanewise.graph import trees
from lanewise.graph.methods import method_of
from lanewise.graph.operators import ARITHMETIC, COMPARISONS, Operator
from lanewise.graph.trees import Options
from lanewise.ops.declaration import is_public
from lanewise.ops.products import matmul
from lanewise.translation.indexing import assign
from lanewise.translation.table import TABLE, Effect, NoTranslation, ufunc_method

#: By the ufunc that NumPy calls for `array + tensor` and its kin, the method that answers it.
REFLECTED = {
    each.ufunc: each.reflected
    for each in (*ARITHMETIC, *COMPARISONS)
    if each.symbol not in ("//", "%", "**", "<<", ">>", "@")
}


def _in_place(each: Operator) -> Callable[[Tensor, object], object]:
    op = TABLE[each.function].op
    if op and is_public(op):
        return lambda self, other: op(self, other, out=self)

    def written_back(self: Tensor, other: object) -> Tensor:
        self[...] = each.function(self, other)
        return self

    return written_back


for _operator in ARITHMETIC:
    method_of(Tensor, f"__i{_operator.name}__")(_in_place(_operator))
method_of(Tensor, "__setitem__")(assign)
for _name in "__matmul__", "__rmatmul__":  # with a NumPy array it is NumPy's product
    method_of(Tensor, _name)(lambda x, y: matmul(x, y) if type(y) is Tensor else NotImplemented)


@method_of(Tensor, "__array_ufunc__")
def _ufunc(
    self: Tensor, ufunc: np.ufunc, method: str, *inputs: object, **options: object
) -> object:
    """Without it, `array += tensor` would bind the name to a Tensor and write nothing."""
    if ufunc in REFLECTED and method == "__call__" and not (options or type(inputs[0]) is Tensor):
        return getattr(self, REFLECTED[ufunc])(inputs[0])
    function, outs = ufunc_method(ufunc, method), inputs if method == "at" else options.get("out")
    target = outs[0] if isinstance(outs, tuple) else None
    if type(target) is not Tensor:
        return _in_numpy(function, inputs, options)
    if function not in TABLE:
        return NotImplemented
    try:
        target[...] = TABLE[function].built(inputs, {**options, "out": target})
    except NoTranslation:
        return NotImplemented
    return None if method == "at" else target


@method_of(Tensor, "__array_function__")
def _function(
    self: Tensor, function: Callable[..., object], _: object, args: tuple[object], options: Options
) -> object:
    """Without it, `np.sum(tensor)` would call the method, and give a Tensor."""
    call = TABLE.get(function)
    if call and call.build and call.effect is Effect.DESCRIBE and len(args) == 1:
        return call.built(args, options)
    return _in_numpy(getattr(function, "__wrapped__", function), args, options)


def _in_numpy(
    function: Callable[..., object], args: tuple[object, ...], options: Options
) -> object:
    structure, leaves = trees.flatten_call(args, options)
    given, named = trees.rebuild_call(structure, map(_for_numpy, leaves))
    return function(*given, **named)


def _for_numpy(value: object) -> object:
    if type(value) is not Tensor:
        return value
    array = value.numpy()
    if value.device != CPU:
        array.flags.writeable = False  # it is a copy, so a write would be lost
    return array
