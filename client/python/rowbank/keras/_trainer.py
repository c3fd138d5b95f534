"""What one Keras optimizer does for its tables."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from rowbank._arrays import Floats, Ids
from rowbank._bank import Bank, Table
from rowbank._errors import Checking, FailedPreconditionError, InvalidArgumentError
from rowbank._freezes import FreezePoller, push_unless_frozen
from rowbank._spec import Ftrl
from rowbank.keras._accumulator import Accumulator
from rowbank.keras._bridge import Tensor, run
from rowbank.keras._entries import for_push, width_of
from rowbank.keras._keys import RecentKeys
from rowbank.keras._rates import first_rates, present_rate, table_rate
from rowbank.keras._variable import TableVariable

# Each table's ids, and a row of gradient for each id.
Gradients: TypeAlias = dict[Table, tuple[Tensor, Tensor]]


class TableTrainer:
    """Checks, accumulates and pushes the gradients of the tables that an optimizer was built on.

    The optimizer owns it, and passes itself to each call.
    """

    def __init__(
        self, optimizer: keras.Optimizer, variables: Iterable[TableVariable], given_rate: Any
    ) -> None:
        self._variables: dict[Table, list[TableVariable]] = {}
        for variable in variables:
            self._variables.setdefault(variable.table, []).append(variable)
        self._accumulator = Accumulator()
        self._poller = FreezePoller()
        self._checked = False
        self._first_rates = first_rates(optimizer, given_rate)
        # A variable, so that it is saved: a loaded optimizer is made with the rate it had reached.
        self._first_rate = optimizer.add_variable(
            (), keras.initializers.Constant(self._first_rates[0]), "float32", name="first_rate"
        )

    def check(self, optimizer: keras.Optimizer) -> None:
        """Refuses, before anything changes, what would not train the tables as it says."""
        name = next(iter(self._variables)).name
        if tf.distribute.has_strategy():
            raise FailedPreconditionError(
                f"table {name!r} cannot be trained under a tf.distribute strategy, whose replicas "
                "would each take a step. Run a process for each device, without a strategy"
            )
        if self._checked:
            return
        if optimizer.use_ema:
            raise FailedPreconditionError(
                f"table {name!r} keeps no moving average, so its rows would not suit the averaged "
                "weights: pass use_ema=False to the optimizer"
            )
        first, later = self._first_rates
        for table, variables in self._variables.items():
            if len({variable.base_lr for variable in variables}) > 1:
                raise InvalidArgumentError(
                    f"table {table.name!r} takes one step for all its layers: give them the same "
                    "base_lr"
                )
            table_rate(variables[0], later, first)
            decays = optimizer.weight_decay and any(map(optimizer._use_weight_decay, variables))
            if decays and not getattr(table.optimizer, "weight_decay", 0):
                warnings.warn(
                    f"the Keras optimizer's weight_decay does not reach table {table.name!r}. Give "
                    "the table's optimizer weight_decay= and decoupled_weight_decay=True, or call "
                    f'optimizer.exclude_from_weight_decay(var_names=["{variables[0].name}"])',
                    stacklevel=2,
                )
        self._checked = True

    def accumulate(self, optimizer: keras.Optimizer, gradients: Gradients) -> None:
        tables, steps = list(gradients), optimizer.gradient_accumulation_steps

        def add(batch: Any, *arrays: Any) -> list[Any]:
            self._accumulator.add(int(batch), steps, _unflatten(tables, arrays))
            return []

        run(add, [optimizer._iterations.value, *_flatten(gradients)], [], "rowbank_accumulate")

    def accumulated(self, optimizer: keras.Optimizer) -> Gradients:
        tables, steps = list(self._variables), optimizer.gradient_accumulation_steps

        def means() -> list[Any]:
            return _flatten({table: self._accumulator.mean(table, steps) for table in tables})

        specs = {
            table: (
                tf.TensorSpec([None], tf.int64),
                tf.TensorSpec([None, width_of(table)], tf.float32),
            )
            for table in tables
        }
        return _unflatten(tables, run(means, [], _flatten(specs), "rowbank_accumulated"))

    def without_frozen(self, gradients: Gradients) -> Gradients:
        """Zeroes the gradients of tables that are frozen when the graph runs, for a joint norm."""
        tables, spec = list(gradients), tf.TensorSpec([len(gradients)], tf.bool)
        (frozen,) = run(
            lambda: [np.array([*map(self._is_frozen, tables)])], [], [spec], "rowbank_frozen"
        )
        return {
            table: (ids, tf.where(frozen[index], 0.0, values))
            for index, (table, (ids, values)) in enumerate(gradients.items())
        }

    def push(self, optimizer: keras.Optimizer, gradients: Gradients) -> None:
        """One push for all the tables of each Bank."""
        tables = list(gradients)
        # An accumulated gradient is empty if no batch used its table.
        skip_empty = bool(optimizer.gradient_accumulation_steps)

        def send(rate: Any, first: Any, *arrays: Any) -> list[Any]:
            rates: dict[Table, float | None] = {}
            by_bank: dict[Bank, dict[Table, Any]] = {}
            for table, (ids, values) in _unflatten(tables, arrays).items():
                own = table_rate(self._variables[table][0], float(rate), float(first))
                # Without a rate the push follows the table's, should that be altered.
                rates[table] = None if own == self._variables[table][0].table.optimizer.lr else own
                # FTRL divides by its rate, and a schedule may end at zero.
                stopped = own == 0 and isinstance(table.optimizer, Ftrl)
                if not (stopped or self._is_frozen(table) or (skip_empty and len(ids) == 0)):
                    by_bank.setdefault(table.bank, {})[table] = self._for_push(table, ids, values)
            for bank, pushes in by_bank.items():
                push_unless_frozen(bank, pushes, lr={table: rates[table] for table in pushes})
                for table in pushes:
                    for variable in self._variables[table]:
                        variable.trained = True
                        variable.recent_keys.pushed()
            for table in filter(self._is_frozen, tables):
                for variable in self._variables[table]:
                    variable.recent_keys.pushed()
                self._poller.refresh(variable.table for variable in self._variables[table])
            return []

        rate = present_rate(optimizer)
        run(send, [rate, self._first_rate.value, *_flatten(gradients)], [], "rowbank_push")

    def _is_frozen(self, table: Table) -> bool:
        return any(variable.table.frozen for variable in self._variables[table])

    def _for_push(self, table: Table, ids: Ids, values: Floats) -> Any:
        if table.keys != "string":
            return for_push(table, ids, values)
        with Checking(table.name, write=True):
            return RecentKeys.find((one.recent_keys for one in self._variables[table]), ids), values


def _flatten(gradients: Gradients) -> list[Any]:
    return [part for pair in gradients.values() for part in pair]


def _unflatten(tables: Sequence[Table], parts: Sequence[Any]) -> Gradients:
    return dict(zip(tables, zip(parts[::2], parts[1::2], strict=True), strict=True))
