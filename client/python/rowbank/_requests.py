"""Checks the arguments of lookups and writes, and converts them to what the extension takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from rowbank._arrays import Floats, as_float, as_ids, as_int, as_rows, empty
from rowbank._bags import Bags
from rowbank._columns import is_frame, split_frame
from rowbank._entries import PatternValues, as_coo
from rowbank._errors import Checking, InvalidTypeError
from rowbank._extension import native
from rowbank._frameworks import is_instance
from rowbank._keys import Names, as_names
from rowbank._slices import as_slices
from rowbank._spec import TableInfo, encode_optimizer

# Is given a shape, and returns an array of it for a result.
Allocate: TypeAlias = Callable[..., Floats]


def encode_lookup(
    handle: native.Table, table: TableInfo, request: Any, save: bool, copy: bool, allocate: Allocate
) -> native._Lookup:
    """Encodes ids or Bags. With `copy`, the result does not refer to the caller's arrays."""
    if isinstance(request, Bags):
        ids = request._ids.copy() if copy else request._ids
        pooled = native.PooledLookup() if save else None
        return handle, ids, request._encoded(copy), allocate(*request._shape, table.dim), pooled
    with Checking(table.name):
        ids = as_names(table.keys, request)
    return handle, ids.copy() if copy or save else ids, None, allocate(*ids.shape, table.dim), None


def encode_push(
    handle: native.Table, table: TableInfo, gradient: Any, lr: Any, step: Any, optimizer: Any
) -> native._Push:
    """Encodes one table's gradient, in any of the forms that `Bank.push` takes."""
    ids: Names
    if (entries := encode_entries(table, gradient)) is not None:
        ids, bags, values, shape = as_ids([]), None, empty(0), None
    elif isinstance(gradient, tuple) and len(gradient) == 2 and isinstance(gradient[0], Bags):
        ids, bags, shape = gradient[0]._ids, gradient[0]._encoded(), None
        with Checking(table.name):
            values = as_rows(gradient[1], gradient[0]._shape, table.dim, "grads")
    else:
        bags = None
        ids, values, shape = encode_rows(table, gradient, "grads")
    if lr is not None or step is not None:
        with Checking(table.name):
            lr = None if lr is None else as_float(lr, "lr")
            step = None if step is None else as_int(step, "step", 1)
    settings = None
    if optimizer is not None:
        with Checking(table.name):
            settings = encode_optimizer(optimizer)
    return handle, ids, bags, values, shape, lr, step, entries, settings


def encode_rows(
    table: TableInfo, given: Any, what: str
) -> tuple[Names, Floats, tuple[int, int] | None]:
    """Returns the ids, rows and dense shape of a pair or of any kind of IndexedSlices."""
    with Checking(table.name, write=True):
        if isinstance(given, tuple) and len(given) == 2:
            ids = as_names(table.keys, given[0])
            return ids, as_rows(given[1], ids.shape, table.dim, what), None
        slices = as_slices(given)
        ids = slices._names() if slices._keys else as_ids(slices.indices)
        return ids, as_rows(slices.values, ids.shape, table.dim, what), slices.dense_shape


def encode_entries(table: TableInfo, given: Any) -> native._Update | None:
    """Encodes a write that names single entries of a sparse variable. Any other gives None."""
    if table.nnz is None:
        return None
    if isinstance(given, PatternValues):
        return given.rows, None, given.values, None
    if is_instance(given, "torch", "Tensor") and given.is_sparse and given.sparse_dim() == 1:
        return None  # Its rows are dense.
    with Checking(table.name, write=True):
        coo = as_coo(given)
        if coo is None:
            return None
        if coo.values is None:
            raise InvalidTypeError("values must be real numbers, not None")
        return coo.rows, coo.columns, coo.values, coo.shape


def as_gradient(ids: Any, rows: Any) -> Any:
    """Joins the one or two arguments of a write into one gradient, as `Bank.push` takes it."""
    if rows is not None:
        return ids, rows
    if is_frame(ids):
        with Checking(write=True):
            return split_frame(ids)
    # A tuple of two ids must not pass for an id and its row.
    return list(ids) if type(ids) is tuple and len(ids) == 2 else ids
