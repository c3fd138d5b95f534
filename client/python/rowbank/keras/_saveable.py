"""Variables whose saved value is not the TensorFlow variable's, because the servers have it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.training.saving.saveable_object import SaveSpec

from rowbank._arrays import Floats
from rowbank.keras._bridge import Tensor, run

_KEY = "VARIABLE_VALUE"


class Shape(tf.TensorShape):  # type: ignore[misc]
    """A matrix's shape. set_weights() also lets a packed vector by, and 0 rows match any."""

    def __eq__(self, other: object) -> bool:
        if super().__eq__(other):
            return True
        sizes = tuple(other) if isinstance(other, tuple) else ()
        return len(sizes) == 1 or (sizes[1:] == (self[1],) and 0 in (self[0], sizes[0]))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tf.TensorShape.__hash__


class Checkpointed(tf.__internal__.tracking.Trackable):  # type: ignore[misc]
    """Has tf.train.Checkpoint save `_saved()`, and hand it back to `_restore()`."""

    def _saved(self) -> Floats:
        raise NotImplementedError

    def _restore(self, array: Floats) -> None:
        raise NotImplementedError

    def _saved_tensor(self) -> Tensor:
        return run(self, lambda: [self._saved()], [], [tf.TensorSpec(None, tf.float32)], "save")[0]

    def _serialize_to_tensors(self) -> dict[str, Any]:
        def tensor() -> Tensor:
            with tf.device("CPU:0"):
                return self._saved_tensor()

        # A restore asks for this too, and must not fetch anything.
        return {
            _KEY: SaveSpec(tensor, "", _KEY, tf.float32, "/job:localhost/replica:0/task:0/cpu:0")
        }

    def _restore_from_tensors(self, restored_tensors: dict[str, Tensor]) -> None:
        self._restore_from(restored_tensors[_KEY])

    def _restore_from(self, tensor: Tensor) -> None:
        def restore(array: Floats) -> Sequence[Any]:
            self._restore(np.array(array))
            return []

        run(self, restore, [tensor], [], "restore")

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """An asynchronous checkpoint writes such copies."""
        if self not in object_map:
            object_map[self] = tf.Variable(self._saved(), shape=tf.TensorShape(None))
        else:
            object_map[self].assign(self._saved())


class ServerVariable(Checkpointed, keras.Variable):  # type: ignore[misc]
    """A Keras variable that has no numbers itself. `numpy()` and checkpoints give the servers'."""

    def numpy(self) -> Floats:
        return self._saved()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._saved(), dtype)

    # Keras's would ask `value`, which is this very variable.
    def __getitem__(self, index: Any) -> Tensor:
        return tf.convert_to_tensor(self)[index]

    def __neg__(self) -> Tensor:
        return -tf.convert_to_tensor(self)

    def __abs__(self) -> Tensor:
        return tf.abs(tf.convert_to_tensor(self))

    def __repr__(self) -> str:
        return f"<Variable path={self.path}, shape={self.shape}>"
