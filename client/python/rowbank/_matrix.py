"""What sparse matrices share in NumPy, PyTorch and TensorFlow: their checks and their algebra."""

from __future__ import annotations

import abc
import copy
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from rowbank._arrays import ArrayLike, as_ids
from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError

# A size is None while TensorFlow traces a function that takes any.
Sizes: TypeAlias = Sequence[int | None]
_M = TypeVar("_M", bound="Matrix")


class Matrix(abc.ABC):
    """The base of the frameworks' SparseMatrix. It never changes, so results share its tensors."""

    __array_ufunc__ = None  # NumPy then leaves `array * matrix` to the matrix.

    _indices: Any  # As they were given, even if `_transposed`.
    _transposed = False
    _values: Any
    _sizes: tuple[Any, Any]

    @property
    @abc.abstractmethod
    def shape(self) -> Sizes:
        """(rows, columns)."""

    @property
    def T(self: _M) -> _M:
        """The transpose, with its entries in the same order."""
        return self._but(_transposed=not self._transposed, _sizes=self._sizes[::-1])

    @abc.abstractmethod
    def __mul__(self: _M, factor: Any) -> _M:
        """Times a number, or a tensor that broadcasts to the matrix's shape."""

    @abc.abstractmethod
    def _plus(self: _M, other: _M) -> _M: ...

    def __rmul__(self: _M, factor: Any) -> _M:
        return self.__mul__(factor)

    def __neg__(self: _M) -> _M:
        return self._but(_values=-self._values)

    def __add__(self: _M, other: _M | int) -> _M:
        if isinstance(other, int) and other == 0:  # Where sum() starts.
            return self
        if not isinstance(other, type(self)):
            raise InvalidTypeError(
                f"a SparseMatrix can be added only to another, not to {type(other).__name__}: "
                "the sum would be dense, and to_dense() gives that"
            )
        if not all(map(_agree, self.shape, other.shape)):
            raise InvalidArgumentError(
                f"cannot add sparse matrices of shapes {self.shape} and {other.shape}"
            )
        check_batches(self._values.shape[:-1], other._values.shape[:-1])
        if self._indices is other._indices and self._transposed == other._transposed:
            return self._but(_values=self._values + other._values)
        return self._plus(other)

    __radd__ = __add__

    def __sub__(self: _M, other: _M) -> _M:
        return self + -other

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.shape} with values {self._values!r}>"

    def _but(self: _M, **fields: Any) -> _M:
        result = copy.copy(self)
        vars(result).update(fields)
        return result


def as_shape(shape: ArrayLike) -> tuple[int, int]:
    sizes = as_ids(shape, "the sizes in shape")
    if sizes.shape != (2,) or sizes.min() < 0:
        raise InvalidArgumentError(f"shape must be (rows, columns), not {sizes.tolist()}")
    return int(sizes[0]), int(sizes[1])


def check_indices(found: Sizes, *, axis: int) -> None:
    """`axis` is the one along which a row and a column lie."""
    if len(found) != 2 or not _agree(found[axis], 2):
        wanted = ("(2, entries): the rows, then the columns", "(entries, 2): a row and a column")
        hint = "; transpose them" if len(found) == 2 and found[1 - axis] == 2 else ""
        raise InvalidArgumentError(
            f"indices have shape {tuple(found)}, but must have shape {wanted[axis]}{hint}"
        )


def check_inside(rows: Any, columns: Any, shape: Sizes) -> None:
    """Takes NumPy's arrays or PyTorch's tensors."""
    for name, indices, size in ("row", rows, shape[0]), ("column", columns, shape[1]):
        if size is not None and len(indices) and not 0 <= indices.min() <= indices.max() < size:
            entry = int(indices.argmin() if indices.min() < 0 else indices.argmax())
            raise OutOfRangeError(
                f"entry {entry} is in {name} {int(indices[entry])}, outside a matrix of shape "
                f"{tuple(shape)}"
            )


def check_values(found: Sizes, entries: int | None) -> None:
    if len(found) == 0 or not _agree(found[-1], entries):
        raise InvalidArgumentError(
            f"values have shape {tuple(found)}, but the indices name {entries} entries"
        )


def check_product(shape: Sizes, found: Sizes, *, dense_first: bool = False) -> None:
    inner = shape[0 if dense_first else 1]
    if len(found) == 0 or not _agree(found[-1 if dense_first or len(found) == 1 else -2], inner):
        sides = [f"a sparse matrix of shape {tuple(shape)}", f"a dense one of shape {tuple(found)}"]
        first, second = sides[::-1] if dense_first else sides
        raise InvalidArgumentError(f"cannot multiply {first} by {second}")


def check_table(shape: Sizes, table: Table) -> None:
    if not _agree(shape[1], table.rows):
        raise InvalidArgumentError(
            f"cannot multiply a sparse matrix of shape {tuple(shape)} by table {table.name!r}, "
            f"which has {table.rows} rows"
        )


def check_factor(shape: Sizes, found: Sizes) -> None:
    pairs = zip(reversed(found), reversed(shape), strict=False)
    if not all(size == 1 or _agree(size, wanted) for size, wanted in pairs):
        raise InvalidArgumentError(
            f"a factor of shape {tuple(found)} does not broadcast to a sparse matrix of shape "
            f"{tuple(shape)}; for the matrix product, use @"
        )


def check_batches(first: Sizes, second: Sizes) -> None:
    try:
        np.broadcast_shapes(*([1 if n is None else n for n in one] for one in (first, second)))
    except ValueError:
        raise InvalidArgumentError(
            f"the operands are batches of shapes {tuple(first)} and {tuple(second)}, which do not "
            "broadcast"
        ) from None


def bare_table(table: Table) -> InvalidTypeError:
    return InvalidTypeError(
        f"table {table.name!r}: a product takes the model's layer over a table, through which the "
        "optimizer finds its gradient: an Embedding, or for a sparse variable a SparseWeight"
    )


def _agree(first: int | None, second: int | None) -> bool:
    return first is None or second is None or first == second
