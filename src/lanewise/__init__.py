"""Tensor kernels that give the right answer, the same bits every time, at the speed of memory."""

from lanewise.core.errors import (
    DeviceError,
    Error,
    FallbackWarning,
    InvalidArgumentError,
    InvalidTypeError,
    KernelNotFoundError,
    OutOfMemoryError,
    OutOfRangeError,
)
from lanewise.ops.comparison import (
    allclose,
    array_equal,
    equal,
    greater_equal,
    greater_than,
    isclose,
    less_equal,
    less_than,
    not_equal,
)
from lanewise.ops.creation import asarray, full
from lanewise.ops.elementwise import absolute as abs
from lanewise.ops.elementwise import (
    add,
    cast,
    clip,
    divide,
    increment,
    isfinite,
    isinf,
    isnan,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    sqrt,
    subtract,
    where,
)
from lanewise.ops.grouping import bincount, segment_reduce
from lanewise.ops.index_plan import plan_index
from lanewise.ops.indexing import gather, index_add, scatter
from lanewise.ops.movement import copy, flip, transpose
from lanewise.ops.statistics import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    max,
    mean,
    min,
    nanmax,
    nanmean,
    nanmin,
    nanstd,
    nansum,
    nanvar,
    prod,
    std,
    sum,
    sum_raw,
    var,
)
from lanewise.runtime.compilers import make_opaque as _make_opaque
from lanewise.runtime.contexts import devices, empty_cache, synchronize
from lanewise.runtime.custom import fallback
from lanewise.runtime.exchange import from_dlpack
from lanewise.runtime.explain import explain
from lanewise.runtime.fuse import fuse
from lanewise.runtime.registry import kernels, register_kernel
from lanewise.runtime.tensor import Tensor
from lanewise.targets.cpu.thread_count import get_num_threads, set_num_threads

__version__ = "0.1.0"

less = less_than
greater = greater_than

__all__ = [
    "DeviceError",
    "Error",
    "FallbackWarning",
    "InvalidArgumentError",
    "InvalidTypeError",
    "KernelNotFoundError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Tensor",
    "abs",
    "add",
    "all",
    "allclose",
    "any",
    "argmax",
    "argmin",
    "array_equal",
    "asarray",
    "bincount",
    "cast",
    "clip",
    "copy",
    "count_nonzero",
    "devices",
    "divide",
    "empty_cache",
    "equal",
    "explain",
    "fallback",
    "flip",
    "from_dlpack",
    "full",
    "fuse",
    "gather",
    "get_num_threads",
    "greater",
    "greater_equal",
    "greater_than",
    "increment",
    "index_add",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "kernels",
    "less",
    "less_equal",
    "less_than",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanstd",
    "nansum",
    "nanvar",
    "negative",
    "not_equal",
    "plan_index",
    "prod",
    "register_kernel",
    "scatter",
    "segment_reduce",
    "set_num_threads",
    "sqrt",
    "std",
    "subtract",
    "sum",
    "sum_raw",
    "synchronize",
    "transpose",
    "var",
    "where",
]

_make_opaque(globals()[name] for name in __all__)
