"""Holders that are not jobs: how `status` shows them, and how `evict` stops one."""

import os
import signal
import subprocess
import sys

import psutil

from tests.support.processes import alive, wait_for
from tests.support.skips import needs_root

WITHOUT_ROOTS_REACH = ["setpriv", "--bounding-set=-kill", "--inh-caps=-kill"]


def hold(world, script, key="site"):
    return world.start("lock", key, "--label", "agent", "--", "bash", "-c", script)


def test_status_shows_a_program_that_holds_a_lock_beside_the_jobs_and_programs_that_wait(world):
    world.configure(f'projects.site.path = "{world.project()}"')
    holder = hold(world, world.gate("agent"))
    world.wait_at("agent")
    job = world.start("pull site")
    wait_for(lambda: world.json("status")["locks"][0]["waiters"])
    waiter = world.start("lock site -- true")
    wait_for(lambda: len(world.json("status")["locks"][0]["waiters"]) == 2)

    (lock,) = world.json("status")["locks"]

    places = [(place["pid"], place["label"], place["job"]) for place in (lock["holder"], *lock["waiters"])]
    assert places == [(holder.pid, "agent", None), (job.pid, "#1 pull site", 1), (waiter.pid, "true", None)]
    assert "Held by agent" in world.onelane("status").stdout


def test_evict_asks_first_and_the_lock_passes_on_only_when_all_of_the_holders_work_has_stopped(world):
    world.configure(f"""
        projects.site.path = "{world.project()}"
        tasks.look = {{ project = "site", steps = "{world.gate("look")}" }}
    """)
    holder = hold(world, f"bash -c 'trap \"\" TERM; {world.gate('stubborn')}' & wait")
    stubborn = world.wait_at("stubborn")
    slack = world.serve()
    slack.command("run look")
    slack.message_with("site is held by agent")

    slack.command("evict site")
    question = slack.message_with(f"Stop agent (pid {holder.pid})")
    assert alive(stubborn)
    slack.tap(question, "Confirm")

    world.wait_at("look")
    assert not alive(stubborn)
    assert world.wait_for_job(2).state == "succeeded"
    assert holder.wait(30) != 0


def test_an_answer_for_one_holder_does_not_stop_the_next(world):
    world.configure(f'projects.site.path = "{world.project()}"')
    hold(world, world.gate("first"))
    world.wait_at("first")
    second = hold(world, world.gate("second"))
    slack = world.serve()
    slack.command("evict site")
    question = slack.message_with("Stop agent")
    world.open("first")
    world.wait_at("second")

    slack.tap(question, "Confirm")

    slack.message_with(f"Stop agent (pid {second.pid})")
    assert second.poll() is None


def test_a_yes_in_advance_does_not_stop_a_holder_that_came_while_the_job_waited(world):
    world.configure(f'workers = 1\nprojects.site.path = "{world.project()}"\ntasks.slow.steps = "{world.gate("slow")}"')
    hold(world, world.gate("first"))
    world.wait_at("first")
    second = hold(world, world.gate("second"))
    slack = world.serve()
    slack.command("run slow")
    world.wait_at("slow")
    slack.command("evict site --yes")
    world.wait_for_job(2, "waiting")
    world.open("first")
    world.wait_at("second")

    world.open("slow")

    assert world.wait_for_job(2, "asking", "succeeded").state == "asking"
    assert second.poll() is None


def test_evict_stops_the_program_of_a_killed_lock_command(world):
    world.configure("")
    holder = hold(world, world.gate("orphan"), key="anything")
    orphan = world.wait_at("orphan")
    holder.kill()
    holder.wait()

    assert world.job("evict anything")["state"] == "skipped"
    assert alive(orphan)
    assert world.job("evict anything --yes")["state"] == "succeeded"
    assert not alive(orphan)
    assert world.json("status")["locks"] == []


def test_evict_stops_a_python_holder(world):
    world.configure("")
    script = "import onelane, sys\nwith onelane.Lock('data'):\n print('in', flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=world.env, **pipes) as holder:
        holder.stdout.readline()
        assert world.job("evict data --yes")["state"] == "succeeded"
        assert holder.wait(30) == -15


@needs_root
def test_evict_touches_nothing_if_some_of_the_work_is_another_users(world):
    world.configure("")
    holder = hold(world, f"setpriv --reuid=65534 sleep 600 & echo $! > {world.root}/other.at; wait")
    other = world.wait_at("other")
    try:
        wait_for(lambda: psutil.Process(other).uids().real == 65534)

        done = world.onelane("evict site --yes", through=WITHOUT_ROOTS_REACH)

        assert done.returncode == 1 and f"process {other} is another user's" in done.stdout
        assert alive(psutil.Process(other).ppid())
    finally:
        os.kill(other, signal.SIGKILL)
    assert holder.wait(30) == 0


@needs_root
def test_evict_waits_for_another_users_clean_up_until_it_is_cancelled(world):
    world.configure("")
    clean_up = f"setpriv --reuid=65534 sleep 600 & echo $! > {world.root}/other.at; wait"
    holder = hold(world, f"trap '{clean_up}' TERM; {world.gate('work')}")
    world.wait_at("work")
    evict = world.start("evict site --yes", through=WITHOUT_ROOTS_REACH)
    other = world.wait_at("other")
    try:
        assert any(f"Process {other} is another user's" in line for line in evict.stdout)
        assert psutil.Process(holder.pid).status() == psutil.STATUS_STOPPED

        evict.send_signal(signal.SIGINT)

        assert (evict.wait(30), holder.wait(30)) == (130, 128 + signal.SIGKILL)
    finally:
        os.kill(other, signal.SIGKILL)


def test_evict_leaves_a_job_alone_and_offers_to_cancel_it(world):
    world.configure(f'tasks.slow.steps = "{world.gate("slow")}"')
    world.start("run slow")
    shell = world.wait_at("slow")

    done = world.onelane("evict slow --yes")

    assert (done.returncode, alive(shell)) == (1, True)
    assert "onelane cancel 1" in done.stdout
