"""Reports recall@10 of the checkpoints of two_tower.py. It needs no framework, and changes nothing.

Each line of the standard input names a snapshot. Recall is the share of a user's held-out items
that are among the 10 best of those not trained on, and is averaged over the users.
"""

import argparse
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import ratings
from delimited import DataError
from numpy.typing import NDArray

import rowbank

RUN = "two_tower"
USERS, ITEMS = f"{RUN}/users", f"{RUN}/items"
TOP = 10


def split(path: Path) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Returns the pairs of user and item to train on, and those that are held out."""
    users, items, _ = ratings.read(path)
    pairs = np.random.default_rng(0).permutation(np.stack([users, items], axis=1))
    return pairs[len(pairs) // 10 :], pairs[: len(pairs) // 10]


def items_by_user(pairs: NDArray[np.int64]) -> dict[int, set[int]]:
    items: dict[int, set[int]] = {}
    for user, item in pairs.tolist():
        items.setdefault(user, set()).add(item)
    return items


def recall(found: Iterable[Iterable[int]], wanted: Iterable[set[int]]) -> float:
    both = zip(found, wanted, strict=True)
    return float(np.mean([len(items.intersection(best)) / len(items) for best, items in both]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--server", metavar="HOST:PORT")
    options = parser.parse_args()
    training, held_out = split(options.file)
    trained, wanted = items_by_user(training), items_by_user(held_out)
    seen = [trained.get(user, set()) for user in wanted]

    ids, counts = np.unique(training[:, 1], return_counts=True)
    popular = ids[np.argsort(-counts, kind="stable")].tolist()
    unseen = ([item for item in popular[: TOP + len(own)] if item not in own][:TOP] for own in seen)
    print(f"recall@{TOP} over {len(wanted)} users:")
    print(f"{'most popular':20} {recall(unseen, wanted.values()):.4f}", flush=True)

    with rowbank.connect(options.server) as bank:
        for snapshot in map(str.strip, sys.stdin):
            queries = bank.table(USERS, snapshot=snapshot).lookup(list(wanted))
            best, _ = bank.table(ITEMS, snapshot=snapshot).search(queries, top=TOP, exclude=seen)
            print(f"{snapshot:20} {recall(best.tolist(), wanted.values()):.4f}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (DataError, rowbank.Error) as error:
        sys.exit(str(error))
