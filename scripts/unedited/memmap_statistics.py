"""Statistics of each channel of a recording that is mapped from disk."""

import sys

import numpy as np

data = np.load(sys.argv[1], mmap_mode="r")
mean, deviation = data.mean(axis=0, dtype=np.float64), data.std(axis=0, dtype=np.float64)
lowest, highest = data.min(axis=0), data.max(axis=0)
outliers = (np.abs(data - mean) > 3 * deviation).sum(axis=0)
print(f"{mean.mean():.5f} {deviation.mean():.5f} {lowest.min():.3f} {highest.max():.3f}")
print(outliers.sum())
