"""The one place that imports by name: the code for an optional library, once that is in use."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from lanewise.core.errors import warn

#: By the package that defines an array's class, or one of its bases, our module in `interop`.
LIBRARIES = {name: name for name in ("cupy", "dask", "jax", "paddle", "torch")} | {"jaxlib": "jax"}
_DYNAMO = "torch._dynamo"


def module_for(kind: type) -> ModuleType | None:
    """Its `adapter_for(value)` gives None for the library's objects that are no arrays."""
    for base in kind.__mro__:
        if name := LIBRARIES.get(str(base.__module__).partition(".")[0]):
            return _interop(name)
    return None


def _interop(name: str) -> ModuleType:
    return importlib.import_module(f"lanewise.interop.{name}")


class _DynamoWatcher:
    """`torch.compile` must know our functions before it meets one, so none has run by then."""

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _DYNAMO else None
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_introduce(module: ModuleType) -> None:
                load(module)
                _introduce()

            vars(spec.loader)["exec_module"] = load_and_introduce
        return spec


def _introduce() -> None:
    try:
        _interop("torch.dynamo").introduce()
    except Exception as error:  # which must not fail the user's import
        warn(f"with this PyTorch, lanewise calls break compiled graphs: {error!r}", RuntimeWarning)


def watch_for_dynamo() -> None:
    if _DYNAMO in sys.modules:
        _introduce()
    else:
        sys.meta_path.insert(0, _DynamoWatcher())
