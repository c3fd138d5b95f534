"""Rowbank's tables in a JAX program.

    import rowbank.jax as rb

    tables = rb.Tables({"users": users, "items": items})

    lookup = tables.lookup({"users": user_ids, "items": item_ids})   # one round trip
    row_grads = jax.jit(jax.grad(loss))(lookup.rows, lookup.indices)
    tables.push(lookup, row_grads)                                   # one more

In `loss`, `rows["users"][indices["users"]]` reads as it would from an ordinary array.
docs/guides/jax.md is the manual.
"""

from rowbank.jax._indices import BagIndices, Indices
from rowbank.jax._lookup import Lookup
from rowbank.jax._rows import Rows
from rowbank.jax._state_dict import snapshot_of
from rowbank.jax._tables import Tables

__all__ = ["BagIndices", "Indices", "Lookup", "Rows", "Tables", "snapshot_of"]

# Tracebacks and pickles show the public names, which outlast the private modules.
for _name in __all__:
    globals()[_name].__module__ = __name__
del _name
