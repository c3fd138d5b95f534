"""What one Keras optimizer does for all its tables together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from rowbank._bank import Bank, Table
from rowbank._errors import FailedPreconditionError
from rowbank._freezes import FreezePoller, Push, push_together
from rowbank.keras import _rules
from rowbank.keras._bridge import Tensor, refuse_strategy, run
from rowbank.keras._entries import width_of
from rowbank.keras._rates import base_rate, first_rates, present_rate, table_rate
from rowbank.keras._table_step import Settings, TableStep
from rowbank.keras._variable import TableVariable

# Each table's ids, and a row of gradient for each id.
Gradients: TypeAlias = dict[TableStep, tuple[Tensor, Tensor]]


class TableTrainer:
    """Checks, accumulates and pushes the gradients of the tables that an optimizer was built on.

    The optimizer owns it, and passes itself to each call.

    Attributes:
        first_rate: The optimizer's first rate, if a table with its own rule needs that. It is a
            variable so that it is saved: a loaded optimizer is made with the rate it had reached.
    """

    def __init__(
        self, optimizer: keras.Optimizer, variables: Iterable[TableVariable], given_rate: Any
    ) -> None:
        by_table: dict[Table, list[TableVariable]] = {}
        for variable in variables:
            by_table.setdefault(variable.rows.placement.table, []).append(variable)
        self.tables = [TableStep(optimizer, own) for own in by_table.values()]
        self._by_variable = {id(one): table for table in self.tables for one in table.variables}
        self._poller = FreezePoller()
        self._checked = False
        self._first_rates = 0.0, 0.0
        self._given_rate = given_rate
        self.first_rate: Any = None

    def add_first_rate(self, optimizer: keras.Optimizer) -> None:
        if not all(table.follows for table in self.tables):
            self._first_rates = first_rates(optimizer, self._given_rate)
            initializer = keras.initializers.Constant(self._first_rates[0])
            self.first_rate = optimizer.add_variable((), initializer, "float32", name="first_rate")

    def table_of(self, variable: TableVariable) -> TableStep:
        if id(variable) not in self._by_variable:
            raise FailedPreconditionError(
                f"this optimizer was not built on table {variable.rows.info.name!r}: make a new one"
            )
        return self._by_variable[id(variable)]

    def check(self, optimizer: keras.Optimizer) -> None:
        """Refuses, before anything changes, what would not train the tables as it says."""
        name = self.tables[0].rows.placement.name
        refuse_strategy(name)
        if self._checked:
            return
        if optimizer.use_ema:
            raise FailedPreconditionError(
                f"table {name!r} keeps no moving average, so its rows would not suit the averaged "
                "weights: pass use_ema=False to the optimizer"
            )
        first, later = self._first_rates
        for table in self.tables:
            table.check(optimizer)
            if not table.follows:
                table_rate(table.variables[0], later, base_rate(table.variables[0], first))
        self._checked = True

    def accumulate(self, optimizer: keras.Optimizer, gradients: Gradients) -> None:
        tables = list(gradients)

        def add(batch: Any, *arrays: Any) -> list[Any]:
            given = _unflatten(tables, arrays)
            for table in self.tables:
                table.accumulator.add(int(batch), given.get(table))
            return []

        run(self, add, [optimizer._iterations.value, *_flatten(gradients)], [], "accumulate")

    def accumulated(self) -> Gradients:
        def means() -> list[Any]:
            return _flatten({table: table.accumulator.mean() for table in self.tables})

        specs = {
            table: (
                tf.TensorSpec([None], tf.int64),
                tf.TensorSpec([None, width_of(table.rows.info)], tf.float32),
            )
            for table in self.tables
        }
        return _unflatten(self.tables, run(self, means, [], _flatten(specs), "accumulated"))

    def without_frozen(self, gradients: Gradients) -> Gradients:
        """Zeroes the gradients of tables that are frozen when the graph runs, for a joint norm."""
        tables, spec = list(gradients), tf.TensorSpec([len(gradients)], tf.bool)
        (frozen,) = run(
            self, lambda: [np.array([table.is_frozen for table in tables])], [], [spec], "frozen"
        )
        return {
            table: (ids, tf.where(frozen[index], 0.0, values))
            for index, (table, (ids, values)) in enumerate(gradients.items())
        }

    def push(self, optimizer: keras.Optimizer, gradients: Gradients) -> Tensor:
        """Makes one push for all the tables of each Bank. The result is true once that is done."""
        tables = list(gradients)
        # An accumulated gradient is empty if no batch used its table.
        skip_empty = bool(optimizer.gradient_accumulation_steps)
        rule = _rules.rule_of(optimizer) if any(table.follows for table in tables) else None

        def send(iterations: Any, rate: Any, first: Any, decays: Any, *arrays: Any) -> list[Any]:
            numbers = int(iterations), float(rate), float(first)
            steps = {}
            for (table, (ids, values)), decay in zip(
                _unflatten(tables, arrays).items(), decays.tolist(), strict=True
            ):
                settings = Settings(*numbers, decay, rule if table.follows else None)
                if not (skip_empty and len(ids) == 0) and (push := table.plan(settings)):
                    steps[table] = push, settings, ids, values
            self._prepare(steps)
            self._send({table: table.complete(*step) for table, step in steps.items()})
            for table, (_, settings, _, _) in steps.items():
                table.pushed(settings)
            for table in tables:
                for variable in table.variables:
                    variable.recent_keys.pushed()
                if table.is_frozen:
                    self._poller.refresh(variable.table for variable in table.variables)
            return [np.array(True)]

        decays = [
            _rules.weight_decay_of(optimizer, table.variables[0].stand_in) for table in tables
        ]
        settings = [
            tf.convert_to_tensor(optimizer.iterations),
            present_rate(optimizer),
            0.0 if self.first_rate is None else self.first_rate.value,
            tf.convert_to_tensor(decays, tf.float32),
        ]
        done = tf.TensorSpec([], tf.bool)
        return run(self, send, [*settings, *_flatten(gradients)], [done], "push")[0]

    def _prepare(self, steps: dict[TableStep, tuple[Push, Settings, Any, Any]]) -> None:
        waiting = [table for table, step in steps.items() if not table.is_ready(step[1])]
        if waiting:
            occasion = object()
            for table in self.tables:
                for variable in table.variables:
                    variable.rows.made().meet(occasion)
        for table in waiting:
            push, settings, _, _ = steps[table]
            table.prepare(settings, push)

    def _send(self, pushes: dict[TableStep, Push]) -> None:
        by_bank: dict[Bank, dict[Table, Push]] = {}
        for step, push in pushes.items():
            table = step.rows.table
            if by_bank.setdefault(table.bank, {}).setdefault(table, push) is not push:
                raise FailedPreconditionError(
                    f"two layers have come to share table {table.name!r} since this optimizer was "
                    "built, so nothing was stepped. Make a new optimizer"
                )
        for bank, own in by_bank.items():
            push_together(bank, own)


def _flatten(gradients: Gradients) -> list[Any]:
    return [part for pair in gradients.values() for part in pair]


def _unflatten(tables: Sequence[TableStep], parts: Sequence[Any]) -> Gradients:
    return dict(zip(tables, zip(parts[::2], parts[1::2], strict=True), strict=True))
