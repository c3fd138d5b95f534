"""The PyTorch programs in examples/sparse/, beside the same computations on dense tensors."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import rowbank.torch as rb
from sparse_data import write_small_data
from support import numbers
from torch_tests.helpers import assert_close, reference_for


def descend(parameters, lr, steps, loss_of):
    optimizer = torch.optim.SGD(parameters, lr)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def test_values_get_their_gradient_and_a_network_trains_through_them(sparse_example, output_of):
    program = sparse_example("values_torch")
    first, second = output_of(program).splitlines()
    assert first.endswith("[1.0, 1.0, 1.0]")
    assert numbers(second)[1] < numbers(second)[0] / 10

    ours, theirs = program.make_network(), program.make_network()
    x, vector, y = torch.randn(32, 4), torch.randn(3), torch.randn(32, 3)

    def dense_loss():
        return (torch.diag_embed(theirs(x)) @ vector - y).square().mean()

    expected = descend(theirs.parameters(), 0.05, 100, dense_loss)
    assert_close(program.train(ours, x, vector, y), expected)
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_sparse_layer_trains_as_a_masked_one_and_keeps_its_zeros(sparse_example, output_of, bank):
    program = sparse_example("layer_torch")
    first, last, outside = numbers(output_of(program))
    assert (last < first / 100, outside) == (True, 0)

    weight, mask = program.make_weight(bank), torch.from_numpy(program.MASK)
    dense = torch.from_numpy(weight.to_dense()).requires_grad_()
    assert 0.08 < dense[mask].std() < 0.12
    x, y = torch.randn(64, 20), torch.randn(64, 20)
    expected = descend([dense], 1, 50, lambda: (x @ (dense * mask).T - y).square().mean())
    assert_close(program.train(weight, x, y), expected)
    assert_close(torch.from_numpy(weight.to_dense()), dense)
    assert np.array_equal(weight.to_dense() != 0, program.MASK)


def test_the_jacobian_of_a_sparse_sum_is_the_dense_one(sparse_example, output_of):
    program = sparse_example("jacobian_torch")
    a, b = torch.eye(2), torch.tensor([[0.0, -1.0], [-1.0, 0.0]])
    f = torch.ones(2)
    expected = torch.func.jacrev(lambda f: a * f[0] + b * f[1])(f)
    of_values, of_matrix = program.jacobians(f)
    assert isinstance(program.c(f), rb.SparseMatrix)
    assert torch.equal(of_matrix, expected)
    assert torch.equal(of_values, expected[tuple(program.c(f).indices)])
    assert str(of_matrix.tolist()) in output_of(program)


def test_pruning_and_tuning_follow_pytorchs_own(sparse_example, output_of, bank):
    program = sparse_example("pruning")
    _, pruned, tuned, left, _ = numbers(output_of(program))
    assert (tuned < pruned / 2, left) == (True, 205)

    table, data = program.make_table(bank), program.make_data()
    layer = nn.Linear(64, 32, bias=False)
    layer.weight.data = torch.from_numpy(table.to_dense())
    optimizer = torch.optim.Adagrad(layer.parameters(), program.RATE)
    before = program.train(layer, optimizer, *data)
    prune.l1_unstructured(layer, "weight", amount=0.9)
    after = program.train(layer, optimizer, *data)

    losses = program.prune_and_tune(table, *data)
    torch.testing.assert_close(losses, (before, after), rtol=1e-4, atol=1e-5)
    weight = torch.from_numpy(bank.table("layer").to_dense())
    torch.testing.assert_close(weight, layer.weight_orig * layer.weight_mask, rtol=1e-4, atol=1e-4)
    assert torch.equal(weight != 0, layer.weight_mask.bool())


def test_a_gcn_with_trainable_edges_reaches_80_percent_on_cora(sparse_example, bank, test_data):
    program = sparse_example("gcn")
    graph = sparse_example("cora").read_graph(test_data / "cora")
    assert (graph.train.sum(), graph.test.sum()) == (140, 1000)
    i, j = np.loadtxt(test_data / "cora/planetoid_edges.tsv", np.int64).T
    linked, words = torch.eye(2708), program.words_of(graph)
    linked[i, j] = linked[j, i] = 1
    scale = linked.sum(1).rsqrt()
    accuracies = []
    for seed in range(5):
        edges = program.make_edges(bank, graph)
        start = edges.values()
        if seed == 0:
            assert edges.nnz == 2 * 5278 + 2708
            assert_close(torch.from_numpy(edges.to_dense()), scale[:, None] * linked * scale)
        model, accuracy = program.train(edges, graph, seed)
        accuracies.append(accuracy)
        assert abs(edges.values() - start).max() > 0.01
    assert np.mean(accuracies) >= 0.80, accuracies

    adjacency = torch.from_numpy(edges.to_dense()).requires_grad_()
    assert torch.equal(adjacency != 0, linked.bool())
    hidden = torch.relu(adjacency @ (words.to_dense() @ model.first))
    (expected,) = torch.autograd.grad(
        program.loss_of(adjacency @ model.second(hidden), graph), adjacency
    )
    model.zero_grad()
    program.loss_of(model(words), graph).backward()
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(model.edges.grad.to_dense(), expected * linked, rtol=1e-4, atol=1e-7)


def test_4200_slices_make_the_dense_gradient(sparse_example, random_table):
    table, ids = random_table(30, rows=22), torch.randint(22, (30, 20, 7))
    dense = reference_for(table, sparse=False)
    slices = sparse_example("memory_network").lookup_gradient(table, ids)
    dense(ids).square().sum().backward()
    assert (slices.values.shape, slices.dense_shape) == ((4200, 30), (22, 30))
    assert_close(torch.from_numpy(slices.to_dense()), dense.weight.grad)


def test_a_memory_network_matches_pytorchs_at_each_step_and_learns_babi(
    sparse_example, bank, test_data
):
    program = sparse_example("memory_network")
    training, test, words = sparse_example("babi").read_task(test_data / "babi")
    assert (training.stories.shape, len(test.answers)) == ((10_000, 20, 7), 1000)
    tables = program.make_tables(bank, words)

    class InProcess(nn.ModuleList):
        def forward(self, stories, questions):
            memories = [layer(stories).sum(2) for layer in self]
            return program.hops(self[0](questions).sum(1), memories, stories) @ self[3].weight.T

    ours = program.MemoryNetwork(tables)
    theirs = InProcess(reference_for(table, sparse=False) for table in tables)
    steps = zip(
        program.train(ours, rb.Optimizer(ours), training),
        program.train(theirs, torch.optim.SGD(theirs.parameters(), 0.01, 0.9), training),
        strict=True,
    )
    for step, (found, expected) in enumerate(steps):
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-5), step
    for table, layer in zip(tables, theirs, strict=True):
        np.testing.assert_allclose(table.to_dense(), layer.weight.detach(), atol=1e-4)
    assert not tables[0].lookup(0).any()
    assert program.accuracy(ours, test) >= 0.95


def test_the_programs_that_read_a_folder_run(sparse_example, output_of, tmp_path):
    write_small_data(tmp_path)
    assert "test accuracy 100.0%" in output_of(sparse_example("gcn"), tmp_path, "--seeds", 1)
    output = output_of(sparse_example("memory_network"), tmp_path)
    assert re.search(r"4200 slices.*\(22, 30\)\ntest accuracy 100.0%", output)
