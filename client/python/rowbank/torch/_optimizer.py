"""An optimizer for a model's tables alone."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rowbank._errors import Checking, InvalidArgumentError
from rowbank._spec import Adagrad
from rowbank._spec import Optimizer as Rule
from rowbank.torch import _step
from rowbank.torch._grad_tensor import Access
from rowbank.torch._internals import DecidesOnOverflow, Scaling
from rowbank.torch._ranks import group_for
from rowbank.torch._rules import checked_rate
from rowbank.torch._step import Member
from rowbank.torch._stepper import Stepper
from rowbank.torch._tensors import eager
from rowbank.torch._updates import Settings, Update
from rowbank.torch._weight import TableWeight, split

# Settings of PyTorch's optimizers that a table fixes when it is created.
_FIXED = ("betas", "eps", "lr_decay", "maximize", "momentum", "nesterov", "weight_decay")
# In a group whose "lr" was taken from its tables: that rate. State dicts keep it.
_TABLE_LR = "table_lr"
_DEFAULT_RULE = Adagrad()


class Optimizer(DecidesOnOverflow):
    """Sends the gradients of a model's tables to the servers, where each table's optimizer runs.

    It leaves dense parameters to another optimizer, and no other optimizer steps its tables.
    Tables with equal rates share a parameter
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
        taken = {weight.table for weight, _ in self._weights()}
        by_rate: dict[Any, list[Tensor]] = {}
        for weight in weights:
            if weight.table in taken:
                raise InvalidArgumentError(
                    f"table {weight.table.name!r} is in two parameter groups, but a step has one "
                    "rate for a table"
                )
            rate = param_group.get("lr", self._lr)
            rate = _rule_of(weight).lr if rate is None else rate
            checked_rate(rate)
            by_rate.setdefault(rate, []).append(weight._for_optimizer(Access.OWNER))
        for rate, leaves in by_rate.items():
            own = {_TABLE_LR: rate} if param_group.get("lr", self._lr) is None else {}
            super().add_param_group({**param_group, "params": leaves, "lr": rate, **own})
        for weight in weights:
            self._own(weight)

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
        scaling = Scaling.of(self) if self._decides() else None
        weights = [weight for weight, _ in self._weights()]
        done: list[Update] = []
        try:
            _step.step(self, self._stepper, self._members, weights, done, scaling)
            return loss
        except BaseException:
            for update in done:
                update.discard()
            if scaling is not None:
                scaling.abandon()
            raise

    @eager
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the tables' gradients."""
        for weight, _ in self._weights():
            weight._gradient.clear(set_to_none=set_to_none)

    def _decides(self) -> bool:
        return self._stepper.ranks() is not None

    def _keep_shown_rates(self) -> None:
        """Sends the groups' rates from now on, where a load has given a table another one."""
        for weight, group in self._weights():
            if group.get(_TABLE_LR) != weight.table.optimizer.lr:
                group.pop(_TABLE_LR, None)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_lr": self._lr, "_stepper": self._stepper}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for weight, _ in self._weights():
            self._own(weight)

    def _own(self, weight: TableWeight) -> None:
        weight._gradient.own(self, self._stepper)
        weight._placement.asynchronous = self._stepper.synchronous is False

    def _weights(self) -> Iterator[tuple[TableWeight, dict[str, Any]]]:
        for group in self.param_groups:
            for weight in group["params"]:
                yield weight, group

    def _members(self) -> list[Member]:
        members = []
        for weight, group in self._weights():
            with Checking(weight.table.name, write=True):
                lr = _chosen_rate(group)
            needs_rule = _rule_of(weight) is not weight.table.optimizer
            members.append(Member(weight, Settings(lr, _rule_of(weight) if needs_rule else None)))
        return members


def _rule_of(weight: TableWeight) -> Rule:
    """A converted table that has no rule yet gets the default of `create_table`."""
    placement = weight._placement
    has_none = placement.follows_optimizer and not (placement.keeps_state or placement.state_in_use)
    return _DEFAULT_RULE if has_none else weight.table.optimizer


def _chosen_rate(group: dict[str, Any]) -> float | None:
    """Returns the group's rate, or None if no argument, assignment or scheduler has set it."""
    rate = checked_rate(group["lr"])
    return None if rate == group.get(_TABLE_LR) and "initial_lr" not in group else rate
