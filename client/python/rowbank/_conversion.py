"""Finds a table for the values of a framework's own embedding layer."""

from __future__ import annotations

import logging
import secrets

from rowbank import _job, _users
from rowbank._bank import Bank, Table
from rowbank._contents import Contents
from rowbank._errors import AlreadyExistsError
from rowbank._placement import Placement, displace, find, neighbours
from rowbank._policies import ADMIT_WINDOW
from rowbank._spec import Initializer, Optimizer, check_fits, encode_spec

_log = logging.getLogger("rowbank")
_NO_POLICIES = {
    "admit_after": 1,
    "admit_window": ADMIT_WINDOW,
    "expire_after_steps": 0,
    "expire_after_seconds": 0,
    "keep_changes_seconds": 0,
    "frozen": False,
}


def describe_matrix(
    bank: Bank, name: str, shape: tuple[int, int], rule: Optimizer, init: Initializer, seed: int
) -> Table:
    """Returns a handle to no table, which stands for a plain bounded one until there is one."""
    spec = encode_spec(name, shape[1], shape[0], None, rule, init, seed, "float32") | _NO_POLICIES
    bank._connection()
    identity = {"id": secrets.randbits(64), "generation": 0, "nnz": None, "altered": ()}
    return Table(spec | identity, bank._origin, bank)


def describe_like(table: Table) -> Table:
    """Returns such a handle for the spec of a table that may be gone, or be somebody else's."""
    fields = {name: value for name, value in table._fields.items() if name != "snapshot"}
    table.bank._connection()
    return type(table)(
        fields | {"id": secrets.randbits(64), "generation": 0}, table.bank._origin, table.bank
    )


def check_resumable(wanted: Table) -> None:
    if (named := find(wanted.bank, wanted.name)) is not None:
        check_fits(wanted._info, named._info, "the table of that name on the servers")


def place(
    wanted: Table, contents: Contents, *, follows_optimizer: bool, resume: bool, reset: bool
) -> Placement:
    """Gives a layer the named table, or a temporary one if somebody else needs that one's rows."""
    bank, name = wanted.bank, wanted.name
    placement = Placement(wanted, follows_optimizer=follows_optimizer)
    placement.committed, placement.keeps_state = True, not follows_optimizer

    def work() -> None:
        named = find(bank, name)
        if named is None or reset:
            placement.occupy(contents, named, undoable=False)
        elif resume:
            placement.open(named)
            bank._resumed.add(named._key)
        elif neighbours(named):
            placement.leave_home(contents, earlier_steps=named.describe().step)
        else:
            _meet_others(placement, named, contents)

    def work_or_yield() -> None:
        try:
            work()
        except AlreadyExistsError:
            work()  # Another process has just made it.

    if _job.is_later_rank_without_group():
        if resume and (named := find(bank, name)) is not None:
            placement.open(named)
        else:
            placement.leave_home(contents)
            placement.joins_home = True
        return placement
    if reset and (named := find(bank, name)) is not None:
        displace(named)
    if not placement.for_job(
        "create", work_or_yield, lambda: "" if resume else contents.fingerprint
    ):
        placement.leave_home(contents)
        placement.joins_home = True
    return placement


def _meet_others(placement: Placement, named: Table, contents: Contents) -> None:
    others = [user for user in _users.others(named) if not user.same_job]
    step = named.describe().step
    if trainer := next((user for user in others if user.training), None):
        check_fits(placement.table._info, named._info, f"the one that {trainer.description} trains")
        _log.warning(
            "Table %r is being trained by %s, and this model joins that job. Pass another prefix= "
            "for a run of its own",
            named.name,
            trainer.description,
        )
        placement.open(named)
        placement.table._earlier_steps = step  # Until its first step, it writes to a copy.
    elif step or others or named.frozen:
        placement.leave_home(contents, earlier_steps=step)
    else:
        placement.occupy(contents, named, undoable=True)
