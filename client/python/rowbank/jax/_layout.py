"""Where one table's distinct rows lie in the array of fixed shape that a step receives."""

from __future__ import annotations

import zlib
from collections.abc import Sequence

import numpy as np

from rowbank._arrays import Floats
from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError
from rowbank._keys import ids_of, keys_in, named
from rowbank.jax._features import Feature
from rowbank.jax._indices import PADDING

_SPARE_ROWS = 32
# What unused rows hold. It is too small to change a sum. Yet a penalty or a decay of the whole
# array, which cannot reach the rest of the table, leaves a gradient there and is refused.
_UNUSED = 1e-15


class Layout:
    """Scatters the rows among unused ones, in an order that the ids decide.

    Nothing in a gradient can say which lookup it came from: static data would be traced anew for
    each batch, and a leaf would count in the norm. But a true gradient is zero in the unused rows,
    and other ids leave other rows unused. So one that is foreign, or mixed with one, shows itself.

    Attributes:
        names: The distinct ids or keys.
        positions: For each feature, where the row of each of its ids lies.
    """

    def __init__(self, table: Table, features: Sequence[Feature]) -> None:
        parts = [ids_of(one.names).reshape(-1) for one in features]
        distinct, inverse = np.unique(
            np.concatenate([np.empty(0, np.int64), *parts]), return_inverse=True
        )
        self.names = named(distinct, [keys for one in features for keys in keys_in(one.names)])
        most = sum(one.size for one in features)
        most = max(len(distinct), min(most, table.rows or most))
        self.shape = most + _SPARE_ROWS, table.dim
        order = np.random.default_rng(zlib.crc32(distinct.data))
        chosen = order.choice(self.shape[0], len(distinct) + 1, replace=False).astype(np.int32)
        self._used, self._one_unused = chosen[:-1], chosen[-1]
        positions = np.where(distinct == table.padding_id, np.int32(PADDING), self._used)[inverse]
        self.positions = np.split(positions, np.cumsum([len(one) for one in parts], dtype=int))[:-1]

    def spread(self, rows: Floats) -> Floats:
        """Returns the step's array, given a row for each of `names`."""
        values = np.full(self.shape, _UNUSED, np.float32)
        values[self._used] = rows
        return values

    def collect(self, gradient: Floats) -> tuple[Floats, bool]:
        """Returns a row of the gradient for each of `names`, and whether any is other than zero."""
        if gradient.shape != self.shape:
            raise InvalidArgumentError(
                f"the gradient has shape {gradient.shape}, but this lookup's rows have {self.shape}"
            )
        if not np.isfinite([gradient.min(), gradient.max()]).all():
            raise InvalidArgumentError(
                "the gradient has NaN or infinity. To skip such steps, pass the rows' gradient "
                "through optax.apply_if_finite together with the others"
            )
        is_nonzero = np.asarray(gradient.any(axis=1))
        count = np.count_nonzero(is_nonzero)
        if np.count_nonzero(is_nonzero[self._used]) != count:
            raise InvalidArgumentError(
                "this is not the gradient of this lookup's rows, since it moves rows that were not "
                "looked up. It may belong to another lookup, or be summed over several: to "
                "accumulate, look up all micro-batches in one call. Or it has a term for the whole "
                "array, such as a penalty, weight decay, noise or Optax's momentum: use the "
                "table's own optimizer for those, or penalize rows[indices]"
            )
        # Differentiation leaves +0 in an unused row, and only a negative factor makes that -0.
        if count and np.signbit(gradient[self._one_unused]).all():
            raise InvalidArgumentError(
                "this gradient has been negated, as an optimizer's updates are, so the table would "
                "climb the loss. Give the rows optax.identity() in place of the optimizer; to "
                "maximize, negate the loss"
            )
        return gradient[self._used], bool(count)
