"""Extends Keras's optimizers to train tables. `_patches.py` installs these wrappers.

An optimizer is built on an empty stand-in for each table. `apply` takes the tables' gradients out,
and leaves empty ones that suit the stand-ins. Keras then decides whether this batch makes an
update, and if so clips the final gradients. There the tables' rejoin the others, are clipped with
them by Keras's own code, and are pushed.

A wrapper only calls the original if its optimizer was built on no table.
"""

import dataclasses
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

from rowbank._errors import FailedPreconditionError
from rowbank.keras._bridge import Tensor
from rowbank.keras._context import Method, holding
from rowbank.keras._entries import joined
from rowbank.keras._slot import Slot, in_step
from rowbank.keras._table_step import TableStep
from rowbank.keras._trainer import Gradients, TableTrainer
from rowbank.keras._variable import TableVariable, table_variable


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


def trainer_of(optimizer: keras.Optimizer) -> TableTrainer | None:
    return getattr(optimizer, "_rowbank_trainer", None)


def parts_of(optimizer: Any) -> list[Any]:
    """An optimizer and those that it wraps."""
    inner = getattr(optimizer, "inner_optimizer", None)
    wrapped = getattr(optimizer, "optimizers", [] if inner is None else [inner])
    return [optimizer, *(part for one in wrapped for part in parts_of(one))]


def note_rate(optimizer: Any, rate: Any) -> None:
    """A callback may have changed the rate by the time that the optimizer is built."""
    if isinstance(rate, float):
        optimizer._rowbank_given_rate = rate


def build_on_stand_ins(original: Method, self: Any, *args: Any, **kwargs: Any) -> None:
    """Wraps the `build` of the optimizer's own class, which makes slots like the variables."""
    variables = next(iter((*args, *kwargs.values())), None) or ()  # Its name differs by class.
    if not (tables := _tables_in(variables)):
        original(self, *args, **kwargs)
        return
    if trainer_of(self) is None and not self.built:
        given = getattr(self, "_rowbank_given_rate", self._learning_rate)
        self._rowbank_trainer = TableTrainer(self, tables, given)
    original(self, _with_stand_ins(variables))


def build_base(original: Method, self: Any, variables: Sequence[Any]) -> None:
    """Wraps `Optimizer.build`, which comes before a subclass makes its slots."""
    if (trainer := trainer_of(self)) is None:
        original(self, variables)
        return
    # A tf.train.Checkpoint may reach the model's weights through the list that this keeps.
    pairs = zip(variables, map(table_variable, variables), strict=True)
    original(self, [variable if own is None else own for variable, own in pairs])
    if trainer.first_rate is None:
        trainer.add_first_rate(self)


def add_slot(
    original: Method, self: Any, reference_variable: Any, *args: Any, **kwargs: Any
) -> Any:
    trainer, variable = trainer_of(self), table_variable(reference_variable)
    if trainer is None or variable is None:
        return original(self, reference_variable, *args, **kwargs)
    table, batches = trainer.table_of(variable), self._iterations
    name = args[0] if args else kwargs.get("name", "")
    access = table.access(name, lambda: int(batches.numpy()))
    if access is None or variable is not table.variables[0]:
        return original(self, variable.stand_in, *args, **kwargs)
    with keras.name_scope(self.name, caller=self):
        slot = Slot(variable, name, access)
    self._track_variable(slot)  # A tf.train.Checkpoint that has been waiting restores it now.
    return slot


def apply(original: Method, self: Any, grads: Any, trainable_variables: Any = None) -> Any:
    if trainable_variables is not None:
        trainable_variables = list(trainable_variables)
    variables = _variables_of(self, trainable_variables)
    if not self.built and _tables_in(variables):
        with keras.name_scope(self.name, caller=self):
            self.build(variables)
        self.built = True
    if (trainer := trainer_of(self)) is None or not 0 < len(grads) == len(variables):
        return original(self, grads, trainable_variables)

    trainer.check(self)
    grads, gradients = _take_tables(trainer, grads, variables, self.loss_scale_factor)
    steps = self.gradient_accumulation_steps
    if steps:
        trainer.accumulate(self, gradients)
    step = _Step(self, trainer, gradients)
    with holding(_step, step), holding(in_step, True):
        result = original(self, grads, _with_stand_ins(variables))
    between_updates = steps and tf.executing_eagerly() and int(self._iterations.numpy()) % steps
    if gradients and not step.pushed and not between_updates:
        raise FailedPreconditionError(
            f"table {next(iter(gradients)).rows.info.name!r} was not trained: "
            f"{type(self).__name__} of Keras {keras.__version__} did not go through "
            "Optimizer._clip_gradients. Use an optimizer that overrides only build() and "
            "update_step()"
        )
    return result


def clip_and_push(original: Method, self: Any, grads: Sequence[Tensor]) -> Any:
    step = _step.get()
    if step is None or step.optimizer is not self or step.pushed:
        return original(self, grads)
    step.pushed = True
    gradients = step.trainer.accumulated() if self.gradient_accumulation_steps else step.gradients
    if not gradients:
        return original(self, grads)
    if self.global_clipnorm:
        gradients = step.trainer.without_frozen(gradients)
    clipped = original(self, [*grads, *(values for _, values in gradients.values())])
    pairs = zip(gradients.items(), clipped[len(grads) :], strict=True)
    done = step.trainer.push(self, {table: (ids, values) for (table, (ids, _)), values in pairs})
    if tf.executing_eagerly():
        return clipped[: len(grads)]
    return [_after(done, gradient) for gradient in clipped[: len(grads)]]


def update_others(original: Method, self: Any, grads: Any, variables: Any, *args: Any) -> None:
    """Keras 3.12's ops.add fails on a stand-in, which has nothing to update anyway."""
    kept = [pair for pair in zip(grads, variables, strict=True) if table_variable(pair[1]) is None]
    if kept or not variables:
        original(self, [grad for grad, _ in kept], [variable for _, variable in kept], *args)


def apply_scaled(original: Method, self: Any, grads: Any, trainable_variables: Any = None) -> Any:
    """Gives the loss scaler bare rows to check and unscale: it would make slices dense."""
    grads, ids = list(grads), {}
    if trainable_variables is not None:
        trainable_variables = list(trainable_variables)
    for index, variable in _tables_among(grads, _variables_of(self, trainable_variables)):
        ids[id(variable)], grads[index] = variable.slices_of(grads[index])
    with holding(_scaled_ids, ids):
        return original(self, grads, trainable_variables)


def _after(done: Tensor, gradient: Tensor) -> Tensor:
    """If the push is refused, no other weight takes a step. Grappler drops a mere dependency."""
    if isinstance(gradient, tf.IndexedSlices):
        values = _after(done, gradient.values)
        return tf.IndexedSlices(values, gradient.indices, gradient.dense_shape)
    return tf.multiply(gradient, tf.cast(done, gradient.dtype))


def _take_tables(
    trainer: TableTrainer, grads: Sequence[Tensor], variables: Sequence[Any], scale: float | None
) -> tuple[list[Tensor], Gradients]:
    """The gradients that stay with Keras, and each table's from all its layers, unscaled."""
    grads = list(grads)
    scaled_ids = _scaled_ids.get() or {}
    parts: dict[TableStep, list[tuple[Tensor, Tensor, bool]]] = {}
    for index, variable in _tables_among(grads, variables):
        if id(variable) in scaled_ids:
            ids, values = scaled_ids[id(variable)], grads[index]
        else:
            ids, values = variable.slices_of(grads[index])
        if scale is not None:
            values /= scale
        parts.setdefault(trainer.table_of(variable), []).append((ids, values, variable.by_row))
        grads[index] = tf.zeros(variable.stand_in.shape)
    return grads, {table: joined(table.rows, part) for table, part in parts.items()}


def _tables_in(variables: Sequence[Any]) -> list[TableVariable]:
    return [variable for variable in map(table_variable, variables) if variable is not None]


def _with_stand_ins(variables: Sequence[Any]) -> list[Any]:
    pairs = zip(variables, map(table_variable, variables), strict=True)
    return [variable if own is None else own.stand_in for variable, own in pairs]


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
