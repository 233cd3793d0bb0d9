import pytest

from tests.support.world import World


@pytest.fixture
def world(tmp_path):
    with World(tmp_path) as world:
        yield world
