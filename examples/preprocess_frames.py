"""Turn interleaved BGR camera frames into the normalised planar RGB floats that a network takes."""

import numpy as np

import lanewise as lw

MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)


@lw.fuse
def preprocess(frames, mean, deviation):
    planar = lw.transpose(lw.flip(frames, axis=3), (0, 3, 1, 2))
    return (lw.cast(planar, "float32") / 255 - mean) / deviation


frames = np.random.default_rng(0).integers(0, 256, (4, 480, 640, 3), np.uint8)
batch = preprocess(frames, MEAN, DEVIATION)
passes = lw.explain(preprocess, frames, MEAN, DEVIATION).passes
print(f"{frames.dtype} {frames.shape} -> {batch.dtype} {batch.shape} in {passes} pass")

# Each fused step rounds as it would alone, so the bits are those of NumPy's four passes.
planar = frames[..., ::-1].transpose(0, 3, 1, 2)
np.testing.assert_array_equal(batch, (planar.astype(np.float32) / 255 - MEAN) / DEVIATION)
assert batch.flags.c_contiguous
assert passes == 1
