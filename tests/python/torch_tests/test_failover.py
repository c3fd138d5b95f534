"""The click model trains on while its cluster changes."""

import concurrent.futures
import importlib
import itertools

import torch

import rowbank
import rowbank.torch as rb
from replicated import ReplicatedCluster
from support import ROOT, wait_until


def train(click_model, bank, data, goes_on):
    """Returns the number of steps, and every stored row with the dense weights."""
    adagrad = rowbank.Adagrad(lr=0.05, initial_accumulator_value=1e-3)
    tables = {
        name: bank.create_table(f"failover_{name}", click_model.DIM, optimizer=adagrad)
        for name in click_model.FEATURES
    }
    model = click_model.ClickModel(rb.EmbeddingCollection(tables))
    optimizers = torch.optim.Adam(model.top.parameters(), 2e-3), rb.Optimizer(model)
    batches = itertools.cycle(zip(*(column.split(128) for column in data), strict=True))
    steps = 0
    while goes_on(steps):
        model.loss(*next(batches)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        steps += 1
    numbers = {
        name: weight.detach().numpy().tobytes() for name, weight in model.top.named_parameters()
    }
    for (name, table), ids in zip(tables.items(), data[1].T, strict=True):
        info = table.describe()
        numbers[name] = info.step, info.rows_stored, table.lookup(ids.unique()).tobytes()
    return steps, numbers


def test_a_lost_primary_a_new_server_and_a_drain_change_no_bit(clicks, bank, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    click_model = importlib.import_module("click_model")
    data = click_model.read_clicks(clicks)
    steps = [0]

    def await_steps():
        wait_until(lambda goal=steps[0] + 5: steps[0] >= goal)

    def disturb():
        await_steps()
        lost = cluster.primary_of(0)
        lost.lose_disk()
        await_steps()
        lost.start()
        cluster.add()
        assert [
            s["copies"] for s in cluster.json("cluster", "rebalance")["servers"] if s["up"]
        ] == [3] * 4
        drained = next(server for server in cluster.servers if server is not lost)
        cluster.json("cluster", "drain", drained.address)
        drained.lose_disk()
        await_steps()

    def goes_on(step):
        steps[0] = step
        return not disturbed.done()

    with (
        ReplicatedCluster(tmp_path) as cluster,
        rowbank.connect(cluster.servers[0].address) as replicated,
        concurrent.futures.ThreadPoolExecutor(1) as pool,
    ):
        disturbed = pool.submit(disturb)
        count, numbers = train(click_model, replicated, data, goes_on)
        disturbed.result()
    assert numbers == train(click_model, bank, data, lambda step: step < count)[1]
    assert sum(numbers[name][1] for name in click_model.FEATURES) > 1000
