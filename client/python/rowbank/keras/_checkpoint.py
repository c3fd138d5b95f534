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
from rowbank._bank import Table
from rowbank._errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from rowbank.keras._sparse import EntriesVariable
from rowbank.keras._variable import table_variable


def save(
    path: PathLike,
    model: keras.Layer,
    optimizers: keras.Optimizer | Iterable[keras.Optimizer] = (),
    *,
    extra: Any = None,
    backup: bool = False,
) -> str:
    """Saves a model's variables in the directory `path`, and its tables in a snapshot.

    It replaces an earlier save there, whose snapshot it deletes; if it is cut short, that one still
    loads.

    Args:
        path: A directory.
        model: A model that has been built. The optimizer that it was compiled with is saved too.
        optimizers: Any others, as of a custom training loop.
        extra: What `load` is to return, such as the epoch: anything that JSON can hold.
        backup: Also copies the rows into `path`, so that it loads on any cluster.

    Returns:
        The snapshot's name.
    """
    variables, optimizers = _variables_of(model), _optimizers_of(model, optimizers)
    places = {id(one): place for place, own in enumerate(variables) for one in (own, own.value)}
    index = {
        "extra": extra,
        "counts": [len(variables), *(len(one.variables) for one in optimizers)],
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
            np.savez(out, *(np.asarray(variable.numpy()) for variable in every), index=text)

    return _saves.write(path, "keras", _tables_of(variables), write_dense, bool(backup))


def load(
    path: PathLike,
    model: keras.Layer,
    optimizers: keras.Optimizer | Iterable[keras.Optimizer] = (),
    *,
    tables: bool = True,
) -> Any:
    """Resumes what `save` saved, and returns its `extra`. Missing tables raise NotFoundError.

    Each of the model's tables gets the rows saved from the same place in the model, whatever its
    name. The model's handles are reopened; all others go stale, as after `Bank.restore`.

    Args:
        path: As for `save`.
        model: Built as the saved one was, and compiled likewise if it is to go on training.
        optimizers: As for `save`.
        tables: If false, leaves the tables as they are.
    """
    variables, optimizers = _variables_of(model), _optimizers_of(model, optimizers)
    saved = _saves.Save(path, "keras", _tables_of(variables))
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
        saved.restore_tables()
        saved.reopen_tables()
        if any(isinstance(one, EntriesVariable) and one.has_new_pattern() for one in variables):
            _forget_graphs(model)
    for variable, value in pairs:
        if table_variable(variable) is None:
            variable.assign(value)
    return index["extra"]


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
        if tuple(variable.shape) != value.shape:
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


def _tables_of(variables: list[Any]) -> dict[str, Table]:
    # Keras numbers the names of layers through the process, so only their order can be relied on.
    found = [own.table for own in map(table_variable, variables) if own is not None]
    return {f"layer {number}": table for number, table in enumerate(found, start=1)}
