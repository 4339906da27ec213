"""Prints `docs/reference.md` from the docstrings and the ops' declarations.

It reads only the CPU's built-in kernels, and drops annotations, whose text varies with Python's
version. So the page is the same wherever it is made.
"""

import inspect
from collections.abc import Iterator

import lanewise as lw
from lanewise.core.dtypes import DTYPES
from lanewise.graph.op import Op, stopped
from lanewise.runtime.registry import ALIASES, public_ops, result_dtype

#: Each family's title, the page with its rules, and the modules that define it, under `lanewise`.
FAMILIES = [
    ("Elementwise", "operators.md#elementwise", ["ops.elementwise", "ops.exact"]),
    ("Comparisons", "operators.md#comparisons", ["ops.comparison"]),
    ("Mathematical functions", "functions.md", ["ops.transcendental"]),
    ("Complex numbers", "operators.md#complex-numbers", ["ops.complex_parts"]),
    (
        "Products and interpolation",
        "operators.md#products-and-interpolation",
        ["ops.products", "ops.interpolation"],
    ),
    ("Data movement", "operators.md#data-movement", ["ops.movement", "ops.joining"]),
    ("Reductions", "operators.md#reductions", ["ops.statistics"]),
    ("Normalisations", "operators.md#normalisations", ["ops.normalisation", "ops.averages"]),
    (
        "Indexing and groups",
        "operators.md#indexing",
        ["ops.gathering", "ops.indexing", "ops.grouping", "ops.index_plan"],
    ),
    ("Scans and windows", "statistics.md#scans-and-windows", ["ops.scans", "ops.windows"]),
    ("Order", "statistics.md#order", ["ops.ordering", "ops.quantiles", "ops.binning"]),
    ("Selection", "statistics.md#shapes-that-depend-on-values", ["ops.compaction"]),
    ("Streams", "statistics.md#streams", ["ops.streams"]),
    (
        "Tensors",
        "operators.md#methods-operators-and-indexing",
        ["ops.creation", "arrays.tensor", "arrays.exchange"],
    ),
    ("Whole functions", "fusion.md", ["acceleration", "fusion", "explaining"]),
    ("Devices and threads", "devices.md", ["targets", "system"]),
    ("Kernels", "plugins.md", ["runtime.registry", "runtime.custom"]),
    ("Errors", "operators.md#errors", ["core.errors"]),
]
#: Classes whose `__module__` is the package's, so that their pickles outlive a move.
HOMES = {"RunningStats": "ops.streams", "Tensor": "arrays.tensor"}
#: Ops that lend their names to a rule for dtypes that is too long to repeat.
MODELS = ["sum", "mean", "sqrt"]
#: Where the registry's example call would mislead.
SPECIAL_DTYPES = {"cast": "all -> `dtype`", "plan_index": "integers -> a plan"}
SPECIAL_GRADIENTS = {"bincount": "of `weights`", "histogram": "of `weights`"}
KINDS = {
    "all": [dtype.name for dtype in DTYPES],
    "integers": [dtype.name for dtype in DTYPES if dtype.is_integer],
    "floats": [dtype.name for dtype in DTYPES if dtype.is_float],
}

INTRODUCTION = """\
# Reference

<!-- Generated. To change it: python scripts/reference.py > docs/reference.md -->

Every public name of `lanewise`. `help(lw.sum)` gives a whole docstring, with the types.

- **dtypes** maps the first operand's dtype to the first result's, with default options and any
  other data in the same dtype. A dtype that is not listed is refused.
- **Gradient** says whether one [flows through it](frameworks.md#gradients).
- Wherever there is `keepdim` or `keep_dim`, NumPy's spelling `keepdims=` works too.
- An op that has the name of one of Paddle's takes Paddle's `name=`, and ignores it.
"""


def home(name: str) -> str:
    return HOMES.get(name) or getattr(lw, name).__module__.removeprefix("lanewise.")


def members(modules: list[str]) -> list[str]:
    inside = tuple(f"{module}." for module in modules)
    return sorted(n for n in lw.__all__ if n not in ALIASES and f"{home(n)}.".startswith(inside))


def call(name: str) -> str:
    thing = getattr(lw, name)
    if thing is lw.Tensor or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return f"`{name}`"
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(thing).parameters.values()
        if each.name not in ("keepdims", "name")
    ]
    aliases = "".join(f", or `{alias}`" for alias, op in ALIASES.items() if op == name)
    return f"`{name}{inspect.Signature(parameters)}`{aliases}"


def summary(name: str) -> str:
    thing = getattr(lw, name)
    text = " ".join(inspect.cleandoc(thing.__doc__).split("\n\n")[0].split())
    bases = thing.__bases__ if inspect.isclass(thing) and issubclass(thing, Exception) else ()
    built_in = [base for base in bases if base.__module__ == "builtins" and base is not Exception]
    return text + "".join(f" Derives from `{base.__name__}`." for base in built_in)


def dtypes(op: Op) -> str:
    """Such as `bool, integers -> float64; floats -> same`."""
    results = {each.name: result.name for each in DTYPES if (result := result_dtype(op, each))}
    is_fixed = len(set(results.values())) == 1
    inputs: dict[str, list[str]] = {}
    for given, result in results.items():
        inputs.setdefault("same" if given == result and not is_fixed else result, []).append(given)
    return "; ".join(f"{abridged(names)} -> {result}" for result, names in inputs.items())


def abridged(names: list[str]) -> str:
    for kind, all_of_it in KINDS.items():
        if set(all_of_it) <= set(names):
            names = [kind if name in all_of_it else name for name in names]
    return ", ".join(dict.fromkeys(names))


def gradient(op: Op) -> str:
    flows = op.gradient is not stopped and (op.gradient or op.composition)
    return SPECIAL_GRADIENTS.get(op.name, "yes") if flows else "no"


def table(heads: list[str], rows: list[list[str]]) -> Iterator[str]:
    for at, row in enumerate([heads, *rows]):
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        if not at:
            yield "|---" * len(heads) + "|"
    yield ""


def page() -> Iterator[str]:
    listed = {name for *_, modules in FAMILIES for name in members(modules)}
    if missing := sorted({*lw.__all__} - listed - {*ALIASES}):
        raise SystemExit(f"Add the modules of {', '.join(missing)} to FAMILIES in {__file__}")
    ops = public_ops()
    shorthand = {dtypes(ops[name]): f"as `{name}`" for name in MODELS}
    yield INTRODUCTION
    yield from table(["dtypes", "Stands for"], [[short, rule] for rule, short in shorthand.items()])
    for title, rules, modules in FAMILIES:
        yield f"## {title}\n\n[Rules and examples]({rules})\n"
        names = members(modules)
        heads, rows = ["Name", "Meaning"], [[call(name), summary(name)] for name in names]
        if all(name in ops for name in names):
            heads += ["dtypes", "Gradient"]
            for row, name in zip(rows, names, strict=True):
                rule = SPECIAL_DTYPES.get(name) or dtypes(ops[name])
                row += [shorthand.get(rule, rule), gradient(ops[name])]
        yield from table(heads, rows)


if __name__ == "__main__":
    print("\n".join(page()), end="")
