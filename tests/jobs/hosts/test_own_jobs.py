"""Each host runs, recovers and tidies up only what is its own."""

import time

from onelane.bot import scheduler
from onelane.bot.on_push.poller import forget_others
from onelane.jobs.model import Freeze, Watch
from tests.support.hosts import ANN, published, send, serve_without_slack, task


def test_a_job_runs_on_its_own_host_and_no_other_takes_it_for_dead_or_counts_it_as_a_worker(mac, web):
    web.configure(task("build", web.gate("build")))
    mac.configure("workers = 1\n" + task("note", "true"))
    serve_without_slack(mac)
    serve_without_slack(web)

    build = send("run build", taken_by=mac, owner=web)
    web.wait_at("build")
    note = send("run note", taken_by=web, owner=mac)
    assert mac.wait_for_job(note.id).state == "succeeded"
    mac.succeeds("run note")  # a terminal recovers too

    assert (build.host, note.host, mac.store.jobs[build.id].state) == ("web", "mac", "running")
    web.open("build")
    assert web.wait_for_job(build.id).state == "succeeded"
    assert not (mac.home / "logs" / f"{build.id}.log").exists()


def test_every_slot_of_a_schedule_fires_beside_a_host_that_does_not_know_it(mac, web):
    web.configure(task("tick", "true") + '[schedules.minutely]\ncron = "* * * * *"\ncommand = "run tick"\n')
    configs, start = {mac: published(mac), web: published(web)}, time.time()

    for minute in range(10):
        for world, config in configs.items():
            scheduler.run_due(config, world.store, start + 60 * minute, reports=True)
        for job in web.store.jobs.unfinished():
            web.store.jobs.cancel(job, "Ann")

    assert [job.host for job in web.store.jobs.all()] == ["web"] * 9


def test_freezes_and_watches_are_tidied_up_by_their_own_host(mac, web):
    site = web.project("site")
    site.configure(site.target(on_push=True))
    theirs, ours, store, now = published(web), published(mac), mac.store, time.time()
    store.freezes.put(Freeze(scope="site", reason="", by=ANN, since=0, reminded_at=0))
    store.watches.put(Watch(scope="site production"))

    scheduler.expire_freezes(ours, store, now, reports=True)
    forget_others(ours, store)
    assert (store.freezes.get("site").reminded_at, len(store.watches.all())) == (0, 1)

    scheduler.expire_freezes(theirs, web.store, now, reports=True)
    assert store.freezes.get("site").reminded_at == now
