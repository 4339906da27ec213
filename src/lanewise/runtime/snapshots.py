"""Copies of the arrays that fused functions capture. Traces that see the same values share one."""

from __future__ import annotations

import weakref
from collections import deque
from typing import Any

import numpy as np

from lanewise.arrays import tensor
from lanewise.arrays.tensor import Tensor
from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import UNSIGNED
from lanewise.graph.op import OPS
from lanewise.targets.contexts import BUILT_IN

_recent: deque[weakref.ref[Any]] = deque(maxlen=64)
_by_address: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()


def snapshot(source: Tensor, device: Device) -> Any:
    """A NumPy array on the CPU, and a Tensor elsewhere. Nothing may write to it."""
    if device == CPU:
        copy: Any = np.asarray(OPS["copy"].call(None, source._on_host()))
    else:
        copy = source.to(device) if source.device == CPU else OPS["copy"].call(None, source)
    earlier = {id(x): x for each in reversed(_recent.copy()) if (x := each()) is not None}
    address = source.memory.address or id(source.memory.handle), source.offset
    likely = _by_address.get(address), *earlier.values()
    kept = _by_address[address] = next((x for x in likely if _have_same_bits(x, copy)), copy)
    _recent.append(weakref.ref(kept))
    return kept


def _have_same_bits(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or (a.shape, a.dtype, a.strides) != (b.shape, b.dtype, b.strides):
        return False
    if type(a) is np.ndarray:
        bits = f"u{a.itemsize}"
        return bool(OPS["array_equal"].call(None, a.view(bits), b.view(bits)))
    is_comparable = a.device == b.device and a.device.backend in BUILT_IN  # with no fall-back
    return is_comparable and bool(OPS["array_equal"].call(None, _bits(a), _bits(b)))


def _bits(held: Tensor) -> Tensor:
    spec = held._spec._replace(dtype=UNSIGNED[held._spec.dtype.size])
    return tensor.view(spec, held.memory, held.offset)
