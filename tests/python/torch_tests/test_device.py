"""Ids and models on a device other than the CPU."""

import copy

import pytest
import torch
import torch._lazy.ts_backend

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import Model, assert_close, rows_of, wavy


@pytest.fixture(scope="session")
def lazy_backend():
    torch._lazy.ts_backend.init()


@pytest.fixture(params=["lazy", "cuda"])
def device(request):
    """PyTorch's lazy device computes on the CPU, but like a GPU it refuses CPU tensors."""
    if request.param == "lazy":
        request.getfixturevalue("lazy_backend")
    elif not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device(request.param, 0)


def test_results_come_back_on_the_device_of_the_ids(random_table, device):
    table = random_table()
    collection = rb.EmbeddingCollection({"a": table, "b": rb.EmbeddingBag(table)})
    ids = torch.tensor([[1, 2], [3, 3]])
    expected = collection({"a": ids, "b": ids})
    for here, there in ("ab", "ba"):
        found = collection({here: ids, there: ids.to(device)})
        assert (found[here].device.type, found[there].device) == ("cpu", device)
        assert_close(found[there].cpu(), expected[there])


def test_a_model_on_a_device_trains_as_on_the_cpu(random_table, device):
    def train(model, where):
        layer = model.to(where).embedding
        bag = rb.EmbeddingBag(layer.table, "sum").to(where)
        optimizers = torch.optim.SGD(model.parameters(), 0.1), rb.Optimizer([model, bag])
        ids = torch.tensor([[1, 2], [2, 5]]).to(where)
        for _ in range(2):
            weights = torch.ones(2, 2).to(where).requires_grad_()
            wavy(model(ids)).backward()
            wavy(bag(ids, per_sample_weights=weights) @ layer.full().T).backward()
            rb.clip_grad_norm_([model, bag], 1)
            for optimizer in optimizers:
                optimizer.step()
            model.zero_grad()
            bag.zero_grad()
        assert weights.grad.device == ids.device
        return rows_of(layer), model.head.weight.cpu(), weights.grad.cpu()

    first, second = Model(rb.Embedding(random_table())), Model(rb.Embedding(random_table()))
    second.head = copy.deepcopy(first.head)
    assert_close(train(first, device), train(second, "cpu"))


def test_sparse_products_on_a_device_train_as_on_the_cpu(bank, new_name, random_table, device):
    def train(where):
        entries = [0, 1, 1], [2, 0, 2], [1.0, 2.0, 3.0]
        variable = bank.create_sparse(new_name(), entries, shape=(2, 3), optimizer=rowbank.SGD(0.1))
        layers = rb.SparseLinear(variable), rb.Embedding(random_table(dim=3, rows=4))
        model = torch.nn.ModuleList(layers).to(where)
        optimizer = rb.Optimizer(model)
        values = torch.tensor([1.0, -2.0]).to(where).requires_grad_()
        matrix = rb.SparseMatrix([[0, 1], [3, 1]], torch.zeros(2), (2, 4)).to(where)
        wavy(layers[0](matrix.with_values(values) @ layers[1])).backward()
        optimizer.step()
        return rows_of(layers[0]), rows_of(layers[1]), values.grad.cpu()

    assert_close(train(device), train(torch.device("cpu")))
