"""The table of ATen's ops: each one as our ops, with PyTorch's meaning."""

from lanewise.interop.torch.compiler.aten import (  # noqa: F401 - they fill the table
    activations,
    indexing,
    losses,
    movement,
    normalisation,
    pointwise,
    reductions,
)
from lanewise.interop.torch.compiler.aten.table import AtenRecording, Kind, Record, record_for

__all__ = ["AtenRecording", "Kind", "Record", "record_for"]
