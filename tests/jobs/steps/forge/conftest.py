"""A project with a forge, and people who send it pull requests."""

import pytest

from tests.support.processes import wait_for


class Team:
    def __init__(self, site, forge):
        self._site, self.forge = site, forge
        self.bob = site.colleague()

    def configure(self, *tables, **settings):
        self._site.configure(*tables, forge=self.forge.settings, dotenv=self.forge.dotenv, poll="0.1s", **settings)

    def push(self, branch, files, message="Change", ci="success"):
        """Add a commit to a branch of the remote, which starts from main if it is new, and give its CI a result."""
        self.bob.git("fetch", "-q")
        self.bob.git("checkout", "-q", "-B", branch, self.forge.tip(branch) or "origin/main")
        commit = self.bob.commit(files, message, push=True)
        if ci:
            self.forge.set_check(commit, "test", ci, event="push" if branch == "main" else "pull_request")
        return commit

    def send(self, branch, files, title="New prices", ci="success", **options):
        """Open a pull request, and return its head."""
        head = self.push(branch, files, title, ci)
        self.forge.open(branch, title, **options)
        return head

    def moved(self, branch, old):
        """Wait until a branch has left a commit, and return its new one."""
        return wait_for(lambda: (tip := self.forge.tip(branch)) != old and tip)


@pytest.fixture
def team(site, forge):
    return Team(site, forge)
