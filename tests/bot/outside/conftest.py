from functools import partial

import pytest

from onelane.jobs.run.host import lock_queue
from tests.support.outside_agent import OutsideAgent


@pytest.fixture
def agents(world, site):
    """Starts an agent in the folder of `site`, whose `production` waits at the gate `deploy`."""
    site.configure(site.target(steps=world.gate("deploy")), site.target("careful", confirm=True))
    return partial(OutsideAgent, world, site.path)


@pytest.fixture
def lane(world):
    """Gives the holder of `site`, and then its waiters."""
    return partial(lock_queue, world.home, "site")
