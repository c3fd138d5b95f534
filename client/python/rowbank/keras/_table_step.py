"""What one Keras optimizer does for one table."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from rowbank import _saved_rows, _saved_state
from rowbank._arrays import Floats, Ids
from rowbank._bank import Table
from rowbank._errors import Checking, FailedPreconditionError, InvalidArgumentError
from rowbank._extension import native
from rowbank._freezes import Push
from rowbank._keys import as_texts
from rowbank._spec import Ftrl, Optimizer
from rowbank.keras import _packing, _rules
from rowbank.keras._accumulator import Accumulator
from rowbank.keras._entries import for_push, width_of
from rowbank.keras._keys import RecentKeys
from rowbank.keras._rates import base_rate, table_rate
from rowbank.keras._slot import Access
from rowbank.keras._state import FollowedState
from rowbank.keras._variable import TableVariable


class Settings(NamedTuple):
    """The Keras optimizer's numbers for one update."""

    iterations: int
    rate: float
    first_rate: float
    weight_decay: float
    rule: Optimizer | None  # For a converted table.


class TableStep:
    """Steps the table of one or more variables, which are those of the layers that share it."""

    def __init__(self, optimizer: keras.Optimizer, variables: list[TableVariable]) -> None:
        self.variables = variables
        self.rows = variables[0].rows
        self.follows = self.rows.placement.follows_optimizer
        rule = _rules.rule_of(optimizer) if self.follows else None
        epsilon = getattr(optimizer, "epsilon", 0.0)
        self.state = None if rule is None else FollowedState(self.rows, rule, epsilon)
        steps = optimizer.gradient_accumulation_steps or 1
        self.accumulator = Accumulator(steps, width_of(self.rows.info))

    @property
    def is_frozen(self) -> bool:
        return any(variable.table.frozen for variable in self.variables)

    def access(self, name: str, count_batches: Callable[[], int]) -> Access | None:
        """Returns what the optimizer's variable of that name stands for, if anything."""
        if name == "gradient_accumulator":
            return Access(lambda: self._accumulated(count_batches()), self._accumulate_from)
        return None if self.state is None else self.state.access(name)

    def check(self, optimizer: keras.Optimizer) -> None:
        name = self.rows.placement.name
        if self.follows and _rules.rule_of(optimizer) is None:
            raise _rules.refusal(optimizer, name)
        if len({variable.base_lr for variable in self.variables}) > 1:
            raise InvalidArgumentError(
                f"table {name!r} takes one step for all its layers: give them the same base_lr"
            )
        for variable in self.variables:
            if not variable.rows.placement.table.frozen:
                variable.rows.placement.check_not_rerun(with_own_job=True)

    def plan(self, settings: Settings) -> Push | None:
        """Returns the push without its gradient, or None if the table stays as it is."""
        if self.is_frozen:
            return None
        if settings.rule is not None:
            in_state = _rules.has_rate_in_state(settings.rule)
            rule, rate = settings.rule, 1.0 if in_state else settings.rate
            decay = settings.weight_decay * (settings.rate if in_state else 1)
            push = Push(None, rate, None, _rules.with_decay(rule, decay))
        else:
            rule = self.rows.info.optimizer
            variable = self.variables[0]
            rate = table_rate(variable, settings.rate, base_rate(variable, settings.first_rate))
            # Without a rate the push follows the table's, should that be altered.
            push = Push(None, None if rate == rule.lr else rate, None, None)
            if settings.weight_decay and rate and not vars(rule)["weight_decay"]:
                decay = settings.weight_decay * settings.rate / rate
                push = Push(None, rate, None, _rules.with_decay(rule, decay))
        # FTRL divides by its rate, and a schedule may end at zero.
        return None if rate == 0 and isinstance(rule, Ftrl) else push

    def is_ready(self, settings: Settings) -> bool:
        """Whether a step can go on from the state that the table has."""
        return (self.state is None or self.state.is_ready(settings.iterations)) and all(
            rows.placement.is_started
            and rows.placement.home is None
            and rows.loaded_state is None
            and not rows.was_loaded
            for rows in (variable.rows for variable in self.variables)
        )

    def prepare(self, settings: Settings, push: Push) -> None:
        """Gives the layers their named table, and that its rule and state."""
        placement = self.rows.placement
        placement.check_not_rerun(with_own_job=True)
        placement.return_home(all_ranks_will=False)
        if self.state is not None and push.rule is not None:
            self.state.start(dataclasses.replace(push.rule, lr=push.lr or 0.0), settings.iterations)
        else:
            _saved_state.start_training(placement, None, self.rows.loaded_state, True)
        for variable in self.variables:
            variable.rows.placement.start_training()
            variable.rows.loaded_state, variable.rows.was_loaded = None, False

    def complete(self, push: Push, settings: Settings, ids: Ids, values: Floats) -> Push:
        table = self.table()
        if settings.rule is None:
            return push._replace(gradient=self._gradient(table, ids, values))
        if _rules.has_rate_in_state(settings.rule):
            values = values * np.float32(settings.rate)
        # Adam's correction goes by Keras's count, also if some updates have left this table out.
        is_behind = native.known_step(table._handle()) < settings.iterations
        return push._replace(
            gradient=(ids, values), step=settings.iterations + 1 if is_behind else None
        )

    def table(self) -> Table:
        table = self.rows.table
        if any(variable.table != table for variable in self.variables):
            raise FailedPreconditionError(
                f"the layers over table {self.rows.placement.name!r} have been loaded with "
                "different rows, so nothing was stepped. Make a new optimizer"
            )
        return table

    def pushed(self, settings: Settings) -> None:
        self.rows.placement.note_step()
        if self.state is not None:
            self.state.pushed(settings.iterations)
        base = None if self.follows else base_rate(self.variables[0], settings.first_rate)
        for variable in self.variables:
            variable.rows.base_rate = base

    def _gradient(self, table: Table, ids: Ids, values: Floats) -> Any:
        if table.keys != "string":
            return for_push(table, ids, values)
        with Checking(table.name, write=True):
            return RecentKeys.find((one.recent_keys for one in self.variables), ids), values

    def _accumulated(self, batch: int) -> Floats:
        ids, values = self.accumulator.total(batch)
        table = self.rows.table
        if self.follows and _saved_rows.is_inline(table):
            dense = np.zeros((table.rows or 0, table.dim), np.float32)
            dense[ids] = values
            return dense
        arrays: _saved_rows.Arrays = {"ids": ids, "gradient": values}
        if table.keys == "string":
            keys = RecentKeys.find((one.recent_keys for one in self.variables), ids)
            arrays["keys"] = _saved_rows.as_bytes(keys.texts())
        return _packing.pack(arrays)

    def _accumulate_from(self, saved: Floats) -> None:
        if not _packing.is_packed(saved):
            ids = np.flatnonzero(saved.any(axis=1))
            self.accumulator.load(ids, saved[ids])
            return
        arrays = _packing.unpack(self.rows.placement.name, saved)
        if "keys" in arrays:
            self.variables[0].recent_keys.remember(as_texts(_saved_rows.from_bytes(arrays["keys"])))
        self.accumulator.load(arrays["ids"], arrays["gradient"])
