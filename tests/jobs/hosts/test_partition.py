"""A job whose host loses the database, or whose database loses what it was told."""

import os
import signal
import time

import psutil
import pytest

from onelane.jobs.run import logs
from tests.support.host import COPY
from tests.support.hosts import send, serve_without_slack, task
from tests.support.processes import wait_for
from tests.support.world import offers

CHATTER = "seq 100000"  # more than a pipe holds


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_steps_go_on_in_a_partition_and_the_outcome_is_stored_after_it(mac, web):
    web.configure(task("build", f"{web.gate('first')}; {CHATTER}", f"echo second >> {web.root}/ran", "echo last"))
    serve_without_slack(web)
    job = send("run build", taken_by=mac, owner=web)
    web.wait_at("first")

    web.link.cut()
    web.open("first")
    wait_for(lambda: "last\nWaiting for the store" in logs.read(web.home, job.id, 1000))
    assert mac.store.jobs[job.id].state == "running"
    web.link.repair()

    job = mac.wait_for_job(job.id)
    assert (job.state, len(job.progress.activities), web.lines("ran")) == ("succeeded", 3, ["second"])


def test_a_time_limit_stops_a_step_in_a_partition(web):
    web.configure(task("build", f"{web.gate('first')}; {CHATTER}; {web.gate('never')}", time_limit="5s"))
    terminal = web.start("run build", stdout=(web.root / "printed").open("w"))
    web.wait_at("first")

    web.link.cut()
    web.open("first")
    step = web.wait_at("never")
    wait_for(lambda: gone(step))
    web.link.repair()

    assert (terminal.wait(60), web.store.jobs[1].state) == (124, "timed_out")


def test_a_deploy_that_must_read_the_store_waits_for_it_and_does_not_fail(web):
    site = web.project("site")
    web.configure(
        f"[projects.site]\npath = '{site}'\n{site.target()}"
        f"[tasks.release]\nproject = 'site'\nsteps = [{web.gate('first')!r}, {{ do = 'deploy' }}]\n"
    )
    terminal = web.start("run release")
    web.wait_at("first")

    web.link.cut()
    web.open("first")
    wait_for(lambda: "Waiting for the store" in logs.read(web.home, 1))
    web.link.repair()

    assert (terminal.wait(60), web.host.page) == (0, "first\n")


def test_an_unhealthy_deploy_is_rolled_back_in_a_partition_and_all_is_recorded_after_it(web):
    site = web.project("site")
    health = {"health": f"{web.host.url}/healthz", "health_wait": "0s", "auto_rollback": True}
    site.configure(site.target(**health))
    good, bad = site.release("good"), site.push("broken")
    site.configure(site.target(**health, steps=[COPY, web.gate("out")]))
    terminal = web.start("deploy site")
    web.wait_at("out")

    web.link.cut()
    web.open("out")
    wait_for(lambda: "Waiting for the store" in logs.read(web.home, 2))
    assert (web.host.deployed, web.store.jobs[2].state) == ([good, bad, good], "running")
    web.link.repair()

    assert (terminal.wait(60), offers(web.store.jobs[2])) == (1, ["unfreeze site production"])
    recorded = [(deploy.commit, deploy.state) for deploy in web.store.deploys.all()]
    assert recorded == [(good, "good"), (bad, "unhealthy"), (good, "good")]
    assert web.store.freezes.get("site production").reason.count("rolls production back") == 1


def test_a_cancellation_from_another_host_stops_the_step(mac, web):
    web.configure(task("build", web.gate("first")))
    web.start("run build")
    step = web.wait_at("first")
    wait_for(lambda: mac.store.jobs[1].progress.activities)

    mac.store.jobs.cancel(mac.store.jobs[1], "Ann")

    assert mac.wait_for_job(1).state == "cancelled"
    assert gone(step)


def test_the_step_of_a_dead_owner_is_found_by_its_session_on_the_disk(web):
    web.configure(task("build", web.gate("first")))
    terminal = web.start("run build")
    step = web.wait_at("first")
    guards = [each for each in web.processes() if "onelane.jobs.guard" in " ".join(each.cmdline()) and each.pid != step]
    assert guards
    for pid in (*(guard.pid for guard in guards), terminal.pid):
        os.kill(pid, signal.SIGKILL)
    terminal.wait()

    web.output("status")

    assert (web.store.jobs[1].state, gone(step)) == ("interrupted", True)


@pytest.mark.parametrize("lost", ["while it runs", "after it has ended"])
def test_a_turn_is_not_run_again_when_the_database_has_lost_its_claim(mac, web, lost):
    web.configure(task("build", f"echo once >> {web.root}/ran; {web.gate('first')}"))
    serve_without_slack(web)
    job = send("run build", taken_by=mac, owner=web)
    web.wait_at("first")
    if lost == "after it has ended":
        web.open("first")
        web.wait_for_job(job.id)
        web.stop_bot()

    mac.edit_job(job.id, state="waiting", started_at=None, ended_at=None, ready_at=time.time())
    web.open("first") if lost == "while it runs" else serve_without_slack(web)

    job = mac.wait_for_job(job.id)
    assert (job.state, web.lines("ran")) == ("interrupted", ["once"])
    assert "It had begun before" in job.explanation
