"""The arguments of a region's graph, and the Sizes that their extents, strides and ints are."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import cast

import numpy as np

from lanewise.acceleration.reading.script import Host, Script
from lanewise.core.formula import LEAST, MOST, Opcode
from lanewise.core.sizes import ARITHMETIC, Size, Sizes, value_of
from lanewise.core.spec import Layout
from lanewise.lower.inference import Memo
from lanewise.native.records import Action
from lanewise.runtime.arguments import read_in_place_from_now_on


class Arguments:
    """They are found as the region is read, in the order of Note [Signatures]."""

    def __init__(self, script: Script, pins_sizes: bool) -> None:
        self.script, self.sizes = script, Sizes((), pins_sizes)
        self.memo = Memo()
        self.hosts: list[Host] = []
        #: Whether the script itself depends on a guard of the Sizes.
        self.are_in_script = False
        self._positions: dict[Host, int] = {}
        self._layouts: dict[Host, Layout] = {}
        self._ints: dict[Host, int] = {}
        self._terms: dict[int, Host] = {}  # by identity, as a hash would pin a Size
        self._sources: list[Callable[[], Host]] = []  # of each input of `sizes`

    def position(self, host: Host) -> int:
        if host not in self._positions:
            self._positions[host] = len(self.hosts)
            self.hosts.append(host)
        return self._positions[host]

    def layout(self, host: Host) -> Layout:
        """Of an array or a NumPy scalar."""
        if host not in self._layouts:
            self.position(host)
            array = np.asarray(host.example)
            if isinstance(host.example, np.generic):
                read_in_place_from_now_on(host.example, array)
            shape = tuple([self.sizes.add(extent, least=0) for extent in array.shape])
            self._layouts[host] = Layout(shape, tuple(map(self.sizes.add, array.strides)))
            axes = range(array.ndim)
            self._sources += (lambda axis=axis: self.extent(host, axis) for axis in axes)
            self._sources += (lambda axis=axis: self._stride(host, axis) for axis in axes)
        return self._layouts[host]

    def size(self, host: Host) -> int:
        """Of an int. One beyond 64 bits keeps its value."""
        if host.is_constant or not LEAST <= host.example <= MOST:
            return cast(int, self.script.guard_value(host))
        if host not in self._ints:
            self.position(host)
            self._ints[host] = self.sizes.add(host.example)
            self._sources.append(lambda: host)
        return self._ints[host]

    def extent(self, host: Host, axis: int) -> Host:
        return self.script.fetched(Action.EXTENT, (host,), host.example.shape[axis], axis)

    def _stride(self, host: Host, axis: int) -> Host:
        strides = self.script.attribute(host, "strides")
        return self.script.call(operator.getitem, strides, self.script.constant(axis))

    def host_of(self, size: int) -> Host:
        """The int that a Size stands for. One that it merely equals may come from it in turn."""
        self.are_in_script = True
        term = cast("Size | int", size)
        if not isinstance(term, Size) or term.least == term.most:
            return self.script.constant(value_of(term))
        if id(term) not in self._terms:
            self._terms[id(term)] = self._worked_out(term)
        return self._terms[id(term)]

    def _worked_out(self, term: Size) -> Host:
        left, right = cast(int, term.left), cast(int, term.right)
        if term.opcode is Opcode.INPUT:
            return self._sources[left]()
        return self.script.call(ARITHMETIC[term.opcode], self.host_of(left), self.host_of(right))
