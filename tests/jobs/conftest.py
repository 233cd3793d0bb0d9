import pytest

from tests.support.lane import Lane


@pytest.fixture
def site(world):
    return world.project("site", {"index.html": "first\n", "pricing.html": "free\n", ".gitignore": "*.local\n"})


@pytest.fixture
def lane(world, site):
    return Lane(world, site)
