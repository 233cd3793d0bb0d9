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

    def rollback_of(self, project: str, target: str, commit: str) -> Deployment | None:
        """The rollback that took this commit off the target, unless it has gone out again since."""
        clause = (
            f"""{_OF_TARGET} AND (rolled_back_from = ?3 OR "commit" = ?3 AND state != 'unfinished') ORDER BY id DESC"""
        )
        last = self._first(clause, project, target, commit)
        return last if last and last.commit != commit else None

    def undone_by(self, rollback: Deployment) -> Deployment | None:
        """The deploy of the commit that a rollback left."""
        clause = f"""{_OF_TARGET} AND id < ?3 AND "commit" = ?4 ORDER BY id DESC"""
        return self._first(clause, rollback.project, rollback.target, rollback.id, rollback.rolled_back_from)

    def way_back(self, attempt: Deployment) -> Deployment | None:
        """Where a rollback goes after this attempt: the last good deploy of a commit that no rollback has left.

        Steps that stopped halfway say nothing against their commit, so its own earlier deploy will do.
        """
        left = f'SELECT rolled_back_from FROM deploys {_OF_TARGET} AND rolled_back_from != "commit"'
        clause = f"""{_OF_TARGET} AND state = 'good' AND "commit" != ?3 AND "commit" NOT IN ({left}) ORDER BY id DESC"""
        live = "" if attempt.state == "unfinished" else attempt.commit
        return self._first(clause, attempt.project, attempt.target, live)
