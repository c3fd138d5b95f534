"""A layer's weight as a variable, against that of keras.layers.Embedding."""

import io

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import (
    DIM,
    EVERY_ID,
    ROWS,
    START,
    assert_close,
    by_tape,
    column,
    compiled,
    eager_and_graph,
    numbers_of,
    simple_model,
    step,
    stock_model,
)
from rowbank.keras import Embedding

READS = {
    "numpy": lambda weight: weight.numpy(),
    "array": np.asarray,
    "shape": lambda weight: tuple(weight.shape),
    "norm": tf.norm,
    "arithmetic": lambda weight: 2 * weight - abs(weight) / (-weight + 9) ** 2,
    "value": lambda weight: keras.ops.sum(weight.value),
    "row": lambda weight: weight[3],
    "slice": lambda weight: weight[-3:, 1],
    "take": lambda weight: keras.ops.take(weight, [1, -1], axis=0),
    "columns": lambda weight: tf.gather(weight, [1], axis=1),
    "product": lambda weight: keras.ops.matmul(START, keras.ops.transpose(weight)),
}


@pytest.fixture
def pair(make_table):
    layer = Embedding.from_pretrained(START, make_table(DIM, rows=ROWS), trainable=True)
    return simple_model(layer), stock_model()


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_reading_gives_what_keras_gives(pair, read):
    ours, stock = (read(model.layers[0].embeddings) for model in pair)
    assert_close(ours, stock)
    assert pair[0].count_params() == pair[1].count_params()


@eager_and_graph
def test_a_penalty_on_all_weights_counts_the_table(pair, wrap):
    def train(model, optimizer):
        with tf.GradientTape() as tape:
            penalty = tf.add_n([tf.nn.l2_loss(one) for one in model.trainable_variables])
            loss = tf.reduce_sum(model(EVERY_ID[:1]) ** 2) + 0.1 * penalty
        variables = model.trainable_variables
        optimizer.apply(tape.gradient(loss, variables), variables)
        return penalty

    ours = wrap(train)(pair[0], keras.optimizers.SGD(1.0))
    assert_close(ours, train(pair[1], keras.optimizers.SGD(1.0)))
    assert_close(*map(numbers_of, pair))


@eager_and_graph
def test_a_moving_average_by_hand_takes_no_snapshots(bank, pair, wrap):
    def run(model):
        average = keras.models.clone_model(model)
        average.set_weights(model.get_weights())

        @wrap
        def update():
            for target, source in zip(average.weights, model.weights, strict=True):
                target.assign(0.75 * target + 0.25 * source)
                source.assign_sub(0.1 * source)

        compiled(model, keras.optimizers.SGD(1.0))
        for _ in range(2):
            by_tape(model, x=EVERY_ID[:4])
            update()
        return numbers_of(average), numbers_of(model)

    before = set(bank.snapshots())
    assert_close(*map(run, pair))
    assert set(bank.snapshots()) == before


def test_averaging_the_weights_of_bounded_tables_works(pair):
    def run(model):
        first = model.get_weights()
        second = by_tape(compiled(model, keras.optimizers.SGD(1.0)), x=EVERY_ID[:4]).get_weights()
        model.set_weights([(a + b) / 2 for a, b in zip(first, second, strict=True)])
        return numbers_of(model)

    assert_close(*map(run, pair))


def test_a_stateless_call_uses_the_values_that_it_is_given(pair):
    def run(model):
        doubled = [2 * one.numpy() for one in model.trainable_variables]
        calls = doubled, model.trainable_variables
        return [model.stateless_call(values, [], EVERY_ID)[0] for values in calls]

    assert_close(*map(run, pair))


def test_gather_fetches_only_its_rows_and_the_rest_stops_at_the_limit(make_table, limit):
    limit(0)
    for rows, message in (ROWS, "set_max_tensor_bytes"), (None, "created with rows="):
        weight = Embedding.from_pretrained(START, make_table(DIM, rows=rows)).embeddings
        np.testing.assert_array_equal(tf.gather(weight, [[1, 2]]), START[None, 1:3])
        with pytest.raises(rowbank.Error, match=message):
            tf.norm(weight)
    with pytest.raises(rowbank.InvalidArgumentError, match="rows="):
        Embedding(make_table()).full()


def test_an_optimizer_allocates_nothing_for_a_huge_table(make_table):
    for kind in keras.optimizers.Adam, keras.optimizers.Adafactor:
        layer, optimizer = Embedding(make_table(rows=2**40)), kind(1.0)
        optimizer.build(var_list=[layer.embeddings])
        step(layer, optimizer, [2**39])
        assert column(layer.table, [2**39]) == [-1]
        assert sum(one.numpy().size for one in optimizer.variables) < 10


@pytest.mark.parametrize("keys", ["integer", "string"])
def test_the_weight_of_an_open_table_survives_numpy_files_but_no_arithmetic(make_table, keys):
    names = np.array([2**40, 7]) if keys == "integer" else tf.constant(["king", "café"])
    layer = Embedding(make_table(keys=keys, init=rowbank.Normal()))
    layer.table.assign(names[:1], [[5.0]])
    before, file = layer(names), io.BytesIO()
    np.savez(file, *layer.get_weights())
    layer.table.assign(names, [[1.0], [2.0]])
    (saved,) = np.load(io.BytesIO(file.getvalue())).values()
    with np.errstate(all="ignore"), pytest.raises(rowbank.DataLossError, match="computed with"):
        layer.set_weights([saved * 0.5])
    with pytest.raises(rowbank.InvalidArgumentError, match="holds no rows"):
        layer.set_weights([np.zeros((0, 1))])
    layer.set_weights([saved])
    np.testing.assert_array_equal(layer(names), before)


def test_a_pretrained_padding_row_keeps_its_values_and_never_trains(make_table):
    table = make_table(DIM, rows=ROWS, padding_id=2)
    layer = Embedding.from_pretrained(START, table, trainable=True)
    step(layer, keras.optimizers.SGD(1.0), [2, 3])
    assert_close(layer(np.array([2, 3])), START[2:4] - [[0], [1]])
    np.testing.assert_array_equal(layer.get_weights()[0][2], START[2])


def test_what_the_weight_cannot_do_names_the_table_and_the_remedy(pair):
    layer = pair[0].layers[0]
    with pytest.raises(rowbank.InvalidArgumentError, match=f"{layer.table.name}.*max_norm"):
        layer.embeddings.constraint = keras.constraints.NonNeg()
    with pytest.raises(AttributeError, match=f"{layer.table.name}.*of layer.table"):
        layer.embeddings.value.scatter_update(tf.IndexedSlices(START[:1], [0]))


class Shifted(Embedding):
    def build(self, input_shape=None):
        self.shift = self.add_weight((DIM,), "zeros")
        super().build(input_shape)

    def call(self, ids):
        return super().call(ids) + self.shift


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
@pytest.mark.parametrize("converted", [False, True])
def test_a_file_has_the_other_weights_of_a_subclass(make_table, convert, tmp_path, name, converted):
    if not converted:
        model = simple_model(Shifted(make_table(DIM)))
    elif hasattr(keras.layers, "ReversibleEmbedding"):
        layer = keras.layers.ReversibleEmbedding(ROWS, DIM, tie_weights=False)
        ids = keras.Input((3,), dtype="int64")
        model = convert(keras.Model(ids, layer(layer(ids), reverse=True)[:, 0, :1]))
    else:
        pytest.skip("Keras 3.12")
    saved = by_tape(compiled(model))(EVERY_ID)
    model.save(tmp_path / "model.keras")
    model.save_weights(tmp_path / "model.weights.h5")
    later = by_tape(model)(EVERY_ID)
    if name == "model.keras":
        model = keras.saving.load_model(tmp_path / name, custom_objects={"Shifted": Shifted})
    else:
        model.load_weights(tmp_path / name)
    np.testing.assert_array_equal(model(EVERY_ID), saved)
    np.testing.assert_array_equal(by_tape(model)(EVERY_ID), later)
