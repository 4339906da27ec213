"""Operands beyond the caches are read in several places at once, which must change no bit.

The sizes at which that starts are lowered here, so that small arrays take those paths.
"""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from cpu_calls import Call, cancelling, data, flip, reduce
from cpu_support import planned_for, python

import lanewise as lw
from lanewise.jit.host import Host, this_host
from lanewise.targets.cpu.loops import reduction, space

PIECE = 1 << 15  # float32s


class OneStream(Host):
    streams = 1


class FourStreams(Host):
    streams = 4


@contextmanager
def from_memory(kind):
    """Yields the launches that have been planned."""
    with (
        mock.patch.multiple(space, last_cache_bytes=lambda: 0, _PREFETCHED_BYTES=1 << 16),
        mock.patch.multiple(
            reduction, _SPREAD_BYTES=1 << 16, _STRETCH_BYTES=1 << 11, _SHORTEST_SPREAD=0
        ),
        planned_for(kind(*this_host())) as launches,
    ):
        yield launches


def doubled_in_place(x, out=None):
    out = x.copy() if out is None else np.copyto(out, x) or out
    return lw.add(out, out, out=out)


STRANDED = {
    "pieces of a map": flip("", lambda t: data(((1 + t % 9) * PIECE + t,)), 0),
    "rows of a map": flip("", lambda t: data((17 + t, 2049 + t)), 1),
    "rows in runs": flip("", lambda t: data((9, 2 + t, 2048)), 1),
    "pixels": flip("", lambda t: data((5 + t, 5000 + t, 3), "uint8"), 1),
    "two operands": Call(
        "", lambda t: [data((3 * PIECE + t,)), data((3 * PIECE + t,))[::-1]], lw.less, np.less
    ),
    "a value for each row": Call(
        "", lambda t: [data((70 + t, 500 + t)), data((70 + t, 1))], lw.less, np.less
    ),
    "in place": Call("", lambda t: [data((5 * PIECE + t,))], doubled_in_place, lambda x: 2 * x),
    "search": reduce("", lambda t: np.arange(19 * PIECE + t) == 9 * PIECE * (t % 3), None, "any"),
    "pieces of a sum": reduce("", lambda t: data(((2 + t % 9) * PIECE + t,)), None),
    "pieces of a few rows": reduce("", lambda t: data((2, 3 * PIECE + t), "float64"), 1),
    "rows of a sum": reduce("", lambda t: data((17 + t, 2000 + t), "float64"), 1),
    "short rows": reduce("", lambda t: data((999 + t, 40 + t)), 1),
    "blocked bytes": reduce("", lambda t: data((6 + t, 40_000 + t), "int8"), 1),
    "around an axis": reduce("", lambda t: data((30, 3 + t, 400 + t), "float64"), (0, 2)),
    "channels": reduce("", lambda t: data((2 * PIECE + t, 3), "float64"), 0, "var"),
    "places": reduce("", lambda t: data((33 + t, 999 + t)), 1, "argmax"),
    "sums of three": reduce("", lambda t: data((2 * PIECE + t, 3)), 1),
}
SPREAD = {
    "wide": reduce("", lambda t: data((17 + t, 5000 + t), "float64"), 0),
    "narrow": reduce("", lambda t: data((3000 + t, 20 + t)), 0),
    "full blocks": reduce("", lambda t: np.ones((9000 + t, 32 + t), bool), 0),
    "several runs": reduce("", lambda t: data((5, 2, 9 + t, 999))[:, 0], (0, 1)),
    "places": reduce("", lambda t: data((999 + t, 70), "uint8"), 0, "argmax"),
    "variances": reduce("", lambda t: data((999 + t, 50), "float64"), 0, "var"),
}


@pytest.fixture
def tails(soak):
    return range(66) if soak else (0, 1, 2, 3, 7, 31, 33)


@pytest.mark.parametrize("name", STRANDED)
def test_strands_are_right_and_change_no_bit(name, tails):
    call = STRANDED[name]
    arrays = cancelling(call.operands(7))
    with from_memory(FourStreams) as launches:
        call.check_beside_inaccessible_pages(tails)
        stranded = call.ours(*arrays)
    assert any(each.structure.turn for each in launches)
    with from_memory(OneStream) as launches:
        assert call.ours(*arrays).tobytes() == stranded.tobytes()
    assert not any(each.structure.turn for each in launches)


@pytest.mark.parametrize("name", SPREAD)
def test_batches_of_distant_rows_take_each_row_once_however_they_prefetch(name, tails):
    call = SPREAD[name]
    arrays = cancelling(call.operands(31))
    with from_memory(OneStream) as launches:
        call.check_beside_inaccessible_pages(tails)
        in_order = call.ours(*arrays)
    assert any(getattr(each.structure, "in_order", False) for each in launches)
    with from_memory(FourStreams) as launches:
        assert call.ours(*arrays).tobytes() == in_order.tobytes()
    assert launches[0].structure.spread
    assert not launches[0].structure.in_order


def test_widened_pieces_of_columns_change_no_bit(tails, set_threads):
    call = reduce("", lambda t: data((64 + t, 33_000 + 99 * t)), 0)
    arrays, seen = cancelling(call.operands(7)), set()
    for threads in (1, 2, 32):
        set_threads(threads)
        with from_memory(OneStream) as launches:
            seen.add(call.ours(*arrays).tobytes())
            call.check_beside_inaccessible_pages(tails if threads == 2 else ())
        assert launches[0].structure.widened == (threads < 32)
    assert len(seen) == 1


def test_large_calls_fit_a_small_stack():
    source = """
        import threading
        x = np.ones((256, 65536), np.float32)
        lw.set_num_threads(1)
        calls = [(op, axis) for op in (lw.sum, lw.var, lw.flip) for axis in (0, 1)]
        work = lambda: print(sum(op(x, axis).flat[0] for op, axis in calls))
        work()
        threading.stack_size(64 << 10)
        threading.Thread(target=work).start()
    """
    assert python(source).split() == ["65794.0"] * 2


def test_streaming_strands_are_right_at_every_alignment():
    x = data((9, 6001, 3), "uint8")
    with from_memory(FourStreams) as launches:
        for offset in range(65):
            block = np.full(x.nbytes + 256, 0xAB, np.uint8)
            out = lw.flip(x, 1, out=np.ndarray(x.shape, x.dtype, block, 64 + offset))
            assert np.array_equal(out, x[:, ::-1])
            out[...] = 0xAB
            assert (block == 0xAB).all()
    assert all(each.structure.turn and each.structure.sweep.streaming for each in launches)
