"""The calls that NumPy always makes itself. Their effects say what they do to memory."""

from __future__ import annotations

import numpy as np

from lanewise.translation.table import Cost, Effect, declare, named

_BY_EFFECT = {
    Effect.NEW: "item tolist array_equal",
    Effect.DESCRIBE: "iscomplexobj isrealobj isscalar may_share_memory",
    Effect.VIEW: "rollaxis view rot90 atleast_3d",
    Effect.WRITE: "fill",
    Effect.FILL: "zeros ones full empty",
}

for _effect, _names in _BY_EFFECT.items():
    for _name in _names.split():
        declare(*named(_name), effect=_effect)
for _transform in np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft:
    declare(_transform)
for _function in np.gradient, np.trapezoid, np.sinc, np.fix, np.unwrap:
    declare(_function, cost=Cost.IN_PYTHON)
