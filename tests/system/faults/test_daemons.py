"""What leaves a program's session is stopped with the program, and stays if the program has ended by itself."""

import signal
import sys

import pytest

from onelane import Lock
from tests.support.harm import daemon, processes_named
from tests.support.processes import alive, wait_for

# On macOS there is no limit to go by, and a system program's variables are hidden.
TRACES = ["file", "variable", "limit"] if sys.platform == "linux" else ["file"]


def lock(world, **options):
    return Lock("work", directory=world.home / "locks", **{"timeout": 60} | options)


def start_job(world, *lines, time_limit="1h"):
    world.configure(f'tasks.work = {{ steps = {list(lines)}, time_limit = "{time_limit}" }}')
    return world.start("run work")


@pytest.mark.parametrize("trace", TRACES)
@pytest.mark.parametrize("how", ["cancelled", "owner killed", "shell killed"])
def test_the_lock_passes_on_only_after_a_stopped_lines_daemon(world, trace, how):
    terminal = start_job(world, f"{daemon(world, trace)}; {world.gate('line')}")
    orphan, shell = world.wait_at("daemon"), world.wait_at("line")

    if how == "cancelled":
        terminal.send_signal(signal.SIGINT)
    elif how == "owner killed":
        terminal.kill()
    else:
        next(process for process in world.processes() if process.pid == shell).kill()

    with lock(world):
        assert not alive(orphan)
    assert list((world.home / "run").glob("*.tag")) == []


def test_a_time_out_stops_the_daemon_too(world):
    # The owner is held still until the daemon is there, so that a slow machine cannot run into the limit first.
    terminal = start_job(world, f"kill -STOP $PPID; {daemon(world, 'file')}; sleep 600", time_limit="2s")
    orphan = world.wait_at("daemon")

    terminal.send_signal(signal.SIGCONT)

    with lock(world):
        assert (alive(orphan), world.store.jobs[1].state) == (False, "timed_out")


def test_a_line_whose_owner_and_guard_are_killed_keeps_the_lock_until_it_and_its_daemon_are_stopped(world):
    terminal = start_job(world, "sleep 600 &", f"{daemon(world, TRACES[-1])}; {world.gate('line')}")
    orphan, _ = world.wait_at("daemon"), world.wait_at("line")

    for process in [*processes_named(world, "onelane-guard"), terminal]:
        process.kill()
    terminal.wait()

    assert lock(world).try_acquire() is None
    wait_for(lambda: world.json("history")[0]["state"] == "interrupted")
    assert (alive(orphan), lock(world).holder()) == (False, None)


@pytest.mark.parametrize("options", [[], ["--wait=0s"]])
def test_a_waiting_onelane_lock_stops_a_server_whose_owner_and_guard_are_killed(world, options):
    terminal = start_job(world, f"sleep 600 & echo $! > {world.root}/server.at; wait")
    server = world.wait_at("server")
    for process in [*processes_named(world, "onelane-guard"), terminal]:
        process.kill()
    terminal.wait()
    wait_for(lambda: not processes_named(world, "onelane-guard"))

    waiter = world.start("lock", "work", *options, "--", "sh", "-c", f"! ps -o stat= -p {server} | grep -v Z")

    assert (waiter.wait(30), world.store.jobs[1].state) == (0, "interrupted")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_what_a_finished_line_left_running_stays_and_holds_no_lock(world, number):
    server = f"sleep 600 & echo $! > {world.root}/server.at"
    terminal = start_job(world, server, daemon(world, "file"), world.gate("last"))
    left, last = [world.wait_at("server"), world.wait_at("daemon")], world.wait_at("last")
    assert lock(world).holder().label == "#1 run work"

    terminal.send_signal(number)

    with lock(world):
        assert [alive(pid) for pid in (*left, last)] == [True, True, False]


def test_a_line_that_fails_keeps_the_service_that_it_started_and_loses_its_background_work(world):
    background = f"sleep 600 & echo $! > {world.root}/background.at"
    terminal = start_job(world, f"{daemon(world, 'file')}; {background}; {world.gate('line')}; false")
    service, work = world.wait_at("daemon"), world.wait_at("background")

    world.open("line")

    assert (terminal.wait(60), alive(service), alive(work)) == (1, True, False)


@pytest.mark.parametrize("trace", TRACES)
@pytest.mark.parametrize("how", ["time limit", "evict"])
def test_onelane_lock_passes_on_only_after_its_programs_daemon(world, trace, how):
    world.configure("")
    line = f"{daemon(world, trace)}; {world.gate('line')}"
    holder = world.start("lock", "work", *(["--time-limit=1h"] * (how == "time limit")), "--", "sh", "-c", line)
    orphan = world.wait_at("daemon")
    wait_for(lambda: lock(world).holder().program)

    if how == "evict":
        world.start("evict work --yes")
    else:
        holder.send_signal(signal.SIGALRM)  # what the timer sends

    with lock(world):
        assert not alive(orphan)


def test_a_killed_onelane_lock_leaves_no_file(world):
    holder = world.start("lock", "work", "--", "sh", "-c", world.gate("line"))
    world.wait_at("line")

    holder.kill()
    holder.wait()
    world.open("line")

    lock(world).acquire().release()
    assert list((world.home / "locks").iterdir()) == []
