"""The contenders that are written in Python. A worker imports one module, and so one framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from numpy.typing import ArrayLike

from harness.shape import Ids

Settings = dict[str, Callable[[], object]]


class Trainer(ABC):
    """Made from a Shape, the Arrays and its options."""

    # How long each step sleeps in place of a model on an accelerator. That is not timed.
    model_seconds = 0.0

    def settings(self) -> Settings:
        """Ways to run, by name. The driver tries each, and keeps the fastest."""
        return {}

    @abstractmethod
    def prepare(self, batches: Ids) -> Iterable[Any]:
        """The batches as a data loader would hand them over. It may not deduplicate."""

    @abstractmethod
    def step(self, batch: Any) -> float | None:
        """Looks up and trains. Returns perf_counter() as of the end of the lookup, if it can."""

    def settle(self) -> None:  # noqa: B027
        """Waits for what the trainer does in the background."""

    @abstractmethod
    def read(self, ids: Ids) -> ArrayLike:
        """(tables, ids, dim), by the same path as a step's lookup."""
