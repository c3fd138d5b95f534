import keras
import pytest

import rowbank
from keras_tests.helpers import Twins


@pytest.fixture
def twins(make_table):
    """Makes one model twice, over keras.layers.Embedding and over a table."""
    return lambda *args, **options: Twins(make_table, *args, **options)


@pytest.fixture
def pushes(monkeypatch):
    """The tables of each push that the test makes."""
    made = []
    push = rowbank.Bank.push

    def record(bank, gradients, **options):
        push(bank, gradients, **options)
        made.append(list(dict(gradients)))

    monkeypatch.setattr(rowbank.Bank, "push", record)
    return made


@pytest.fixture
def mixed_float16():
    keras.mixed_precision.set_global_policy("mixed_float16")
    yield
    keras.mixed_precision.set_global_policy("float32")
