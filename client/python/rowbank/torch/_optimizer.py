"""The optimizer of a model's tables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rowbank._arrays import as_float
from rowbank._bank import Bank, SparseVariable, Table
from rowbank._errors import Checking, InvalidArgumentError
from rowbank._extension import native
from rowbank._freezes import push_unless_frozen
from rowbank._keys import with_keys
from rowbank.torch._entries import joined_entries
from rowbank.torch._gradient import Gradient
from rowbank.torch._parts import Part, joined
from rowbank.torch._ranks import group_for
from rowbank.torch._scaler import Scaling
from rowbank.torch._stepper import Stepper
from rowbank.torch._synchronous import step_together
from rowbank.torch._tensors import eager
from rowbank.torch._updates import Update
from rowbank.torch._weight import split

# Settings of PyTorch's optimizers that a table fixes when it is created.
_FIXED = ("betas", "eps", "lr_decay", "maximize", "momentum", "nesterov", "weight_decay")
# In a group whose "lr" was taken from its tables: that rate. State dicts keep it.
_TABLE_LR = "table_lr"


class Optimizer(torch.optim.Optimizer):
    """Sends the gradients of a model's tables to the servers, where each table's optimizer runs.

    It leaves dense parameters to another optimizer. Tables with equal rates share a parameter
    group, whose "lr" goes with each push, so schedulers work. While nobody has chosen that rate,
    the push leaves it to the table, and so follows `Table.alter`. A frozen table is left out.

    Args:
        model: A module, or several modules or parameters, or groups as dicts of "params" and "lr".
        lr: The rate of all tables. By default each has the one that it was created with.
        synchronous: Whether the ranks of a torch.distributed job take each step together, with the
            mean of their gradients. By default they do. If false, each pushes a step of its own.
        process_group: Those ranks. By default the group of a DistributedDataParallel `model`, or
            else all ranks.
    """

    def __init__(
        self,
        model: nn.Module | Iterable[Any],
        lr: float | Tensor | None = None,
        *,
        synchronous: bool | None = None,
        process_group: Any = None,
    ) -> None:
        self._lr = lr
        self._stepper = Stepper(synchronous, group_for(model, process_group))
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
            _checked_rate(rate)
            by_rate.setdefault(rate, []).append(weight._leaf)
        for rate, leaves in by_rate.items():
            own = {_TABLE_LR: rate} if param_group.get("lr", self._lr) is None else {}
            super().add_param_group({**param_group, "params": leaves, "lr": rate, **own})
        for weight in weights:
            weight._gradient.stepper = self._stepper

    @eager
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Pushes the gradients of all tables in one round trip, and waits until they are applied.

        If it raises, calling it again is safe: no gradient is applied twice. With synchronous
        steps every rank must call it, and it raises on all of them or on none.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._stepper.check_group()
        ranks = self._stepper.ranks()
        scaling = None if ranks is None else Scaling.of(self)
        done: list[Update] = []
        try:
            if ranks is None:
                self._step_alone(done)
            else:
                step_together(self._stepper, ranks, self._updates, scaling, done)
            return loss
        except BaseException:
            # These have been applied, or are kept elsewhere until they are.
            for update in done:
                update.discard()
            if scaling is not None:
                scaling.abandon()
            raise

    @eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the tables' gradients."""
        for gradient, _ in self._gradients():
            gradient.catch_up()
            gradient.clear(set_to_none=set_to_none)

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """Makes a GradScaler leave it to step() whether to skip."""
        return self._stepper.ranks() is not None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_lr": self._lr, "_stepper": self._stepper}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.setdefault("_unfinished", set())
        for gradient, _ in self._gradients():
            gradient.stepper = self._stepper

    def _gradients(self) -> Iterator[tuple[Gradient, dict[str, Any]]]:
        for group in self.param_groups:
            for leaf in group["params"]:
                yield leaf.weight._gradient, group

    def _updates(self) -> dict[Table, Update]:
        updates: dict[Table, Update] = {}
        for gradient, group in self._gradients():
            if gradient.table not in updates:
                with Checking(gradient.table.name, write=True):
                    updates[gradient.table] = Update(_chosen_rate(group))
            update = updates[gradient.table]
            update.gradients.append(gradient)
            if (parts := gradient.parts()) is not None:
                gradient.check_before_push()
                update.parts = [*(update.parts or ()), *parts]
        return updates

    def _step_alone(self, done: list[Update]) -> None:
        by_bank: dict[Bank, dict[Table, Update]] = {}
        for table, update in self._updates().items():
            by_bank.setdefault(table.bank, {})[table] = update
        for bank in list(self._unfinished):
            bank.flush()
            self._unfinished.remove(bank)
        for bank, updates in by_bank.items():
            self._push(bank, updates, done)
        for update in done:
            if update.frozen:
                update.stay_frozen(self._stepper.poller)

    def _push(self, bank: Bank, updates: dict[Table, Update], done: list[Update]) -> None:
        """Adds to `done` the updates that must not be sent again, even if it raises."""
        pushes = {
            table: with_keys(_for_push(table, update.parts), update.keys())
            for table, update in updates.items()
            if update.parts is not None and update.moves(table)
        }

        def finish() -> None:
            done.extend(updates.values())
            for update in updates.values():
                update.pushed()

        # A KeyboardInterrupt may come before, during or after the write, and does not say which.
        taken = native.pushes_taken()
        try:
            push_unless_frozen(bank, pushes, lr={table: updates[table].lr for table in pushes})
            finish()
        except BaseException:
            if native.pushes_taken() != taken:
                self._unfinished.add(bank)
                finish()
            raise


def _chosen_rate(group: dict[str, Any]) -> float | None:
    """Returns the group's rate, or None if no argument, assignment or scheduler has set it."""
    rate = _checked_rate(group["lr"])
    return None if rate == group.get(_TABLE_LR) and "initial_lr" not in group else rate


def _checked_rate(rate: Any) -> float:
    number = as_float(rate, "lr")
    if not 0 <= number < math.inf:
        raise InvalidArgumentError(f"lr must be finite and not negative, but is {rate}")
    return number


def _for_push(table: Table, parts: list[Part]) -> Any:
    if isinstance(table, SparseVariable):
        return joined_entries(table, parts).for_push()
    return (parts[0] if len(parts) == 1 else joined(parts, table.dim)).for_push()
