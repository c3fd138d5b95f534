"""What a table's rows can be replaced with: arrays, another table's rows, or initial values."""

from __future__ import annotations

import contextlib
import secrets
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowbank._arrays import Floats, Ids
from rowbank._bank import Bank, SparseVariable, Table
from rowbank._builder import Builder, Portion
from rowbank._entries import PatternValues
from rowbank._keys import Keys, Texts, as_names, ids_of
from rowbank._spec import Initializer, encode_init, keep_same_state

# Rows are read and written about this many floats at a time.
_BATCH_FLOATS = 1 << 22

# It is called before each write, and may be called more than once.
BeforeChange = Callable[[], None]


class Contents:
    """New rows for a table. They are written in place if they can be, or else fill a new table."""

    origin: list[int] | None = None
    """After `fill`: the id and the step of the table whose optimizer state came with the rows."""

    @property
    def fingerprint(self) -> str:
        """Equal contents have equal fingerprints, on all ranks."""
        raise NotImplementedError

    @property
    def pattern_source(self) -> Table | None:
        """A sparse variable with the new pattern, if that is another than the present one."""
        return None

    def prepared(self, current: Table) -> contextlib.AbstractContextManager[Contents]:
        """Gives what to use in place of these contents, after any work on the servers."""
        return contextlib.nullcontext(self)

    def spec_changes(self, current: Table, keep_state: bool) -> dict[str, Any]:
        return {}

    def fit_in_place(self, table: Table) -> bool:
        return not self.spec_changes(table, True)

    def write(self, table: Table, before_change: BeforeChange) -> None:
        """Changes the rows that differ, and leaves the optimizer's state alone."""

    def are_in(self, table: Table) -> bool:
        def stop() -> None:
            raise _Differs

        try:
            self.write(table, stop)
        except _Differs:
            return False
        return self.fit_in_place(table)

    def fill(self, builder: Builder, current: Table, keep_state: bool) -> int:
        """Fills a new table, with the state of `current` if `keep_state`, and returns its step."""
        step = builder.copy(current, Portion.STATE) if keep_state else 0
        self.write(builder.table, lambda: None)
        return step


class _Differs(Exception):
    pass


class DenseRows(Contents):
    """Row i of `values` for id i. With `resizes`, the table takes their shape."""

    def __init__(self, values: Floats, *, resizes: bool = False) -> None:
        self._values = values
        self._resizes = resizes

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self._values)

    def spec_changes(self, current: Table, keep_state: bool) -> dict[str, Any]:
        rows, dim = self._values.shape
        if not self._resizes or (rows, dim) == (current.rows, current.dim):
            return {}
        padding = current.padding_id
        return {
            "rows": rows,
            "dim": dim,
            "padding_id": None if padding is None or padding >= rows else padding,
        }

    def write(self, table: Table, before_change: BeforeChange) -> None:
        for ids in id_batches(len(self._values), table.dim):
            values = self._values[ids[0] : ids[-1] + 1]
            differ = (read_rows(table, ids) != values).any(axis=1) & (ids != table.padding_id)
            if differ.any():
                before_change()
                table.assign(ids[differ], values[differ])

    def fill(self, builder: Builder, current: Table, keep_state: bool) -> int:
        same_shape = not self.spec_changes(current, keep_state)
        return super().fill(builder, current, keep_state and same_shape)


class StoredRows(Contents):
    """All that an open table stores. Its other rows read as `seed` and `init` have them."""

    def __init__(self, names: Ids | Texts, values: Floats, seed: int, init: Any) -> None:
        self._names = names
        self._values = values
        self._initial = {"seed": seed, "init": tuple(init)}

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self._values) + repr(self._initial)

    def spec_changes(self, current: Table, keep_state: bool) -> dict[str, Any]:
        same = self._initial == {"seed": current.seed, "init": encode_init(current.init)}
        return {} if same else self._initial

    def write(self, table: Table, before_change: BeforeChange) -> None:
        ids = ids_of(as_names(table.keys, self._names))
        order = np.argsort(ids)
        rising, present = ids[order], np.zeros(len(ids), bool)
        for names, values in table.scan():
            stored = ids_of(as_names(table.keys, names))
            kept = _among(stored, rising)
            places = order[rising.searchsorted(stored[kept])]
            present[places] = (self._values[places] == values[kept]).all(axis=1)
            if not kept.all():
                before_change()
                table.delete(names[~kept])
        missing = np.flatnonzero(~present)
        for batch in id_batches(len(missing), table.dim):
            before_change()
            table.assign(self._names[missing[batch]], self._values[missing[batch]])


class SparseEntries(Contents):
    """The entries of a sparse variable, in CSR order."""

    def __init__(self, rows: Ids, columns: Ids, values: Floats) -> None:
        self._entries = rows, columns, values

    @property
    def fingerprint(self) -> str:
        return "".join(fingerprint_of(np.asarray(one)) for one in self._entries)

    @contextlib.contextmanager
    def prepared(self, current: Table) -> Iterator[Contents]:
        if self.fit_in_place(current):
            yield self
            return
        shape, name = (current.rows, current.dim), f"loading~{secrets.token_hex(6)}"
        entries = current.bank.create_sparse(
            name, self._entries, shape=shape, optimizer=current.optimizer
        )
        try:
            yield CopiedRows(entries)
        finally:
            current.bank.drop_table(name)

    def fit_in_place(self, table: Table) -> bool:
        assert isinstance(table, SparseVariable)
        if table._key[1] == 0:  # It only describes a table.
            return False
        rows, columns, _ = self._entries
        return np.array_equal(rows, table.row_indices) and np.array_equal(columns, table.indices)

    def write(self, table: Table, before_change: BeforeChange) -> None:
        assert isinstance(table, SparseVariable)
        if not np.array_equal(table.values(), self._entries[2]):
            before_change()
            table.assign(PatternValues(self._entries[2]))

    def fill(self, builder: Builder, current: Table, keep_state: bool) -> int:
        step = builder.copy(current, Portion.WHOLE)
        self.write(builder.table, lambda: None)
        return step


class CopiedRows(Contents):
    """The rows of `source`, which the servers copy. Its state comes too, unless one is to be kept.

    Args:
        source: A live table, or one of a snapshot.
        takes_rule: Whether the new table may have the source's optimizer in place of its own.
        origin: The id and the step of the table that `source` shows.
    """

    def __init__(
        self, source: Table, *, takes_rule: bool = True, origin: list[int] | None = None
    ) -> None:
        self._source = source
        self._takes_rule = takes_rule or isinstance(source, SparseVariable)
        self._source_origin = origin

    @property
    def fingerprint(self) -> str:
        return repr(self._source._key)

    @property
    def pattern_source(self) -> Table | None:
        return self._source if isinstance(self._source, SparseVariable) else None

    def spec_changes(self, current: Table, keep_state: bool) -> dict[str, Any]:
        changes = {name: self._source._fields[name] for name in ("seed", "init")}
        if self._takes_rule and not self._keeps(current, keep_state):
            changes["optimizer"] = self._source._fields["optimizer"]
        return changes

    def fit_in_place(self, table: Table) -> bool:
        return False

    def are_in(self, table: Table) -> bool:
        same = self._source_origin == [table._key[0], table.describe().step]
        return same and table.frozen and self._source._info.frozen

    def fill(self, builder: Builder, current: Table, keep_state: bool) -> int:
        if self._keeps(current, keep_state):
            builder.copy(self._source, Portion.VALUES)
            return builder.copy(current, Portion.STATE)
        if not keep_same_state(self._source.optimizer, builder.table.optimizer):
            builder.copy(self._source, Portion.VALUES)
            return 0
        self.origin = self._source_origin
        return builder.copy(self._source, Portion.WHOLE)

    @staticmethod
    def _keeps(current: Table, keep_state: bool) -> bool:
        return keep_state and not isinstance(current, SparseVariable)


class InitialRows(Contents):
    """Rows that all read as `init` has them, and take no space, but for zeros at `zero_id`."""

    def __init__(self, init: Initializer, seed: int, zero_id: int | None = None) -> None:
        self._zero_id = zero_id
        self._initial = {"seed": seed, "init": encode_init(init)}

    @property
    def fingerprint(self) -> str:
        return repr(self._initial)

    def spec_changes(self, current: Table, keep_state: bool) -> dict[str, Any]:
        return self._initial

    def write(self, table: Table, before_change: BeforeChange) -> None:
        if self._zero_id is not None:
            table.assign([self._zero_id], np.zeros((1, table.dim), np.float32))


def read_rows(table: Table, ids: Ids | Keys | None = None) -> Floats:
    """Looks rows up, by default all of them, without rounding them to the Bank's wire_dtype."""
    bank = table.bank
    if bank.wire_dtype != "float32":
        bank = Bank._shared_for(bank._origin | {"wire_dtype": "float32"})
    count = table.rows or 0 if ids is None else len(ids)
    values = np.empty((count, table.dim), np.float32)
    if ids is not None:
        bank._connection().lookup([(table._handle(), ids, None, values, None)])
        return values
    for batch in id_batches(count, table.dim):
        out = values[batch[0] : batch[-1] + 1]
        bank._connection().lookup([(table._handle(), batch, None, out, None)])
    return values


def id_batches(count: int, dim: int) -> Iterator[Ids]:
    """Yields the numbers below `count`, in runs."""
    size = _BATCH_FLOATS // dim
    for start in range(0, count, size):
        yield np.arange(start, min(start + size, count), dtype=np.int64)


def fingerprint_of(array: NDArray[Any]) -> str:
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    return f"{array.shape}{zlib.crc32(data):08x}"


def _among(ids: Ids, rising: Ids) -> NDArray[np.bool_]:
    if not len(rising):
        return np.zeros(len(ids), bool)
    found: NDArray[np.bool_] = rising[rising.searchsorted(ids).clip(max=len(rising) - 1)] == ids
    return found
