"""Ask a project's remote where its branches are: with no lock, no token of a forge, and one run of git."""

import os
from collections.abc import Collection
from urllib.parse import quote

from onelane.jobs.config import network
from onelane.jobs.config.env import salvage_env, value_of
from onelane.jobs.config.schema import Config
from onelane.jobs.git.command import FETCH, NO_HOOKS, GitError, Unreachable, error_message
from onelane.jobs.git.leftovers import clear_leftovers
from onelane.jobs.git.repository import Caller, Repository, folder_fault
from onelane.jobs.process.executor import DirectExecutor
from onelane.jobs.text import span

_LISTING_LIMIT = 60
_FETCH_LIMIT = 900
_WATCHED = "refs/onelane/watched"  # not the remote-tracking branches, which a job or a person may be fetching


class Watched(Repository):
    """A project's folder, in which only objects and refs of onelane's own are added. Git gets what it has in a job."""

    def __init__(self, project: str, config: Config) -> None:
        if fault := folder_fault(config.projects[project].path):
            raise GitError(fault)
        clone, stored, withheld = config.clone(project), salvage_env(config.home)[0], config.secret_names()
        self._variables = {name: value for name, value in os.environ.items() if name not in withheld}
        self._variables |= network.settings(stored, os.environ)
        secrets = {name: value for name in clone.secrets if (value := value_of(name, stored))}
        super().__init__(clone, DirectExecutor(self._variables, _LISTING_LIMIT), Caller(secrets=secrets))
        if not self.remote:
            raise GitError(f"{project} has no remote to be pushed to. Add one in its folder, with `git remote add`.")

    def tips(self, branches: Collection[str]) -> dict[str, str]:
        """The latest commit of each branch that the remote has. It may not have been fetched."""
        refs = {f"refs/heads/{branch}": branch for branch in branches}
        listing = self._ask(_LISTING_LIMIT, "ls-remote", "--heads", "--end-of-options", self.remote or "", *refs)
        rows = (row.partition("\t") for row in listing.splitlines())
        return {refs[ref]: commit for commit, _, ref in rows if ref in refs}

    def fetch(self, branch: str) -> None:
        clear_leftovers(self)
        wanted = f"+refs/heads/{branch}:{_WATCHED}/{quote(branch, safe='')}"
        options = ("--no-auto-maintenance", "--no-prune", "--end-of-options")
        self._ask(_FETCH_LIMIT, *NO_HOOKS, *FETCH, *options, self.remote or "", wanted)

    def _ask(self, limit: float, *arguments: str) -> str:
        self.executor = DirectExecutor(self._variables, limit)
        try:
            result = self.try_run(*arguments)
        except TimeoutError:
            raise Unreachable(f"{self.remote} did not answer within {span(limit)}.") from None
        if result.code:
            raise Unreachable(f"{self.remote} could not be reached. {error_message(result)}")
        return result.stdout
