"""What each rank runs: program.py ADDRESS FOLDER LIBRARY first|resume CASE...

A library's `train` goes through all epochs, and returns the model's last numbers. In the first run
it then loads the best checkpoint. That is the one with the highest loss, and so not the last.
"""

import importlib
import os
import sys
from pathlib import Path

import torch

import rowbank
from support import peak_growth
from torch_tests.helpers import assert_identical
from torch_tests.trainers.cases import CASES, EPOCHS, Huge

RANKS, RANK = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))


def assert_near(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5)


def run(bank, train, case, folder, resuming):
    prefix = folder.name + "."
    with case.limited(), peak_growth() as growth:
        model = case.converted(bank, prefix, resuming=resuming)
        last = train(case, model, folder / "converted", RANKS, resuming)
    if isinstance(case, Huge):
        assert growth() < case.table_bytes / 3, growth()
        assert model.items.table.describe().rows_stored == model.items.num_embeddings
    if resuming:
        assert_identical(last, torch.load(folder / f"last of rank {RANK}"))
        named = [one for one in bank.tables().values() if not one.temporary]
        steps = [one.step for one in named if one.name.startswith(prefix)]
        assert steps == [EPOCHS * case.steps_per_epoch] * 2, named
        return

    torch.save(last, folder / f"last of rank {RANK}")
    best, plain = case.numbers(model), case.plain()
    assert_near(last, train(case, plain, folder / "plain", RANKS, resuming))
    assert_near(best, case.numbers(plain))
    for name, one in model.named_parameters():
        if hasattr(one, "table"):
            assert (last[name] - best[name]).abs().max() > 3e-5, name


def main(address, folder, library, phase, *names):
    train = importlib.import_module(f"torch_tests.trainers.with_{library}").train
    with rowbank.connect(address) as bank:
        for name in names:
            run(bank, train, CASES[name], Path(folder, name), phase == "resume")
            Path(folder, name, f"{phase} passed on rank {RANK}").touch()


if __name__ == "__main__":
    main(*sys.argv[1:])
