"""A table's values as a framework's checkpoint holds them: as arrays, or by naming a snapshot.

docs/internals/formats.md lists the arrays. Their keys here are suffixes to the weight's name.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rowbank import _job, _limits, _snapshots
from rowbank._arrays import Floats, Ids, as_floats, as_ids
from rowbank._bank import SparseVariable, Table
from rowbank._contents import Contents, CopiedRows, DenseRows, SparseEntries, StoredRows, read_rows
from rowbank._errors import (
    Checking,
    DataLossError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from rowbank._extension import native
from rowbank._keys import as_names, as_texts, ids_of
from rowbank._placement import Placement
from rowbank._spec import check_fits, encode_init

Arrays: TypeAlias = dict[str, NDArray[Any]]

VALUES, IDS, KEYS, INDICES, DESCRIPTION = SUFFIXES = "", ".ids", ".keys", ".indices", ".table"
FORMAT = 2
_REFERENCE_BYTES = 1024


def is_inline(table: Table) -> bool:
    """Whether a checkpoint holds the table's rows, and does not name a snapshot."""
    return _limits.bytes_of(table) <= _limits.max_tensor_bytes()


def save(placement: Placement) -> Arrays:
    table = placement.table
    table.bank.flush()
    if not is_inline(table):
        return reference(placement, snapshot_of(placement, reuse=False))
    return table._at_one_moment(lambda kept: as_arrays(placement, kept))


def as_arrays(placement: Placement, table: Table) -> Arrays:
    """Reads the rows from `table`, which is the layer's own or a snapshot of it."""
    if isinstance(table, SparseVariable):
        return {VALUES: table.values(), INDICES: np.stack([table.row_indices, table.indices])}
    if table.rows is not None:
        return {VALUES: dense_rows(placement, table)}
    names, values = stored_rows(table)
    initial = {"seed": table.seed, "init": encode_init(table.init)}
    named = {IDS: names} if table.keys == "integer" else {KEYS: as_bytes(names.tolist())}
    return {VALUES: values, **named, DESCRIPTION: describe(placement, initial)}


def dense_rows(placement: Placement, table: Table | None = None) -> Floats:
    values = read_rows(table or placement.table)
    if placement.padding_row is not None:
        values[placement.table.padding_id] = placement.padding_row
    return values


def stored_rows(table: Table) -> tuple[NDArray[Any], Floats]:
    """Returns the ids or keys of all stored rows, in rising order, and their values."""
    nothing = (
        np.empty(0, np.int64 if table.keys == "integer" else object),
        np.empty((0, table.dim), np.float32),
    )
    names, values = (np.concatenate(part) for part in zip(nothing, *table.scan(), strict=True))
    order = np.argsort(names)
    return names[order], values[order]


def local_rows(placement: Placement) -> tuple[Floats, Ids | None]:
    """Returns all rows of a bounded table, or an open one's stored rows and their rising ids."""
    table = placement.table
    table.bank.flush()
    _limits.check_fetch(table, len(table) if table.rows is None else table.rows, "to_local()")
    if table.rows is not None:
        return table._at_one_moment(lambda kept: dense_rows(placement, kept)), None
    names, values = table._at_one_moment(stored_rows)
    ids = ids_of(as_names(table.keys, names))
    if table.padding_id is not None:
        row = placement.padding_row
        padding = np.zeros(table.dim, np.float32) if row is None else row
        ids, values = np.append(ids, table.padding_id), np.vstack([values, padding])
    order = np.argsort(ids)
    return values[order], ids[order]


def snapshot_of(placement: Placement, *, reuse: bool) -> dict[str, Any]:
    """Takes a snapshot of the table, once for all ranks, and returns what names it.

    With `reuse`, the last one will do if the table has had no step since.
    """
    table = placement.table
    origin = [table._key[0], table.describe().step]
    if table.snapshot is not None:
        return {"snapshot": table.snapshot, "name": table.name, "origin": origin}
    last = placement.last_snapshot
    if reuse and last and last["origin"] == origin and last["snapshot"] in table.bank.snapshots():
        return last

    def take() -> str:
        return _snapshots.create(
            table.bank._connection(), _snapshots.new_name("state"), table.name, "state_dict"
        ).name

    group = None if placement.alone else _job.group_or_world(placement.group)
    occasion = table._key, origin, placement.version_but_for_steps
    name = take() if group is None else _job.once(group, "take a snapshot", occasion, take)[1]
    placement.last_snapshot = {"snapshot": name, "name": table.name, "origin": origin}
    return placement.last_snapshot


def open_snapshot(table: Table, reference: Mapping[str, Any]) -> Table:
    """Opens the saved table that `snapshot_of` has named, and checks that `table` is like it."""
    try:
        saved = table.bank.table(reference["name"], snapshot=reference["snapshot"])
    except NotFoundError:
        raise NotFoundError(
            f"the checkpoint does not hold the rows of table {reference['name']!r}, which was "
            "larger than rowbank.max_tensor_bytes(). They are in snapshot "
            f"{reference['snapshot']!r}, which is not at {table.bank.address}: it has been "
            "deleted, or is on another cluster. Use a checkpoint whose snapshot `rowbank snapshot "
            "list` shows. Or restore the table from a backup, and give its rows that name with "
            f"`rowbank snapshot create {reference['snapshot']}`"
        ) from None
    check_fits(table._info, saved._info, f"the one in snapshot {reference['snapshot']!r}")
    return saved


def load(placement: Placement, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Checks what `save` returned, or the matrix of a framework's own layer, and loads it."""
    table, values = placement.table, arrays[VALUES]
    described = values.view(np.uint8) if is_reference(arrays) else arrays.get(DESCRIPTION)
    description = {} if described is None else read_description(table, described)
    padding_row = description.get("padding_row")
    try:
        if "snapshot" in description:
            takes_rule = placement.follows_optimizer
            source = open_snapshot(table, description)
            placement.load(CopiedRows(source, takes_rule=takes_rule, origin=description["origin"]))
        elif not description.get("saved_apart"):
            placement.load(contents_of(table, arrays, description))
            if (
                table.padding_id is not None
                and not description
                and 0 <= table.padding_id < len(values)
            ):
                padding_row = values[table.padding_id]
    except KeyError as error:
        if isinstance(error, NotFoundError):
            raise
        raise DataLossError(f"table {table.name!r}: its checkpoint lacks {error}") from None
    placement.set_padding_row(padding_row)


def check_unmoved(table: Table, reference: Mapping[str, Any], remedy: str) -> str:
    """Checks a reference of 0.1.0, which names the live rows and holds none of them.

    It has the table's `name` and `key`, and may have its `step`. Without that it cannot tell
    whether 0.1.0 trained the table further, so the caller must have asked for the live rows.
    Returns the text of the warning.
    """
    if reference.get("key") != [*table._key]:
        why = (
            f"is not this layer's table {table.name!r}, which is another one, has been reset or is "
            "on another cluster"
        )
    elif (step := table.describe().step) != reference.get("step", step) or (
        step and native.is_marked(table._handle())
    ):
        why = "has been written to since"
    elif "step" not in reference and len(table) and table._key not in table.bank._resumed:
        why = (
            "may have been trained further, which the checkpoint cannot tell. To go on from its "
            "stored rows, open it with resume=True first"
        )
    else:
        return (
            f"Rowbank 0.1.0 saved no rows of table {table.name!r} in this checkpoint, so the model "
            "goes on with the live rows, as that version left them"
        )
    name = f" {reference['name']!r}" if "name" in reference else ""
    raise FailedPreconditionError(
        f"the checkpoint holds no rows, and the table{name} that it refers to {why}. To load the "
        f"rest alone, {remedy}"
    )


def describe(placement: Placement, fields: Mapping[str, Any]) -> NDArray[np.uint8]:
    row = placement.padding_row
    return as_bytes(
        {"version": FORMAT, **fields, "padding_row": None if row is None else row.tolist()}
    )


def reference(placement: Placement, fields: Mapping[str, Any]) -> Arrays:
    """Returns a description to stand in the place of the values.

    Code that averages or filters a checkpoint passes over integers, and over tensors of unequal
    sizes, in silence. So these bytes are padded, and typed as floats.
    """
    text = describe(placement, fields)
    padded = np.pad(text, (0, -len(text) % _REFERENCE_BYTES), constant_values=ord(" "))
    return {VALUES: padded.view(np.float32)}


def is_reference(arrays: Mapping[str, NDArray[Any]]) -> bool:
    return len(arrays) == 1 and arrays[VALUES].ndim == 1


def read_description(table: Table, array: NDArray[Any]) -> dict[str, Any]:
    try:
        description: dict[str, Any] = from_bytes(array)
        is_newer = description["version"] > FORMAT
    except (KeyError, TypeError, ValueError):
        raise DataLossError(
            f"table {table.name!r}: this is not a reference to a Rowbank table. Above "
            "rowbank.max_tensor_bytes() a checkpoint only names the rows, so that entry cannot be "
            "cast or computed with. Load it as it was saved, or raise that limit"
        ) from None
    if is_newer:
        raise FailedPreconditionError(
            f"table {table.name!r}: saved in format {description['version']} by a newer Rowbank; "
            f"this one reads format {FORMAT}"
        )
    return description


def as_bytes(value: Any) -> NDArray[np.uint8]:
    """Returns JSON in an array, since much code takes every value of a checkpoint for a tensor."""
    return np.frombuffer(bytearray(json.dumps(value).encode()), np.uint8)


def from_bytes(array: NDArray[Any]) -> Any:
    return json.loads(array.astype(np.uint8, copy=False).tobytes())


def contents_of(
    table: Table, arrays: Mapping[str, NDArray[Any]], description: dict[str, Any]
) -> Contents:
    with Checking(table.name, write=True):
        values = as_floats(arrays[VALUES], "the saved rows")
        check_finite(values, "the saved rows")
        if INDICES in arrays:
            indices = as_ids(arrays[INDICES], "the saved indices")
            if not isinstance(table, SparseVariable) or indices.shape != (2, *values.shape):
                raise InvalidArgumentError(
                    "the checkpoint has the entries of another sparse variable"
                )
            return SparseEntries(indices[0], indices[1], values)
        count = table.rows
        if description:
            is_named = KEYS in arrays or table.keys == "string"
            names = as_texts(from_bytes(arrays[KEYS])) if is_named else as_ids(arrays[IDS])
            if table.rows is not None or is_named != (table.keys == "string"):
                raise InvalidArgumentError(
                    "the checkpoint has an open table with another kind of ids"
                )
            count = len(names)
        elif table.keys == "string":
            raise InvalidArgumentError("it has string keys, but the checkpoint has a plain matrix")
        if values.ndim != 2 or values.shape[1] != table.dim or count not in (None, len(values)):
            raise InvalidArgumentError(
                f"the saved rows must have shape ({count or 'any'}, {table.dim}), not "
                f"{values.shape}"
            )
    if description:
        return StoredRows(names, values, description["seed"], description["init"])
    if isinstance(table, SparseVariable):
        within = values[table.row_indices, table.indices]
        if np.count_nonzero(within) != np.count_nonzero(values):
            raise InvalidArgumentError(
                f"table {table.name!r}: the saved matrix is not zero outside the pattern"
            )
        return SparseEntries(table.row_indices, table.indices, within)
    return DenseRows(values)


def check_finite(values: Floats, what: str) -> None:
    """Refuses what a write would, before any of several writes is made."""
    if values.size and not np.isfinite([values.min(), values.max()]).all():
        raise InvalidArgumentError(f"{what} must be finite, but have NaN or infinity")
