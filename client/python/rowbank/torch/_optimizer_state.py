"""Keeps a table's state on the servers in step with `optimizer.state`, where PyTorch expects it."""

from __future__ import annotations

import collections
import contextlib
import io
import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rowbank import _limits, _saved_rows, _saved_state
from rowbank._errors import PermissionDeniedError
from rowbank._placement import Placement
from rowbank._saved_state import SavedState, WithState
from rowbank._spec import Optimizer, keep_same_state, state_widths
from rowbank.torch import _internals
from rowbank.torch._state_dict import are_rows_apart
from rowbank.torch._weight import TableWeight

# In an entry: the extras of a SavedState, as the bytes of an .npz file. They lie under the key
# "step", the only one whose tensor load_state_dict() does not cast to the parameter's type.
_EXTRAS = "rowbank"
BASE_LR = "base_lr"
_PARTS = ("momentum_buffer", "sum", "exp_avg", "exp_avg_sq", "accumulator", "linear")


class ServerState(collections.UserDict[str, Any]):
    """An optimizer's entry for a table whose state is on the servers.

    It fetches that state when it is looked at. A copy or a pickle of it is a plain dict that holds
    the state. A plain dict in its place, or a change to it, reaches the servers at the next step.
    """

    def __init__(self, weight: TableWeight, base_lr: float | None) -> None:
        self.base_lr = base_lr
        self._weight = weight
        self._fetched: dict[str, Any] | None = None
        self._as_fetched: dict[str, Any] = {}
        self._is_detached = False

    @property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        if self._fetched is None:
            if not _saved_rows.is_inline(self._weight.table):
                return {}  # To look at it must not take a snapshot.
            self._fetched = self.exported()
            self._as_fetched = _marks_of(self._fetched)
        return self._fetched

    def __missing__(self, key: str) -> Any:
        table = self._weight.table
        if key == "step":
            return torch.tensor(float(table.describe().step))
        if key in _PARTS and not _saved_rows.is_inline(table):
            _limits.check_fetch(table, table.rows, f"the optimizer's {key}")
        raise KeyError(key)

    def is_on_servers(self) -> bool:
        """Whether the servers still have this very state. If so, it forgets what it has fetched."""
        if self._fetched is not None and (
            self._is_detached or _marks_of(self._fetched) != self._as_fetched
        ):
            return False
        self._fetched = None
        return True

    def detach(self) -> None:
        """Fetches the state for good, because another optimizer is about to replace it."""
        self._fetched, self._is_detached = self.exported(), True

    def exported(self) -> dict[str, Any]:
        if not self.is_on_servers():
            return dict(self.data)
        placement = self._weight._placement
        if are_rows_apart():
            saved = SavedState(
                0, extras={"description": _saved_rows.describe(placement, {"saved_apart": True})}
            )
        else:
            saved = _saved_state.save(placement)
        entry = _as_entry(saved, self._weight)
        return entry if self.base_lr is None else entry | {BASE_LR: self.base_lr}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.exported(),)

    def __repr__(self) -> str:
        return f"<the state of table {self._weight.table.name!r}, on the servers>"


def export_states(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """A hook that puts the states of tables into an optimizer's state dict."""
    states = state_dict["state"]
    states.update(
        {key: one.exported() for key, one in states.items() if isinstance(one, ServerState)}
    )


def base_lr_in(entry: Any) -> float | None:
    return entry.base_lr if isinstance(entry, ServerState) else (entry or {}).get(BASE_LR)


def is_ready(entry: Any, placement: Placement, rule: Optimizer | None) -> bool:
    """Whether a step can go on from the state that the table has."""
    return (
        isinstance(entry, ServerState)
        and entry.is_on_servers()
        and placement.home is None
        and placement.is_started
        and (rule is None or keep_same_state(rule, placement.table.optimizer))
    )


def prepare(
    entry: Any, weight: TableWeight, rule: Optimizer | None, *, was_cleared: bool, synchronous: bool
) -> None:
    """Gives a table the rule and the state with which an optimizer is about to step it.

    Args:
        entry: What the optimizer's `state` has for the weight.
        rule: None keeps the table's own.
        was_cleared: Whether the optimizer has stepped the table before, and has lost its entry.
        synchronous: Whether all ranks of the table's group are making this call.
    """
    placement = weight._placement
    goes_on = isinstance(entry, ServerState) and entry.is_on_servers()
    saved = None if goes_on else _from_entry(entry)
    if saved is not None and saved.description.get("saved_apart"):
        saved, goes_on = None, True
    if saved is not None or goes_on:
        placement.table._earlier_steps = 0
    placement.check_not_rerun(with_own_job=not synchronous)
    placement.return_home(all_ranks_will=synchronous)

    table = placement.table
    info = table.describe()
    wanted = rule or info.optimizer
    holder = placement.state_holder()
    if (
        placement.follows_optimizer
        and holder is not None
        and holder is not entry
        and state_widths(info.optimizer, 1)
    ):
        holder.detach()
    goes_on = goes_on or (placement.keeps_state and not was_cleared)
    if _needs_rebuilding(placement, info.step, wanted, saved, goes_on):
        placement.replace_state(WithState(wanted, saved), all_ranks_will=synchronous)
    elif rule is not None and not placement.keeps_state and rule != info.optimizer:
        with contextlib.suppress(
            PermissionDeniedError
        ):  # It is for show, as each push has its settings.
            table.alter(lr=rule.lr, weight_decay=vars(rule)["weight_decay"])
    placement.start_training()


def new_entry(weight: TableWeight, base_lr: float | None) -> ServerState:
    entry = ServerState(weight, base_lr)
    weight._placement.state_holder = weakref.ref(entry)
    return entry


def _needs_rebuilding(
    placement: Placement, step: int, wanted: Optimizer, saved: SavedState | None, goes_on: bool
) -> bool:
    present = placement.table.optimizer
    if not keep_same_state(present, wanted):
        return True
    if saved is not None:
        origin = saved.description.get("origin")
        if origin is not None:
            return bool(origin != placement.state_origin)
        return bool(saved.arrays or saved.extras or saved.step != step or state_widths(wanted, 1))
    if goes_on:
        return False
    accumulators = (getattr(one, "initial_accumulator_value", 0) for one in (present, wanted))
    return len(set(accumulators)) > 1 or bool(step and state_widths(wanted, 1))


def _as_entry(saved: SavedState, weight: TableWeight) -> dict[str, Any]:
    entry: dict[str, Any] = {"step": torch.tensor(float(saved.step), device="cpu")}
    extras = dict(saved.extras)
    for name, array in saved.arrays.items():
        entry[name] = torch.from_numpy(array).to(weight.dtype)
    if weight.element_size() < 4:
        extras |= saved.arrays
    if entry["step"].item() != saved.step:
        extras["step"] = np.array(saved.step)
    if extras:
        file = io.BytesIO()
        np.savez(file, **extras)  # type: ignore[arg-type]
        entry[_EXTRAS] = {"step": torch.frombuffer(bytearray(file.getbuffer()), dtype=torch.uint8)}
    return entry


def _from_entry(entry: Any) -> SavedState | None:
    """Returns None for an entry that holds no state, such as that of Adagrad before any step."""
    entry = dict(entry or {})
    extras: dict[str, Any] = {}
    if _EXTRAS in entry:
        with np.load(
            io.BytesIO(entry[_EXTRAS]["step"].to("cpu", torch.uint8).numpy().tobytes())
        ) as file:
            extras = dict(file)
    parts = {name: entry[name] for name in _PARTS if isinstance(entry.get(name), Tensor)}
    step = int(extras.pop("step", entry.get("step", bool(parts))))
    # An optimizer of 0.1.0 had a parameter of one number in a table's place.
    if not (step or extras) or any(one.ndim == 1 for one in parts.values()):
        return None
    arrays = {
        name: extras.pop(name)
        if name in extras
        else one.detach().to_dense().to("cpu", torch.float32).numpy()
        for name, one in parts.items()
    }
    return SavedState(step, arrays, extras)


def _marks_of(entry: dict[str, Any]) -> dict[str, Any]:
    return {
        key: (id(value), _internals.version_of(value)) if isinstance(value, Tensor) else id(value)
        for key, value in entry.items()
    }
