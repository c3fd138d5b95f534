"""Models and their data. Every step has all ids that any has, so lazy and dense rules agree."""

import contextlib
import gc

import torch
from torch import nn

import rowbank
import rowbank.torch as rb

IDS = 24
EPOCHS = 2
MAX_NORM = 0.05  # It clips every step.


class Ranker(nn.Module):
    def __init__(self, stride=1):
        super().__init__()
        self.stride = stride
        self.tags = nn.EmbeddingBag(IDS, 64, padding_idx=0)
        self.head = nn.Linear(64, 1)
        self.items = nn.Embedding(IDS * stride, 64, device=None if stride == 1 else "meta")

    def forward(self, input_ids, labels):
        hidden = self.items(input_ids * self.stride) * self.tags(input_ids[:, :5] // 5)[:, None]
        return {"loss": (self.head(hidden)[..., 0] - labels / IDS).square().mean()}


class Case:
    """A small model, whose checkpoints hold the rows. SGD shows a step that was not clipped."""

    steps_per_epoch, accumulation = 3, 2
    max_tensor_bytes = None

    def plain(self):
        torch.manual_seed(0)
        return Ranker()

    def converted(self, bank, prefix, *, resuming):
        return rb.convert(self.plain(), bank, prefix=prefix)

    def optimizer(self, model):
        return torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)

    def data(self, ranks):
        generator = torch.Generator().manual_seed(1)
        count = self.steps_per_epoch * self.accumulation * ranks
        rows = [torch.randperm(IDS, generator=generator) for _ in range(count)]
        rows = [torch.cat([torch.arange(5).roll(i) * 5, ids]) for i, ids in enumerate(rows)]
        return [{"input_ids": ids, "labels": ids} for ids in rows]

    def numbers(self, model):
        stride = getattr(model, "stride", 1)
        with torch.no_grad():
            return {
                name: one[:: stride if name == "items.weight" else 1].clone()
                for name, one in model.named_parameters()
            }

    @contextlib.contextmanager
    def limited(self):
        gc.collect()
        rowbank.set_max_tensor_bytes(self.max_tensor_bytes)
        yield
        rowbank.set_max_tensor_bytes(None)


class Huge(Case):
    """A table that is never built in the trainer, and that stores more than its server's memory."""

    stride = 25_000
    table_bytes = IDS * stride * 64 * 4
    max_tensor_bytes = 4 << 20

    def converted(self, bank, prefix, *, resuming):
        rows = self.plain().items.weight.detach()
        torch.manual_seed(0)
        model = rb.convert(Ranker(self.stride), bank, prefix=prefix)
        for start in range(0, 0 if resuming else IDS * self.stride, 12_500):
            model.items.weight.data[start : start + 12_500] = torch.rand(12_500, 64)
        model.items.weight.data[:: self.stride] = rows
        return model


class Tied(Case):
    """A language model whose output layer is its embedding, with a trainer's usual AdamW."""

    def plain(self):
        import transformers

        torch.manual_seed(0)
        sizes = {"vocab_size": 40, "n_positions": 32, "n_embd": 16, "n_layer": 1, "n_head": 2}
        config = transformers.GPT2Config(**sizes, **_NO_DROPOUT, bos_token_id=0, eos_token_id=0)
        return transformers.GPT2LMHeadModel(config)

    def optimizer(self, model):
        return torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0)


class DistilGpt2(Tied):
    steps_per_epoch, accumulation = 1, 1

    def plain(self):
        import transformers

        return transformers.AutoModelForCausalLM.from_pretrained(
            "distilbert/distilgpt2", n_layer=1, **_NO_DROPOUT
        ).train()


_NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
CASES = {"small": Case(), "tied": Tied(), "huge": Huge(), "distilgpt2": DistilGpt2()}
