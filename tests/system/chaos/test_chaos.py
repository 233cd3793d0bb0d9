"""A short storm. `make chaos` runs longer ones."""

from tests.system.chaos.storm import Storm
from tests.system.chaos.verdict import Verdict


def test_a_short_storm_breaks_no_promise(world):
    storm = Storm(world, seed=1, seconds=160)

    storm.run(commands=50, kills=8)

    assert Verdict(storm).problems() == []
    assert storm.kills.total() == 8
