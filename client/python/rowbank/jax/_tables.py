"""A model's tables: their lookups, their pushes and their part of a checkpoint."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import jax

from rowbank._arrays import as_float, as_int, as_text
from rowbank._bank import Bank, SparseVariable, Table
from rowbank._errors import (
    Checking,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
)
from rowbank._extension import native
from rowbank._freezes import FreezePoller, push_unless_frozen
from rowbank._placement import Placement
from rowbank._saves import cluster_of
from rowbank.jax import _state_dict
from rowbank.jax._lookup import Lookup, Stage


class Tables(Mapping[str, Table]):
    """The tables of one model, under names of its own. It stays outside `jax.jit`.

    As a mapping it gives the table that has the model's rows now. After a load, that may be another
    than the one it was given. `copy.deepcopy` gives tables with rows of their own.
    """

    def __init__(self, tables: Mapping[str, Table]) -> None:
        _check_tables(tables)
        self._placements = {name: Placement(table) for name, table in tables.items()}
        for placement in self._placements.values():
            # A model that resumes needs these rows, also before its first step.
            placement.committed = placement.only_opened = placement.table._resumes
        self._ragged_sizes: dict[str, dict[str, int]] = {name: {} for name in tables}
        self._poller = FreezePoller()
        self._last_load = object()
        self._is_half_loaded = False
        self._has_unfinished_push = False

    def __getitem__(self, name: str) -> Table:
        return self._placements[name].table

    def __iter__(self) -> Iterator[str]:
        return iter(self._placements)

    def __len__(self) -> int:
        return len(self._placements)

    def __repr__(self) -> str:
        return f"rowbank.jax.Tables({dict(self)})"

    def lookup(self, requests: Mapping[str, Any], *, ragged_size: int | None = None) -> Lookup:
        """Fetches the rows that one step needs, in one round trip.

        Args:
            requests: For some of the tables, by name: ids, string keys or `rowbank.Bags`, or any
                dicts and tuples of those.
            ragged_size: The number of ids to which each `Bags` with offsets is padded. By default
                it follows from the first batch, and grows if a later one does not fit.
        """
        self._check_names(requests, "a dict from the names of tables to their ids")
        fixed = None if ragged_size is None else as_int(ragged_size, "ragged_size", 1, 2**31 - 1)
        self._settle()
        tables = {name: self[name] for name in requests}
        self._poller.refresh(one for one in tables.values() if one.frozen and not one.snapshot)
        return Lookup(self._bank, tables, requests, self._ragged_sizes, fixed, self._epoch)

    def push(self, lookup: Lookup, grads: Mapping[str, Any], *, lr: Any = None) -> None:
        """Takes one step of each table's optimizer, in one round trip. All is checked first.

        Each lookup takes one push. A gradient of nothing but zeros, which is how Optax skips a
        step, does not count as one. If a push was cut short, calling again finishes it.

        Args:
            lookup: The one whose rows were differentiated.
            grads: The gradient of `lookup.rows`. A table that is left out takes no step.
            lr: Replaces the optimizers' rates for this step: one number, or a dict by name.
        """
        with Checking(write=True):
            self._check_pushable(lookup)
        self._settle()
        if lookup._stage is Stage.CUT_SHORT:
            lookup._stage = Stage.PUSHED
            return
        with Checking(write=True):
            rates, gradients = self._rates(lr), lookup._gradients(grads)
            self._start_training([self._placements[name] for name in gradients])
        if not gradients:
            return
        # A KeyboardInterrupt may come before, during or after the write, and does not say which.
        taken = native.pushes_taken()
        try:
            push_unless_frozen(
                self._bank,
                {self[name]: one for name, one in gradients.items()},
                lr={self[name]: one for name, one in rates.items()},
            )
            lookup._stage = Stage.PUSHED
        except BaseException:
            if native.pushes_taken() != taken:
                lookup._stage, self._has_unfinished_push = Stage.CUT_SHORT, True
            raise
        finally:
            for name in gradients:
                self._placements[name].note_step()

    def state_dict(self) -> dict[str, Any]:
        """Returns each table's rows, optimizer state and step, as a pytree of NumPy arrays.

        Tables above `rowbank.max_tensor_bytes()` stay on the servers, in a new snapshot that the
        result names: see `snapshot_of`.
        """
        self._settle()
        return _state_dict.save(self._placements, self._ragged_sizes)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes back to what `state_dict` returned. All is checked before any table changes.

        A table that another job or model uses is left alone, and this model gets rows of its own.
        The tables keep their settings, and earlier lookups can no longer be pushed.
        """
        self._bank.flush()
        saved = _state_dict.read(self, state)
        versions = [one.version for one in self._placements.values()]
        try:
            for name, placement in self._placements.items():
                placement.state_in_use = False
                placement.load(saved[name].contents)
        except BaseException:
            self._is_half_loaded |= versions != [one.version for one in self._placements.values()]
            raise
        self._last_load, self._is_half_loaded = object(), False
        self._ragged_sizes = {name: one.ragged_sizes for name, one in saved.items()}

    def __deepcopy__(self, memo: object) -> Tables:
        self._settle()
        other = Tables(self)
        other._placements = {name: one.independent_copy() for name, one in self._placements.items()}
        other._ragged_sizes = {name: dict(one) for name, one in self._ragged_sizes.items()}
        return other

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError(
            "rowbank.jax.Tables hold no rows themselves: store their state_dict(), or copy them "
            "with copy.deepcopy()"
        )

    @property
    def _bank(self) -> Bank:
        return next(iter(self.values())).bank

    @property
    def _epoch(self) -> tuple[Any, ...]:
        """Changes when the rows are replaced. It also tells these tables' lookups from others."""
        return self._last_load, *(one.epoch for one in self._placements.values())

    def _settle(self) -> None:
        """Makes sure that the tables are those of one moment."""
        if self._is_half_loaded:
            raise FailedPreconditionError(
                "the last load_state_dict() stopped after it had loaded some of the tables: call "
                "it again"
            )
        if self._has_unfinished_push:
            self._bank.flush()
            self._has_unfinished_push = False

    def _check_names(self, given: Any, expected: str) -> None:
        if not isinstance(given, Mapping):
            raise InvalidTypeError(f"expected {expected}, not a {type(given).__name__}")
        for name in given:
            if name not in self._placements:
                raise InvalidArgumentError(f"{name!r} is not among the names {list(self)}")

    def _check_pushable(self, lookup: Lookup) -> None:
        if not isinstance(lookup, Lookup):
            raise InvalidTypeError(f"expected the result of lookup(), not {type(lookup).__name__}")
        if lookup._epoch != self._epoch:
            raise FailedPreconditionError(
                "this lookup was made before the tables were loaded or restored, or by other "
                "Tables, so its gradient does not belong to these rows. Look up again"
            )
        if lookup._stage is Stage.PUSHED:
            raise FailedPreconditionError(
                "this lookup's gradient has been pushed already. Look up again for the next step, "
                "or add the gradients of several losses and push their sum"
            )
        if jax.process_count() > 1:
            raise FailedPreconditionError(
                f"rowbank.jax trains from one process, but this job has {jax.process_count()}, "
                "each of which would apply the step"
            )

    def _rates(self, lr: Any) -> dict[str, float]:
        rates = lr if isinstance(lr, Mapping) else dict.fromkeys(self, lr)
        self._check_names(rates, "a rate")
        if any(map(callable, rates.values())):
            raise InvalidTypeError("lr must be a number: pass a schedule's value, schedule(count)")
        return {name: as_float(one, "lr") for name, one in rates.items() if one is not None}

    @staticmethod
    def _start_training(placements: list[Placement]) -> None:
        waiting = [one for one in placements if one.home is not None or not one.is_started]
        for placement in waiting:
            placement.check_not_rerun(with_own_job=True)
        for placement in waiting:
            placement.return_home(all_ranks_will=False)
            placement.start_training()


def _check_tables(tables: Mapping[str, Table]) -> None:
    if not isinstance(tables, Mapping) or not tables:
        raise InvalidTypeError(f"expected a dict from names to tables, not {tables!r}")
    names: dict[Table, str] = {}
    for name, table in tables.items():
        as_text(name, "the name of a table")
        if not isinstance(table, Table) or isinstance(table, SparseVariable):
            raise InvalidTypeError(f"{name!r} must be a dense rowbank.Table, not {table!r}")
        if (first := names.setdefault(table, name)) != name:
            raise InvalidArgumentError(
                f"table {table.name!r} is given as both {first!r} and {name!r}. Give it once, and "
                f"look up its features together: {{{first!r}: {{'a': ids, 'b': other_ids}}}}"
            )
    if len({cluster_of(table.bank) for table in names}) > 1:
        raise InvalidArgumentError(
            "the tables are on several clusters or namespaces: make a Tables for each"
        )
