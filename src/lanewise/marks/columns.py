"""The columns and tables of pandas, Polars and Arrow, known without importing any of them."""

from __future__ import annotations

from typing import Any

_FLOATS = "float", "double", "halffloat", "bfloat"


def is_table(value: object) -> bool:
    return hasattr(type(value), "columns") and hasattr(type(value), "__array__")


def is_arrows(value: object) -> bool:
    return type(value).__module__.startswith("pyarrow.")


def is_float(dtype: object) -> bool:
    """Of any library's dtype."""
    kind = getattr(dtype, "kind", None)
    if isinstance(kind, str):
        return kind == "f"
    return str(dtype).rpartition(".")[2].lower().startswith(_FLOATS)


def decoded(data: Any) -> Any:
    """Arrow gives NumPy some other value for each gap in a chunked, dictionary-encoded column."""
    if not is_arrows(data):
        return data
    if is_table(data):
        return data.from_arrays(list(map(decoded, data.columns)), data.schema.names)
    kind = getattr(data, "type", None)
    return data.cast(kind.value_type) if kind and hasattr(kind, "index_type") else data


def not_of_floats(data: Any) -> list[Any]:
    """Those columns of a table, or a lone column, that may hold integers."""
    if is_arrows(data):
        found = data.columns if is_table(data) else [data]
        return [column for column in found if not is_float(getattr(column, "type", "float"))]
    if not is_table(data):
        return [] if is_float(getattr(data, "dtype", "float")) else [data]
    places = [at for at, dtype in enumerate(getattr(data, "dtypes", ())) if not is_float(dtype)]
    by_place = getattr(data, "iloc", data)
    return [by_place[:, at] for at in places]


def as_list(column: Any) -> list[Any]:
    """Its values as Python's, with every digit. It is empty if the library cannot give them."""
    if hasattr(type(column), "dims"):  # xarray's, which may wrap one of pandas'
        column = column.data
    for name in "to_pylist", "to_list", "tolist":
        if hasattr(type(column), name):
            return list(getattr(column, name)())
    return []
