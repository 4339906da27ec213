"""PyTorch's own samples of its operators, through the back end and eagerly."""

import math
import random
import warnings

import pytest
from compiling import TABLE, compiled, our_ops, tensors_in, torch, with_gradients

with warnings.catch_warnings(action="ignore"):
    op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db
    core = pytest.importorskip("torch.testing._internal.opinfo.core")


pytestmark = pytest.mark.frameworks

#: These have the name of the op that they must run.
SAME_NAME = """
    abs acos acosh add addcdiv addcmul all amax amin any arange argmax argmin asin asinh atan atan2
    atanh bitwise_and bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor cat
    ceil clamp clamp_max clamp_min clone constant_pad_nd copysign cos cosh count_nonzero cumprod
    cumsum eq erf erfc exp exp2 expand expm1 fill flip floor floor_divide fmax fmin fmod frac full
    full_like gather ge gt hypot index_add index_copy index_fill index_put index_select isinf isnan
    le lerp log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor logsumexp
    lt masked_fill maximum mean minimum mul nan_to_num nansum native_dropout_backward ne neg ones
    ones_like permute pow prod reciprocal remainder repeat roll rsqrt rsub scalar_tensor scatter
    scatter_add select_scatter sgn sign signbit sin sinh slice_scatter sort
    split_with_sizes sqrt squeeze stack sub sum t tan topk transpose tril triu trunc unbind
    unsqueeze xlogy zeros zeros_like _softmax_backward_data
"""
#: The name of the samples, and then the ops that they must run.
OTHERS = """
    round round.default
    view view.default
    select select select_backward
    slice slice slice_backward
    sigmoid sigmoid sigmoid_backward
    tanh tanh tanh_backward
    split split.Tensor
    where where.self
    to _to_copy
    long _to_copy
    zero_ zero
    __getitem__ index
    div.no_rounding_mode div
    div.trunc_rounding div
    div.floor_rounding div
    max.reduction_with_dim max.dim
    min.reduction_with_dim min.dim
    max.reduction_no_dim max.default
    min.reduction_no_dim min.default
    var var.correction
    std std.correction
    var_mean var_mean.correction
    std_mean std_mean.correction
    linalg.vector_norm linalg_vector_norm
    index_reduce.mean index_reduce
    index_reduce.prod index_reduce
    index_reduce.amin index_reduce
    index_reduce.amax index_reduce
    scatter_reduce.sum scatter_reduce
    scatter_reduce.prod scatter_reduce
    scatter_reduce.mean scatter_reduce
    scatter_reduce.amin scatter_reduce
    scatter_reduce.amax scatter_reduce
    softmax _softmax
    log_softmax _log_softmax_backward_data
    torch.ops.aten._safe_softmax.default _safe_softmax
    native_layer_norm native_layer_norm native_layer_norm_backward
    .group_norm native_group_norm native_group_norm_backward
    .batch_norm _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    .instance_norm _native_batch_norm_legit.no_stats native_batch_norm_backward
    .rms_norm rsqrt
    .relu relu threshold_backward
    .threshold threshold
    .leaky_relu leaky_relu leaky_relu_backward
    .prelu _prelu_kernel _prelu_kernel_backward
    .hardtanh hardtanh hardtanh_backward
    .hardsigmoid hardsigmoid hardsigmoid_backward
    .hardswish hardswish hardswish_backward
    .silu silu silu_backward
    .mish mish mish_backward
    .gelu gelu gelu_backward
    .elu elu elu_backward
    .selu elu
    .softplus softplus softplus_backward
    .logsigmoid log_sigmoid_forward log_sigmoid_backward
    .embedding embedding embedding_dense_backward
    .embedding_bag _embedding_bag_backward
    .mse_loss mse_loss mse_loss_backward
    .huber_loss huber_loss huber_loss_backward
    .smooth_l1_loss smooth_l1_loss smooth_l1_loss_backward
    .binary_cross_entropy binary_cross_entropy binary_cross_entropy_backward
    .binary_cross_entropy_with_logits binary_cross_entropy_with_logits
    .nll_loss nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward
    .cross_entropy _log_softmax_backward_data
    .kl_div xlogy
"""
WANTED = {name: {name} for name in SAME_NAME.split()}
for _row in OTHERS.strip().splitlines():
    _name, *_ops = _row.split()
    WANTED[f"nn.functional{_name}" if _name.startswith(".") else _name] = set(_ops)
INFOS = {info.full_name: info for info in op_db}
#: Only some of their samples reach one of the ops.
OF_MANY_KINDS = {
    f"nn.functional.{x}" for x in ("batch_norm", "instance_norm", "nll_loss", "embedding_bag")
}
#: PyTorch cannot compile some of their samples, and would give up on the others too.
PARTLY_COMPILED = {"index_fill", "index_put", "__getitem__"}
OF_MANY_KINDS |= {"arange", "index_put", "__getitem__"}
DTYPES = torch.float32, torch.int32, torch.bfloat16, torch.float16, torch.float64
DTYPES += torch.bool, torch.uint8, torch.int64

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, -3.0, math.inf, -math.inf, math.nan]
FLOATS += [-1e-5, 2.5, 6.0, -200.0, 1e4]
WHOLE = [0, 1, -1, 2, 3, -7, 8, 31, 32, 64, 127, -128, 2**31 - 1, -(2**31) + 1, 2**63 - 1]


def samples_of(info, dtype):
    tracks = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        samples = info.sample_inputs("cpu", dtype, requires_grad=tracks, set_seed=False)
        calls = [((x.input, *x.args), x.kwargs) for x in samples]
    # Those write to their table, or give gradients that no compiled graph can.
    return [x for x in calls if not (x[1].get("max_norm") or x[1].get("sparse"))]


def copied(calls):
    def copy(x):
        if not isinstance(x, torch.Tensor):
            return x
        own = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype) if all(x.stride()) else None
        return x if own is None else own.copy_(x.detach()).requires_grad_(x.requires_grad)

    return torch.utils._pytree.tree_map(copy, calls)


def assert_agree(operator, calls, scale=1):
    """Gives the ops that our kernels ran."""

    def all_of(calls):
        results = tensors_in([operator(*args, **options) for args, options in calls])
        return [x.clone() for x in results]  # so that something reads a view

    theirs, ours = copied(calls), copied(calls)
    results, gradients = with_gradients(lambda: all_of(theirs), tensors_in(theirs))
    with our_ops() as ran:
        given = with_gradients(lambda: compiled(all_of, dynamic=False)(ours), tensors_in(ours))
    assert [x.stride() for x in given[0] if x.numel()] == [x.stride() for x in results if x.numel()]
    for a, b in zip([*given[0], *given[1]], [*results, *gradients], strict=True):
        if a is None or b is None:
            assert not any(x.any() for x in (a, b) if x is not None)
            continue
        unit = scale * torch.finfo(b.dtype).eps if b.is_floating_point() else 0
        size = max([1, *b.detach().double().nan_to_num(0, 0, 0).abs().flatten().tolist()])
        torch.testing.assert_close(
            a, b, rtol=8 * unit, atol=4 * unit * min(size, 100), equal_nan=True
        )
    return ran


def grid_for(info, dtype):
    """Every pair of odd values, and enough of them to fill PyTorch's vectors."""
    values = FLOATS if dtype.is_floating_point else WHOLE
    line = torch.tensor(values, dtype=torch.float64 if dtype.is_floating_point else None).to(dtype)
    tracks = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    x, y = (each.clone() for each in torch.meshgrid(line, line, indexing="ij"))
    y = y.masked_fill(y == 0, 7) if not dtype.is_floating_point else y
    operands = (x,) if isinstance(info, core.UnaryUfuncInfo) else (x, y)
    return [x.requires_grad_(tracks) for x in operands], info.sample_kwargs("cpu", dtype, x)[0]


def is_valid(operator, call):
    args, options = copied(call)
    try:
        with_gradients(lambda: operator(*args, **options), tensors_in((args, options)))
    except (RuntimeError, ValueError, TypeError):
        return False
    return True


def calls_for(name, dtype, count):
    info, calls = INFOS[name], samples_of(INFOS[name], dtype)
    calls = random.Random(name).sample(calls, min(len(calls), count))
    if isinstance(info, core.UnaryUfuncInfo | core.BinaryUfuncInfo):
        calls.append(grid_for(info, dtype))
    return [call for call in calls if is_valid(info.op, call)]


@pytest.mark.parametrize("name", WANTED)
def test_samples(name, soak):
    """A few in the usual dtype, and one in another. The long run takes all, in every dtype."""
    info, chance = INFOS[name], random.Random(name)
    usual, *others = [x for x in DTYPES if x in info.supported_dtypes("cpu")]
    counts = {usual: 24 if name in OF_MANY_KINDS else 3}
    counts |= dict.fromkeys(chance.sample(others, min(len(others), 1)), 1)
    counts = dict.fromkeys([usual, *others], 1000) if soak else counts
    calls = [call for each in counts.items() for call in calls_for(name, *each)]
    ran, together = set(), 1 if name in PARTLY_COMPILED else 16
    # PyTorch's own norm of one element is noise, which a small epsilon makes large.
    scale = 1024 if name == "native_layer_norm" else 64 if "norm" in name else 1
    for first in range(0, len(calls), together):
        ran |= assert_agree(info.op, calls[first : first + together], scale)
    assert WANTED[name] <= ran


def test_the_ops_that_have_no_samples():
    aten, x, index = torch.ops.aten, torch.arange(12.0).view(3, 4), torch.tensor([2, 0])
    calls = {
        "__lshift__": (index, 3),
        "__rshift__": (index, index),
        "_unsafe_index": (x, [None, index]),
        "_unsafe_index_put": (x, [index], x[0]),
        "_unsafe_view": (x, [2, 6]),
        "alias": (x,),
        "copy": (x, index[:1]),
        "detach": (x,),
    }

    def all_of():
        results = [getattr(aten, name)(*args) + 1 for name, args in calls.items()]
        return (
            results,
            x + torch.tensor([1, 2, 3, 4]),
            torch.ops.prims.convert_element_type(x / 3, torch.float16),
        )

    with our_ops() as ran:
        torch.testing.assert_close(compiled(all_of)(), all_of())
    here = {*calls, "lift_fresh_copy", "prims.convert_element_type"}
    assert here <= ran
    assert here.union(*WANTED.values()) == TABLE.keys()
