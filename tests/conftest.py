"""The fixtures that any test may use: the driver, a project in it, and its forge."""

import os

import pytest

from tests.support import real_gitea as gitea
from tests.support.forge_stand_in import STAND_INS
from tests.support.postgres import INITDB, MISSING, Server
from tests.support.team import Team
from tests.support.world import World


@pytest.fixture
def world(tmp_path, request):
    """One machine. With the mark `both_engines`, the test runs again on a host that has joined PostgreSQL."""
    if getattr(request, "param", "sqlite") == "postgres":
        yield request.getfixturevalue("team").host("mac", tmp_path)
        return
    with World(tmp_path) as world:
        yield world


@pytest.fixture(scope="session")
def postgres():
    if not INITDB:
        (pytest.fail if os.environ.get("ONELANE_TEST_POSTGRES") else pytest.skip)(MISSING)
    with Server() as server:
        yield server


@pytest.fixture
def team(tmp_path, postgres):
    with Team(tmp_path, postgres) as team:
        yield team


@pytest.fixture
def site(world, request):
    """The project `site`, configured with nothing but its path. The mark `site_files` gives its files."""
    mark = request.node.get_closest_marker("site_files")
    site = world.project("site", mark and mark.args[0])
    site.configure()
    return site


@pytest.fixture
def forge(world, site):
    """A stand-in for GitHub, which has `site`. Configure that with `forge=forge.settings, dotenv=forge.dotenv`."""
    return world.forge(site)


@pytest.fixture(params=STAND_INS)
def any_forge(world, site, request):
    return world.forge(site, request.param)


@pytest.fixture(scope="session")
def real_gitea():
    if not gitea.PROGRAM:
        pytest.skip("needs Gitea, which `make check-gitea` installs")
    with gitea.running() as server:
        yield server


@pytest.fixture(params=[*STAND_INS, pytest.param("real_gitea", marks=pytest.mark.timeout(1800))])
def each_forge(world, site, request):
    """Each stand-in, and then a real Gitea. A test may use only what `RealGitea` has too."""
    if request.param in STAND_INS:
        return world.forge(site, request.param)
    return request.getfixturevalue("real_gitea").host(site)


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_engines") and "world" in metafunc.fixturenames:
        metafunc.parametrize("world", ["sqlite", "postgres"], indirect=True)


def pytest_configure(config):
    config.addinivalue_line("markers", "both_engines: run with the `world` on SQLite, and again on PostgreSQL")
    config.addinivalue_line("markers", "site_files(files): the files in the first commit of the `site` fixture")
