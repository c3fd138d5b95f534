"""A handle to one table."""

from __future__ import annotations

import contextlib
import numbers
import queue
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np

from rowbank._arrays import ArrayLike, Floats, Ids, as_float, as_ids, as_int, as_rows
from rowbank._bags import Bags, Mode
from rowbank._changes import ChangeBatch, read_changes
from rowbank._credentials import ANONYMOUS, Credentials
from rowbank._errors import Checking, InvalidArgumentError, warn_of_rejected
from rowbank._extension import native
from rowbank._inspection import InspectionCalls
from rowbank._keys import Names, Texts, as_names, as_texts
from rowbank._policies import FIELDS, encode_settings
from rowbank._slices import as_slices
from rowbank._spec import Initializer, Optimizer, TableInfo, decode_info
from rowbank._transfer import ExportCalls

if TYPE_CHECKING:
    from rowbank import _native
    from rowbank._bank import Bank
    from rowbank._pending import Pending
    from rowbank._sparse import SparseVariable

_Batch: TypeAlias = tuple[Ids | Texts, Floats]

_REFERENCE_VERSION = 1
# to_dense() reads about this many floats a call, so that it needs little beyond its result.
_DENSE_BATCH_FLOATS = 1 << 24


class Table(InspectionCalls, ExportCalls):
    """A handle to one table, from `Bank.create_table` or `Bank.table`. Safe across threads.

    Ids may be lists, arrays of any integer type or a framework's tensors, in any shape. A uint64
    counts by its bits. A table of string keys takes str or bytes wherever others take ids.

    Once the table is dropped, reset or restored, calls raise NotFoundError.

    A copy or a pickle of a handle refers to the same live rows. Handles to one table are equal.
    """

    def __init__(self, fields: dict[str, Any], origin: dict[str, Any], bank: Bank | None) -> None:
        self._fields = fields
        self._info = decode_info(fields)
        self._key: tuple[int, int] = (fields["id"], fields["generation"])
        self._origin = origin
        self._bank = bank
        self._borrows_bank = bank is None

    @property
    def name(self) -> str:
        return self._info.name

    @property
    def dim(self) -> int:
        """Floats in a row."""
        return self._info.dim

    @property
    def rows(self) -> int | None:
        """Ids lie in [0, rows). If None, every int64 is an id."""
        return self._info.rows

    @property
    def padding_id(self) -> int | None:
        """The id that reads as zeros and ignores writes."""
        return self._info.padding_id

    @property
    def keys(self) -> str:
        """What names the rows: "integer" or "string"."""
        return self._info.keys

    @property
    def padding_key(self) -> str | None:
        """The string key that reads as zeros and ignores writes. `padding_id` is its id."""
        return self._info.padding_key

    @property
    def optimizer(self) -> Optimizer:
        """As this handle last saw it: see `describe`."""
        return self._info.optimizer

    @property
    def frozen(self) -> bool:
        """Whether the table refuses writes, as this handle last saw it: see `describe`."""
        return self._info.frozen

    @property
    def init(self) -> Initializer:
        return self._info.init

    @property
    def seed(self) -> int:
        return self._info.seed

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """How values are stored: NumPy's float32 or float16, or "bfloat16", which NumPy lacks.

        Each equals its name. Arrays are float32 whichever it is.
        """
        return "bfloat16" if self._info.dtype == "bfloat16" else np.dtype(self._info.dtype)

    @property
    def bank(self) -> Bank:
        """The connection that this handle uses."""
        if self._bank is None or (self._borrows_bank and self._bank.closed):
            from rowbank._bank import bank_for_unpickled_table

            self._bank = bank_for_unpickled_table(self._origin)
        return self._bank

    def describe(self) -> TableInfo:
        """The spec, with the rows stored and the step as the servers count them now.

        It also brings this handle's `optimizer` and `frozen` up to date with others' alterations.
        """
        return self._observe(self._handle().describe())

    def alter(
        self,
        *,
        lr: float | None = None,
        weight_decay: float | None = None,
        admit_after: int | None = None,
        admit_window: int | None = None,
        expire_after_steps: int | None = None,
        expire_after_seconds: int | None = None,
        keep_changes_seconds: int | None = None,
        frozen: bool | None = None,
    ) -> TableInfo:
        """Changes the table for every client, durably. Its rows stay, and so do all handles to it.

        The settings are those of the optimizer and of `Bank.create_table`. None leaves one as it
        is, and 0 turns expiry off. This Bank's earlier writes apply first. A freeze returns once
        the writes that others had begun are whole.
        """
        with Checking(self.name):
            settings = encode_settings(
                lr=lr,
                weight_decay=weight_decay,
                admit_after=admit_after,
                admit_window=admit_window,
                expire_after_steps=expire_after_steps,
                expire_after_seconds=expire_after_seconds,
                keep_changes_seconds=keep_changes_seconds,
                frozen=frozen,
            )
        self.bank.flush()
        return self._observe(native.alter(self._handle(), settings))

    def sweep(self) -> int:
        """Deletes the expired rows now, as the servers soon would, and returns how many.

        Lookups and scans never show such rows, but `len` counts them until they are swept.
        """
        return native.sweep(self._handle())

    def reopen(self) -> None:
        """Points this handle, and so the layers that hold it, at the table that has its name now.

        That is the way on after a restore or a reset. The table must have the same shape.
        """
        present = self.bank.table(self.name)
        self._check_fits(present._info, "the table that now has its name")
        if present != self:
            self.bank._handles.pop(self._key, None)
        self._fields, self._info, self._key = present._fields, present._info, present._key

    def __len__(self) -> int:
        """The rows stored: those that have been written and not deleted."""
        return self.describe().rows_stored

    def __bool__(self) -> bool:
        return True

    def lookup(self, ids: ArrayLike) -> Floats:
        """The rows of `ids`, in an array of shape `ids.shape + (dim,)`. Stores nothing."""
        return self.bank.lookup([(self, ids)])[0]

    def lookup_async(self, ids: ArrayLike | Bags) -> Pending[Floats]:
        """As `lookup`, in the background. See `Bank.lookup_async`."""
        return self.bank._start_lookup([(self, ids)], False, lambda found: found[0].values)

    def prefetch(self, ids: ArrayLike | Bags) -> None:
        """Warms the servers' caches for a coming lookup. See `Bank.prefetch`."""
        self.bank.prefetch([(self, ids)])

    def lookup_pooled(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        mode: Mode = "sum",
    ) -> Floats:
        """One row for each bag. See `Bags` for the arguments."""
        with Checking(self.name):
            bags = Bags(ids, offsets, weights, mode)
        return self.lookup(bags)

    def push(
        self,
        ids: ArrayLike | Bags,
        grads: ArrayLike | None = None,
        *,
        lr: float | None = None,
        step: int | None = None,
    ) -> None:
        """One step of the table's optimizer. The gradients of duplicate ids are summed first.

        Takes ids and a gradient for each; `Bags` and a gradient for each bag; or one
        `IndexedSlices`, `tf.IndexedSlices` or sparse `torch.Tensor`. `lr` replaces the optimizer's
        rate for this push. `step` counts from 1, and is by default one more than the highest yet.
        """
        self.bank.push([(self, together(ids, grads))], lr=lr, step=step)

    def push_async(
        self,
        ids: ArrayLike | Bags,
        grads: ArrayLike | None = None,
        *,
        lr: float | None = None,
        step: int | None = None,
    ) -> Pending[None]:
        """As `push`, in the background. See `Bank.push_async`."""
        return self.bank.push_async([(self, together(ids, grads))], lr=lr, step=step)

    def push_pooled(
        self,
        ids: ArrayLike,
        offsets: ArrayLike | None,
        grads: ArrayLike,
        weights: ArrayLike | None = None,
        mode: Mode = "sum",
        *,
        lr: float | None = None,
        step: int | None = None,
    ) -> None:
        """One step from the gradient of `lookup_pooled`'s result. For "max", see `SavedLookup`."""
        with Checking(self.name, write=True):
            bags = Bags(ids, offsets, weights, mode)
        self.push(bags, grads, lr=lr, step=step)

    def assign(self, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        """Sets rows, given as for `push`. Of duplicate ids the last counts.

        Like `scatter_add` and `scatter_sub`, it leaves the optimizer's state and the step alone.
        """
        rows = self._rows(together(ids, values), "values")
        warn_of_rejected(self.bank._handle_for_write(self).assign(*rows))

    def scatter_add(self, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        """Adds to rows. Duplicate ids are summed."""
        rows = self._rows(together(ids, values), "values")
        warn_of_rejected(self.bank._handle_for_write(self).scatter_add(*rows))

    def scatter_sub(self, ids: ArrayLike, values: ArrayLike | None = None) -> None:
        """Subtracts from rows. Duplicate ids are summed."""
        rows = self._rows(together(ids, values), "values")
        warn_of_rejected(self.bank._handle_for_write(self).scatter_sub(*rows))

    def delete(self, ids: ArrayLike) -> None:
        """Forgets rows and their optimizer state, so that they read as their initial values."""
        with Checking(self.name, write=True):
            names = as_names(self, ids)
        self.bank._handle_for_write(self).delete(names)

    def to_dense(self) -> Floats:
        """The whole of a table that was created with `rows=`, as a (rows, dim) array."""
        if self.rows is None:
            raise InvalidArgumentError(
                f"table {self.name!r}: to_dense() needs a table created with rows=; "
                "scan() reads the stored rows of any table"
            )
        dense = np.empty((self.rows, self.dim), np.float32)
        batch = _DENSE_BATCH_FLOATS // self.dim
        for start in range(0, self.rows, batch):
            out = dense[start : start + batch]
            ids = np.arange(start, start + len(out), dtype=np.int64)
            self.bank._connection().lookup([(self._handle(), ids, None, out, None)])
        return dense

    def prune(self, keep: float) -> SparseVariable:
        """Replaces this table with a sparse variable of its entries of largest magnitude.

        They keep their optimizer state, and the step goes on. Of equal ones, those in earlier rows
        and columns stay. The table must have been created with `rows=`, or be a sparse variable.
        Other connections' writes to it wait meanwhile, and then raise NotFoundError, as all calls
        on this handle do: use the one that is returned.

        Args:
            keep: A float is a share of the present entries, from 0 to 1. An int is a count.
        """
        with Checking(self.name):
            is_count = isinstance(keep, numbers.Integral)
            amount = as_int(keep, "keep", 0) if is_count else as_float(keep, "keep")
        bank = self.bank
        bank.flush()
        if isinstance(amount, int):
            pruned = native.prune_to_count(bank._connection(), self._handle(), amount)
        else:
            pruned = native.prune_to_share(bank._connection(), self._handle(), amount)
        bank._handles.pop(self._key, None)  # With its pattern, if it has one.
        return cast("SparseVariable", bank._adopt(pruned))

    def changes(self, since: str | None = None) -> Iterator[ChangeBatch]:
        """Yields the rows that were written or deleted since a cursor, until it has caught up.

        The table needs `keep_changes_seconds`. Without a cursor, every stored row comes. A cursor
        that is too old, or from before a restore, raises StaleCursorError.
        """
        return read_changes(self, since)

    def scan(self) -> Iterator[_Batch]:
        """Yields every stored row once, as batches of (ids, rows), in no stated order.

        A table of string keys gives those in place of the ids, as an array of str.

        It sees all writes acknowledged before the first batch is asked for, and perhaps later ones.
        """
        handle = self._handle()
        batches: queue.Queue[_Batch | Exception | None] = queue.Queue(2)
        abandoned = threading.Event()

        def offer(item: _Batch | Exception | None) -> bool:
            if not abandoned.is_set():
                batches.put(item)
            return not abandoned.is_set()

        def visit(names: Ids | list[str], values: Floats) -> bool:
            ids = as_texts(names) if isinstance(names, list) else names
            return offer((ids, values.reshape(-1, self.dim)))

        def read() -> None:
            try:
                handle.scan(visit, abandoned.is_set)
                offer(None)
            except Exception as error:
                offer(error)

        def take() -> _Batch | Exception | None:
            while True:
                # A signal that lands on another thread does not end a wait without a timeout.
                with contextlib.suppress(queue.Empty):
                    return batches.get(timeout=0.1)

        threading.Thread(target=read, name="rowbank-scan", daemon=True).start()
        try:
            while (batch := take()) is not None:
                if isinstance(batch, Exception):
                    raise batch
                yield batch
        finally:
            abandoned.set()
            while not batches.empty():
                batches.get()

    def __eq__(self, other: object) -> bool:
        return self._key == other._key if isinstance(other, Table) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.name)  # Which reopen() keeps.

    def __repr__(self) -> str:
        bound = "" if self.rows is None else f" rows={self.rows}"
        bound += ' keys="string"' if self.keys == "string" else ""
        return f"<rowbank.Table {self.name!r} dim={self.dim}{bound} at {self._origin['address']}>"

    def __copy__(self) -> Table:
        return self

    def __deepcopy__(self, memo: object) -> Table:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Table._from_reference, (self._reference(), self._latest_origin()["credentials"])

    def _latest_origin(self) -> dict[str, Any]:
        return self._origin if self._bank is None else self._bank._origin

    def _reference(self) -> dict[str, Any]:
        """What finds this table again from another process. It survives JSON.

        It names no file of credentials: a model from a stranger could otherwise have any file sent
        to any address as a token.
        """
        origin = dict(self._latest_origin())
        if origin.pop("credentials") == ANONYMOUS:
            origin["anonymous"] = True
        return {"version": _REFERENCE_VERSION, "bank": origin, "table": dict(self._fields)}

    @classmethod
    def _from_reference(
        cls, reference: dict[str, Any], credentials: Credentials | None = None
    ) -> Table:
        """A handle that connects, and checks that the table is still the same, at its first call.

        Failing any sooner would hang a multiprocessing.Pool, which loses a task that it cannot
        unpickle.
        """
        if reference["version"] > _REFERENCE_VERSION:
            raise InvalidArgumentError(
                f"this table handle was saved in format {reference['version']} by a newer "
                f"Rowbank; this one reads format {_REFERENCE_VERSION}"
            )
        from rowbank._sparse import class_of

        origin = dict(reference["bank"])
        by_default = ANONYMOUS if origin.pop("anonymous", False) else Credentials()
        origin["credentials"] = credentials or by_default
        return class_of(reference["table"])(dict(reference["table"]), origin, None)

    def _check_fits(self, other: TableInfo, what: str) -> None:
        """Refuses a table that a layer built on this one could not use in its place."""
        if (self._info.nnz is None) != (other.nnz is None):
            own_kind, its = ("dense", "sparse") if self._info.nnz is None else ("sparse", "dense")
            raise InvalidArgumentError(f"table {self.name!r} is {own_kind}, but {what} is {its}")
        for field in ("dim", "keys", "rows", "padding_id"):
            own, theirs = getattr(self._info, field), getattr(other, field)
            if own != theirs:
                raise InvalidArgumentError(
                    f"table {self.name!r} has {field}={own}, but {what} has {field}={theirs}"
                )

    def _observe(self, fields: dict[str, Any]) -> TableInfo:
        """Takes over what can have been altered from a description, which it returns."""
        self._fields = self._fields | {name: fields[name] for name in ("optimizer", *FIELDS)}
        self._info = decode_info(self._fields)
        return decode_info(fields)

    def _handle(self) -> _native.Table:
        return self.bank._handle(self)

    def _entries(self, given: Any) -> _native._Update | None:
        """A write that names single entries, which only a sparse variable takes."""
        return None

    def _rows(self, given: Any, what: str) -> tuple[Names, Floats, tuple[int, int] | None]:
        """The ids, rows and dense shape of a write, from a pair or any kind of IndexedSlices."""
        with Checking(self.name, write=True):
            if isinstance(given, tuple) and len(given) == 2:
                ids = as_names(self, given[0])
                return ids, as_rows(given[1], ids.shape, self.dim, what), None
            slices = as_slices(given)
            ids = slices._names() if slices._keys else as_ids(slices.indices)
            return ids, as_rows(slices.values, ids.shape, self.dim, what), slices.dense_shape


def together(ids: Any, rows: Any) -> Any:
    """The one or two arguments of a write, as one gradient of `Bank.push`."""
    if rows is not None:
        return ids, rows
    # A tuple of two ids must not pass for an id and its row.
    return list(ids) if type(ids) is tuple and len(ids) == 2 else ids
