"""Compiles modules through the disk cache, and loads them into this process."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Mapping
from functools import cache

import llvmlite.binding as llvm

from lanewise.core.errors import DeviceError
from lanewise.core.finaliser import on_drop
from lanewise.core.locks import uninterrupted
from lanewise.core.operating_system import COMPILER_SUPPORT, HAS_JIT_LINK, library_with
from lanewise.jit.builder import Module
from lanewise.jit.host import Host
from lanewise.system import disk_cache

# Kernels are already vectorised and unrolled, so these only turn variables into registers.
_PASSES = ("sroa", "sccp", "new_gvn", "aggressive_dce", "simplify_cfg")

_library_numbers = itertools.count()
# Held here, since the collector would otherwise close a tracker in any thread, and out of turn.
_trackers: dict[int, llvm.ResourceTracker] = {}
_unused: list[int] = []


@cache
def _machine(host: Host) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(host.triple)
    # Kernels divide once a chunk or row, so a quick path for that only slows compiling.
    flags = f"{host.flags},-idivq-to-divl" if host.is_x86 else host.flags
    model = "small" if HAS_JIT_LINK else "large"
    return target.create_target_machine(host.cpu, flags.lstrip(","), reloc="pic", codemodel=model)


@cache
def _linker() -> llvm.LLJIT:
    llvm.initialize_native_target()
    # JITLink keeps a kernel's code and constants in one block. LLVM's older linker maps them
    # apart, and aborts the process if a large array comes between them.
    linker = llvm.create_lljit_compiler(use_jit_link=HAS_JIT_LINK, suppress_errors=True)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(linker))  # threads may be in its code at exit
    return linker


def _optimised(source: str, host: Host, is_thorough: bool) -> llvm.ModuleRef:
    machine = _machine(host)
    try:
        module = llvm.parse_assembly(source)
        module.triple, module.data_layout = host.triple, str(machine.target_data)
        module.verify()
    except RuntimeError as error:
        raise DeviceError(f"cannot compile a kernel for {host.cpu}: {error}") from error
    if is_thorough:
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return module
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module


def assembly(module: Module) -> str:
    source, host = str(module), module.host
    return uninterrupted(
        lambda: str(_machine(host).emit_assembly(_optimised(source, host, module.is_optimised)))
    )


class Library:
    """Loaded machine code, which stays for as long as this object lives."""

    def __init__(self, module: Module, data: Mapping[str, int] | None = None) -> None:
        """`data` has the addresses of the symbols that are not Python's or the C library's."""
        self.addresses: dict[str, int] = uninterrupted(self._load, module, data or {})

    def _load(self, module: Module, data: Mapping[str, int]) -> dict[str, int]:
        source, host = str(module), module.host
        ingredients = (llvm.llvm_version_info, _PASSES, host.triple, host.cpu, host.flags, source)
        while _unused:
            _trackers.pop(_unused.pop()).close()
        code = disk_cache.fetch(
            repr(ingredients),
            lambda: _machine(host).emit_object(_optimised(source, host, module.is_optimised)),
        )
        builder = llvm.JITLibraryBuilder().add_object_img(code)
        for name in (*module.imports, *COMPILER_SUPPORT):
            builder.import_symbol(name, data.get(name) or _address_of(name))
        for name in module.functions:
            builder.export_symbol(name)
        number = next(_library_numbers)
        try:
            _trackers[number] = tracker = builder.link(_linker(), f"lanewise{number}")
        except RuntimeError as error:
            raise DeviceError(f"cannot load a kernel for {host.cpu}: {error}") from error
        # Unloading waits for the next load, which no fork or interrupt can cut short.
        self._finaliser = on_drop(_unused.append, number)
        return {name: tracker[name] for name in module.functions}

    def keep(self) -> Library:
        """Never unload it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        return self


def _address_of(name: str) -> int:
    return ctypes.cast(library_with(name)[name], ctypes.c_void_p).value or 0
