"""The looked-up rows of one table as a differentiable argument, and how a step reads them."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank.jax._indices import STATIC, BagIndices, Indices


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    """A pytree that takes the place of a table's whole array. So does its gradient.

    Its one leaf, `values`, has each distinct row of a lookup once, among unused ones. The
    gradient of that leaf therefore has the norm of the whole array's gradient.
    """

    values: jax.Array
    table: str = dataclasses.field(metadata=STATIC)
    frozen: bool = dataclasses.field(metadata=STATIC)

    def __getitem__(self, indices: Indices | BagIndices) -> jax.Array:
        """A row for each id, or a pooled row for each bag."""
        if isinstance(indices, BagIndices):
            return self.pool(indices)
        if not isinstance(indices, Indices):
            raise InvalidTypeError(
                f"rows[{self.table!r}] has only the rows of one lookup, so it takes that lookup's "
                f"indices[{self.table!r}] and not a {type(indices).__name__}"
            )
        if indices.table != self.table:
            raise InvalidArgumentError(
                f"rows[{self.table!r}] cannot take indices that were looked up in {indices.table!r}"
            )
        values = jax.lax.stop_gradient(self.values) if self.frozen else jnp.asarray(self.values)
        positions = indices.positions
        return values.at[positions].get(mode="fill", fill_value=0, **_sharded_as(positions))

    def pool(self, bags: BagIndices, weights: jax.Array | None = None) -> jax.Array:
        """Does as `rows[bags]`, with the model's own `weights` in place of the bags'."""
        if not isinstance(bags, BagIndices):
            raise InvalidTypeError(
                f"pool() takes what a lookup has made of rowbank.Bags, not {type(bags).__name__}"
            )
        weights = bags.weights if weights is None else weights
        _check(bags, weights)
        rows, mask = self[bags.indices], bags.indices.mask[..., None]
        if bags.mode == "max":
            is_empty = _sum(bags, mask.astype(jnp.int32)) == 0
            return jnp.where(is_empty, 0, _max(bags, jnp.where(mask, rows, -jnp.inf)))
        if weights is None:
            total, scales = _sum(bags, rows), mask.astype(jnp.float32)
        else:
            scales = jnp.where(mask, weights[..., None], 0)
            total = _sum(bags, scales * rows)
        if bags.mode == "sum":
            return total
        divisor = _sum(bags, scales if bags.mode == "mean" else scales * scales)
        # Masking only the result would leave NaN in the gradient.
        is_zero, divisor = divisor == 0, jnp.where(divisor == 0, 1, divisor)
        divisor = divisor if bags.mode == "mean" else jnp.sqrt(divisor)
        return jnp.where(is_zero, 0, total / divisor.astype(total.dtype))


def _sharded_as(positions: jax.Array) -> dict[str, Any]:
    """Under explicit sharding, which older JAX lacks, a gather must be told its result's."""
    sharding = jax.typeof(positions).sharding if hasattr(jax, "typeof") else None
    if sharding is None or not any(sharding.spec):
        return {}
    spec = jax.sharding.PartitionSpec(*sharding.spec, None)  # type: ignore[no-untyped-call]
    return {"out_sharding": jax.sharding.NamedSharding(sharding.mesh, spec)}


def _check(bags: BagIndices, weights: jax.Array | None) -> None:
    shape, table = bags.indices.shape, bags.indices.table
    if bags.ragged_shape is not None and shape != bags.ragged_shape[1:]:
        raise InvalidArgumentError(
            f"table {table!r}: bags with offsets cannot be sliced, reshaped or mapped over. Do "
            "that to their pooled rows, or look up each part as Bags of its own"
        )
    if not shape:
        raise InvalidArgumentError(f"table {table!r}: the bags have lost the axis that holds them")
    if weights is not None and bags.mode == "max":
        raise InvalidArgumentError(f"table {table!r}: max pooling takes no weights")
    if weights is not None and weights.shape != shape:
        hint = ". Bags with offsets are padded: start from bags.weights or rows[bags.indices]"
        raise InvalidArgumentError(
            f"table {table!r}: weights must have the shape {shape} of bags.indices, not "
            f"{weights.shape}{hint if bags.ragged_shape else ''}"
        )


def _sum(bags: BagIndices, rows: jax.Array) -> jax.Array:
    if bags.segment_ids is None or bags.ragged_shape is None:
        return rows.sum(-2)
    return jax.ops.segment_sum(
        rows, bags.segment_ids, bags.ragged_shape[0], indices_are_sorted=True
    )


def _max(bags: BagIndices, rows: jax.Array) -> jax.Array:
    if bags.segment_ids is None or bags.ragged_shape is None:
        return rows.max(-2, initial=-jnp.inf)
    return jax.ops.segment_max(
        rows, bags.segment_ids, bags.ragged_shape[0], indices_are_sorted=True
    )
