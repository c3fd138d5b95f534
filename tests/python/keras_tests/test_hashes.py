"""The initial values and the ids of keys that a graph computes are the servers', bit for bit."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import rowbank
from rowbank.keras._initial_values import initial_values
from rowbank.keras._key_ids import key_ids

DIM = 19
LONGEST = 16_384
SHAPES = [(), (1,), (0,), (2, 0, 3), (4, 3), (2, 1, 2, 1, 2, 1, 2)]


def forms_of(function, dtype, folder):
    """The function itself, a graph for any shape, and that graph from a SavedModel."""
    module = tf.Module()
    module.call = tf.function(function, [tf.TensorSpec(None, dtype)])
    tf.saved_model.save(module, str(folder))
    loaded = tf.saved_model.load(str(folder))
    return {"eager": function, "graph": module.call, "saved": lambda x: loaded.call(x)}


def random_keys(lengths):
    rng = np.random.default_rng(0)
    return np.array([rng.bytes(length) for length in rng.permutation(lengths)], object)


@pytest.fixture(scope="module")
def key_forms(tmp_path_factory):
    return forms_of(key_ids, tf.string, tmp_path_factory.mktemp("key_ids"))


@pytest.fixture(params=["eager", "graph", "saved"])
def ids_of(request, key_forms):
    return lambda keys: key_forms[request.param](tf.constant(keys, tf.string)).numpy()


@pytest.mark.parametrize(
    ("init", "seed"),
    [
        (rowbank.Zeros(), 1),
        (rowbank.Constant(-0.1), 1),
        (rowbank.Uniform(-0.3, 0.7), 2**64 - 1),
        (rowbank.Uniform(-1, 0), 0),
        (rowbank.Uniform(0.7, 0.7000003), 2**63),
        (rowbank.Normal(0.5, 0.3), None),
        (rowbank.TruncatedNormal(-0.1, 1.7), 2**63 + 5),
    ],
    ids=str,
)
def test_initial_values_are_the_tables(make_table, tmp_path, init, seed):
    table = make_table(DIM, init=init, seed=seed)
    ids = np.random.default_rng(0).integers(-(2**63), 2**63, 5000)
    ids[:5] = [0, 1, -1, 2**63 - 1, -(2**63)]
    expected = table.lookup(ids).view(np.uint32)
    forms = forms_of(lambda ids: initial_values(ids, DIM, init, table.seed), tf.int64, tmp_path)
    for name, form in forms.items():
        for shape in [ids.shape, *SHAPES]:
            count = np.prod(shape, dtype=int)
            values = form(tf.constant(ids[:count].reshape(shape))).numpy()
            assert values.dtype == np.float32
            wanted = expected[:count].reshape(*shape, DIM)
            assert_array_equal(values.view(np.uint32), wanted, name, strict=True)


@pytest.mark.parametrize("init", [rowbank.Zeros(), rowbank.Normal(0.5, 0.3)], ids=str)
def test_a_graph_keeps_the_known_shape_of_the_keys(make_table, init):
    table = make_table(DIM, init=init, keys="string")
    spec = tf.TensorSpec([None, 2], tf.string)
    rows = tf.function(lambda keys: initial_values(key_ids(keys), DIM, init, table.seed), [spec])
    assert rows.get_concrete_function().output_shapes.as_list() == [None, 2, DIM]
    keys = [["king", ""], ["café", "queen" * 300]]
    assert_array_equal(rows(keys), table.lookup(keys))


def test_key_ids_of_every_length(key_forms):
    for first in range(8):
        keys = random_keys(range(first, LONGEST + 1, 8))
        tensor, expected = tf.constant(keys), rowbank.key_id(keys)
        for name, form in key_forms.items():
            assert_array_equal(form(tensor).numpy(), expected, name, strict=True)


def test_key_ids_of_nuls_and_invalid_utf8(ids_of):
    keys = [part * count for part in (b"\0", b"\xff", b"a\0") for count in range(1100)]
    assert_array_equal(ids_of(keys), rowbank.key_id(keys))


def test_key_ids_of_one_key_at_a_time(ids_of):
    for key in random_keys([0, 1, 3, 4, 8, 9, 16, 17, 128, 129, 240, 241, 1024, 1025, LONGEST]):
        assert ids_of(key) == rowbank.key_id(key)


def test_key_ids_keep_the_shape(ids_of):
    keys = random_keys(range(0, 320, 20))
    for shape in SHAPES:
        count = np.prod(shape, dtype=int)
        expected = rowbank.key_id(keys)[:count].reshape(shape)
        assert_array_equal(ids_of(keys[:count].reshape(shape)), expected, strict=True)


def test_a_key_that_no_table_takes_is_refused(ids_of, make_table):
    keys = ["king", "é" * (LONGEST // 2) + "x"]
    with pytest.raises(rowbank.InvalidArgumentError, match=f"the limit is {LONGEST}"):
        make_table(keys="string").lookup(keys)
    errors = (rowbank.InvalidArgumentError, tf.errors.InvalidArgumentError)
    with pytest.raises(errors, match=f"a key is longer than the limit of {LONGEST} bytes"):
        ids_of(keys)
