"""A monthly climatology of two years of daily fields, with anomalies and their statistics."""

import sys

import numpy as np
import xarray as xr

ds = xr.load_dataset(sys.argv[1], engine="scipy")
by_month = ds.tas.groupby("time.month")
climatology, spread = by_month.mean("time"), by_month.std("time")
anomalies = by_month - climatology
standardised = anomalies.groupby("time.month") / spread
weights = np.cos(np.deg2rad(ds.lat))
series = anomalies.weighted(weights).mean(("lat", "lon"))
extremes = (abs(standardised) > 2).mean("time")
warmest = anomalies.quantile(0.9, "time")
print(f"{float(series.std()):.4f} {float(extremes.mean()):.4f} {float(warmest.mean()):.4f}")
