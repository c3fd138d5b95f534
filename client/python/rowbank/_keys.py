"""String keys: what users pass, and how a gradient that goes by id finds its keys again."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rowbank._arrays import ArrayLike, Ids, as_array, as_ids
from rowbank._columns import is_column
from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank._extension import native
from rowbank._frameworks import is_instance

# An array of str.
Texts: TypeAlias = NDArray[np.object_]


class Keys(native.Keys):
    """An array of keys, copied and hashed. It never changes, and `ids` has its shape."""

    ids: Ids

    @property
    def shape(self) -> tuple[int, ...]:
        return self.ids.shape

    @property
    def ndim(self) -> int:
        return self.ids.ndim

    def __len__(self) -> int:
        return len(self.ids)

    def copy(self) -> Keys:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return as_keys, (as_texts(self.texts()).reshape(self.shape),)

    def _shaped(self, shape: tuple[int, ...]) -> Keys:
        self.ids = np.empty(shape, np.int64)
        self.copy_ids(self.ids)
        return self


# What names some rows.
Names: TypeAlias = Ids | Keys


def key_id(keys: ArrayLike) -> Any:
    """The id of a string key, or an int64 array of the ids of an array of keys.

    It is the XXH3-64 of the key's bytes. A gradient, such as a layer's `weight.grad`, goes by id.
    """
    ids = as_keys(keys).ids
    return int(ids) if isinstance(keys, str | bytes) else ids


def as_keys(given: ArrayLike, what: str = "keys") -> Keys:
    """Converts a str or bytes, or nested lists, an array or a TensorFlow tensor of them."""
    if isinstance(given, Keys):
        return given
    keys = Keys()
    if type(given) is list and keys.extend(given) == len(given):
        return keys._shaped((len(given),))
    array = _as_objects(given, what)
    items = array.reshape(-1).tolist()
    keys = Keys()
    if (added := keys.extend(items)) < len(items):
        raise _not_a_key(items[added], added, what)
    return keys._shaped(array.shape)


def as_names(key_type: str, given: ArrayLike) -> Names:
    """Converts to keys or to ids, as a table whose `keys` is `key_type` takes them."""
    if key_type == "string":
        return as_keys(given)
    try:
        return as_ids(given)
    except InvalidTypeError as error:
        if not is_text(given):
            raise
        raise InvalidTypeError(
            f'{error}. String keys need a table created with keys="string"'
        ) from None


def as_ids_or_keys(given: ArrayLike, what: str) -> Names:
    """Tells keys from ids by their type, for an object that is made before its table is known."""
    if not isinstance(given, np.ndarray | list) and is_column(given):
        given = as_array(given, what)
    return as_keys(given) if is_text(given) else as_ids(given, what)


def is_text(given: ArrayLike) -> bool:
    """Whether its first element is a key."""
    while isinstance(given, list | tuple) and given:
        given = given[0]
    if isinstance(given, str | bytes | Keys):
        return True
    if is_instance(given, "tensorflow", "Tensor"):
        return bool(given.dtype.name == "string")
    if not isinstance(given, np.ndarray) and is_column(given):
        return is_text(as_array(given, "keys"))
    kind = getattr(getattr(given, "dtype", None), "kind", None)
    if kind != "O":
        return kind in ("U", "S", "T")
    return is_text(np.asarray(given).flat[:1].tolist())


def ids_of(names: Names) -> Ids:
    return names.ids if isinstance(names, Keys) else names


def keys_in(names: Names) -> list[Keys]:
    return [names] if isinstance(names, Keys) else []


def as_texts(texts: list[str]) -> Texts:
    return np.array(texts, object)


def named(ids: Ids, keys: Sequence[Keys]) -> Names:
    """The key of each id, from among `keys`. With none of those, the ids themselves."""
    if not keys:
        return ids
    if len(keys) == 1 and keys[0].shape == ids.shape and np.array_equal(keys[0].ids, ids):
        return keys[0]
    return found_in([_book_of(keys)], ids)


def found_in(books: Sequence[native.KeyBook], ids: Ids) -> Keys:
    keys = Keys()
    flat = np.ascontiguousarray(ids).reshape(-1)
    if (added := keys.extend_from(books, flat)) < len(flat):
        raise InvalidArgumentError(
            f"the gradient has a row for id {flat[added]}, but no lookup that it came from had a "
            "key with that id, and a table of string keys stores no row without its key"
        )
    return keys._shaped(ids.shape)


def with_keys(push: Any, keys: Sequence[Keys]) -> Any:
    """A gradient of `Bank.push`, by key if it is by id and there are `keys`."""
    if not keys or not isinstance(push[0], np.ndarray):
        return push
    ids, values = push
    if len(keys) == 1 and np.array_equal(keys[0].ids.reshape(-1), ids):
        return keys[0], values
    return named(ids, keys), values


def pack_keys(keys: Sequence[Keys]) -> bytes:
    """The distinct keys, for another process."""
    return json.dumps(_book_of(keys).texts(), separators=(",", ":")).encode() if keys else b""


def unpack_keys(data: bytes) -> Keys:
    return as_keys(json.loads(data) if data else [])


def _book_of(keys: Sequence[Keys]) -> native.KeyBook:
    book = native.KeyBook()
    for some in keys:
        book.add(some)
    return book


def _as_objects(given: ArrayLike, what: str) -> NDArray[Any]:
    if is_instance(given, "tensorflow", "Tensor") and hasattr(given, "numpy"):
        given = given.numpy()
    if not isinstance(given, list | tuple | str | bytes):
        return as_array(given, what)
    # NumPy's own string types would drop trailing NULs, and make text of numbers.
    try:
        return np.array(given, object)
    except ValueError as error:
        raise InvalidTypeError(f"{what} must be a rectangular array: {error}") from None


def _not_a_key(item: object, position: int, what: str) -> InvalidArgumentError:
    shown = f"{reprlib.repr(item)}, at position {position},"
    if isinstance(item, str):
        return InvalidArgumentError(f"{what} must be valid Unicode, but {shown} has a surrogate")
    if isinstance(item, list | tuple | np.ndarray):
        return InvalidTypeError(
            f"{what} must be a rectangular array: pad the lists, or pool them as bags"
        )
    return InvalidTypeError(
        f"{what} must be str or bytes, but {shown} is of type {type(item).__name__}"
    )
