"""A short storm on several hosts. `make chaos STORM=--hosts` runs a long one."""

import pytest

from tests.system.chaos.hosts_storm import FAULTS, SHARED, HostsStorm
from tests.system.chaos.hosts_verdict import HostsVerdict


@pytest.mark.timeout(400)
def test_a_short_storm_on_several_hosts_breaks_no_promise_and_the_verdict_would_tell(team):
    storm = HostsStorm(team, seed=1, seconds=300)

    storm.run(commands=60, faults=len(FAULTS))

    verdict = HostsVerdict(storm)
    assert verdict.problems() == []
    assert storm.faults.keys() == FAULTS.keys()

    project, channel = next(iter(storm.last_deploys.items()))
    (number,) = verdict.made[channel]
    with (storm.records / SHARED).open("a") as record:
        record.write("one in\nother in\nother out\none out\n")
    with (storm.records / project).open("a") as record:
        record.write(f"{number} in\n{number} out\n")
    for message in team.slack.messages(channel):
        team.slack.delete(message)
    problems = HostsVerdict(storm).problems()
    assert f"one overlapped with another on {SHARED}" in problems
    assert f"{verdict.jobs[number].label} ran 2 times" in problems
    assert f"`deploy {project} production` in {channel} was acknowledged, and has no outcome: []" in problems
