"""The length and speed of 5 million trips."""

import sys

import numpy as np
import pandas as pd

df = pd.read_pickle(sys.argv[1])
lat1, lon1, lat2, lon2 = (np.radians(df[name]) for name in ("lat1", "lon1", "lat2", "lon2"))
a = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
df["km"] = 2 * 6371 * np.arcsin(np.sqrt(a))
df["speed"] = df["km"] / df["hours"]
print(f"{df['km'].mean():.4f} {df['speed'].std():.4f}")
