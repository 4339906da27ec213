"""Our calls as one JAX primitive. XLA calls back with its own buffers, which the kernels use."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
from jax.experimental.buffer_callback import Buffer, ExecutionContext, buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from lanewise.arrays import tensor
from lanewise.core.dtypes import NumpyDtype, as_dtype
from lanewise.core.errors import InvalidTypeError
from lanewise.core.shapes import Shape
from lanewise.graph.graph import as_tuple
from lanewise.interop.jax.narrowing import dtype_in_jax, narrowed
from lanewise.interop.portable import Staged, derived, loaded
from lanewise.ops.creation import asarray
from lanewise.runtime import registry
from lanewise.targets.contexts import streams_of

Arrays = Sequence[jax.Array]
Tangents = Sequence[jax.Array | ad.Zero]
Forms = tuple[tuple[Shape, NumpyDtype], ...]


class _PrimitiveCall(NamedTuple):
    text: str
    numbers: str  # as JSON, in which 0.0 is not -0.0
    results: Forms
    #: For a tangent: the call that it is of, which outputs it gives, and for which arrays.
    tangent_of: tuple[_PrimitiveCall, tuple[int, ...], tuple[int, ...]] | None = None

    def __repr__(self) -> str:
        return loaded(self.text).name

    def derivative(
        self, kind: str, arrays: Arrays, wanted: tuple[int, ...], outputs: tuple[int, ...]
    ) -> _PrimitiveCall:
        types = list(map(jax.typeof, arrays))
        ranks = tuple((as_dtype(x.dtype), x.ndim) for x in types)
        text = derived(self.text, kind, ranks, wanted, outputs)
        if kind == "transpose":
            forms = tuple((types[at].shape, types[at].dtype) for at in wanted)
            return _PrimitiveCall(text, self.numbers, forms)
        forms = tuple(self.results[at] for at in outputs)
        return _PrimitiveCall(text, self.numbers, forms, (self, wanted, outputs))


_PRIMITIVE = Primitive("lanewise")
_PRIMITIVE.multiple_results = True


def called(call: Staged[jax.Array]) -> object:
    if any(jax.typeof(x).manual_axis_type.varying for x in call.arrays):
        raise InvalidTypeError(
            "an argument varies over a mesh, which our gradients would ignore; give shard_map "
            "check_vma=False"
        )
    forms = tuple((each.shape, dtype_in_jax(each.element).numpy) for each in call.results)
    own = _PrimitiveCall(call.text, json.dumps([*call.ints, *call.floats]), forms)
    return call.answer(_PRIMITIVE.bind(*call.arrays, call=own))


def _run(
    call: _PrimitiveCall,
    numbers: list[float],
    context: ExecutionContext,
    outs: Sequence[Buffer],
    *buffers: Buffer,
) -> None:
    targets = [tensor.view((x := asarray(each))._spec, x.memory) for each in outs]
    arrays, function, device = list(map(asarray, buffers)), loaded(call.text), targets[0].device
    streams = streams_of(device) if device.backend == "cuda" else None
    if streams:
        streams.order_streams(context.stream, streams.stream_handle)
    dtypes = [each._spec.dtype for each in targets]
    if dtypes == [dtype for dtype, _ in function.results] and not registry.has_users_kernels():
        function.into(targets, numbers, arrays)
    else:
        results = as_tuple(function(numbers, arrays))
        for result, dtype, target in zip(results, dtypes, targets, strict=True):
            narrowed(result, dtype, target)
    if streams:
        streams.order_streams(streams.stream_handle, context.stream)


def _through_xla(*arrays: jax.Array, call: _PrimitiveCall) -> Arrays:
    callback = partial(_run, call, json.loads(call.numbers))
    with jax.named_scope(repr(call)):
        forms = [jax.ShapeDtypeStruct(*each) for each in call.results]
        return list(buffer_callback(callback, forms)(*arrays))


def _at_once(*arrays: jax.Array, call: _PrimitiveCall) -> Arrays:
    """Outside `jit`, with no XLA program to compile."""
    given = [jax.numpy.asarray(x) for x in arrays]
    return list(as_tuple(loaded(call.text)(json.loads(call.numbers), given)))


def _with_tangents(
    arrays: Arrays, tangents: Tangents, *, call: _PrimitiveCall
) -> tuple[Arrays, Tangents]:
    results = _PRIMITIVE.bind(*arrays, call=call)
    wanted = tuple(at for at, each in enumerate(tangents) if type(each) is not ad.Zero)
    outputs = tuple(loaded(call.text).float_outputs)
    found = {}
    if wanted and outputs:
        tangent = call.derivative("tangent", arrays, wanted, outputs)
        given = *arrays, *(tangents[at] for at in wanted)
        found = dict(zip(outputs, _PRIMITIVE.bind(*given, call=tangent), strict=True))
    zeros = (ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results)
    return results, [found.get(at, zero) for at, zero in enumerate(zeros)]


def _transposed(seeds: Tangents, *args: Any, call: _PrimitiveCall) -> Sequence[object]:
    primal, wanted, outputs = call.tangent_of or (call, (), ())
    arrays = args[: len(args) - len(wanted)]
    if not wanted or any(map(ad.is_undefined_primal, arrays)):
        raise NotImplementedError(f"lanewise cannot transpose {call!r}; use jax.vjp")
    given = {at: g for at, g in zip(outputs, seeds, strict=True) if type(g) is not ad.Zero}
    if not given:
        return [None] * len(args)
    backward = primal.derivative("transpose", arrays, wanted, tuple(given))
    gradients = _PRIMITIVE.bind(*arrays, *given.values(), call=backward)
    found = zip(gradients, args[len(arrays) :], strict=True)
    return [*[None] * len(arrays), *(g if ad.is_undefined_primal(t) else None for g, t in found)]


def _one_by_one(
    arrays: Arrays, dims: Sequence[int | None], *, call: _PrimitiveCall
) -> tuple[Arrays, list[int]]:
    """Each example gets the bits that it would get alone."""
    batches = {
        at: jax.numpy.moveaxis(arrays[at], dim, 0) for at, dim in enumerate(dims) if dim is not None
    }

    def example(own: dict[int, jax.Array]) -> Arrays:
        given = [own.get(at, x) for at, x in enumerate(arrays)]
        return list(_PRIMITIVE.bind(*given, call=call))

    return jax.lax.map(example, batches), [0] * len(call.results)


_PRIMITIVE.def_impl(_at_once)
_PRIMITIVE.def_abstract_eval(lambda *_, call: [jax.core.ShapedArray(*x) for x in call.results])
mlir.register_lowering(_PRIMITIVE, mlir.lower_fun(_through_xla, multiple_results=True))
ad.primitive_jvps[_PRIMITIVE] = _with_tangents
ad.primitive_transposes[_PRIMITIVE] = _transposed
batching.primitive_batchers[_PRIMITIVE] = _one_by_one
