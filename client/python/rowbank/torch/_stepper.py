"""What an optimizer keeps from step to step, which its layers' gradients refer to as well."""

from dataclasses import dataclass
from typing import Any

from rowbank._bank import Bank, Table
from rowbank._errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
)
from rowbank._extension import native
from rowbank._freezes import FreezePoller, Push, push_together
from rowbank.torch._ranks import Ranks, is_initialized, launched_with_others


@dataclass
class UnsentShare:
    """A rank's share of a step that all ranks have agreed to take."""

    key: tuple[int, int]  # The table's, which changes if its handle is reopened.
    push: Push


class Stepper:
    """How one optimizer steps: alone, or together with the other ranks of a process group."""

    def __init__(self, synchronous: bool | None, group: Any) -> None:
        if not isinstance(synchronous, bool | None):
            raise InvalidTypeError(f"synchronous must be True, False or None, not {synchronous!r}")
        self.synchronous = synchronous
        self.group = group
        self.poller = FreezePoller()
        self.shares_tables = False  # Whether its ranks have made sure that they use the same ones.
        self.forget()

    def __reduce__(self) -> tuple[Any, ...]:
        return Stepper, (self.synchronous, self.group)

    def forget(self) -> None:
        """Gives up what is left of a step that failed."""
        self.half_done = False  # Whether some rank may still have to push its share.
        self.unsent: dict[Bank, dict[Table, UnsentShare]] = {}
        self.unfinished: set[Bank] = set()

    def ranks(self) -> Ranks | None:
        """Returns the ranks that step together, or None if this process steps alone."""
        return None if self.synchronous is False else Ranks.of(self.group)

    def check_group(self) -> None:
        """Refuses to step alone by accident."""
        if self.synchronous is False or self.group is not None or is_initialized():
            return
        if self.synchronous or launched_with_others():
            raise FailedPreconditionError(
                "synchronous steps need a process group: call "
                "torch.distributed.init_process_group() first, or let each rank push by itself "
                "with rowbank.torch.Optimizer(model, synchronous=False)"
            )

    def finish_pushes(self) -> None:
        """Completes the pushes that an earlier step began and did not see to their end."""
        for bank in list(self.unfinished):
            bank.flush()
            self.unfinished.remove(bank)

    def push_unsent(self) -> None:
        """Pushes this rank's shares. If it raises, another call applies none of them twice."""
        self.finish_pushes()
        for bank in list(self.unsent):
            shares = self.unsent[bank].items()
            own = {table: one.push for table, one in shares if table._key == one.key}
            taken = native.pushes_taken()
            try:
                # The other ranks could not tell if a server lost this share before their lookups.
                push_together(bank, own, synced=True)
            except BaseException as error:
                if native.pushes_taken() != taken:
                    self.unfinished.add(bank)
                elif not isinstance(error, NotFoundError | InvalidArgumentError):
                    raise  # It may succeed another time.
                del self.unsent[bank]
                raise
            del self.unsent[bank]
