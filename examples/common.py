"""What the PyTorch examples share: their options, their loop, and an in-process embedding."""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import torch
from delimited import DataError
from torch import Tensor, nn

import rowbank

_T = TypeVar("_T")


def parse_options(description: str, epochs: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    parser.add_argument("--epochs", type=int, default=epochs, help="default: %(default)s")
    parser.add_argument(
        "--server",
        metavar="HOST:PORT",
        help="keep the tables there, replacing those of an earlier run; default: a temporary one",
    )
    parser.add_argument(
        "--compare",
        action="store_true",
        help="also train with nn.Embedding(sparse=True), from the same initial values",
    )
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error("--epochs must be at least 1")
    return options


def read_or_exit(read: Callable[[Path], _T], path: Path) -> _T:
    try:
        return read(path)
    except DataError as error:
        sys.exit(f"{path}: {error}")


@contextlib.contextmanager
def open_bank(server: str | None) -> Iterator[rowbank.Bank]:
    try:
        with (
            tempfile.TemporaryDirectory() as directory,
            rowbank.connect(server) if server else rowbank.local(directory) as bank,
        ):
            yield bank
    except rowbank.Error as error:
        sys.exit(str(error))


def train(
    loss_of: Callable[..., Tensor],
    optimizers: Sequence[torch.optim.Optimizer],
    columns: Sequence[Tensor],
    epochs: int,
    batch_size: int,
) -> None:
    """Minimizes `loss_of(*batch)`. Every call draws the same batches."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(epochs):
        order = torch.randperm(len(columns[0]), generator=generator)
        for batch in torch.split(order, batch_size):
            torch.autograd.backward(loss_of(*(column[batch] for column in columns)))
            for optimizer in optimizers:
                optimizer.step()
            for optimizer in optimizers:
                optimizer.zero_grad()


class InProcessEmbedding(nn.Module):
    """A copy of a table's rows in an nn.Embedding, which needs to know all its ids beforehand."""

    vocabulary: Tensor

    def __init__(self, table: rowbank.Table, ids: Tensor) -> None:
        super().__init__()
        # Silences the notice that PyTorch's Adagrad does not check its own sparse tensors.
        torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
        self.register_buffer("vocabulary", torch.unique(ids))
        rows = torch.from_numpy(table.lookup(self.vocabulary))
        self.rows = nn.Embedding(len(rows), table.dim, sparse=True, _weight=rows)

    def forward(self, ids: Tensor) -> Tensor:
        rows: Tensor = self.rows(torch.searchsorted(self.vocabulary, ids.contiguous()))
        return rows
