"""Calibrates 15 FITS frames, and stacks them by their median."""

import sys
from pathlib import Path

import numpy as np
from astropy.io import fits

folder = Path(sys.argv[1])
bias, dark, flat = (fits.getdata(folder / f"{name}.fits") for name in ("bias", "dark", "flat"))
flat = flat / np.median(flat)
frames = []
for path in sorted(folder.glob("light*.fits")):
    with fits.open(path) as hdus:
        raw, exposure = hdus[0].data, hdus[0].header["EXPTIME"]
        frame = (raw - bias - dark * exposure) / flat
        frames.append(frame - np.median(frame))
stack = np.median(frames, axis=0)
print(f"{stack.mean():.4f} {stack.std():.4f}")
