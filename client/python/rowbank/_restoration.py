"""Restores a save's tables: in the place of the model's where it may, and else beside them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from rowbank import _saves
from rowbank._bank import Table
from rowbank._builder import Temporary
from rowbank._placement import Placement, find


class Restoration:
    """One load of a save. `placements` has the model's layers, by their places in the save."""

    def __init__(self, saved: _saves.Save, placements: Mapping[str, Placement]) -> None:
        self._saved = saved
        self._placements = placements
        self._temporaries: dict[str, Temporary] = {}
        self._unchanged: set[Table] = set()  # Frozen tables that need no restoring.

    def restore(self, clusters: Collection[str] | None = None) -> list[tuple[Any, ...]]:
        """Returns for each place its cluster, its table's name, whether temporary, and its home."""
        chosen: dict[Table, tuple[str, bool, str | None]] = {}
        outcomes = []
        for place, placement in self._placements.items():
            table, cluster = placement.table, _saves.cluster_of(placement.table.bank)
            if clusters is None or cluster in clusters:
                if table not in chosen:
                    chosen[table] = self._choose(placement)
                outcomes.append((place, cluster, *chosen[table]))
        self._saved.restore_tables(
            {table: one[:2] for table, one in chosen.items() if table not in self._unchanged}
        )
        return outcomes

    def finish(self, outcomes: list[tuple[Any, ...]]) -> None:
        for place, cluster, name, is_temporary, home in outcomes:
            placement = self._placements[place]
            before = placement.table._info
            if cluster == _saves.cluster_of(placement.table.bank):
                table = placement.table.bank.table(name)
                placement.finish_load(table, is_temporary, self._temporaries.get(name), home)
                _saves.log_replaced_settings(before, table._info, placement.follows_optimizer)

    def _choose(self, placement: Placement) -> tuple[str, bool, str | None]:
        target, home = placement.choose_target()
        if target is not None and not (placement.is_temporary and target == placement.table):
            if not target.frozen:
                return target.name, False, None
            if target == placement.table and self._saved.has_rows_of(target):
                self._unchanged.add(target)
                return target.name, False, None
            placement._log_left_alone(target.name, "a freeze")
        if home is not None and find(placement.table.bank, home) is None:
            return home, False, None
        temporary = Temporary(placement.table.bank, placement.name)
        self._temporaries[temporary.name] = temporary
        return temporary.name, True, home
