"""A two-layer GCN on Cora, whose edge weights are a sparse variable, in Keras."""

import tempfile

import cora
import keras
import tensorflow as tf
from numpy.typing import ArrayLike

import rowbank
import rowbank.keras as rb


def make_edges(bank: rowbank.Bank, graph: cora.Graph) -> rowbank.SparseVariable:
    """The normalized adjacency, with a small rate of its own."""
    indices, values, dense_shape = graph.adjacency
    return bank.create_sparse(
        "edges", (indices, values, dense_shape), optimizer=rowbank.Adam(lr=1e-4), reset=True
    )


class GCN(keras.Model):  # type: ignore[misc]
    def __init__(self, edges: rowbank.SparseVariable, graph: cora.Graph) -> None:
        super().__init__()
        self.edges = rb.SparseWeight(edges)
        _, vocabulary = graph.words.dense_shape
        self.first = self.add_weight(
            (vocabulary, 16), "glorot_uniform", regularizer=keras.regularizers.L2(2.5e-4)
        )
        self.second = self.add_weight((16, int(graph.classes.max()) + 1), "glorot_uniform")
        self.dropout = keras.layers.Dropout(0.5)
        self.built = True

    def call(self, inputs: tf.SparseTensor, training: bool = False) -> tf.Tensor:
        adjacency = self.edges.matrix()  # One read serves both layers.
        words = rb.SparseMatrix.from_tensorflow(inputs)
        words = words.with_values(self.dropout(words.values, training=training))
        hidden = tf.nn.relu(adjacency @ (words @ self.first))
        return adjacency @ tf.matmul(self.dropout(hidden, training=training), self.second)


def whole_graph(graph: cora.Graph, split: ArrayLike) -> tf.data.Dataset:
    """One batch of all nodes, in which only those of the split have a weight."""
    weights = tf.cast(split, tf.float32)
    return tf.data.Dataset.from_tensors((tf.SparseTensor(*graph.words), graph.classes, weights))


def train(edges: rowbank.SparseVariable, graph: cora.Graph, seed: int) -> tuple[GCN, float]:
    """The model, and its accuracy on the test nodes."""
    keras.utils.set_random_seed(seed)
    model = GCN(edges, graph)
    loss = keras.losses.SparseCategoricalCrossentropy(
        from_logits=True, reduction="mean_with_sample_weight"
    )
    model.compile(keras.optimizers.Adam(0.01), loss=loss, weighted_metrics=["accuracy"])
    model.fit(whole_graph(graph, graph.train).repeat(200), shuffle=False, verbose=0)
    _, accuracy = model.evaluate(whole_graph(graph, graph.test), verbose=0)
    return model, accuracy


def main() -> None:
    graph, seeds = cora.from_command_line(__doc__)
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        for seed in range(seeds):
            edges = make_edges(bank, graph)
            _, accuracy = train(edges, graph, seed)
            moved = abs(edges.values() - graph.adjacency.values).max()
            print(f"seed {seed}: test accuracy {accuracy:.1%}; edges moved by up to {moved:.4f}")


if __name__ == "__main__":
    main()
