"""The back end of `torch.compile(model, backend="lanewise")`.

AOTAutograd gives graphs of ATen ops, forward and backward. `aten` says which of those we can run,
`partition` gathers them into regions, and PyTorch runs the rest between the regions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop

from lanewise.interop.torch.compiler.decompositions import DECOMPOSITIONS
from lanewise.interop.torch.compiler.partition import with_regions
from lanewise.interop.torch.compiler.recomputation import forward_and_backward


def backend(module: fx.GraphModule, examples: Sequence[object], **settings: object) -> object:
    """PyTorch finds this by its entry point, and warns of any settings, which are Inductor's."""
    return aot_autograd(
        fw_compiler=_compiled,
        decompositions=DECOMPOSITIONS,
        partition_fn=forward_and_backward,
        keep_inference_input_mutations=True,
    )(module, examples, **settings)


def _compiled(module: fx.GraphModule, examples: Sequence[object]) -> Callable[..., object]:
    run: Callable[..., object] = boxed_nop(fx.GraphModule(module, with_regions(module)), examples)
    return run
