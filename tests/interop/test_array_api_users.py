"""Libraries that are written in the array API, on Tensors."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.frameworks

# SciPy reads its switch as it is imported.
SCRIPT = """
import sys
import numpy as np, scipy.stats as stats, sklearn, xarray
from sklearn import preprocessing
import lanewise as lw

sklearn.set_config(array_api_dispatch=True)
data = np.random.default_rng(0).uniform(1, 2, (40, 3))
gappy = np.where(data > 1.9, np.nan, data)
calls = [
    *((data, each) for each in (stats.zscore, stats.skew, stats.kurtosis, stats.gmean, stats.sem)),
    *((data, each) for each in (stats.entropy, stats.variation, stats.tmean)),
    (data, lambda x: stats.moment(x, 3)),
    (data, lambda x: stats.describe(x).variance),
    (data, lambda x: stats.ttest_1samp(x, 1.5).pvalue),
    *(
        (data, getattr(preprocessing, name)().fit_transform)
        for name in "StandardScaler MinMaxScaler MaxAbsScaler Normalizer".split()
    ),
    (gappy, preprocessing.StandardScaler().fit_transform),
    *(
        (gappy, lambda x, f=name, s=skip: getattr(xarray.DataArray(x), f)("dim_0", skipna=s).data)
        for name in "sum mean var std min max prod median cumsum argmax".split()
        for skip in (True, False)
    ),
    (gappy, lambda x: xarray.DataArray(x).count("dim_0").data),
]
for number, (values, call) in enumerate(calls):
    got = call(lw.asarray(values, device=sys.argv[1]))
    assert type(got) is lw.Tensor, (number, type(got))
    np.testing.assert_allclose(got.numpy(), call(values), 1e-9, 1e-12, err_msg=str(number))
"""


def test_scipy_scikit_learn_and_xarray_give_tensors(device):
    settings = os.environ | {"SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-c", SCRIPT, device], env=settings, check=True)
