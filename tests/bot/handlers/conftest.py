import pytest

from tests.support.site import Site


@pytest.fixture
def site(world):
    with Site(world) as site:
        yield site
