"""What a Keras optimizer is asked to do reaches the table, or is refused."""

import time

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.optimizers import SGD, LossScaleOptimizer, schedules

import rowbank
from keras_tests.helpers import (
    IDS,
    LABELS,
    RATE,
    assert_close,
    column,
    eager_and_graph,
    fit,
    fit_ids,
    needs_keras_3_16,
    simple_model,
    step,
    unit_model,
)
from rowbank.keras import Embedding

WRAPPERS = ("Optimizer", "LossScaleOptimizer", "MultiOptimizer")
STOCK = [
    kind
    for name, kind in vars(keras.optimizers).items()
    if isinstance(kind, type) and issubclass(kind, keras.Optimizer) and name not in WRAPPERS
]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("kind", STOCK)
def test_every_stock_optimizer_trains_the_table_at_the_tables_own_rate(make_table, kind):
    table = make_table(2, optimizer=rowbank.SGD(lr=0.5))
    layer, optimizer = Embedding(table), kind()
    optimizer.exclude_from_weight_decay(var_names=["embeddings"])
    for _ in range(2):
        step(layer, optimizer, [7])
    assert column(table, [7]) == [-1]


@pytest.mark.parametrize(
    "options",
    [
        {"clipnorm": 0.1},
        {"clipvalue": 0.02},
        {"global_clipnorm": 0.3},
        {"loss_scale_factor": 512.0, "clipnorm": 0.1},
        {"gradient_accumulation_steps": 4},
        {"gradient_accumulation_steps": 2, "global_clipnorm": 0.3},
        {"gradient_accumulation_steps": 3, "clipvalue": 0.02, "loss_scale_factor": 512.0},
    ],
    ids=str,
)
def test_clipping_scaling_and_accumulation_match_keras(twins, options):
    pair = twins().compile(lambda: SGD(RATE, **options))
    pair.stock.optimizer.loss_scale_factor = None  # Keras cannot unscale its own layer's gradient.
    pair.fit(epochs=2)
    assert pair.table.describe().step == 12 // options.get("gradient_accumulation_steps", 1)


@pytest.mark.parametrize("repeats", [False, True])
def test_adagrad_matches_keras_unless_a_batch_repeats_an_id(twins, repeats):
    table = {"optimizer": rowbank.Adagrad(lr=RATE, initial_accumulator_value=0.1)}
    pair = twins(table=table).compile(lambda: keras.optimizers.Adagrad(RATE))
    ids = IDS if repeats else np.tile(np.arange(12).reshape(4, 3), (6, 1))
    for model in pair.both:
        fit(model, ids)
    assert np.allclose(pair.rows(), pair.stock_layer.embeddings.numpy(), atol=1e-5) != repeats


def test_the_padding_id_does_not_count_towards_a_clipped_norm(make_table):
    table = make_table(padding_id=0)
    step(Embedding(table), SGD(clipnorm=0.5), [0, 0, 0, 2])
    assert column(table, [2]) == [-0.5]


@pytest.mark.parametrize("eagerly", [False, True])
def test_accumulated_gradients_make_one_step(make_table, eagerly):
    table = make_table(optimizer=rowbank.Adagrad(lr=1.0))
    model = keras.Sequential([Embedding(table)])
    optimizer = SGD(gradient_accumulation_steps=2)
    model.compile(optimizer, loss=lambda y, rows: keras.ops.sum(y * rows), run_eagerly=eagerly)
    fit(model, np.array([[3], [3]]), np.array([1.0, -1.0]), batch_size=1)
    assert column(table, [3]) == [0]  # A step for each batch would give -0.293.
    assert table.describe().step == 1


def test_a_table_that_only_an_earlier_batch_used_is_in_the_update(make_table):
    first, second = Embedding(make_table()), Embedding(make_table())
    first.build()
    second.build()
    optimizer = SGD(gradient_accumulation_steps=2)
    optimizer.build(first.weights + second.weights)
    for layer in (first, second, second, second):
        step(layer, optimizer, [1])
    assert (column(first.table, [1]), column(second.table, [1])) == ([-0.5], [-1.5])
    assert first.table.describe().step == 1


@pytest.mark.usefixtures("mixed_float16")
def test_mixed_float16_matches_keras_through_skipped_steps(twins):
    pair = twins().compile()
    pair.fit(IDS, 2 * LABELS, epochs=2, tolerance=1e-2)
    steps = int(pair.stock.optimizer.iterations.numpy())
    assert 0 < steps < 12
    assert pair.table.describe().step == steps


def test_loss_scaling_works_with_accumulation_and_clipping(twins):
    options = {"gradient_accumulation_steps": 2, "global_clipnorm": 0.3}
    twins().compile(lambda: LossScaleOptimizer(SGD(RATE, **options))).fit()


@eager_and_graph
def test_one_infinite_gradient_makes_every_table_skip_the_step(make_table, wrap):
    layers = [Embedding(make_table()), Embedding(make_table())]
    optimizer = LossScaleOptimizer(SGD(), initial_scale=1024.0)

    @wrap
    def train(slope):
        with tf.GradientTape() as tape:
            first, second = (layer(tf.constant([2**40])) for layer in layers)
            loss = optimizer.scale_loss(first + slope * second)
        variables = [layer.weights[0] for layer in layers]
        optimizer.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))

    for slope in (1.0, np.inf):
        train(tf.constant(slope))
        assert [column(layer.table, [2**40]) for layer in layers] == [[-1], [-1]]
    assert optimizer.dynamic_scale.numpy() == 512


@pytest.mark.parametrize("loop", [range, tf.range])
def test_within_one_graph_a_lookup_sees_the_pushes_before_it(make_table, monkeypatch, loop):
    push = rowbank.Bank.step

    def slow_push(*args, **options):
        time.sleep(0.05)
        push(*args, **options)

    monkeypatch.setattr(rowbank.Bank, "step", slow_push)
    layer = Embedding(make_table())
    reader = Embedding(layer.table, trainable=False)
    optimizer = LossScaleOptimizer(SGD(gradient_accumulation_steps=2))
    layer.build()
    optimizer.build(layer.weights)

    @tf.function
    def train():
        seen = 0.0
        for _ in loop(4):
            step(layer, optimizer, [1])
            seen = 10 * seen - reader(tf.constant(1))[0]
        return seen

    assert train().numpy() == 112  # The digits are the row after each batch: 0, 1, 1, 2.


@pytest.mark.parametrize("accumulation", [None, 2])
def test_a_schedule_matches_keras(twins, accumulation):
    schedule = schedules.ExponentialDecay(RATE, decay_steps=2, decay_rate=0.5)
    twins().compile(lambda: SGD(schedule, gradient_accumulation_steps=accumulation)).fit()


def test_rate_callbacks_match_keras(twins):
    def callbacks():
        return [
            keras.callbacks.LearningRateScheduler(lambda epoch, rate: 0.8 * rate),
            keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=1, min_delta=100),
        ]

    pair = twins().compile()
    pair.fit(epochs=3, callbacks=callbacks)
    assert pair.ours.optimizer.learning_rate.numpy() == pytest.approx(RATE * 0.8**3 * 0.5**2)


@pytest.mark.parametrize("keras_rate", [1.0, 0.001])
def test_the_tables_rate_changes_in_proportion_to_the_optimizers(make_table, keras_rate):
    table = make_table()
    schedule = schedules.PiecewiseConstantDecay([0], [keras_rate, 0.1 * keras_rate])
    fit_ids(unit_model(Embedding(table), SGD(schedule)), [[1], [1]])
    assert column(table, [1]) == pytest.approx([-1.1])


def test_a_rate_that_is_a_function_reaches_the_table(make_table):
    rate = tf.Variable(0.5)
    layer, optimizer = Embedding(make_table()), SGD(lambda: rate)
    step(layer, optimizer, [1])
    rate.assign(0.125)
    step(layer, optimizer, [1])
    assert column(layer.table, [1]) == [-1.25]


@pytest.mark.parametrize("start", [0.0, 1e-7])
def test_a_warm_up_needs_base_lr_and_then_matches_keras(twins, start):
    def optimizer():
        return SGD(schedules.CosineDecay(start, 4, warmup_target=RATE, warmup_steps=2))

    refused = twins().compile(optimizer)
    with pytest.raises(rowbank.FailedPreconditionError, match="base_lr="):
        fit(refused.ours)
    assert refused.table.describe().step == 0
    twins(base_lr=RATE).compile(optimizer).fit(epochs=2)


@pytest.mark.parametrize("start", [0.0, 1e-7])
def test_a_warm_up_that_begins_with_a_plateau_is_refused_before_the_first_step(make_table, start):
    table = make_table()
    optimizer = SGD(schedules.PiecewiseConstantDecay([5000], [start, 0.1]))
    with pytest.raises(rowbank.FailedPreconditionError, match=r"to 0\.1.*base_lr="):
        step(Embedding(table), optimizer, [1])
    assert len(table) == 0


@pytest.mark.parametrize(
    "rate_at",
    [
        lambda step: (1 - tf.cast(step, tf.float32) / 10) ** 2,
        lambda step: tf.gather([0.5, 0.5, 0.5], step),
    ],
)
def test_a_schedule_may_rise_or_fail_past_its_last_step(make_table, rate_at):
    class Schedule(schedules.LearningRateSchedule):
        def __call__(self, step):
            return rate_at(step)

    table = make_table()
    step(Embedding(table), SGD(Schedule()), [1])
    assert column(table, [1]) == [-1]


def test_an_optimizer_made_with_a_rate_of_zero_moves_no_row(make_table):
    table = make_table()
    step(Embedding(table), SGD(0.0), [1])
    assert column(table, [1]) == [0]


@needs_keras_3_16
def test_an_optimizers_own_warm_up_reaches_the_table(make_table):
    table = make_table()
    optimizer = keras.optimizers.ScheduleFreeAdamW(warmup_steps=4)
    fit_ids(unit_model(Embedding(table), optimizer), [[row] for row in range(5)])
    assert column(table, np.arange(5)) == pytest.approx([-0.25, -0.5, -0.75, -1, -1])


def test_a_callback_may_raise_the_rate_only_if_the_two_began_equal(twins):
    def callbacks():
        return [keras.callbacks.LearningRateScheduler(lambda epoch: 0.3)]

    refused = twins().compile(SGD)
    with pytest.raises(tf.errors.OpError, match=r"rises from 0\.01 to 0\.3.*base_lr="):
        fit(refused.ours, callbacks=callbacks())
    assert refused.table.describe().step == 0
    twins().compile().fit(callbacks=callbacks)


def test_a_rate_of_zero_stops_an_ftrl_table(make_table):
    layer = Embedding(make_table(optimizer=rowbank.Ftrl(lr=1.0)))
    optimizer = SGD(schedules.PiecewiseConstantDecay([0], [1.0, 0.0]))
    step(layer, optimizer, [1])
    before = column(layer.table, [1])
    step(layer, optimizer, [1])
    assert column(layer.table, [1]) == before != [0]


def test_a_bad_or_disputed_base_lr_is_refused(make_table):
    table = make_table()
    with pytest.raises(rowbank.InvalidArgumentError, match="base_lr"):
        Embedding(table, base_lr=0)
    ids = keras.Input((1,), dtype="int64")
    both = keras.Model(ids, Embedding(table, base_lr=0.1)(ids) + Embedding(table)(ids))
    with pytest.raises(rowbank.InvalidArgumentError, match="same base_lr"):
        step(both, SGD(), [[1]])


@needs_keras_3_16
def test_a_multi_optimizer_gives_the_table_the_settings_of_its_part(twins):
    def optimizer():
        parts = {".*embeddings": SGD(RATE, clipnorm=0.1)}
        chooser = keras.optimizers.OptimizerMap(keras.optimizers.Adam(), parts)
        return LossScaleOptimizer(keras.optimizers.MultiOptimizer(chooser))

    twins().compile(optimizer).fit()


def test_a_moving_average_is_refused(make_table):
    table = make_table()
    with pytest.raises(rowbank.FailedPreconditionError, match="use_ema=False"):
        fit_ids(unit_model(Embedding(table), SGD(use_ema=True)), [[1]])
    assert len(table) == 0


def test_a_distribution_strategy_is_refused(make_table):
    table = make_table()
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        model = unit_model(Embedding(table))
        with pytest.raises(rowbank.FailedPreconditionError, match="without a strategy"):
            fit_ids(model, [[1]])
    assert len(table) == 0


def test_an_optimizer_that_goes_around_the_table_is_an_error(make_table):
    class Unusual(SGD):
        def _clip_gradients(self, grads):
            return grads

    with pytest.raises(rowbank.FailedPreconditionError, match="was not trained"):
        step(Embedding(make_table()), Unusual(), [1])


def test_an_optimizer_without_tables_is_unchanged():
    variable, optimizer = keras.Variable([1.0, 1.0]), SGD(0.5, clipnorm=1.0)
    optimizer.apply([tf.constant([3.0, 4.0])], [variable])
    assert_close(variable.numpy(), [0.7, 0.6])
    assert [variable.name for variable in optimizer.variables] == ["iteration", "learning_rate"]


@pytest.fixture
def visible_gpu(monkeypatch):
    """Keras turns XLA on by default if it is told of a GPU."""
    devices = [*tf.config.list_physical_devices(), tf.config.PhysicalDevice("/gpu:0", "GPU")]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *kind: devices)


@pytest.mark.usefixtures("visible_gpu")
def test_the_default_jit_compile_works_beside_a_gpu(twins):
    pair = twins().compile()
    assert pair.stock.jit_compile
    pair.stock.jit_compile = False
    pair.fit()
    assert_close(pair.ours.predict(IDS, verbose=0), pair.stock(IDS))


@pytest.mark.usefixtures("visible_gpu")
def test_beside_a_gpu_a_layer_made_after_compile_is_refused_with_the_fix(make_table):
    class Late(keras.Layer):
        def build(self, shape):
            self.embedding = Embedding(table)
            self.embedding.build()

        def call(self, ids):
            return self.embedding(ids)

    table = make_table()
    with pytest.raises(rowbank.FailedPreconditionError, match="jit_compile=False"):
        fit_ids(unit_model(Late(dtype="int64")), [[1]])


def test_forcing_xla_warns_in_keras_and_is_refused_in_tensorflow(make_table):
    model = simple_model(Embedding(make_table()))
    with pytest.warns(UserWarning, match="jit_compile=False"):
        model.compile("sgd", "mse", jit_compile=True)
    with pytest.raises(rowbank.FailedPreconditionError, match="jit_compile=False"):
        tf.function(model, jit_compile=True)(IDS)
