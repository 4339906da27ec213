"""The statistics of each pixel of a data set that comes in batches, from two workers.

The images are the handwritten digits of E. Alpaydin and C. Kaynak, as scikit-learn ships them.
"""

import pickle

import numpy as np
from sklearn.datasets import load_digits

import lanewise as lw


def summarise(shard):
    stats = lw.RunningStats(axis=0)
    for first in range(0, len(shard), 64):
        stats.update(shard[first : first + 64])
    return pickle.dumps(stats)


images = load_digits().images.astype(np.uint8)
first, second = (pickle.loads(summarise(shard)) for shard in np.array_split(images, 2))
stats = first.merge(second)

print(f"mean of {stats.count()[0, 0]} digits\n{stats.mean().round(1)}")
print(f"{(stats.max() == 0).sum()} pixels are always blank")

np.testing.assert_allclose(stats.mean(), images.mean(0), rtol=1e-14)
np.testing.assert_allclose(stats.std(ddof=1), images.std(0, ddof=1), rtol=1e-13)
np.testing.assert_array_equal(stats.max(), images.max(0))
