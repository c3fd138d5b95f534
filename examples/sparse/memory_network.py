"""A lookup's gradient as IndexedSlices and as a dense matrix, and then a whole memory network.

The network is that of Sukhbaatar and others (2015), with three hops and adjacent tables tied. This
is its PyTorch form.
"""

import itertools
import tempfile
from collections.abc import Iterator, Sequence

import babi
import torch
from memory_tables import BATCH_SIZE, DIM, EPOCHS, make_tables
from torch import Tensor, nn

import rowbank
import rowbank.torch as rb


def lookup_gradient(table: rowbank.Table, ids: Tensor) -> rowbank.IndexedSlices:
    """One slice for each id, however often it repeats. `to_dense()` sums them by id."""
    layer = rb.Embedding(table)
    optimizer = rb.Optimizer(layer)
    layer(ids).square().sum().backward()
    slices = rowbank.IndexedSlices.from_torch(layer.weight.grad)
    optimizer.step()  # It pushes the slices as they are.
    return slices


def hops(state: Tensor, memories: Sequence[Tensor], stories: Tensor) -> Tensor:
    """Each hop matches the state against one table's sentences, and reads the next table's."""
    empty = (stories == 0).all(-1)
    for keys, values in itertools.pairwise(memories):
        scores = (keys * state[:, None]).sum(-1).masked_fill(empty, -torch.inf)
        state = state + (scores.softmax(-1)[..., None] * values).sum(1)
    return state


class MemoryNetwork(nn.Module):
    def __init__(self, tables: list[rowbank.Table]) -> None:
        super().__init__()
        features = {"question": tables[0], **{table.name: table for table in tables}}
        self.sums = rb.EmbeddingCollection(features, mode="sum")  # Sums each sentence's words.

    def forward(self, stories: Tensor, questions: Tensor) -> Tensor:
        """The logits of the answer."""
        ids = {**dict.fromkeys(self.sums, stories), "question": questions}
        state, *memories = self.sums(ids).values()
        # The last table is also used whole. Its two gradients make one update.
        words: Tensor = self.sums["hop3"].full()
        return hops(state, memories, stories) @ words.T


def train(
    model: nn.Module, optimizer: torch.optim.Optimizer, data: babi.Questions
) -> Iterator[float]:
    """Yields each step's loss."""
    batches = list(
        zip(*(torch.split(torch.tensor(column), BATCH_SIZE) for column in data), strict=True)
    )
    for stories, questions, answers in batches * EPOCHS:
        loss = nn.functional.cross_entropy(model(stories, questions), answers)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        yield loss.item()


def accuracy(model: nn.Module, data: babi.Questions) -> float:
    stories, questions, answers = map(torch.from_numpy, data)
    with torch.no_grad():
        return float((model(stories, questions).argmax(1) == answers).float().mean())


def main() -> None:
    training, test, words = babi.from_command_line(__doc__)
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        table = bank.create_table("words", DIM, rows=22)
        slices = lookup_gradient(table, torch.randint(22, (BATCH_SIZE, babi.MEMORIES, babi.WORDS)))
        print(f"{len(slices)} slices, which sum to a gradient of shape {slices.to_dense().shape}")

        model = MemoryNetwork(make_tables(bank, words))
        losses = list(train(model, rb.Optimizer(model), training))
        print(f"test accuracy {accuracy(model, test):.1%} after {len(losses)} steps")


if __name__ == "__main__":
    main()
