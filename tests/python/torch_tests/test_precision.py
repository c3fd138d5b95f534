"""16-bit tables and cache-only prefetch under the layers, and their cost on the click model."""

import importlib
import json

import pytest
import torch

import rowbank
import rowbank.torch as rb


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_table_holds_what_torch_would_and_trains(make_table, dtype):
    weights, ids = torch.randn(50, 9), torch.arange(50)
    table = make_table(9, rows=50, dtype=dtype, optimizer=rowbank.SGD(0.25))
    layer = rb.Embedding.from_pretrained(weights, table, freeze=False)
    assert torch.equal(layer(ids), weights.to(dtype).float())
    optimizer = rb.Optimizer(layer)
    for _ in range(20):
        (layer(ids) - 3).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (layer(ids) - 3).abs().max() <= 2 * torch.finfo(dtype).eps


def test_a_cache_only_prefetch_leaves_no_stale_rows(make_table, calls, monkeypatch):
    sent = []
    real = rowbank.Bank.prefetch
    monkeypatch.setattr(rowbank.Bank, "prefetch", lambda *a: (sent.append(a[1]), real(*a)))
    one, bag = rb.Embedding(make_table()), rb.EmbeddingBag(make_table(), "sum")
    both = rb.EmbeddingCollection({"one": one, "bag": bag})
    features = {"one": torch.tensor([1, 2]), "bag": torch.tensor([[3, 4]])}
    one.prefetch(features["one"], cache_only=True)
    bag.prefetch(features["bag"], cache_only=True)
    both.prefetch(features, cache_only=True)
    tables = [[table for table, _ in call] for call in sent]
    assert tables == [[one.table], [bag.table], [one.table, bag.table]]
    assert calls == []
    one.table.assign([1], [[5]])
    assert both(features)["one"].tolist() == [[5], [0]]


def test_16_bits_cost_the_click_model_what_the_docs_say(test_data, output_of):
    log = test_data / "criteo/train-10k.txt"
    output = output_of(importlib.import_module("precision"), log, "--seeds=1", "--json")
    results = {(one["rows"], one["wire"]): one for one in json.loads(output)}
    exact = results.pop(("float32", "float32"))
    assert exact["auc"] > 0.7
    assert len(results) == 6
    for (rows, wire), result in results.items():
        assert 0 < abs(result["loss_change"]) < 0.001
        assert abs(result["auc_change"]) < 0.002
        saved = {name: 1 - result[name] / exact[name] for name in ("received", "sent", "disk")}
        assert saved["received"] > 0.4
        assert (saved["sent"] > 0.25) == (wire != "float32")
        assert (saved["disk"] > 0.1) == (rows != "float32")
