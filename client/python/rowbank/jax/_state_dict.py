"""The tables' part of a checkpoint, as a pytree that any checkpointer of arrays can store.

Each table has the same two leaves whatever it holds, since checkpointers restore into a template.
Neither is empty, which Orbax refuses, and neither has 64 bits, which JAX would truncate.
docs/internals/formats.md has the layout.
"""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rowbank import _saved_rows, _saved_state, _snapshots
from rowbank._bank import Table
from rowbank._builder import Builder
from rowbank._contents import Contents, CopiedRows
from rowbank._errors import (
    DataLossError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
)
from rowbank._placement import Placement
from rowbank._saved_rows import VALUES, Arrays, as_bytes, from_bytes
from rowbank._saved_state import SavedState, WithState
from rowbank._spec import keep_same_state

_FORMAT = 1
_ROWS, _STATE = "rows", "state"


class SavedTable(NamedTuple):
    """One table of a state dict, which has been found whole and fit for the model's."""

    contents: Contents
    ragged_sizes: dict[str, int]


def save(
    placements: Mapping[str, Placement], ragged_sizes: Mapping[str, dict[str, int]]
) -> dict[str, Any]:
    large = {name: one.table for name, one in placements.items()}
    large = {name: table for name, table in large.items() if not _saved_rows.is_inline(table)}
    snapshot = None
    if live := [table for table in large.values() if table.snapshot is None]:
        # Taken by name, so that pruning spares it: that cannot see into Orbax's compressed files.
        names = [table.name for table in live]
        snapshot = live[0].bank.snapshot(_snapshots.new_name("jax"), tables=names).name
    entries = {}
    for name, placement in placements.items():
        header = {"version": _FORMAT, "snapshot": snapshot, "ragged_sizes": ragged_sizes[name]}
        if table := large.get(name):
            origin = [table._key[0], table.describe().step]
            where = {"snapshot": table.snapshot or snapshot, "name": table.name, "origin": origin}
            entries[name] = _entry(header, _saved_rows.reference(placement, where), SavedState(0))
        else:
            entries[name] = _entry(header, *_rows_and_state(placement))
    return entries


def read(tables: Mapping[str, Table], state: Any) -> dict[str, SavedTable]:
    """Checks a state dict against the tables, and changes nothing."""
    _check_is_dict(state)
    if set(state) != set(tables):
        raise InvalidArgumentError(
            f"the state dict has the tables {list(state)}, but the model has {list(tables)}"
        )
    return {name: _read_table(name, table, state[name]) for name, table in tables.items()}


def snapshot_of(state: Mapping[str, Any]) -> str | None:
    """Returns the snapshot that was taken for a state dict, or None if it holds all of its rows.

    Delete that with `Bank.delete_snapshot` once no copy of the state dict is needed.
    """
    _check_is_dict(state)
    name, entry = next(iter(state.items()))
    with _opened(name, entry) as (header, _):
        snapshot: str | None = header["snapshot"]
    return snapshot


class _RowsWithState(WithState):
    """Saved rows with their saved state, which replace a table in one move."""

    def __init__(self, table: Table, rows: Contents, saved: SavedState) -> None:
        super().__init__(table.optimizer, saved)
        self._rows = rows
        self._check(table)

    @property
    def fingerprint(self) -> str:
        return self._rows.fingerprint

    def spec_changes(self, current: Table, keep_state: bool) -> dict[str, Any]:
        return self._rows.spec_changes(current, False)

    def fit_in_place(self, table: Table) -> bool:
        return False

    def are_in(self, table: Table) -> bool:
        return self._rows.are_in(table)

    def fill(self, builder: Builder, current: Table, keep_state: bool) -> int:
        self._rows.fill(builder, current, False)
        if self._saved.arrays or "headers" in self._saved.extras:
            self._load_arrays(builder)
        return self._saved.step


def _rows_and_state(placement: Placement) -> tuple[Arrays, SavedState]:
    def read(kept: Table) -> tuple[Arrays, SavedState]:
        return _saved_rows.as_arrays(placement, kept), _saved_state.as_arrays(placement, kept)

    placement.table.bank.flush()
    return placement.table._at_one_moment(read)


def _entry(header: dict[str, Any], rows: Arrays, state: SavedState) -> Arrays:
    values = rows.pop(VALUES)
    header = header | {"step": state.step, "is_empty": not values.size}
    parts = {"rows": rows, "optimizer": state.arrays, "extras": state.extras}
    arrays: dict[str, Any] = {
        f"{part}/{key}": array for part, some in parts.items() for key, array in some.items()
    }
    file = io.BytesIO()
    np.savez(file, header=as_bytes(header), **arrays)
    return {
        _ROWS: values if values.size else np.zeros((1, values.shape[1]), np.float32),
        _STATE: np.frombuffer(file.getbuffer(), np.uint8),
    }


def _read_table(name: str, table: Table, entry: Any) -> SavedTable:
    with _opened(name, entry) as (header, file):
        rows, optimizer, extras = (
            {key.removeprefix(part): file[key] for key in file if key.startswith(part)}
            for part in ("rows/", "optimizer/", "extras/")
        )
        state = SavedState(header["step"], optimizer, extras)
        values = np.asarray(entry[_ROWS])
        rows[VALUES] = values[:0] if header["is_empty"] else values
        sizes = dict(header["ragged_sizes"])
    if _saved_rows.is_reference(rows):
        return SavedTable(_in_snapshot(table, values), sizes)
    described = rows.get(_saved_rows.DESCRIPTION)
    description = {} if described is None else _saved_rows.read_description(table, described)
    if table.rows is None and not description:
        raise InvalidArgumentError(
            f"table {table.name!r} is open, but the state dict has one of {len(values)} rows"
        )
    contents = _saved_rows.contents_of(table, rows, description)
    return SavedTable(_RowsWithState(table, contents, state), sizes)


def _in_snapshot(table: Table, reference: Any) -> Contents:
    where = _saved_rows.read_description(table, np.ascontiguousarray(reference).view(np.uint8))
    source = _saved_rows.open_snapshot(table, where)
    if not keep_same_state(source.optimizer, table.optimizer):
        raise InvalidArgumentError(
            f"table {table.name!r} learns by {table.optimizer}, but the saved state for it is that "
            f"of {source.optimizer}. Create it with an optimizer of the same kind"
        )
    return CopiedRows(source, takes_rule=False, origin=where["origin"])


def _check_is_dict(state: Any) -> None:
    if not isinstance(state, Mapping) or not state:
        raise InvalidTypeError(
            f"expected the dict that Tables.state_dict() returned, not {type(state).__name__}"
        )


@contextlib.contextmanager
def _opened(name: str, entry: Any) -> Iterator[tuple[dict[str, Any], Any]]:
    """Gives the header and the archive of a table's entry, and reports damage to either."""
    try:
        packed = np.asarray(entry[_STATE])
        if packed.dtype != np.uint8:
            raise ValueError(f"it has been cast to {packed.dtype}")
        with np.lib.npyio.NpzFile(io.BytesIO(packed.tobytes())) as file:
            header = from_bytes(file["header"])
            if header["version"] > _FORMAT:
                raise FailedPreconditionError(
                    f"table {name!r}: saved in format {header['version']} by a newer Rowbank; this "
                    f"one reads format {_FORMAT}"
                )
            yield header, file
    except (Error, MemoryError):
        raise
    except Exception as error:  # A damaged archive raises errors of a dozen kinds.
        raise DataLossError(
            f"table {name!r}: its entry is not as Tables.state_dict() returned it: {error!r}"
        ) from None
