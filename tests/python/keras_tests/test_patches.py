"""What Rowbank changes in Keras, and when."""

import keras
import pytest

import rowbank
from rowbank.keras import _patches
from support import run_python

PROGRAM = """
import gc, sys, keras, numpy as np, pytest, tensorflow as tf

devices = [tf.config.LogicalDeviceConfiguration()] * 2
tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
classes = [c for c in gc.get_objects() if type(c) is type and str(c.__module__)[:6] == "keras."]
before = [dict(vars(one)) for one in classes]
early = keras.optimizers.SGD(0.5)

import rowbank, rowbank.keras

def changed():
    return [one for one, was in zip(classes, before) if any(
        was.get(name) is not now for name, now in vars(one).items() if name != "__annotations__")]

assert keras.Model in classes and not changed(), changed()
bank = rowbank.connect(sys.argv[1])
table = bank.create_table(sys.argv[2], 1, optimizer=rowbank.SGD(1.0), init=rowbank.Zeros())
tested, keras.__version__ = keras.__version__, "3.99.0"
with pytest.raises(rowbank.FailedPreconditionError, match="this is Keras 3.99.0"):
    rowbank.keras.Embedding(table)
assert not changed()
keras.__version__ = tested
model = keras.Sequential([rowbank.keras.Embedding(table)])
assert changed()

# An optimizer that is older than any layer knows its first rate too.
model.compile(early, loss=lambda _, rows: keras.ops.sum(rows))
halve = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
model.fit(np.array([[1]]), np.zeros(1), callbacks=[halve], verbose=0)
assert table.lookup([1]).item() == -0.5

strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
ids = np.ones((4, 1), np.int64)
for make in (
    lambda: keras.Sequential([keras.Input((1,), dtype="int64"), rowbank.keras.Embedding(table)]),
    lambda: rowbank.keras.convert(
        keras.Sequential([keras.Input((1,)), keras.layers.Embedding(2, 1)]), bank,
        prefix=sys.argv[2]),
):
    with strategy.scope():
        model, optimizer = make(), keras.optimizers.SGD()
        model.compile("sgd", "mse")
    rows = model.layers[0].table.lookup([1])

    def step():
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(ids))
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)

    for train in lambda: model.fit(ids, np.ones(4), verbose=0), lambda: strategy.run(step):
        with pytest.raises((rowbank.Error, RuntimeError, ValueError), match="MirroredStrategy"):
            train()
    assert model.layers[0].table.lookup([1]) == rows
"""


def test_the_first_layer_patches_keras_and_a_mirrored_strategy_is_named(server, new_name):
    """Both need a process in which TensorFlow has not started."""
    run_python(PROGRAM, server, new_name())


def test_an_untested_version_is_refused_unless_the_user_insists(monkeypatch):
    _patches.check_version(keras.__version__)
    with pytest.raises(rowbank.FailedPreconditionError, match="3.12 and 3.16.*Keras 3.17.0"):
        _patches.check_version("3.17.0")
    monkeypatch.setenv("ROWBANK_UNTESTED_KERAS", "1")
    _patches.check_version("3.17.0")
