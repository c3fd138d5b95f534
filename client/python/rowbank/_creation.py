"""Creates a table or a sparse variable, or opens the one that exists and says so."""

import contextlib
import logging
import time
from typing import Any, NamedTuple, cast

from rowbank import _job
from rowbank._arrays import ArrayLike, as_int, as_text, empty
from rowbank._entries import as_matrix
from rowbank._errors import Checking, InvalidArgumentError, NotFoundError
from rowbank._extension import native
from rowbank._spec import Initializer, Optimizer, TableInfo, Zeros, decode_info, encode_spec

_log = logging.getLogger("rowbank")


class Opened(NamedTuple):
    handle: native.Table
    earlier_steps: int
    """The steps of an earlier run, unless the caller has asked to go on from them."""


def create_table(
    connection: native.Bank, spec: dict[str, Any], reset: bool, resume: bool
) -> Opened:
    check_not_both(reset, resume)
    opened = _job.create(
        connection, spec["name"], reset, lambda anew: connection.create_table(spec, anew)
    )
    return _opened(*opened, reset, resume)


def create_sparse(
    connection: native.Bank,
    name: str,
    matrix: Any,
    shape: ArrayLike | None,
    init: Initializer | None,
    optimizer: Optimizer,
    seed: int | None,
    reset: bool,
    resume: bool,
) -> Opened:
    """Takes the arguments of `Bank.create_sparse`."""
    with Checking(as_text(name, "a table's name")):
        coo = as_matrix(matrix, shape, with_values=init is None)
        if coo.values is None and init is None:
            raise InvalidArgumentError("a pattern without values needs init=")
        rows, columns = cast("tuple[int, int]", coo.shape)
        columns = as_int(columns, "the number of columns", 1, 2**31 - 1)
        rows = as_int(rows, "the number of rows", 1)
    init = Zeros() if init is None else init
    spec = encode_spec(name, 1, rows, None, optimizer, init, seed, "float32") | {"dim": columns}
    entries = (coo.rows, coo.columns, empty(0) if coo.values is None else coo.values, None)

    def make(anew: bool, any_values: bool) -> tuple[native.Table, bool]:
        return native.create_sparse(connection, spec, entries, anew, any_values)

    check_not_both(reset, resume)
    if reset or resume:
        opened = _job.create(connection, name, reset, lambda anew: make(anew, True))
    elif coo.values is not None and _job.is_later_rank_without_group():
        # The first rank compares its values, and this one may have drawn others. Those that have
        # been trained are an earlier run's, which the first rank may never ask for.
        found = _wait_for_first_rank(connection, name)
        opened = make(False, found is None or found.step == 0)
    else:
        # The first rank's values count, as they do for a dense weight.
        opened = _job.first_or_later(connection, name, lambda is_first: make(False, not is_first))
    return _opened(*opened, reset, resume)


def _wait_for_first_rank(connection: native.Bank, name: str) -> TableInfo | None:
    """Returns None if the table does not appear, since a script may ask on one rank alone."""
    deadline = time.monotonic() + _job.PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(NotFoundError):
            return decode_info(connection.open_table(name).describe())
        time.sleep(0.05)
    return None


def check_not_both(reset: bool, resume: bool) -> None:
    if reset and resume:
        raise InvalidArgumentError(
            "pass resume=True to keep a table's rows or reset=True, not both"
        )


def _opened(handle: native.Table, existed: bool, reset: bool, resume: bool) -> Opened:
    if reset or not existed:
        return Opened(handle, 0)
    info = decode_info(handle.describe())
    _log_resuming(info, resume)
    return Opened(handle, 0 if resume else info.step)


def _log_resuming(info: TableInfo, asked: bool) -> None:
    # A warning is what Python shows unasked, and old rows can spoil a new experiment. A sparse
    # variable has rows from the start.
    trained = info.rows_stored if info.nnz is None else info.step
    _log.log(
        logging.WARNING if (trained and not asked) or info.altered else logging.INFO,
        "Resuming table %r at step %d, with %d rows stored%s; reset=True starts afresh",
        info.name,
        info.step,
        info.rows_stored,
        _alterations(info),
    )


def _alterations(info: TableInfo) -> str:
    settings = vars(info) | vars(info.optimizer)
    kept = ", ".join(f"{name}={settings[name]}" for name in info.altered)
    return kept and f" and as it has been altered: {kept}"
