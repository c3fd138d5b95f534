"""Saving a model and its tables together, and resuming both."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np

from rowbank import _saves
from rowbank._arrays import PathLike
from rowbank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from rowbank._restoration import Restoration
from rowbank.keras._optimizers import parts_of, trainer_of
from rowbank.keras._packing import is_packed
from rowbank.keras._rows import Rows
from rowbank.keras._slot import Slot
from rowbank.keras._sparse import EntriesVariable
from rowbank.keras._state import FollowedState
from rowbank.keras._variable import TableVariable


def save(
    path: PathLike,
    model: keras.Layer,
    optimizers: keras.Optimizer | Iterable[keras.Optimizer] = (),
    *,
    extra: Any = None,
    backup: bool = False,
) -> str:
    """Saves a model's variables in the directory `path`, and its tables in a snapshot.

    Up to `rowbank.max_tensor_bytes()` of rows are copied into the directory as well. It replaces an
    earlier save there; if it is cut short, that one still loads.

    Args:
        path: A directory.
        model: A model that has been built. The optimizer that it was compiled with is saved too.
        optimizers: Any others, as of a custom training loop.
        extra: What `load` is to return, such as the epoch: anything that JSON can hold.
        backup: Copies the rows into `path` whatever their size, so that it loads on any cluster.

    Returns:
        The snapshot's name.
    """
    variables, optimizers = _variables_of(model), _optimizers_of(model, optimizers)
    places = {id(one): place for place, own in enumerate(variables) for one in (own, own.value)}
    index = {
        "extra": extra,
        "counts": [len(variables), *(len(one.variables) for one in optimizers)],
        "on_servers": [state.is_on_servers for state in _states_of(optimizers)],
        "kinds": [type(one).__name__ for one in optimizers],
        "built_on": [
            [places.get(id(variable)) for variable in one._trainable_variables] if one.built else []
            for one in optimizers
        ],
    }
    try:
        text = json.dumps(index)
    except (TypeError, ValueError) as error:
        raise InvalidTypeError(f"extra must be what JSON can hold: {error}") from None

    def write_dense(file: Path) -> None:
        every = [*variables, *(variable for one in optimizers for variable in one.variables)]
        with file.open("wb") as out:
            np.savez(out, *map(_dense_part, every), index=text)

    tables = {place: rows.table for place, rows in _rows_of(variables).items()}
    return _saves.write(path, "keras", tables, write_dense, bool(backup))


def load(
    path: PathLike,
    model: keras.Layer,
    optimizers: keras.Optimizer | Iterable[keras.Optimizer] = (),
    *,
    tables: bool = True,
) -> Any:
    """Resumes what `save` saved, and returns its `extra`. Missing tables raise NotFoundError.

    Each of the model's tables gets the rows saved from the same place in the model, whatever its
    name. The model's handles are reopened; all others go stale, as after `Bank.restore`. If another
    job is using a table, that table is left alone, and the model gets rows of its own.

    Args:
        path: As for `save`.
        model: Built as the saved one was, and compiled likewise if it is to go on training.
        optimizers: As for `save`.
        tables: If false, the model goes on from the rows that the servers have.
    """
    variables, optimizers = _variables_of(model), _optimizers_of(model, optimizers)
    placements = {place: rows.made() for place, rows in _rows_of(variables).items()}
    saved = _saves.Save(path, "keras", {place: one.table for place, one in placements.items()})
    if tables:
        saved.find_tables()
    with np.load(saved.dense) as file:
        index = json.loads(str(file["index"]))
        arrays = iter([file[f"arr_{number}"] for number in range(sum(index["counts"]))])
    groups = [[next(arrays) for _ in range(count)] for count in index["counts"]]
    pairs = _paired("the model", variables, groups[0])
    kinds = [type(one).__name__ for one in optimizers]
    if kinds and kinds != index["kinds"]:
        raise InvalidArgumentError(
            f"the save has the states of the optimizers {index['kinds']}, but was given {kinds}"
        )
    for optimizer, places, values in zip(optimizers, index["built_on"], groups[1:], strict=False):
        if places and None not in places and not optimizer.built:
            optimizer.build([variables[place] for place in places])
        pairs += _paired(f"optimizer {type(optimizer).__name__}", optimizer.variables, values)

    if tables:
        for placement in placements.values():
            placement.meet(saved)
        restoration = Restoration(saved, placements)
        restoration.finish(restoration.restore())
        if any(isinstance(one, EntriesVariable) and one.has_new_pattern() for one in variables):
            _forget_graphs(model)
    for placement in placements.values():
        placement.accept_earlier_run()
    for state, on_servers in zip(_states_of(optimizers), index.get("on_servers", ()), strict=False):
        state.reset(to_servers=on_servers)
    for variable, value in pairs:
        if not isinstance(variable, TableVariable):
            variable.assign(value)
        elif tables:
            variable.rows.loaded_state = None
            if is_packed(value):
                variable.rows.load_state(value)
    return index["extra"]


def _dense_part(variable: Any) -> Any:
    """What the snapshot does not hold of a variable."""
    if isinstance(variable, TableVariable):
        return variable.rows.save_state(on_servers=False)
    if isinstance(variable, Slot) and variable.access.is_on_servers():
        return np.empty((0, variable.shape[1]), np.float32)
    return np.asarray(variable.numpy())


def _forget_graphs(model: keras.Layer) -> None:
    for layer in model._flatten_layers():
        if isinstance(layer, keras.Model):
            layer.train_function = layer.test_function = layer.predict_function = None


def _paired(owner: str, variables: list[Any], values: list[Any]) -> list[tuple[Any, Any]]:
    if len(variables) != len(values):
        raise InvalidArgumentError(
            f"{owner} has {len(variables)} variables, but the save has {len(values)} for it"
        )
    pairs = []
    for variable, value in zip(variables, values, strict=True):
        # A table's shape is checked against its snapshot.
        if not isinstance(variable, TableVariable) and variable.shape != value.shape:
            raise InvalidArgumentError(
                f"variable {variable.path} of {owner} has shape {tuple(variable.shape)}, but the "
                f"save's has {value.shape}"
            )
        # NumPy's files keep the bits of bfloat16, and not its name.
        pairs.append((variable, value.view(variable.dtype) if value.dtype.kind == "V" else value))
    return pairs


def _variables_of(model: keras.Layer) -> list[Any]:
    """The weights and the states of random generators. Metrics come only with the first batch."""
    if not isinstance(model, keras.Layer):
        raise InvalidTypeError(f"expected a Keras model, not {type(model).__name__}")
    if not model.built:
        raise FailedPreconditionError("the model has no variables yet: call it on a batch first")
    metrics = {id(variable) for variable in model.metrics_variables}
    return [variable for variable in model.variables if id(variable) not in metrics]


def _optimizers_of(model: keras.Layer, others: Any) -> list[Any]:
    given = others if isinstance(others, Iterable) else [others]
    every = {id(one): one for one in (getattr(model, "optimizer", None), *given) if one is not None}
    for one in every.values():
        if not isinstance(one, keras.Optimizer):
            raise InvalidTypeError(f"expected Keras optimizers, not {type(one).__name__}")
    return list(every.values())


def _states_of(optimizers: list[Any]) -> list[FollowedState]:
    trainers = (trainer_of(part) for one in optimizers for part in parts_of(one))
    tables = (table for trainer in trainers if trainer for table in trainer.tables)
    return [table.state for table in tables if table.state]


def _rows_of(variables: list[Any]) -> dict[str, Rows]:
    # Keras numbers the names of layers through the process, so only their order can be relied on.
    found = [one.rows for one in variables if isinstance(one, TableVariable)]
    return {f"layer {number}": rows for number, rows in enumerate(found, start=1)}
