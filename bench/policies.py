"""The rows that admission and expiry save the click model, and what they cost in held-out loss.

It trains examples/click_model.py for one pass, as on a stream, once for each seed and setting. A
seed decides the initial rows and the order of the lines, so each result is compared with that of
plain tables from the same start.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

import rowbank
import rowbank.torch as rb

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))

import click_model as click
from clicks import FEATURES
from common import read_or_exit, train

SETTINGS: list[dict[str, Any]] = [
    {},
    {"admit_after": 2},
    {"admit_after": 3},
    {"admit_after": 5},
    {"admit_after": 10},
    {"admit_after": 30},
    {"expire_after_steps": 20},
    {"expire_after_steps": 5},
    {"admit_after": 2, "expire_after_steps": 20},
    {"admit_after": 1000},  # No row is ever trained: what the tables are worth at all.
]


def measure(
    bank: rowbank.Bank, data: Sequence[Tensor], setting: dict[str, Any], seed: int
) -> dict[str, float]:
    split = len(data[0]) * 4 // 5
    order = torch.randperm(split, generator=torch.Generator().manual_seed(seed))
    adagrad = rowbank.Adagrad(click.LEARNING_RATE, initial_accumulator_value=click.ACCUMULATOR)
    tables = [
        bank.create_table(
            name, click.DIM, optimizer=adagrad, seed=100 * seed + i, reset=True, **setting
        )
        for i, name in enumerate(FEATURES)
    ]
    model = click.ClickModel(rb.EmbeddingCollection(tables))
    optimizers = [
        torch.optim.Adam(model.top.parameters(), click.DENSE_LEARNING_RATE),
        rb.Optimizer(model),
    ]
    train(model.loss, optimizers, [column[order] for column in data], 1, click.BATCH_SIZE)
    counts, categories, label = (column[split:] for column in data)
    with torch.no_grad():
        logits = model(counts, categories)
    for table in tables:
        table.sweep()
    return {
        "rows": sum(map(len, tables)),
        "loss": log_loss(logits.double(), label.double()).item(),
        "auc": click.auc(logits, label),
    }


def summarize(runs: list[dict[str, float]], plain: list[dict[str, float]]) -> dict[str, float]:
    summary = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
    changes = [run["loss"] - other["loss"] for run, other in zip(runs, plain, strict=True)]
    error = statistics.stdev(changes) / len(changes) ** 0.5 if len(changes) > 1 else 0
    return {**summary, "loss_change": statistics.mean(changes), "loss_change_error": error}


def print_table(results: list[dict[str, Any]]) -> None:
    print("Means over the seeds. The change is ± its standard error.\n")
    print("| Policy | Rows | Saved | Log loss | Change | AUC |\n" + "|---" * 6 + "|")
    for result in results:
        policy = ", ".join(f"`{name}={value}`" for name, value in result["setting"].items())
        saved = 1 - result["rows"] / results[0]["rows"]
        print(
            f"| {policy or 'None'} | {result['rows']:,.0f} | {saved:.0%} | {result['loss']:.4f} | "
            f"{result['loss_change']:+.4f} ± {result['loss_change_error']:.4f} | "
            f"{result['auc']:.4f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a click log, as for examples/click_model.py")
    parser.add_argument("--seeds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    torch.set_num_threads(1)  # So that sums have one order.
    data = read_or_exit(click.read_clicks, options.file)
    with tempfile.TemporaryDirectory() as directory, rowbank.local(directory, shards=1) as bank:
        runs = [
            [measure(bank, data, setting, seed) for seed in range(options.seeds)]
            for setting in SETTINGS
        ]
    results = [
        {"setting": setting, **summarize(own, runs[0])}
        for setting, own in zip(SETTINGS, runs, strict=True)
    ]
    if options.json:
        print(json.dumps(results))
    else:
        print_table(results)


if __name__ == "__main__":
    main()
