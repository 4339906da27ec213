"""The settings that a script makes before it imports NumPy, which we have loaded already."""

from __future__ import annotations

import ast
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

#: It tells the process that starts again with them not to look for more.
APPLIED = "LANEWISE_SETTINGS_APPLIED"

#: NumPy and its BLAS read these as they load.
_READ_AT_IMPORT = re.compile("(OMP|OPENBLAS|GOTO|MKL|BLIS|VECLIB|KMP|NPY|NUMPY)_")
_HARMLESS = {"environ", "setdefault", "update", "get", "cpu_count", "items"}


def early_settings(script: str) -> dict[str, str]:
    """Those that this process lacks. The statements that touch nothing else run on a copy."""
    if os.environ.pop(APPLIED, None):
        return {}
    environ = dict(os.environ)
    stand_in = SimpleNamespace(environ=environ, cpu_count=os.cpu_count)
    names = {"__builtins__": {"str": str}, "os": stand_in, "environ": environ}
    for statement in _before_a_library(script):
        with suppress(Exception):  # as it may need what the other statements make
            exec(compile(ast.Module([statement], []), script, "exec"), names)
    return {
        name: value
        for name, value in environ.items()
        if _READ_AT_IMPORT.match(name) and type(value) is str and os.environ.get(name) != value
    }


def _before_a_library(script: str) -> list[ast.stmt]:
    found: list[ast.stmt] = []
    with suppress(OSError, SyntaxError, ValueError):
        source = Path(script).read_bytes() if os.path.isfile(script) else b""
        if b"environ" not in source:
            return []
        for statement in ast.parse(source).body:
            nodes = list(ast.walk(statement))
            imported = [x.name for node in nodes if type(node) is ast.Import for x in node.names]
            imported += (str(each.module) for each in nodes if type(each) is ast.ImportFrom)
            if any(name.partition(".")[0] not in sys.stdlib_module_names for name in imported):
                break
            is_plain = all(x.attr in _HARMLESS for x in nodes if type(x) is ast.Attribute)
            if is_plain and not any(type(each) in (ast.While, ast.Raise) for each in nodes):
                found.append(statement)
    return found
