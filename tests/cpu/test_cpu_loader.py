"""Machine code is unloaded under the compiler's lock, and only once."""

import gc
from unittest import mock

from llvmlite.binding import ResourceTracker

from lanewise.core.dtypes import INT64
from lanewise.jit.builder import Module, Procedure
from lanewise.jit.host import this_host
from lanewise.jit.loader import Library


def loaded():
    module = Module(this_host())
    function = Procedure(module, "one", INT64)
    function.give(function.value(1))
    return Library(module)


def test_code_that_the_collector_drops_waits_for_the_next_load():
    gc.collect()
    library = loaded()
    library.itself = library
    with mock.patch.object(
        ResourceTracker, "close", autospec=True, side_effect=ResourceTracker.close
    ) as close:
        del library
        gc.collect()
        assert not close.called
        assert loaded().addresses["one"]
        assert close.call_count == 1
