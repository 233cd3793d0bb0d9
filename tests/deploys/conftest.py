import pytest

from tests.deploys.site import Site


@pytest.fixture
def site(world):
    with Site(world) as site:
        yield site
