"""Checks the lookups and pushes of many tables, and puts them as the extension takes them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from rowbank._arrays import as_float, as_ids, as_int, as_rows, empty
from rowbank._bags import Bags, SavedLookup
from rowbank._errors import Checking, InvalidTypeError
from rowbank._extension import native
from rowbank._keys import Names, as_names, ids_of
from rowbank._table import Table

if TYPE_CHECKING:
    from rowbank import _native


def encode_lookups(
    requests: Any, handle_of: Callable[[Table], _native.Table], *, save: bool, copy: bool
) -> tuple[list[_native._Lookup], list[SavedLookup]]:
    """The lookups, and their results to be. With `copy`, neither refers to the caller's arrays."""
    lookups: list[_native._Lookup] = []
    results = []
    for table, request in _pairs(requests, "ids"):
        if isinstance(request, Bags):
            ids = request._ids.copy() if copy else request._ids
            bags, shape = request._encoded(copy), request._shape
            pooled = native.PooledLookup() if save else None
        else:
            with Checking(table.name):
                ids = as_names(table, request)
            if copy or save:
                ids = ids.copy()
            bags, shape, pooled = None, ids.shape, None
        out = empty(*shape, table.dim)
        lookups.append((handle_of(table), ids, bags, out, pooled))
        results.append(SavedLookup(table, out, ids, pooled))
    return lookups, results


def encode_prefetches(
    requests: Any, handle_of: Callable[[Table], _native.Table]
) -> list[tuple[_native.Table, _native._Ids]]:
    prefetches = []
    for table, request in _pairs(requests, "ids"):
        with Checking(table.name):
            ids = request._ids if isinstance(request, Bags) else as_names(table, request)
        prefetches.append((handle_of(table), ids_of(ids)))
    return prefetches


def encode_pushes(
    gradients: Any, lr: Any, step: Any, handle_of: Callable[[Table], _native.Table]
) -> list[_native._Push]:
    pushes: list[_native._Push] = []
    for table, gradient in _pairs(gradients, "gradient"):
        entries = table._entries(gradient)
        ids: Names
        if entries is not None:
            ids, bags, values, shape = as_ids([]), None, empty(0), None
        elif isinstance(gradient, tuple) and len(gradient) == 2 and isinstance(gradient[0], Bags):
            ids, bags, shape = gradient[0]._ids, gradient[0]._encoded(), None
            with Checking(table.name):
                values = as_rows(gradient[1], gradient[0]._shape, table.dim, "grads")
        else:
            bags = None
            ids, values, shape = table._rows(gradient, "grads")
        rate = _for_table(lr, table, "lr", as_float)
        number = _for_table(step, table, "step", lambda value, what: as_int(value, what, 1))
        pushes.append((handle_of(table), ids, bags, values, shape, rate, number, entries))
    return pushes


def _pairs(items: Any, second: str) -> Iterator[tuple[Table, Any]]:
    expected = f"expected a dict or pairs of (Table, {second})"
    if not isinstance(items, Iterable):
        raise InvalidTypeError(f"{expected}, not {type(items).__name__}")
    for pair in items.items() if isinstance(items, Mapping) else items:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InvalidTypeError(f"{expected}, but one item is a {type(pair).__name__}")
        if not isinstance(pair[0], Table):
            raise InvalidTypeError(f"{expected}, but one table is a {type(pair[0]).__name__}")
        yield pair[0], pair[1]


def _for_table(option: Any, table: Table, what: str, check: Callable[[Any, str], Any]) -> Any:
    if option is None:
        return None
    if isinstance(option, Mapping):
        if not all(isinstance(key, Table) for key in option):
            raise InvalidTypeError(f"the keys of {what} must be Tables")
        option = option.get(table)
    with Checking(table.name):
        return None if option is None else check(option, what)
