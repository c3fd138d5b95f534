"""Steps some tables, for PyTorch's optimizers and for rowbank.torch.Optimizer alike."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from rowbank._bank import Bank, SparseVariable, Table
from rowbank._errors import InvalidArgumentError
from rowbank._extension import native
from rowbank._freezes import push_unless_frozen
from rowbank._keys import with_keys
from rowbank.torch import _optimizer_state
from rowbank.torch._entries import joined_entries
from rowbank.torch._internals import Scaling
from rowbank.torch._parts import joined
from rowbank.torch._stepper import Stepper
from rowbank.torch._synchronous import share_tables, step_together
from rowbank.torch._updates import Settings, Update
from rowbank.torch._weight import TableWeight

# The optimizers that have stepped tables, with the ids of those tables' weights.
_stepped: weakref.WeakKeyDictionary[torch.optim.Optimizer, set[int]] = weakref.WeakKeyDictionary()


class Member(NamedTuple):
    """A weight as an optimizer holds it, and how its group steps it."""

    weight: TableWeight
    settings: Settings
    base_lr: float | None = None  # What the optimizer's state has to remember for it.


def step(
    optimizer: torch.optim.Optimizer,
    stepper: Stepper,
    list_members: Callable[[], Sequence[Member]],
    weights: Sequence[TableWeight],
    done: list[Update],
    scaling: Scaling | None = None,
) -> None:
    """Pushes the gradients.

    Args:
        list_members: Gives a member for each of `weights`. All ranks hear of what it raises.
        done: Receives the updates that have been applied, or are kept elsewhere until they are. If
            anything interrupts the optimizer's step, they must be discarded, and not be sent again.
    """
    stepper.check_group()
    ranks = stepper.ranks()

    def collect() -> dict[Table, Update]:
        members = list_members()
        _prepare(optimizer, members, synchronous=ranks is not None)
        return _updates(members)

    if ranks is None:
        _step_alone(stepper, collect(), done)
        return
    if not stepper.shares_tables:
        share_tables(
            ranks, stepper.group, [weight._placement for weight in weights], "take a first step"
        )
        stepper.shares_tables = True
    step_together(stepper, ranks, collect, scaling, done)


def _prepare(
    optimizer: torch.optim.Optimizer, members: Sequence[Member], *, synchronous: bool
) -> None:
    waiting = [
        member
        for member in members
        if not _optimizer_state.is_ready(
            optimizer.state.get(member.weight), member.weight._placement, member.settings.rule
        )
        and (member.weight.requires_grad or member.weight._gradient.sum is not None)
    ]
    if not waiting:
        return
    if optimizer not in _stepped:
        optimizer.register_state_dict_post_hook(_optimizer_state.export_states, prepend=True)
    known, occasion = _stepped.setdefault(optimizer, set()), object()
    for member in members:
        member.weight._placement.meet(occasion)
    prepared: list[Table] = []
    # In one order on all ranks. Of the layers over one table, one with a loaded state comes first.
    for weight, settings, base_lr in sorted(
        waiting, key=lambda one: (one.weight._placement.name, one.weight not in optimizer.state)
    ):
        placement = weight._placement
        if weight.table in prepared:
            placement.start_training()
        else:
            # State dicts of 0.1.0 have no entries, and leave a table its state.
            was_cleared = id(weight) in known and not weight._gradient.is_owned
            entry = optimizer.state.get(weight)
            _optimizer_state.prepare(
                entry, weight, settings.rule, was_cleared=was_cleared, synchronous=synchronous
            )
            prepared.append(placement.table)
        optimizer.state[weight] = _optimizer_state.new_entry(
            weight, base_lr, optimizer.state.get(weight)
        )
        known.add(id(weight))


def _updates(members: Sequence[Member]) -> dict[Table, Update]:
    updates: dict[Table, Update] = {}
    for weight, settings, _ in members:
        table = weight.table
        if table not in updates:
            updates[table] = Update(settings)
        elif updates[table].settings != settings:
            raise InvalidArgumentError(
                f"table {table.name!r} is in two parameter groups, but a step has one rate for a "
                "table"
            )
        updates[table].take(weight._gradient)
    return updates


def _step_alone(stepper: Stepper, updates: dict[Table, Update], done: list[Update]) -> None:
    by_bank: dict[Bank, dict[Table, Update]] = {}
    for table, update in updates.items():
        by_bank.setdefault(table.bank, {})[table] = update
    stepper.finish_pushes()
    for bank, own in by_bank.items():
        _push(stepper, bank, own, done)
    for update in done:
        if update.frozen:
            update.stay_frozen(stepper.poller)


def _push(stepper: Stepper, bank: Bank, updates: dict[Table, Update], done: list[Update]) -> None:
    """Adds to `done` the updates that must not be sent again, even if it raises."""
    pushes = {
        table: with_keys(_for_push(table, update.parts), update.keys)
        for table, update in updates.items()
        if update.parts is not None and update.moves(table)
    }
    settings = {table: updates[table].settings for table in pushes}
    rules = {
        table: one.rule_for(table, native.known_step(table._handle()) + 1)
        for table, one in settings.items()
        if one.rule is not None
    }

    def finish() -> None:
        done.extend(updates.values())
        for update in updates.values():
            update.pushed()

    # A KeyboardInterrupt may come before, during or after the write, and does not say which.
    taken = native.pushes_taken()
    try:
        rates = {table: one.lr for table, one in settings.items()}
        push_unless_frozen(bank, pushes, lr=rates, optimizer=rules or None)
        finish()
    except BaseException:
        if native.pushes_taken() != taken:
            stepper.unfinished.add(bank)
            finish()
        raise


def _for_push(table: Table, parts: list[Any]) -> Any:
    if isinstance(table, SparseVariable):
        return joined_entries(table, parts).for_push()
    return (parts[0] if len(parts) == 1 else joined(parts, table.dim)).for_push()
