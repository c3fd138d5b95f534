"""The state of a table's optimizer, in the places where Keras saves it.

A converted table's state belongs to the Keras optimizer, and shows in that one's slots. A table
with its own rule keeps its state whatever steps it, and that is saved beside the layer's rows. A
state that is loaded reaches the servers at the next step.
"""

from __future__ import annotations

import functools
import gc
import weakref
from typing import Any

import keras
import numpy as np

from rowbank import _saved_rows, _saved_state
from rowbank._arrays import Floats
from rowbank._errors import InvalidArgumentError
from rowbank._saved_state import SavedState
from rowbank._spec import Adam, Optimizer, keep_same_state
from rowbank.keras import _packing, _rules
from rowbank.keras._rows import Rows
from rowbank.keras._saveable import Checkpointed
from rowbank.keras._slot import Access


class OwnState(Checkpointed, keras.Operation):  # type: ignore[misc]
    """A child of a layer, which Keras and TensorFlow save with it. It has the table's own state."""

    def __init__(self, rows: Rows) -> None:
        super().__init__(name="table_state")
        self._rows = rows

    def save_own_variables(self, store: Any) -> None:
        store["0"] = self._saved()

    def load_own_variables(self, store: Any) -> None:
        if "0" in list(store.keys()):
            self._restore(np.asarray(store["0"]))

    def _saved(self) -> Floats:
        return self._rows.save_state()

    def _restore(self, array: Floats) -> None:
        self._rows.load_state(array)


class FollowedState:
    """The state that one Keras optimizer has for a converted table."""

    def __init__(self, rows: Rows, rule: Optimizer, epsilon: float) -> None:
        self._rows = rows
        self._rule = rule
        self._epsilon = epsilon
        self._updates = 0  # The optimizer's count, as of the last push.
        self._parts = _rules.parts_of(rule)
        self._loaded: dict[str, Floats] = {}  # Slots that the servers do not have.
        self._fetched: tuple[object, dict[str, Floats]] = None, {}

    @property
    def is_on_servers(self) -> bool:
        return not self._loaded and self._servers_have_it()

    def access(self, name: str) -> Access | None:
        if name not in self._parts:
            return None
        read, write = functools.partial(self._read, name), functools.partial(self._write, name)
        return Access(read, write, lambda: self.is_on_servers)

    def reset(self, *, to_servers: bool) -> None:
        """Becomes the state that the table has, or else a fresh one."""
        self._loaded, self._updates = {}, 0
        if to_servers:
            self._rows.placement.state_holder = weakref.ref(self)
        elif self._rows.placement.state_holder() is self:
            self._rows.placement.state_holder = lambda: None

    def detach(self) -> None:
        """Fetches the state for good, because another optimizer is about to replace it."""
        self._loaded = {name: self._read(name) for name in self._parts}

    def is_ready(self, iterations: int) -> bool:
        is_held = self._rows.placement.state_holder() is self
        return is_held and not self._loaded and not self._was_set_back(iterations)

    def pushed(self, iterations: int) -> None:
        self._updates = iterations + 1

    def start(self, rule: Optimizer, iterations: int) -> None:
        """Gives the table this state, for the step that follows so many."""
        placement = self._rows.placement
        if placement.state_holder() not in (None, self):
            gc.collect()  # An optimizer that has been dropped may linger in a cycle of references.
        if (holder := placement.state_holder()) not in (None, self):
            holder.detach()
        saved = None
        if self._loaded or self._was_set_back(iterations):
            saved = self._as_state({name: self._read(name) for name in self._parts}, iterations)
            if not self._loaded:
                saved.step = iterations
        elif self._rows.was_loaded and iterations and not self._parts:
            saved = SavedState(iterations)
        _saved_state.start_training(placement, rule, saved, self._servers_have_it())
        self.reset(to_servers=True)

    def _was_set_back(self, iterations: int) -> bool:
        """Adam's correction goes by the table's step, which a push can only move forward."""
        return isinstance(self._rule, Adam) and iterations < self._updates

    def _servers_have_it(self) -> bool:
        placement = self._rows.placement
        resumes = placement.keeps_state and keep_same_state(self._rule, self._rows.info.optimizer)
        return placement.state_holder() is self or resumes

    def _read(self, name: str) -> Floats:
        if name in self._loaded:
            return self._loaded[name].copy()
        placement = self._rows.made()
        table = placement.table
        if self._servers_have_it():
            # One pass over the table gives all slots, which Keras asks for one after another.
            if self._fetched[0] != placement.version or name not in self._fetched[1]:
                self._fetched = placement.version, self._as_slots(_saved_state.save(placement))
            return self._fetched[1].pop(name)
        if not _saved_rows.is_inline(table):
            return _packing.pack(_packing.state_as_arrays(SavedState(0)))
        initial = _rules.initial_part(self._rule, self._parts[name])
        return np.full((table.rows or 0, table.dim), initial, np.float32)

    def _write(self, name: str, array: Floats) -> None:
        info = self._rows.info
        if _packing.is_packed(array):
            _packing.unpack(info.name, array)
        elif array.shape != (info.rows, info.dim):
            raise InvalidArgumentError(
                f"table {info.name!r}: the optimizer's {name} must have shape "
                f"{info.rows, info.dim}, not {array.shape}"
            )
        self._loaded[name] = array.copy()

    def _as_slots(self, state: SavedState) -> dict[str, Floats]:
        slots = {}
        for name, part in self._parts.items():
            if state.extras:
                own = {part: state.arrays[part]} if state.arrays else {}
                arrays = _packing.state_as_arrays(SavedState(state.step, own, state.extras))
                slots[name] = _packing.pack(arrays)
            else:
                slots[name] = _rules.as_slot(self._rule, state.arrays[part])
        return slots

    def _as_state(self, slots: dict[str, Floats], iterations: int) -> SavedState:
        state = SavedState(iterations)
        for name, array in slots.items():
            if _packing.is_packed(array):
                own = _packing.state_from_arrays(_packing.unpack(self._rows.info.name, array))
                state = SavedState(own.step, state.arrays | own.arrays, own.extras)
            else:
                state.arrays[self._parts[name]] = _rules.from_slot(self._rule, array, self._epsilon)
        return state
