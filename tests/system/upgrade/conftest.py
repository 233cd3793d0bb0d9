"""Release 0.1.0, from this repository's history, installed beside today's code."""

import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT
from tests.support.harm import database
from tests.support.processes import wait_for

RELEASE_COMMIT = "d1d8543"


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    """A folder that gives 0.1.0 to a Python that has it on PYTHONPATH."""
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE_COMMIT}, release 0.1.0, which this clone lacks")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "x"], cwd=folder, input=archive.stdout, check=True)
    for line in tomllib.loads((folder / "pyproject.toml").read_text())["project"]["dependencies"]:
        needed = Requirement(line)
        assert version(needed.name) in needed.specifier, f"0.1.0 needs {line}. Add it to the extra `check`."
    source = folder / "src"
    where = [sys.executable, "-P", "-c", "import onelane.jobs.supervisor as module; print(module.__file__)"]
    assert subprocess.check_output(where, env={"PYTHONPATH": str(source)}, text=True).startswith(str(source))
    return source


class OldInstallation:
    """`env` makes the program run 0.1.0.

    Leave `world.store` alone until the upgrade, since today's code migrates the store that it opens.
    """

    def __init__(self, world, source):
        self._world = world
        self._folder = world.root / "site-packages"
        self._folder.symlink_to(source)
        self.env = {"PYTHONPATH": str(self._folder)}

    def serve(self):
        return self._world.serve(env=self.env, rate_limits=False)

    def release(self, site, page):
        """Push a page and deploy it from the terminal."""
        commit = site.push(page)
        assert self._world.job("deploy site production --yes", env=self.env)["state"] == "succeeded"
        return commit

    def posted(self, *fragments):
        """Wait until the old bot has posted a message and made a note of that. Return the message as it is now."""
        message = self._world.slack.message_with(*fragments)
        with database(self._world) as store:
            assert store.execute("PRAGMA user_version").fetchone() == (1,)
            wait_for(lambda: store.execute("SELECT 1 FROM messages WHERE ts = ?", [message.ts]).fetchone())
        return message.versions[-1]

    def replace_code(self):
        """Put today's files at the paths of 0.1.0's, as `pip install --upgrade` does."""
        self._folder.unlink()
        self._folder.symlink_to(ROOT / "src")

    def upgrade(self, in_place=True):
        """Stop the old bot, and start today's."""
        if in_place:
            self.replace_code()
        self._world.stop_bot()
        self._world.serve()


@pytest.fixture
def old(world, released_source):
    return OldInstallation(world, released_source)
