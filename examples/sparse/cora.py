"""Reads the Cora citation graph into NumPy arrays, for the GCN of either framework.

The folder has planetoid_nodes.tsv, with a line of id, split, class and word ids for each paper, and
planetoid_edges.tsv, with a line of two ids for each citation. A split is train, val, test or
none.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from lines import parse_lines
from numpy.typing import NDArray


class Sparse(NamedTuple):
    """A matrix as the three parts of a tf.SparseTensor."""

    indices: NDArray[np.int64]  # (entries, 2), by row and then by column.
    values: NDArray[np.float32]
    dense_shape: tuple[int, int]


class Graph(NamedTuple):
    words: Sparse  # A row for each node, which sums to one.
    adjacency: Sparse  # Both directions and a loop at each node, divided by the degrees' roots.
    classes: NDArray[np.int64]
    train: NDArray[np.bool_]
    test: NDArray[np.bool_]


class Node(NamedTuple):
    id: int
    split: str
    label: int
    words: list[int]


def parse_node(line: str) -> Node:
    fields = line.split()
    if len(fields) < 3 or not all(field.isdecimal() for field in [fields[0], *fields[2:]]):
        raise ValueError("expected an id, a split, a class and word ids")
    split = fields[1].lower()
    if split not in ("train", "val", "test", "none"):
        raise ValueError("expected the split train, val, test or none")
    return Node(int(fields[0]), split, int(fields[2]), list(map(int, fields[3:])))


def parse_edge(line: str, nodes: int) -> list[int]:
    ends = [int(field) if field.isdecimal() else nodes for field in line.split()]
    if len(ends) != 2 or max(ends) >= nodes:
        raise ValueError(f"expected two ids from 0 to {nodes - 1}")
    return ends


def read_graph(folder: Path) -> Graph:
    nodes = sorted(parse_lines(folder / "planetoid_nodes.tsv", parse_node))
    count = len(nodes)
    if [node.id for node in nodes] != list(range(count)):
        raise ValueError(f"the {count} papers must have the ids from 0 to {count - 1}")
    train, test = (np.array([node.split == name for node in nodes]) for name in ("train", "test"))
    uses = np.unique([(node.id, word) for node in nodes for word in node.words], axis=0)
    if not (train.any() and test.any() and uses.size):
        raise ValueError('there must be words, and papers in the splits "train" and "test"')
    shares = 1 / np.bincount(uses[:, 0])[uses[:, 0]]

    cited = parse_lines(folder / "planetoid_edges.tsv", lambda line: parse_edge(line, count))
    if not cited:
        raise ValueError("planetoid_edges.tsv has no citations")
    loops = [[node, node] for node in range(count)]
    edges = np.unique([*cited, *(ends[::-1] for ends in cited), *loops], axis=0)
    weights = np.bincount(edges[:, 0])[edges].prod(1) ** -0.5
    return Graph(
        Sparse(uses, shares.astype(np.float32), (count, int(uses[:, 1].max()) + 1)),
        Sparse(edges, weights.astype(np.float32), (count, count)),
        np.array([node.label for node in nodes]),
        train,
        test,
    )


def from_command_line(description: str) -> tuple[Graph, int]:
    """The graph in the folder that the command line names, and how many seeds to train with."""
    parser = argparse.ArgumentParser(description=description, epilog=__doc__.partition("\n")[2])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5, help="default: %(default)s")
    options = parser.parse_args()
    try:
        return read_graph(options.folder), options.seeds
    except (OSError, ValueError) as error:
        parser.error(f"cannot read a graph from {options.folder}: {error}")
