"""Extends Keras's optimizers to train tables.

`apply` takes the tables' gradients out, and leaves empty ones that suit their empty variables.
Keras then decides whether this batch makes an update, and if so clips the final gradients. There
the tables' rejoin the others, are clipped with them by Keras's own code, and are pushed.

A wrapper only calls the original if its optimizer was built on no table.
"""

import dataclasses
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

from rowbank._bank import Table
from rowbank._errors import FailedPreconditionError
from rowbank.keras._bridge import Tensor
from rowbank.keras._entries import joined
from rowbank.keras._trainer import Gradients, TableTrainer
from rowbank.keras._variable import TableVariable, table_variable
from rowbank.keras._wrapping import Method, holding, wrap


@dataclasses.dataclass
class _Step:
    """A call of `apply` that is under way."""

    optimizer: keras.Optimizer
    trainer: TableTrainer
    gradients: Gradients
    pushed: bool = False


_step: ContextVar[_Step | None] = ContextVar("step", default=None)
# The ids of the gradients that a LossScaleOptimizer is handling as bare rows, by id() of variable.
_scaled_ids: ContextVar[dict[int, Tensor] | None] = ContextVar("scaled_ids", default=None)


def install() -> None:
    wrap(keras.Optimizer, "__init__", _init)
    wrap(keras.Optimizer, "build", _build)
    wrap(keras.Optimizer, "apply", _apply)
    wrap(keras.Optimizer, "_clip_gradients", _clip_and_push)
    wrap(keras.optimizers.LossScaleOptimizer, "apply", _apply_scaled)


def _init(original: Method, self: Any, learning_rate: Any, *args: Any, **kwargs: Any) -> None:
    original(self, learning_rate, *args, **kwargs)
    # A callback may have changed the rate by the time that the optimizer is built.
    if isinstance(learning_rate, float):
        self._rowbank_given_rate = learning_rate


def _build(original: Method, self: Any, variables: Sequence[Any]) -> None:
    original(self, variables)
    tables = [variable for variable in map(table_variable, variables) if variable is not None]
    if tables and not hasattr(self, "_rowbank_trainer"):
        given = getattr(self, "_rowbank_given_rate", self._learning_rate)
        self._rowbank_trainer = TableTrainer(self, tables, given)


def _apply(original: Method, self: Any, grads: Any, trainable_variables: Any = None) -> Any:
    if trainable_variables is not None:
        trainable_variables = list(trainable_variables)
    variables = _variables_of(self, trainable_variables)
    if not self.built and any(table_variable(variable) is not None for variable in variables):
        with keras.name_scope(self.name, caller=self):
            self.build(variables)
        self.built = True
    trainer = getattr(self, "_rowbank_trainer", None)
    if trainer is None or len(grads) == 0:
        return original(self, grads, trainable_variables)

    trainer.check(self)
    grads, gradients = _take_tables(grads, variables, self.loss_scale_factor)
    steps = self.gradient_accumulation_steps
    if steps:
        trainer.accumulate(self, gradients)
    step = _Step(self, trainer, gradients)
    with holding(_step, step):
        result = original(self, grads, trainable_variables)
    between_updates = steps and tf.executing_eagerly() and int(self._iterations.numpy()) % steps
    if gradients and not step.pushed and not between_updates:
        raise FailedPreconditionError(
            f"table {next(iter(gradients)).name!r} was not trained: {type(self).__name__} of Keras "
            f"{keras.__version__} did not go through Optimizer._clip_gradients. Use an optimizer "
            "that overrides only build() and update_step()"
        )
    return result


def _clip_and_push(original: Method, self: Any, grads: Sequence[Tensor]) -> Any:
    step = _step.get()
    if step is None or step.optimizer is not self or step.pushed:
        return original(self, grads)
    step.pushed = True
    accumulates = self.gradient_accumulation_steps
    gradients = step.trainer.accumulated(self) if accumulates else step.gradients
    if gradients and self.global_clipnorm:
        gradients = step.trainer.without_frozen(gradients)
    clipped = original(self, [*grads, *(values for _, values in gradients.values())])
    if gradients:
        pairs = zip(gradients.items(), clipped[len(grads) :], strict=True)
        step.trainer.push(self, {table: (ids, values) for (table, (ids, _)), values in pairs})
    return clipped[: len(grads)]


def _apply_scaled(original: Method, self: Any, grads: Any, trainable_variables: Any = None) -> Any:
    """Gives the loss scaler bare rows to check and unscale: it would make slices dense."""
    grads, ids = list(grads), {}
    if trainable_variables is not None:
        trainable_variables = list(trainable_variables)
    for index, variable in _tables_among(grads, _variables_of(self, trainable_variables)):
        ids[id(variable)], grads[index] = variable.slices_of(grads[index])
    with holding(_scaled_ids, ids):
        return original(self, grads, trainable_variables)


def _take_tables(
    grads: Sequence[Tensor], variables: Sequence[Any], scale: float | None
) -> tuple[list[Tensor], Gradients]:
    """The gradients that stay with Keras, and each table's from all its layers, unscaled."""
    grads = list(grads)
    scaled_ids = _scaled_ids.get() or {}
    parts: dict[Table, list[tuple[Tensor, Tensor, bool]]] = {}
    for index, variable in _tables_among(grads, variables):
        if id(variable) in scaled_ids:
            ids, values = scaled_ids[id(variable)], grads[index]
        else:
            ids, values = variable.slices_of(grads[index])
        if scale is not None:
            values /= scale
        parts.setdefault(variable.table, []).append((ids, values, variable.by_row))
        grads[index] = tf.zeros(variable.shape)
    return grads, {table: joined(table, part) for table, part in parts.items()}


def _variables_of(optimizer: Any, given: list[Any] | None) -> list[Any]:
    return list(optimizer._trainable_variables) if given is None else given


def _tables_among(
    grads: Sequence[Tensor], variables: Sequence[Any]
) -> list[tuple[int, TableVariable]]:
    pairs = zip(grads, map(table_variable, variables), strict=False)
    return [
        (index, variable)
        for index, (gradient, variable) in enumerate(pairs)
        if variable is not None and gradient is not None
    ]
