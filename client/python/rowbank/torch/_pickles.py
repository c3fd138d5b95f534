"""A table's rows in a pickle of a whole model. Such files name this module's classes."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch

from rowbank import _conversion, _saved_rows
from rowbank._bank import Table
from rowbank._errors import LiveRowsWarning
from rowbank._placement import Placement
from rowbank.torch import _internals
from rowbank.torch._grad_tensor import Access
from rowbank.torch._warnings import warn


class SavedRows:
    """The rows of one table, which all of its layers in a pickle share.

    Once it is unpickled, each call of it gives the placement for one of those layers.
    """

    _being_pickled: ClassVar[weakref.WeakValueDictionary[Any, SavedRows]] = (
        weakref.WeakValueDictionary()
    )

    def __init__(self, placement: Placement) -> None:
        self._table = placement.table
        self._home = placement.home or (None if placement.is_temporary else placement.table.name)
        self._name = placement.name
        self._follows_optimizer = placement.follows_optimizer
        self._arrays = {
            key: torch.from_numpy(one) for key, one in _saved_rows.save(placement).items()
        }
        self._first: Placement | None = None

    @classmethod
    def of(cls, placement: Placement) -> SavedRows:
        saved = cls._being_pickled.get(placement.version)
        if saved is None:
            saved = cls._being_pickled[placement.version] = cls(placement)
        return saved

    def __call__(self) -> Placement:
        if self._first is not None:
            return self._first.sibling()
        # The live table keeps its rows until this model is trained.
        placement = Placement(
            _conversion.describe_like(self._table), follows_optimizer=self._follows_optimizer
        )
        placement.name, placement.alone = self._name, True
        _saved_rows.load(placement, {key: one.cpu().numpy() for key, one in self._arrays.items()})
        placement.wait_for(None if self._table.snapshot else self._home)
        self._first = placement
        return placement


def shared_rows(placement: Placement) -> Callable[[], Placement]:
    """Returns what gives another process the very same rows, once it is unpickled there."""
    names = "name", "home", "follows_optimizer", "keeps_state", "padding_row"
    attributes = {name: getattr(placement, name) for name in names}
    return functools.partial(_share, placement.table, placement.table._earlier_steps, attributes)


def _share(table: Table, earlier_steps: int, attributes: dict[str, Any]) -> Placement:
    placement = Placement(table)
    vars(placement).update(attributes)
    table._earlier_steps = earlier_steps
    return placement


class OldWeight:
    """Takes the state of a pickled TableWeight of 0.1.0, which was a module, and converts it."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind

    def __setstate__(self, state: dict[str, Any]) -> None:
        table = state["table"]
        check_old_reference(
            table, _saved_rows.as_bytes({"version": 1, "name": table.name, "key": table._key})
        )
        # The optimizers in the same pickle hold this parameter.
        marker = _internals.attributes_of(state)[0]["marker"]
        form = marker.device, marker.dtype
        self.weight = self._kind._parameter(
            Placement(table), form, True, marker.requires_grad, marker
        )

    @property
    def _leaf(self) -> Any:
        return self.weight._for_optimizer(Access.OWNER)


def check_old_reference(table: Table, reference: np.typing.NDArray[np.uint8]) -> None:
    described = _saved_rows.read_description(table, reference)
    remedy = "delete this key and pass strict=False"
    warn(_saved_rows.check_unmoved(table, described, remedy), LiveRowsWarning)
