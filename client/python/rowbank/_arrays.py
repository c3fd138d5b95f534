"""Turns what users pass into what the extension takes, copying only where it must."""

import math
import numbers
import operator
import os
import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rowbank._columns import column_as_array, is_column, stacked
from rowbank._errors import InvalidArgumentError, InvalidTypeError, OutOfRangeError
from rowbank._extension import native
from rowbank._frameworks import is_instance

Ids: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float32]
# A number, a nested list, a NumPy array, a framework's tensor or a column of a data frame.
ArrayLike: TypeAlias = Any
PathLike: TypeAlias = str | os.PathLike[str]

INT64_MAX = 2**63 - 1


def as_ids(ids: ArrayLike, what: str = "ids") -> Ids:
    """Contiguous int64 of the same shape. Unsigned 64-bit values keep their bits."""
    array = as_array(ids, what)
    kind = array.dtype.kind
    if kind not in "iu":
        if array.size == 0:
            return np.empty(array.shape, np.int64)
        if kind == "O" or isinstance(ids, list | tuple):
            # NumPy makes floats of a list with integers on both sides of 2**63.
            objects = array if kind == "O" else np.asarray(ids, object)
            items = [as_id(item, what) for item in objects.flat]
            return np.array(items, np.int64).reshape(array.shape)
        raise _not_integers(what, array.dtype.name)
    if array.dtype == np.uint64:
        array = array.view(np.int64)
    return _contiguous(array, np.int64)


def as_id(value: Any, what: str) -> int:
    """One id, as a signed 64-bit integer."""
    if isinstance(value, bool | np.bool_) or not hasattr(value, "__index__"):
        raise _not_integers(what, type(value).__name__)
    number = as_int(value, what, -(2**63), 2**64 - 1, OutOfRangeError)
    return number - 2**64 if number > INT64_MAX else number


def as_floats(values: ArrayLike, what: str) -> Floats:
    """Contiguous float32 of the same shape."""
    array = as_array(values, what)
    if array.dtype != np.float32:
        if array.dtype.kind not in "fiu" and array.dtype.name != "bfloat16" and array.size:
            raise InvalidTypeError(f"{what} must be real numbers, not {array.dtype.name}")
        # What overflows is refused later, as not finite.
        with np.errstate(over="ignore"):
            return _contiguous(array, np.float32)
    return _contiguous(array, np.float32)


def as_rows(values: ArrayLike, shape: tuple[int, ...], dim: int, what: str) -> Floats:
    """A matrix with a row for each element of `shape`, from that or from `shape + (dim,)`."""
    array = as_floats(values, what)
    count = math.prod(shape)
    if array.shape not in ((*shape, dim), (count, dim)) and not (count == 0 == len(array.flat)):
        raise InvalidArgumentError(f"{what} must have shape {(*shape, dim)}, not {array.shape}")
    return array.reshape(count, dim)


def empty(*shape: int) -> Floats:
    """Like np.empty, but a large array reuses memory instead of faulting in fresh pages."""
    count = math.prod(shape)
    if count < 16_384:
        return np.empty(shape, np.float32)
    return native.empty(count).reshape(shape)


def as_int(
    value: Any,
    what: str,
    low: int,
    high: int = INT64_MAX,
    error: type[Exception] = InvalidArgumentError,
) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise InvalidTypeError(f"{what} must be an integer, not {value!r}") from None
    if not low <= number <= high:
        raise error(f"{what} must be from {low} to {high}, not {number}")
    return number


def as_float(value: Any, what: str) -> float:
    """A Python float, from a number or a framework's scalar."""
    if isinstance(value, numbers.Real) or getattr(value, "shape", None) == ():
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
    raise InvalidTypeError(f"{what} must be a number, not {value!r}")


def as_text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise InvalidTypeError(f"{what} must be a string, not {value!r}")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidArgumentError(f"{what} is not valid Unicode: {value!r}") from None
    return value


def as_timeout(timeout: float) -> float:
    seconds = as_float(timeout, "timeout")
    if not 0 < seconds < math.inf:
        raise InvalidArgumentError(f"timeout must be a positive number of seconds, not {timeout}")
    return seconds


def as_path(path: PathLike) -> bytes:
    if not isinstance(path, str | bytes | os.PathLike):
        raise InvalidTypeError(f"expected a path, not {type(path).__name__}")
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise InvalidArgumentError(f"{path!r} is not a path")
    return encoded


def is_narrow_jax_array(ids: ArrayLike) -> bool:
    """Whether some ids are in a JAX array of under 64 bits, which may have truncated them."""
    if isinstance(ids, list | tuple):
        are_arrays = len(ids) > 0 and not np.isscalar(ids[0])
        return are_arrays and any(map(is_narrow_jax_array, ids))
    return is_instance(ids, "jax", "Array") and ids.dtype.itemsize < 8


def as_array(value: ArrayLike, what: str) -> NDArray[Any]:
    if type(value) is np.ndarray:
        return stacked(value, what) if value.dtype.hasobject else value
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        raise InvalidArgumentError(f"{what} have masked elements; fill or drop them first")
    try:
        if is_instance(value, "torch", "Tensor"):
            if value.dtype == sys.modules["torch"].bfloat16:
                value = value.float()
            value = value.numpy(force=True)
        elif not isinstance(value, list | tuple) and is_column(value):
            return column_as_array(value, what)
        return np.asarray(value)
    except InvalidArgumentError:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"{what} must be a dense, rectangular array: {error}") from None


def _contiguous(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def _not_integers(what: str, found: str) -> InvalidTypeError:
    why = ": a float cannot tell large ids apart" if what == "ids" and "float" in found else ""
    return InvalidTypeError(f"{what} must be integers, not {found}{why}")
