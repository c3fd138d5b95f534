"""The Keras variable that stands for a table."""

from __future__ import annotations

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rowbank import _limits
from rowbank._arrays import Floats
from rowbank._bank import Table
from rowbank._errors import FailedPreconditionError, InvalidArgumentError
from rowbank._spec import TableInfo
from rowbank.keras._bridge import Tensor, custom_gradient, run
from rowbank.keras._context import calls_under_way
from rowbank.keras._keys import RecentKeys
from rowbank.keras._rows import Rows
from rowbank.keras._saveable import ServerVariable, Shape


class StandIn(keras.Variable):  # type: ignore[misc]
    """A variable of no rows, which tapes watch and optimizers update in a table's place."""

    def __init__(self, variable: TableVariable, width: int) -> None:
        self.table_variable = variable
        super().__init__("zeros", (0, width), "float32", autocast=False, name=variable.name)

    def _initialize(self, value: Any) -> None:
        super()._initialize(value)
        self._value.table_variable = self.table_variable


class TableVariable(ServerVariable):
    """A table's rows as a weight, whose gradient is tf.IndexedSlices of the real ids.

    TensorFlow therefore gathers the gradients of all lookups as it does for any variable, and a
    gradient is a plain value that changes nothing until an optimizer is given it. `tf.gather`
    fetches the rows that it names, and any other operation the whole table.

    Attributes:
        base_lr: The layer's argument.
        casts_ids: Whether its layer takes floats for ids, as a converted one does.
    """

    by_row = True  # Whether the gradient's indices are ids of rows.

    def __init__(self, rows: Rows, base_lr: float | None, name: str = "embeddings") -> None:
        self.rows = rows
        self.base_lr = base_lr
        self.casts_ids = False
        self.recent_keys = RecentKeys()
        width = rows.info.dim if self.by_row else 1
        super().__init__("zeros", (0, width), "float32", name=name)
        self.stand_in = StandIn(self, width)

    @property
    def table(self) -> Table:
        return self.rows.table

    @property
    def shape(self) -> tf.TensorShape:
        """An open table counts as having no rows."""
        return Shape([self.rows.info.rows or 0, self.rows.info.dim])

    @property
    def value(self) -> Any:
        """Itself, unless stateless_call() has been given a tensor in its place."""
        given = super().value
        return self if given is self or given.shape[0] == 0 else given

    @property
    def constraint(self) -> None:
        return None

    @constraint.setter
    def constraint(self, value: Any) -> None:
        if value is not None:
            raise InvalidArgumentError(
                f"table {self.rows.info.name!r} cannot take a constraint, which would fetch all "
                "rows at each step. A table's own optimizer has max_norm"
            )

    @property
    def handle(self) -> Tensor:
        return self.stand_in.handle

    @property
    def _unique_id(self) -> Any:
        return self.stand_in.value._unique_id

    @property
    def _shared_name(self) -> Any:
        return self.stand_in._shared_name

    def lookup(self, ids: Tensor) -> Tensor:
        """The float32 rows of a dense int64 or string tensor, with a gradient to this variable."""
        return look_up([(self, ids)])[0]

    def full(self) -> Tensor:
        """All rows of a bounded table, whatever its size."""
        return self.lookup(tf.range(self.shape[0], dtype=tf.int64))

    def sparse_read(self, indices: Tensor, name: str | None = None) -> Tensor:
        """What tf.gather calls."""
        indices = tf.convert_to_tensor(indices)
        if not self.by_row or not indices.dtype.is_integer:
            return tf.gather(tf.convert_to_tensor(self), indices)
        return self._maybe_autocast(self.lookup(tf.cast(indices, tf.int64)))

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> Tensor:
        if self.by_row:
            table = self.rows.placement.table
            _limits.check_fetch(table, table.rows, "an operation on the whole weight")
        return tf.convert_to_tensor(self._maybe_autocast(self.full()), dtype)

    def __getitem__(self, index: Any) -> Tensor:
        if isinstance(index, int) and index >= 0:
            return self.sparse_read(index)
        return super().__getitem__(index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("scatter_"):
            raise AttributeError(
                f"the weight of table {self.rows.info.name!r} has no {name}(): "
                "use assign(), scatter_add() or scatter_sub() of layer.table"
            )
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return f"<Variable path={self.path}, shape={self.shape}, table={self.rows.info.name!r}>"

    def assign(self, value: Any) -> Any:
        """An array, as from set_weights(), is loaded. A tensor is written, as by the model."""
        if value is self:
            return value
        if isinstance(value, TableVariable) and tf.executing_eagerly():
            value = value.numpy()
        if not tf.is_tensor(value):
            self.rows.load(value, caller=_model_being_set())
            return value
        tensor = tf.cast(tf.convert_to_tensor(value), tf.float32)
        if not tensor.shape.is_compatible_with(self.shape) or self.rows.info.rows is None:
            raise InvalidArgumentError(
                f"table {self.rows.info.name!r}: a tensor of shape {tensor.shape} cannot be "
                f"assigned to a weight of shape ({self.rows.info.rows or 'any'}, {self.shape[1]}). "
                "layer.table.assign(ids, rows) sets some rows"
            )

        def write(array: Floats) -> list[Any]:
            self._write(array)
            return []

        run(self, write, [tensor], [], "assign")
        return tensor

    def slices_of(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """The ids and rows of a gradient that an optimizer was given for this variable."""
        if isinstance(gradient, tf.IndexedSlices):
            return tf.cast(gradient.indices, tf.int64), tf.cast(gradient.values, tf.float32)
        gradient = tf.cast(gradient, tf.float32)
        info = self.rows.info
        # Arithmetic makes a bounded table's gradient dense. An unconnected one can be empty.
        if gradient.shape.rank != 2 or gradient.shape[0] not in (0, info.rows, None):
            raise InvalidArgumentError(
                f"table {info.name!r}: its gradient must be tf.IndexedSlices, not a dense tensor "
                f"of shape {gradient.shape}"
            )
        if gradient.shape[0] != 0:
            gradient = tf.ensure_shape(gradient, (info.rows or 0, info.dim))
        ids = tf.where(tf.reduce_any(tf.not_equal(gradient, 0), axis=1))[:, 0]
        return ids, tf.gather(gradient, ids)

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> Any:
        if save_type == "savedmodel":
            raise FailedPreconditionError(
                f"a SavedModel cannot call table {self.rows.info.name!r}: export "
                "rowbank.keras.to_local(model), which needs no server, or save a .keras file"
            )
        return super()._trackable_children(save_type, **kwargs)

    def _trainable_rows(self, ids: Tensor, rows: Tensor) -> Tensor:
        info = self.rows.info

        def forward(anchor: Tensor, ids: Tensor, rows: Tensor) -> tuple[Tensor, Any]:
            def backward(gradient: Tensor) -> tuple[tf.IndexedSlices, None, None]:
                flat = tf.reshape(ids, [-1])
                flat = self.recent_keys.ids_of(flat) if ids.dtype == tf.string else flat
                return _as_slices(info, flat, gradient), None, None

            return tf.identity(rows), backward

        return custom_gradient(forward)(tf.convert_to_tensor(self.stand_in.value), ids, rows)

    def _write(self, array: Floats) -> None:
        self.rows.write(array)

    def _saved(self) -> Floats:
        return self.rows.save()

    def _restore(self, array: Floats) -> None:
        if array.ndim == 2 and not len(array):
            self.rows.load_empty_weight()
        else:
            self.rows.load(array, caller=("restore", self._update_uid), is_file=True)


def look_up(requests: list[tuple[TableVariable, Tensor]]) -> list[Tensor]:
    """The rows for each variable's ids, in one round trip to each cluster."""
    replaced = [variable.value for variable, _ in requests]
    if any(value is not variable for value, (variable, _) in zip(replaced, requests, strict=True)):
        pairs = zip(replaced, requests, strict=True)
        return [tf.gather(value, ids) for value, (_, ids) in pairs]

    def fetch(*arrays: Any) -> list[Any]:
        tables = [variable.table for variable, _ in requests]
        found: list[Any] = [None] * len(tables)
        for bank in {table.bank for table in tables}:
            places = [place for place, table in enumerate(tables) if table.bank is bank]
            results = bank.lookup([(tables[place], arrays[place]) for place in places])
            for place, rows in zip(places, results, strict=True):
                found[place] = _with_padding_row(requests[place][0].rows, arrays[place], rows)
        return found

    specs = [
        tf.TensorSpec(ids.shape.concatenate([variable.rows.info.dim]), tf.float32)
        for variable, ids in requests
    ]
    found = run(requests[0][0], fetch, [ids for _, ids in requests], specs, "lookup")
    return [
        variable._trainable_rows(ids, rows)
        for (variable, ids), rows in zip(requests, found, strict=True)
    ]


def table_variable(variable: Any) -> TableVariable | None:
    """The TableVariable that `variable` is, or stands in for."""
    if isinstance(variable, TableVariable):
        return variable
    found = getattr(variable, "table_variable", None)
    return found if isinstance(found, TableVariable) else None


def _model_being_set() -> int | None:
    """Returns the id of the model whose set_weights() is under way."""
    for frame in calls_under_way():
        if frame.f_code is keras.Layer.set_weights.__code__:
            layer = frame.f_locals["self"]
            return id(layer) if isinstance(layer, keras.Model) else None
    return None


def _with_padding_row(rows: Rows, ids: Any, values: Floats) -> Floats:
    if rows.placement.padding_row is not None:
        values[np.asarray(ids == rows.info.padding_id)] = rows.placement.padding_row
    return values


def _as_slices(info: TableInfo, ids: Tensor, gradient: Tensor) -> tf.IndexedSlices:
    values = tf.reshape(tf.convert_to_tensor(gradient), [-1, info.dim])
    if info.padding_id is not None:
        # The servers ignore this row, but it must not count towards a clipped norm either.
        values = tf.where(tf.equal(ids, info.padding_id)[:, None], 0.0, values)
    return tf.IndexedSlices(values, ids, _dense_shape(info))


def _dense_shape(info: TableInfo) -> Tensor | None:
    if info.rows is not None and info.rows <= tf.int32.max:
        return tf.constant([info.rows, info.dim])
    # Without a shape, or with an impossible one, TensorFlow refuses to make a gradient dense, which
    # would drop ids. The gradient of tf.cond must have one, to match that of its other branch.
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    return tf.constant([-1, info.dim]) if "CondGrad" in type(graph).__name__ else None
