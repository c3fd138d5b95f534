"""rb.pipeline beside the plain loop, whose bits it must give."""

import time

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import rowbank
import rowbank.torch as rb
from torch_tests.helpers import assert_identical, numbers_of, wavy


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.user = nn.Embedding(500, 8, padding_idx=2)
        self.item = nn.Embedding(500, 8)
        self.history = nn.EmbeddingBag(500, 8, padding_idx=1)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(8, 1)

    def forward(self, batch):
        query = self.user(batch["user"]) + self.history(batch["history"])
        difference = self.item(batch["item"]) - self.item(batch["other"])
        return wavy(self.head(self.dropout(query * difference)))


def inputs_of(model):
    return lambda batch: [
        (model.user, batch["user"]),
        ("history", batch["history"]),
        (model.item, batch["item"]),
        (model.item, batch["other"]),
    ]


class Clicks(Dataset):
    def __init__(self, draws=False):
        self.ids = (
            500 * torch.rand(320, 7, generator=torch.Generator().manual_seed(1)) ** 3
        ).long()
        self.draws = draws

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        ids = self.ids[index]
        other = torch.randint(500, ()) if self.draws else ids[2]
        return {"user": ids[0], "item": ids[1], "other": other, "history": ids[3:]}


def plain_step(model, optimizer, number, loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def clipped_step(model, optimizer, number, loss):
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    optimizer.zero_grad()


def accumulated_step(model, optimizer, number, loss):
    loss.backward()
    if number % 3 == 2:
        optimizer.step()
        optimizer.zero_grad()


def sometimes_skipped_step(model, optimizer, number, loss):
    loss.backward()
    if number % 4 != 1:
        optimizer.step()
    optimizer.zero_grad()


def step_and_meddle(model, optimizer, number, loss):
    plain_step(model, optimizer, number, loss)
    if number % 5 == 0:
        with torch.no_grad():
            model.user.weight[:50] *= 0.5
    if number % 7 == 0:
        model.load_state_dict({name: one * 1.5 for name, one in model.state_dict().items()})


@pytest.fixture
def train(convert, new_name):
    def run(pipelined, step=plain_step, dataset=None):
        torch.manual_seed(0)
        model = convert(Towers(), prefix=new_name("towers") + ".")
        optimizer = torch.optim.AdamW(model.parameters(), 0.05)
        loader = DataLoader(dataset or Clicks(), 16, shuffle=True)
        if pipelined:
            loader = rb.pipeline(loader, model, inputs_of(model))
        for _ in range(2):
            for number, batch in enumerate(loader):
                loss = model(batch)
                time.sleep(0.004 * pipelined)  # As if the model ran on an accelerator.
                step(model, optimizer, number, loss)
        return numbers_of(model)

    return run


@pytest.mark.parametrize(
    "step", [plain_step, clipped_step, accumulated_step, sometimes_skipped_step, step_and_meddle]
)
def test_a_pipelined_loop_gives_the_same_bits(train, step, caplog):
    assert_identical(train(True, step), train(False, step))
    assert "does not read ahead" not in caplog.text


def test_a_loader_that_shares_the_generator_with_dropout_gives_the_same_bits(train, caplog):
    assert_identical(train(True, dataset=Clicks(True)), train(False, dataset=Clicks(True)))
    assert "global generator of PyTorch" in caplog.text


def test_it_announces_each_batch_in_one_call_and_passes_over_plain_layers(convert, monkeypatch):
    announced, real = [], rowbank.Bank.look_ahead
    monkeypatch.setattr(rowbank.Bank, "look_ahead", lambda *a: (announced.append(a[1]), real(*a)))
    model = convert(Towers(), filter=lambda path, layer: path != "user")
    batches = list(DataLoader(Clicks(), 64))
    assert len(list(rb.pipeline(batches, model, inputs_of(model)))) == 5
    tables = [model.history.table, model.item.table, model.item.table]
    assert [[table for table, _ in call] for call in announced] == [tables] * 3


def test_it_takes_a_collections_features(random_table):
    def run(pipelined):
        features = rb.EmbeddingCollection([random_table(), rb.EmbeddingBag(random_table(), "sum")])
        one, bag = features.keys()
        optimizer = rb.Optimizer(features)
        ids = torch.randint(30, (12, 6), generator=torch.Generator().manual_seed(1))
        batches = [{one: row, bag: (row, torch.tensor([0, 2]))} for row in ids]
        if pipelined:
            batches = rb.pipeline(batches, features, lambda batch: {features: batch})
        for batch in batches:
            sum(map(wavy, features(batch).values())).backward()
            optimizer.step()
            optimizer.zero_grad()
        return [features[name].table.to_dense() for name in (one, bag)]

    assert_identical(run(True), run(False))


@pytest.mark.parametrize(
    ("inputs", "error", "words"),
    [
        (lambda batch: batch, TypeError, "must return a dict"),
        (lambda batch: {"usr": batch}, ValueError, "no layer 'usr'"),
        (lambda batch: {"": batch}, TypeError, "not for a Towers"),
        (lambda batch: {3: batch}, TypeError, "layer or its path"),
    ],
)
def test_a_mistake_in_the_inputs_is_named(convert, inputs, error, words):
    with pytest.raises(error, match=words):
        list(rb.pipeline(torch.ones(3, 1).long(), convert(Towers()), inputs))
