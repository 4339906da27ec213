"""Runs a script or a module as `python` does, with its own code accelerated."""

from __future__ import annotations

import builtins
import gc
import io
import os
import pkgutil
import runpy
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType, TracebackType

import numpy as np

from lanewise.acceleration import programs, workers
from lanewise.acceleration.modes import Mode, Owner, Pace, owner_of_path
from lanewise.acceleration.observing import Observer
from lanewise.ops.transcendental import exp

_LARGEST_RECYCLED = 31 << 20


def mode_for(package: str, observer: Observer | None = None) -> Mode:
    return Mode(package, pace=Pace.LAZY, adopts=True, observer=observer)


def accelerated(code: CodeType, mode: Mode) -> CodeType:
    rewritten = programs.rewritten_code(code, mode)
    return code if isinstance(rewritten, str) else rewritten


class _Finder:
    """Gives the script's own modules, and the one that `-m` names, their rewritten code."""

    def __init__(self, mode: Mode, folder: str) -> None:
        self._mode, self._folder = mode, os.path.join(os.path.abspath(folder), "")

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if (
            spec
            and type(loader := spec.loader) is SourceFileLoader
            and self._is_own(name, loader.path)
        ):
            # The loader raises or warns again, with the traceback that Python gives.
            with suppress(Exception):
                self._hand_over(loader, loader.get_code(name))
        return spec

    def _is_own(self, name: str, path: str) -> bool:
        package = self._mode.package
        is_near = (
            os.path.abspath(path).startswith(self._folder) or name.partition(".")[0] == package
        )
        return is_near and owner_of_path(path, name, package) is Owner.USER

    def _hand_over(self, loader: SourceFileLoader, code: CodeType | None) -> None:
        def get_code(_name: str) -> CodeType | None:
            del vars(loader)["get_code"]
            return code and accelerated(code, self._mode)

        vars(loader)["get_code"] = get_code


def _start(mode: Mode, argv: list[str], folder: str, is_needed: bool = False) -> ModuleType:
    """`folder` comes first on the path, unless Python is to keep that safe and it is not needed."""
    sys.modules["__main__"] = main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        del sys.path[0]
        _make_way_for(folder)
    if is_needed or not sys.flags.safe_path:
        sys.path.insert(0, folder)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(mode, folder))
    workers.enlist(mode)
    # malloc recycles blocks as large as the largest that it has seen freed. NumPy's temporaries
    # would soon show it one, but ours lie in a pool, and compiled libraries would then lose.
    np.empty(_LARGEST_RECYCLED, np.uint8)
    gc.freeze()  # or each of the script's full collections would walk all that we have imported
    return main


def _make_way_for(folder: str) -> None:
    """The script's own `platform.py` comes before the standard one that we have loaded. So we load
    all that we need while ours is still there."""
    own = {each.name for each in pkgutil.iter_modules([folder or "."])} & sys.stdlib_module_names
    if own:
        import_module("lanewise.acceleration.loop_compilation")
        exp(np.zeros(1))
    for name, module in list(sys.modules.items()):
        is_shadowed = name.partition(".")[0] in own and getattr(module, "__spec__", None)
        if is_shadowed and module.__spec__ and module.__spec__.has_location:
            del sys.modules[name]


def run_module(name: str, args: list[str], observer: Observer | None) -> None:
    _start(mode_for(name.partition(".")[0], observer), ["-m", *args], os.getcwd())
    vars(runpy)["_run_module_as_main"](name)


def run_command(source: str, args: list[str], observer: Observer | None) -> None:
    mode = mode_for("__main__", observer)
    main = _start(mode, ["-c", *args], "")
    exec(accelerated(compile(source, "<string>", "exec", dont_inherit=True), mode), vars(main))


def run_script(path: str, args: list[str], observer: Observer | None) -> None:
    """Or a folder or an archive that has a `__main__.py`."""
    mode, whole = mode_for("__main__", observer), os.path.join(os.getcwd(), path)
    if pkgutil.get_importer(whole):
        _start(mode, [path, *args], whole, is_needed=True)
        vars(runpy)["_run_module_as_main"]("__main__", False)
        return
    try:
        with io.open_code(whole) as file:
            source = file.read()
    except OSError as error:
        message = f"can't open file {whole!r}: [Errno {error.errno}] {error.strerror}"
        print(f"{sys.executable}: {message}", file=sys.stderr)
        raise SystemExit(2) from None
    main = _start(mode, [path, *args], os.path.dirname(os.path.realpath(path)))
    vars(main).update(
        __file__=whole, __cached__=None, __loader__=SourceFileLoader("__main__", whole)
    )
    exec(accelerated(compile(source, whole, "exec", dont_inherit=True), mode), vars(main))


def hide_our_frames() -> None:
    """For an exception on its way to the interpreter, which then exits as it always does."""
    hook = sys.excepthook

    def shown(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        sys.excepthook, rest = hook, trace
        while trace:
            if trace.tb_frame.f_globals is globals():
                rest = trace.tb_next
            trace = trace.tb_next
        hook(kind, error.with_traceback(rest), rest)

    sys.excepthook = shown
