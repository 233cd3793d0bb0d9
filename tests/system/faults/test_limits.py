"""Each limit gets its refusal, under a cap on memory and on processor time."""

import os
import time

import pytest

from onelane import Lock
from onelane.bot import scheduler
from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.jobs.run import logs
from tests.support.harm import ANN, limited
from tests.support.processes import wait_for

CAPPED = limited("-d 500000", "-t 60")  # 500 MB, and a minute


def test_a_command_of_over_40_000_characters(world):
    world.configure('tasks.note = { steps = "true", params = { text = "text" } }')
    slack = world.serve(through=CAPPED)

    slack.command("run note text=" + "'a " * 300_000)
    refused = world.onelane("run", "note", "text=" + "a" * 40_000, through=CAPPED)

    slack.message_with("40,000")
    assert (refused.returncode, "40,000" in refused.stderr) == (2, True)
    assert world.store.jobs.get(1) is None


def test_200_jobs_waiting_on_one_lock_and_2000_in_all(world):
    names = [f"lane{number}" for number in range(11)]
    world.configure("".join(f'tasks.{name}.steps = "true"\n' for name in names))
    config, locks = load(world.home), [Lock(name, directory=world.home / "locks") for name in names]
    with world.store.transaction():
        for number in range(1999):
            handle(Request(text=f"run {names[number // 200]}", person=ANN, key="", reports=False), config, world.store)
    for lock in locks:
        lock.acquire()
    slack = world.serve(through=CAPPED)
    wait_for(lambda: world.store.jobs[1999].queued)

    slack.command("run lane0")
    slack.message_with("200 jobs already wait for lane0")
    slack.command("run lane9")
    slack.command("run lane10")

    slack.message_with("#2000 run lane9", "200th in line")
    slack.message_with("2,000 jobs are already waiting")
    assert world.store.jobs.get(2001) is None
    world.stop_bot()
    assert world.bot.returncode == 0
    for lock in locks:
        lock.release()


@pytest.mark.parametrize("limit", ["-Sn 256", "-n 256"], ids=["soft", "hard"])
def test_a_long_queue_leaves_descriptors_for_other_jobs_and_keeps_its_order(world, limit):
    world.configure(f'tasks.busy.steps = "echo $ONELANE_JOB >> {world.root}/ran"\ntasks.other.steps = "true"')
    config = load(world.home)

    def send(text):
        return handle(Request(text=text, person=ANN, key="", reports=False), config, world.store).job

    with Lock("busy", directory=world.home / "locks"):
        world.serve(through=limited(limit))
        waiting = [send("run busy") for _ in range(60)]
        # Some length of the queue would leave just too few to start a supervisor.
        for _ in range(24):
            waiting.append(send("run busy"))
            assert world.wait_for_job(send("run other")).state == "succeeded"
        for number in waiting[1:-3]:
            handle(Request(text=f"cancel {number}", person=ANN, key=""), config, world.store)

    world.wait_for_job(waiting[-1])
    assert [*map(int, (world.root / "ran").read_text().split())] == [waiting[0], *waiting[-3:]]


def test_a_configuration_of_over_1_mb(world):
    world.configure("")
    os.truncate(world.home / "onelane.toml", 10**10)

    refused = world.onelane("status", through=CAPPED)

    assert (refused.returncode, "limit of 1 MB" in refused.stderr) == (2, True)


def test_a_running_jobs_log_is_kept_whatever_its_age_since_it_is_the_jobs_sign_of_life(world):
    world.configure(f'tasks.slow.steps = "{world.gate("slow")}"')
    terminal = world.start("run slow")
    world.wait_at("slow")

    scheduler.clear_out(world.home, world.store, time.time() + 31 * 86400)

    assert world.json("history")[0]["state"] == "running"
    world.open("slow")
    assert terminal.wait(60) == 0


def test_a_log_is_removed_after_30_days_and_its_job_stays(world):
    world.configure('tasks.say.steps = "echo hello"')
    world.job("run say")

    scheduler.clear_out(world.home, world.store, time.time() + 29 * 86400)
    assert "hello" in logs.read(world.home, 1)
    scheduler.clear_out(world.home, world.store, time.time() + 31 * 86400)

    assert list((world.home / "logs").iterdir()) == []
    assert world.json("history")[0]["state"] == "succeeded"
