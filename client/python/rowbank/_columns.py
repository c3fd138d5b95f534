"""Columns of Arrow, pandas and Polars, and lists of lists, as arguments and as results."""

import importlib
import itertools
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rowbank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from rowbank._frameworks import is_instance

_COLUMNS = (
    ("pyarrow", "Array"),
    ("pyarrow", "ChunkedArray"),
    ("pandas", "Series"),
    ("pandas.arrays", "ArrowExtensionArray"),
    ("polars", "Series"),
)
_FRAMES = (
    ("pyarrow", "Table"),
    ("pyarrow", "RecordBatch"),
    ("pandas", "DataFrame"),
    ("polars", "DataFrame"),
)


def is_column(value: object) -> bool:
    return any(is_instance(value, module, name) for module, name in _COLUMNS)


def is_frame(value: object) -> bool:
    return any(is_instance(value, module, name) for module, name in _FRAMES)


def column_as_array(column: Any, what: str) -> NDArray[Any]:
    """A column of vectors gives a matrix."""
    if (cells := _as_arrow(column)) is None:
        return stacked(_as_objects(column), what)
    arrow = _arrow()
    if arrow.is_list(cells.type):
        matrix: NDArray[Any] = arrow.as_matrix(cells, what)
        return matrix
    arrow.check_no_null(cells, what)
    array: NDArray[Any] = arrow.as_numpy(cells)
    return array


def stacked(array: NDArray[Any], what: str) -> NDArray[Any]:
    """A vector of vectors, as pandas keeps them, gives a matrix. Any other array stays."""
    if array.dtype != object or array.ndim != 1 or not _has_sequences(array):
        return array
    lengths = _lengths(array, what)
    if (odd := np.flatnonzero(lengths != lengths[0])).size:
        raise InvalidArgumentError(
            f"row {odd[0]} of {what} has a length of {lengths[odd[0]]}, and not {lengths[0]}"
        )
    matrix = np.array(array.tolist())
    # NumPy makes text of all that is beside text, and floats of ids on both sides of 2**63.
    kept = "iub" if what in ("ids", "indices") else "fiub"
    return matrix if matrix.dtype.kind in kept else np.array(array.tolist(), object)


def flattened(bags: Any, what: str, only_ragged: bool) -> tuple[Any, NDArray[np.int64]] | None:
    """Returns the elements and the lengths of a column or a list of lists, or else None."""
    if is_column(bags):
        if (cells := _as_arrow(bags)) is not None:
            if not _arrow().is_list(cells.type):
                return None
            items, lengths = _arrow().flatten(cells, what)
            return (items, lengths) if _is_ragged(lengths) or not only_ragged else None
        bags = _as_objects(bags)
    is_vector = isinstance(bags, np.ndarray) and bags.dtype == object and bags.ndim == 1
    if not (is_vector or isinstance(bags, list | tuple)) or not _has_sequences(bags):
        return None
    lengths = _lengths(bags, what)
    if only_ragged and not _is_ragged(lengths):
        return None
    lists = (bag if isinstance(bag, list | tuple) else np.asarray(bag).tolist() for bag in bags)
    return list(itertools.chain.from_iterable(lists)), lengths


def split_frame(frame: Any) -> tuple[Any, Any]:
    """The ids or keys and the vectors of a frame that has these two columns, as a scan's has."""
    names = frame.column_names if hasattr(frame, "column_names") else list(frame.columns)
    if len(names) != 2 or names[0] not in ("id", "key"):
        raise InvalidTypeError(
            "a frame must have the column 'id' or 'key' and then one of vectors, and this has "
            f"{names[:5]}: pass the two columns as two arguments"
        )
    return frame[names[0]], frame[names[1]]


def as_frame(format: str, names: NDArray[Any], rows: NDArray[np.float32]) -> Any:
    """Makes an Arrow record batch or a pandas frame, whose vectors share the memory of `rows`."""
    label = "key" if names.dtype == object else "id"
    if format == "pandas":
        pandas = require("pandas")
        # Arrow's strings, which pandas prefers, cannot hold a key that is not UTF-8.
        keys = pandas.Series(names, dtype=names.dtype)
        return pandas.DataFrame({label: keys, "embedding": pandas.Series(list(rows), dtype=object)})
    pyarrow = require("pyarrow")
    try:
        keys = pyarrow.array(names, pyarrow.string() if label == "key" else None)
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(
            f"Arrow cannot hold the key {error.object!r}, which is not UTF-8"
        ) from None
    return pyarrow.record_batch({label: keys, "embedding": _arrow().as_vectors(rows)})


def require(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = "'rowbank[arrow]'" if module == "pyarrow" else module
        raise FailedPreconditionError(f"this needs {module}: run pip install {package}") from error


def _arrow() -> Any:
    require("pyarrow")
    return importlib.import_module("rowbank._arrow")


def _as_arrow(column: Any) -> Any:
    """The column as one Arrow array, if that is how it is kept."""
    if is_instance(getattr(column, "dtype", None), "pandas", "ArrowDtype"):
        column = getattr(column, "array", column).__arrow_array__()
    if is_instance(column, "pyarrow", "Array") or is_instance(column, "pyarrow", "ChunkedArray"):
        return _arrow().plain(column)
    return None


def _as_objects(column: Any) -> NDArray[Any]:
    # Polars would make floats of the ids in all lists, if one had a null.
    if is_instance(column, "polars", "Series") and column.dtype == sys.modules["polars"].List:
        return np.fromiter(column.to_list(), object, len(column))
    return np.asarray(column)


def _is_ragged(lengths: NDArray[np.int64]) -> bool:
    return bool((lengths != lengths[:1]).any())


def _has_sequences(items: Any) -> bool:
    """Whether it has lists or arrays. The first few may be missing."""
    return any(isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0 for item in items[:8])


def _lengths(rows: Any, what: str) -> NDArray[np.int64]:
    for i, row in enumerate(rows):
        if not isinstance(row, list | tuple) and getattr(row, "ndim", 0) == 0:
            raise InvalidTypeError(f"row {i} of {what} must be a list, not {row!r}")
    return np.fromiter(map(len, rows), np.int64, len(rows))
