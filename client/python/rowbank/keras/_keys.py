"""Carries string keys from a backward pass to the push, beside a gradient that goes by id."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from rowbank._arrays import Ids
from rowbank._extension import native
from rowbank._keys import Keys, as_keys, found_in
from rowbank.keras._bridge import Tensor, kept_by

_KEPT = 65_536


class RecentKeys:
    """The keys of one layer's latest gradients.

    A gradient is a plain value, which may be applied late, twice or never. So a key is kept until
    there have been two pushes and, between them, the gradients of _KEPT other keys.
    """

    def __init__(self) -> None:
        self._books = [native.KeyBook(), native.KeyBook()]  # The newer one first.

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentKeys, ()

    def ids_of(self, keys: Tensor) -> Tensor:
        """The ids of a flat tensor of keys, which are remembered."""
        if tf.executing_eagerly():
            return tf.convert_to_tensor(self.remember(keys.numpy()))
        ids = tf.numpy_function(
            kept_by(self, self.remember), [keys], tf.int64, name="rowbank_key_ids"
        )
        return tf.ensure_shape(ids, keys.shape)

    def pushed(self) -> None:
        if len(self._books[0]) >= _KEPT:
            self._books = [native.KeyBook(), self._books[0]]

    @staticmethod
    def find(layers: Iterable["RecentKeys"], ids: Ids) -> Keys:
        return found_in([book for layer in layers for book in layer._books], ids)

    def remember(self, given: Any) -> Ids:
        keys = as_keys(given)
        self._books[0].add(keys)
        return keys.ids
