"""The calls that an exported program holds as text must open in every later release."""

import json
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.graph import as_tuple
from lanewise.interop import portable

#: Each row has a call as the last release of format 1 wrote it, and the results that that gave.
FORMAT_1 = Path(__file__).parents[1] / "data" / "calls_format_1.jsonl"
ROWS = list(map(json.loads, FORMAT_1.read_text().splitlines()))


def arrays(stored):
    return [np.array(values, dtype) for dtype, values in stored]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_a_call_of_format_1_gives_the_same_results(row):
    results = portable.loaded(json.dumps(row["call"]))(row["numbers"], arrays(row["arrays"]))
    # A derivative is stored as the call that it is of, and its rules may round anew.
    tolerance = 1e-14 if row["call"]["derivatives"] else 0
    for result, wanted in zip(as_tuple(results), arrays(row["results"]), strict=True):
        np.testing.assert_allclose(result, wanted, tolerance, strict=True)


def test_a_later_format_asks_for_an_upgrade():
    later = ROWS[0]["call"] | {"format": portable.FORMAT + 1}
    with pytest.raises(lw.InvalidArgumentError, match="upgrade lanewise"):
        portable.loaded(json.dumps(later))
