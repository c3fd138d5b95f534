"""What stands for ids inside a jitted step: 32-bit positions among the rows of one lookup."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any, NoReturn

import jax

from rowbank._bags import Mode
from rowbank._errors import InvalidTypeError

# The position of the padding id. It is out of bounds, so it reads as zeros and has no gradient.
PADDING = 2**31 - 1
STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Indices:
    """A pytree that takes the place of an array of ids or keys, and has its shape.

    It can be sliced, reshaped and mapped over like that array. It does not hold the ids.
    """

    positions: jax.Array
    table: str = dataclasses.field(metadata=STATIC)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.positions.shape

    @property
    def mask(self) -> jax.Array:
        """False where the id is the table's padding id."""
        return self.positions != PADDING

    def reshape(self, *shape: Any) -> Indices:
        return Indices(self.positions.reshape(*shape), self.table)

    def __getitem__(self, key: Any) -> Indices:
        return Indices(self.positions[key], self.table)

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Indices]:
        return (Indices(one, self.table) for one in self.positions)

    def __eq__(self, other: object) -> bool:
        # By default `indices != 0` would be a plain True, which broadcasts as a mask.
        if isinstance(other, int | str | bytes) or hasattr(other, "dtype"):
            self._refuse_use_as_ids()
        return self is other

    __hash__ = object.__hash__

    def __array__(self, *arguments: Any, **options: Any) -> NoReturn:
        self._refuse_use_as_ids()

    def _refuse_use_as_ids(self) -> NoReturn:
        raise InvalidTypeError(
            f"Indices do not hold the ids, and only select from rows[{self.table!r}]. Their `mask` "
            "marks the padding; for anything else, pass the ids to the step as well"
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class BagIndices:
    """A pytree that takes the place of `rowbank.Bags`.

    Attributes:
        indices: Those of the bags' ids. For bags with offsets they are flat, and padded at the end.
        weights: In the shape of `indices`, if the bags have any.
        segment_ids: For bags with offsets, the bag of each index. It is past the last bag where
            `indices` has been padded.
        ragged_shape: For bags with offsets, their number and the length of `indices`.
    """

    indices: Indices
    weights: jax.Array | None
    segment_ids: jax.Array | None
    mode: Mode = dataclasses.field(metadata=STATIC)
    ragged_shape: tuple[int, int] | None = dataclasses.field(metadata=STATIC)
