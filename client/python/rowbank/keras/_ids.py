"""Makes ids int64, and refuses those that may have lost digits on the way."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

from rowbank._errors import InvalidArgumentError, InvalidTypeError
from rowbank._spec import TableInfo
from rowbank.keras._bridge import Tensor, checked, refuse_strategy
from rowbank.keras._context import Method, holding
from rowbank.keras._variable import TableVariable

_FIX = 'Give the model integer data and a keras.Input(shape, dtype="int64")'

# Whether Keras is building a loaded model from its inputs' shapes, with float32 for every dtype.
_rebuilding: ContextVar[bool] = ContextVar("rebuilding", default=False)


def as_int64(table: TableInfo, ids: Tensor) -> Tensor:
    """A dense tensor of ids as int64. A uint64 counts by its bits."""
    ids = tf.convert_to_tensor(ids)
    if not ids.dtype.is_integer:
        ids = _refused(table, ids.dtype, ids)
    return tf.bitcast(ids, tf.int64) if ids.dtype == tf.uint64 else tf.cast(ids, tf.int64)


def as_names(table: TableInfo, given: Tensor) -> Tensor:
    """A dense tensor of what names the table's rows: int64 ids, or string keys."""
    if table.keys != "string":
        return as_int64(table, given)
    given = tf.convert_to_tensor(given)
    return given if given.dtype == tf.string else _refused(table, given.dtype, tf.as_string(given))


def zero_of(table: TableInfo) -> int | bytes:
    """What TensorFlow pads with, and so what `mask_zero` hides."""
    return b"" if table.keys == "string" else 0


def padding_of(table: TableInfo) -> int | bytes | None:
    key = table.padding_key
    return table.padding_id if key is None else key.encode(errors="surrogateescape")


def check_ids(table: TableInfo, ids: Tensor) -> None:
    """Checks a tensor of any kind. Of a KerasTensor, also that it is not a float Input, cast."""
    _check_dtype(table, ids.dtype)
    made_by = _maker(ids)
    if type(made_by).__name__ == "Cast" and isinstance(
        _maker(made_by.input), keras.layers.InputLayer
    ):
        _check_dtype(table, made_by.input.dtype)


def _maker(tensor: Tensor) -> Any:
    history = getattr(tensor, "_keras_history", None)
    return history and history.operation


def _check_dtype(table: TableInfo, dtype: object) -> None:
    kind = tf.as_dtype(dtype)
    fits = kind == tf.string if table.keys == "string" else kind.is_integer
    if not fits and not _rebuilding.get():
        # Keras builds a model on the mean of the replicas' ids, and passes on only a ValueError.
        refuse_strategy(table.name, InvalidArgumentError)
        raise InvalidTypeError(_wrong_dtype(table, kind))


def _refused(table: TableInfo, kind: tf.DType, tensor: Tensor) -> Tensor:
    """Raises or, in a graph that only builds a model, gives a `tensor` that fails if it is run."""
    _check_dtype(table, kind)
    return checked(tensor, False, _wrong_dtype(table, kind))


def _wrong_dtype(table: TableInfo, kind: tf.DType) -> str:
    if table.keys == "string":
        return (
            f"table {table.name!r}: keys must be strings, not {kind.name}. Give the model a "
            'tf.string tensor and a keras.Input(shape, dtype="string")'
        )
    if kind == tf.string:
        return (
            f"table {table.name!r}: ids must be integers, not string. String keys need a table "
            'created with keys="string"'
        )
    why = ", which cannot tell large ids apart" if kind.is_floating else ""
    return f"table {table.name!r}: ids must be integers, not {kind.name}{why}. {_FIX}"


def rebuild(original: Method, model: keras.Model, config: Any) -> Any:
    """A refusal here would leave the later layers unbuilt, and Keras would skip their weights."""
    with holding(_rebuilding, True):
        return original(model, config)


def convert_inputs(original: Method, model: keras.Model, data: Sequence[Any]) -> Any:
    """A model casts its data to the dtypes of its Inputs. With a table, that must lose nothing."""
    converted = list(original(model, data))
    for index, (given, tensor) in enumerate(zip(data, converted, strict=False)):
        if given is None or isinstance(tensor, keras.KerasTensor):
            continue
        if not tensor.dtype.is_integer and tensor.dtype != tf.string:
            continue
        if isinstance(given, tf.SparseTensor) and _feeds_a_table(model.inputs[index]):
            # An Input that is not sparse would fill the gaps with id 0, which a bag would count.
            tensor = converted[index] = keras.ops.convert_to_tensor(given, tensor.dtype)
        if tensor.dtype == tf.string or getattr(given, "dtype", None) == tensor.dtype:
            continue
        table = _some_table(model)
        if table is None or table.keys == "string":
            break
        values = _values(given)
        if values.dtype.is_floating:
            converted[index] = _refused(table, values.dtype, tensor)
        if values.dtype.is_integer and tensor.dtype.size < 8:
            ids = as_int64(table, values)
            fit = tf.reduce_all((ids >= tensor.dtype.min) & (ids <= tensor.dtype.max))
            message = f"table {table.name!r}: an id does not fit {tensor.dtype.name}. {_FIX}"
            converted[index] = checked(tensor, fit, message)
    return converted


def build_sequential(original: Method, model: keras.Sequential, *args: Any, **kwargs: Any) -> None:
    """A Sequential also casts floats as it is called, which would hide them from that check."""
    original(model, *args, **kwargs)
    if _some_table(model) is not None and tf.as_dtype(model.input_dtype).is_integer:
        model.autocast = False


def _feeds_a_table(model_input: keras.KerasTensor) -> bool:
    return any(_some_table(node.operation) for node in _maker(model_input)._outbound_nodes)


def _some_table(operation: keras.Operation) -> TableInfo | None:
    """One with integer ids, if there is any. A converted layer takes what Keras gives it."""
    weights = getattr(operation, "weights", ())
    tables = [
        one.rows.info for one in weights if isinstance(one, TableVariable) and not one.casts_ids
    ]
    return min(tables, key=lambda table: table.keys == "string", default=None)


def _values(data: Any) -> Tensor:
    if isinstance(data, tf.RaggedTensor):
        return data.flat_values
    return data.values if isinstance(data, tf.SparseTensor) else tf.convert_to_tensor(data)
