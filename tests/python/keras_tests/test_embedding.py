"""The Embedding layer under fit and in custom loops, against keras.layers.Embedding."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import (
    DIM,
    IDS,
    LABELS,
    RATE,
    ROWS,
    START,
    assert_close,
    column,
    eager_and_graph,
    fit,
    fit_ids,
    head,
    ids_input,
    simple_model,
    step,
    unit_model,
)
from rowbank.keras import Embedding


@pytest.mark.parametrize(
    "options", [{}, {"run_eagerly": True}, {"steps_per_execution": 4}], ids=str
)
def test_fit_learns_what_keras_learns(twins, options):
    pair = twins().compile(**options)
    pair.fit(epochs=2)
    assert pair.table.describe().step == 12
    np.testing.assert_array_equal(pair.rows()[-2:], START[-2:])


@eager_and_graph
@pytest.mark.parametrize("rows", [None, ROWS])
def test_a_custom_loop_learns_what_keras_learns(twins, wrap, rows):
    pair = twins(table={"rows": rows})
    for model in pair.both:
        optimizer = keras.optimizers.SGD(RATE)

        @wrap
        def train(ids, labels, model=model, optimizer=optimizer):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((model(ids) - labels) ** 2)
            variables = model.trainable_variables
            gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, variables), 0.5)
            optimizer.apply_gradients(zip(gradients, variables, strict=True))

        for start in range(0, 12, 4):
            train(IDS[start : start + 4], LABELS[start : start + 4])
    pair.assert_same()


@eager_and_graph
def test_computing_a_gradient_sends_nothing_and_applying_it_pushes_once(make_table, pushes, wrap):
    table = make_table()
    layer = Embedding(table)
    forward = wrap(lambda ids: tf.reduce_sum(layer(ids)))
    with tf.GradientTape(persistent=True) as tape:
        loss = forward(tf.constant([3, -5, 3]))
    for _ in range(2):
        gradients = tape.gradient(loss, layer.trainable_weights)
    assert pushes == []
    assert len(table) == 0

    optimizer = keras.optimizers.SGD()
    optimizer.build(layer.trainable_weights)
    optimizer.apply(gradients)
    assert pushes == [[table]]
    assert column(table, [3, -5]) == [-2, -1]


def test_an_optimizer_takes_the_variables_that_a_tape_watched(make_table):
    layer = Embedding(make_table())
    with tf.GradientTape() as tape:
        rows = layer(tf.constant([1]))
    variables = tape.watched_variables()
    keras.optimizers.Adam().apply(tape.gradient(rows, variables), variables)
    assert column(layer.table, [1]) == [-1]


def test_a_layer_called_twice_pushes_once(twins, pushes):
    def build(embedding):
        ids = ids_input()
        product = embedding(ids[:, 0]) * embedding(ids[:, 1])
        return keras.Model(ids, head()(product))

    pair = twins(build).compile()
    pair.fit()
    assert pushes == [[pair.table]] * 6


def test_two_layers_on_one_table_take_one_step_together(bank, make_table, pushes):
    table = make_table(optimizer=rowbank.Adagrad(lr=1.0))
    ids = keras.Input((1,), dtype="int64")
    both = keras.Model(ids, Embedding(table)(ids) + Embedding(bank.table(table.name))(ids))
    both.compile("sgd", loss=lambda _, rows: keras.ops.sum(rows))
    fit_ids(both, [[3]])
    assert pushes == [[table]]
    assert column(table, [3]) == pytest.approx([-1])  # Two steps would give -1.707.


def test_the_tables_of_a_model_share_a_push(make_table, pushes):
    tables = [make_table(), make_table(optimizer=rowbank.SGD(lr=0.5))]
    ids = keras.Input((1,), dtype="int64")
    model = keras.Model(ids, Embedding(tables[0])(ids) + Embedding(tables[1])(ids))
    model.compile("adam", loss=lambda _, rows: keras.ops.sum(rows))
    fit_ids(model, [[3]])
    assert [set(push) for push in pushes] == [set(tables)]
    assert [column(table, [3]) for table in tables] == [[-1], [-0.5]]


def test_duplicate_ids_advance_the_optimizer_once(make_table):
    table = make_table(optimizer=rowbank.Adagrad(lr=1.0))
    model = unit_model(Embedding(table))
    fit_ids(model, [[3, 3]])
    assert column(table, [3]) == pytest.approx([-1])
    fit_ids(model, [[3, 4]])
    assert column(table, [3]) == pytest.approx([-1 - 1 / np.sqrt(4 + 1)])


def test_absent_rows_do_not_drift_under_adam(make_table):
    table = make_table(optimizer=rowbank.Adam(lr=1.0))
    fit_ids(unit_model(Embedding(table), keras.optimizers.Adam()), [[1], [2], [2]])
    assert column(table, [1]) == pytest.approx([-1])


def test_the_padding_row_is_not_trained(make_table):
    table = make_table(padding_id=0)
    fit_ids(unit_model(Embedding(table)), [[0, 2]])
    assert column(table, [0, 2]) == [0, -1]


@eager_and_graph
@pytest.mark.parametrize("ids", [[[0, 0]], []], ids=["padding", "empty"])
def test_a_batch_without_rows_changes_nothing(make_table, wrap, ids):
    table = make_table(padding_id=0, optimizer=rowbank.Adam())
    layer, optimizer = Embedding(table), keras.optimizers.Adam(global_clipnorm=1.0)
    wrap(lambda: step(layer, optimizer, ids))()
    assert len(table) == 0


def test_an_unused_table_is_untouched(make_table):
    used, unused = make_table(), make_table()

    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.used, self.unused = Embedding(used), Embedding(unused)
            self.unused.build()

        def call(self, ids):
            return self.used(ids)

    model = Model()
    model.compile("sgd", loss=lambda _, rows: keras.ops.sum(rows))
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        fit_ids(model, [[1]])
    assert column(used, [1]) == [-1]
    assert unused.describe().step == 0


def test_evaluation_stores_nothing_and_untrained_ids_keep_their_values(make_table):
    table = make_table(init=rowbank.Normal())
    model = unit_model(Embedding(table))
    fit_ids(model, [[1, 2, 2, 2]])
    ids = np.array([[2, 3, 4, 4]])
    model.evaluate(ids, np.zeros(1), verbose=0)
    rows = model.predict(ids, verbose=0)
    np.testing.assert_array_equal(rows, model(ids))
    np.testing.assert_array_equal(rows, table.lookup(ids))
    assert len(table) == 2


def test_tied_weights_get_one_merged_update(twins, pushes):
    class Tied(keras.Model):
        def __init__(self, embedding):
            super().__init__()
            self.embedding = embedding

        def call(self, ids):
            layer = self.embedding
            matrix = layer.full() if isinstance(layer, Embedding) else layer.embeddings
            return tf.matmul(layer(ids[:, 0]), matrix, transpose_b=True)

    pair = twins(Tied, table={"rows": ROWS}).compile()
    pair.fit()
    assert len(pushes) == 6


def recurrent():
    start = keras.initializers.GlorotUniform(seed=5)
    return keras.layers.SimpleRNN(2, kernel_initializer=start, recurrent_initializer=start)


@pytest.mark.filterwarnings("ignore:Layer .simple_rnn")  # Keras says this of its own layer too.
@pytest.mark.parametrize("pool", [keras.layers.GlobalAveragePooling1D, recurrent])
def test_mask_zero_hides_padding_from_later_layers(twins, pool):
    def build(embedding):
        return keras.Sequential([ids_input(), embedding, pool(), head()])

    ids = IDS + 1
    ids[::2, 1:] = 0
    pair = twins(build, mask_zero=True).compile()
    pair.fit(ids)
    np.testing.assert_array_equal(pair.rows()[0], START[0])


def test_ragged_ids_give_ragged_rows_and_train(twins):
    class Sum(keras.Layer):
        def call(self, rows):
            assert isinstance(rows, tf.RaggedTensor)
            return tf.reduce_sum(rows, axis=1)

        def compute_output_spec(self, rows):
            assert rows.ragged
            return keras.KerasTensor((None, DIM))

    def build(embedding):
        ids = keras.Input((None,), dtype="int64", ragged=True)
        return keras.Model(ids, head()(Sum()(embedding(ids))))

    ragged = tf.RaggedTensor.from_tensor(IDS, lengths=np.arange(len(IDS)) % 4)
    twins(build).compile().fit(ragged)


def test_ragged_ids_get_a_ragged_mask(make_table):
    layer = Embedding(make_table(), mask_zero=True)
    ids = tf.ragged.constant([[1, 0], [], [2]])
    assert layer(ids)._keras_mask.to_list() == [[True, False], [], [True]]


def test_sparse_ids_train_as_in_keras(twins):
    def build(embedding):
        ids = ids_input(sparse=True)
        return keras.Model(ids, head()(keras.layers.Flatten()(embedding(ids))))

    twins(build).compile().fit(tf.sparse.from_dense(IDS * (IDS % 2)))


def test_absent_sparse_entries_are_the_padding_id_and_are_masked(make_table):
    table = make_table(padding_id=-1)
    table.assign([0, 5], [[7], [5]])
    ids = tf.SparseTensor([[1, 1], [0, 0]], [5, 5], (2, 2))
    rows = Embedding(table, mask_zero=True)(ids)
    assert rows.numpy()[..., 0].tolist() == [[5, 0], [0, 5]]
    assert rows._keras_mask.numpy().tolist() == [[True, False], [False, True]]


def test_a_frozen_layer_pushes_nothing_until_it_is_thawed(twins, pushes):
    pair = twins(trainable=False).compile()
    pair.fit()
    assert pushes == []
    for model in pair.both:
        model.trainable = True
    pair.compile().fit()


def test_a_frozen_layer_adds_nothing_to_its_tables_gradient(make_table):
    table = make_table()
    ids = keras.Input((1,), dtype="int64")
    model = keras.Model(ids, Embedding(table)(ids) + Embedding(table, trainable=False)(ids))
    model.compile("sgd", loss=lambda _, rows: keras.ops.sum(rows))
    fit_ids(model, [[3]])
    assert column(table, [3]) == [-1]


def test_from_pretrained_fills_the_table_and_freezes_the_layer(make_table):
    table = make_table(DIM)
    model = simple_model(Embedding.from_pretrained(tf.constant(START), table, mask_zero=False))
    model.compile("sgd", "mse")
    fit(model)
    np.testing.assert_array_equal(table.lookup(np.arange(ROWS)), START)
    assert Embedding.from_pretrained(START, table, trainable=True).trainable


@pytest.mark.parametrize("matrix", [START[:, :2], START[0]])
def test_from_pretrained_refuses_another_shape(make_table, matrix):
    table = make_table(DIM)
    with pytest.raises(rowbank.InvalidArgumentError, match=table.name):
        Embedding.from_pretrained(matrix, table)
    assert len(table) == 0


def test_the_keras_layers_ways_to_set_rows_are_refused_with_the_fix(make_table):
    table, matrix = make_table(rows=3), np.ones((3, 1))
    for options in ({"weights": [matrix]}, {"embeddings_initializer": "ones"}):
        with pytest.raises(rowbank.InvalidArgumentError, match="from_pretrained"):
            rowbank.keras.Embedding(table, **options)


def test_the_arguments_of_the_keras_layer_are_refused_clearly():
    with pytest.raises(rowbank.InvalidTypeError, match="create_table"):
        Embedding(1000)


@pytest.mark.parametrize("taken", [True, False])
@pytest.mark.parametrize("rows", [None, 2**20])
def test_a_lookup_in_a_branch_trains_only_if_the_branch_is_taken(make_table, rows, taken):
    table = make_table(rows=rows)
    layer, optimizer = Embedding(table), keras.optimizers.SGD()
    layer.build()

    @tf.function
    def train(ids, taken):
        with tf.GradientTape() as tape:
            loss = tf.cond(taken, lambda: tf.reduce_sum(layer(ids)), lambda: 0.0)
        optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)

    train(tf.constant([70]), tf.constant(taken))
    assert column(table, [70]) == [-1 if taken else 0]


@pytest.mark.parametrize("rows", [None, 8])
def test_a_gradient_out_of_a_graph_loop_is_refused_and_not_lost(make_table, rows):
    table = make_table(rows=rows)
    layer, optimizer = Embedding(table), keras.optimizers.SGD()
    layer.build()

    @tf.function
    def train(ids):
        with tf.GradientTape() as tape:
            loss = 0.0
            for index in tf.range(2):
                loss += tf.reduce_sum(layer(ids[index]))
        optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)

    with pytest.raises((TypeError, ValueError), match="AddN"):
        train(tf.constant([[1], [2]]))
    assert len(table) == 0


def test_a_bounded_tables_gradient_may_be_made_dense_and_no_other(make_table):
    def gradient_of(layer):
        with tf.GradientTape() as tape:
            rows = layer(tf.constant([1, 3, 3]))
        return tape.gradient(rows, layer.weights)[0]

    bounded = Embedding(make_table(rows=5))
    keras.optimizers.SGD().apply([tf.multiply(gradient_of(bounded), 0.5)], bounded.weights)
    assert_close(bounded.table.to_dense()[:, 0], [0, -0.5, 0, -1, 0])
    assert len(bounded.table) == 2

    unbounded = Embedding(make_table())
    with pytest.raises(ValueError, match="dense_shape"):
        tf.convert_to_tensor(gradient_of(unbounded))
    with pytest.raises(rowbank.InvalidArgumentError, match="IndexedSlices"):
        keras.optimizers.SGD().apply([tf.ones((5, 1))], unbounded.weights)
