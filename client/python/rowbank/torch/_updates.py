"""One table's part in a step."""

import dataclasses
import functools
import math
from dataclasses import dataclass, field
from typing import Any

from rowbank._bank import Table
from rowbank._freezes import FreezePoller
from rowbank._keys import Keys
from rowbank._spec import Adam, Ftrl, Optimizer
from rowbank.torch._gradient import Gradient


@dataclass(frozen=True)
class Settings:
    """How a parameter group steps a table.

    Attributes:
        lr: None leaves the rate to the table, whose own may be altered.
        rule: None leaves all else to the table too.
        corrects_eps: Whether Adam's eps joins the corrected root, as in torch.optim.Adam.
    """

    lr: float | None
    rule: Optimizer | None = None
    corrects_eps: bool = False
    maximize: bool = False

    def rule_for(self, table: Table, step: int) -> Optimizer | None:
        """Returns what a push has to send beside the rate, if anything."""
        if self.corrects_eps:
            return _with_corrected_eps(self.rule, step)
        if self.rule is None or vars(self.rule) == vars(table.optimizer) | {"lr": self.rule.lr}:
            return None
        return self.rule


@dataclass
class Update:
    """The settings of a table, and what all the layers that use it have gathered."""

    settings: Settings
    gradients: list[Gradient] = field(default_factory=list)
    parts: list[Any] | None = None
    keys: list[Keys] = field(default_factory=list)
    averaged: bool = False  # Whether the parts are the mean over all ranks already.

    def take(self, gradient: Gradient) -> None:
        self.gradients.append(gradient)
        if (total := gradient.sum) is None:
            return
        gradient.check_before_push()
        if self.settings.maximize:
            total = total.copy()
            total.values().neg_()
        self.averaged = total.averaged and (self.averaged or self.parts is None)
        self.parts = [*(self.parts or ()), *total.parts]
        self.keys.extend(total.keys)

    @property
    def frozen(self) -> bool:
        return any(gradient.table.frozen for gradient in self.gradients)

    def moves(self, table: Table) -> bool:
        # FTRL divides by its rate, and a schedule may begin or end at zero.
        return not (self.frozen or (isinstance(table.optimizer, Ftrl) and self.settings.lr == 0))

    def stay_frozen(self, poller: FreezePoller) -> None:
        """Ends a step that left the table out. A thaw counts from the next batch."""
        self.discard()
        poller.refresh(gradient.table for gradient in self.gradients)

    def pushed(self) -> None:
        for gradient in self.gradients:
            gradient.pushed()

    def discard(self) -> None:
        """Keeps a step that raised from sending again what has been applied, or is going to be."""
        for gradient in self.gradients:
            gradient.clear(set_to_none=True)


@functools.lru_cache(maxsize=16)
def _with_corrected_eps(rule: Adam, step: int) -> Adam:
    """The servers add eps to the uncorrected root, as SparseAdam does."""
    return dataclasses.replace(rule, eps=rule.eps * math.sqrt(1 - rule.betas[1] ** step))
