"""One record for each op: how to draw a call, and what the call must give."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise.core.dtypes import NumpyDtype as Dtype
from lanewise.testing import function_oracles, oracles, order_oracles, samples, scenes, values
from lanewise.testing.exact import BOOL, FLOAT16, FLOAT64, Expected, cast, is_complex, is_float
from lanewise.testing.function_oracles import as_numpy, rounded
from lanewise.testing.oracles import Formula, along_axes, by_value, elementwise, exactly
from lanewise.testing.order_oracles import running
from lanewise.testing.samples import Sample, binary, compared, reduction, unary
from lanewise.testing.scenes import Scene
from lanewise.testing.values import Flavour


def _any_dtype(_: Dtype) -> bool:
    return True


def _number(dtype: Dtype) -> bool:
    return dtype != BOOL


def _real(dtype: Dtype) -> bool:
    return not is_complex(dtype)


def _real_float(dtype: Dtype) -> bool:
    return is_float(dtype) and _real(dtype)


def _whole(dtype: Dtype) -> bool:
    return not is_float(dtype)


def _integer(dtype: Dtype) -> bool:
    return dtype.kind in "iu"


class Record(NamedTuple):
    """The defaults are those of an elementwise op."""

    op: str
    sample: Sample
    oracle: Callable[..., Expected | tuple[Expected, ...]]
    takes: Callable[[Dtype], bool] = _any_dtype  # of the first operand
    scenes: Sequence[Scene] = scenes.MAPS
    flavours: Sequence[Flavour] = (values.wild, values.few)
    keeps_order: bool = True  # the result follows its operands' memory order
    #: It stands for its family, so it meets every scene. Others meet a few for each dtype.
    thorough: bool = False
    has_out: bool = True
    in_place: bool = False  # without `out`, it writes to its first operand
    updates: bool = False  # `out` may be its first operand, which a refusal must leave alone
    index_at: int = 1  # the operand that a plan may stand for
    integers_need_float64: bool = False  # though the result is not float64
    complex_needs_float64: bool = False
    needs_float64: bool = False  # whatever the dtype
    fixed_bits: bool = True  # the oracle knows every bit that a later step could depend on
    function: Callable[..., object] | None = None  # where it is not `lanewise.<op>` alone


_SUMMED = (values.large, values.mixed, values.gappy)
_RANKED = (values.few, values.wild, values.gappy)
_SPREAD = (values.wild, values.mixed)
_TRUTHS = (values.mostly_zero, values.mostly_one, values.mostly_zero, values.mostly_one)

_of_reals = partial(Record, takes=_real)
_ordered = partial(Record, keeps_order=False)
_reduction = partial(_ordered, scenes=scenes.REDUCTIONS, flavours=_SUMMED)
_ranking = partial(_reduction, sample=reduction, takes=_real, flavours=_RANKED)
_truth = partial(_reduction, sample=reduction, flavours=_TRUTHS)
_verdict = partial(_ordered, flavours=(values.mixed, values.few, values.gappy), has_out=False)
_indexing = partial(_ordered, scenes=scenes.INDEXING, flavours=_SUMMED)
_moving = partial(_ordered, scenes=[x._replace(out=None) for x in scenes.FLIPS])
_normalising = partial(
    _ordered, sample=samples.along_axes, takes=_real, scenes=scenes.ROWS, flavours=_SUMMED
)
_lines = partial(_ordered, scenes=scenes.LINES, flavours=_RANKED)
_scan = partial(
    _lines,
    sample=partial(samples.along_lines, "skipna"),
    keeps_order=True,
    scenes=[x for x in scenes.LINES if x.axis or x.layout == "dense"],
)
_quantile = partial(_ranking, sample=samples.shared_out, needs_float64=True)
_counted = partial(_lines, has_out=False)
_DENSE_LINES = [scene for scene in scenes.LINES if scene.layout == "dense"]
_to_any, _to_float = partial(reduction, dtypes=_any_dtype), partial(reduction, dtypes=is_float)
_spread = partial(reduction, dtypes=_real_float, ddof=True)
_product = partial(
    _ordered,
    scenes=[x for x in scenes.LINES if math.prod(x.shape) < scenes.LARGE],
    flavours=(values.large, values.mixed),
)
_either_way = partial(samples.along_lines, "descending")
_updating = partial(_indexing, updates=True)
_scatter = partial(_updating, "scatter", oracle=oracles.scatter, thorough=True)
_counting = partial(_indexing, oracle=oracles.bincount, takes=_integer, has_out=False, index_at=0)


_function = partial(Record, flavours=_SPREAD, fixed_bits=False, complex_needs_float64=True)


def _rounded(op: str, function: Formula, growth: Formula | None = None) -> Record:
    return _function(op, unary, rounded(function, growth))


def _joining(op: str, function: Formula, stacked: bool) -> Record:
    def call(*arrays: object, **options: object) -> object:
        return getattr(lw, op)(arrays, **options)

    sample = partial(samples.joined, stacked=stacked)
    return _moving(op, sample, partial(oracles.joined, function), function=call)


def _by_group(*reductions: str) -> Record:
    sample = partial(samples.grouped_by, reductions)
    return _indexing("segment_reduce", sample, oracles.segment_reduce)


RECORDS = (
    Record("add", binary, elementwise(np.add), thorough=True),
    Record("subtract", binary, elementwise(np.subtract), _number),
    Record("multiply", binary, elementwise(np.multiply)),
    Record("divide", binary, elementwise(np.divide, at_least=FLOAT64)),
    Record("negative", unary, elementwise(np.negative), _number),
    Record("abs", unary, elementwise(np.abs)),
    Record("sqrt", unary, elementwise(np.sqrt, at_least=FLOAT16)),
    _of_reals("minimum", binary, elementwise(oracles.minimum)),
    _of_reals("maximum", binary, elementwise(oracles.maximum)),
    _of_reals("clip", samples.bounded, elementwise(oracles.clip)),
    Record("where", samples.selection, oracles.where),
    Record("logical_and", binary, exactly(np.logical_and)),
    Record("logical_or", binary, exactly(np.logical_or)),
    Record("logical_xor", binary, exactly(np.logical_xor)),
    Record("logical_not", unary, exactly(np.logical_not)),
    Record("isnan", unary, by_value(np.isnan, np.logical_or)),
    Record("isinf", unary, by_value(np.isinf, np.logical_or)),
    Record("isfinite", unary, by_value(np.isfinite)),
    Record("cast", samples.conversion, exactly(cast), thorough=True),
    Record("equal", compared, by_value(np.equal)),
    Record("not_equal", compared, by_value(np.not_equal, np.logical_or)),
    _of_reals("less_than", compared, by_value(np.less), thorough=True),
    _of_reals("less_equal", compared, by_value(np.less_equal)),
    _of_reals("greater_than", compared, by_value(np.greater)),
    _of_reals("greater_equal", compared, by_value(np.greater_equal)),
    Record(
        "isclose",
        partial(samples.with_tolerances, binary),
        exactly(oracles.isclose),
        integers_need_float64=True,
    ),
    _verdict(
        "allclose",
        partial(samples.with_tolerances, samples.nearly_equal),
        exactly(lambda *pair, **tolerances: oracles.isclose(*pair, **tolerances).all()),
        integers_need_float64=True,
    ),
    _verdict("array_equal", samples.nearly_equal, exactly(oracles.array_equal)),
    Record("increment", samples.stepped, oracles.increment, scenes=scenes.SINGLES, in_place=True),
    Record("flip", samples.moved, exactly(np.flip), scenes=scenes.FLIPS, thorough=True),
    _ordered("copy", unary, exactly(np.copy)),
    _ordered(
        "transpose", samples.moved, exactly(np.transpose), scenes=scenes.TRANSPOSES, thorough=True
    ),
    _ordered("full", samples.filled, oracles.full, has_out=False),
    _reduction("sum", _to_any, along_axes(oracles.total), thorough=True),
    _reduction("sum_raw", samples.raw_sum, oracles.sum_raw),
    _reduction("nansum", _to_any, along_axes(oracles.total, skipna=True)),
    _reduction("mean", _to_float, along_axes(oracles.mean)),
    _reduction("nanmean", _to_float, along_axes(oracles.mean, skipna=True)),
    _reduction("var", _spread, along_axes(oracles.variance)),
    _reduction("std", _spread, along_axes(oracles.variance, root=True)),
    _reduction("nanvar", _spread, along_axes(oracles.variance, skipna=True)),
    _reduction("nanstd", _spread, along_axes(oracles.variance, skipna=True, root=True)),
    _reduction("prod", reduction, along_axes(oracles.product), flavours=(values.factors,)),
    _ranking("min", oracle=along_axes(oracles.extreme, largest=False)),
    _ranking("max", oracle=along_axes(oracles.extreme, largest=True)),
    _ranking("nanmin", oracle=along_axes(oracles.extreme, largest=False, skipna=True)),
    _ranking("nanmax", oracle=along_axes(oracles.extreme, largest=True, skipna=True)),
    _ranking("argmin", oracle=along_axes(oracles.place, largest=False)),
    _ranking("argmax", oracle=along_axes(oracles.place, largest=True)),
    _truth("any", oracle=along_axes(oracles.any_true)),
    _truth("all", oracle=along_axes(oracles.all_true)),
    _truth("count_nonzero", oracle=along_axes(oracles.nonzeros)),
    _indexing("gather", samples.gathered, oracles.gather, flavours=(values.wild,)),
    _scatter(partial(samples.scattered, overwrite=True), flavours=(values.wild,)),
    _scatter(partial(samples.scattered, overwrite=False)),
    _updating("index_add", samples.added, oracles.index_add),
    _indexing("segment_reduce", samples.grouped, oracles.segment_reduce, thorough=True),
    _counting("bincount", samples.counted),
    _counting(
        "plan_index",
        samples.planned,
        scenes=[scene for scene in scenes.INDEXING if scene.labels not in ("plan", "bad")],
        function=lambda index, weights, **plan: lw.bincount(lw.plan_index(index, **plan), weights),
    ),
    *(
        _rounded(name, getattr(np, name))
        for names in (
            ("exp", "expm1", "log", "log2", "log10", "sin", "cos", "tan"),
            ("asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
        )
        for name in names
    ),
    _rounded("exp2", np.exp2, growth=abs),
    _rounded("log1p", function_oracles.log1p),
    *(
        _function(name, binary, rounded(getattr(np, name)), _real)
        for name in ("logaddexp", "hypot", "atan2")
    ),
    _rounded("rsqrt", lambda x: 1 / np.sqrt(x)),
    _function("erf", unary, rounded(function_oracles.erf), _real),
    _function("erfc", unary, rounded(function_oracles.erfc), _real),
    _rounded("sigmoid", function_oracles.sigmoid, growth=function_oracles.sigmoid),
    _function("pow", samples.raised, function_oracles.power),
    *(Record(name, unary, as_numpy(getattr(np, name))) for name in ("square", "round")),
    *(_of_reals(name, unary, as_numpy(getattr(np, name))) for name in ("floor", "ceil", "trunc")),
    Record("reciprocal", unary, as_numpy(function_oracles.reciprocal)),
    Record("sign", unary, as_numpy(np.sign), _number),
    _of_reals("signbit", unary, exactly(np.signbit), fixed_bits=False),
    _of_reals("copysign", binary, as_numpy(np.copysign, floating=True), fixed_bits=False),
    _of_reals("nextafter", binary, function_oracles.nextafter),
    Record("nan_to_num", unary, function_oracles.nan_to_num),
    _of_reals("floor_divide", binary, as_numpy(np.floor_divide)),
    _of_reals("remainder", binary, as_numpy(np.remainder)),
    *(
        Record(name, binary, as_numpy(getattr(np, name), floats=False), _whole)
        for name in (f"bitwise_{x}" for x in ("and", "or", "xor", "left_shift", "right_shift"))
    ),
    Record("bitwise_invert", unary, exactly(np.invert), _whole),
    Record("stop_gradient", unary, exactly(np.copy)),
    _joining("concat", np.concatenate, stacked=False),
    _joining("stack", np.stack, stacked=True),
    _moving("roll", samples.rolled, exactly(np.roll)),
    _moving("diff", samples.differenced, oracles.diff),
    _moving("pad", samples.padded, exactly(np.pad)),
    _indexing(
        "take_along_axis",
        samples.taken_along,
        oracles.take_along_axis,
        scenes=[scene for scene in scenes.INDEXING if scene.labels != "plan"],
        flavours=(values.wild,),
    ),
    _ranking("nanargmin", oracle=along_axes(oracles.place, largest=False, skipna=True)),
    _ranking("nanargmax", oracle=along_axes(oracles.place, largest=True, skipna=True)),
    _reduction("logsumexp", reduction, along_axes(function_oracles.logsumexp), _real),
    _reduction(
        "average",
        samples.weighted,
        along_axes(function_oracles.average),
        function=lambda x, weights, **options: lw.average(x, weights=weights, **options),
    ),
    _normalising("softmax", oracle=function_oracles.softmax, thorough=True),
    _normalising("log_softmax", oracle=partial(function_oracles.softmax, logarithm=True)),
    _indexing("segment_softmax", samples.grouped_shares, function_oracles.segment_softmax, _real),
    _scan("cumsum", oracle=running(oracles.total), flavours=_SUMMED, thorough=True),
    _scan("cumprod", oracle=running(oracles.product), flavours=(values.factors,)),
    _scan("cummin", oracle=running(oracles.extreme, largest=False), takes=_real),
    _scan("cummax", oracle=running(oracles.extreme, largest=True), takes=_real),
    Record(
        "rolling",
        samples.windowed,
        order_oracles.rolling,
        scenes=scenes.WINDOWS,
        flavours=_SUMMED,
        thorough=True,
    ),
    _lines("sort", _either_way, order_oracles.sort, _real, thorough=True),
    _lines("argsort", _either_way, order_oracles.argsort, _real),
    _lines("topk", samples.topmost, order_oracles.topk, _real, has_out=False),
    _ranking("median", oracle=partial(order_oracles.quantile, q=0.5)),
    _ranking("nanmedian", oracle=partial(order_oracles.quantile, q=0.5, skipna=True)),
    _quantile("quantile", oracle=order_oracles.quantile),
    _quantile("nanquantile", oracle=partial(order_oracles.quantile, skipna=True)),
    _lines(
        "searchsorted", samples.searched, order_oracles.searchsorted, _real, scenes=_DENSE_LINES
    ),
    _counted(
        "histogram",
        samples.binned,
        order_oracles.histogram,
        _real,
        flavours=(values.few, values.gappy),
        function=lambda x, weights, **options: lw.histogram(x, weights=weights, **options),
    ),
    _counted("masked_select", samples.masked, order_oracles.masked_select),
    _counted("nonzero", unary, order_oracles.nonzero, flavours=(*_TRUTHS[:2], values.few)),
    _counted(
        "unique",
        unary,
        order_oracles.unique,
        _real,
        keeps_order=True,
        function=partial(lw.unique, return_inverse=True, return_counts=True),
    ),
    _by_group("var", "std"),
    _by_group("prod")._replace(flavours=(values.factors,)),
    _by_group("first", "last", "argmin", "argmax")._replace(flavours=_RANKED),
    _by_group("median")._replace(
        oracle=partial(oracles.segment_reduce, statistic=order_oracles.group_median),
        takes=_real,
        flavours=_RANKED,
        scenes=[x for x in scenes.INDEXING if x.groups < 2000],
    ),
    _by_group("logsumexp")._replace(
        oracle=partial(oracles.segment_reduce, statistic=function_oracles.group_logsumexp),
        takes=_real,
    ),
    *(Record(name, unary, exactly(getattr(np, name))) for name in ("real", "imag")),
    Record("conj", unary, exactly(lambda x: np.conj(x) if is_complex(x.dtype) else x)),
    _rounded("angle", np.angle),
    _product("matmul", samples.multiplied, function_oracles.matmul),
    _product("einsum", samples.contracted, function_oracles.einsum),
    _lines(
        "interp",
        samples.interpolated,
        function_oracles.interp,
        _real,
        scenes=_DENSE_LINES,
        flavours=(values.few, values.mixed),
    ),
)
