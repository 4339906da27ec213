"""Gray-Scott patterns, as a plain NumPy script. Run it with `python`, and with `lanewise run`."""

import argparse

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=600)
steps = parser.parse_args().steps

n, feed, kill = 512, 0.035, 0.06
u, v = np.ones((n, n)), np.zeros((n, n))
v[200:300, 200:300] = np.random.default_rng(0).uniform(0, 0.5, (100, 100))


def laplacian(x):
    return x[2:, 1:-1] + x[:-2, 1:-1] + x[1:-1, 2:] + x[1:-1, :-2] - 4 * x[1:-1, 1:-1]


for _ in range(steps):
    reaction = u[1:-1, 1:-1] * v[1:-1, 1:-1] ** 2
    u[1:-1, 1:-1] += 0.16 * laplacian(u) - reaction + feed * (1 - u[1:-1, 1:-1])
    v[1:-1, 1:-1] += 0.08 * laplacian(v) + reaction - (feed + kill) * v[1:-1, 1:-1]

spectrum = np.abs(np.fft.rfft2(v - v.mean()))
assert 0 < v.max() < 1
print(f"covered: {(v > 0.2).mean():.2%}; strongest wave: {spectrum.max():.1f}")
