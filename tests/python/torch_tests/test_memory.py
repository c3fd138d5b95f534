"""A step copies nothing that it need not, and is safe from what the user then does to tensors."""

import numpy as np
import pytest
import torch

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import total

COUNT, DIM = 1024, 64  # Enough for gradients to be shared instead of copied.


def address(array):
    return array.__array_interface__["data"][0]


@pytest.fixture
def layer(make_table):
    return rb.Embedding(make_table(DIM, rows=COUNT))


def test_the_lookups_array_becomes_the_tensor(layer, monkeypatch):
    made = []
    empty = rowbank._arrays.native.empty
    monkeypatch.setattr(
        rowbank._arrays.native, "empty", lambda n: made.append(empty(n)) or made[-1]
    )
    output = layer(torch.arange(COUNT))
    assert [address(array) for array in made] == [output.data_ptr()]


@pytest.mark.parametrize("source", ["autograd", "user"])
@pytest.mark.parametrize("kind", [rb.Embedding, rb.EmbeddingBag])
def test_the_gradient_reaches_the_client_in_place_with_the_lookups_ids(
    make_table, calls, kind, source
):
    layer = kind(make_table(DIM))
    optimizer = rb.Optimizer(layer)
    ids = torch.randint(100, (COUNT, 2))
    output = layer(ids)
    delivered = []
    output.register_hook(lambda gradient: delivered.append(gradient.data_ptr()))
    if source == "user":
        output.backward(torch.randn_like(output))
    else:
        (output * torch.randn_like(output)).sum().backward()
    optimizer.step()
    ((pushed_ids, values),) = calls[-1][1].values()
    assert [address(values)] == delivered
    assert np.array_equal(getattr(pushed_ids, "_ids", pushed_ids).ravel(), ids.ravel())


@pytest.mark.parametrize("count", [2, COUNT])
@pytest.mark.parametrize("through", ["torch", "data", "numpy_before", "numpy_after", "from_numpy"])
def test_a_gradient_that_its_owner_overwrites_does_not_change_the_step(layer, through, count):
    optimizer = rb.Optimizer(layer)
    array = np.ones((count, DIM), np.float32)
    gradient = torch.from_numpy(array) if through == "from_numpy" else torch.ones(count, DIM)
    if through == "numpy_before":
        array = gradient.numpy()
    layer(torch.arange(count)).backward(gradient)
    if through == "numpy_after":
        array = gradient.numpy()
    {"torch": gradient, "data": gradient.data}.get(through, array)[:] = 7
    optimizer.step()
    assert (gradient == 7).all()
    assert (layer.table.lookup(np.arange(count)) == -1).all()


def test_a_gradient_in_shared_memory_is_copied(layer):
    optimizer = rb.Optimizer(layer)
    gradient = torch.ones(COUNT, DIM).share_memory_()
    layer(torch.arange(COUNT)).backward(gradient)
    gradient.zero_()
    optimizer.step()
    assert (layer.table.to_dense() == -1).all()


@pytest.mark.parametrize("count", [2, COUNT])
def test_one_gradient_given_to_two_tables_is_unscaled_once_for_each(make_table, count):
    first, second = rb.Embedding(make_table(DIM)), rb.Embedding(make_table(DIM))
    optimizer = rb.Optimizer([first, second])
    scaler = torch.amp.GradScaler("cpu", init_scale=1024)
    ids = torch.arange(count)
    factors = torch.ones(count, DIM)
    scaler.scale(((first(ids) + second(ids)) * factors).sum()).backward()
    scaler.step(optimizer)
    for layer in (first, second):
        assert (layer.table.lookup(ids) == -1).all()


def test_clipping_leaves_the_users_gradient_alone(layer):
    optimizer = rb.Optimizer(layer)
    gradient = torch.ones(COUNT, DIM)
    layer(torch.arange(COUNT)).backward(gradient)
    rb.clip_grad_norm_(layer, 128)
    optimizer.step()
    assert (gradient == 1).all()
    assert layer.table.to_dense() == pytest.approx(np.full((COUNT, DIM), -0.5))


def test_ids_that_are_overwritten_after_the_lookup_do_not_change_the_step(layer):
    optimizer = rb.Optimizer(layer)
    ids = torch.tensor([1, 2])
    output = layer(ids)
    ids.fill_(5)
    total(output).backward()
    optimizer.step()
    assert layer.table.lookup([1, 2, 5])[:, 0].tolist() == [-1, -1, 0]


@pytest.mark.parametrize("as_rows", [False, True])
def test_bags_that_are_overwritten_after_the_lookup_do_not_change_the_step(make_table, as_rows):
    layer = rb.EmbeddingBag(make_table(), "sum")
    optimizer = rb.Optimizer(layer)
    inputs = torch.tensor([1, 2, 3]), torch.tensor([0, 1]), torch.tensor([1.0, 2.0, 3.0])
    output = layer(*inputs)
    for tensor in inputs:
        tensor.zero_()
    output.backward(torch.tensor([[1.0], [10.0]]))
    if as_rows:
        assert layer.weight.grad._nnz() == 3
    optimizer.step()
    assert layer.table.lookup([0, 1, 2, 3])[:, 0].tolist() == [0, -1, -20, -30]


def test_gradients_that_are_strided_or_broadcast_are_read_rightly(layer):
    optimizer = rb.Optimizer(layer)
    gradient = torch.randn(DIM, COUNT).T
    layer(torch.arange(COUNT)).backward(gradient)
    layer(torch.arange(COUNT)).sum().backward()
    optimizer.step()
    assert np.array_equal(layer.table.to_dense(), -(gradient + 1))
