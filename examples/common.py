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
from torch import Tensor, distributed, nn

import rowbank

_T = TypeVar("_T")


def parse_options(description: str, epochs: int, can_compare: bool = True) -> argparse.Namespace:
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
    if can_compare:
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
def join_ranks() -> Iterator[tuple[int, int]]:
    """This process's rank, and the number of ranks: one, unless torchrun started it."""
    if not distributed.is_torchelastic_launched():
        yield 0, 1
        return
    distributed.init_process_group("gloo")
    yield distributed.get_rank(), distributed.get_world_size()
    distributed.destroy_process_group()


@contextlib.contextmanager
def open_bank(server: str | None) -> Iterator[rowbank.Bank]:
    """Without a server, the first rank runs one, which only ranks on its machine can reach."""
    has_ranks = distributed.is_initialized()
    try:
        with contextlib.ExitStack() as stack:
            addresses = [server or ""]
            if not server and not (has_ranks and distributed.get_rank() > 0):
                directory = stack.enter_context(tempfile.TemporaryDirectory())
                addresses = [stack.enter_context(rowbank.local(directory)).address]
            if has_ranks:
                distributed.broadcast_object_list(addresses)
            yield stack.enter_context(rowbank.connect(addresses[0]))
            if has_ranks:
                distributed.barrier()
    except rowbank.Error as error:
        sys.exit(str(error))


def train(
    loss_of: Callable[..., Tensor],
    optimizers: Sequence[torch.optim.Optimizer],
    columns: Sequence[Tensor],
    epochs: int,
    batch_size: int,
    rank: int = 0,
    ranks: int = 1,
) -> None:
    """Minimizes `loss_of(*batch)`, a mean. All calls draw the same batches; ranks split them."""
    generator = torch.Generator().manual_seed(0)
    for _ in range(epochs):
        order = torch.randperm(len(columns[0]), generator=generator)
        for batch in torch.split(order, batch_size):
            own = batch.tensor_split(ranks)[rank]
            weight = len(own) * ranks / len(batch)  # The parts of a batch may differ in size.
            torch.autograd.backward(weight * loss_of(*(column[own] for column in columns)))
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
