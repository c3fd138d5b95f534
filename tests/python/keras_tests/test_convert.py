"""A converted model against the model that it was made of."""

import collections
import copy
import dataclasses
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, optimizers

import rowbank
import rowbank.keras
from keras_tests.helpers import (
    DIM,
    EVERY_ID,
    IDS,
    LABELS,
    ROWS,
    START,
    assert_close,
    assert_identical,
    assert_twins,
    by_fit,
    by_tape,
    compiled,
    fit,
    head,
    ids_input,
    numbers_of,
    stock_model,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def decaying(rate):
    return optimizers.schedules.ExponentialDecay(rate, decay_steps=3, decay_rate=0.5)


OPTIMIZERS = {
    "sgd": lambda: optimizers.SGD(0.1, weight_decay=0.1, global_clipnorm=0.5),
    "momentum": lambda: optimizers.SGD(decaying(0.1), 0.9, weight_decay=0.1),
    "nesterov": lambda: optimizers.SGD(decaying(0.1), 0.9, nesterov=True),
    "adagrad": lambda: optimizers.Adagrad(0.1),
    "adagrad from 0": lambda: optimizers.Adagrad(0.1, initial_accumulator_value=0, epsilon=1e-3),
    "adam": lambda: optimizers.Adam(decaying(0.05), 0.8, 0.9, 1e-3),
    "adamw": lambda: optimizers.AdamW(0.05, 0.3, gradient_accumulation_steps=2),
    "ftrl": lambda: optimizers.Ftrl(0.3, -0.5, 0.2, 0.01, 0.02, 0.03, 0.04),
    "scaled": lambda: optimizers.LossScaleOptimizer(optimizers.Adam(0.05)),
}


def assert_same_weights(ours, stock, tolerance=1e-5):
    for found, expected in zip(ours.get_weights(), stock.get_weights(), strict=True):
        assert_close(found, expected, tolerance)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_learns_what_keras_learns_and_their_files_are_interchangeable(
    convert, train, tmp_path, name
):
    stock = compiled(stock_model(), OPTIMIZERS[name]())
    ours = convert(stock)
    assert_twins(train(ours), train(stock))
    ours.save_weights(tmp_path / "ours.weights.h5")
    stock.save_weights(tmp_path / "stock.weights.h5")
    expected = numbers_of(train(stock))
    ours.load_weights(tmp_path / "stock.weights.h5")
    stock.load_weights(tmp_path / "ours.weights.h5")
    # Keras's accumulator lacks the epsilon that the table's has.
    tolerance = 1e-2 if name == "adagrad from 0" else 1e-5
    for model in ours, stock:
        assert_close(numbers_of(train(model)), expected, tolerance)


def test_tensorflow_checkpoints_are_interchangeable(convert, tmp_path):
    stock = by_tape(compiled(stock_model()))
    ours, other = by_tape(convert(compiled(stock_model())), 2), by_tape(compiled(stock_model()), 2)
    for source, target in (stock, ours), (ours, other):
        path = tf.train.Checkpoint(model=source).write(tmp_path / "checkpoint")
        tf.train.Checkpoint(model=target).read(path).assert_consumed()
    by_tape(stock)
    assert_twins(by_tape(ours), stock)
    assert_twins(by_tape(other), stock)


def test_it_goes_on_from_a_trained_model_and_leaves_that_alone(convert):
    stock = by_fit(compiled(stock_model()))
    before = numbers_of(stock)
    ours = by_fit(convert(stock))
    np.testing.assert_array_equal(numbers_of(stock), before)
    assert_twins(ours, by_fit(stock))
    assert isinstance(ours.layers[0], rowbank.keras.Embedding)
    assert isinstance(ours.layers[0], layers.Embedding)
    assert type(stock.layers[0]) is layers.Embedding


def test_each_optimizer_has_a_state_of_its_own(convert, any_size):
    def run(model):
        first, second = optimizers.Adam(0.05), optimizers.Adam(0.02)
        for optimizer in first, second, optimizers.SGD(0.1), first, second:
            by_tape(compiled(model, optimizer), x=EVERY_ID[:8])
        return model

    assert_twins(run(convert(stock_model())), run(stock_model()))


def test_adam_counts_the_updates_that_left_the_table_out(convert):
    def run(model):
        compiled(model).optimizer.build(model.trainable_variables)
        for trainable in False, True, False, True:
            model.layers[0].trainable = trainable
            by_tape(model, x=EVERY_ID[:8])
        return model

    assert_twins(run(convert(stock_model())), run(stock_model()))


@pytest.mark.parametrize("optimizer", [optimizers.RMSprop, lambda: optimizers.Adam(amsgrad=True)])
def test_another_optimizer_is_refused_by_name_unless_the_table_has_a_rule(
    convert, train, optimizer
):
    model = convert(compiled(stock_model(), optimizer()))
    with pytest.raises(rowbank.InvalidArgumentError, match=r"RMSprop|amsgrad.*rowbank.Adagrad"):
        train(model)
    assert_identical(model, stock_model())

    rule = rowbank.RowwiseAdagrad(0.1)
    model = train(convert(train(compiled(stock_model(), optimizer())), optimizer=rule, reset=True))
    info = model.layers[0].table.describe()
    assert (info.optimizer, info.step, model.optimizer.iterations.numpy()) == (rule, 6, 12)


class Scaled(layers.Embedding):
    def __init__(self, input_dim, output_dim, scale=1.0, **options):
        super().__init__(input_dim, output_dim, **options)
        self.scale = scale

    def call(self, ids):
        return self.scale * super().call(ids)

    def get_config(self):
        return {**super().get_config(), "scale": self.scale}


class Towers(keras.Model):
    """It has no config, and it has lists, a closure, dropout and a tied head."""

    def __init__(self, tower):
        super().__init__()
        self.towers = [tower, Scaled(ROWS, DIM, 3.0, name="scaled")]
        self.dropout = layers.Dropout(0.3)
        self.logits = lambda rows: keras.ops.matmul(rows, tf.transpose(self.towers[1].embeddings))

    def call(self, ids):
        rows = sum(keras.ops.mean(tower(ids), 1) for tower in self.towers)
        return self.logits(self.dropout(rows))[:, :1]


def sequential():
    return keras.Sequential(
        [layers.Embedding(ROWS, DIM, mask_zero=True), layers.GlobalAveragePooling1D(), head()]
    )


def functional():
    """Float ids, a vocabulary, a shared layer, a regularizer, a nested model and a Lambda."""
    ids = keras.Input((3,))
    vocabulary = layers.IntegerLookup()
    vocabulary.adapt(IDS)
    shared = layers.Embedding(ROWS, DIM, embeddings_regularizer=keras.regularizers.L2(0.1))
    inner = keras.Sequential([vocabulary, layers.Embedding(ROWS, DIM)], name="inner")
    rows = shared(ids[:, 0]) * shared(-ids[:, 1]) + inner(keras.ops.cast(ids[:, 2:], "int64"))[:, 0]
    rows = layers.BatchNormalization()(layers.Lambda(lambda x: tf.tanh(x))(rows))
    return keras.Model(ids, head()(rows))


def subclassed():
    return Towers(keras.Sequential([ids_input(), layers.Embedding(ROWS, DIM)]))


@pytest.mark.parametrize("built", [False, True])
@pytest.mark.parametrize("make", [sequential, functional, subclassed])
def test_any_kind_of_model_converts_trains_and_comes_back(convert, make, built):
    stock = make()
    if built:
        stock(IDS)
    stock.compile(optimizers.SGD(0.05), "mse", metrics=[keras.metrics.MeanAbsoluteError()])
    ours = convert(stock)
    histories = [fit(model) for model in (ours, stock)]
    for name, values in histories[1].items():
        assert_close(histories[0][name], values)
    assert_same_weights(ours, stock)
    tables = [one.table for one in ours._flatten_layers() if isinstance(one, layers.Embedding)]
    assert [table.describe().step for table in tables] == [6] * (1 if make is sequential else 2)

    local = rowbank.keras.to_local(ours)
    tables[0].bank.close()
    assert [type(one) for one in local._flatten_layers()] == [
        type(one) for one in stock._flatten_layers()
    ]
    assert_close(fit(local)["loss"], fit(stock)["loss"])
    assert_same_weights(local, stock)


@pytest.mark.usefixtures("mixed_float16")
def test_mixed_precision_matches_keras(convert):
    stock = compiled(stock_model(), optimizers.SGD(0.1))
    ours = convert(stock)
    assert ours.layers[0](IDS).dtype == tf.float16
    assert_twins(by_fit(ours, 2), by_fit(stock, 2), 1e-2)


def test_a_subclass_keeps_its_class_in_a_file(convert, tmp_path):
    model = convert(keras.Sequential([ids_input(), Scaled(ROWS, DIM, 3.0, weights=[START])]))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", custom_objects={"Scaled": Scaled})
    assert isinstance(loaded.layers[0], Scaled)
    assert loaded.layers[0].table != model.layers[0].table
    assert_close(loaded(IDS), 3 * START[IDS])


class Constructed(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.rows, self.head = layers.Embedding(ROWS, DIM), head()

    def call(self, ids):
        return self.head(keras.ops.mean(self.rows(ids), 1))


def test_a_subclassed_model_is_rebuilt_by_its_constructor_with_the_saved_rows(convert):
    model = by_tape(compiled(convert(Constructed())))
    with keras.saving.custom_object_scope({"Constructed": Constructed}):
        other = copy.deepcopy(model)
    assert_close(by_tape(other)(IDS), by_tape(model)(IDS))


def test_tables_are_named_after_the_layers_and_a_filter_leaves_some_out(bank, new_name):
    ids, prefix = ids_input(), new_name() + "/"
    tower = keras.Sequential([layers.Embedding(ROWS, DIM, name="item")], name="tower")
    rows = [one(ids) for one in (tower, *(layers.Embedding(ROWS, DIM, name=n) for n in "ab"))]
    model = keras.Model(ids, rows)
    rowbank.keras.convert(model, bank, prefix=prefix, filter=lambda path, layer: path != "b")
    assert sorted(n for n in bank.tables() if n.startswith(prefix)) == [
        prefix + "a",
        prefix + "tower/item",
    ]


def test_a_layer_that_is_too_large_to_build_is_drawn_by_the_servers(convert):
    start = keras.initializers.RandomUniform(5, 6)
    layer = convert(layers.Embedding(2**31 - 1, 64, start))
    rows = layer(np.array([[2**31 - 2]])).numpy()
    assert 5 <= rows.min() < rows.max() < 6
    assert len(layer.table) == 0
    with pytest.raises(rowbank.InvalidArgumentError, match="cannot draw .* by Orthogonal"):
        convert(layers.Embedding(2**31 - 1, 64, "orthogonal"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embeddings_constraint": "unit_norm"}, "embeddings_constraint"),
        ({"lora_rank": 1}, "LoRA"),
        ({"dtype": "float64"}, "not float32"),
        ({"weights": [START * np.nan]}, "finite"),
    ],
)
def test_a_layer_without_a_twin_is_refused_by_name_before_any_moves(
    bank, convert, options, message
):
    ids, before = ids_input(), set(bank.tables())
    good, bad = layers.Embedding(ROWS, DIM), layers.Embedding(ROWS, DIM, name="bad", **options)
    with pytest.raises(rowbank.InvalidArgumentError, match=f"bad'.*{message}"):
        convert(keras.Model(ids, [good(ids), bad(ids)]))
    assert set(bank.tables()) <= before


def test_a_function_that_cannot_follow_the_copy_is_refused_before_any_moves(bank, convert):
    model, before = Constructed(), set(bank.tables())
    model.serve = tf.function(lambda ids: model(ids))
    with pytest.raises(rowbank.InvalidArgumentError, match="original's layers"):
        convert(model)
    assert set(bank.tables()) <= before


def test_a_refused_push_leaves_the_other_weights_as_they_were(convert):
    model = convert(compiled(stock_model()))
    with pytest.raises(tf.errors.OpError, match="finite"):
        fit(model, y=LABELS * np.nan)
    assert_identical(model, stock_model())


@dataclasses.dataclass(frozen=True, slots=True)
class Helper:
    layer: layers.Layer
    words: dict


class Penalized(keras.Loss):
    def __init__(self, model):
        super().__init__()
        self.rows = keras.Sequential([ids_input(), model.rows])

    def call(self, labels, predictions):
        return (labels - predictions) ** 2 + keras.ops.sum(self.rows(IDS[:1]) ** 2)


class Within(keras.metrics.Mean):
    """Its config lacks the margin."""

    def __init__(self, margin=0.0):
        super().__init__(name="within")
        self.margin = margin

    def update_state(self, labels, predictions, sample_weight=None):
        super().update_state(abs(labels - predictions) < self.margin)


class Falling(optimizers.schedules.LearningRateSchedule):
    def __call__(self, step):
        return 0.1 / (1 + keras.ops.cast(step, "float32"))


class Helped(Constructed):
    def __init__(self):
        super().__init__()
        self.helper = types.SimpleNamespace(inner=Helper(self.rows, {"a": 1}))
        self.parts = collections.namedtuple("Parts", ["head", "scale"])(self.head, 2.0)

    def call(self, ids):
        return self.parts.scale * self.parts.head(keras.ops.mean(self.helper.inner.layer(ids), 1))


@pytest.mark.parametrize("scaled", [False, True])
def test_helpers_losses_metrics_and_schedules_come_along(convert, scaled):
    stock, optimizer = Helped(), optimizers.SGD(Falling())
    stock(IDS)
    optimizer = optimizers.LossScaleOptimizer(optimizer, 4.0) if scaled else optimizer
    stock.compile(optimizer, Penalized(stock), metrics=[Within(0.7), keras.metrics.R2Score()])
    ours, before = convert(stock), stock.get_weights()
    found = fit(ours, epochs=2)
    for weight, old in zip(stock.get_weights(), before, strict=True):
        np.testing.assert_array_equal(weight, old)
    for name, values in fit(stock, epochs=2).items():
        assert_close(found[name], values)
    assert found["within"][0] > 0
    assert_same_weights(ours, stock)
    assert ours.helper.inner.words is stock.helper.inner.words


def test_a_model_that_has_yet_to_make_its_layers_is_refused(convert):
    class Late(keras.Model):
        def build(self, shape):
            self.rows = layers.Embedding(ROWS, DIM)

    with pytest.raises(rowbank.InvalidArgumentError, match="build it first"):
        convert(Late())


@pytest.mark.parametrize("dtype", ["float32", "int32", "int64"])
def test_negative_ids_count_from_the_end_in_a_joint_lookup(convert, dtype):
    ids = keras.Input((2,), dtype=dtype)
    stock = keras.Model(ids, layers.Embedding(ROWS, DIM)(ids) + layers.Embedding(ROWS, DIM)(ids))
    given = np.array([[-1, -ROWS]])
    assert_close(convert(stock).predict(given, verbose=0), stock.predict(given, verbose=0))
