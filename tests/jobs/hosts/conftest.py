import pytest


@pytest.fixture
def mac(team):
    world = team.host("mac")
    world.configure("")
    return world


@pytest.fixture
def web(team):
    return team.host("web")
