"""DataLoader workers, DistributedDataParallel, and a server that dies."""

import pickle
import threading

import pytest
import torch
from torch import distributed, multiprocessing, nn
from torch.utils.data import DataLoader, Dataset

import rowbank
import rowbank.torch as rb
from support import unit_table
from torch_tests.helpers import ROWS, assert_close, column, reference_for

pytestmark = [
    pytest.mark.usefixtures("_live_rows_expected"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]


class Looking(Dataset):
    def __init__(self, layer):
        self.layer = layer

    def __len__(self):
        return ROWS

    def __getitem__(self, row):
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
    with pytest.raises(rowbank.FailedPreconditionError, match='multiprocessing_context="spawn"'):
        list(loader)
    assert layer([1]).shape == (1, layer.embedding_dim)


def test_a_lookup_in_a_spawned_worker_works(random_table):
    table = random_table()
    dataset = Looking(rb.Embedding(table))
    loader = DataLoader(dataset, 8, num_workers=1, multiprocessing_context="spawn", timeout=120)
    assert torch.equal(torch.cat(list(loader)), reference_for(table).weight)


class TwoTables(nn.Module):
    def __init__(self, used, unused):
        super().__init__()
        self.tables = rb.EmbeddingCollection({"used": used, "unused": unused})
        self.bias = nn.Parameter(torch.zeros(1))

    def forward(self, ids):
        return self.tables({"used": ids})["used"] + self.bias * ids[:, None]


def train_one_rank(rank, folder, tables):
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    for find_unused in (False, True):
        model = nn.parallel.DistributedDataParallel(
            TwoTables(*tables), find_unused_parameters=find_unused
        )
        optimizers = torch.optim.SGD(model.parameters(), 1), rb.Optimizer(model)
        for _ in range(3):
            with model.no_sync():
                model(torch.tensor([rank])).sum().backward()
            model(torch.tensor([rank])).sum().backward()
            for optimizer in optimizers:
                optimizer.step()
            model.zero_grad()
        (folder / f"{rank}-{find_unused}").write_bytes(pickle.dumps(model.module.bias.detach()))
    distributed.destroy_process_group()


def test_ddp_runs_with_an_unused_table_and_a_rank_of_only_padding(
    make_table, tmp_path, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    used, unused = make_table(padding_id=0), make_table()
    multiprocessing.spawn(train_one_rank, (tmp_path, (used, unused)), nprocs=2)
    assert column(used, [0, 1]) == [0, -12]
    assert len(unused) == 0
    biases = [pickle.loads(path.read_bytes()) for path in tmp_path.glob("[01]-*")]
    assert_close(biases, [torch.tensor([-3.0])] * 4)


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
