"""A call of each family of ops, for the frameworks' transforms. All take the same arguments."""

import numpy as np
import pytest

import lanewise as lw


@lw.fuse
def message_pass(h, weight, index, scale):
    rows = lw.gather(h, index) * weight * (scale / 2)
    return lw.segment_reduce(rows, lw.flip(index, 0), len(h)) / len(index)


@lw.fuse
def standardised(x, options):
    spread = lw.std(x, options["axis"], keepdim=True) * np.float32([1, 2, 3])
    return {"z": (x - lw.mean(x, 0)) / spread, "top": lw.argmax(x, 0)}


FAMILIES = {
    "arithmetic": lambda x, y, i: lw.divide(lw.multiply(x, y), 3.0),
    "function": lambda x, y, i: lw.atan2(lw.exp(x), y),
    "selection": lambda x, y, i: lw.where(lw.less_than(x, y), lw.clip(x, 0.0, 9), y),
    "movement": lambda x, y, i: lw.roll(lw.flip(lw.transpose(x), 0), 1, 1),
    "joining": lambda x, y, i: lw.pad(lw.diff(lw.concat([x, y]), axis=0), 1, "edge"),
    "reduction": lambda x, y, i: lw.sum(x, 0) * lw.var(y, ddof=1) * lw.max(x, (0, 1)),
    "normalisation": lambda x, y, i: lw.softmax(x, 0) + lw.logsumexp(y, 1, keepdim=True),
    "scan": lambda x, y, i: lw.cumsum(x, 0) + lw.rolling(y, 2, "mean", axis=0, min_count=1),
    "order": lambda x, y, i: lw.sort(x, 0) + lw.median(y, 0) + lw.topk(x, 2, 1)[0].sum(),
    "gather": lambda x, y, i: lw.gather(x, i),
    "scatter": lambda x, y, i: lw.index_add(x, i, y) * lw.scatter(x, i, y, False),
    "group": lambda x, y, i: lw.segment_reduce(x, i, x.shape[0], "mean", fill=0),
    "group softmax": lambda x, y, i: lw.segment_softmax(x, i, 4),
    "plan": lambda x, y, i: lw.segment_reduce(x, lw.plan_index(i, 4), reduce="max", fill=0),
    "count": lambda x, y, i: lw.bincount(i, x[:, 0], size=5),
    "fused": lambda x, y, i: message_pass(x, y, i, 0.5),
    "fused with a constant": lambda x, y, i: standardised(x, {"axis": 0})["z"],
}
families = pytest.mark.parametrize("function", FAMILIES.values(), ids=FAMILIES)


def arguments(rows=6, seed=0):
    rng = np.random.default_rng(seed)
    return rng.random((rows, 3)), rng.random((rows, 3)) + 0.5, rng.permutation(rows) % 4
