"""Our calls as nodes of Paddle's autograd."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import paddle

from lanewise.interop.autograd import TrackedCall
from lanewise.interop.paddle import hooks

Tensors = Sequence[paddle.Tensor]
Bypass = dict[int, paddle.Tensor]  # gradients, by their inputs' places


def _version(x: object) -> int | None:
    return x.inplace_version if isinstance(x, paddle.Tensor) else None


class _PaddleBackward:
    """What one call's node holds, until Paddle drops it at the end of a `backward()`."""

    def __init__(self, record: TrackedCall[paddle.Tensor], wanted: Tensors) -> None:
        self._derivative, self._kept = record.derivative, record.kept
        self._versions = list(map(_version, record.kept))  # a PyLayer does not check these itself
        self._zeros = [partial(paddle.zeros, x.shape, x.dtype, device=x.place) for x in wanted]

    def __call__(self, gradients: Tensors) -> list[paddle.Tensor]:
        if self._versions != list(map(_version, self._kept)):
            raise RuntimeError(
                "a tensor that a lanewise gradient needs has been modified by an inplace operation"
            )
        found = self._derivative(self._kept, gradients)
        return [zeros() if g is None else g for g, zeros in zip(found, self._zeros, strict=True)]


# `paddle.grad` fails on a PyLayer that gives a gradient for an input that it has pruned, and does
# not say which those are. So each layer has one input: several meet in a sum of zeros, the *token*,
# and their gradients go round it in a dict.
class _Inlet(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, take_gradient: Callable[[], paddle.Tensor], _x: object) -> paddle.Tensor:
        ctx.take_gradient = take_gradient
        return _token()

    @staticmethod
    def backward(ctx: Any, _token: object) -> paddle.Tensor:
        return ctx.take_gradient()


class _PaddleNode(paddle.autograd.PyLayer):  # type: ignore[misc]
    @staticmethod
    def forward(
        ctx: Any, record: TrackedCall, backward: _PaddleBackward, bypass: Bypass, _x: object
    ) -> tuple[object, ...]:
        ctx.run, ctx.bypass = backward, bypass
        ctx.set_materialize_grads(False)
        return tuple(record.results)

    @staticmethod
    def backward(ctx: Any, *gradients: paddle.Tensor) -> paddle.Tensor:
        found = ctx.run(gradients)
        if len(found) == 1:
            return found[0]
        ctx.bypass.update(enumerate(found))
        return _token()


def _token() -> paddle.Tensor:
    return paddle.zeros([], "float32")


class _Guard:
    """Paddle crashes the process if it meets a PyLayer's node again after `backward()`. A hook
    holds this for as long as the node lives, and raises first."""

    def __init__(self, backward: _PaddleBackward, node: int) -> None:
        self._is_spent, self._node = False, node
        self._watch = weakref.ref(backward, partial(_Guard._spend, weakref.ref(self)))

    @staticmethod
    def _spend(guard: weakref.ref[_Guard], _backward: object) -> None:
        if self := guard():
            self._is_spent = True
            _SPENT[self._node] = self

    def refuse_if_spent(self, _gradient: object = None) -> None:
        if self._is_spent:
            raise RuntimeError(
                "Paddle cannot go twice through a lanewise call once backward() has run, even with "
                "retain_graph; sum the losses, or use paddle.grad for all passes but the last"
            )


_SPENT: weakref.WeakValueDictionary[int, _Guard] = weakref.WeakValueDictionary()  # by node


def _guarded_grad(
    run: Callable[..., object], outputs: paddle.Tensor | Tensors, *rest: object, **more: object
) -> object:
    """`paddle.grad` crashes as it copies the graph, before any hook has run."""
    listed = [outputs] if isinstance(outputs, paddle.Tensor) else outputs
    waiting, seen = [x.grad_fn for x in listed if _SPENT], set()
    while waiting:
        node = waiting.pop()
        if node is not None and (address := node.node_ptr()) not in seen:
            seen.add(address)
            if guard := _SPENT.get(address):
                guard.refuse_if_spent()
            waiting += node.next_functions
    return run(outputs, *rest, **more)


hooks.wrap_grad(_guarded_grad)


def attached(record: TrackedCall[paddle.Tensor], wanted: Tensors) -> Tensors:
    backward, bypass, joined = _PaddleBackward(record, wanted), Bypass(), wanted[0]
    if len(wanted) > 1:
        joined = paddle.add_n(
            [_Inlet.apply(partial(bypass.pop, place), x) for place, x in enumerate(wanted)]
        )
    results: Tensors = _PaddleNode.apply(record, backward, bypass, joined)
    guard = _Guard(backward, results[0].grad_fn.node_ptr())
    for result in results:
        result.register_hook(guard.refuse_if_spent)
    # A PyLayer ignores what hooks on its results return, so the caller gets views of them.
    with paddle.amp.auto_cast(enable=False):
        return [paddle.transpose(result, list(range(result.ndim))) for result in results]


# The nodes of the ops whose results may lie in their operand's memory.
_OF_VIEWS = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "View", "AsStrided"),
    *("Slice", "StridedSlice", "Unbind", "Diagonal", "TensorUnfold"),
)


def is_from_a_view(x: paddle.Tensor) -> bool:
    """Our own results are views too, but of a tensor that nobody else has."""
    node = x.grad_fn
    if node is None or not node.name().startswith(_OF_VIEWS):
        return False
    is_ours = any(
        each and each.name().endswith(_PaddleNode.__name__) for each in node.next_functions
    )
    return not is_ours
