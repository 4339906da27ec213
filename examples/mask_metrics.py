"""Precision, recall and overlap at several thresholds, without building a mask."""

import numpy as np

import lanewise as lw


@lw.fuse
def outcomes(scores, truth, threshold):
    """Hits, false alarms and misses. The three counts share one pass."""
    found = scores > threshold
    return lw.sum(found & truth), lw.sum(found & ~truth), lw.sum(~found & truth)


rng = np.random.default_rng(0)
truth = rng.random((16, 512, 512), np.float32) < 0.2
scores = 0.4 * truth.astype(np.float32) + 0.6 * rng.random(truth.shape, np.float32)

print("threshold  precision  recall  overlap")
for threshold in (0.3, 0.45, 0.55, 0.7):  # a float is read on each call, so one kernel serves all
    hits, false_alarms, misses = outcomes(scores, truth, threshold)
    precision, recall = hits / (hits + false_alarms), hits / (hits + misses)
    overlap = hits / (hits + false_alarms + misses)
    print(f"{threshold:9}  {precision:9.3f}  {recall:6.3f}  {overlap:7.3f}")

    mask = scores > threshold
    assert hits == np.count_nonzero(mask[truth])
    assert hits + false_alarms == np.count_nonzero(mask)
    assert hits + misses == np.count_nonzero(truth)

assert lw.explain(outcomes, scores, truth, 0.5).passes == 1
