"""FBGEMM's table on the CPU, whose backward pass applies Adagrad."""

import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tables
from numpy.typing import ArrayLike
from torch import Tensor

from harness.arrays import Arrays
from harness.shape import ACCUMULATOR, EPS, LR, Ids, Shape
from harness.trainers import Settings
from harness.trainers.layers import Inputs, LayerTrainer, fill, thread_counts


class Fbgemm(LayerTrainer):
    def __init__(self, shape: Shape, arrays: Arrays, rowwise: bool) -> None:
        super().__init__(shape, arrays)
        spec = shape.rows, shape.dim, tables.EmbeddingLocation.HOST, tables.ComputeDevice.CPU
        kinds = tables.OptimType
        self._table = tables.SplitTableBatchedEmbeddingBagsCodegen(
            [spec] * shape.tables,
            optimizer=kinds.EXACT_ROWWISE_ADAGRAD if rowwise else kinds.EXACT_ADAGRAD,
            learning_rate=LR,
            eps=EPS,
            pooling_mode=tables.PoolingMode.SUM,
            bounds_check_mode=tables.BoundsCheckMode.NONE,
        )
        for weight in self._table.split_embedding_weights():
            fill(weight, arrays)
        for (state,) in self._table.split_optimizer_states():
            state.fill_(ACCUMULATOR)
        # All tables are one call, whose result has them side by side.
        self._gradients = [torch.cat(self._gradients, dim=1)]

    def settings(self) -> Settings:
        return thread_counts()

    def prepare(self, batches: Ids) -> list[Inputs]:
        count = self.shape.ids
        starts = None if self.shape.longest_bag else self._offsets(count)
        return [
            [(batch[:, :count].flatten(), self._joined(batch) if starts is None else starts)]
            for batch in torch.from_numpy(batches)
        ]

    def forward(self, inputs: Inputs) -> list[Tensor]:
        return [self._table(*inputs[0])]

    def read(self, ids: Ids) -> ArrayLike:
        with torch.no_grad():
            every = torch.from_numpy(ids).repeat(self.shape.tables)
            (rows,) = self.forward([(every, self._offsets(len(ids)))])
        return rows.view(len(ids), self.shape.tables, -1).transpose(0, 1).numpy()

    def _offsets(self, ids: int) -> Tensor:
        """On the CPU it trains only pooled tables, so without bags each id is one."""
        return torch.arange(self.shape.tables * ids + 1)

    def _joined(self, batch: Tensor) -> Tensor:
        firsts = self.shape.ids * torch.arange(self.shape.tables + 1)
        return torch.cat([(batch[:, self.shape.ids :] + firsts[:-1, None]).flatten(), firsts[-1:]])
