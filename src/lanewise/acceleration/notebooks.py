"""`%load_ext lanewise` and `%%lanewise_profile`."""

from __future__ import annotations

import ast
import copy
import json
from functools import partial
from types import CodeType
from typing import Any, cast

from lanewise.acceleration import adoption
from lanewise.acceleration.launching import accelerated, mode_for
from lanewise.acceleration.profiling import Profile
from lanewise.acceleration.programs import adopted_code
from lanewise.acceleration.report import report_of
from lanewise.core.errors import InvalidArgumentError

_TIMEIT = "<magic-timeit>"


class CellFailed(Exception):
    """So that a notebook's run stops. The cell has shown its own traceback."""

    def _render_traceback_(self) -> list[str]:
        return []


def load_ipython_extension(shell: Any) -> None:
    """Every later cell is accelerated, and so is what `%time` and `%timeit` run."""
    plain: Any = type(shell.compile)

    class Compiler(plain):  # type: ignore[misc]
        mode = mode_for("__main__")

        def __call__(self, source: Any, filename: str, *args: Any, **options: Any) -> Any:
            is_timed = filename == _TIMEIT and isinstance(source, ast.Module)
            code = super().__call__(
                _keeping(source) if is_timed else source, filename, *args, **options
            )
            if not isinstance(code, CodeType):
                return code
            if not is_timed:
                return accelerated(code, self.mode)
            inner = (
                accelerated(x, self.mode) if type(x) is CodeType else x for x in code.co_consts
            )
            return code.replace(co_consts=tuple(inner))

    def lanewise_profile(line: str, cell: str) -> None:
        """Run the cell, and then say where its time went, and why. With --json, as JSON."""
        if line.strip() not in ("", "--json"):
            raise InvalidArgumentError(f"%%lanewise_profile takes --json or nothing, got {line!r}")
        before = Compiler.mode
        with Profile("__main__", is_thorough=False) as profile:
            Compiler.mode = mode = mode_for("__main__", profile)
            try:
                result = shell.run_cell(cell, store_history=False)
            finally:
                Compiler.mode = before
                adoption.readopt(mode, partial(adopted_code, before))
        report = report_of(profile, "cell")
        print(json.dumps(report.as_json(), indent=2) if line.strip() else report)
        if not result.success:
            raise CellFailed

    shell.compile.__class__ = Compiler
    shell.register_magic_function(lanewise_profile, "cell")


def unload_ipython_extension(shell: Any) -> None:
    mode = shell.compile.mode
    shell.compile.__class__ = type(shell.compile).__base__
    del shell.magics_manager.magics["cell"]["lanewise_profile"]
    adoption.readopt(mode, lambda _: None)


def _keeping(module: ast.Module) -> ast.Module:
    """A region drops the results that no one reads, and `%timeit` would then time nothing."""
    module = copy.deepcopy(module)
    inner = cast(ast.FunctionDef, module.body[0])
    loop = next(each for each in inner.body if isinstance(each, ast.For))
    loop.body = [
        ast.copy_location(ast.Assign([ast.Name("_timed", ast.Store())], x.value), x)
        if isinstance(x, ast.Expr)
        else x
        for x in loop.body
    ]
    inner.body.insert(0, ast.Expr(ast.Name("locals", ast.Load())))  # so that all are live
    return ast.fix_missing_locations(module)
