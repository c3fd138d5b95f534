"""What 16-bit rows and a 16-bit wire cost the click model in accuracy, and save in bytes.

It trains examples/click_model.py once for each seed and setting. A seed decides the initial rows
and the order of the lines, so each result is compared with that of float32 from the same start.
"""

import argparse
import contextlib
import json
import socket
import statistics
import sys
import tempfile
import threading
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

# The rows' dtype and the wire's.
SETTINGS = [
    ("float32", "float32"),
    ("float16", "float32"),
    ("bfloat16", "float32"),
    ("float32", "float16"),
    ("float32", "bfloat16"),
    ("float16", "float16"),
    ("bfloat16", "bfloat16"),
]
EPOCHS = 2


class Meter:
    """Passes one connection on to a server on loopback, and counts its bytes."""

    def __init__(self, server: str) -> None:
        self.bytes = {"sent": 0, "received": 0}
        self._server = ("127.0.0.1", int(server.rpartition(":")[2]))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        with self._listener:
            client = self._listener.accept()[0]
        with client, socket.create_connection(self._server) as server:
            back = threading.Thread(target=self._pass, args=(server, client, "received"))
            back.start()
            self._pass(client, server, "sent")
            back.join()

    def _pass(self, source: socket.socket, target: socket.socket, direction: str) -> None:
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 20):
                self.bytes[direction] += len(data)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


def measure(data: Sequence[Tensor], rows: str, wire: str, seed: int) -> dict[str, float]:
    split = len(data[0]) * 4 // 5
    order = torch.randperm(split, generator=torch.Generator().manual_seed(seed))
    counts, categories, label = (column[split:] for column in data)
    adagrad = rowbank.Adagrad(click.LEARNING_RATE, initial_accumulator_value=click.ACCUMULATOR)
    with tempfile.TemporaryDirectory() as directory:
        with rowbank.local(directory, memory="256MiB", shards=1) as owner:
            meter = Meter(owner.address)
            with rowbank.connect(meter.address, wire_dtype=wire) as bank:
                tables = [
                    bank.create_table(
                        name, click.DIM, optimizer=adagrad, seed=100 * seed + i, dtype=rows
                    )
                    for i, name in enumerate(FEATURES)
                ]
                model = click.ClickModel(rb.EmbeddingCollection(tables))
                dense = torch.optim.Adam(model.top.parameters(), click.DENSE_LEARNING_RATE)
                training = [column[order] for column in data]
                train(model.loss, [dense, rb.Optimizer(model)], training, EPOCHS, click.BATCH_SIZE)
                steps = tables[0].describe().step
                traffic = {direction: total / steps for direction, total in meter.bytes.items()}
                stored = sum(info.rows_stored for info in bank.tables().values())
                with torch.no_grad():
                    logits = model(counts, categories)
        disk = sum(file.stat().st_size for file in Path(directory).rglob("*.sst"))
    loss = log_loss(logits.double(), label.double()).item()
    return {"loss": loss, "auc": click.auc(logits, label), **traffic, "disk": disk / stored}


def summarize(runs: list[dict[str, float]], exact: list[dict[str, float]]) -> dict[str, Any]:
    summary: dict[str, Any] = {key: statistics.mean(run[key] for run in runs) for key in runs[0]}
    for key in ("loss", "auc"):
        changes = [run[key] - other[key] for run, other in zip(runs, exact, strict=True)]
        summary[f"{key}_deviation"] = deviation([run[key] for run in runs])
        summary[f"{key}_change"] = statistics.mean(changes)
        summary[f"{key}_change_error"] = deviation(changes) / len(changes) ** 0.5
        summary[f"{key}_change_largest"] = max(map(abs, changes))
    return summary


def deviation(values: list[float]) -> float:
    return statistics.stdev(values) if len(values) > 1 else 0


def print_table(results: list[dict[str, Any]]) -> None:
    exact = results[0]
    print("float32, as the mean over the seeds ± their deviation:")
    print(
        "log loss {loss:.4f} ± {loss_deviation:.4f}, AUC {auc:.4f} ± {auc_deviation:.4f}".format(
            **exact
        )
    )
    print("Changes, as the mean ± its standard error. Bytes for a step, and for a row on disk:\n")
    print("| Rows | Wire | Log loss | AUC | Received | Sent | On disk |\n" + "|---" * 7 + "|")
    for result in results:
        changes = [
            f"{result[f'{key}_change']:+.5f} ± {result[f'{key}_change_error']:.5f}"
            for key in ("loss", "auc")
        ]
        sizes = [f"{result[key]:,.0f}" for key in ("received", "sent", "disk")]
        print("|", " | ".join([result["rows"], result["wire"], *changes, *sizes]), "|")
    largest = (max(one[f"{key}_change_largest"] for one in results) for key in ("loss", "auc"))
    print("\nThe largest changes in any run: log loss {:.5f}, AUC {:.5f}".format(*largest))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a click log, as for examples/click_model.py")
    parser.add_argument("--seeds", type=int, default=10, help="default: %(default)s")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    torch.set_num_threads(1)  # So that sums have one order.
    data = read_or_exit(click.read_clicks, options.file)
    runs = [
        [measure(data, *setting, seed) for seed in range(options.seeds)] for setting in SETTINGS
    ]
    results = [
        {"rows": rows, "wire": wire, **summarize(own, runs[0])}
        for (rows, wire), own in zip(SETTINGS, runs, strict=True)
    ]
    if options.json:
        print(json.dumps(results))
    else:
        print_table(results)


if __name__ == "__main__":
    main()
