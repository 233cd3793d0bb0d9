"""Cancel and the time limit end all of a step before the lock passes on, and a job has one outcome."""

import os
import shutil
import signal
import time
from contextlib import nullcontext

import psutil
import pytest

from onelane import Lock
from onelane.jobs.run.host import lock_queue
from tests.support.harm import processes_named, spare_of, stubborn, supervisor_of
from tests.support.processes import alive, wait_for
from tests.support.skips import needs_root

# What `timeout` does that matters here, where it is not installed: its child is in a process group of its own.
IN_OWN_GROUP = "timeout 600" if shutil.which("timeout") else "set -m;"


@pytest.mark.parametrize(("limit", "state", "code"), [("1h", "cancelled", 130), ("3s", "timed_out", 124)])
def test_nested_shells_children_of_timeout_and_a_step_that_ignores_sigterm_all_end_first(world, limit, state, code):
    script = world.root / "step.sh"
    script.write_text(f"""
        bash -c 'bash -c "sleep 601; true"; true' &
        {IN_OWN_GROUP} sleep 602 &
        trap '' TERM
        {stubborn(world)} &
        wait
    """)
    # The owner is held still until everything has started, so that a slow machine cannot run into the limit first.
    world.configure(f'tasks.hard = {{ steps = "kill -STOP $PPID; bash {script}", time_limit = "{limit}" }}')
    terminal = world.start("run hard")
    child = world.wait_at("stubborn")
    sleepers = [process for word in ("601", "602") for process in wait_for(lambda w=word: processes_named(world, w))]

    if state == "cancelled":
        world.onelane("cancel 1")
    terminal.send_signal(signal.SIGCONT)

    with Lock("hard", directory=world.home / "locks", timeout=60):
        assert not any(alive(pid) for pid in [child, *(sleeper.pid for sleeper in sleepers)])
        assert world.store.jobs[1].state == state
    assert (world.root / "warned").exists()
    assert terminal.wait(60) == code


@pytest.mark.parametrize(("limit", "state", "code"), [("1h", "cancelled", 130), ("2s", "timed_out", 124)])
def test_a_terminal_job_whose_output_nobody_reads_is_stopped_all_the_same(world, limit, state, code):
    world.configure(f'tasks.chat = {{ steps = "yes", time_limit = "{limit}" }}')
    terminal = world.start("run chat")
    world.wait_for_job(1, "running", state)

    if state == "cancelled":
        world.onelane("cancel 1")

    with Lock("chat", directory=world.home / "locks", timeout=20):
        assert world.store.jobs[1].state == state
    terminal.communicate(timeout=60)
    assert terminal.returncode == code


@needs_root
def test_a_process_that_may_not_be_signalled_is_named_and_keeps_the_lock_until_it_ends(world):
    as_nobody = f"setpriv --reuid=65534 sleep 600 & echo $! > {world.root}/other.at; wait"
    world.configure(f'tasks.sudo.steps = "{as_nobody}"')
    terminal = world.start("run sudo", through=["setpriv", "--bounding-set=-kill", "--inh-caps=-kill"])
    other = world.wait_at("other")
    try:
        wait_for(lambda: os.stat(f"/proc/{other}").st_uid == 65534)

        terminal.send_signal(signal.SIGINT)

        assert any(f"Process {other} is another user's" in line for line in terminal.stdout)
        assert Lock("sudo", directory=world.home / "locks").holder().label == "#1 run sudo"
        assert world.store.jobs[1].state == "running"
    finally:
        os.kill(other, signal.SIGKILL)
    assert terminal.wait(60) == 130


def suspend(pid):
    os.kill(pid, signal.SIGSTOP)
    wait_for(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


@pytest.mark.parametrize("state", ["running", "waiting"])
def test_a_stopped_terminals_job_can_be_cancelled_without_a_bot(world, state):
    world.configure(f'tasks.slow.steps = "{world.gate("slow")}"')
    lock = Lock("slow", directory=world.home / "locks", timeout=60)
    with lock if state == "waiting" else nullcontext():
        terminal = world.start("run slow")
        if state == "waiting":
            wait_for(lambda: (job := world.store.jobs.get(1)) and job.blocker)
        else:
            world.wait_at("slow")
        suspend(terminal.pid)

        world.onelane("cancel 1")

    with lock:
        assert world.store.jobs[1].state == "cancelled"
    assert terminal.wait(60) == 130


@pytest.mark.parametrize("moment", ["as it starts", "in a step"])
def test_a_stopped_supervisors_job_can_be_cancelled_from_slack(world, moment):
    world.configure(f'tasks.slow.steps = "{world.gate("slow")}"')
    slack = world.serve()
    if moment == "as it starts":
        spare_of(world).suspend()
    slack.command("run slow")
    if moment == "in a step":
        world.wait_at("slow")
        supervisor_of(world, 1).suspend()

    slack.command("cancel 1")

    with Lock("slow", directory=world.home / "locks", timeout=60):
        assert world.store.jobs[1].state == "cancelled"


def test_a_stopped_supervisor_still_keeps_its_time_limit(world):
    world.configure('tasks.slow = { steps = "kill -STOP $PPID; sleep 600", time_limit = "1s" }')

    world.serve().command("run slow")

    assert world.wait_for_job(1).state == "timed_out"


def test_cancel_racing_with_the_start_and_the_end_gives_one_true_outcome(world):
    record = world.root / "record"
    world.configure(
        f'tasks.brief.steps = "echo in $ONELANE_JOB >> {record}; sleep 0.05; echo out $ONELANE_JOB >> {record}"'
    )
    record.touch()
    slack = world.serve(rate_limits=False)
    moments = {
        "at once": lambda number: True,
        "handed over": lambda number: any(place.program for place in lock_queue(world.home, "brief")),
        "claimed": lambda number: world.store.jobs[number].started_at,
        "ending": lambda number: f"out {number}\n" in record.read_text(),
    }

    outcomes = {}
    for number, has_come in enumerate([*moments.values()] * 2, 1):
        slack.command("run brief")
        deadline = time.monotonic() + 60
        while not has_come(number) and not world.store.jobs[number].finished:
            assert time.monotonic() < deadline
            time.sleep(0.002)
        slack.command(f"cancel {number}")
        outcomes[number] = world.wait_for_job(number)

    world.stop_bot()  # and its spare
    wait_for(lambda: not processes_named(world, "onelane.jobs.supervisor"))
    lines = record.read_text().splitlines()
    for number, first in outcomes.items():
        job = world.store.jobs[number]
        assert (job.state, job.ended_at) == (first.state, first.ended_at)
        assert job.state == "cancelled" or (job.state == "succeeded" and f"out {number}" in lines)
        assert lines.count(f"in {number}") <= bool(job.started_at)
    assert not Lock("brief", directory=world.home / "locks").holder()
