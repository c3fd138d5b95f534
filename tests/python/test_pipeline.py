"""Steps and pipelines from NumPy, and the loaders that cannot be read ahead."""

import gc
import itertools
import logging
import random

import numpy as np
import pytest

import rowbank
from support import unit_table


def zipf_batches(count, size=300):
    generator = np.random.default_rng(0)
    return [generator.zipf(1.2, size) % 2000 for _ in range(count)]


@pytest.mark.parametrize("keys", ["integer", "string"])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_pipeline_gives_the_bits_of_the_plain_loop(bank, new_name, keys, pooled):
    def names(batch):
        return batch if keys == "integer" else [f"key {one}" for one in batch]

    def request(batch):
        return rowbank.Bags(names(batch), np.arange(0, 300, 3)) if pooled else names(batch)

    def train(pipelined):
        table = bank.create_table(new_name(), 8, optimizer=rowbank.Adam(), seed=1, keys=keys)
        batches = zipf_batches(25)
        if pipelined:
            batches = rowbank.pipeline(batches, lambda batch: {table: request(batch)})
        for batch in batches:
            rows = table.lookup(request(batch))
            (bank.step if pipelined else bank.push)({table: (request(batch), np.sin(100 * rows))})
        return table.lookup(names(np.arange(2000)))

    np.testing.assert_array_equal(train(True), train(False))


def test_a_pipeline_reads_one_batch_ahead_and_can_be_used_again(make_table):
    table, announced = make_table(), []

    def lookups(batch):
        announced.append(batch)
        return {table: [batch]}

    batches = rowbank.pipeline(range(5), lookups)
    assert len(batches) == 5
    for _ in range(2):
        announced.clear()
        seen = [(batch, announced[-1:]) for batch in batches]
        assert seen == [(0, []), (1, [2]), (2, [3]), (3, [4]), (4, [4])]
    assert list(rowbank.pipeline([], lookups)) == []
    assert list(rowbank.pipeline([7], lookups)) == [7]


def test_after_a_break_an_iterator_goes_on_with_the_batch_that_was_read_early(make_table):
    table = make_table()
    batches = rowbank.pipeline(iter(range(9)), lambda batch: {table: [batch]})
    assert [*itertools.islice(batches, 4), *batches] == list(range(9))


def test_an_error_of_the_loader_or_of_an_id_comes_when_it_would_have(make_table):
    table, seen = make_table(rows=4), []

    def failing():
        yield from range(4)
        raise OSError("no more")

    def train(batches):
        for batch in rowbank.pipeline(batches, lambda batch: {table: [batch]}):
            table.lookup([batch])
            seen.append(batch)

    with pytest.raises(OSError, match="no more"):
        train(failing())
    with pytest.raises(IndexError, match="id 4"):
        train(range(9))
    assert seen == [0, 1, 2, 3] * 2


def test_a_loader_that_reuses_its_buffer_is_not_read_ahead(make_table, caplog):
    table = make_table()

    def loader():
        batch = {"ids": np.zeros(1, np.int64)}
        for number in range(6):
            batch["ids"][0] = number
            yield batch

    with caplog.at_level(logging.WARNING, "rowbank"):
        batches = rowbank.pipeline(loader(), lambda batch: {table: batch["ids"]})
        assert [batch["ids"].item() for batch in batches] == list(range(6))
    assert "writes each batch over the one before" in caplog.text


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
@pytest.mark.parametrize("loop_draws", [False, True])
def test_random_numbers_come_in_the_plain_loops_order(make_table, caplog, draw, loop_draws):
    table = make_table()

    def run(wrap):
        random.seed(1)
        np.random.seed(1)
        return [(batch, loop_draws and draw()) for batch in wrap(draw() for _ in range(6))]

    with caplog.at_level(logging.WARNING, "rowbank"):
        assert run(lambda loader: rowbank.pipeline(loader, lambda _: {table: [1]})) == run(iter)
    assert "draws from the global generator" in caplog.text


def test_a_first_draw_in_an_early_read_is_an_error_if_it_takes_the_loops_numbers(make_table):
    table = make_table()

    def run(wrap, draw):
        random.seed(1)
        loader = (number == 4 and random.random() for number in range(9))
        return [(batch, draw()) for batch in wrap(loader)]

    def pipelined(loader):
        return rowbank.pipeline(loader, lambda _: {table: [1]})

    assert run(pipelined, int) == run(iter, int)
    with pytest.raises(rowbank.FailedPreconditionError, match=r"read early.*generator of Python"):
        run(pipelined, random.random)


@pytest.mark.parametrize("generator", [random, np.random])
@pytest.mark.parametrize("batches", [4, 9])
def test_a_draw_in_an_early_read_counts_only_if_its_batch_is_taken(make_table, generator, batches):
    table = make_table()

    def run(wrap):
        generator.seed(1)
        loader = wrap(number == 4 and generator.random() for number in range(9))
        return [*itertools.islice(loader, batches), generator.random()]

    assert run(lambda loader: rowbank.pipeline(loader, lambda _: {table: [1]})) == run(iter)


def test_a_loop_that_goes_on_after_the_error_misses_no_batch(make_table):
    table = make_table()
    loader = ((number, number == 4 and random.random()) for number in range(9))
    batches = rowbank.pipeline(loader, lambda _: {table: [1]})
    taken = list(itertools.islice(batches, 4))
    random.random()
    with pytest.raises(rowbank.FailedPreconditionError, match="read early"):
        taken.extend(batches)
    taken.extend(batches)
    assert [number for number, _ in taken] == list(range(9))


def test_a_break_leaves_a_loader_that_draws_where_the_plain_loop_would(make_table):
    table = make_table()

    def run(wrap):
        random.seed(1)
        loader = wrap(random.random() for _ in range(9))
        return [*itertools.islice(loader, 4), random.random(), *loader]

    assert run(lambda loader: rowbank.pipeline(loader, lambda _: {table: [1]})) == run(iter)


class Counting:
    """A loader that a checkpoint can ask how far it has come."""

    def __init__(self):
        self.given = 0

    def __iter__(self):
        while self.given < 6:
            self.given += 1
            yield self.given

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.given = state["given"]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda loader: loader,
        enumerate,
        lambda loader: (batch for batch in loader),
        lambda loader: itertools.chain([0, 0, 0], map(abs, loader)),
    ],
)
def test_a_loader_with_a_position_is_where_the_plain_loop_would_have_it(make_table, caplog, wrap):
    table = make_table()

    def positions(pipeline):
        loader = Counting()
        return [loader.state_dict() for _ in pipeline(wrap(loader))]

    with caplog.at_level(logging.WARNING, "rowbank"):
        pipelined = positions(lambda batches: rowbank.pipeline(batches, lambda _: {table: [1]}))
    assert pipelined == positions(iter)
    assert "would find the Counting one batch further" in caplog.text


def test_a_pipeline_saves_and_loads_its_loaders_position(make_table):
    table = make_table()
    batches = rowbank.pipeline(Counting(), lambda _: {table: [1]})
    batches.load_state_dict({"given": 4})
    assert [(batch, batches.state_dict()["given"]) for batch in batches] == [(5, 5), (6, 6)]
    assert not hasattr(rowbank.pipeline([], dict), "state_dict")


def take_a_step_with_a_tail(bank, table):
    bank.look_ahead({table: [0]})
    table.describe()  # Leaves time for the batch to be planned.
    bank.step({table: (np.arange(1000), np.ones((1000, 1)))})


def test_a_local_bank_that_is_freed_finishes_its_step_before_its_server_stops(tmp_path, capfd):
    bank = rowbank.local(tmp_path, timeout=5)
    take_a_step_with_a_tail(bank, unit_table(bank, "t"))
    del bank
    gc.collect()
    with rowbank.local(tmp_path) as bank:
        assert (bank.table("t").lookup(np.arange(1000)) == -1).all()
    assert "unfinished" not in capfd.readouterr().err


def test_bad_arguments_are_named(bank, make_table):
    with pytest.raises(TypeError, match="iterable"):
        rowbank.pipeline(3, dict)
    with pytest.raises(TypeError, match="function"):
        rowbank.pipeline([], {})
    with pytest.raises(IndexError, match="id 9"):
        bank.look_ahead({make_table(rows=3): [9]})


def test_a_row_that_a_tail_rejects_is_reported_once(bank, make_table):
    table = make_table()
    table.assign([5], [[-3e38]])
    bank.look_ahead({table: [1]})
    table.describe()  # Leaves time for the batch to be planned.

    def step_and_flush():
        bank.step({table: ([1, 5], [[1], [3e38]])})
        bank.flush()

    with pytest.warns(rowbank.NotFiniteWarning) as caught:
        step_and_flush()
    assert len(caught) == 1
    assert table.lookup([1]).item() == -1
