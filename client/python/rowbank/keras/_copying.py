"""Copies a model with its weights, and with some of its layers replaced.

Keras's own copies go through configs, which a subclassed model may lack, and run its constructor,
which may reset a table. This one copies the attributes of each layer.
"""

from __future__ import annotations

import copy
import functools
import types
from typing import Any

import keras
import tensorflow as tf
from keras.src.models.functional import Functional
from keras.src.saving.keras_saveable import KerasSaveable

from rowbank._errors import InvalidArgumentError
from rowbank.keras._optimizers import parts_of, trainer_of
from rowbank.keras._references import CONTAINERS, attributes_of, globals_of, refers_to
from rowbank.keras._slot import Slot
from rowbank.keras._variable import TableVariable

# What a new layer makes for itself: as any layer, as a graph, and when it is compiled or fitted.
_NOT_COPIED = {
    *("build", "_lock", "_tracker", "_tracked", "_inbound_nodes", "_outbound_nodes", "_losses"),
    *("_loss_ids", "_losses_override", "_saved_model_inputs_spec", "_saved_model_arg_spec"),
    *("_inputs", "_outputs", "_inputs_struct", "_outputs_struct", "_nodes", "_nodes_by_depth"),
    *("_operations", "_operations_by_depth"),
    *("compiled", "_compile_config", "_compile_loss", "_compile_metrics", "_loss_tracker"),
    *("_compiled_trainable_state", "_jit_compile", "_eval_epoch_iterator", "history"),
    *("train_function", "test_function", "predict_function"),
}
_FUNCTIONS = (
    types.FunctionType,
    types.MethodType,
    functools.partial,
    tf.types.experimental.PolymorphicFunction,
)


class Copier:
    """One copy of a model. What is shared within the model is shared within the copy.

    Args:
        model: What it has, and nothing else, is copied. Anything else is shared with the copy.
        keeps_state: Whether optimizers come with their state.
    """

    def __init__(self, model: keras.Layer, *, keeps_state: bool) -> None:
        layers = model._flatten_layers()
        self._variables = model.variables
        self._owned = {id(one) for one in (*layers, *self._variables)}
        self._owned |= {id(one._functional) for one in layers if getattr(one, "_functional", None)}
        self._keeps_state = keeps_state
        self._copies: dict[int, Any] = {}

    def replace(self, old: Any, new: Any) -> None:
        self._copies[id(old)] = new

    def copy(self, value: Any) -> Any:
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, CONTAINERS):
            return self._container(value)
        if isinstance(value, keras.Layer) and refers_to(value, self._owned):
            return self.layer_as(value, type(value))
        if isinstance(value, keras.Variable) and id(value) in self._owned:
            new = variable_like(value, value.value)
        elif isinstance(value, tf.Variable):
            new = copy.deepcopy(value)
        elif isinstance(value, keras.random.SeedGenerator):
            new = copy.copy(value)
            new.state = self.copy(value.state)
        elif isinstance(value, keras.Metric):
            new = self._metric(value)
        elif isinstance(value, keras.Optimizer):
            new = self._optimizer(value)
        elif refers_to(value, self._owned):
            new = self._function(value) if isinstance(value, _FUNCTIONS) else self._object(value)
        else:
            return value
        self.replace(value, new)
        return new

    def layer_as(self, layer: Any, kind: Any, skip: frozenset[str] = frozenset()) -> Any:
        """Copies a layer as one of a related class."""
        if isinstance(layer, keras.layers.InputLayer):
            self.replace(layer, kind.from_config(layer.get_config()))
            return self._copies[id(layer)]
        new = kind.__new__(kind)
        self.replace(layer, new)
        if isinstance(layer, Functional):
            self._connect(layer, new)
        else:
            base = keras.Model if isinstance(layer, keras.Model) else keras.Layer
            base.__init__(new, name=layer.name)
        stores = {name: store for name, (_, store) in layer._tracker.config.items()}
        for name in stores.keys() - {"metrics"}:  # This keeps the order of the weights.
            for item in map(self.copy, stores[name]):
                if not new._tracker.is_in_store(name, item):
                    new._tracker.add_to_store(name, item)
        for name, value in vars(layer).items():
            is_own = name in _NOT_COPIED or name.startswith("_self_")
            if not (is_own or name in skip or any(value is store for store in stores.values())):
                setattr(new, name, self.copy(value))
        if layer._tracker.locked:
            new._lock_state()
        if getattr(layer, "compiled", False):
            self._compile(layer, new)
        return new

    def _connect(self, model: Any, new: Any) -> None:
        def call(operation: Any, *args: Any, **kwargs: Any) -> Any:
            if not isinstance(operation, keras.Layer) and id(operation) not in self._copies:
                self.replace(operation, type(operation).from_config(operation.get_config()))
            return self.copy(operation)(*self.copy(args), **self.copy(kwargs))

        inputs = keras.tree.map_structure(
            lambda one: self.copy(one._keras_history.operation).output, model._inputs_struct
        )
        outputs = model._run_through_graph(inputs, operation_fn=lambda one: one, call_fn=call)
        Functional.__init__(new, inputs, outputs, name=model.name)

    def _compile(self, model: Any, new: Any) -> None:
        options = self.copy(model._compile_config.config | {"optimizer": model.optimizer})
        options["jit_compile"] = options["jit_compile"] and "auto"
        keras.Model.compile(new, **options, auto_scale_loss=False)

    def _optimizer(self, optimizer: Any) -> Any:
        try:
            new = self._configured_like(optimizer)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InvalidArgumentError(
                f"the model's {type(optimizer).__name__} cannot be copied from its config, so "
                f"compile the model afterwards instead: {error}"
            ) from error
        for old_part, new_part in zip(parts_of(optimizer), parts_of(new), strict=False):
            self.replace(old_part, new_part)
            self._copy_exclusions(old_part, new_part)
        if optimizer.built and self._keeps_state:
            new.build(self.copy(list(optimizer._trainable_variables)))
            for old, own in zip(_state_of(optimizer), _state_of(new), strict=True):
                # A table with a rule of its own has no use for the weight's slots.
                if isinstance(own, Slot) or own.shape == old.shape:
                    own.assign(old.numpy())
        return new

    def _configured_like(self, optimizer: Any) -> Any:
        """A schedule is shared, since a program's own often has no config."""
        shell, given = object.__new__(type(optimizer)), {}
        vars(shell).update(vars(optimizer))
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            vars(shell)["inner_optimizer"] = keras.optimizers.SGD()
            inner = self._configured_like(optimizer.inner_optimizer)
            return type(optimizer)(**shell.get_config() | {"inner_optimizer": inner})
        if callable(optimizer._learning_rate):
            vars(shell)["_learning_rate"], given = None, {"learning_rate": optimizer._learning_rate}
        return type(optimizer).from_config(shell.get_config() | given)

    def _copy_exclusions(self, old: Any, new: Any) -> None:
        if hasattr(old, "_exclude_from_weight_decay"):
            copies = [
                one
                for one in self._variables
                if old._var_key(one) in old._exclude_from_weight_decay
            ]
            new.exclude_from_weight_decay(self.copy(copies))
            new._exclude_from_weight_decay_pattern = old._exclude_from_weight_decay_pattern

    def _container(self, value: Any) -> Any:
        if isinstance(value, dict):
            items = {key: self.copy(item) for key, item in value.items()}
            is_tracked = type(value).__module__.startswith(("keras.", "tensorflow."))
            return items if is_tracked or type(value) is dict else _like(value, items)
        copies = [self.copy(item) for item in value]
        if hasattr(value, "_fields"):
            return value.__class__(*copies)  # TensorFlow's wrapper passes for the named tuple.
        return next(kind for kind in CONTAINERS if isinstance(value, kind))(copies)

    def _rebound(self, part: Any) -> Any:
        return self.copy(part) if refers_to(part, self._owned) else part

    def _metric(self, metric: Any) -> Any:
        """Its config may lack what its constructor was given."""
        new = object.__new__(type(metric))
        keras.Metric.__init__(new)
        self.replace(metric, new)
        for variable in metric._variables:
            self._copies.setdefault(id(variable), variable_like(variable, variable.value))
        new._variables.extend(self.copy(metric._variables))
        new._metrics.extend(self.copy(metric._metrics))
        for name, value in vars(metric).items():
            if name not in ("_tracker", "_variables", "_metrics"):
                setattr(new, name, self.copy(value))
        return new

    def _object(self, value: Any) -> Any:
        """Copies a loss or a helper that has some of the model's layers, and shares its rest."""
        # Keras would copy one of its own objects through a file.
        new = object.__new__(type(value)) if isinstance(value, KerasSaveable) else copy.copy(value)
        self.replace(value, new)
        for name, part in attributes_of(value).items():
            object.__setattr__(new, name, self._rebound(part))
        return new

    def _function(self, value: Any) -> Any:
        """Binds a function that uses the model's layers to the copy's."""
        rebound = self._rebound
        self.replace(value, value)  # It may call itself.
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, rebound(value.__self__))
        if isinstance(value, functools.partial):
            return functools.partial(
                rebound(value.func), *rebound(value.args), **rebound(value.keywords)
            )
        if not isinstance(value, types.FunctionType) or any(
            id(one) in self._owned for one in globals_of(value)
        ):
            raise InvalidArgumentError(
                f"the model cannot be copied, because {getattr(value, '__name__', value)!r} would "
                "go on using the original's layers. Make that function a method of a layer"
            )
        cells = tuple(
            types.CellType(rebound(cell.cell_contents)) if refers_to(cell, self._owned) else cell
            for cell in value.__closure__ or ()
        )
        new = types.FunctionType(
            value.__code__, value.__globals__, None, rebound(value.__defaults__), cells
        )
        new.__kwdefaults__ = rebound(value.__kwdefaults__)
        return new


def variable_like(variable: Any, value: Any) -> Any:
    new = keras.Variable(
        tf.identity(value),
        dtype=variable.dtype,
        trainable=variable.trainable,
        autocast=variable._autocast,
        aggregation=variable.aggregation,
        name=variable.name,
    )
    take_settings(new, variable)
    return new


def take_settings(new: Any, variable: Any) -> None:
    for name in "regularizer", "constraint", "overwrite_with_gradient", "trainable", "_path":
        setattr(new, name, getattr(variable, name))
    if isinstance(new, TableVariable):
        new.stand_in._path = variable.path


def _like(mapping: Any, items: dict[Any, Any]) -> Any:
    new = copy.copy(mapping)
    new.update(items)
    return new


def _state_of(optimizer: Any) -> list[Any]:
    trainers = filter(None, map(trainer_of, parts_of(optimizer)))
    added = {id(trainer.first_rate) for trainer in trainers}
    return [variable for variable in optimizer.variables if id(variable) not in added]
