"""What PyTorch makes of a sample of the rows."""

from typing import Literal

import numpy as np
import torch

from harness.arrays import Arrays
from harness.shape import ACCUMULATOR, EPS, LR, Floats, Ids, Shape

Optimizer = Literal["adagrad", "rowwise"]


class Oracle:
    """Trains only the sampled rows, from the same values and on the same batches as a contender.

    That gives what training whole tables would, since no row's gradient depends on another row.
    PyTorch has no row-wise Adagrad, so that is its formula, on PyTorch's gradient.
    """

    def __init__(self, shape: Shape, arrays: Arrays, optimizer: Optimizer) -> None:
        self._shape = shape
        self._arrays = arrays
        sample = arrays.sample_ids
        self._sampled = np.zeros(shape.rows, bool)
        self._sampled[sample] = True
        self._initial = np.tile(arrays.initial[sample % len(arrays.initial)], (shape.tables, 1))
        self._weight = torch.tensor(self._initial, requires_grad=True)
        self._squares = torch.full((len(self._weight), 1), ACCUMULATOR)
        self._adagrad = None
        if optimizer == "adagrad":
            self._adagrad = torch.optim.Adagrad(
                [self._weight], LR, initial_accumulator_value=ACCUMULATOR, eps=EPS
            )

    def replay(self, batches: Ids) -> None:
        count, sample = self._shape.ids, self._arrays.sample_ids
        for batch in batches:
            tables, places = np.nonzero(self._sampled[batch[:, :count]])
            if len(places) == 0:
                continue
            slots = tables * len(sample) + sample.searchsorted(batch[tables, places])
            if self._shape.longest_bag:
                # From the place of an id to that of its bag, for all tables at once.
                starts = batch[:, count:] + count * np.arange(len(batch))[:, None]
                bags = starts.ravel().searchsorted(count * tables + places, "right") - 1
                places = bags % self._shape.samples
            self._step(slots, self._arrays.gradient[tables, places])

    def compare(self, rows: Floats) -> tuple[float, float]:
        """The largest difference from `rows`, and the furthest that training has moved a value."""
        trained = self._weight.detach().numpy()
        difference = np.abs(rows.reshape(trained.shape) - trained).max()
        return float(difference), float(np.abs(trained - self._initial).max())

    def _step(self, slots: Ids, gradient: Floats) -> None:
        rows = torch.nn.functional.embedding(torch.from_numpy(slots), self._weight, sparse=True)
        torch.autograd.backward(rows, torch.from_numpy(gradient))
        assert self._weight.grad is not None
        if self._adagrad is not None:
            self._adagrad.step()
        else:
            summed = self._weight.grad.coalesce()
            (ids,), sums = summed.indices(), summed.values()
            self._squares[ids] += sums.square().mean(1, keepdim=True)
            self._weight.data[ids] -= LR * sums / (self._squares[ids].sqrt() + EPS)
        self._weight.grad = None
