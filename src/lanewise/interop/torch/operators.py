"""Our calls as PyTorch operators, `torch.ops.lanewise.*`, for its compilers and transforms.

Each op has its own, and fused functions share `fused`. All take a call as `interop.portable` has
it, with the results' extents, and lay the results out as an eager call would.

A call that waits for its device cannot be captured in a CUDA graph, and only its operator's tag can
say so. The ops that take an index have that tag, and so has `fused`, which also serves any other
op's call that waits. A fused function that never waits goes to `fused_capturable`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from lanewise.core.device import CPU
from lanewise.core.dtypes import DType, as_dtype
from lanewise.core.errors import Error, InvalidArgumentError, KernelNotFoundError
from lanewise.core.locks import SETUP_LOCK, run_with
from lanewise.core.shapes import Shape
from lanewise.core.spec import ArraySpec
from lanewise.graph.graph import as_tuple
from lanewise.graph.op import OPS
from lanewise.interop.portable import Staged, derived, loaded, shapes_in
from lanewise.interop.torch.state import (
    IS_IN_OPERATOR,
    IS_NAMED,
    example_of,
    is_traced,
    is_transformed,
    known_dual_level,
)

_SCHEMA = "(Tensor[] arrays, SymInt[] ints, float[] floats, SymInt[] extents, str call) -> Tensor[]"
_FUSED, _CAPTURABLE = "fused", "fused_capturable"
_LIBRARY = torch.library.Library("lanewise", "FRAGMENT")
_HAS_TANGENT_RULE = ContextVar("lanewise_has_tangent_rule", default=False)

Tensors = Sequence[torch.Tensor]
Overload = Callable[..., Tensors]
Gradients = list[torch.Tensor | None]


def _name_for(own_name: str) -> str:
    return own_name if own_name in OPS and not OPS[own_name].private else _FUSED


def _may_wait(name: str) -> bool:
    return name == _FUSED or (name in OPS and any(each.is_index for each in OPS[name].parameters))


def _examples(arrays: Tensors) -> list[ArraySpec]:
    return [
        ArraySpec.dense(tuple(map(example_of, x.shape)), as_dtype(x.dtype), CPU) for x in arrays
    ]


def register_all() -> None:
    """A saved program names its operators before it has called any."""
    for name in [*map(_name_for, list(OPS)), _CAPTURABLE]:
        SETUP_LOCK.run(_registered, name)


@cache
def _registered(name: str) -> Overload:
    tags = [torch.Tag.pt2_compliant_tag]
    if _may_wait(name) and hasattr(torch.Tag, "cudagraph_unsafe"):  # older releases lack it
        tags.append(torch.Tag.cudagraph_unsafe)
    _LIBRARY.define(name + _SCHEMA, tags=tags)
    _LIBRARY.impl(name, partial(_run, name), "CompositeExplicitAutograd")
    own: Overload = getattr(torch.ops.lanewise, name).default
    torch.library.register_fake(own, _promised, lib=_LIBRARY)
    torch.library.register_autograd(own, _gradients, setup_context=_keep, lib=_LIBRARY)
    torch.library.register_vmap(own, partial(_one_by_one, own), lib=_LIBRARY)
    return own


def _run(
    name: str, arrays: Tensors, ints: list[int], floats: list[float], extents: Shape, text: str
) -> Tensors:
    call = loaded(text)
    if known_dual_level() >= 0 and not _HAS_TANGENT_RULE.get():
        raise KernelNotFoundError(
            f"{call.name}: a compiled or exported program would lose the forward mode's tangent"
        )
    is_named = call.name == name  # the profiler has the operator's name
    answer = run_with(
        IS_IN_OPERATOR, True, run_with, IS_NAMED, is_named, call, [*ints, *floats], arrays
    )
    results = as_tuple(answer)
    given = [(tuple(each.shape), as_dtype(each.dtype)) for each in results]
    shapes = zip(shapes_in(extents, call.results), call.results, strict=True)
    if given != (promised := [(shape, dtype) for shape, (dtype, _) in shapes]):
        raise InvalidArgumentError(
            f"{call.name}: the compiled program expects {promised}, but these arguments give "
            f"{given}; compile it for them"
        )
    return [
        x if x.permute(order).is_contiguous() else _empty(x, x.shape, dtype, order).copy_(x)
        for x, (dtype, order) in zip(results, call.results, strict=True)
    ]


def _empty(beside: torch.Tensor, shape: Shape, dtype: DType, order: Shape) -> torch.Tensor:
    own = getattr(torch, dtype.name)
    return torch.empty_permuted(shape, order, dtype=own, device=beside.device)


def _promised(
    arrays: Tensors, _ints: object, _floats: object, extents: Shape, text: str
) -> Tensors:
    results = loaded(text).results
    pairs = zip(shapes_in(extents, results), results, strict=True)
    return [_empty(arrays[0], shape, *each) for shape, each in pairs]


def _one_by_one(
    operator: Overload, info: Any, dims: Any, arrays: Tensors, *rest: Any
) -> tuple[Tensors, list[int]]:
    """Each example gets the bits that it would get alone."""
    count = info.batch_size
    columns = [
        [x] * count if dim is None else x.unbind(dim)
        for x, dim in zip(arrays, dims[0], strict=True)
    ]
    examples = [operator(list(given), *rest) for given in zip(*columns, strict=True)]
    results = [torch.stack(each) for each in zip(*examples, strict=True)]
    if not count:
        results = [x.new_empty((0, *x.shape)) for x in _promised(arrays, *rest)]
    return results, [0] * len(results)


@dataclass  # and no tuple, which `torch.func` would take apart
class _OperatorCall:
    ints: Sequence[int]
    floats: Sequence[float]
    extents: Sequence[int]
    text: str
    absent: Sequence[int] = ()  # the arrays whose values its backward pass is not given

    def apply(self, arrays: Tensors) -> Tensors:
        if known_dual_level() < 0 and not any(map(is_transformed, arrays)):
            return self.operate(arrays)
        results: Tensors = run_with(_HAS_TANGENT_RULE, True, _Transformed.apply, self, *arrays)
        return results

    def operate(self, arrays: Tensors) -> Tensors:
        given = list(arrays), self.ints, self.floats, self.extents, self.text
        return tuple(SETUP_LOCK.run(_registered, self._operator_name(arrays))(*given))

    def _operator_name(self, arrays: Tensors) -> str:
        own = _name_for(loaded(self.text).own_name)
        if not any(map(is_traced, arrays)):  # so no compiler will read the tag
            return own
        if own == _FUSED:
            return own if self._waits(arrays) else _CAPTURABLE
        return own if _may_wait(own) or not self._waits(arrays) else _FUSED

    def _waits(self, arrays: Tensors) -> bool:
        numbers = [*map(example_of, self.ints), *self.floats]
        try:
            return loaded(self.text).waits(numbers, _examples(arrays))
        except Error:  # the examples of sizes that depend on values need not agree
            return True

    def derivative(
        self, kind: str, arrays: Tensors, wanted: list[int], outputs: list[int], seeds: Tensors
    ) -> Tensors:
        ranks = tuple((as_dtype(x.dtype), x.ndim) for x in arrays)
        text = derived(self.text, kind, ranks, tuple(wanted), tuple(outputs), tuple(self.absent))
        if kind == "backward":
            shapes = [arrays[at].shape for at in wanted]
        else:
            shapes = [shapes_in(self.extents, loaded(self.text).results)[at] for at in outputs]
        extents = [extent for shape in shapes for extent in shape]
        return _OperatorCall(self.ints, self.floats, extents, text).apply([*arrays, *seeds])

    def gradients(
        self, arrays: Tensors, wanted: list[int], outputs: list[int], seeds: Tensors
    ) -> Gradients:
        outputs = [at for at in outputs if seeds[at] is not None]
        given = [seeds[at] for at in outputs]
        found = self.derivative("backward", arrays, wanted, outputs, given) if given else ()
        return _placed(found, wanted, len(arrays))


def _placed(values: Tensors, places: Sequence[int], count: int) -> Gradients:
    return list(map(dict(zip(places, values, strict=False)).get, range(count)))


def _keep(ctx: Any, inputs: Sequence[Any], output: Tensors) -> None:
    """As an eager call does, it keeps only the inputs that the backward pass reads."""
    arrays, ints, floats, extents, text = inputs
    specs = _examples(arrays)
    wanted = tuple(at for at, x in enumerate(arrays) if x.requires_grad)
    ctx.found = found = loaded(text).dependence([*map(example_of, ints), *floats], specs, wanted)
    absent = [at for at in range(len(arrays)) if at not in found.read]
    ctx.call = _OperatorCall(ints, floats, extents, text, absent)
    ctx.shapes = [x.shape for x in arrays]
    ctx.mark_non_differentiable(*(x for at, x in enumerate(output) if at not in found.outputs))
    ctx.save_for_backward(*(x.new_empty(()) if at in absent else x for at, x in enumerate(arrays)))


def _gradients(ctx: Any, seeds: Tensors) -> tuple[object, ...]:
    pairs = enumerate(zip(ctx.saved_tensors, ctx.shapes, strict=True))
    arrays = [x.expand(shape) if at in ctx.call.absent else x for at, (x, shape) in pairs]
    # An empty list counts as one of tensors.
    none: list[object] = [[] if each == [] else None for each in ctx.needs_input_grad[1:]]
    return ctx.call.gradients(arrays, ctx.found.inputs, ctx.found.outputs, seeds), *none


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    """An operator's own registration serves neither `torch.func.grad` nor the forward mode."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: _OperatorCall, *arrays: torch.Tensor) -> tuple[object, ...]:
        return tuple(call.operate(arrays))

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[object], output: Tensors) -> None:
        ctx.call, *arrays = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*arrays)
        ctx.save_for_forward(*arrays)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> tuple[object, ...]:
        call, wanted = ctx.call, [at for at, each in enumerate(ctx.needs_input_grad[1:]) if each]
        outputs = loaded(call.text).float_outputs
        return None, *call.gradients(ctx.saved_tensors, wanted, outputs, seeds)

    @staticmethod
    def jvp(ctx: Any, _call: None, *tangents: Any) -> tuple[object, ...]:
        call, wanted = ctx.call, [at for at, each in enumerate(tangents) if each is not None]
        outputs, seeds = loaded(call.text).float_outputs, [tangents[at] for at in wanted]
        found = outputs and call.derivative("tangent", ctx.saved_tensors, wanted, outputs, seeds)
        return tuple(_placed(found, outputs, len(loaded(call.text).results)))


def called(call: Staged[torch.Tensor]) -> object:
    extents = [extent for each in call.results for extent in each.shape]
    return call.answer(_OperatorCall(call.ints, call.floats, extents, call.text).apply(call.arrays))
