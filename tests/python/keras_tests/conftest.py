import keras
import pytest

import rowbank
import rowbank.keras
from keras_tests.helpers import (
    ADAM_RULE,
    DIM,
    ROWS,
    START,
    Twins,
    by_fit,
    by_tape,
    simple_model,
    stock_model,
)


@pytest.fixture
def twins(make_table):
    """Makes one model twice, over keras.layers.Embedding and over a table."""
    return lambda *args, **options: Twins(make_table, *args, **options)


@pytest.fixture
def pushes(monkeypatch):
    """The tables of each push that the test makes."""
    made = []
    push = rowbank.Bank.step

    def record(bank, gradients, **options):
        push(bank, gradients, **options)
        made.append(list(dict(gradients)))

    monkeypatch.setattr(rowbank.Bank, "step", record)
    return made


@pytest.fixture
def mixed_float16():
    keras.mixed_precision.set_global_policy("mixed_float16")
    yield
    keras.mixed_precision.set_global_policy("float32")


@pytest.fixture(params=[by_fit, by_tape])
def train(request):
    """Trains a compiled model, through fit() or through a GradientTape loop."""
    return request.param


@pytest.fixture
def convert(bank, new_name):
    """Converts a model, with a prefix that no other test has and that this one may use again."""
    prefix = new_name("model") + "."
    return lambda model, on=bank, **options: rowbank.keras.convert(
        model, on, **{"prefix": prefix, **options}
    )


@pytest.fixture(params=["converted", "bounded", "open"])
def kind(request):
    return request.param


@pytest.fixture
def make_model(bank, new_name, convert, kind):
    """Builds the twin of `stock_model()`, anew at each call and always over the same name."""
    name = new_name()

    def make(rule=ADAM_RULE, **options):
        if kind == "converted":
            return convert(stock_model(), **options)
        rows = ROWS if kind == "bounded" else None
        table = bank.create_table(name, DIM, rows=rows, optimizer=rule, **options)
        return simple_model(rowbank.keras.Embedding.from_pretrained(START, table, trainable=True))

    return make


@pytest.fixture
def lookups(monkeypatch):
    """The number of requests in each round trip for lookups that the test makes."""
    made = []
    lookup = rowbank.Bank.lookup

    def record(bank, requests):
        made.append(len(requests))
        return lookup(bank, requests)

    monkeypatch.setattr(rowbank.Bank, "lookup", record)
    return made
