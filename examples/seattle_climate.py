"""Four years of Seattle's daily weather: normals, anomalies, warm spells and heavy rain.

The records are NOAA's, in the public domain, as the package vega_datasets ships them. Every result
is checked against pandas.
"""

import numpy as np
from vega_datasets import local_data

import lanewise as lw


@lw.fuse
def anomalies(daily, month):
    normals = lw.segment_reduce(daily, month, 12, "mean")
    return daily - lw.gather(normals, month)


weather = local_data.seattle_weather()
dates, highs, rain = weather.date.dt, weather.temp_max.to_numpy(), weather.precipitation.to_numpy()
month, year = dates.month.to_numpy() - 1, dates.year.to_numpy() - 2012

medians = lw.segment_reduce(highs, month, reduce="median")
print("median high of each month, C:", medians.round(1))

anomaly = anomalies(highs, month)
spells = lw.rolling(anomaly, 30, min_count=15, center=True)
warmest = lw.segment_reduce(spells, year, reduce="argmax")
for day in warmest:
    print(f"warmest 30 days around {dates.date[day]}: {spells[day]:+.1f} C")

wet = lw.masked_select(rain, rain >= 1)
heavy = lw.quantile(wet, 0.95)
counts, edges = lw.histogram(wet, 6, (0, 60))
amounts, days = lw.topk(rain, 3)
total = lw.cumsum(rain)
print(f"{len(wet)} wet days, of which one in 20 had over {heavy:.1f} mm; by 10 mm: {counts}")
print("wettest:", *(f"{dates.date[day]} ({mm} mm)" for day, mm in zip(days, amounts, strict=True)))
print(f"half of the {total[-1]:.0f} mm fell by {dates.date[lw.searchsorted(total, total[-1] / 2)]}")

by_month = weather.temp_max.groupby(month)
smooth = (weather.temp_max - by_month.transform("mean")).rolling(30, 15, center=True).mean()
np.testing.assert_allclose(medians, by_month.median())
np.testing.assert_allclose(spells, smooth, atol=1e-12)
np.testing.assert_array_equal(warmest, smooth.groupby(year).idxmax())
np.testing.assert_allclose(heavy, weather.precipitation[rain >= 1].quantile(0.95))
np.testing.assert_array_equal(counts, np.histogram(rain[rain >= 1], edges)[0])
np.testing.assert_array_equal(days, weather.precipitation.nlargest(3).index)
np.testing.assert_allclose(total, weather.precipitation.cumsum())
