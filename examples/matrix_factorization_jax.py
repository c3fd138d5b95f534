"""Predicts ratings by matrix factorization in JAX, with the users and the items in Rowbank.

The file has a user, an item and a rating in each line, as MovieLens's ratings.csv, ratings.dat and
u.data do. With a header, its columns may come in any order. A random tenth is held out.
"""

import argparse
import functools
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import ratings
from delimited import DataError
from numpy.typing import NDArray

import rowbank
import rowbank.jax as rb

FACTORS = 32
LEARNING_RATE = 0.1
ACCUMULATOR = 1.0
PENALTY = 0.1
MAX_NORM = 100.0
BATCH_SIZE = 1024

ADAGRAD = optax.adagrad(LEARNING_RATE, ACCUMULATOR, eps=0)
TABLE_ADAGRAD = rowbank.Adagrad(LEARNING_RATE, initial_accumulator_value=ACCUMULATOR, eps=0)


class Batch(NamedTuple):
    ids: dict[str, NDArray[np.int64]]
    ratings: NDArray[np.float32]

    def take(self, lines: NDArray[np.int64]) -> "Batch":
        return Batch({name: ids[lines] for name, ids in self.ids.items()}, self.ratings[lines])


def predict(mean: Any, rows: Any, indices: Any) -> tuple[jax.Array, jax.Array]:
    """Returns the predicted ratings, and the squared length of the rows behind them.

    A row is a bias and then the factors. This code serves Rowbank and ordinary arrays alike.
    """
    u, v = rows["users"][indices["users"]], rows["items"][indices["items"]]
    prediction = mean + u[:, 0] + v[:, 0] + (u[:, 1:] * v[:, 1:]).sum(1)
    return prediction, jnp.square(u).sum() + jnp.square(v).sum()


def loss(mean: Any, rows: Any, indices: Any, targets: Any) -> jax.Array:
    prediction, length = predict(mean, rows, indices)
    return jnp.square(prediction - targets).sum() + PENALTY * length


@functools.partial(jax.jit, static_argnums=0)
def step(optimizer: Any, state: Any, mean: Any, rows: Any, indices: Any, targets: Any) -> Any:
    """Returns the optimizer's state, the new mean, and what the optimizer has for the rows."""
    grads = jax.grad(loss, argnums=(0, 1))(mean, rows, indices, targets)
    (update, for_rows), state = optimizer.update(grads, state)
    return state, optax.apply_updates(mean, update), for_rows


def batches(data: Batch, epoch: int) -> Iterator[Batch]:
    """All have one shape, so each epoch leaves out a few ratings."""
    order = np.random.default_rng(epoch).permutation(len(data.ratings))
    size = min(BATCH_SIZE, len(order))
    for lines in order[: len(order) // size * size].reshape(-1, size):
        yield data.take(lines)


def train(tables: rb.Tables, mean: Any, data: Batch, epochs: int, checkpoint: Path | None) -> Any:
    """Returns the learnt mean. Optax clips all gradients, and the servers step the rows."""
    by_part = optax.multi_transform({"mean": ADAGRAD, "rows": optax.identity()}, ("mean", "rows"))
    optimizer = optax.chain(optax.clip_by_global_norm(MAX_NORM), by_part)
    state, done = optimizer.init((mean, None)), 0
    if checkpoint is not None and checkpoint.exists():
        done, mean, state, saved_tables = pickle.loads(checkpoint.read_bytes())
        tables.load_state_dict(saved_tables)
        print(f"resuming after epoch {done}")
    for epoch in range(done, epochs):
        for ids, targets in batches(data, epoch):
            lookup = tables.lookup(ids)
            state, mean, grads = step(optimizer, state, mean, lookup.rows, lookup.indices, targets)
            tables.push(lookup, grads)
        if checkpoint is not None:
            unfinished = checkpoint.with_name(checkpoint.name + ".unfinished")
            unfinished.write_bytes(pickle.dumps((epoch + 1, mean, state, tables.state_dict())))
            unfinished.replace(checkpoint)
    return mean


def train_arrays(arrays: Any, mean: Any, data: Batch, epochs: int) -> tuple[Any, Any]:
    """Trains the same model with an ordinary array for each table."""
    optimizer = optax.chain(optax.clip_by_global_norm(MAX_NORM), ADAGRAD)
    state = optimizer.init((mean, arrays))
    for epoch in range(epochs):
        for ids, targets in batches(data, epoch):
            state, mean, updates = step(optimizer, state, mean, arrays, ids, targets)
            arrays = optax.apply_updates(arrays, updates)
    return arrays, mean


def rmse(prediction: Any, targets: Any) -> float:
    return float(np.sqrt(np.square(targets - prediction).mean()))


def run(bank: rowbank.Bank, data: Batch, options: argparse.Namespace) -> None:
    order = np.random.default_rng(0).permutation(len(data.ratings))
    held_out, training = order[: len(order) // 10], order[len(order) // 10 :]
    start, targets = jnp.asarray(data.ratings[training].mean()), data.ratings[held_out]
    print(f"{len(order)} ratings by {len(np.unique(data.ids['users']))} users; held-out RMSE:")
    print(f"mean rating  {rmse(start, targets):.6f}")

    init = rowbank.Normal(std=0.05)
    create = functools.partial(bank.create_table, optimizer=TABLE_ADAGRAD, init=init, reset=True)
    tables = rb.Tables({name: create(f"example_{name}", 1 + FACTORS) for name in data.ids})
    if options.compare:
        # An array needs to know all its ids beforehand, and numbers them from 0.
        known = {name: np.unique(ids) for name, ids in data.ids.items()}
        numbered = data._replace(ids={n: known[n].searchsorted(ids) for n, ids in data.ids.items()})
        arrays = {name: jnp.asarray(tables[name].lookup(ids)) for name, ids in known.items()}
        arrays, mean = train_arrays(arrays, start, numbered.take(training), options.epochs)
        prediction, _ = predict(mean, arrays, numbered.take(held_out).ids)
        print(f"in process   {rmse(prediction, targets):.6f}")

    mean = train(tables, start, data.take(training), options.epochs, options.checkpoint)
    lookup = tables.lookup(data.take(held_out).ids)
    print(f"rowbank      {rmse(predict(mean, lookup.rows, lookup.indices)[0], targets):.6f}")
    if options.compare:
        gap = max(np.abs(tables[name].lookup(known[name]) - arrays[name]).max() for name in known)
        print(f"largest difference in any row: {gap:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--epochs", type=int, default=10, help="default: %(default)s")
    parser.add_argument("--server", help="HOST:PORT of a cluster on which to replace two tables")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to, and to resume from")
    parser.add_argument("--compare", action="store_true", help="also train ordinary arrays")
    options = parser.parse_args()
    try:
        users, items, scores = ratings.read(options.file)
        with rowbank.connect(options.server) if options.server else rowbank.local() as bank:
            run(bank, Batch({"users": users, "items": items}, scores), options)
    except DataError as error:
        sys.exit(f"{options.file}: {error}")
    except rowbank.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
