"""TensorFlow's gRPC parameter server, and its one worker.

Run as a program with the two addresses, this is the server.
"""

import sys
from typing import Any

import tensorflow as tf
from numpy.typing import ArrayLike

from harness.arrays import Arrays
from harness.shape import ACCUMULATOR, EPS, LR, Ids, Shape
from harness.trainers import Trainer

_SERVER = "/job:ps/replica:0/task:0/device:CPU:0"
_WORKER = "/job:worker/replica:0/task:0/device:CPU:0"


def _cluster(server: str, worker: str) -> Any:
    return tf.train.ClusterSpec({"ps": [server], "worker": [worker]})


class TensorFlow(Trainer):
    """One graph does the whole step. Only distinct ids and their rows cross to the server."""

    def __init__(self, shape: Shape, arrays: Arrays, addresses: list[str]) -> None:
        tf.config.experimental_connect_to_cluster(_cluster(*addresses), job_name="worker")
        size = (shape.rows, shape.dim)
        with tf.device(_SERVER):
            self._table = tf.Variable(tf.zeros(size))
            self._squares = tf.Variable(tf.fill(size, ACCUMULATOR))
            for ids, block in arrays.initial_blocks(shape.rows):
                tf.raw_ops.ResourceScatterUpdate(
                    resource=self._table.handle, indices=ids, updates=block
                )
        with tf.device(_WORKER):
            self._gradient = tf.constant(arrays.gradient[0])
        self._step = tf.function(self._train)

    def prepare(self, batches: Ids) -> list[Any]:
        with tf.device(_WORKER):
            return [tf.constant(batch[0]) for batch in batches]

    def step(self, batch: Any) -> None:
        self._step(batch, self._gradient)

    def read(self, ids: Ids) -> ArrayLike:
        rows: ArrayLike = self._look_up(ids)[0].numpy()[None]
        return rows

    def _look_up(self, ids: Any) -> tuple[Any, Any, Any]:
        with tf.device(_WORKER):
            distinct, slots = tf.unique(ids)
            with tf.device(_SERVER):
                rows = self._table.sparse_read(distinct)
            return tf.gather(rows, slots), distinct, slots

    def _train(self, ids: Any, gradient: Any) -> Any:
        rows, distinct, slots = self._look_up(ids)
        # A real gradient could not be had before the rows.
        with tf.device(_WORKER), tf.control_dependencies([rows]):
            sums = tf.math.unsorted_segment_sum(gradient, slots, tf.size(distinct))
        with tf.device(_SERVER):
            tf.raw_ops.ResourceSparseApplyAdagradV2(
                var=self._table.handle,
                accum=self._squares.handle,
                lr=LR,
                epsilon=EPS,
                grad=sums,
                indices=distinct,
            )
        return rows


if __name__ == "__main__":
    server = tf.distribute.Server(_cluster(*sys.argv[1:]), job_name="ps", protocol="grpc")
    print(f"listening on {sys.argv[1]}", flush=True)
    server.join()
