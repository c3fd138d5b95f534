"""Calls from TensorFlow into the client, eagerly or from a graph."""

import collections
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import tensorflow as tf

from rowbank._errors import Error, FailedPreconditionError, InvalidArgumentError

Tensor: TypeAlias = Any
_F = TypeVar("_F", bound=Callable[..., Any])


def as_written(function: _F) -> _F:
    """Spares AutoGraph the seconds that it takes to find no branch on a tensor in a function."""
    return cast(_F, tf.autograph.experimental.do_not_convert(function))


def kept_by(owner: Any, function: _F) -> _F:
    """Returns `function` for TensorFlow, which keeps it for good, but it goes when `owner` goes.

    Otherwise no model that has been traced would ever be freed, nor its temporary tables.
    """
    if not hasattr(owner, "_rowbank_functions"):
        owner._rowbank_functions = collections.deque()  # A list would be tracked for checkpoints.
    owner._rowbank_functions.append(function)
    weak = weakref.proxy(function)
    return cast(_F, lambda *args: weak(*args))


def custom_gradient(forward: Callable[..., tuple[Tensor, Any]]) -> Callable[..., Tensor]:
    """tf.custom_gradient, except that a graph's backward function goes when the graph goes."""

    def traced(*args: Tensor) -> tuple[Tensor, Any]:
        result, backward = forward(*args)
        return result, kept_by(result.graph, backward)

    function: Callable[..., Tensor] = tf.custom_gradient(
        forward if tf.executing_eagerly() else traced
    )
    return function


def run(
    owner: object,
    function: Callable[..., Sequence[Any]],
    inputs: Sequence[Tensor],
    outputs: Sequence[tf.TensorSpec],
    name: str,
) -> list[Tensor]:
    """Runs `function` on the inputs as arrays, which it must neither change nor keep.

    In a graph the calls keep their order, and none is pruned or merged with another. The graph
    works for as long as `owner` exists.
    """
    if tf.executing_eagerly():
        # A direct call keeps the class of an error, which TensorFlow would replace.
        arrays = function(*(tf.convert_to_tensor(tensor).numpy() for tensor in inputs))
        return [tf.convert_to_tensor(array) for array in arrays]
    if tf.__internal__.get_enclosing_xla_context() is not None:
        raise FailedPreconditionError(
            "XLA cannot compile a call to a Rowbank table: pass jit_compile=False to "
            "model.compile() or tf.function(). Keras chooses that by itself if the model has its "
            "Rowbank layers by the time of compile()"
        )

    def call(*arrays: Any) -> list[Any]:
        return [*function(*arrays), True]

    # A graph orders two calls, of which one is in a branch or a loop, only if both write the same
    # variable. Under a strategy there are only lookups, which need no order.
    turn = None if tf.distribute.has_strategy() else _turn()
    types = [*(spec.dtype for spec in outputs), tf.bool]
    with tf.control_dependencies([] if turn is None else [turn.assign(False, read_value=False)]):
        *results, done = tf.numpy_function(
            kept_by(owner, call), inputs, types, stateful=True, name=f"rowbank_{name}"
        )
    if turn is not None:
        turn.assign(done, read_value=False)
    for result, spec in zip(results, outputs, strict=True):
        result.set_shape(spec.shape)
    return list(results)


def refuse_strategy(table: str, error: type[Error] = FailedPreconditionError) -> None:
    if tf.distribute.has_strategy():
        strategy = type(tf.distribute.get_strategy()).__name__
        raise error(
            f"table {table!r} cannot be used under tf.distribute's {strategy}, whose replicas "
            "would each take a step. Run a process for each device, without a strategy"
        )


def checked(tensor: Tensor, condition: Tensor, message: str) -> Tensor:
    """`tensor` if `condition` holds, and otherwise an error."""
    if tf.executing_eagerly():
        if not condition:
            raise InvalidArgumentError(message)
        return tensor
    with tf.control_dependencies([tf.Assert(condition, [message])]):
        return tf.identity(tensor)


@functools.cache
def _turn() -> tf.Variable:
    # Not made on import, which would start TensorFlow before the user has configured it.
    with tf.init_scope(), tf.device("CPU:0"):
        return tf.Variable(False, trainable=False, name="rowbank_turn")
