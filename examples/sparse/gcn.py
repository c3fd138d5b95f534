"""A two-layer graph convolutional network on Cora, whose edge weights are a sparse variable.

The folder has planetoid_nodes.tsv, with a line of id, split, class and word ids for each paper, and
planetoid_edges.tsv, with a line of two ids for each citation.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import rowbank
import rowbank.torch as rb


@dataclass
class Graph:
    words: rb.SparseMatrix  # A row for each node, which sums to one.
    classes: Tensor
    splits: dict[str, Tensor]  # Which nodes are for "train" and for "test".
    edges: Tensor  # (2, edges): both directions, and a loop at each node.


def read_graph(folder: Path) -> Graph:
    lines = (folder / "planetoid_nodes.tsv").read_text().splitlines()
    nodes = sorted((line.split("\t") for line in lines), key=lambda node: int(node[0]))
    pairs = torch.tensor(
        [(int(node[0]), int(word)) for node in nodes for word in node[3].split()]
    ).T
    shape = len(nodes), int(pairs[1].max()) + 1
    cited = torch.from_numpy(np.loadtxt(folder / "planetoid_edges.tsv", np.int64, ndmin=2)).T
    return Graph(
        rb.SparseMatrix(pairs, 1 / pairs[0].bincount()[pairs[0]], shape),
        torch.tensor([int(node[2]) for node in nodes]),
        {name: torch.tensor([node[1] == name for node in nodes]) for name in ("train", "test")},
        torch.cat([cited, cited.flip(0), torch.arange(len(nodes)).expand(2, -1)], 1),
    )


def make_edges(bank: rowbank.Bank, graph: Graph) -> rowbank.SparseVariable:
    """A variable from (i, j, v): the normalized adjacency, with a small rate of its own."""
    i, j = graph.edges
    degrees = i.bincount()
    v = (degrees[i] * degrees[j]).rsqrt()
    shape = len(degrees), len(degrees)
    return bank.create_sparse(
        "edges", (i, j, v), shape=shape, optimizer=rowbank.Adam(lr=1e-4), reset=True
    )


class GCN(nn.Module):
    def __init__(self, edges: rowbank.SparseVariable, graph: Graph) -> None:
        super().__init__()
        self.edges = rb.SparseWeight(edges)
        self.first = nn.Parameter(nn.init.xavier_uniform_(torch.empty(graph.words.shape[1], 16)))
        self.second = nn.Linear(16, int(graph.classes.max()) + 1, bias=False)
        self.dropout = nn.Dropout(0.5)

    def forward(self, words: rb.SparseMatrix) -> Tensor:
        adjacency = self.edges.matrix()  # One read serves both layers.
        words = words.with_values(self.dropout(words.values))
        hidden = torch.relu(adjacency @ (words @ self.first))
        logits: Tensor = adjacency @ self.second(self.dropout(hidden))
        return logits


def loss_of(logits: Tensor, graph: Graph) -> Tensor:
    known = graph.splits["train"]
    return nn.functional.cross_entropy(logits[known], graph.classes[known])


def train(edges: rowbank.SparseVariable, graph: Graph, seed: int) -> tuple[GCN, float]:
    """The model, and its accuracy on the test nodes."""
    torch.manual_seed(seed)
    model = GCN(edges, graph)
    dense = torch.optim.Adam([model.second.weight], lr=0.01)
    dense.add_param_group({"params": model.first, "weight_decay": 5e-4})
    sparse = rb.Optimizer(model)
    for _ in range(200):
        model.zero_grad()
        torch.autograd.backward(loss_of(model(graph.words), graph))
        dense.step()
        sparse.step()
    with torch.no_grad():
        right = model.eval()(graph.words).argmax(1) == graph.classes
    return model, right[graph.splits["test"]].float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5, help="default: %(default)s")
    options = parser.parse_args()
    try:
        graph = read_graph(options.folder)
    except (OSError, ValueError, IndexError) as error:
        parser.error(f"cannot read a graph from {options.folder}: {error}")
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        for seed in range(options.seeds):
            edges = make_edges(bank, graph)
            start = edges.values()
            _, accuracy = train(edges, graph, seed)
            moved = abs(edges.values() - start).max()
            print(f"seed {seed}: test accuracy {accuracy:.1%}; edges moved by up to {moved:.4f}")


if __name__ == "__main__":
    main()
