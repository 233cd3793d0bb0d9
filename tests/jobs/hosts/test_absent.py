"""A host that is away, and one that is gone for good."""

import time

from onelane.bot.handlers import Request, handle
from onelane.bot.reply import Reply
from onelane.bot.scheduler import clear_out
from onelane.bot.topics import StaticReply, announce, enqueue
from onelane.jobs.hosts.absent import skip_overdue
from onelane.jobs.model import ONELANE, Address, Deferral
from onelane.jobs.supervisor import supervise
from tests.support.hosts import published, send, serve_without_slack, task
from tests.support.processes import wait_for


def test_a_serving_host_skips_an_absent_ones_job_when_its_wait_is_over(mac, web):
    web.configure(task("hasty", "true", wait="1s") + task("patient", "true"))
    published(web)
    serve_without_slack(mac)
    patient, hasty = (send(f"run {name}", taken_by=mac, owner=web) for name in ("patient", "hasty"))

    assert mac.wait_for_job(hasty.id).explanation == "Its host, web, was away until its wait was over."
    serve_without_slack(web)
    assert mac.wait_for_job(patient.id).state == "succeeded"


def test_age_ends_an_absent_hosts_deferred_job_and_never_its_running_one(mac, web):
    web.configure(task("one", "true") + task("two", "true"))
    published(web)
    jobs, now = mac.store.jobs, time.time()
    _, deferred = (jobs.start(send(f"run {name}", taken_by=mac, owner=web)) for name in ("one", "two"))
    jobs.defer(deferred, 0, Deferral(until=now + 86400))

    skip_overdue(mac.store, mac.store.hosts.all(), now + 86400)
    assert [job.state for job in jobs.all()] == ["running", "deferred"]
    skip_overdue(mac.store, mac.store.hosts.all(), now + 365 * 86400)
    assert [job.state for job in jobs.all()] == ["running", "skipped"]


def test_forgetting_a_host_ends_its_jobs_and_frees_its_names(mac, web):
    web.configure(task("build", web.gate("first")))
    serve_without_slack(web)
    send("run build", taken_by=mac, owner=web)
    web.wait_at("first")
    send("run build", taken_by=mac, owner=web)
    assert "Stop `serve` there first" in mac.output("hosts forget web --yes", 2)
    web.stop_bot()

    assert "away, last heard" in mac.output("hosts").splitlines()[1]
    assert 'no host "wbe"' in mac.output("hosts forget wbe", 2)
    assert "This machine is mac" in mac.output("hosts forget mac", 2)
    assert "#1 run build is running" in mac.output("hosts forget web", 2)
    assert "Only a person" in mac.onelane("hosts forget web --yes", env={"ONELANE_JOB": "1"}).stderr
    assert "#1 run build was interrupted. #2 run build was skipped." in mac.output("hosts forget web --yes")

    assert [host["name"] for host in mac.json("hosts")] == ["mac"]
    assert "gone for good" in mac.store.messages.all()[-1].topic
    mac.configure(task("build", "true"))
    mac.succeeds("run build")
    assert "has the name of a task on mac" in web.output("serve", 2)
    wait_for(lambda: not web.processes())  # its step is stopped as soon as its supervisor hears


def test_a_forgotten_host_that_returns_starts_nothing_before_it_has_its_names_again(mac, web):
    web.configure(task("build", f"echo ran >> {web.root}/ran"))
    config = published(web)
    mac.output("hosts forget web --yes")
    handle(Request(text="run build", person=ONELANE, key="slot"), config, web.store)

    supervise(web.home, web.store, web.store.jobs[1], [], [])

    assert (web.store.jobs[1].state, web.lines("ran")) == ("skipped", [])


def test_one_machine_is_told_how_to_have_hosts(world):
    assert "run `onelane join`" in world.output("hosts", 2)
    assert not list(world.home.iterdir())


def test_news_does_not_pile_up_while_no_host_has_slacks_tokens(mac, web):
    store, later = mac.store, time.time() + 2 * 86400
    announce(store, "news", Reply("It has failed."), "C0OPS")
    enqueue(store, "answer", StaticReply(Reply("Done.")), Address(channel="C0OPS", user="U0ANN"))

    web.store.hosts.beat("web", slack=True, serving=False)
    clear_out(mac.home, store, later)
    web.store.hosts.beat("web", slack=False)
    clear_out(mac.home, store, time.time())
    assert len(store.messages.pending()) == 2

    clear_out(mac.home, store, later)
    assert [*store.messages.pending()] == [store.messages.find("answer").id]
