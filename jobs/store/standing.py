"""Standing orders that last over restarts: freezes, and the state of each schedule."""

import time
from collections.abc import Iterable

from onelane.jobs.model.command import Person
from onelane.jobs.model.records import Freeze, ScheduleState
from onelane.jobs.store.table import Table


class Freezes(Table[Freeze]):
    name = "freezes"
    record = Freeze
    nested = frozenset({"by"})

    def put(self, freeze: Freeze) -> None:
        self._put(freeze)

    def get(self, project: str) -> Freeze | None:
        """The freeze in force, if any."""
        return self._first("WHERE project = ? AND (until IS NULL OR until > ?)", project, time.time())

    def binding(self, projects: Iterable[str], person: Person) -> Freeze | None:
        return next((freeze for freeze in map(self.get, projects) if freeze and freeze.binds(person)), None)

    def all(self) -> list[Freeze]:
        """Those that have run out too."""
        return self._select("ORDER BY project")

    def lift(self, project: str) -> None:
        self._database.write("DELETE FROM freezes WHERE project = ?", [project])


class Schedules(Table[ScheduleState]):
    name = "schedules"
    record = ScheduleState

    def put(self, state: ScheduleState) -> None:
        self._put(state)

    def get(self, name: str) -> ScheduleState | None:
        return self._first("WHERE name = ?", name)

    def all(self) -> list[ScheduleState]:
        return self._select("ORDER BY name")

    def forget_timing(self, name: str) -> None:
        self._update("name = ?", name, timing="")
