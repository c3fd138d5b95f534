"""One table's part in a step."""

from dataclasses import dataclass, field

from rowbank._bank import Table
from rowbank._freezes import FreezePoller
from rowbank._keys import Keys
from rowbank._spec import Ftrl
from rowbank.torch._gradient import Gradient
from rowbank.torch._parts import Part


@dataclass
class Update:
    """The rate of a table, and what all the layers that use it have gathered."""

    lr: float | None  # None leaves it to the table, whose own rate may be altered.
    gradients: list[Gradient] = field(default_factory=list)
    parts: list[Part] | None = None

    def keys(self) -> list[Keys]:
        """Returns the keys of the parts' ids, if the table has string keys."""
        return [keys for gradient in self.gradients for keys in gradient.keys]

    @property
    def frozen(self) -> bool:
        return any(gradient.table.frozen for gradient in self.gradients)

    def moves(self, table: Table) -> bool:
        # FTRL divides by its rate, and a schedule may begin or end at zero.
        return not (self.frozen or (isinstance(table.optimizer, Ftrl) and self.lr == 0))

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
