"""Cases of one core operator, each with every library's usual way to write it."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

from lanewise.cli.bench.case import Benchmark, Input, Step, index
from lanewise.core.dtypes import as_dtype
from lanewise.core.shapes import Shape
from lanewise.system.host_memory import Array

_NUMPY_NAMES = {"less_than": "less", "greater_than": "greater"}
_TORCH_NAMES = {**_NUMPY_NAMES, "equal": "eq"}  # torch.equal compares whole tensors


def _name(op: str, *operands: Input, **options: object) -> str:
    settings = (f"{key}={value}" for key, value in options.items() if value is not None)
    return " ".join([op, operands[0].dtype, *(x.extents for x in operands), *settings])


def _steps(ours: Step, numpy: Step, torch: Step, jax: Step) -> dict[str, Step]:
    """Paddle spells the core operators as lanewise does."""
    return {"lanewise": ours, "paddle": ours, "numpy": numpy, "torch": torch, "jax": jax}


def total(x: Input, axis: int | Shape | None = None, **options: Any) -> Benchmark:
    def method(_: ModuleType, x: Array) -> object:
        return x.sum(axis)

    return Benchmark(
        _name("sum", x, axis=axis),
        (x,),
        _steps(lambda lw, x: lw.sum(x, axis), numpy=method, torch=method, jax=method),
        rounded=x.dtype if as_dtype(x.dtype).is_float else None,
        allowed_ulps=45 if x.dtype == "float64" else 1,  # 1e-14 relative
        **options,
    )


def compare(op: str, x: Input, y: Input, **options: Any) -> Benchmark:
    def named(names: dict[str, str]) -> Step:
        name = names.get(op, op)
        return lambda library, x, y: getattr(library, name)(x, y)

    numpy = named(_NUMPY_NAMES)
    steps = _steps(named({}), numpy=numpy, torch=named(_TORCH_NAMES), jax=numpy)
    return Benchmark(_name(op, x, y), (x, y), steps, **options)


def flip(x: Input, axis: int, **options: Any) -> Benchmark:
    steps = _steps(
        lambda lw, x: lw.flip(x, axis),
        numpy=lambda np, x: np.flip(x, axis).copy(),
        torch=lambda _, x: x.flip(axis),
        jax=lambda jnp, x: jnp.flip(x, axis),
    )
    if len(x.shape) == 2 and x.dtype in ("uint8", "float32"):
        steps["opencv"] = lambda cv2, x: cv2.flip(x, axis)
    elif x.shape[3:] == (3,) and x.dtype == "uint8" and axis >= 2:
        steps["opencv"] = partial(_opencv_flip_of_frames, axis)
    return Benchmark(_name("flip", x, axis=axis), (x,), steps, **options)


def _opencv_flip_of_frames(axis: int, cv2: ModuleType, frames: Array) -> object:
    image = frames.reshape(-1, *frames.shape[2:])
    flipped = cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if axis == 3 else cv2.flip(image, 1)
    return flipped.reshape(frames.shape)


def _numpy_overwrite(_: ModuleType, x: Array, rows: Array, updates: Array) -> object:
    out = x.copy()
    out[rows] = updates
    return out


def _numpy_accumulate(np: ModuleType, x: Array, rows: Array, updates: Array) -> object:
    out = x.copy()
    out[rows] = 0
    np.add.at(out, rows, updates)
    return out


def overwrite(x: Input, count: int, **options: Any) -> Benchmark:
    """A scatter without duplicates, on which the peers promise nothing."""
    updates = Input((count, *x.shape[1:]), x.dtype)
    steps = _steps(
        lambda lw, x, rows, updates: lw.scatter(x, rows, updates),
        numpy=_numpy_overwrite,
        torch=lambda _, x, rows, updates: x.index_copy(0, rows, updates),
        jax=lambda _, x, rows, updates: x.at[rows].set(updates),
    )
    operands = (x, index(count, x.shape[0], "unique"), updates)
    return Benchmark(_name("scatter", x, updates, overwrite=True), operands, steps, **options)


def accumulate(x: Input, count: int, **options: Any) -> Benchmark:
    updates = Input((count, *x.shape[1:]), x.dtype)
    steps = _steps(
        lambda lw, x, rows, updates: lw.scatter(x, rows, updates, False),
        numpy=_numpy_accumulate,
        torch=lambda _, x, rows, updates: x.index_fill(0, rows, 0).index_add_(0, rows, updates),
        jax=lambda _, x, rows, updates: x.at[rows].set(0).at[rows].add(updates),
    )
    steps["torch-det"] = steps["torch"]
    name = _name("scatter", x, updates, overwrite=False)
    return Benchmark(name, (x, index(count, x.shape[0]), updates), steps, x.dtype, **options)


def increment(x: Input) -> Benchmark:
    steps = _steps(
        lambda lw, x: lw.increment(x),
        numpy=lambda np, x: np.add(x, 1, out=x),
        torch=lambda _, x: x.add_(1),
        jax=lambda _, x: x + 1,
    )
    return Benchmark(_name("increment", x), (x,), steps)
