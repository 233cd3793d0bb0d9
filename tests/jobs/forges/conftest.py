import os

import pytest

from onelane.jobs import forges
from onelane.jobs.config.load import read_config


@pytest.fixture(autouse=True)
def own_environment(world, monkeypatch):
    """Keep the real environment's tokens and proxies from a client that runs in the test's own process."""
    monkeypatch.setattr(os, "environ", dict(world.env))


def client_of(forge, world, site, **settings):
    site.configure(forge=forge.settings | settings, dotenv=forge.dotenv)
    return forges.for_project(read_config(world.home), "site")


def push_branch(site, name="prices", files=None):
    """Push a branch with one commit on top of the remote's main, and return that commit."""
    site.git("fetch", "-q")
    site.git("checkout", "-q", "-B", name, "origin/main")
    return site.commit(files or {f"{name}.html": "new\n"}, f"Add {name}", push=True)


def states(checks):
    return sorted((check.name, check.state) for check in checks)
