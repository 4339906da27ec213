"""The confusion matrix of a segmentation, leaving out the pixels that have no true label."""

import numpy as np

import lanewise as lw

CLASSES = 5
UNLABELLED = 255


@lw.fuse
def count_pairs(truth, predicted):
    """One pass. The cell numbers are computed and bounds-checked on the way, and never stored."""
    cell = lw.cast(truth, "int32") * CLASSES + predicted
    return lw.bincount(lw.where(truth == UNLABELLED, -1, cell), size=CLASSES**2, ignore=-1)


rng = np.random.default_rng(0)
truth = rng.integers(0, CLASSES, 4_000_000, np.uint8)
guesses = rng.integers(0, CLASSES, truth.size, np.uint8)
predicted = np.where(rng.random(truth.size) < 0.8, truth, guesses)
truth[rng.random(truth.size) < 0.05] = UNLABELLED

matrix = count_pairs(truth, predicted).reshape(CLASSES, CLASSES)
overlap = matrix.diagonal() / (matrix.sum(0) + matrix.sum(1) - matrix.diagonal())
print(matrix)
print(f"{truth.size - matrix.sum():,} pixels ignored; mean overlap {overlap.mean():.3f}")

expected = [np.bincount(predicted[truth == label], minlength=CLASSES) for label in range(CLASSES)]
np.testing.assert_array_equal(matrix, expected)
