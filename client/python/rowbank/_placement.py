"""Decides which table holds a layer's rows, so that no model destroys the rows of another.

A layer normally works on the named table that it was given. It gets a temporary table instead when
it is a copy, or when its rows must differ from those of a named table that somebody else needs:
another job, another model in this process, or an earlier run whose training is not to be lost.
"""

from __future__ import annotations

import collections
import copy
import gc
import json
import logging
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from rowbank import _job, _snapshots, _users
from rowbank._arrays import Floats
from rowbank._bank import Bank, SparseVariable, Table
from rowbank._builder import Temporary, building
from rowbank._contents import Contents, CopiedRows
from rowbank._dialing import scope_of
from rowbank._errors import FailedPreconditionError, NotFoundError, PermissionDeniedError
from rowbank._extension import native
from rowbank._spec import check_fits

_log = logging.getLogger("rowbank")
_all: weakref.WeakSet[Placement] = weakref.WeakSet()
# By a table's name: how often this process's layers have written to it, and how often in a step.
_writes: collections.Counter[str] = collections.Counter()
_steps: collections.Counter[str] = collections.Counter()


class Placement:
    """Where one layer's rows are.

    Attributes:
        table: The table that has them now.
        name: That of the table which the layer was given. It is the same on all ranks.
        home: If `table` is temporary, the named table whose place the layer may yet take.
        joins_home: Whether the first rank of the job makes that table, for this one to use.
        follows_optimizer: Whether the table takes its rule from the optimizer that steps it.
        keeps_state: Whether a new optimizer goes on from the state that the table has.
        state_in_use: Whether some optimizer has stepped it, whose state must outlast a load.
        state_origin: The id and the step of the saved table whose state it holds, if it does.
        committed: Whether a model has made the rows its own, by a step, a load or a conversion.
        was_saved: Whether a model that may take the table's place can have come from this one.
        only_opened: Whether it has those rows from a conversion that kept the table's own.
        alone: Whether the other ranks of a job have nothing to do with these rows.
        asynchronous: Whether each rank changes the rows by itself.
        group: The process group whose ranks share the rows. None stands for all ranks.
        padding_row: What the table's padding id reads as in this layer, unless that is zeros.
        last_snapshot: What names the latest snapshot that was taken for a checkpoint.
        aliases: What else shows these rows, by id, for as long as something refers to it.
        kept_copy: A framework's copy of all rows, if something has asked for their address.
        state_holder: Returns what stands for the table's state in the optimizer that it belongs to.
    """

    def __init__(self, table: Table, *, follows_optimizer: bool = False) -> None:
        self.table = table
        self.name = table.name
        self.home: str | None = None
        self.joins_home = False
        self.follows_optimizer = follows_optimizer
        self.keeps_state = True
        self.state_in_use = False
        self.state_origin: list[int] | None = None
        self.committed = False
        self.was_saved = False
        self.only_opened = False
        self.alone = False
        self.asynchronous = False
        self.group: Any = None
        self.padding_row: Floats | None = None
        self.last_snapshot: dict[str, Any] | None = None
        self.aliases: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.kept_copy: Any = None
        self.state_holder: Callable[[], Any] = lambda: None
        self._temporary: Temporary | None = None
        self._is_temporary = False
        self._model = object()  # Layers that are known to belong to one model share it.
        self._occasion: object = None
        self._use: _users.Use | None = None
        self._home_steps = 0  # The count in _steps when the layer left its home.
        self._replaceable: object = None  # The version of rows that are not worth an undo.
        self._started_on: tuple[int, int] | None = None
        self._inherited: list[Table] = []  # Handles of the table whose place this one has taken.
        self._epoch = 0
        self._reopenings = table._reopenings
        _all.add(self)

    @property
    def is_temporary(self) -> bool:
        return self._is_temporary

    @property
    def version(self) -> tuple[Any, ...]:
        """Changes whenever a layer of this process writes to the rows."""
        return *self.version_but_for_steps, _steps[self.table.name]

    @property
    def version_but_for_steps(self) -> tuple[Any, ...]:
        return self.table._key, _writes[self.table.name]

    @property
    def epoch(self) -> int:
        """Changes when a gradient that was computed earlier must not be applied any more."""
        if self._reopenings != self.table._reopenings:
            self._reopenings = self.table._reopenings
            self._epoch += 1
        return self._epoch

    def set_padding_row(self, values: Any) -> None:
        row = None if values is None or not np.any(values) else np.array(values, np.float32)
        for one in self._own():
            one.padding_row = row

    def note_step(self) -> None:
        _steps[self.table.name] += 1
        self.state_origin = None

    def meet(self, occasion: object, *, loading: bool = False) -> None:
        """Notes a load, a save or a step. Layers that take part in the same one form one model."""
        self._occasion = occasion
        for other in list(_all):
            if other._occasion is not occasion or other._model is self._model:
                continue
            if loading and other.name == self.name and not (self.committed or other.alone):
                self.home, self._home_steps, self._temporary = (
                    other.home,
                    other._home_steps,
                    other._temporary,
                )
                if other.table != self.table:
                    self._move_to(other.table, temporary=other._is_temporary)
            if other.table == self.table or (
                loading and other.home == self.table.name and not self.follows_optimizer
            ):
                merged = other._model
                for one in list(_all):
                    one._model = self._model if one._model is merged else one._model

    def independent_copy(self) -> Placement:
        """Returns a placement with a copy of the rows, which no other rank shares."""
        other = Placement(self.table, follows_optimizer=self.follows_optimizer)
        other.name, other.padding_row, other.alone = self.name, self.padding_row, True
        other._put(CopiedRows(self.table), None)
        other.keeps_state, other.committed = not self.follows_optimizer, True
        return other

    def sibling(self) -> Placement:
        """Returns the placement for one more layer of the same model, over the same rows."""
        other = copy.copy(self)
        _all.add(other)
        return other

    def wait_for(self, home: str | None) -> None:
        """Names the table whose place this temporary one may take, at the first step."""
        self.home, self._home_steps = home, _steps[home or ""]

    def load(self, contents: Contents, *, all_ranks_will: bool = False) -> None:
        """Gives the layer other rows, in its named table unless somebody else needs that."""
        if not self.for_job(
            "load", lambda: self._load(contents), lambda: contents.fingerprint, all_ranks_will
        ):
            self.alone, self.home = True, None
            self._put(contents, self.table if self._temporary else None)
        self.table._earlier_steps, self.committed, self.only_opened = 0, True, False

    def initialize(self, contents: Contents) -> None:
        """Sets all rows, as a model does when it is built. That never replaces earlier training."""

        def work() -> None:
            claimed = any(one.committed and not one.only_opened for one in self._own())
            if not (claimed or self._is_temporary) and (steps := self.table.describe().step):
                self.leave_home(contents, earlier_steps=steps)
            elif self.table.frozen and not self._is_temporary:
                if not contents.are_in(self.table):
                    self.leave_home(contents)
            else:
                self._put(contents, self.table, undoable=False)

        self.change("write to", work)

    def spare_earlier_run(self) -> None:
        """Moves to a copy before some rows are written, if they are an earlier run's training."""
        if self.table._earlier_steps and not self._is_temporary:
            self.leave_home(CopiedRows(self.table), earlier_steps=self.table._earlier_steps)

    def change(self, doing: str, work: Callable[[], None]) -> None:
        """Does `work` to the table once, however many ranks that share it ask for that."""
        key = repr(self.table._key)
        try:
            if self.asynchronous or not self.for_job(doing, work, lambda: key):
                work()
        finally:
            _writes[self.table.name] += 1

    def leave_home(self, contents: Contents, *, earlier_steps: int = 0) -> None:
        """Moves to a temporary table until the first step, and leaves the named one as it is."""
        home = self.home or self.table.name
        self._put(contents, None)
        for one in self._own():
            one.wait_for(home)
        self.table._earlier_steps = earlier_steps

    def check_not_rerun(self, *, with_own_job: bool) -> None:
        """Refuses to train on from an earlier run, unless a job that is under way can be joined."""
        if not (earlier := self.table._earlier_steps):
            return
        named = self.table if self.home is None else find(self.table.bank, self.home)
        if named is not None and not is_being_trained(named, earlier, with_own_job):
            raise FailedPreconditionError(
                f"table {named.name!r} has been trained for {earlier} steps by an earlier run, and "
                "this model is a new one, so nothing was stepped. Pass resume=True to "
                "create_table() or convert() to go on from those rows, without initializing them "
                "again; pass reset=True to start afresh; or load a checkpoint first"
            )
        self.table._earlier_steps = 0
        if named is not None and self.home is not None:
            self.home, self.keeps_state = None, True
            self._move_to(named, temporary=False)

    def return_home(self, *, all_ranks_will: bool) -> None:
        """Before the first step, takes the named table's place if nobody is training that."""
        if self.home is None:
            return
        bank, home = self.table.bank, self.home
        if self.joins_home:
            self._move_to(bank.table(home), temporary=False)
            return
        named = find(bank, home)
        stayed_idle = _steps[home] == self._home_steps
        handles = [one.table for one in _all if one.table == named]
        if named is not None and stayed_idle and not named.frozen:
            displace(named, self)

        def work() -> None:
            user = None if named is None else _users.other_job(named)
            if named is not None and named.frozen:
                self._log_left_alone(home, "a freeze")
            elif user is None and stayed_idle:
                self._put(
                    CopiedRows(self.table, origin=self.state_origin),
                    named,
                    name=home,
                    keep_state=False,
                )
            else:
                self._log_left_alone(home, "another model" if user is None else user.description)
            self.home = None

        self.for_job("take over", work, all_ranks_will=all_ranks_will)
        self.home = None
        if self.table.name == home:
            self._inherited = handles
            self._move_to(self.table, temporary=False)

    def replace_state(self, contents: Contents, *, all_ranks_will: bool) -> None:
        """Rebuilds the table with another rule or another state."""

        def work() -> None:
            trainers = [] if self._is_temporary else _users.others(self.table)
            if user := next((one for one in trainers if one.training and not one.same_job), None):
                self._log_left_alone(self.table.name, user.description)
                self._put(contents, None)
            else:
                self._put(contents, self.table, undoable=not self.state_in_use)

        try:
            self.for_job("set the optimizer of", work, all_ranks_will=all_ranks_will)
        except PermissionDeniedError as error:
            raise PermissionDeniedError(
                f"table {self.name!r} needs another rule or state for this optimizer, so nothing "
                "was stepped. Make the optimizer first and pass it as convert(optimizer=...), or "
                f"use an owner token: {error}"
            ) from None

    @property
    def is_started(self) -> bool:
        """Whether `start_training` has been called for the table that the layer has now."""
        return self._started_on == self.table._key

    def start_training(self) -> None:
        self._started_on = self.table._key
        self.committed = self.state_in_use = True
        self.only_opened = False
        self.keeps_state = not self.follows_optimizer
        if not self._is_temporary:
            self._use = _users.Use.of(self.table, training=True)

    def share(self, group: Any, first: dict[str, Any] | None) -> None:
        """Takes up the rows of a group's first rank, as DistributedDataParallel does with weights.

        `first` is that rank's `summary`, or None on that rank itself.
        """
        self.group, self.alone, self.joins_home = group, False, False
        if self.follows_optimizer or self._is_temporary or (first and first["temporary"]):
            if first is not None:
                self.take_over(first)
        elif not (self.committed or self.table.snapshot) and (
            named := find(self.table.bank, self.table.name)
        ):
            # Each rank may have reset it before the ranks knew of each other.
            self.table._become(named)

    def choose_target(self) -> tuple[Table | None, str | None]:
        """Returns the table that a load may replace, if any, and then the layer's new `home`."""
        if self.table.snapshot is not None or self.table._key[1] == 0:
            return None, None  # It is read-only, or only describes a table.
        if self._is_temporary and self.home is None:
            return self.table, None
        name = self.home or self.table.name
        named = find(self.table.bank, name)
        if named is None:
            return None, name
        if neighbours(named, self):
            return None, name
        if (user := _users.other_job(named)) is not None:
            self._log_left_alone(name, user.description)
            return None, None
        return named, None

    def finish_load(
        self, table: Table, is_temporary: bool, owner: Temporary | None, home: str | None
    ) -> None:
        """Takes up a table that has been restored for the layer, with all of its state."""
        self._temporary = owner
        if table != self.table:
            self._move_to(table, temporary=is_temporary)
        if is_temporary:
            native.keep_temporary(table.bank._connection(), table._key[1])
        for one in self._own():
            one.wait_for(home)
            one._epoch += 1
        self.table._earlier_steps, self.committed, self.only_opened = 0, True, False
        self.keeps_state = not self.follows_optimizer

    def for_job(
        self,
        doing: str,
        work: Callable[[], None],
        fingerprint: Callable[[], str] = str,
        all_ranks_will: bool = False,
    ) -> bool:
        """Does `work` on one rank, whose resulting table the others then use as well.

        Returns False, having done nothing, on a rank whose fingerprint differs from that one's.
        """
        group = None if self.alone else _job.group_or_world(self.group)
        if group is None:
            work()
            return True
        bank, own = self.table.bank, fingerprint()
        _job.identify(bank._connection())

        def lead() -> str:
            work()
            return json.dumps([own, self.summary()])

        what = f"{doing} table {self.name!r}"
        led, text = _job.once_all_have_come(group, what, None, lead, all_will=all_ranks_will)
        if led:
            return True
        theirs, summary = json.loads(text)
        elsewhere = scope_of(summary["table"]["bank"]) != scope_of(bank._origin)
        if elsewhere:
            work()
        elif theirs == own:
            self.take_over(summary)
        return elsewhere or bool(theirs == own)

    def summary(self) -> dict[str, Any]:
        """Returns what another process needs in order to use the same rows."""
        return {
            "table": self.table._reference(),
            "temporary": self._is_temporary,
            "earlier_steps": self.table._earlier_steps,
            **{name: getattr(self, name) for name in ("home", "keeps_state", "state_origin")},
        }

    def take_over(self, summary: dict[str, Any]) -> None:
        table, bank = Table._from_reference(summary["table"]), self.table.bank
        if scope_of(table._origin) == scope_of(bank._origin):
            table._bank, table._borrows_bank = bank, False
        if table != self.table:
            self._move_to(table, temporary=summary["temporary"])
        if summary["temporary"]:
            native.keep_temporary(table.bank._connection(), table._key[1])
        self.table._observe(summary["table"]["table"])
        self.table._earlier_steps = summary["earlier_steps"]
        self.keeps_state, self.state_origin = summary["keeps_state"], summary["state_origin"]
        self.wait_for(summary["home"])
        _writes[table.name] += 1

    def occupy(self, contents: Contents, replaced: Table | None, *, undoable: bool) -> None:
        """Makes the named table, for a layer whose `table` so far only describes it."""
        self._put(contents, replaced, name=self.name, keep_state=False, undoable=undoable)

    def open(self, table: Table) -> None:
        """Goes on from the rows and the state of the named table."""
        self._move_to(table, temporary=False)
        self.keeps_state = self.only_opened = True

    def accept_earlier_run(self) -> None:
        """Goes on from an earlier run's rows, in place of any that the model was built with."""
        home = self.home if self.table._earlier_steps or self.joins_home else None
        if home is not None and (named := find(self.table.bank, home)) is not None:
            check_fits(self.table._info, named._info, "the table of that name on the servers")
            self.open(named)
        self.table._earlier_steps = 0

    def _load(self, contents: Contents) -> None:
        target, home = self.choose_target()
        if target is not None and target.frozen:
            if not (self._is_temporary and target == self.table):
                if contents.are_in(target):
                    return
                self._log_left_alone(target.name, "a freeze")
                target = None
        elif target is not None and self._defers_load(contents):
            target, home = None, self.home
        if home is not None and find(self.table.bank, home) is None:
            self._put(contents, None, name=home)
            home = None
        else:
            self._put(contents, target)
        for one in self._own():
            one.wait_for(home)
        # A sparse variable's rows cannot be copied without their state.
        self.keeps_state = isinstance(self.table, SparseVariable)

    def _defers_load(self, contents: Contents) -> bool:
        """Whether the named table stays until the first step, since the model may only be exported.

        That does not hold for the rows of a snapshot, which may be too many to copy twice.
        """
        return self.committed and self.home is not None and not isinstance(contents, CopiedRows)

    def _put(
        self,
        contents: Contents,
        target: Table | None,
        *,
        name: str | None = None,
        keep_state: bool | None = None,
        undoable: bool = True,
    ) -> None:
        """Puts `contents` in `target`, or in a new table that is temporary without a `name`."""
        current = self.table
        name = name if target is None else target.name
        stays_temporary = self._is_temporary and name == current.name
        undoable = undoable and target is not None and not stays_temporary
        version = self.version if target == current else None

        def keep_undo() -> None:
            nonlocal undoable
            info = target.describe() if undoable and target is not None else None
            if (
                info
                and (info.step or info.rows_stored)
                and self._replaceable != (version, info.step)
            ):
                kept = _snapshots.create(
                    current.bank._connection(), _snapshots.new_name("undo"), name, "undo"
                )
                _log.info("Table %r is kept in snapshot %r for a day", name, kept.name)
            undoable = False

        with contents.prepared(current) as new:
            if target == current and not target.frozen and new.fit_in_place(current):
                new.write(current, keep_undo)
                self._move_to(current, temporary=stays_temporary)
            else:
                if keep_state is None:
                    keep_state = self.state_in_use and (name != current.name or target == current)
                temporary = Temporary(current.bank, self.name) if name is None else None
                fields = current._fields | new.spec_changes(current, keep_state)
                fields["name"] = name if temporary is None else temporary.name
                is_temporary = stays_temporary or temporary is not None
                pattern = new.pattern_source or (
                    current if isinstance(current, SparseVariable) else None
                )
                with building(
                    current.bank,
                    fields,
                    replaced=target,
                    temporary=is_temporary,
                    pattern_of=pattern,
                ) as builder:
                    step = new.fill(builder, current, keep_state)
                    keep_undo()
                    table = builder.publish(step)
                self._temporary = temporary or self._temporary
                self._move_to(table, temporary=is_temporary)
                self.state_origin = new.origin
        _writes[self.table.name] += 1
        if not undoable:
            self._replaceable = self.version, native.known_step(self.table._handle())

    def _move_to(self, table: Table, *, temporary: bool) -> None:
        """Points this layer at `table`, and with it the others that must have the same rows."""
        left = self.table
        same_name = table.name == left.name and scope_of(table._origin) == scope_of(left._origin)
        movers = [one for one in _all if one.table == left] if same_name else self._own()
        if not temporary:
            movers += [one for one in _all if one._model is self._model and one.home == table.name]
        owner = (
            self._temporary
            if temporary and self._temporary and self._temporary.name == table.name
            else None
        )
        if owner is not None:
            owner.holds(table)
        use = None if temporary or table.snapshot else _users.Use.of(table, training=False)
        for one in movers:
            epoch = one.epoch
            if same_name and one.table.name == table.name:
                for handle in (one.table, *one._inherited):
                    handle._become(table)
            else:
                one.table, one.home, one._inherited = table, one.home if temporary else None, []
            one._epoch, one._reopenings = epoch, one.table._reopenings
            one._is_temporary, one._temporary, one._use = temporary, owner, use

    def _own(self) -> list[Placement]:
        """Returns the layers of this one's model that share its rows, as far as those are known."""
        return [
            one
            for one in _all
            if (one._model is self._model and one.table == self.table)
            or (one.table is self.table and not (one.committed or self.alone))
        ]

    def _log_left_alone(self, name: str, user: str) -> None:
        _log.warning(
            "Table %r is in use by %s, and is left as it is. This model has rows of its own, which "
            "go when the process ends unless they are saved",
            name,
            user,
        )


def neighbours(table: Table, beside: Placement | None = None) -> list[Placement]:
    """Returns the layers of this process's other models that need the table's rows."""

    def look() -> list[Placement]:
        model = None if beside is None else beside._model
        is_away = beside is not None and beside.home is not None
        others = [one for one in _all if one.table == table and one._model is not model]
        needy = [one for one in others if one.committed or (one.was_saved and is_away)]
        return [one for one in needy if not one.table.bank.closed]

    if look():
        gc.collect()  # A model that has been dropped may linger in a cycle of references.
    return look()


def displace(table: Table, beside: Placement | None = None) -> None:
    """Moves this process's other models to copies of a table that is about to be replaced."""
    for one in neighbours(table, beside):
        if one.table == table:
            one._put(CopiedRows(table), None, keep_state=False)
            one.alone = True


def is_being_trained(table: Table, since_step: int, with_own_job: bool) -> bool:
    """Whether another process is training the table, which had `since_step` when it was opened."""
    gc.collect()
    users = _users.others(table)
    if any(user.training and (with_own_job or not user.same_job) for user in users):
        return True
    return bool(users or with_own_job) and table.describe().step > since_step


def find(bank: Bank, name: str) -> Table | None:
    try:
        return bank.table(name)
    except NotFoundError:
        return None
