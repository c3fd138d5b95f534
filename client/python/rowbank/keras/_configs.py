"""What a layer's config says of its table, and the rows that a layer made from it gets.

As in Keras, such a layer has fresh rows of its own. They are made when it is first used, unless a
checkpoint has been loaded into it by then.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import random
import secrets
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import keras

from rowbank import _conversion
from rowbank._bank import SparseVariable, Table, open_banks
from rowbank._contents import Contents, CopiedRows, InitialRows
from rowbank._dialing import scope_of
from rowbank._errors import NotFoundError
from rowbank._placement import Placement
from rowbank._saved_rows import FORMAT
from rowbank.keras._context import calls_under_way, holding
from rowbank.keras._packing import check_format
from rowbank.keras._rows import Rows
from rowbank.keras._variable import TableVariable

_CLONE = keras.models.clone_model.__code__
_copying: ContextVar[bool] = ContextVar("whether copy.deepcopy is under way", default=False)
# By the key of a table: the latest copy of its rows. And for each copy, the layers that have joined
# it, and the call of clone_model that made it.
_latest: weakref.WeakValueDictionary[tuple[int, int], Rows] = weakref.WeakValueDictionary()
_members: weakref.WeakKeyDictionary[Rows, set[str]] = weakref.WeakKeyDictionary()
_makers: weakref.WeakKeyDictionary[Rows, object] = weakref.WeakKeyDictionary()


def describe(rows: Rows, layer: str) -> dict[str, Any]:
    """`layer` tells this layer from others over the same table."""
    placement = rows.placement
    table = placement.table
    is_named = rows.is_made and not (placement.is_temporary or table.snapshot)
    described = {
        "version": FORMAT,
        "reference": table._reference(),
        "name": placement.name,
        "home": table.name if is_named else placement.home,
        "follows_optimizer": placement.follows_optimizer,
        "layer": layer,
    }
    # Keras would give the reference's tuples an encoding of its own.
    return dict(json.loads(json.dumps(described)))


def rows_from(described: dict[str, Any], initial: Callable[[], Contents] | None = None) -> Rows:
    """Returns rows that start as `initial` has them, or else by the table's initializer."""
    if described["version"] < 2:  # The weights that go with it refer to the live table too.
        table = Table._from_reference(described)
        table.describe()  # Fails now, rather than at the first batch, if the table is gone.
        return Rows(Placement(table))
    check_format(described.get("name", ""), described["version"])
    source = Table._from_reference(described["reference"])
    # Keras makes each layer by itself, so layers that shared a table come one after another.
    rows, cloning = _latest.get(source._key), _cloning()
    if (
        rows is None
        or described["layer"] in _members[rows]
        or _makers[rows] is not cloning
        or (cloning is None and _is_in_use(rows))
    ):
        rows = _latest[source._key] = _new_rows(source, described, initial)
        _members[rows], _makers[rows] = set(), cloning
    _members[rows].add(described["layer"])
    return rows


def rows_over(table: Table) -> Rows:
    """Returns the table's rows, or a copy of them for a constructor that Keras reruns to copy."""
    rows = Rows(Placement(table))
    is_cloned = _cloning() is not None and any(
        frame.f_code.co_name in ("from_config", "build_from_config", "build")
        for frame in itertools.takewhile(lambda one: one.f_code is not _CLONE, calls_under_way())
    )
    if table.snapshot or not (is_cloned or _copying.get()):
        return rows
    rows = rows_from(describe(rows, secrets.token_hex(8)), functools.partial(CopiedRows, table))
    if is_cloned:
        rows.made()  # The original may train on before the clone is used.
    return rows


def deep_copier(layer: keras.Layer) -> Callable[[Any], keras.Layer] | None:
    """Keras copies by saving and loading, but a copy must never take the original's table."""

    def copy(memo: Any) -> keras.Layer:
        with holding(_copying, True):
            load, arguments = layer.__reduce__()
            return load(*arguments)

    return copy if any(isinstance(one, TableVariable) for one in layer.weights) else None


def _cloning() -> object:
    """Returns what stands for the call of clone_model that is under way: its own `kwargs`.

    That function cannot be wrapped, since a program may have imported it before any layer exists.
    """
    frames = [frame for frame in calls_under_way() if frame.f_code is _CLONE]
    return frames[-1].f_locals["kwargs"] if frames else None


def _is_in_use(rows: Rows) -> bool:
    if isinstance(rows.placement.table, SparseVariable):
        return rows.placement.is_started or rows.was_loaded
    return rows.is_made


def _new_rows(
    source: Table, described: dict[str, Any], initial: Callable[[], Contents] | None
) -> Rows:
    banks = open_banks()
    if banks and all(scope_of(bank._origin) != scope_of(source._origin) for bank in banks):
        source._bank = banks[0]
    placement = Placement(
        _conversion.describe_like(source), follows_optimizer=described["follows_optimizer"]
    )
    placement.name, placement.alone, placement.committed = described["name"], True, True
    if isinstance(source, SparseVariable):
        initial = functools.partial(_entries_of, source)
    elif initial is None:
        # It follows keras.utils.set_random_seed(), as an initializer's seed does.
        initial = functools.partial(InitialRows, source.init, random.randint(1, 10**9))
    rows = Rows(placement, initial, None if _copying.get() else described["home"])
    if isinstance(source, SparseVariable):
        # It starts from the original's present values, unless it is loaded without the original.
        with contextlib.suppress(NotFoundError):
            rows.made()
    return rows


def _entries_of(source: SparseVariable) -> Contents:
    source.describe()
    return CopiedRows(source)
