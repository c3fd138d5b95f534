"""Saving a model and its tables together, and resuming both."""

from __future__ import annotations

import itertools
import os
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from rowbank import _job, _saves
from rowbank._arrays import PathLike, as_path
from rowbank._bank import Table
from rowbank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from rowbank._restoration import Restoration
from rowbank.torch._ranks import Ranks, group_for
from rowbank.torch._sparse import SparseWeight
from rowbank.torch._state_dict import rows_apart
from rowbank.torch._stepper import Stepper
from rowbank.torch._to_local import unwrapped
from rowbank.torch._weight import TableWeight, weights_of

# For how long other ranks that are asked to save leave it to rank 0, which may not have been.
_HEAD_START_SECONDS = _job.PATIENCE_SECONDS


def save(
    path: PathLike,
    model: nn.Module,
    optimizers: Any = (),
    *,
    extra: Any = None,
    backup: bool = False,
) -> str:
    """Saves a model's dense state in the directory `path`, and its tables in a snapshot.

    Up to `rowbank.max_tensor_bytes()` of rows are copied into the directory as well. It replaces an
    earlier save there; if it is cut short, that one still loads.

    With synchronous steps, call it on rank 0 or on all ranks, which then share rank 0's save. With
    asynchronous ones call it on one rank, while the others wait at a barrier.

    Args:
        path: A directory.
        model: Gradients that have not been stepped are not saved.
        optimizers: One or several of anything with a `state_dict()`: optimizers, schedulers, a
            GradScaler.
        extra: What `load` is to return, such as the epoch: plain values, arrays and tensors.
        backup: Copies the rows into `path` whatever their size, so that it loads on any cluster.

    Returns:
        The snapshot's name.
    """
    model = unwrapped(model)
    steppers = _steppers_of(model)
    if any(stepper.half_done for stepper in steppers):
        raise FailedPreconditionError(
            "nothing was saved, because the last step failed and some rank may not have pushed its "
            "rows: call step() again on every rank, or resume from the last save"
        )
    with rows_apart():
        state = {
            "model": model.state_dict(),
            "optimizers": [(_kind_of(one), one.state_dict()) for one in _as_list(optimizers)],
            "extra": extra,
        }

    def write_dense(file: Path) -> None:
        torch.save(state, file)
        try:
            _read(file)
        except pickle.UnpicklingError as error:
            raise InvalidTypeError(
                "nothing was saved, because it could not be loaded safely: the states and `extra` "
                "may hold plain values, arrays, tensors and torch.serialization's safe globals"
            ) from error

    def write() -> str:
        return _saves.write(path, "torch", _tables_of(model), write_dense, bool(backup))

    ranks = next(filter(None, (stepper.ranks() for stepper in steppers)), None)
    if ranks is None:
        return write()
    occasion = ranks.moment, os.path.abspath(as_path(path)), bool(backup)
    wrote, name = _job.once(ranks.group, "save", occasion, write, _HEAD_START_SECONDS)
    # Rank 0 came late, perhaps with an `extra` that only it has.
    return write() if ranks.rank == 0 and not wrote else name


def load(
    path: PathLike,
    model: nn.Module,
    optimizers: Any = (),
    *,
    tables: bool = True,
    process_group: Any = None,
) -> Any:
    """Resumes what `save` saved, and returns its `extra`. Missing tables raise NotFoundError.

    Each of the model's tables gets the rows saved from the same place in the model, whatever its
    name. The model's handles are reopened; all others go stale, as after `Bank.restore`. If another
    job is using a table, that table is left alone, and the model gets rows of its own. Under
    torch.distributed every rank must call it, and one restores the tables for all. Any number
    of ranks may have saved.

    Args:
        path: As for `save`.
        model: Its gradients of tables are discarded.
        optimizers: The same kinds as were saved, in the same order, or none.
        tables: If false, the model goes on from the rows that the servers have.
        process_group: The ranks that call it. By default those of a DistributedDataParallel
            `model` or of the model's rowbank.torch.Optimizer, or else all.
    """
    group = group_for(model, process_group)
    model, optimizers = unwrapped(model), _as_list(optimizers)
    own, steppers = _tables_of(model), _steppers_of(model)
    if group is None and process_group is None and steppers:
        group = steppers[0].group

    def load_dense() -> tuple[_saves.Save, Any]:
        saved = _saves.Save(path, "torch", own)
        if tables:
            saved.find_tables()
        return saved, _load_dense(saved.dense, model, optimizers)

    placements = {place: one._placement for place, one in _weights_of(model).items()}
    if not tables:
        extra = load_dense()[1]
        for placement in placements.values():
            placement.accept_earlier_run()
        return extra
    if (ranks := Ranks.of(group)) is None:
        saved, extra = load_dense()
        restoration = Restoration(saved, placements)
        restoration.finish(restoration.restore())
    else:
        # No rank is saving or looking up once all have answered this.
        clusters = ranks.gather("load", lambda: [_saves.cluster_of(t.bank) for t in own.values()])
        saved, extra = ranks.together("load", load_dense)
        first_here = set(clusters[ranks.rank]).difference(*clusters[: ranks.rank])
        restoration = Restoration(saved, placements)
        outcomes = ranks.gather("restore the tables", lambda: restoration.restore(first_here))
        ranks.together(
            "reopen the tables", lambda: restoration.finish([*itertools.chain(*outcomes)])
        )
    for stepper in steppers:
        stepper.forget()
    for weight in _weights_of(model).values():
        if (owner := weight._gradient.owner) is not None:
            owner._keep_shown_rates()
    return extra


def _load_dense(file: Path, model: nn.Module, optimizers: list[Any]) -> Any:
    state = _read(file)
    kinds, given = [kind for kind, _ in state["optimizers"]], [*map(_kind_of, optimizers)]
    if given and given != kinds:
        raise InvalidArgumentError(f"the save has the states of {kinds}, but was given {given}")
    weights = _weights_of(model)
    for weight in weights.values():
        weight._placement.meet(file)
        _job.identify(weight.table.bank._connection())
    with rows_apart():
        model.load_state_dict(state["model"])
    for optimizer, (_, saved) in zip(optimizers, state["optimizers"], strict=False):
        optimizer.load_state_dict(saved)
    for weight in weights.values():
        weight.grad = None
    return state["extra"]


def _read(file: Path) -> Any:
    # Rates and metrics are often NumPy's numbers.
    makers = (np.empty(0).__reduce__()[0], np.int8().__reduce__()[0])
    arrays: list[Any] = [np.ndarray, np.dtype, *makers]
    dtypes: set[Any] = {type(np.dtype(code)) for code in "?bhilqBHILQefd"}
    allowed = torch.serialization.get_safe_globals()
    with torch.serialization.safe_globals(
        [one for one in (*arrays, *dtypes) if one not in allowed]
    ):
        return torch.load(file, map_location="cpu", weights_only=True)


def _weights_of(model: nn.Module) -> dict[str, TableWeight]:
    """Returns the weights by their places in the model. That of a SparseWeight is the module's."""
    return {
        path if isinstance(module, SparseWeight) else f"{path}.{name}".removeprefix("."): weight
        for path, module in model.named_modules(remove_duplicate=False)
        for name, weight in weights_of(module).items()
    }


def _steppers_of(model: nn.Module) -> list[Stepper]:
    steppers = (weight._gradient.stepper for weight in _weights_of(model).values())
    return list(dict.fromkeys(stepper for stepper in steppers if stepper is not None))


def _tables_of(model: nn.Module) -> dict[str, Table]:
    return {place: weight.table for place, weight in _weights_of(model).items()}


def _as_list(optimizers: Any) -> list[Any]:
    if isinstance(optimizers, Mapping):
        optimizers = optimizers.values()
    is_many = isinstance(optimizers, Iterable) and not hasattr(optimizers, "state_dict")
    items = [] if optimizers is None else list(optimizers) if is_many else [optimizers]
    for item in items:
        if not hasattr(item, "state_dict"):
            raise InvalidTypeError(f"expected optimizers or schedulers, not {type(item).__name__}")
    return items


def _kind_of(optimizer: Any) -> str:
    return type(optimizer).__name__
