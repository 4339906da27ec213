"""Calls other libraries' functions on large arrays, and pickles each one's time and result."""

import pickle
import sys
import time

import astropy.units as u
import librosa
import metpy.calc as met
import numpy as np
from astropy import coordinates, stats, visualization
from astropy.modeling import models
from metpy.units import units
from scipy import integrate, signal, special
from scipy import stats as st
from scipy.spatial import distance
from skimage import color, exposure, feature, filters, metrics, restoration, transform, util

rng = np.random.default_rng(0)
rgb, grey, other = rng.random((1024, 1024, 3)), rng.random((1500, 1500)), rng.random((1500, 1500))
lab, hsv, small = color.rgb2lab(rgb), color.rgb2hsv(rgb), grey[:768, :768].copy()
x, y, table = rng.normal(5, 2, 2_000_000), rng.uniform(0.1, 1, 2_000_000), rng.random((2000, 1000))
heat, dew = (280 + 20 * y) * units.kelvin, (270 + 10 * y) * units.kelvin
pressure, wind = (500 + 500 * y) * units.hPa, x * units("m/s")
sound, spectrum = rng.normal(0, 0.2, 2_000_000).astype(np.float32), table.astype(np.float32)
angle, latitude = x * u.rad, y * u.rad

CALLS = {
    "skimage rgb2lab": lambda: color.rgb2lab(rgb),
    "skimage lab2rgb": lambda: color.lab2rgb(lab),
    "skimage rgb2hsv": lambda: color.rgb2hsv(rgb),
    "skimage hsv2rgb": lambda: color.hsv2rgb(hsv),
    "skimage rgb2gray": lambda: color.rgb2gray(rgb),
    "skimage deltaE_ciede2000": lambda: color.deltaE_ciede2000(lab, lab[::-1]),
    "skimage adjust_gamma": lambda: exposure.adjust_gamma(grey, 0.7),
    "skimage adjust_sigmoid": lambda: exposure.adjust_sigmoid(grey),
    "skimage rescale_intensity": lambda: exposure.rescale_intensity(grey),
    "skimage equalize_hist": lambda: exposure.equalize_hist(grey),
    "skimage threshold_otsu": lambda: filters.threshold_otsu(grey),
    "skimage sobel": lambda: filters.sobel(grey),
    "skimage corner_harris": lambda: feature.corner_harris(small),
    "skimage structural_similarity": lambda: metrics.structural_similarity(
        grey, other, data_range=1
    ),
    "skimage peak_signal_noise_ratio": lambda: metrics.peak_signal_noise_ratio(grey, other),
    "skimage denoise_tv_chambolle": lambda: restoration.denoise_tv_chambolle(
        small, max_num_iter=10
    ),
    "skimage downscale_local_mean": lambda: transform.downscale_local_mean(grey, (2, 2)),
    "skimage img_as_ubyte": lambda: util.img_as_ubyte(rgb),
    "astropy biweight_location": lambda: stats.biweight_location(x),
    "astropy biweight_scale": lambda: stats.biweight_scale(x),
    "astropy mad_std": lambda: stats.mad_std(x),
    "astropy sigma_clipped_stats": lambda: stats.sigma_clipped_stats(grey),
    "astropy circmean": lambda: stats.circmean(x),
    "astropy angular_separation": lambda: coordinates.angular_separation(
        angle, latitude, latitude, angle
    ),
    "astropy Gaussian2D": lambda: models.Gaussian2D(1, 0.5, 0.5, 0.2, 0.3, 0.4)(grey, other),
    "astropy Sersic1D": lambda: models.Sersic1D(1, 0.5, 4)(y),
    "astropy AsinhStretch": lambda: visualization.AsinhStretch()(grey),
    "astropy PercentileInterval": lambda: visualization.PercentileInterval(99)(grey),
    "MetPy potential_temperature": lambda: met.potential_temperature(pressure, heat),
    "MetPy saturation_vapor_pressure": lambda: met.saturation_vapor_pressure(heat),
    "MetPy relative_humidity_from_dewpoint": lambda: met.relative_humidity_from_dewpoint(heat, dew),
    "MetPy equivalent_potential_temperature": lambda: met.equivalent_potential_temperature(
        pressure, heat, dew
    ),
    "MetPy wind_direction": lambda: met.wind_direction(wind, wind[::-1]),
    "MetPy heat_index": lambda: met.heat_index(heat + 15 * units.delta_degC, y),
    "librosa power_to_db": lambda: librosa.power_to_db(spectrum),
    "librosa rms": lambda: librosa.feature.rms(y=sound),
    "librosa spectral_centroid": lambda: librosa.feature.spectral_centroid(S=spectrum),
    "librosa spectral_flatness": lambda: librosa.feature.spectral_flatness(S=spectrum),
    "librosa mu_compress": lambda: librosa.mu_compress(y),
    "librosa normalize": lambda: librosa.util.normalize(spectrum),
    "SciPy zscore": lambda: st.zscore(table),
    "SciPy skew": lambda: st.skew(x),
    "SciPy entropy": lambda: st.entropy(y, y[::-1]),
    "SciPy norm.pdf": lambda: st.norm.pdf(x, 5, 2),
    "SciPy pearsonr": lambda: st.pearsonr(x, y).statistic,
    "SciPy logsumexp": lambda: special.logsumexp(table, axis=1),
    "SciPy softmax": lambda: special.softmax(table, axis=1),
    "SciPy simpson": lambda: integrate.simpson(table),
    "SciPy chirp": lambda: signal.chirp(y, 1, 1, 50),
    "SciPy correlation": lambda: distance.correlation(x, y),
}

found = {}
for name, call in CALLS.items():
    if sys.argv[2] in name:
        times = []
        for _ in range(4):
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
        values = np.asarray(getattr(result, "magnitude", result))
        found[name] = min(times), times[0], type(result).__name__, values.dtype, values.flat[::97]
with open(sys.argv[1], "wb") as file:
    pickle.dump(found, file)
