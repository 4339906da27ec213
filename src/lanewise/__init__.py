"""Tensor kernels that give the right answer, the same bits every time, at the speed of memory."""

from lanewise import array_api as _array_api  # noqa: F401 - it gives Tensors their namespace
from lanewise import moved as _moved  # noqa: F401 - stored pickles need it
from lanewise.acceleration import accelerate
from lanewise.arrays import libraries as _libraries
from lanewise.arrays.exchange import from_dlpack
from lanewise.arrays.tensor import Tensor
from lanewise.core.errors import (
    DeviceError,
    Error,
    FallbackWarning,
    InvalidArgumentError,
    InvalidTypeError,
    KernelNotFoundError,
    MixedArraysError,
    OutOfMemoryError,
    OutOfRangeError,
    TracingError,
)
from lanewise.explaining import explain
from lanewise.fusion import fuse
from lanewise.ops.averages import average
from lanewise.ops.binning import histogram, searchsorted
from lanewise.ops.compaction import masked_select, nonzero, unique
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
from lanewise.ops.complex_parts import angle, conj, imag, real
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
from lanewise.ops.exact import (
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    copysign,
    floor,
    floor_divide,
    nan_to_num,
    nextafter,
    reciprocal,
    remainder,
    round,
    sign,
    signbit,
    square,
    trunc,
)
from lanewise.ops.gathering import gather, take_along_axis
from lanewise.ops.grouping import bincount, segment_reduce
from lanewise.ops.index_plan import plan_index
from lanewise.ops.indexing import index_add, scatter
from lanewise.ops.interpolation import interp
from lanewise.ops.joining import concat, diff, pad, roll, stack
from lanewise.ops.movement import copy, flip, stop_gradient, transpose
from lanewise.ops.normalisation import log_softmax, logsumexp, segment_softmax, softmax
from lanewise.ops.ordering import argsort, sort, topk
from lanewise.ops.products import einsum, matmul
from lanewise.ops.quantiles import median, nanmedian, nanquantile, quantile
from lanewise.ops.scans import cummax, cummin, cumprod, cumsum
from lanewise.ops.statistics import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    max,
    mean,
    min,
    nanargmax,
    nanargmin,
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
from lanewise.ops.streams import RunningStats
from lanewise.ops.transcendental import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    erf,
    erfc,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    pow,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    tan,
    tanh,
)
from lanewise.ops.windows import rolling
from lanewise.runtime.custom import fallback
from lanewise.runtime.registry import kernels, register_kernel
from lanewise.system.thread_count import get_num_threads, set_num_threads
from lanewise.targets.contexts import devices, empty_cache, synchronize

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
    "MixedArraysError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "RunningStats",
    "Tensor",
    "TracingError",
    "abs",
    "accelerate",
    "acos",
    "acosh",
    "add",
    "all",
    "allclose",
    "angle",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "array_equal",
    "asarray",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "average",
    "bincount",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "cast",
    "ceil",
    "clip",
    "concat",
    "conj",
    "copy",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "devices",
    "diff",
    "divide",
    "einsum",
    "empty_cache",
    "equal",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "explain",
    "expm1",
    "fallback",
    "flip",
    "floor",
    "floor_divide",
    "from_dlpack",
    "full",
    "fuse",
    "gather",
    "get_num_threads",
    "greater",
    "greater_equal",
    "greater_than",
    "histogram",
    "hypot",
    "imag",
    "increment",
    "index_add",
    "interp",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "kernels",
    "less",
    "less_equal",
    "less_than",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "masked_select",
    "matmul",
    "max",
    "maximum",
    "mean",
    "median",
    "min",
    "minimum",
    "multiply",
    "nan_to_num",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
    "negative",
    "nextafter",
    "nonzero",
    "not_equal",
    "pad",
    "plan_index",
    "pow",
    "prod",
    "quantile",
    "real",
    "reciprocal",
    "register_kernel",
    "remainder",
    "roll",
    "rolling",
    "round",
    "rsqrt",
    "scatter",
    "searchsorted",
    "segment_reduce",
    "segment_softmax",
    "set_num_threads",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "softmax",
    "sort",
    "sqrt",
    "square",
    "stack",
    "std",
    "stop_gradient",
    "subtract",
    "sum",
    "sum_raw",
    "synchronize",
    "take_along_axis",
    "tan",
    "tanh",
    "topk",
    "transpose",
    "trunc",
    "unique",
    "var",
    "where",
]


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext lanewise`."""
    from lanewise.acceleration import notebooks

    notebooks.load_ipython_extension(shell)


def unload_ipython_extension(shell: object) -> None:
    from lanewise.acceleration import notebooks

    notebooks.unload_ipython_extension(shell)


_libraries.watch_for_dynamo()
