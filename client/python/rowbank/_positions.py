"""How the frameworks' layers name a sparse variable's entries: by their positions in CSR order."""

from typing import Any

import numpy as np

from rowbank._arrays import Floats, Ids
from rowbank._bank import SparseVariable
from rowbank._entries import PatternValues
from rowbank._errors import InvalidArgumentError, InvalidTypeError


def check_variable(variable: object) -> None:
    if not isinstance(variable, SparseVariable):
        raise InvalidTypeError(
            "expected a rowbank.SparseVariable, as from bank.create_sparse() or table.prune(), "
            f"not {type(variable).__name__}"
        )


def select(variable: SparseVariable, rows: Ids) -> tuple[Ids, Ids]:
    """The positions of the entries of `rows`, and which of `rows` each belongs to."""
    if rows.ndim != 1:
        raise InvalidArgumentError(
            f"table {variable.name!r}: rows must be one-dimensional, not of shape {rows.shape}"
        )
    positions = variable.positions(rows)
    every = variable.row_indices
    counts = every.searchsorted(rows, "right") - every.searchsorted(rows)
    return positions, np.repeat(np.arange(len(rows)), counts)


def of_rows(variable: SparseVariable, rows: Ids, dense: Floats) -> tuple[Ids, Floats]:
    """The positions and values of what lies within the pattern, of some dense rows."""
    positions, owners = select(variable, rows)
    return positions, dense[owners, variable.indices[positions]]


def summed(positions: Ids, values: Floats) -> tuple[Ids, Floats]:
    """The same gradient with each position once, in rising order."""
    if _rises(positions):
        return positions, values
    # What was joined is mostly sorted runs, which this kind of sort only has to merge.
    order = np.argsort(positions, kind="stable")
    positions = positions[order]
    starts = np.flatnonzero(np.diff(positions, prepend=-1))
    return positions[starts], np.add.reduceat(values[order], starts)


def for_push(variable: SparseVariable, positions: Ids | None, values: Floats) -> Any:
    """A gradient as `Bank.push` takes it most cheaply. Without positions it has every entry."""
    if positions is None or (len(positions) == variable.nnz and _rises(positions)):
        return PatternValues(values)
    return variable.row_indices[positions], variable.indices[positions], values


def _rises(positions: Ids) -> bool:
    return bool((positions[1:] > positions[:-1]).all())
