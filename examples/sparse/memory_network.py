"""A lookup's gradient as IndexedSlices and as a dense matrix, and then a whole memory network.

The network is that of Sukhbaatar and others (2015), with three hops and adjacent tables tied. The
folder has the training and test files of bAbI's first task.
"""

import argparse
import itertools
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

import rowbank
import rowbank.torch as rb

MEMORIES, WORDS, DIM = 20, 7, 30
BATCH_SIZE = 30
EPOCHS = 2


def lookup_gradient(table: rowbank.Table, ids: Tensor) -> rowbank.IndexedSlices:
    """One slice for each id, however often it repeats. `to_dense()` sums them by id."""
    layer = rb.Embedding(table)
    optimizer = rb.Optimizer(layer)
    layer(ids).square().sum().backward()
    slices = rowbank.IndexedSlices.from_torch(layer.weight.grad)
    optimizer.step()  # It pushes the slices as they are.
    return slices


class Questions(NamedTuple):
    stories: Tensor  # (questions, MEMORIES, WORDS), the latest sentence first. Id 0 is padding.
    questions: Tensor  # (questions, WORDS)
    answers: Tensor  # (questions,)


def read_questions(path: Path, vocabulary: dict[str, int]) -> Questions:
    def ids(words: list[str]) -> list[int]:
        known = [vocabulary.setdefault(word, len(vocabulary)) for word in words[-WORDS:]]
        return known + [0] * (WORDS - len(known))

    story: list[list[str]] = []
    found = []
    for line in path.read_text().splitlines():
        text, *answer = line.split("\t")
        number, *words = re.findall(r"\w+", text.lower())
        if number == "1":
            story = []
        if not answer:
            story = [words, *story][:MEMORIES]
            continue
        # A sum of words has no order, so each sentence also gets a token for its age.
        memories = [ids([*sentence, f"<{age}>"]) for age, sentence in enumerate(story)]
        memories += [ids([])] * (MEMORIES - len(memories))
        found.append((memories, ids(words), ids(answer[:1])[0]))
    return Questions(*(torch.tensor(column) for column in zip(*found, strict=True)))


def read_task(folder: Path) -> tuple[Questions, Questions, int]:
    """The training and test questions, and the size of their vocabulary."""
    vocabulary = {"<padding>": 0}
    training, test = (
        read_questions(folder / f"qa1_single-supporting-fact_{part}.txt", vocabulary)
        for part in ("train", "test")
    )
    return training, test, len(vocabulary)


def make_tables(bank: rowbank.Bank, words: int) -> list[rowbank.Table]:
    return [
        bank.create_table(
            f"hop{hop}",
            DIM,
            rows=words,
            padding_id=0 if hop == 0 else None,  # That row reads as zeros, and never learns.
            optimizer=rowbank.SGD(lr=0.01, momentum=0.9),
            init=rowbank.Normal(std=0.1),
            reset=True,
        )
        for hop in range(4)
    ]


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


def train(model: nn.Module, optimizer: torch.optim.Optimizer, data: Questions) -> Iterator[float]:
    """Yields each step's loss."""
    batches = list(zip(*(torch.split(column, BATCH_SIZE) for column in data), strict=True))
    for stories, questions, answers in batches * EPOCHS:
        loss = nn.functional.cross_entropy(model(stories, questions), answers)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        yield loss.item()


def accuracy(model: nn.Module, data: Questions) -> float:
    with torch.no_grad():
        return float((model(data.stories, data.questions).argmax(1) == data.answers).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    try:
        training, test, words = read_task(folder)
    except (OSError, ValueError, TypeError) as error:
        parser.error(f"cannot read bAbI's first task from {folder}: {error}")
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory) as bank:
        table = bank.create_table("words", DIM, rows=22)
        slices = lookup_gradient(table, torch.randint(22, (BATCH_SIZE, MEMORIES, WORDS)))
        print(f"{len(slices)} slices, which sum to a gradient of shape {slices.to_dense().shape}")

        model = MemoryNetwork(make_tables(bank, words))
        losses = list(train(model, rb.Optimizer(model), training))
        print(f"test accuracy {accuracy(model, test):.1%} after {len(losses)} steps")


if __name__ == "__main__":
    main()
