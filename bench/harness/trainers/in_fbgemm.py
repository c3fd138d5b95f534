"""FBGEMM's table on the CPU, whose backward pass applies row-wise Adagrad."""

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tables
from torch import Tensor

from harness.arrays import Arrays
from harness.shape import ACCUMULATOR, EPS, LR, Shape
from harness.trainers import Settings
from harness.trainers.layers import Inputs, LayerTrainer, fill, thread_counts


class Fbgemm(LayerTrainer):
    def __init__(self, shape: Shape, arrays: Arrays) -> None:
        super().__init__(shape, arrays)
        # On the CPU it trains only pooled tables, so each id is a bag.
        self._table = tables.SplitTableBatchedEmbeddingBagsCodegen(
            [(shape.rows, shape.dim, tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU)],
            optimizer=tables.OptimType.EXACT_ROWWISE_ADAGRAD,
            learning_rate=LR,
            eps=EPS,
            pooling_mode=tables.PoolingMode.SUM,
            bounds_check_mode=tables.BoundsCheckMode.NONE,
        )
        self._offsets = torch.arange(max(shape.samples, len(arrays.sample_ids)) + 1)
        fill(self._table.split_embedding_weights()[0], arrays)
        self._table.split_optimizer_states()[0][0].fill_(ACCUMULATOR)

    def settings(self) -> Settings:
        return thread_counts()

    def forward(self, inputs: Inputs) -> list[Tensor]:
        ((ids,),) = inputs
        return [self._table(ids, self._offsets[: len(ids) + 1])]
