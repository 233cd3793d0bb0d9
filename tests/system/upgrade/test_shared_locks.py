"""Processes of 0.1.0 and of today exclude each other on a key, in order of arrival."""

import os
import signal

import pytest

from onelane import Lock
from tests.support.processes import alive, wait_for
from tests.support.project import toml


@pytest.mark.parametrize(
    "arrivals",
    [
        "old job, new program, old program, new job, old program",
        "new job, old program, new program, old program, new job",
        "new program, old job, new program, old job",
    ],
)
def test_programs_and_jobs_take_turns(world, site, old, arrivals):
    turn = f"echo in $TURN >> $TEST_WORLD/turns; {world.gate('$TURN')}; echo out $TURN >> $TEST_WORLD/turns"
    site.configure(f"[tasks.turn]\n{toml(project='site', steps=turn)}")
    lock = Lock("site", directory=world.home / "locks")
    commands = {"program": ("lock", "site", "--", "sh", "-c", turn), "job": ("run", "turn")}

    started = []
    for version, kind in map(str.split, arrivals.split(",")):
        env = old.env if version == "old" else {}
        started.append(world.start(*commands[kind], env=env | {"TURN": str(len(started))}))
        world.wait_at(0)
        wait_for(lambda: len(lock.waiters()) == len(started) - 1)
    numbers = range(len(started))
    for number in numbers:
        world.wait_at(number)
        world.open(number)

    assert {process.wait(60) for process in started} == {0}
    assert world.lines("turns") == [f"{way} {number}" for number in numbers for way in ("in", "out")]


def test_a_waiting_terminal_of_the_old_version_gives_up_its_place_when_it_cannot_read_a_new_job(world, site, old):
    """This is why the changelog says to let commands in terminals end before an upgrade."""
    site.configure(f"[tasks.note]\n{toml(project='site', steps='echo $ONELANE_JOB >> $TEST_WORLD/ran')}")
    with Lock("site", directory=world.home / "locks"):
        earlier = world.start("run note", env=old.env)
        wait_for(Lock("site", directory=world.home / "locks").waiters)
        later = world.start("run note")
        assert earlier.wait(60) == 1

    assert (later.wait(60), world.lines("ran")) == (0, ["2"])
    assert [job["state"] for job in world.json("history")] == ["succeeded", "interrupted"]


@pytest.mark.parametrize("old_first", [True, False], ids=["old holder", "new holder"])
def test_each_names_the_other_as_holder_and_gets_the_lock_when_that_is_killed(world, old, old_first):
    first, second = (old.env, {}) if old_first else ({}, old.env)
    holder = world.start("lock", "key", "--label", "the other", "--", "sh", "-c", world.gate("held"), env=first)
    shell = world.wait_at("held")

    refused = world.onelane("lock key --wait 0s -- true", env=second)
    assert (refused.returncode, "key is held by the other" in refused.stderr) == (75, True)
    waiter = world.start("lock key -- true", env=second)
    wait_for(Lock("key", directory=world.home / "locks").waiters)
    holder.kill()
    holder.wait()
    assert alive(shell) and world.onelane("lock key --wait 0s -- true", env=second).returncode == 75
    assert waiter.poll() is None
    os.kill(shell, signal.SIGKILL)

    assert waiter.wait(60) == 0
