"""Converts the arguments and the results of `Table.search`."""

from collections.abc import Iterable, Iterator, Mapping, Set, ValuesView
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowbank._arrays import ArrayLike, Floats, Ids, as_array, as_floats, as_ids, as_int
from rowbank._bags import Bags
from rowbank._columns import flattened
from rowbank._errors import Checking, InvalidArgumentError, InvalidTypeError
from rowbank._extension import native
from rowbank._frameworks import is_instance
from rowbank._keys import as_names, ids_of
from rowbank._spec import TableInfo

_EXPECTED = "exclude must have a list of rows for each query"


def search(
    handle: native.Table, table: TableInfo, queries: ArrayLike, top: int, metric: str, exclude: Any
) -> tuple[NDArray[Any], Floats]:
    with Checking(table.name):
        if metric not in ("dot", "cosine"):
            raise InvalidArgumentError(f'metric must be "dot" or "cosine", not {metric!r}')
        top = as_int(top, "top", 0, 2**31 - 1)
        floats = as_floats(queries, "queries")
        if table.nnz is None and (floats.ndim not in (1, 2) or floats.shape[-1] != table.dim):
            raise InvalidArgumentError(
                f"queries must have the shape (count, {table.dim}), not {floats.shape}"
            )
        excluded, lengths = np.empty(0, np.int64), np.empty(0, np.int64)
        if exclude is not None:
            is_single = floats.ndim == 1
            if is_single and not _is_sparse(exclude):
                exclude = [exclude]
            excluded, lengths = _exclusions(table.keys, exclude)
            if len(lengths) != (count := 1 if is_single else len(floats)):
                raise InvalidArgumentError(f"{_EXPECTED}, and has {len(lengths)} for {count}")
    ids, scores, keys = native.search(handle, floats, top, metric == "cosine", excluded, lengths)
    names = np.array(keys, object) if table.keys == "string" else ids
    shape = (*floats.shape[:-1], top)
    with np.errstate(over="ignore"):
        return names.reshape(shape), scores.astype(np.float32).reshape(shape)


def _is_sparse(exclude: Any) -> bool:
    return any(is_instance(exclude, "scipy.sparse", name) for name in ("spmatrix", "sparray"))


def _listed(rows: Any, key_type: str) -> Any:
    """One query's exclusions, without the None that pads an earlier result."""
    if key_type == "string" and isinstance(rows, list | np.ndarray):
        return [key for key in rows if key is not None]
    return list(rows) if isinstance(rows, Set | Iterator | ValuesView) else rows


def _exclusions(key_type: str, exclude: Any) -> tuple[Ids, Ids]:
    """Returns the ids that all queries leave out, one query after another, and each one's count."""
    if isinstance(exclude, Bags):
        rows, starts = exclude._ids, exclude._offsets
        ids = ids_of(as_names(key_type, rows)).reshape(-1)
        lengths = np.diff(starts, append=len(ids))
        if (lengths < 0).any() or lengths.sum() != len(ids):
            raise InvalidArgumentError("the offsets of exclude must rise from 0, within its ids")
        return ids, lengths
    if _is_sparse(exclude):
        matrix = exclude.reshape(-1, exclude.shape[-1]).tocsr() != 0
        return ids_of(as_names(key_type, matrix.indices)), as_ids(np.diff(matrix.indptr))
    if isinstance(exclude, str | bytes | Mapping | set | frozenset) or not isinstance(
        exclude, Iterable
    ):
        raise InvalidTypeError(f"{_EXPECTED}, in their order, and is a {type(exclude).__name__}")
    has_objects = getattr(getattr(exclude, "dtype", None), "hasobject", False)
    if has_objects or isinstance(exclude, list | tuple | Iterator | ValuesView):
        exclude = [_listed(one, key_type) for one in exclude]
    if (flat := flattened(exclude, "exclude", only_ragged=False)) is not None:
        return ids_of(as_names(key_type, flat[0])).reshape(-1), as_ids(flat[1])
    ids = ids_of(as_names(key_type, as_array(exclude, "exclude")))
    if ids.ndim != 2 and ids.shape != (0,):
        raise InvalidArgumentError(f"{_EXPECTED}, and has the shape {ids.shape}")
    return ids.reshape(-1), np.full(len(ids), ids.shape[-1], np.int64)
