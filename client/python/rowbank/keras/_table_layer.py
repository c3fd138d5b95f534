"""What all layers over a table share: the variable, the config and the saved weights."""

from __future__ import annotations

import math
import secrets
import weakref
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from rowbank._arrays import as_float
from rowbank._bank import Table
from rowbank._errors import Checking, InvalidArgumentError
from rowbank._spec import TableInfo
from rowbank.keras import _configs, _patches
from rowbank.keras._bridge import Tensor
from rowbank.keras._rows import Rows
from rowbank.keras._state import OwnState
from rowbank.keras._variable import TableVariable

# Keras gives all layers of one load the same store.
_occasions: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()


def _occasion_of(store: Any) -> object:
    return None if isinstance(store, dict) else _occasions.setdefault(store, object())


class TableLayer(keras.layers.Layer):  # type: ignore[misc]
    """A layer whose weight is a table."""

    _variable: TableVariable

    def __init__(self, table: Table | Rows, *, base_lr: float | None = None, **kwargs: Any) -> None:
        rows = table if isinstance(table, Rows) else _configs.rows_over(table)
        if base_lr is not None:
            with Checking(rows.info.name):
                base_lr = as_float(base_lr, "base_lr")
                if not 0 < base_lr < math.inf:
                    raise InvalidArgumentError(f"base_lr must be above zero, not {base_lr}")
        super().__init__(**kwargs)
        self._attach(rows, base_lr)

    @property
    def table(self) -> Table:
        """The table that has the layer's rows now. A load or a copy may give it another."""
        return self._table_rows.table

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "table": self._described(), "base_lr": self._base_lr}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**{**config, "table": _configs.rows_from(config["table"])})

    def save_own_variables(self, store: Any) -> None:
        key, own = self._as_keras_saves()
        for name, value in (own | {key: self._table_rows.save()}).items():
            store[name] = value

    def load_own_variables(self, store: Any) -> None:
        keys = sorted(store.keys())
        if keys == ["counts", "table", "version"]:  # Of 0.1.0.
            table, (step, _) = (np.asarray(store[name]).tolist() for name in ("table", "counts"))
            remedy = "build the model and call load_weights(skip_mismatch=True)"
            self._table_rows.load_reference(table, step, remedy)
            return
        key, own = self._as_keras_saves()
        if set(keys) != {key, *own}:
            raise InvalidArgumentError(
                f"table {self._info.name!r}: the file has {len(keys)} weights for layer "
                f"{self.name!r}, which has {len(own) or 1}"
            )
        if own:
            super().load_own_variables(own | {name: store[name] for name in keys if name != key})
        self._table_rows.load(np.asarray(store[key]), occasion=_occasion_of(store), is_file=True)

    def _as_keras_saves(self) -> tuple[str, dict[str, Any]]:
        """Returns the table's key in a file, and all variables by key: a subclass may add some."""
        own: dict[str, Any] = {}
        if self.built:
            super().save_own_variables(own)
        return next((key for key in own if isinstance(own[key], TableVariable)), "0"), own

    @property
    def _info(self) -> TableInfo:
        return self._table_rows.info

    def _attach(self, rows: Rows, base_lr: float | None) -> None:
        _patches.install()
        self._table_rows = rows
        self._base_lr = base_lr
        self._token = secrets.token_hex(8)
        self.supports_jit = False
        if not rows.placement.follows_optimizer:
            self.table_state = OwnState(rows)

    def _described(self) -> dict[str, Any]:
        return _configs.describe(self._table_rows, self._token)

    def _as_output(self, rows: Tensor) -> Tensor:
        return tf.cast(rows, self.dtype_policy.compute_dtype)
