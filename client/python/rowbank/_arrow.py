"""Converts between Arrow's arrays and NumPy's. Only what needs pyarrow imports this module."""

import uuid
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rowbank._errors import InvalidArgumentError

_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_TEXTS = ("string", "large_string", "binary", "large_binary")


def is_list(kind: Any) -> bool:
    return isinstance(kind, _LISTS) and not pa.types.is_map(kind)


def is_text(kind: Any) -> bool:
    return str(kind) in _TEXTS or bool(pa.types.is_fixed_size_binary(kind))


def plain(cells: Any) -> Any:
    """One array, without a dictionary or an extension type. A UUID becomes its usual text."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if isinstance(cells, pa.ExtensionArray):
        if cells.type.extension_name == "arrow.uuid":
            raw = cells.storage.to_pylist()
            return pa.array([one and str(uuid.UUID(bytes=one)) for one in raw], pa.string())
        cells = cells.storage
    if isinstance(cells, pa.DictionaryArray):
        return plain(cells.dictionary).take(cells.indices)
    # pyarrow can do little with views, which Polars writes.
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    return cells.cast(pa.large_binary()) if pa.types.is_binary_view(cells.type) else cells


def check_no_null(cells: Any, what: str, first_row: int = 0) -> None:
    if cells.null_count:
        raise InvalidArgumentError(f"row {first_row + _first_null(cells)} of {what} is null")


def as_numpy(cells: Any) -> NDArray[Any]:
    """For an array that is not nested, and has no nulls."""
    if pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.float64())
    array: NDArray[Any] = cells.to_numpy(zero_copy_only=False)
    return array


def flatten(lists: Any, what: str, first_row: int = 0) -> tuple[Any, NDArray[np.int64]]:
    """Returns the elements of all lists, and the length of each."""
    check_no_null(lists, what, first_row)
    items, lengths = plain(lists.flatten()), lists.value_lengths().to_numpy().astype(np.int64)
    if items.null_count:
        row = np.searchsorted(lengths.cumsum(), _first_null(items), "right")
        raise InvalidArgumentError(f"row {first_row + row} of {what} has a null")
    return items, lengths


def as_matrix(lists: Any, what: str, dim: int | None = None, first_row: int = 0) -> NDArray[Any]:
    """For lists of one length, which is `dim` or else that of the first."""
    items, lengths = flatten(lists, what, first_row)
    if dim is None:
        dim = int(lengths[0]) if len(lengths) else getattr(lists.type, "list_size", 0)
    if (odd := np.flatnonzero(lengths != dim)).size:
        raise InvalidArgumentError(
            f"row {first_row + odd[0]} of {what} has a length of {lengths[odd[0]]}, and not {dim}"
        )
    inner = as_matrix(items, what) if is_list(items.type) else as_numpy(items)
    return inner.reshape(len(lists), dim, *inner.shape[1:])


def as_vectors(matrix: NDArray[Any], fixed: bool = True) -> Any:
    """A list for each row, which shares the matrix's memory."""
    rows, dim = matrix.shape
    items = pa.array(matrix.reshape(-1))
    if fixed:
        return pa.FixedSizeListArray.from_arrays(items, dim)
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * dim, items)


def _first_null(cells: Any) -> int:
    return int(np.argmax(cells.is_null().to_numpy(zero_copy_only=False)))
