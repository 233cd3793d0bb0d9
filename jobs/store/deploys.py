"""The deploys table: what went out to each target."""

from onelane.jobs.model.records import Deployment
from onelane.jobs.store.table import Table


class Deploys(Table[Deployment]):
    name = "deploys"
    record = Deployment

    def put(self, deployment: Deployment) -> int:
        return self._put(deployment)

    def current(self, project: str, target: str) -> Deployment | None:
        """The last deploy whose steps ran to their end, healthy or not."""
        return self._first(
            "WHERE project = ? AND target = ? AND state != 'unfinished' ORDER BY id DESC", project, target
        )
