"""The few ops that are split before the graph is, so that their parts may go separate ways."""

from __future__ import annotations

import torch
from torch._decomp import get_decompositions
from torch._prims_common import is_contiguous_or_false
from torch.fx.experimental.symbolic_shapes import guard_or_false

aten = torch.ops.aten


def _log_softmax(x: torch.Tensor, dim: int, half_to_float: bool) -> torch.Tensor:
    """The backward pass then keeps two numbers for each row, and the result is never stored."""
    if not (x.is_floating_point() and x.ndim and guard_or_false(x.shape[dim] > 0)):
        return NotImplemented
    wide = x.contiguous().to(torch.promote_types(x.dtype, torch.float32))
    shifted = wide - wide.amax(dim, keepdim=True)
    logs = shifted - shifted.exp().sum(dim, keepdim=True).log()
    return logs if half_to_float else logs.to(x.dtype)


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    """PyTorch draws the same mask as eagerly, and we apply it. Other layouts would draw in
    another order, and on CUDA its op is one kernel."""
    is_plain = x.is_cpu and x.is_floating_point() and is_contiguous_or_false(x)
    if not (is_plain and train and 0 < p < 1):
        return NotImplemented  # type: ignore[no-any-return]
    mask = aten.bernoulli.p(torch.empty_like(x, dtype=torch.bool), 1 - p)
    return x * mask * (1 / (1 - p)), mask


DECOMPOSITIONS = {
    aten._log_softmax.default: _log_softmax,
    aten.native_dropout.default: _dropout,
    # These would keep a tensor alive, only to learn its dtype.
    **get_decompositions([aten.new_zeros, aten.new_ones, aten.new_full]),
}
