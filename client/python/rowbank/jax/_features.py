"""Checks the ids and the bags that a lookup is asked for, and gives each its shape in the step."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from rowbank._arrays import Ids, is_narrow_jax_array
from rowbank._bags import Bags
from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank._keys import Names, as_keys, as_names, ids_of
from rowbank._saved_rows import check_finite
from rowbank.jax._indices import PADDING, BagIndices, Indices

# Bags with offsets get room for this many standard deviations of their total length, and for a few
# ids more, since the lengths of a small batch say little about those of the next.
_DEVIATIONS = 6
_SPARE_IDS = 32


@dataclasses.dataclass
class Feature:
    """One array of ids or keys, or one `Bags`.

    Attributes:
        group: For bags with offsets, what they have in common with those of other batches.
        lengths: For bags with offsets, how many ids each has.
        size: The ids that the step has room for.
    """

    names: Names
    bags: Bags | None
    size: int
    group: str = ""
    lengths: Ids | None = None

    def indices(self, positions: NDArray[np.int32], table: str) -> Indices | BagIndices:
        """Returns the feature's pytree, whose leaves are still NumPy's."""
        leaves: list[Any] = [positions.reshape(self.names.shape), None, None]
        if self.bags is None:
            return Indices(leaves[0], table)
        # JAX may share an array's memory, which the caller is free to reuse.
        leaves[1] = None if self.bags._weights is None else self.bags._weights.copy()
        shape = None
        if self.lengths is not None:
            count = len(self.lengths)
            shape = count, self.size
            leaves[2] = np.repeat(np.arange(count, dtype=np.int32), self.lengths)
            leaves = [
                one if one is None else np.pad(one, (0, self.size - len(one)), constant_values=fill)
                for one, fill in zip(leaves, (PADDING, 0, count), strict=True)
            ]
        return BagIndices(Indices(leaves[0], table), leaves[1], leaves[2], self.bags._mode, shape)


def features_of(table: Table, request: Any) -> tuple[list[Feature], Any]:
    """Returns the features in a pytree, and its structure. A list is an array of ids."""
    leaves, structure = jax.tree_util.tree_flatten_with_path(request, lambda x: isinstance(x, list))
    return [_feature(table, path, leaf) for path, leaf in leaves], structure


def reserve(features: Sequence[Feature], sizes: dict[str, int], fixed: int | None) -> None:
    """Sets the size of bags with offsets: to `fixed`, or else to their group's in `sizes`.

    A group's size is chosen at its first batch, and grows only when a batch does not fit.
    """
    ragged = [(one, one.lengths) for one in features if one.lengths is not None]
    for feature, lengths in ragged:
        known = sizes.get(feature.group, -1)
        if fixed is not None and feature.size > fixed:
            raise InvalidArgumentError(
                f"the bags have {feature.size} ids, which is more than ragged_size={fixed}"
            )
        if fixed is None and feature.size > known:
            deviation = math.sqrt(np.square(lengths, dtype=np.float64).sum())
            wanted = feature.size + math.ceil(_DEVIATIONS * deviation) + _SPARE_IDS
            sizes[feature.group] = max(wanted, known + known // 2)
    for feature, _ in ragged:
        feature.size = sizes[feature.group] if fixed is None else fixed


def _feature(table: Table, path: Any, request: Any) -> Feature:
    if not isinstance(request, Bags):
        if isinstance(request, jax.core.Tracer):
            raise inside_transformation("lookup")
        _check_width(table, is_narrow_jax_array(request))
        names = as_names(table.keys, request)
        return Feature(names, None, ids_of(names).size)
    _check_width(table, request._may_be_truncated)
    size = ids_of(request._ids).size
    if size == 0 and table.keys == "string":
        names = as_keys(np.empty(request._ids.shape, object))
    else:
        names = as_names(table.keys, request._ids)
    if request._weights is not None:
        if request._mode == "max":
            raise InvalidArgumentError("max pooling takes no weights")
        check_finite(request._weights, "weights")
    if names.ndim > 1:
        return Feature(names, request, size)
    lengths = np.diff(request._offsets, append=size)
    if (lengths < 0).any() or lengths.sum() != size:
        raise InvalidArgumentError(
            f"offsets must start at 0, never fall, and not pass the end of the {size} ids"
        )
    # The members of a tuple, such as micro-batches, are to have one shape.
    named = tuple(key for key in path if not isinstance(key, jax.tree_util.SequenceKey))
    return Feature(names, request, size, f"{jax.tree_util.keystr(named)}/{len(lengths)}", lengths)


def _check_width(table: Table, is_narrow: bool) -> None:
    has_wide_ids = table.keys == "integer" and (table.rows is None or table.rows > 2**31)
    if is_narrow and has_wide_ids and jax.dtypes.canonicalize_dtype(np.int64) != np.int64:
        raise InvalidTypeError(
            "its ids have 64 bits, but these are in a JAX array, which has cut off all but 32 of "
            "them. Keep ids in NumPy arrays or lists; if these never had more than 32 bits, pass "
            "np.asarray(ids)"
        )


def inside_transformation(call: str) -> InvalidTypeError:
    return InvalidTypeError(
        f"{call}() talks to the servers, so it cannot be traced by jax.jit, vmap or scan. Look up "
        "before the step, pass it lookup.rows and lookup.indices, and push the gradient that it "
        "returns"
    )
