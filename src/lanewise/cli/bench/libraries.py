"""How each library takes an array, runs a step and is timed."""

from __future__ import annotations

import importlib
import importlib.metadata
import platform
import sys
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, cast

import numpy as np

import lanewise as lw
from lanewise.cli.bench.case import Benchmark, Step
from lanewise.cli.bench.timers import Call, host_clock
from lanewise.core.device import CPU, Device
from lanewise.core.dtypes import BFLOAT16
from lanewise.system.host_memory import Array
from lanewise.targets.contexts import context_of


class NumPy:
    """Also the base of the others, which mostly follow it."""

    def __init__(self, module: ModuleType, device: Device) -> None:
        self.module, self.device = module, device
        self.configure()

    def configure(self) -> None:
        """Choose the library's device and settings, for the whole process."""

    def version(self) -> str:
        if self.module.__name__ in sys.stdlib_module_names:
            return platform.python_version()
        stated = getattr(self.module, "__version__", None)
        return str(stated or importlib.metadata.version(self.module.__name__))

    def array(self, host: Array) -> object:
        return host

    def to_numpy(self, result: object) -> Array:
        return np.asarray(result)

    def bind(self, case: Benchmark, step: str, arrays: list[Array]) -> Call:
        return case.bound(partial(case.steps[step], self.module), list(map(self.array, arrays)))

    def bind_program(self, function: Step, arrays: list[Array]) -> Call:
        return partial(self.decorated(function), *arrays)

    def decorated(self, function: Step) -> Step:
        return function

    def clock(self, call: Call) -> float:
        return host_clock(call)


class Lanewise(NumPy):
    def array(self, host: Array) -> object:
        return host if self.device == CPU else lw.asarray(host, device=self.device)

    def bind(self, case: Benchmark, step: str, arrays: list[Array]) -> Call:
        owner = self if case.arrays_of == "numpy" else load(case.arrays_of, self.device)
        operands: list[Any] = list(map(owner.array, arrays))
        for at, how in enumerate(case.operands):
            if how.planned:
                operands[at] = lw.plan_index(operands[at], int(how.high or 1))
        function = partial(case.steps[step], lw)
        return case.bound(lw.fuse(function) if case.fused else function, operands)

    def decorated(self, function: Step) -> Step:
        return lw.accelerate(function)

    def clock(self, call: Call) -> float:
        context = context_of(self.device)
        if hasattr(context, "elapsed"):
            return float(context.elapsed(call))

        def call_and_wait() -> None:
            call()
            context.synchronize()

        context.synchronize()
        return host_clock(call_and_wait)


class Torch(NumPy):
    def configure(self) -> None:
        if self.device != CPU:
            self.module.cuda.set_device(self.device.index)

    def array(self, host: Array) -> object:
        if host.dtype == BFLOAT16.numpy:
            tensor = self.module.from_numpy(host.view(np.int16)).view(self.module.bfloat16)
        else:
            tensor = self.module.from_numpy(host)
        return tensor.to(str(self.device))

    def to_numpy(self, result: object) -> Array:
        if not isinstance(result, self.module.Tensor):
            return np.asarray(result)
        is_bfloat16 = result.dtype == self.module.bfloat16
        return np.asarray((result.float() if is_bfloat16 else result).cpu())

    def clock(self, call: Call) -> float:
        if self.device == CPU:
            return host_clock(call)
        start, end = _between_events(call, partial(self.module.cuda.Event, enable_timing=True))
        return float(start.elapsed_time(end)) / 1e3


class DeterministicTorch(Torch):
    def configure(self) -> None:
        super().configure()
        self.module.use_deterministic_algorithms(True)


class CompiledTorch(Torch):
    """`torch.compile`, which needs a C++ compiler."""

    def bind(self, case: Benchmark, step: str, arrays: list[Array]) -> Call:
        return partial(self.decorated(case.steps[step]), self.module, *map(self.array, arrays))

    def decorated(self, function: Step) -> Step:
        self.module.compiler.reset()  # after a few compilations of one function, it would give up
        return cast(Step, self.module.compile(function))


class Numba(NumPy):
    def bind(self, case: Benchmark, step: str, arrays: list[Array]) -> Call:
        """Its steps are loops over the operands alone, with `prange` where they may run apart."""
        return self.bind_program(case.steps[step], arrays)

    def decorated(self, function: Step) -> Step:
        loops = cast(FunctionType, function)
        names = loops.__globals__ | {"prange": self.module.prange}
        return cast(Step, self.module.njit(FunctionType(loops.__code__, names), parallel=True))


class SerialNumba(NumPy):
    def decorated(self, function: Step) -> Step:
        return cast(Step, self.module.njit(function))


class Jax(NumPy):
    def configure(self) -> None:
        self.module.config.update("jax_enable_x64", True)
        self.module.config.update("jax_platforms", "cpu")

    def array(self, host: Array) -> object:
        return self.module.numpy.asarray(host).block_until_ready()

    def bind(self, case: Benchmark, step: str, arrays: list[Array]) -> Call:
        return self._bound(partial(case.steps[step], self.module.numpy), arrays)

    def bind_program(self, function: Step, arrays: list[Array]) -> Call:
        return self._bound(FunctionType(function.__code__, {"np": self.module.numpy}), arrays)

    def _bound(self, function: Step, arrays: list[Array]) -> Call:
        compiled = self.module.jit(function)
        operands = [self.array(array) for array in arrays]
        return lambda: compiled(*operands).block_until_ready()


class Paddle(NumPy):
    def configure(self) -> None:
        self.module.set_device("cpu")

    def array(self, host: Array) -> object:
        # Paddle reads a uint16 array as bfloat16.
        return self.module.to_tensor(host.view(np.uint16) if host.dtype == BFLOAT16.numpy else host)

    def to_numpy(self, result: Any) -> Array:
        is_bfloat16 = result.dtype == self.module.bfloat16
        return np.asarray((result.astype("float32") if is_bfloat16 else result).numpy())


class CuPy(NumPy):
    def configure(self) -> None:
        self.module.cuda.Device(self.device.index).use()

    def array(self, host: Array) -> object:
        return self.module.asarray(host)

    def to_numpy(self, result: object) -> Array:
        return np.asarray(self.module.asnumpy(result))

    def clock(self, call: Call) -> float:
        cuda = self.module.cuda
        return float(cuda.get_elapsed_time(*_between_events(call, cuda.Event))) / 1e3


def _between_events(call: Call, new_event: Callable[[], Any]) -> tuple[Any, Any]:
    start, end = new_event(), new_event()
    start.record()
    call()
    end.record()
    end.synchronize()
    return start, end


class Peer(NamedTuple):
    package: str
    kind: type[NumPy] = NumPy
    backends: tuple[str, ...] = ("cpu",)


PEERS = {
    "numpy": Peer("numpy"),
    "torch": Peer("torch", Torch, ("cpu", "cuda")),
    "torch-det": Peer("torch", DeterministicTorch, ("cuda",)),
    "inductor": Peer("torch", CompiledTorch),
    "jax": Peer("jax", Jax),
    "paddle": Peer("paddle", Paddle),
    "numba": Peer("numba", Numba),
    "numba-serial": Peer("numba", SerialNumba),
    "opencv": Peer("cv2"),
    "bottleneck": Peer("bottleneck"),
    "numbagg": Peer("numbagg"),
    "fsum": Peer("math"),
    "xsum": Peer("xsum"),
    "cupy": Peer("cupy", CuPy, ("cuda",)),
}


@cache
def load(library: str, device: Device) -> NumPy:
    if library == "lanewise":
        return Lanewise(lw, device)
    peer = PEERS[library]
    return peer.kind(importlib.import_module(peer.package), device)


def call_of(library: str, device: Device, case: Benchmark, arrays: list[Array]) -> Call:
    loaded = load(library, device)
    if case.prepares:
        return case.prepared(library)
    if case.is_program:  # which may write to its operands
        return loaded.bind_program(case.steps[library], [array.copy() for array in arrays])
    return loaded.bind(case, step_of(library), arrays)


def step_of(library: str) -> str:
    """The key of a library's step in a case."""
    return "numpy" if library == "cupy" else library


def installed_peers(device: Device) -> list[str]:
    return [
        name
        for name, peer in PEERS.items()
        if device.backend in peer.backends and find_spec(peer.package)
    ]
