"""Exclusion and order among real processes, whatever happens to them."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from onelane import Lock, LockTimeout
from tests.locking.support import HOLD_UNTIL_TOLD, labels, python, status, stranger
from tests.support.processes import alive, wait_for

pytestmark = pytest.mark.usefixtures("either_system")

COUNT = python("""
    import multiprocessing

    def count(key):
        gate.wait()
        for _ in range(3):
            with Lock(key), open(key, "r+") as counter:
                value = int(counter.read())
                os.sched_yield()
                counter.seek(0)
                counter.write(str(value + 1))

    forks = multiprocessing.get_context("fork")
    gate = forks.Event()
    processes = [forks.Process(target=count, args=(key,)) for key in sys.argv[1:]]
    for process in processes:
        process.start()
    gate.set()
    for process in processes:
        process.join()
""")


def stress(*options):
    run = subprocess.run([sys.executable, "-m", "tests.locking.stress", *options], capture_output=True, text=True)
    assert not run.stderr
    return {name: int(count) for name, count in (word.split("=") for word in run.stdout.split())}


@pytest.mark.parametrize("keys", [["k"] * 100, [f"k{n}" for n in range(100)]], ids=["one key", "a key each"])
def test_a_hundred_processes_count_exactly_and_leave_nothing(keys, locks, tmp_path):
    for key in keys:
        (tmp_path / key).write_text("0")
    subprocess.run([*COUNT, *keys], check=True)
    assert {key: int((tmp_path / key).read_text()) for key in keys} == {key: 3 * keys.count(key) for key in keys}
    assert list(locks.iterdir()) == []


def test_kills_timeouts_and_cancellations_cause_no_overlap():
    counts = stress("--kills", "25")
    assert (counts["kills"], counts["overlaps"], counts["errors"], counts["leftovers"]) == (25, 0, 0, 0)
    assert counts["timeouts"] and counts["cancellations"]


def test_the_stress_test_finds_an_overlap_without_step_2():
    assert stress("--without-step-2", "--kills", "2000")["overlaps"]


def test_processes_threads_and_tasks_enter_in_order_of_arrival(spawn, tmp_path):
    def enter(label):
        with open(tmp_path / "order", "a") as order:
            print(label, file=order)

    def in_thread(label):
        with Lock("k", label=label):
            enter(label)

    async def in_task(label):
        async with Lock("k", label=label):
            enter(label)

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    in_process = python('with Lock("k", label=sys.argv[1]), open("order", "a") as file: print(sys.argv[1], file=file)')
    starters = {
        "process": lambda label: spawn(*in_process, label),
        "thread": lambda label: threading.Thread(target=in_thread, args=(label,), daemon=True).start(),
        "task": lambda label: asyncio.run_coroutine_threadsafe(in_task(label), loop),
    }
    arrivals = ["task-1", "process-2", "thread-3", "task-4", "task-5", "thread-6", "process-7", "task-8"]
    with stranger():
        for label in arrivals:
            starters[label.split("-")[0]](label)
            wait_for(lambda label=label: labels()[-1] == label)
    wait_for(lambda: not labels())
    loop.call_soon_threadsafe(loop.stop)
    assert (tmp_path / "order").read_text().split() == arrivals


def test_a_killed_holder_passes_the_lock_on_over_a_killed_waiter(spawn, locks):
    processes = []
    for length in (1, 2, 3):
        processes.append(spawn(*HOLD_UNTIL_TOLD))
        wait_for(lambda length=length: len(labels()) == length)
    holder, waiter, last = processes
    waiter.kill()
    waiter.wait()
    assert Lock("k").holder().pid == holder.pid
    holder.kill()
    assert last.communicate("\n") == ("in\n", "")
    assert list(locks.iterdir()) == []


def test_a_paused_holder_keeps_the_lock_however_old_it_looks(spawn, locks):
    holder = spawn(*HOLD_UNTIL_TOLD)
    holder.stdout.readline()
    holder.send_signal(signal.SIGSTOP)
    for path in locks.rglob("*"):
        os.utime(path, (0, 0))
    with pytest.raises(LockTimeout) as refusal:
        Lock("k", timeout=0.05).acquire()
    assert refusal.value.holder.pid == holder.pid
    holder.send_signal(signal.SIGCONT)
    holder.communicate("\n")
    assert holder.returncode == 0


def test_a_waiter_stopped_by_ctrl_z_lets_others_pass_and_joins_again(spawn):
    with stranger():
        waiter = spawn(*HOLD_UNTIL_TOLD)
        wait_for(lambda: labels() == ["stranger", "child"])

        def press_ctrl_z():
            # The handler is in place only while the waiter sleeps, so one press may come too early.
            waiter.send_signal(signal.SIGCONT)
            wait_for(lambda: status(waiter.pid) == psutil.STATUS_SLEEPING and len(labels()) == 2)
            waiter.send_signal(signal.SIGTSTP)
            wait_for(lambda: status(waiter.pid) == psutil.STATUS_STOPPED)
            return labels() == ["stranger"]

        wait_for(press_ctrl_z)
    with stranger():
        waiter.send_signal(signal.SIGCONT)
        wait_for(lambda: labels() == ["stranger", "child"])
    assert waiter.communicate("\n") == ("in\n", "")


def test_a_forked_child_neither_shares_nor_releases_the_lock(spawn):
    parent = spawn(
        *python("""
            with Lock("k", label="parent"):
                if child := os.fork():
                    sys.stdin.readline()
            with Lock("k", label="child"):
                print("child is in", flush=True)
        """)
    )
    wait_for(lambda: labels() == ["parent", "child"])
    parent.kill()
    assert parent.stdout.readline() == "child is in\n"


def test_a_program_started_with_for_child_keeps_the_lock_of_a_killed_parent(spawn):
    parent = spawn(
        *python("""
            import subprocess
            with Lock("k") as held:
                subprocess.run(["sh", "-c", "echo $$; read line"], **held.for_child())
        """)
    )
    program = int(parent.stdout.readline())
    parent.kill()
    parent.wait()
    assert Lock("k").try_acquire() is None
    parent.stdin.close()
    with Lock("k"):
        wait_for(lambda: not alive(program))


def test_a_program_inside_the_lock_is_refused_unless_it_shares():
    nested = python("""
        try:
            Lock("k", timeout=0).acquire()
        except Deadlock as refusal:
            print(refusal)
        with Lock("k", timeout=0, reentrant=True) as held:
            print("shared", held.cancelled)
    """)
    with Lock("k", label="outer"), Lock("inner") as held:
        output = subprocess.check_output(nested, text=True, **held.for_child())
        assert labels() == ["outer"]
    assert "outer" in output and "reentrant=True" in output and output.endswith("shared False\n")
