"""Keras's own ways to go back and to resume, against keras.layers.Embedding."""

import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
import rowbank.keras
from keras_tests.helpers import (
    ADAM_RULE,
    DIM,
    EVERY_ID,
    START,
    assert_close,
    assert_identical,
    assert_twins,
    by_tape,
    compiled,
    numbers_of,
    rows_of,
    simple_model,
    stock_model,
)
from rowbank.keras import Embedding

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Crash(keras.callbacks.Callback):
    """Ends the run after its second epoch has trained, and before that is backed up."""

    def on_epoch_end(self, epoch, logs=None):
        if epoch == 1:
            raise InterruptedError


def test_early_stopping_brings_back_the_best_rows(make_model, train, any_size):
    def run(model):
        stop = keras.callbacks.EarlyStopping(
            "loss", min_delta=100, patience=1, restore_best_weights=True
        )
        train(compiled(model), 5, [stop])
        assert model.optimizer.iterations.numpy() == 12
        best = numbers_of(model)
        return best, numbers_of(train(model))  # Keras goes on with the newest moments.

    assert_close(run(make_model()), run(stock_model()))


@pytest.mark.parametrize("name", ["{epoch}.keras", "{epoch}.weights.h5"])
def test_model_checkpoint_holds_the_rows_and_their_state(
    make_model, train, any_size, tmp_path, name
):
    only_weights = name.endswith(".h5")
    keep = keras.callbacks.ModelCheckpoint(tmp_path / name, save_weights_only=only_weights)
    model = train(compiled(make_model()), 2, [keep])
    unbroken = numbers_of(model)
    path = tmp_path / name.format(epoch=1)
    if only_weights:
        model.load_weights(path)
    else:
        model = keras.saving.load_model(path)
    stock = train(compiled(stock_model()))
    assert_twins(model, stock)
    assert_twins(train(model), train(stock))
    np.testing.assert_array_equal(numbers_of(model), unbroken)
    assert model.layers[0].table.describe().step == 12


def test_backup_and_restore_resumes_a_new_model(make_model, train, any_size, tmp_path):
    with pytest.raises(InterruptedError):
        train(compiled(make_model()), 3, [Crash(), keras.callbacks.BackupAndRestore(tmp_path)])
    model = train(compiled(make_model()), 3, [keras.callbacks.BackupAndRestore(tmp_path)])
    assert_twins(model, train(compiled(stock_model()), 3))
    table = model.layers[0].table
    assert (table.describe().step, table.describe().temporary) == (18, False)
    resumed = numbers_of(model)
    np.testing.assert_array_equal(resumed, numbers_of(train(compiled(make_model(reset=True)), 3)))


@pytest.mark.parametrize("into", ["itself", "a new model"])
def test_a_tensorflow_checkpoint_holds_the_rows_and_their_state(
    make_model, train, any_size, tmp_path, into
):
    def checkpoint(model):
        return tf.train.Checkpoint(model=model, optimizer=model.optimizer)

    model = train(compiled(make_model()))
    path = tf.train.CheckpointManager(checkpoint(model), tmp_path, 1).save()
    unbroken = numbers_of(train(model))
    if into != "itself":
        model = compiled(make_model())
        model.optimizer.build(model.trainable_variables)
    snapshots = set(model.layers[0].table.bank.snapshots())
    checkpoint(model).restore(path).assert_consumed()
    taken = set(model.layers[0].table.bank.snapshots()) - snapshots
    assert all(name.startswith("undo-") for name in taken)
    stock = train(compiled(stock_model()))
    assert_twins(model, stock)
    assert_twins(train(model), train(stock))
    np.testing.assert_array_equal(numbers_of(model), unbroken)


@pytest.mark.parametrize("how", ["in a graph", "in the background"])
def test_a_tensorflow_checkpoint_has_the_rows_of_its_moment(make_model, tmp_path, how):
    model, path = by_tape(compiled(make_model())), str(tmp_path / "checkpoint")
    checkpoint = tf.train.Checkpoint(model=model)
    options = tf.train.CheckpointOptions(enable_async=True)
    write = tf.function(lambda: checkpoint.write(path))
    for _ in range(2 if how == "in a graph" else 1):  # Keras's own variables allow only one such.
        write() if how == "in a graph" else checkpoint.write(path, options)
        saved, after = numbers_of(model), numbers_of(by_tape(model))
        if how != "in a graph":
            checkpoint.sync()
    checkpoint.read(path)
    np.testing.assert_array_equal(numbers_of(model), saved)
    np.testing.assert_array_equal(numbers_of(by_tape(model)), after)


def test_a_layer_that_is_built_after_the_restore_gets_its_rows(make_table, tmp_path):
    first, second = (Embedding(make_table(DIM)) for _ in range(2))
    first.table.assign(np.arange(len(START)), START)
    first.build()
    tf.train.Checkpoint(layer=second).read(tf.train.Checkpoint(layer=first).write(tmp_path / "c"))
    np.testing.assert_array_equal(second(np.arange(len(START))), START)


def test_rowbanks_own_save_resumes_a_new_model(make_model, any_size, tmp_path):
    model = by_tape(compiled(make_model()))
    model.save_weights(tmp_path / "model.weights.h5")
    unbroken = numbers_of(by_tape(model))
    for step_first in (False, True):
        # Until the next step, the loaded state is not on the servers.
        model.load_weights(tmp_path / "model.weights.h5")
        rowbank.keras.save(tmp_path / "save", by_tape(model) if step_first else model)
        model = compiled(make_model())
        rowbank.keras.load(tmp_path / "save", model)
        np.testing.assert_array_equal(numbers_of(model if step_first else by_tape(model)), unbroken)
    assert_twins(by_tape(model), by_tape(compiled(stock_model()), 3))


def test_an_evaluator_reads_an_old_file_while_another_job_trains_on(
    server, bank, new_name, any_size, tmp_path
):
    name = new_name()
    table = bank.create_table(name, DIM, optimizer=ADAM_RULE)
    trainer = simple_model(Embedding.from_pretrained(START, table, trainable=True))
    by_tape(compiled(trainer)).save_weights(tmp_path / "old.weights.h5")
    rowbank.keras.save(tmp_path / "save", trainer)
    old = numbers_of(trainer)
    by_tape(trainer)
    with rowbank.connect(server) as other:
        for load in (
            lambda model: model.load_weights(tmp_path / "old.weights.h5"),
            lambda model: rowbank.keras.load(tmp_path / "save", model),
        ):
            evaluator = simple_model(Embedding(other.table(name)))
            load(evaluator)
            np.testing.assert_array_equal(numbers_of(evaluator), old)
    assert_twins(by_tape(trainer), by_tape(compiled(stock_model()), 3))
    assert table.describe().step == 18


@pytest.mark.parametrize("way", ["file", "save"])
def test_resuming_between_two_accumulated_updates_loses_no_gradient(make_model, tmp_path, way):
    def start(model):
        return compiled(model, keras.optimizers.Adam(0.05, gradient_accumulation_steps=4))

    model = by_tape(start(make_model()))
    model.save(tmp_path / "model.keras")
    rowbank.keras.save(tmp_path / "save", model)
    unbroken = numbers_of(by_tape(model))
    if way == "file":
        model = keras.saving.load_model(tmp_path / "model.keras")
    else:
        rowbank.keras.load(tmp_path / "save", model)
    np.testing.assert_array_equal(numbers_of(by_tape(model)), unbroken)
    assert_twins(model, by_tape(start(stock_model()), 2))


def test_the_keys_of_an_accumulated_gradient_are_saved(make_table, tmp_path):
    model = keras.Sequential([Embedding(make_table(keys="string"))])
    optimizer = keras.optimizers.SGD(gradient_accumulation_steps=2)
    model.compile(optimizer, keras.losses.MeanAbsoluteError())
    model.train_on_batch(tf.constant([["king"]]), np.ones((1, 1, 1)))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.train_on_batch(tf.constant([["queen"]]), np.ones((1, 1, 1)))
    assert loaded.layers[0].table.lookup(["king", "queen"]).tolist() == [[0.5], [0.5]]


def test_a_stateless_rule_goes_back_to_the_saved_step(make_model, tmp_path):
    model = by_tape(compiled(make_model(rowbank.SGD(0.1)), keras.optimizers.SGD(0.1)))
    model.save_weights(tmp_path / "model.weights.h5")
    by_tape(model).load_weights(tmp_path / "model.weights.h5")
    assert by_tape(model).layers[0].table.describe().step == 12


def test_a_new_model_does_not_train_on_from_an_earlier_run_unasked(make_model, train):
    table = train(compiled(make_model())).layers[0].table
    trained = table.lookup(EVERY_ID)
    gc.collect()
    again = compiled(make_model())
    before = numbers_of(again)
    np.testing.assert_array_equal(rows_of(again), START)
    with pytest.raises(rowbank.FailedPreconditionError, match="resume=True.*reset=True"):
        train(again)
    np.testing.assert_array_equal(numbers_of(again), before)
    np.testing.assert_array_equal(table.lookup(EVERY_ID), trained)

    resumed = compiled(make_model(resume=True))
    np.testing.assert_array_equal(resumed.layers[0](EVERY_ID), trained)
    assert train(resumed).layers[0].table.describe().step == 12
    assert_twins(train(compiled(make_model(reset=True))), train(compiled(stock_model())))


def test_the_state_of_another_rule_is_passed_over(make_table, tmp_path):
    def model_with(rule):
        return simple_model(
            Embedding.from_pretrained(START, make_table(DIM, optimizer=rule), trainable=True)
        )

    first = by_tape(compiled(model_with(ADAM_RULE)))
    second, third = (model_with(rowbank.Adagrad(0.1)) for _ in range(2))
    first.save_weights(tmp_path / "model.weights.h5")
    second.load_weights(tmp_path / "model.weights.h5")
    third.set_weights(first.get_weights())
    assert_identical(by_tape(compiled(second)), by_tape(compiled(third)))


def test_a_tensorflow_checkpoint_waits_for_an_optimizer_that_is_not_built(
    make_model, train, any_size, tmp_path
):
    def start():
        return compiled(make_model(), keras.optimizers.Adam(0.05, gradient_accumulation_steps=4))

    model = train(start())
    path = tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(tmp_path / "c")
    unbroken = numbers_of(train(model))
    model = start()
    status = tf.train.Checkpoint(model=model, optimizer=model.optimizer).read(path)
    np.testing.assert_array_equal(numbers_of(train(model)), unbroken)
    status.assert_consumed()


@pytest.mark.parametrize("way", ["set_weights", "checkpoint", "file"])
def test_two_models_over_one_table_part_when_each_is_loaded(make_table, tmp_path, way):
    table = make_table(DIM, rows=len(START), optimizer=ADAM_RULE)
    source, models = stock_model(), [simple_model(Embedding(table)) for _ in range(2)]
    source.save_weights(tmp_path / "model.weights.h5")
    path = tf.train.Checkpoint(model=source).write(tmp_path / "checkpoint")
    for model in models:
        if way == "set_weights":
            model.set_weights(source.get_weights())
        elif way == "file":
            model.load_weights(tmp_path / "model.weights.h5")
        else:
            tf.train.Checkpoint(model=model).read(path).expect_partial()
    student, teacher = models
    assert_twins(by_tape(compiled(student)), by_tape(compiled(stock_model())))
    assert_twins(teacher, source)


def test_a_converted_model_that_loads_no_tables_goes_on_from_a_restored_backup(tmp_path):
    with rowbank.local(memory="128MiB") as lost, rowbank.local(memory="128MiB") as new:
        model = by_tape(compiled(rowbank.keras.convert(stock_model(), lost)))
        rowbank.keras.save(tmp_path / "save", model)
        lost.backup(tmp_path / "backup")

        new.restore_backup(tmp_path / "backup")
        resumed = compiled(rowbank.keras.convert(stock_model(), new))
        rowbank.keras.load(tmp_path / "save", resumed, tables=False)
        assert_identical(by_tape(resumed), by_tape(model))
