"""EmbeddingBag, against TensorFlow's pooled lookup."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
from keras_tests.helpers import (
    DIM,
    IDS,
    RATE,
    ROWS,
    START,
    assert_close,
    eager_and_graph,
    fit,
    head,
    ids_input,
    needs_keras_3_16,
)
from rowbank.keras import EmbeddingBag

BAGS = tf.ragged.constant([[1, 3, 3], [], [0], [7, 1], []], tf.int64)
WEIGHTS = BAGS.with_values(tf.constant([0.5, 2.0, 1.5, 3.0, 0.25, 1.0]))
SLOPES = np.random.default_rng(4).normal(size=(5, DIM)).astype(np.float32)


@pytest.fixture
def make_bag(make_table):
    def make(mode, table=None, **options):
        table = make_table(DIM, **{"optimizer": rowbank.SGD(lr=RATE), **(table or {})})
        return EmbeddingBag.from_pretrained(START, table, mode=mode, trainable=True, **options)

    return make


@eager_and_graph
@pytest.mark.parametrize("layout", ["ragged", "sparse"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("mode", ["sum", "mean", "sqrtn"])
def test_values_and_gradients_match_tensorflow(make_bag, wrap, layout, weighted, mode):
    def differentiate(pool, variable):
        values = tf.identity(WEIGHTS.values)
        with tf.GradientTape() as tape:
            tape.watch(values)
            ids, weights = BAGS, BAGS.with_values(values)
            if layout == "sparse":
                ids = ids.to_sparse()
                weights = ids.with_values(values)
            pooled = pool(ids, weights if weighted else None)
            loss = tf.reduce_sum(pooled * SLOPES)
        return pooled, *tape.gradient(loss, [variable, values])

    matrix = tf.Variable(START)

    def reference(ids, weights):
        ids = ids.to_sparse() if layout == "ragged" else ids
        weights = None if weights is None else ids.with_values(weights.values)
        pooled = tf.nn.embedding_lookup_sparse(matrix, ids, weights, combiner=mode)
        return tf.pad(pooled, [[0, 1], [0, 0]])  # TensorFlow drops an empty last bag.

    layer = make_bag(mode, {"rows": ROWS})
    layer.build()
    found = wrap(lambda: differentiate(layer, layer.weights[0]))()
    expected = differentiate(reference, matrix)
    for ours, theirs in zip(found[: 2 + weighted], expected, strict=False):
        assert_close(tf.convert_to_tensor(ours), tf.convert_to_tensor(theirs))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_fit_learns_what_an_embedding_and_a_reduction_learn(twins, mode):
    def build(embedding):
        ids = ids_input()
        if isinstance(embedding, keras.layers.Embedding):
            pooled = getattr(keras.ops, mode)(embedding(ids), axis=1)
        else:
            pooled = EmbeddingBag(embedding.table, mode)(ids)
        return keras.Model(ids, head()(pooled))

    twins(build).compile().fit()


def test_weights_that_a_model_computes_are_trained(twins):
    def build(embedding):
        ids, features = ids_input(), keras.Input((3,))
        start = keras.initializers.GlorotUniform(seed=5)
        weights = keras.layers.Dense(3, kernel_initializer=start)(features)
        if isinstance(embedding, keras.layers.Embedding):
            pooled = keras.ops.sum(embedding(ids) * weights[..., None], axis=1)
        else:
            pooled = EmbeddingBag(embedding.table, "sum")(ids, weights=weights)
        return keras.Model([ids, features], head()(pooled))

    twins(build).compile().fit([IDS, np.cos(IDS).astype(np.float32)])


@pytest.mark.parametrize("layout", ["ragged", "sparse"])
def test_fit_takes_ragged_and_sparse_bags(make_bag, layout):
    def trained(ids, data, **options):
        layer = make_bag("mean", **options)
        model = keras.Model(ids, head()(layer(ids)))
        model.compile(keras.optimizers.SGD(RATE), "mse")
        fit(model, data)
        return layer.table.lookup(np.arange(ROWS))

    bags = tf.RaggedTensor.from_tensor(IDS + 1, lengths=np.arange(len(IDS)) % 4)
    ids = keras.Input((None,), dtype="int64", **{layout: True})
    found = trained(ids, bags if layout == "ragged" else bags.to_sparse())
    assert_close(found, trained(ids_input(), bags.to_tensor(), mask_zero=True))
    assert np.abs(found - START).max() > 0.01


@pytest.mark.parametrize("first", [list, lambda: [ids_input()]], ids=["no_input", "dense_input"])
@needs_keras_3_16  # In 3.12, predict() fails on a SparseTensor whose last row is empty.
def test_sparse_bags_gain_no_zeros_from_an_input_that_is_not_sparse(make_bag, first):
    model = keras.Sequential([*first(), make_bag("sum")])
    pooled = model.predict(tf.sparse.from_dense([[1, 0, 2], [0, 0, 0]]), verbose=0)
    assert_close(pooled, [START[1] + START[2], np.zeros(DIM)])


@pytest.mark.parametrize("mode", ["sum", "mean", "sqrtn", "max"])
def test_the_padding_id_and_empty_bags_are_as_in_lookup_pooled(make_bag, mode):
    layer = make_bag(mode, {"padding_id": 3})
    ids, offsets = [1, 3, 3, 2, 2], [0, 2, 2, 3, 5]
    pooled = layer(tf.RaggedTensor.from_row_starts(ids, offsets))
    assert_close(pooled, layer.table.lookup_pooled(ids, offsets, mode=mode))
    np.testing.assert_array_equal(pooled.numpy()[[1, 2, 4]], 0)


@pytest.mark.parametrize("mode", ["mean", "sqrtn"])
def test_weights_of_zero_give_zeros_and_finite_gradients(make_bag, mode):
    layer, weights = make_bag(mode), tf.Variable([[0.0, 0.0]])
    with tf.GradientTape() as tape:
        pooled = layer(tf.constant([[1, 2]]), weights)
    np.testing.assert_array_equal(pooled, 0)
    np.testing.assert_array_equal(tape.gradient(pooled, weights), 0)


def test_only_the_last_axis_is_pooled(make_bag):
    layer = make_bag("sum")
    ids = IDS.reshape(4, 6, 3) + 1
    expected = START[ids].sum(axis=2)
    assert_close(layer(ids), expected)
    assert_close(layer(tf.sparse.from_dense(ids)), expected)
    for ragged_rank in (1, 2):
        ragged = tf.RaggedTensor.from_tensor(ids, ragged_rank=ragged_rank)
        assert_close(layer(ragged, tf.cast(ragged * 0 + 2, tf.float32)).to_tensor(), 2 * expected)


@pytest.mark.parametrize("shape", [(0, 3), (2, 0)])
def test_no_bags_and_bags_of_no_ids_give_zeros(make_bag, shape):
    pooled = make_bag("mean")(np.zeros(shape, np.int64))
    np.testing.assert_array_equal(pooled, np.zeros((shape[0], DIM), np.float32), strict=True)


@eager_and_graph
@pytest.mark.parametrize(
    ("ids", "weights"),
    [
        (tf.constant([[1, 2]]), tf.ones((2, 1))),
        (BAGS, tf.RaggedTensor.from_row_lengths(WEIGHTS.values, [2, 1, 1, 2, 0])),
        (BAGS, WEIGHTS.to_tensor()),
        (tf.sparse.from_dense([[1, 0]]), tf.sparse.from_dense([[0.0, 1.0]])),
    ],
)
def test_weights_laid_out_unlike_the_ids_are_refused(make_bag, wrap, ids, weights):
    layer = make_bag("sum")
    # TensorFlow keeps the message, in a class that depends on when the error arises.
    with pytest.raises(Exception, match=f"{layer.table.name}.*weights must"):
        wrap(layer)(ids, weights)


def test_bad_modes_and_flat_ids_are_refused(make_bag):
    with pytest.raises(rowbank.InvalidArgumentError, match="sqrtn"):
        make_bag("average")
    with pytest.raises(rowbank.InvalidArgumentError, match="takes no weights"):
        make_bag("max")(BAGS, WEIGHTS)
    with pytest.raises(rowbank.InvalidArgumentError, match="from_row_starts"):
        make_bag("sum")(tf.constant([1, 2]))
