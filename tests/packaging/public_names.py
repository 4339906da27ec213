"""Lists what a program may rely on. Run it to print the lines for tests/data/released_names.txt."""

import argparse
import ast
import inspect
from pathlib import Path

import numpy as np

import lanewise as lw
import lanewise.backend
import lanewise.testing
from lanewise.cli import build_parser

_HOUSEKEEPING = {
    *("__abstractmethods__", "__annotations__", "__dataclass_fields__", "__dataclass_params__"),
    *("__dict__", "__doc__", "__firstlineno__", "__match_args__", "__module__", "__new__"),
    *("__orig_bases__", "__slots__", "__static_attributes__", "__weakref__", "__getnewargs__"),
}


def _parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = each.kind.description if each.kind >= each.VAR_POSITIONAL else f"number {place}"
        default = "" if each.default is each.empty else f"={each.default!r}"
        yield f"{name}({each.name}{default}) {where}"


def _members(name, kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith("lanewise")]
    for base in kind.__mro__[1:-1]:
        if issubclass(base, BaseException):
            yield f"{name} is a {base.__name__}"
    members = {each for base in ours for each in (*vars(base), *inspect.get_annotations(base))}
    for member in sorted(members - _HOUSEKEEPING):
        if member.startswith("__") or not member.startswith("_"):
            yield f"{name}.{member}"
            method = getattr(kind, member, None)
            if inspect.isfunction(method) and (member == "__init__" or member[0] != "_"):
                yield from _parameters(f"{name}.{member}", method)


def _flags(name, parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command, own in action.choices.items():
                yield from _flags(f"{name} {command}", own)
            continue
        for flag in action.option_strings or [action.dest]:
            yield f"{name} {flag} default {action.default!r}"
            yield from (f"{name} {flag} {choice}" for choice in action.choices or ())


def _torch_names():
    """Read as text, as PyTorch may be absent."""
    tree = ast.parse(Path(lw.__file__).parent.joinpath("torch/__init__.py").read_text())
    exports = next(x.value for x in tree.body if ast.unparse(x).startswith("__all__"))
    yield from (f"lanewise.torch.{name}" for name in ast.literal_eval(exports))


def public_names():
    for module in (lw, lanewise.backend, lanewise.testing):
        for export in module.__all__:
            name, value = f"{module.__name__}.{export}", getattr(module, export)
            yield name
            yield from (_members if isinstance(value, type) else _parameters)(name, value)
    yield from _torch_names()
    plan = lw.plan_index([0], 1)
    yield from (f"lanewise.plan_index().{n}" for n in ("size", "ignore") if hasattr(plan, n))
    yield from _members("lanewise.explain()", type(lw.explain(lw.sum, np.ones(1))))
    yield from _members("lanewise.kernels()[0]", type(lw.kernels("sum", "cpu")[0]))
    yield from sorted({f"kernel {entry.op}" for entry in lw.kernels(backend="cpu")})
    yield from _flags("lanewise", build_parser())


if __name__ == "__main__":
    print(*public_names(), sep="\n")
