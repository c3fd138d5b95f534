"""The layers that look ids up in a table: Embedding and EmbeddingBag."""

from __future__ import annotations

from typing import Any, TypeVar, get_args

import keras
import tensorflow as tf

from rowbank._arrays import ArrayLike, as_floats
from rowbank._bags import Mode
from rowbank._bank import Table
from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank.keras._bridge import Tensor, kept_by
from rowbank.keras._id_layers import BagsLayer, IdsLayer, RowsLayer
from rowbank.keras._ids import as_names
from rowbank.keras._rows import Rows
from rowbank.keras._table_layer import TableLayer
from rowbank.keras._variable import TableVariable

_Layer = TypeVar("_Layer", bound="LookupLayer")

_PRETRAINED = "from_pretrained(matrix, table) or table.assign(ids, rows) sets the rows"
# Arguments of keras.layers.Embedding, and what does their work.
_INSTEAD = {
    "input_dim": "create_table(rows=...) bounds the ids",
    "output_dim": "create_table(dim=...) sets the width",
    "weights": _PRETRAINED,
    "embeddings_initializer": f"create_table(init=...) sets initial values, and {_PRETRAINED}",
    "embeddings_regularizer": "use activity_regularizer, or weight_decay in the table's optimizer",
    "embeddings_constraint": "the table's optimizer has max_norm",
}


class LookupLayer(TableLayer, IdsLayer):
    """What Embedding and EmbeddingBag share."""

    def __init__(
        self, table: Table, *, mask_zero: bool = False, base_lr: float | None = None, **kwargs: Any
    ) -> None:
        if not isinstance(table, Table | Rows):
            raise InvalidTypeError(
                f"{type(self).__name__} takes a table from bank.create_table() or bank.table(), "
                f"not {type(table).__name__}"
            )
        for name, instead in _INSTEAD.items():
            if name in kwargs:
                raise InvalidArgumentError(f"{type(self).__name__} takes no {name}: {instead}")
        super().__init__(table, base_lr=base_lr, **{**kwargs, "autocast": False})
        self.mask_zero = bool(mask_zero)

    @classmethod
    def from_pretrained(
        cls: type[_Layer],
        embeddings: ArrayLike,
        table: Table,
        *,
        trainable: bool = False,
        **kwargs: Any,
    ) -> _Layer:
        """Copies a matrix into rows 0, 1, ... of `table`, and returns a layer over the table.

        That never overwrites training. A trained table that was opened with resume=True keeps its
        rows, and the layer goes on from them. Beside any other, the layer gets rows of its own.

        The layer is frozen unless `trainable` is true. Other arguments go to the layer.
        """
        layer = cls(table, trainable=trainable, **kwargs)
        if table._resumes and table.describe().step:
            layer._table_rows.keep_padding_row(as_floats(embeddings, "embeddings"))
        else:
            layer._table_rows.write(embeddings)
        return layer

    @property
    def input_dim(self) -> int | None:
        """The table's `rows`."""
        return self._info.rows

    @property
    def output_dim(self) -> int:
        """The table's `dim`."""
        return self._info.dim

    @property
    def embeddings(self) -> TableVariable:
        """The layer's weight. An operation on it fetches the whole table, up to the size limit."""
        if not self.built:
            self.build(None)
        return self._variable

    def full(self) -> Tensor:
        """All of a table created with `rows=`, at any size, as a trainable tensor.

        Its gradient names every row, so the whole table travels both ways in each step.
        """
        if self._info.rows is None:
            raise InvalidArgumentError(
                f"table {self._info.name!r}: full() needs a table created with rows="
            )
        return self._as_output(self.embeddings.full())

    def prefetch(self, ids: Tensor) -> Tensor:
        """Warms the servers' caches for dense, ragged or sparse ids, and returns them as they are.

        It suits `tf.data.Dataset.map`, which works ahead of the model. See `Table.prefetch`.
        """
        flat = ids.flat_values if isinstance(ids, tf.RaggedTensor) else ids
        flat = as_names(self._info, flat.values if isinstance(flat, tf.SparseTensor) else flat)
        rows = self._table_rows
        if tf.executing_eagerly():
            rows.table.prefetch(flat.numpy())
        else:
            # Unlike a lookup, it needs no place in the order of the graph's calls.
            warm = kept_by(rows, lambda ids: rows.table.prefetch(ids))
            tf.numpy_function(warm, [flat], [], name="rowbank_prefetch")
        return ids

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            self._hold(TableVariable(self._table_rows, self._base_lr))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mask_zero": self.mask_zero}

    @property
    def _joins_lookups(self) -> bool:
        """A subclass may change its ids, and a rematerialized call must make its own lookup."""
        return type(self).call in (RowsLayer.call, BagsLayer.call) and not self._remat_mode

    def _hold(self, variable: TableVariable) -> None:
        # TensorFlow's checkpoints go by these names: keras.layers.Embedding's, and that of 0.1.0.
        self._embeddings = self._variable = variable
        variable.trainable = self.trainable

    def _rows(self, names: Tensor) -> Tensor:
        return self.embeddings.lookup(names)


@keras.saving.register_keras_serializable(package="rowbank")
class Embedding(LookupLayer, RowsLayer):
    """In place of `keras.layers.Embedding`: the rows of dense, ragged or sparse integer ids.

    Any Keras optimizer trains it, by pushing its gradient to the table's own optimizer. Ragged ids
    give ragged rows. Sparse ids give dense rows, and an absent entry counts as the table's padding
    id, or else as id 0.

    Over a table of string keys it takes tf.string, and the empty string stands for id 0.

    Args:
        table: Where the rows are.
        mask_zero: Whether to give later layers a mask that hides id 0.
        base_lr: The Keras optimizer's rate at which the table learns at its own `lr`; the two
            then change in proportion. By default, the rate that the first optimizer was made with.
        **kwargs: `name`, `trainable`, `dtype` and the like, as for any layer.
    """

    def __init__(
        self, table: Table, *, mask_zero: bool = False, base_lr: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(table, mask_zero=mask_zero, base_lr=base_lr, **kwargs)
        self.supports_masking = self.mask_zero


@keras.saving.register_keras_serializable(package="rowbank")
class EmbeddingBag(LookupLayer, BagsLayer):
    """Pools the last axis of dense, ragged or sparse ids: `layer(ids)` or `layer(ids, weights)`.

    The weights are laid out as the ids are, and get a gradient. The table's padding id is left out
    of its bag, and an empty bag gives zeros.

    Args:
        table: As for `Embedding`, and so are `base_lr` and `**kwargs`.
        mode: "sum", "mean", "sqrtn" or "max", as `rowbank.Bags` defines them.
        mask_zero: Whether to leave id 0 out of its bag.
    """

    def __init__(
        self,
        table: Table,
        mode: Mode = "mean",
        *,
        mask_zero: bool = False,
        base_lr: float | None = None,
        **kwargs: Any,
    ) -> None:
        if mode not in get_args(Mode):
            raise InvalidArgumentError(f"mode must be one of {get_args(Mode)}, not {mode!r}")
        super().__init__(table, mask_zero=mask_zero, base_lr=base_lr, **kwargs)
        self.mode = mode

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode}
