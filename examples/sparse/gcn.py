"""A two-layer GCN on Cora, whose edge weights are a sparse variable, in PyTorch."""

import tempfile

import cora
import torch
from torch import Tensor, nn

import rowbank
import rowbank.torch as rb


def make_edges(bank: rowbank.Bank, graph: cora.Graph) -> rowbank.SparseVariable:
    """A variable from (i, j, v): the normalized adjacency, with a small rate of its own."""
    indices, v, shape = graph.adjacency
    i, j = indices.T
    return bank.create_sparse(
        "edges", (i, j, v), shape=shape, optimizer=rowbank.Adam(lr=1e-4), reset=True
    )


def words_of(graph: cora.Graph) -> rb.SparseMatrix:
    indices, values, shape = graph.words
    return rb.SparseMatrix(indices.T, torch.from_numpy(values), shape)


class GCN(nn.Module):
    def __init__(self, edges: rowbank.SparseVariable, graph: cora.Graph) -> None:
        super().__init__()
        self.edges = rb.SparseWeight(edges)
        _, vocabulary = graph.words.dense_shape
        self.first = nn.Parameter(nn.init.xavier_uniform_(torch.empty(vocabulary, 16)))
        self.second = nn.Linear(16, int(graph.classes.max()) + 1, bias=False)
        self.dropout = nn.Dropout(0.5)

    def forward(self, words: rb.SparseMatrix) -> Tensor:
        adjacency = self.edges.matrix()  # One read serves both layers.
        words = words.with_values(self.dropout(words.values))
        hidden = torch.relu(adjacency @ (words @ self.first))
        logits: Tensor = adjacency @ self.second(self.dropout(hidden))
        return logits


def loss_of(logits: Tensor, graph: cora.Graph) -> Tensor:
    known, classes = torch.from_numpy(graph.train), torch.from_numpy(graph.classes)
    return nn.functional.cross_entropy(logits[known], classes[known])


def train(edges: rowbank.SparseVariable, graph: cora.Graph, seed: int) -> tuple[GCN, float]:
    """The model, and its accuracy on the test nodes."""
    torch.manual_seed(seed)
    model, words = GCN(edges, graph), words_of(graph)
    dense = torch.optim.Adam([model.second.weight], lr=0.01)
    dense.add_param_group({"params": model.first, "weight_decay": 5e-4})
    sparse = rb.Optimizer(model)
    for _ in range(200):
        model.zero_grad()
        torch.autograd.backward(loss_of(model(words), graph))
        dense.step()
        sparse.step()
    with torch.no_grad():
        right = model.eval()(words).argmax(1).numpy() == graph.classes
    return model, float(right[graph.test].mean())


def main() -> None:
    graph, seeds = cora.from_command_line(__doc__)
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        for seed in range(seeds):
            edges = make_edges(bank, graph)
            start = edges.values()
            _, accuracy = train(edges, graph, seed)
            moved = abs(edges.values() - start).max()
            print(f"seed {seed}: test accuracy {accuracy:.1%}; edges moved by up to {moved:.4f}")


if __name__ == "__main__":
    main()
