"""DataLoader workers, and a server that dies."""

import threading
import traceback

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import rowbank
import rowbank.torch as rb
from support import unit_table
from torch_tests.helpers import ROWS, column, reference_for

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:os.fork")


class Looking(Dataset):
    def __init__(self, layer):
        self.layer = layer

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        if row == ROWS - 1:
            self.layer.weight.data[row] = 7
        return self.layer(torch.tensor(row)).detach()


def test_an_epoch_with_four_forked_workers_runs_to_its_end(twins):
    twins.ours.embedding.prefetch([0])
    twins.ours.embedding([1])
    for ids in DataLoader(
        range(ROWS), 4, num_workers=4, multiprocessing_context="fork", timeout=60
    ):
        for side in twins:
            side.train(ids)
    twins.assert_same()


def test_a_lookup_in_a_forked_worker_fails_and_says_what_to_do(random_table):
    layer = rb.Embedding(random_table())
    loader = DataLoader(
        Looking(layer), 8, num_workers=4, multiprocessing_context="fork", timeout=60
    )
    advice = 'multiprocessing_context="spawn"'
    with pytest.raises(rowbank.FailedPreconditionError, match=advice) as raised:
        list(loader)
    # This stops the workers. Left to the garbage collector, the loader waits five seconds for each.
    traceback.clear_frames(raised.tb)
    assert layer([1]).shape == (1, layer.embedding_dim)


def test_a_lookup_in_a_spawned_worker_works(random_table):
    table = random_table()
    dataset = Looking(rb.Embedding(table))
    loader = DataLoader(dataset, 8, num_workers=1, multiprocessing_context="spawn", timeout=120)
    rows = torch.cat(list(loader))
    assert torch.equal(rows[:-1], reference_for(table).weight[:-1])
    assert table.lookup([ROWS - 1]).tolist() == [[7] * table.dim]  # The worker shares the rows.


def test_training_goes_on_through_a_crash_of_the_server(own_server):
    def restart():
        own_server.kill()
        own_server.start()

    with rowbank.connect(own_server.address) as bank:
        layer = rb.Embedding(unit_table(bank))
        optimizer = rb.Optimizer(layer)
        crash = threading.Thread(target=restart)
        for step in range(100):
            layer(torch.arange(8)).sum().backward()
            if step == 30:
                crash.start()
            optimizer.step()
            optimizer.zero_grad()
        crash.join()
        assert column(layer.table, range(8)) == [-100] * 8


def test_a_step_that_timed_out_applies_once_however_often_it_is_repeated(own_server):
    with rowbank.connect(own_server.address) as patient:
        table = unit_table(patient)
        with rowbank.connect(own_server.address, timeout=2) as bank:
            layer = rb.Embedding(bank.table(table.name))
            optimizer = rb.Optimizer(layer)
            optimizer.step()  # The first asks the servers about the table before it pushes.
            layer(torch.arange(8)).sum().backward()
            own_server.freeze()
            for _ in range(2):
                with pytest.raises(TimeoutError, match=own_server.address):
                    optimizer.step()
            own_server.kill()
            own_server.start()
            patient.tables()
            optimizer.step()
            optimizer.step()
            assert column(table, range(8)) == [-1] * 8
