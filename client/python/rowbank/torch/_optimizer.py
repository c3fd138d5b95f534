"""The optimizer of a model's tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from rowbank._arrays import as_float
from rowbank._bank import Bank
from rowbank._errors import InvalidArgumentError
from rowbank._extension import native
from rowbank._sparse import SparseVariable
from rowbank._spec import Ftrl
from rowbank._table import Table
from rowbank.torch._entries import joined_entries
from rowbank.torch._gradient import Gradient
from rowbank.torch._parts import Part, joined
from rowbank.torch._tensors import eager
from rowbank.torch._weight import split

# Settings of PyTorch's optimizers that a table fixes when it is created.
_FIXED = ("betas", "eps", "lr_decay", "maximize", "momentum", "nesterov", "weight_decay")


@dataclass
class _Update:
    """One table's share of a step, from all the layers that use it."""

    lr: float
    gradients: list[Gradient] = field(default_factory=list)
    parts: list[Part] | None = None


class Optimizer(torch.optim.Optimizer):
    """Sends the gradients of a model's tables to the servers, where each table's optimizer runs.

    It leaves dense parameters to another optimizer. Tables with equal rates share a parameter
    group, whose "lr" goes with each push, so schedulers work.

    Args:
        model: A module, or several modules or parameters, or groups as dicts of "params" and "lr".
        lr: The rate of all tables. By default each has the one that it was created with.
    """

    def __init__(self, model: nn.Module | Iterable[Any], lr: float | Tensor | None = None) -> None:
        self._lr = lr
        self._unfinished: set[Bank] = set()
        is_many = isinstance(model, Iterable) and not isinstance(model, nn.Module | Tensor | dict)
        items = list(model) if is_many else [model]  # type: ignore[arg-type]
        are_groups = bool(items) and all(isinstance(item, dict) for item in items)
        super().__init__(items if are_groups else [{"params": items}], {})  # type: ignore[arg-type]
        self.defaults["lr"] = self.param_groups[0]["lr"]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds the tables of "params". Without an "lr" they make a group for each rate."""
        weights, _ = split(param_group["params"])
        if not weights:
            raise InvalidArgumentError(
                "rowbank.torch.Optimizer found no Rowbank layer in what it was given"
            )
        if fixed := [name for name in _FIXED if name in param_group]:
            raise InvalidArgumentError(
                f"a group can set only lr; {fixed[0]} belongs to create_table(optimizer=...)"
            )
        taken = {gradient.table for gradient, _ in self._gradients()}
        by_rate: dict[Any, list[Tensor]] = {}
        for weight in weights:
            if weight.table in taken:
                raise InvalidArgumentError(
                    f"table {weight.table.name!r} is in two parameter groups, but a step has one "
                    "rate for a table"
                )
            rate = param_group.get("lr", self._lr)
            rate = weight.table.optimizer.lr if rate is None else rate
            if not as_float(rate, "lr") >= 0:
                raise InvalidArgumentError(f"lr must not be negative, but is {rate}")
            by_rate.setdefault(rate, []).append(weight._leaf)
        for rate, leaves in by_rate.items():
            super().add_param_group({**param_group, "params": leaves, "lr": rate})
        for weight in weights:
            weight._gradient.has_optimizer = True

    @eager
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes the gradients of all tables in one round trip, and waits until they are applied.

        If it raises, calling it again is safe: no gradient is applied twice.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        by_bank = self._updates()
        done: list[_Update] = []
        try:
            for bank in list(self._unfinished):
                bank.flush()
                self._unfinished.remove(bank)
            for bank, updates in by_bank.items():
                self._push(bank, updates, done)
        except BaseException:
            # These have been applied, or stay with their Bank until they are.
            for update in done:
                for gradient in update.gradients:
                    gradient.clear(set_to_none=True)
            raise
        return loss

    @eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the tables' gradients."""
        for gradient, _ in self._gradients():
            gradient.catch_up()
            gradient.clear(set_to_none=set_to_none)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_lr": self._lr}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.setdefault("_unfinished", set())
        for gradient, _ in self._gradients():
            gradient.has_optimizer = True

    def _gradients(self) -> Iterator[tuple[Gradient, dict[str, Any]]]:
        for group in self.param_groups:
            for leaf in group["params"]:
                yield leaf.weight._gradient, group

    def _updates(self) -> dict[Bank, dict[Table, _Update]]:
        updates: dict[Table, _Update] = {}
        for gradient, group in self._gradients():
            update = updates.setdefault(gradient.table, _Update(group["lr"]))
            update.gradients.append(gradient)
            if (parts := gradient.parts()) is not None:
                gradient.check_before_push()
                update.parts = [*(update.parts or ()), *parts]
        by_bank: dict[Bank, dict[Table, _Update]] = {}
        for table, update in updates.items():
            by_bank.setdefault(table.bank, {})[table] = update
        return by_bank

    def _push(self, bank: Bank, updates: dict[Table, _Update], done: list[_Update]) -> None:
        """Adds to `done` the updates that must not be sent again, even if it raises."""
        pushes = {
            table: _for_push(table, parts)
            for table, update in updates.items()
            if (parts := update.parts) is not None
            # FTRL divides by its rate, and a schedule may begin or end at zero.
            and not (isinstance(table.optimizer, Ftrl) and update.lr == 0)
        }

        def finish() -> None:
            done.extend(updates.values())
            for update in updates.values():
                for gradient in update.gradients:
                    gradient.pushed()

        # A KeyboardInterrupt may come before, during or after the write, and does not say which.
        taken = native.pushes_taken()
        try:
            if pushes:
                bank.push(pushes, lr={table: updates[table].lr for table in pushes})
            finish()
        except BaseException:
            if native.pushes_taken() != taken:
                self._unfinished.add(bank)
                finish()
            raise


def _for_push(table: Table, parts: list[Part]) -> Any:
    if isinstance(table, SparseVariable):
        return joined_entries(table, parts).for_push()
    return (parts[0] if len(parts) == 1 else joined(parts, table.dim)).for_push()
