"""The fixtures that any test may use: the driver, and a project in it."""

import pytest

from tests.support.world import World


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as world:
        yield world


@pytest.fixture
def site(world, request):
    """The project `site`, configured with nothing but its path. The mark `site_files` gives its files."""
    mark = request.node.get_closest_marker("site_files")
    site = world.project("site", mark and mark.args[0])
    site.configure()
    return site


def pytest_configure(config):
    config.addinivalue_line("markers", "site_files(files): the files in the first commit of the `site` fixture")
