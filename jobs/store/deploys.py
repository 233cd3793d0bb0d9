"""The deploys table: what went out to each target."""

from onelane.jobs.model.records import Deployment
from onelane.jobs.store.table import Table

_OF_TARGET = "WHERE project = ?1 AND target = ?2"


class Deploys(Table[Deployment]):
    name = "deploys"
    record = Deployment

    def put(self, deployment: Deployment) -> int:
        return self._put(deployment)

    def latest(self, project: str, target: str) -> Deployment | None:
        """The last attempt, however it ended."""
        return self._first(f"{_OF_TARGET} ORDER BY id DESC", project, target)

    def current(self, project: str, target: str) -> Deployment | None:
        """The last deploy whose steps ran to their end, healthy or not."""
        return self._first(f"{_OF_TARGET} AND state != 'unfinished' ORDER BY id DESC", project, target)

    def way_back(self, attempt: Deployment) -> Deployment | None:
        """Where a rollback goes after this attempt: the last good deploy of a commit that no rollback has left.

        Steps that stopped halfway say nothing against their commit, so its own earlier deploy will do.
        """
        left = f'SELECT rolled_back_from FROM deploys {_OF_TARGET} AND rolled_back_from != "commit"'
        clause = f"""{_OF_TARGET} AND state = 'good' AND "commit" != ?3 AND "commit" NOT IN ({left}) ORDER BY id DESC"""
        live = "" if attempt.state == "unfinished" else attempt.commit
        return self._first(clause, attempt.project, attempt.target, live)
