"""The ops of a stored call of format 1, as today's. That format is fixed, and so are these names.

It had twin ops for `where=`, `exact=` and the rarer folds of groups, which are now arguments.
"""

from __future__ import annotations

_TOTALS = "sum", "mean", "nansum", "nanmean"
_EXTREMES = "min", "max", "nanmin", "nanmax"
_REDUCTIONS = (
    *(*_TOTALS, *_EXTREMES, "var", "std", "nanvar", "nanstd", "any", "all", "count_nonzero"),
    *("argmin", "argmax", "nanargmin", "nanargmax"),
    *("prod", "significand of prod", "exponent of prod"),
)


def node_of_format_1(stored: str, *args: object) -> list[object]:
    """From an op's name and its arguments, today's."""
    name, exact = stored.removeprefix("exact "), stored.startswith("exact ")
    if name in _REDUCTIONS:
        name, args = f"{name} where", (args[0], None, None, *args[1:])
    if name.endswith(" where"):
        name, (x, where, initial, *options) = name.removesuffix(" where"), args
        added = [exact] if name in _TOTALS else [initial] if name in _EXTREMES else []
        return [name, x, where, *options, *added]
    if name in ("segment_reduce", "segment median"):
        return ["segment_reduce", *args, 0, False, False]
    if name == "segment fold":
        fold = str(args[5])
        flags = fold.startswith("exact "), " of " in fold
        return ["segment_reduce", *args[:5], fold.removeprefix("exact "), *args[6:], *flags]
    if name in ("scatter", "index_add"):
        return [name, *args[:6], exact]
    if name == "bin":
        return [name, *args, None][:5]
    return [stored, *args]
