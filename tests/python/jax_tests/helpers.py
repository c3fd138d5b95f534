"""One model twice: over tables, and over ordinary arrays with Optax."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

import rowbank
import rowbank.jax as rb

ROWS, DIM = 40, 3
ADAGRAD = optax.adagrad(0.3), rowbank.Adagrad(0.3, initial_accumulator_value=0.1 + 1e-7, eps=0)


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-5, 1e-5), actual, expected)


def assert_same(actual, expected):
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def dense_only(transformation):
    """Steps the first of (params, rows), and leaves the gradient of the second as it is."""
    by_part = {"dense": transformation, "rows": optax.identity()}
    return optax.multi_transform(by_part, ("dense", "rows"))


def arrays_of(tables):
    return {name: table.to_dense() for name, table in tables.items()}


def steps_of(tables):
    return [table.describe().step for table in tables.values()]


def squares(rows, indices):
    """A loss that reads every feature of every table."""

    def is_feature(node):
        return isinstance(node, rb.Indices | rb.BagIndices)

    features = [(name, one) for name in rows for one in jax.tree.leaves(indices[name], is_feature)]
    return sum(jnp.square(rows[name][one] - 1).sum() for name, one in features)


_gradient = jax.jit(jax.grad(squares))


def gradient_of(lookup):
    return _gradient(lookup.rows, lookup.indices)


def train(tables, requests, **options):
    lookup = tables.lookup(requests)
    tables.push(lookup, gradient_of(lookup), **options)


class Twins:
    """Trains `loss(params, rows, indices, *more)` both ways. `wrap` adds to both optimizers."""

    def __init__(self, tables, loss, rule=ADAGRAD[0], wrap=lambda optimizer: optimizer):
        self.tables = tables
        self.params = jnp.linspace(0.5, 1.5, DIM)
        self.plain = self.params, jax.tree.map(jnp.asarray, arrays_of(tables))
        ours, theirs = wrap(dense_only(rule)), wrap(rule)
        self._states = [ours.init((self.params, None)), theirs.init(self.plain)]

        def step(optimizer, state, values, *batch):
            grads = jax.grad(loss, argnums=(0, 1))(*values, *batch)
            norm = jnp.sqrt(sum(jnp.square(leaf).sum() for leaf in jax.tree.leaves(grads)))
            return *optimizer.update(grads, state, values), norm

        self._steps = [jax.jit(functools.partial(step, one)) for one in (ours, theirs)]

    def step(self, requests, *more, **options):
        """Takes a step, compares all weights, and returns the global norm."""
        lookup = self.tables.lookup(requests)
        (update, grads), self._states[0], norm = self._steps[0](
            self._states[0], (self.params, lookup.rows), lookup.indices, *more
        )
        self.tables.push(lookup, grads, **options)
        self.params = optax.apply_updates(self.params, update)

        updates, self._states[1], expected_norm = self._steps[1](
            self._states[1], self.plain, requests, *more
        )
        self.plain = optax.apply_updates(self.plain, updates)
        assert_close((self.params, arrays_of(self.tables), norm), (*self.plain, expected_norm))
        return norm
