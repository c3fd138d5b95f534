"""All that Rowbank changes in Keras, which has no hooks for it. The first layer installs it.

Each wrapper leaves a model or an optimizer without tables as it was. They depend on how Keras is
built inside, so a version that has not been tested is refused.
"""

import functools
import gc
import os
from typing import Any

import keras
import tensorflow as tf
from keras.src.models.functional import Functional

from rowbank._errors import FailedPreconditionError
from rowbank.keras import _configs, _ids, _lookups, _optimizers
from rowbank.keras._bridge import as_written
from rowbank.keras._context import Method
from rowbank.keras._variable import TableVariable

TESTED = ((3, 12), (3, 16))
_OVERRIDE = "ROWBANK_UNTESTED_KERAS"
_wrapped_builds: set[type] = set()


@functools.cache
def install() -> None:
    check_version(keras.__version__)
    # An optimizer steps tables.
    _wrap(keras.Optimizer, "__init__", _init_optimizer)
    _wrap(keras.Optimizer, "build", _optimizers.build_base)
    _wrap(keras.Optimizer, "add_variable_from_reference", _optimizers.add_slot)
    _wrap(keras.Optimizer, "apply", _optimizers.apply)
    _wrap(keras.Optimizer, "_clip_gradients", _optimizers.clip_and_push)
    _wrap(keras.optimizers.LossScaleOptimizer, "apply", _optimizers.apply_scaled)
    if keras.__version__.startswith("3.12."):
        _wrap(keras.Optimizer, "_backend_update_step", _optimizers.update_others)
    # A model does not round ids.
    _wrap(Functional, "_convert_inputs_to_tensors", _ids.convert_inputs)
    _wrap(keras.Sequential, "build", _ids.build_sequential)
    _wrap(keras.Model, "build_from_config", _ids.rebuild)
    # It makes one round trip.
    _wrap(Functional, "_run_through_graph", _lookups.run_graph)
    # Its copy is independent, and it keeps its last file while the servers are away.
    keras.Layer.__deepcopy__ = property(_configs.deep_copier)
    _wrap(keras.Model, "save", _save_if_reachable)
    _wrap(keras.Model, "save_weights", _save_if_reachable)

    kinds = _subclasses(keras.Optimizer)
    for kind in kinds:
        _wrap_build(kind)
    # The optimizers that were made before any layer.
    for optimizer in gc.get_referrers(*kinds):
        rate = vars(optimizer).get("_learning_rate") if type(optimizer) in kinds else None
        if isinstance(rate, keras.Variable):
            with tf.init_scope():
                _optimizers.note_rate(optimizer, float(rate.numpy()))


def check_version(version: str) -> None:
    if tuple(map(int, version.split(".")[:2])) not in TESTED and os.environ.get(_OVERRIDE) != "1":
        tested = " and ".join(f"{major}.{minor}" for major, minor in TESTED)
        raise FailedPreconditionError(
            f"rowbank.keras has been tested with Keras {tested}, and this is Keras {version}. "
            "It extends private parts of Keras, so another version might train or save wrongly. "
            f"Install one of those, or set {_OVERRIDE}=1 to go on at your own risk"
        )


def _init_optimizer(
    original: Method, self: Any, learning_rate: Any, *args: Any, **kwargs: Any
) -> None:
    original(self, learning_rate, *args, **kwargs)
    _optimizers.note_rate(self, learning_rate)
    _wrap_build(type(self))


def _save_if_reachable(original: Method, model: Any, *args: Any, **kwargs: Any) -> Any:
    """Keras empties the file before it asks any layer for its weights."""
    for weight in model.weights:
        if isinstance(weight, TableVariable):
            weight.table.describe()
    return original(model, *args, **kwargs)


def _wrap_build(kind: type) -> None:
    if kind not in _wrapped_builds:
        _wrapped_builds.add(kind)
        _wrap(kind, "build", _optimizers.build_on_stand_ins)


def _wrap(owner: type, name: str, wrapper: Method) -> None:
    """Makes a method call `wrapper(original, self, ...)` instead."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    # AutoGraph leaves Keras's methods as they are, and must leave these too.
    setattr(owner, name, as_written(method))


def _subclasses(kind: Any) -> set[type]:
    return {one for child in kind.__subclasses__() for one in (child, *_subclasses(child))}
