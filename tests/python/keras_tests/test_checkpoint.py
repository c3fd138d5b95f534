"""rowbank.keras.save and load."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import rowbank
import rowbank.keras

IDS = np.arange(24).reshape(12, 2) * 7 % 10
LABELS = np.sin(np.arange(12.0))


def model_on(bank, width=1):
    table = bank.create_table("users", 4, rows=10, optimizer=rowbank.Adam(lr=0.1))
    model = keras.Sequential(
        [
            keras.Input((2,), dtype="int64"),
            rowbank.keras.EmbeddingBag(table),
            keras.layers.Dropout(0.3),
            keras.layers.Dense(width),
        ]
    )
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
    return model


def fit(model):
    model.fit(IDS, LABELS, batch_size=4, shuffle=False, verbose=0)
    return model.layers[0].table.to_dense().tolist(), model.layers[2].kernel.numpy().tolist()


def test_fit_resumes_bit_for_bit_in_the_same_model_and_on_another_cluster(tmp_path):
    with (
        rowbank.local(tmp_path / "two", memory="128MiB", shards=2) as bank,
        rowbank.local(tmp_path / "three", memory="128MiB", shards=3) as other,
    ):
        model = model_on(bank)
        fit(model)
        rowbank.set_max_tensor_bytes(0)
        try:
            rowbank.keras.save(tmp_path / "here", model)
        finally:
            rowbank.set_max_tensor_bytes(None)
        rowbank.keras.save(tmp_path / "anywhere", model, extra={"epoch": 1})
        expected = fit(model)

        rowbank.keras.load(tmp_path / "here", model)
        assert fit(model) == expected
        fresh = model_on(other)
        with pytest.raises(rowbank.NotFoundError, match="table 'users' are missing"):
            rowbank.keras.load(tmp_path / "here", fresh)
        with pytest.raises(ValueError, match=r"has shape \(4, 2\), but the save's has \(4, 1\)"):
            rowbank.keras.load(tmp_path / "anywhere", model_on(other, width=2))
        assert len(other.table("users")) == 0
        assert rowbank.keras.load(tmp_path / "anywhere", fresh) == {"epoch": 1}
        assert fit(fresh) == expected


def test_the_optimizer_of_a_custom_loop_is_built_on_the_variables_that_it_had(tmp_path):
    def start(bank):
        table = bank.create_table("users", 4, optimizer=rowbank.Adam(lr=0.1))
        layers = [rowbank.keras.Embedding(table), *(keras.layers.Dense(2, dtype=t) for t in types)]
        model = keras.Sequential([keras.Input((2,), dtype="int64"), *layers])
        return model, keras.optimizers.Adam(0.05)

    def step(model, optimizer):
        variables = model.trainable_variables[:3]
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.cast(model(IDS), tf.float32) ** 2)
        optimizer.apply(tape.gradient(loss, variables), variables)
        return tf.cast(model(IDS), tf.float32).numpy().tolist()

    types = ("float32", "bfloat16")
    with rowbank.local(tmp_path / "data", memory="128MiB", shards=2) as bank:
        first = start(bank)
        step(*first)
        rowbank.keras.save(tmp_path / "save", *first)
        expected = step(*first)
        second = start(bank)
        rowbank.keras.load(tmp_path / "save", *second)
        assert step(*second) == expected


def test_sparse_layers_resume_bit_for_bit_with_the_pattern_that_was_saved(tmp_path):
    def start(bank, density):
        pattern = np.random.default_rng(0).random((6, 5)) < density
        variables = [
            bank.create_sparse(
                name, pattern, init=rowbank.Normal(std=1), optimizer=rowbank.Adam(0.1)
            )
            for name in ("rows", "linear")
        ]
        model = keras.Sequential(
            [
                keras.Input((2,), dtype="int64"),
                rowbank.keras.EmbeddingBag(variables[0]),
                rowbank.keras.SparseLinear(variables[1], use_bias=True, activation="tanh"),
                keras.layers.Dense(1),
            ]
        )
        model.compile(keras.optimizers.Adam(0.05), "mse")
        return model, variables

    def train(model, variables):
        model.fit(IDS % 6, LABELS, batch_size=4, shuffle=False, verbose=0)
        return [one.to_dense().tolist() for one in variables], model.layers[1].bias.numpy().tolist()

    with (
        rowbank.local(tmp_path / "two", memory="128MiB", shards=2) as bank,
        rowbank.local(tmp_path / "three", memory="128MiB", shards=3) as other,
    ):
        first, fresh = start(bank, 0.6), start(other, 0.3)
        train(*first)
        rowbank.keras.save(tmp_path / "save", first[0], backup=True)
        expected = train(*first)
        train(*fresh)  # Its graph is then traced with another pattern.
        for model, variables in (first, fresh):
            rowbank.keras.load(tmp_path / "save", model)
            assert train(model, variables) == expected
