"""The mean and deviation of each colour channel of an image set, read in place from disk.

NumPy's `std` would first make a float64 array eight times the size of the file.
"""

import tempfile
from pathlib import Path

import numpy as np

import lanewise as lw

SHAPE = (200, 224, 224, 3)  # images, rows, columns, channels
PIXEL_AXES = (0, 1, 2)


@lw.fuse
def channel_statistics(images):
    return lw.mean(images, PIXEL_AXES), lw.std(images, PIXEL_AXES)


def write_images(path):
    """Write random images, and return each channel's histogram for the check below."""
    rng = np.random.default_rng(0)
    histograms = np.zeros((3, 256), np.int64)
    with path.open("wb") as file:
        for _ in range(SHAPE[0]):
            channels = [rng.integers(0, top, SHAPE[1:3], np.uint8) for top in (256, 200, 120)]
            histograms += [np.bincount(channel.ravel(), minlength=256) for channel in channels]
            np.stack(channels, axis=-1).tofile(file)
    return histograms


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "images.bin")
    histograms = write_images(path)
    images = np.memmap(path, np.uint8, mode="r", shape=SHAPE)
    mean, deviation = channel_statistics(images)
    plan = lw.explain(channel_statistics, images)
    print(f"{images.nbytes:,} bytes read in {plan.passes} pass, with {plan.scratch:,} of scratch")
    del images

print("mean     ", mean.round(3))
print("deviation", deviation.round(3))

levels, shares = np.arange(256), histograms / histograms.sum(1, keepdims=True)
np.testing.assert_allclose(mean, shares @ levels, rtol=1e-12)
np.testing.assert_allclose(deviation**2, shares @ levels**2 - (shares @ levels) ** 2, rtol=1e-12)
assert plan.passes == 1
