"""Layers over string keys, beside PyTorch's own over the keys' places in a vocabulary."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import rowbank
import rowbank.torch as rb
from collisions import FIRST, SECOND
from torch_tests.helpers import assert_close, column, total, wavy

WORDS = np.array(["", "cat", "dog", "café", "\udcff", "0x1f", "a b", "unused"], object)


@pytest.fixture
def words(make_table):
    return make_table(keys="string")


@pytest.mark.parametrize("mode", [None, "sum", "mean", "max"])
@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("clip", [False, True])
def test_it_trains_as_pytorch_does(make_table, mode, passes, clip):
    table = make_table(
        4, keys="string", padding_key="", init=rowbank.Normal(std=1), optimizer=rowbank.Adagrad(0.1)
    )
    start = torch.from_numpy(table.lookup(WORDS))
    options = {"freeze": False, "padding_idx": 0}
    if mode is None:
        ours, theirs = rb.Embedding(table), nn.Embedding.from_pretrained(start, **options)
    else:
        ours = rb.EmbeddingBag(table, mode)
        theirs = nn.EmbeddingBag.from_pretrained(start, mode=mode, **options)
    optimizers = rb.Optimizer(ours), torch.optim.Adagrad(theirs.parameters(), 0.1)
    for _ in range(3):
        for _ in range(passes):
            places = torch.randint(len(WORDS) - 1, (5, 3))
            wavy(ours(WORDS[places.numpy()].tolist())).backward()
            wavy(theirs(places)).backward()
        if clip:
            norm = nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
            assert_close(rb.clip_grad_norm_(ours, 0.5), norm)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert_close(torch.from_numpy(table.lookup(WORDS)), theirs.weight.detach())
    assert {key for keys, _ in table.scan() for key in keys} == set(WORDS[1:-1])


def test_a_collection_takes_what_a_data_loader_makes_of_strings(words):
    features = rb.EmbeddingCollection({"one": words, "bag": rb.EmbeddingBag(words, "sum")})
    optimizer = rb.Optimizer(features)
    column_of_strings, _ = next(iter(DataLoader([("a", 0), ("b", 0)], batch_size=2)))
    batch = {"one": column_of_strings, "bag": (["a", "c", "d"], torch.tensor([0, 2]))}
    features.prefetch(batch)
    sum(total(rows) for rows in features(batch).values()).backward()
    optimizer.step()
    assert column(words, ["a", "b", "c", "d"]) == [-2, -1, -1, -1]
    assert features({"bag": list(batch["bag"])})["bag"].tolist() == [[-3], [-1]]


def test_a_gradient_goes_by_id_and_may_be_put_back(words):
    layer = rb.Embedding(words)
    optimizer = rb.Optimizer(layer)
    optimizer.step()
    taken = []
    for keys in (["a", "b"], ["b", "c"]):
        total(layer(keys)).backward()
        assert layer.weight.grad._indices()[0].tolist() == rowbank.key_id(keys).tolist()
        taken.append(layer.weight.grad * 2)
        layer.weight.grad = None
    indices = torch.cat([one._indices() for one in taken], 1)
    values = torch.cat([one._values() for one in taken])
    layer.weight.grad = torch.sparse_coo_tensor(indices, values, layer.weight.shape)
    optimizer.step()
    assert column(words, ["a", "b", "c"]) == [-2, -4, -2]

    layer.weight.grad = torch.sparse_coo_tensor([[5]], [[1.0]], layer.weight.shape)
    with pytest.raises(rowbank.InvalidArgumentError, match="a row for id 5"):
        optimizer.step()


def test_keys_that_collide_across_lookups_are_not_summed(words):
    layer = rb.Embedding(words)
    optimizer = rb.Optimizer(layer)
    (total(layer([FIRST])) + total(layer([SECOND]))).backward()
    with pytest.raises(rowbank.InvalidArgumentError, match="collides"):
        optimizer.step()
    assert len(words) == 0


def test_a_prefetch_does_not_serve_a_colliding_key(words):
    words.assign([FIRST], [[1]])
    layer = rb.Embedding(words)
    layer.prefetch([FIRST])
    with pytest.raises(rowbank.InvalidArgumentError, match="collides"):
        layer([SECOND])


def test_a_layer_says_what_it_takes(words):
    assert "keys='string'" in repr(rb.Embedding(words))
    with pytest.raises(rowbank.InvalidTypeError, match="must be str or bytes"):
        rb.Embedding(words)(torch.tensor([1]))
