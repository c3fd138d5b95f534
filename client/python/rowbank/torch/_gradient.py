"""A table's gradient, from the backward pass until it is cleared."""

from __future__ import annotations

import collections
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from rowbank._bank import Table
from rowbank._errors import FailedPreconditionError
from rowbank._keys import Keys
from rowbank._placement import Placement
from rowbank.torch._ranks import Ranks
from rowbank.torch._stepper import Stepper
from rowbank.torch._sum import Sum
from rowbank.torch._warnings import GradientWarning, warn

_numbers = itertools.count()
_all: weakref.WeakValueDictionary[int, Gradient] = weakref.WeakValueDictionary()


class Gradient:
    """What one weight has gathered for its table. Backward passes may run on several threads.

    Like any `.grad`, it outlasts the step and grows until it is cleared. With set_to_none=False it
    becomes empty instead, and an empty gradient counts as a step.

    Attributes:
        stepper: That of the latest optimizer to take the weight.
        hidden_by: The id of the optimizer that has pushed it, and is now stepping dense parameters.
        held: While it is a list, backward passes leave their parts there in place of adding them.
        after_add: Is called in each backward pass that adds to it.
        data_source: The storage and the address of what was last assigned to the weight's `data`.
    """

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.stepper: Stepper | None = None
        self.steps = 0
        self.hidden_by: int | None = None
        self.held: list[Any] | None = None
        self.after_add: Callable[[], None] | None = None
        self.data_source: tuple[Callable[[], object], int] = _nobody, 0
        self.lock = threading.RLock()
        self._owner: Callable[[], object] = _nobody
        self._sum: Sum | None = None
        # A `.grad` that was taken, and then cleared, may yet be assigned back.
        self._cleared_keys: collections.deque[Keys] = collections.deque(maxlen=64)
        self._unsent = False
        # What an optimizer other than the owner has done since the last backward pass.
        self._other_cleared: bool | None = None  # Its set_to_none.
        self._other_unscaled = False
        self._owner_unscaled = False
        self._warned = False
        _all[next(_numbers)] = self

    @property
    def table(self) -> Table:
        return self.placement.table

    @property
    def is_owned(self) -> bool:
        """Whether a rowbank.torch.Optimizer has the table, which no other may then step."""
        return self._owner() is not None

    @property
    def owner(self) -> Any:
        return self._owner()

    @property
    def sum(self) -> Sum | None:
        with self.lock:
            if self._sum is not None and self._sum.epoch != self.placement.epoch:
                self.clear(set_to_none=True)  # It was computed from rows that have been replaced.
            return self._sum

    def own(self, optimizer: object, stepper: Stepper) -> None:
        self._owner, self.stepper = weakref.ref(optimizer), stepper

    def ranks(self) -> Ranks | None:
        """Returns the ranks whose mean gradient the next step will apply, if there are several."""
        if self.stepper is not None:
            return self.stepper.ranks()
        placement = self.placement
        is_apart = placement.alone or (placement.follows_optimizer and self.after_add is None)
        return None if is_apart else Ranks.of(placement.group)

    def add(self, part: Any, keys: Sequence[Keys] = ()) -> None:
        with self.lock:
            # The first is left by a step that raised, and the second by one that a scaler skipped.
            if self.hidden_by is not None or (
                self._other_cleared is not None and self._owner_unscaled
            ):
                self.clear(set_to_none=True)
            is_forgotten = self._other_cleared is not None and self.steps == 0
            self._sum = self.sum or Sum(self.placement)
            self._sum.add(part, keys)
            self._unsent, self._other_cleared = True, None
        if is_forgotten and not self._warned:
            self._warned = True
            warn(
                f"table {self.table.name!r} belongs to a rowbank.torch.Optimizer that has never "
                "stepped, and no other optimizer steps or clears it. Call that one's step() too",
                GradientWarning,
            )
        if self.after_add is not None:
            self.after_add()

    def keys(self) -> list[Keys]:
        """Returns the keys that a gradient which is assigned now may have come from."""
        with self.lock:
            return [*(self._sum.keys if self._sum else ()), *self._cleared_keys]

    def replace(self, total: Sum) -> None:
        with self.lock:
            self._sum, self.hidden_by = total, None
            self._unsent, self._other_cleared = True, None

    def clear(self, *, set_to_none: bool) -> None:
        with self.lock:
            if self._sum is not None:
                self._cleared_keys.extend(self._sum.keys)
                if set_to_none:
                    self._sum = None
                else:
                    self._sum.parts, self._sum.keys, self._sum.averaged = [], [], False
            self.hidden_by = self._other_cleared = None
            self._unsent = self._other_unscaled = self._owner_unscaled = False

    def clear_for_other(self, *, set_to_none: bool) -> None:
        """Does the zero_grad() of an optimizer other than the owner, which waits for the push."""
        with self.lock:
            if self._unsent:
                self._other_cleared = set_to_none
            else:
                self.clear(set_to_none=set_to_none)

    def note_unscaling(self, *, by_owner: bool) -> None:
        self._owner_unscaled |= by_owner
        self._other_unscaled |= not by_owner

    def join_siblings(self) -> None:
        """Moves the gradients of all layers over this table to the first, as if they were tied."""
        table = self.table
        siblings = (
            one
            for _, one in sorted(_all.items())
            if one.stepper is self.stepper and one.table == table
        )
        sums = [total for one in siblings if (total := one.sum) is not None]
        for other in sums[1:]:
            if other.parts:
                sums[0].take_from(other)

    def check_before_push(self) -> None:
        if self._unsent and self._other_unscaled and not self._owner_unscaled:
            raise FailedPreconditionError(
                f"table {self.table.name!r} was not stepped, because its gradient is still "
                "multiplied by a GradScaler's scale. Call scaler.step() for "
                "rowbank.torch.Optimizer too, in place of its own step()"
            )

    def pushed(self) -> None:
        with self.lock:
            self.steps += 1
            self.placement.note_step()
            self._cleared_keys.clear()
            self._unsent = self._other_unscaled = self._owner_unscaled = False
            if self._other_cleared is not None:
                self.clear(set_to_none=self._other_cleared)


def _nobody() -> None:
    return None
