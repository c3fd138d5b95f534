"""Keeps a table's state on the servers in step with `optimizer.state`, where PyTorch expects it."""

from __future__ import annotations

import collections
import io
import weakref
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from rowbank import _saved_rows, _saved_state
from rowbank._contents import fingerprint_of
from rowbank._errors import FailedPreconditionError, ResourceExhaustedError
from rowbank._placement import Placement
from rowbank._saved_state import SavedState
from rowbank._spec import Optimizer, keep_same_state, state_widths
from rowbank.torch import _internals
from rowbank.torch._proxy import Call, Hollow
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
        self.has_momentum = bool(getattr(weight.table.optimizer, "momentum", 0))
        self.lost_momentum = False
        self._is_detached = False

    @property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        if self._fetched is None:
            table = self._weight.table
            if _saved_rows.is_inline(table):
                self._fetched = self.exported()
            else:  # To look at it must not take a snapshot.
                parts = state_widths(table.optimizer, table.dim)
                self._fetched = {name: _Unfetched.of(self._weight) for name in parts}
                self._fetched["step"] = torch.tensor(float(table.describe().step), device="cpu")
            self._as_fetched = _marks_of(self._fetched)
        return self._fetched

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


class _Exported(dict[str, Any]):
    """An entry of a state dict. Like PyTorch's own, it is up to date when saved or copied."""

    _source: ServerState | None = None
    _version: object = None

    @classmethod
    def of(cls, source: ServerState) -> _Exported:
        entry = cls(source.exported())
        entry._source, entry._version = source, source._weight._placement.version
        return entry

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._source
        is_stale = source is not None and self._version != source._weight._placement.version
        entry = source.exported() if source is not None and is_stale else self
        # torch.load takes this class with weights_only=True.
        return collections.OrderedDict, (), None, None, iter(entry.items())


class _Unfetched(Hollow):
    """Stands for a part of a large table's state."""

    _name: str

    @staticmethod
    def of(weight: TableWeight) -> _Unfetched:
        made = _internals.without_storage(_Unfetched, weight.shape, weight.table.name)
        made._name = weight.table.name
        return made

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return torch.device("cpu")

    def _shortcut(self, call: Call) -> Any:
        return self if call.name in ("to", "cpu", "cuda") else super()._shortcut(call)

    def _open(self, call: Call) -> NoReturn:
        raise self._unreachable(call.name)

    def _unreachable(self, operation: object) -> Exception:
        return ResourceExhaustedError(
            f"table {self._name!r} is larger than rowbank.max_tensor_bytes(), so the optimizer's "
            "state for it cannot be read or changed. Raise that limit, or make a new optimizer "
            "to start afresh"
        )


def export_states(optimizer: torch.optim.Optimizer, state_dict: dict[str, Any]) -> None:
    """A hook that puts the states of tables into an optimizer's state dict."""
    states = state_dict["state"]
    states.update(
        {key: _Exported.of(one) for key, one in states.items() if isinstance(one, ServerState)}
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
    # A state shows that the run is being resumed, unless the model has other rows than that run's.
    if (saved is not None or goes_on) and placement.home is None:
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
    if (
        isinstance(entry, ServerState)
        and goes_on
        and entry.lost_momentum
        and state_widths(wanted, 1)
    ):
        raise FailedPreconditionError(
            f"table {table.name!r} gave up its momentum when that was set to 0, so nothing was "
            "stepped. To suspend momentum and keep it, set it to 1e-30"
        )
    goes_on = goes_on or (placement.keeps_state and not was_cleared)
    _saved_state.start_training(placement, rule, saved, goes_on, all_ranks_will=synchronous)


def new_entry(weight: TableWeight, base_lr: float | None, earlier: Any) -> ServerState:
    entry = ServerState(weight, base_lr)
    if isinstance(earlier, ServerState):
        entry.lost_momentum = earlier.has_momentum and not entry.has_momentum
    weight._placement.state_holder = weakref.ref(entry)
    return entry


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
    for part in parts.values():
        if isinstance(part, _Unfetched):
            raise part._unreachable("a step")
    step = int(extras.pop("step", entry.get("step", bool(parts))))
    # An optimizer of 0.1.0 had a parameter of one number in a table's place.
    if any(one.ndim == 1 for one in parts.values()):
        return None
    if not (step or extras) and all(map(_is_constant, parts.values())):
        return None
    arrays = {
        name: extras.pop(name)
        if name in extras
        else one.detach().to_dense().to("cpu", torch.float32).numpy()
        for name, one in parts.items()
    }
    return SavedState(step, arrays, extras)


def _is_constant(part: Tensor) -> bool:
    return not any(part.stride()) or bool(part.min() == part.max())


def _marks_of(entry: dict[str, Any]) -> dict[str, Any]:
    """A change through `data` shows only in the numbers."""
    return {
        key: fingerprint_of(one.double().numpy(force=True)) if type(one) is Tensor else id(one)
        for key, one in entry.items()
    }
