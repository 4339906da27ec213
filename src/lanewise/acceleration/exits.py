"""Where a region can end, and what it must then hand back. See Note [Sites and exits]."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lanewise.acceleration.flow import Holds
from lanewise.acceleration.instructions import Place
from lanewise.acceleration.reading.context import Store, can_leave
from lanewise.acceleration.reading.finalisers import may_finalise
from lanewise.acceleration.reading.frames import Frame, Reader
from lanewise.acceleration.reading.memory import SizeStop
from lanewise.acceleration.reading.operators import loop_site
from lanewise.acceleration.reading.script import Host, Stop
from lanewise.acceleration.reading.steps import gathered
from lanewise.acceleration.reading.values import (
    Array,
    Function,
    Items,
    Marker,
    Selection,
    Value,
    reached_from,
)
from lanewise.acceleration.rewriting import Command, Layout
from lanewise.native.records import Action

_MOST_IDLE_STATEMENTS = 8  # that only view arrays or read elements, before any work


class Exit(NamedTuple):
    commands: list[tuple[Command | int | Place, Value]]
    stores: dict[Store, Value]

    def values(self) -> list[Value]:
        return reached_from([*(value for _, value in self.commands), *self.stores.values()])


class Landing(NamedTuple):
    """A point at which a reading could have ended."""

    visits: int  # of the outermost frame, to its places
    steps: int
    work: int
    is_inexact: bool


class Landed(Exception):
    """The reading has come as far as it was to."""


class Outermost(Frame):
    """The frame that Python has. It reads until `limit`, or else notes where it could land."""

    def __init__(
        self,
        reader: Reader,
        layout: Layout,
        start: Place,
        scopes: Mapping[str, Host],
        limit: int | None,
    ) -> None:
        super().__init__(reader, Function(layout.flow.code, scopes.__getitem__, {}))
        self.layout, self.place, self._start, self._limit = layout, start, start, limit
        self._landing: Landing | None = None
        self._at_a_site: Landing | None = None
        self._visits = self._statements = 0
        slots, variables = layout.inputs(start)
        given = iter(reader.script.arguments)
        self.stack += (next(given) if each.holds is Holds.VALUE else Marker.NULL for each in slots)
        for variable in variables:
            self.variables[variable] = next(given)
        if not reader.is_free:
            reader.memory.stacked += (each for each in self.stack if isinstance(each, Host))
        self._initial = [*self.variables]
        held = [each.example for each in self.variables if isinstance(each, Host)]
        # Python drops the stack's values as it uses them, so one with a finaliser allows one step.
        if any(isinstance(each, Host) and may_finalise(each, held) for each in self.stack):
            reader.may_inline = False

    def arrive(self, place: Place) -> None:
        reader = self.reader
        self._visits += 1
        if self._visits == self._limit:
            raise Landed
        if self._visits > 1:
            if self._limit is None and self._can_land(place):
                counts = len(reader.steps), len(reader.work)
                self._landing = Landing(self._visits, *counts, reader.is_inexact)
                self._at_a_site = self._landing if place in self.layout.sites else self._at_a_site
            if place in self.flow.loops and not place.starts_a_turn:
                raise loop_site()
            if not reader.may_inline:
                raise Stop("it may take one step only")
            if not (reader.work or reader.is_inexact):
                self._check_prospects(place)
        super().arrive(place)

    def landing_for(self, stop: Stop | None) -> Landing | None:
        """As late as can be if Python has to take the next step. If another region could take it,
        at a site."""
        is_at_the_stop = self._landing and self._landing.visits == self._visits
        if stop and is_at_the_stop and (stop.step or stop.is_brief or type(stop) is not SizeStop):
            return self._landing
        return self._at_a_site or self._landing

    def _check_prospects(self, place: Place) -> None:
        """What comes before the first array is better left to Python and a later site, unless it
        makes something, such as a list, that a region is freer to use than Python's own."""
        reader, statements = self.reader, self.layout.statements
        if place in statements:
            self._statements += 1
        if self._statements > _MOST_IDLE_STATEMENTS:
            raise Stop("it has no work for a kernel")
        if place in (statements if self._start in statements else self.layout.sites):
            has_made = any(not isinstance(x, Host | Marker) for x in (*self.variables, *self.stack))
            if not (reader.has_met_an_array or has_made or reader.error_states):
                raise Stop("it has no work for a kernel")

    def load(self, variable: int) -> Value:
        value = super().load(variable)
        may_be_unbound = self.flow.states[self._start].maybe_unbound >> variable & 1
        if may_be_unbound and isinstance(value, Host) and value.kind is UnboundLocalError:
            raise Stop("a variable is unbound")
        return value

    def store(self, variable: int, value: Value) -> None:
        old = self.variables[variable]
        is_dropped = old is self._initial[variable] and old is not value
        if is_dropped and isinstance(old, Host) and may_finalise(old):
            raise Stop("it drops an object that has a finaliser")
        super().store(variable, value)

    def _can_land(self, place: Place) -> bool:
        if place not in self.flow.landings or self.reader.error_states:
            return False
        slots = self.flow.states[place].stack[self.flow.base(self._start) :]
        if any(slot.holds is Holds.HIDDEN for slot in slots) or len(slots) != len(self.stack):
            return False
        live = self.flow.live[place]
        doubtful = [
            value
            for variable, value in enumerate(self.variables)
            if type(value) not in (Host, Array) and live >> variable & 1
            if value is not self._initial[variable]
        ]
        doubtful += (each for each in self.stack if each is not Marker.NULL)
        return all(map(can_leave, reached_from([*doubtful, *self.reader.stores.values()])))

    def exit_to(self, place: Place) -> Exit:
        """A dead variable gets None, unless that could end an object's life too soon."""
        flow, none = self.flow, self.reader.script.none
        live, matters = flow.live[place], flow.stored_later[place]
        matters |= flow.states[self._start].maybe_bound
        commands: list[tuple[Command | int | Place, Value]] = []
        for variable, (value, initial) in enumerate(
            zip(self.variables, self._initial, strict=True)
        ):
            if value is initial:
                continue
            if live >> variable & 1 or (isinstance(value, Host) and not value.is_constant):
                commands.append((variable, value))
            elif matters >> variable & 1:
                commands.append((variable, none))
        for value in self.stack:
            commands.append(
                (Command.PUSH_NULL, none) if value is Marker.NULL else (Command.PUSH, value)
            )
        return Exit([*commands, (place, none)], self.reader.stores)

    def returning(self, value: Value) -> Exit | None:
        """None if it cannot. In a frame that has just begun, no closure has seen its cells."""
        flow, stores = self.flow, self.reader.stores
        if self._start is flow.first and not any(x.target is flow.first for x in flow.places):
            own = self._initial[: len(self._initial) - len(flow.code.co_freevars)]
            stores = {
                x: v for x, v in stores.items() if x.name != "cell_contents" or x.owner not in own
            }
        way_out = Exit([(Command.RETURN, value)], stores)
        return way_out if self.place is None and all(map(can_leave, way_out.values())) else None


def new_arrays(reader: Reader, way_out: Exit) -> list[Array]:
    """Those that the kernels must store."""
    for value in way_out.values():
        if isinstance(value, Selection):
            gathered(reader, value)
        elif isinstance(value, Array) and not value.base.host:
            reader.memory.settled(value.base)
    arrays = (each for each in way_out.values() if isinstance(each, Array))
    return [x for x in arrays if not (x.making or x.base.making or x.base.host)]


def written_exit(
    reader: Reader, layout: Layout, way_out: Exit, arrays: list[Array], launched: Host
) -> Host:
    """The end of the script. The kernels have given `launched`, which has the new `arrays`."""
    script = reader.script
    for number, array in enumerate(arrays):
        made = script.made(Action.ITEM, (launched,), None, number) if arrays[1:] else launched
        if not array.ndim and array.kind is not array.dtype.type:  # it comes as a NumPy scalar
            made = reader.later(array.base.scalar or np.asarray, made)
        reader.built[array] = made
    for (owner, name, home), value in way_out.stores.items():
        reader.later(
            setattr if owner else operator.setitem, owner or home, script.constant(name), value
        )
    rest: Value = script.none
    for command, value in reversed(way_out.commands):
        rest = Items(tuple, [script.constant(layout.paths[command]), value, rest])
        reader.host(rest)  # one at a time, as the list may be long
    return reader.host(rest)
