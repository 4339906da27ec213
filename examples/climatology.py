"""Monthly mean temperatures over ten years of daily maps with gaps, and each day's anomaly."""

import numpy as np

import lanewise as lw


@lw.fuse
def anomalies(daily, normals, month):
    return daily - lw.gather(normals, month)


rng = np.random.default_rng(0)
days = np.arange("2015-01-01", "2025-01-01", dtype="datetime64[D]")
month = days.astype("datetime64[M]").astype(np.int64) % 12
season = 283 - 10 * np.cos(2 * np.pi * np.arange(len(days)) / 365.25)
kelvin = (season[:, None, None] + rng.normal(0, 3, (len(days), 18, 36))).astype(np.float32)
kelvin[rng.random(kelvin.shape) < 0.15] = np.nan  # clouds
kelvin[month == 11, 0] = np.nan  # the polar night: nothing at all is seen in December

normals = lw.segment_reduce(kelvin, month, 12, "mean", skipna=True)
samples = lw.segment_reduce(kelvin, month, 12, "count", skipna=True)
anomaly = anomalies(kelvin, normals, month)

print("month  polar mean  samples")
for number in range(12):
    print(f"{number + 1:5}  {normals[number, 0, 0]:10.2f}  {samples[number, 0, 0]:7}")
print(f"deviation of the anomalies: {lw.nanstd(anomaly):.2f} K")

for number in range(12):
    seen = np.ma.masked_invalid(kelvin[month == number].astype(np.float64))
    np.testing.assert_allclose(normals[number], seen.mean(0).filled(np.nan), rtol=2**-23)
    np.testing.assert_array_equal(samples[number], seen.count(0))
np.testing.assert_array_equal(anomaly, kelvin - normals[month])
