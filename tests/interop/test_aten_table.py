"""PyTorch's own samples of its operators, through the back end and eagerly."""

import math
import random
import warnings

import pytest
from compiling import compiled, our_ops, tensors_in, torch, with_gradients

with warnings.catch_warnings(action="ignore"):
    op_db = pytest.importorskip("torch.testing._internal.common_methods_invocations").op_db

from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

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
    scatter_add select select_scatter sgn sigmoid sign signbit sin sinh slice slice_scatter sort
    split_with_sizes sqrt squeeze stack sub sum t tan tanh topk transpose tril triu trunc unbind
    unsqueeze xlogy zeros zeros_like _softmax_backward_data
"""
#: The name of the samples, and then the ops that they must run.
OTHERS = """
    round round.default
    view view.default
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
    .batch_norm native_batch_norm_backward
    .instance_norm native_batch_norm_backward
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
    .nll_loss nll_loss_forward nll_loss_backward
    .cross_entropy _log_softmax_backward_data
    .kl_div xlogy
"""
WANTED = {name: {name} for name in SAME_NAME.split()}
for _row in OTHERS.strip().splitlines():
    _name, *_ops = _row.split()
    WANTED[f"nn.functional{_name}" if _name.startswith(".") else _name] = set(_ops)
INFOS = {info.full_name: info for info in op_db}
OTHER_DTYPES = [getattr(torch, x) for x in ("bfloat16", "int32", "float64", "bool", "float16")]
OTHER_DTYPES += [torch.uint8, torch.int64]


ODD = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, 3.0, -3.0, math.inf, -math.inf, math.nan]
FAR = [1e-30, -1e-5, 2.5, 6.0, -20.0, 30.0, -200.0, 1e4, 1e30]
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
    """Gives the ops that our kernels ran. A view runs in them only if something reads it."""

    def all_of(calls):
        results = tensors_in([operator(*args, **options) for args, options in calls])
        return [x.clone() for x in results]

    # Dynamo cannot read every sample's wrapper, and would hand us the very same ops.
    theirs, ours = copied(calls), copied(calls)
    wanted = with_gradients(lambda: all_of(theirs), tensors_in(theirs))
    with our_ops() as ran:
        given = with_gradients(lambda: compiled(all_of, dynamic=False)(ours), tensors_in(ours))
    pairs = zip([*given[0], *given[1]], [*wanted[0], *wanted[1]], strict=True)
    for number, (a, b) in enumerate(pairs):
        if a is None or b is None:
            assert not any(x.any() for x in (a, b) if x is not None)
            continue
        unit = scale * torch.finfo(b.dtype).eps if b.is_floating_point() else 0
        finite = b.detach().double().nan_to_num(0, 0, 0).abs()
        close = {"rtol": 8 * unit, "atol": 4 * unit * max([1, *finite.clamp(max=100).flatten()])}
        close["msg"] = lambda text, number=number, a=a, b=b: (
            f"{number}/{len(wanted[0])}: {text.splitlines()[2:4]} "
            + str(
                [
                    (i, a.flatten()[i].item(), b.flatten()[i].item())
                    for i in (
                        ~torch.isclose(
                            a.flatten(),
                            b.flatten(),
                            equal_nan=True,
                            rtol=close["rtol"],
                            atol=float(close["atol"]),
                        )
                    )
                    .nonzero()
                    .flatten()
                    .tolist()[:5]
                ]
                if a.shape == b.shape and a.dtype == b.dtype
                else text
            )
        )
        torch.testing.assert_close(a, b, equal_nan=True, **close)
        assert number >= len(wanted[0]) or a.stride() == b.stride() or not a.numel()
    return ran


def with_odd_values(calls, chance):
    """A third of the floats become zeros, ties, infinities or NaN."""

    def odd(x):
        if not (isinstance(x, torch.Tensor) and x.is_floating_point() and all(x.stride())):
            return x
        drawn = [chance.choice(ODD) if chance.random() < 0.3 else v for v in x.flatten().tolist()]
        x.data.copy_(torch.tensor(drawn, dtype=torch.float64).view(x.shape))
        return x

    return torch.utils._pytree.tree_map(odd, copied(calls))


def grid_for(info, dtype):
    """Every pair of odd values. It is long enough for both of PyTorch's loops, vector and scalar."""
    values = [*ODD, *FAR] if dtype.is_floating_point else WHOLE
    line = torch.tensor(values, dtype=torch.float64 if dtype.is_floating_point else None).to(dtype)
    tracks = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    x, y = (each.clone() for each in torch.meshgrid(line, line, indexing="ij"))
    if isinstance(info, UnaryUfuncInfo):
        return [((x.requires_grad_(tracks),), info.sample_kwargs("cpu", dtype, x)[0])]
    options = info.sample_kwargs("cpu", dtype, x)[0]
    y = y.masked_fill(y == 0, 7) if info.rhs_make_tensor_kwargs.get("exclude_zero") else y
    return [((x.requires_grad_(tracks), y.requires_grad_(tracks)), options)]


def is_valid(operator, call):
    try:
        ((args, options),) = copied([call])
        with_gradients(lambda: operator(*args, **options), tensors_in((args, options)))
    except (RuntimeError, ValueError, TypeError):
        return False
    return True


@pytest.mark.parametrize("name", WANTED)
def test_explore(name):
    import os

    info, chance = INFOS[name], random.Random(name)
    errors = []
    for d in os.environ["D"].split():
        dtype = getattr(torch, d.strip("!"))
        if dtype not in info.supported_dtypes("cpu"):
            continue
        calls = samples_of(info, dtype)
        calls = chance.sample(calls, min(len(calls), int(os.environ.get("MOST", 3))))
        if "!" in d:
            calls = (
                grid_for(info, dtype)
                if isinstance(info, UnaryUfuncInfo | BinaryUfuncInfo)
                else with_odd_values(calls, chance)
            )
        calls = [x for x in calls if is_valid(info.op, x)]
        try:
            ran = assert_agree(info.op, calls)
            if calls and not WANTED[name] & ran:
                print("NOTRAN", name, d)
        except Exception as e:
            errors.append(f"{d}: " + str(e)[:400])
    assert not errors, "\n".join(errors)
