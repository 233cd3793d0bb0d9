"""Each host runs, recovers and tidies up only what is its own."""

import time
from contextlib import closing
from pathlib import Path

import pytest

from onelane.bot import scheduler
from onelane.bot.config import LiveConfig
from onelane.bot.handlers import timed
from onelane.bot.handlers.freezes import follow_renames
from onelane.bot.hosts.merged import merged
from onelane.bot.hosts.presence import Presence
from onelane.bot.http.server import Server
from onelane.bot.on_push.poller import forget_others
from onelane.jobs.model import Deferral, Freeze, Watch
from onelane.jobs.run.queue import JobQueue
from tests.support.hosts import ANN, published, send, serve_without_slack, task
from tests.support.processes import wait_for
from tests.support.project import FREE, TWO_PAGES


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


def test_a_freeze_follows_a_rename_as_that_is_published_and_never_to_another_hosts_folder_of_that_path(mac, web):
    folder, store = web.project("site"), web.store
    web.configure(f'projects.site.path = "{folder}"')
    mac.configure(f'projects.blog.path = "{folder}"')
    published(mac)
    Presence(live := LiveConfig(web.home, print), store, print, slack=False)
    store.jobs.cancel(send("pull site", taken_by=web, owner=web), "Ann")
    store.freezes.put(Freeze(scope="site", reason="", by=ANN, since=0, reminded_at=0))

    web.configure(f'projects.shop.path = "{folder}"')
    live.refresh()
    assert [freeze.scope for freeze in store.freezes.all()] == ["shop"]

    store.freezes.put(Freeze(scope="site", reason="", by=ANN, since=0, reminded_at=0))
    follow_renames(merged(live.config, store), store)
    assert not store.freezes.get("blog")


def test_a_deferred_job_is_taken_up_only_by_its_own_host(mac, web):
    web.configure(task("later", "true") + task("deferred", "true"))
    theirs, ours, jobs, now = published(web), published(mac), mac.store.jobs, time.time()
    for text in ("run later in 2 hours", "run deferred"):
        jobs.defer(jobs.start(send(text, taken_by=mac, owner=web)), 0, Deferral(until=now))

    timed.start_due(ours, mac.store, now)
    JobQueue(mac.home, mac.store, lambda _: True).tick(now)
    assert [job.state for job in jobs.all()] == ["deferred", "deferred"]

    timed.start_due(theirs, web.store, now)
    with closing(JobQueue(web.home, web.store, lambda _: True)) as queue:
        queue.tick(now, admits=lambda *_: False)
    assert [job.state for job in jobs.all()] == ["waiting", "waiting"]


def test_one_key_starts_a_job_on_each_host_that_has_the_webhook_and_each_counts_its_own(mac, web):
    for world in (mac, web):
        hook = f"[webhooks.ci]\ncommand = 'run on-{world.name}'\nsecret = 'HOOK'"
        world.configure(task(f"on-{world.name}", "true") + hook)
        live = LiveConfig(world.home, print)
        Server(live, world.store, lambda: None, reports=True)._start("ci", "run-7", live.config)

    assert [job.host for job in mac.store.jobs.all()] == ["mac", "web"]
    assert mac.store.jobs.count_by_lane("mac") == [("on-mac", "waiting", 1)]


def test_a_terminal_runs_its_own_hosts_jobs_and_says_where_anothers_run(mac, web):
    web.project("site").configure()
    published(web)

    assert web.succeeds("sync site").host == "web"
    assert "runs on the host web, and this is mac" in mac.output("sync site", 2)
    assert len(mac.store.jobs.all()) == 1


@pytest.mark.parametrize("command", ["status", "serve", "hosts"])
def test_a_guest_is_told_that_it_can_only_lock(team, command):
    assert "can only take locks" in team.guest("ci").output(command, 2)


def test_a_file_sent_in_slack_reaches_the_agent_of_a_host_that_has_no_token(mac, web):
    web.project("site").configure_agent({"free tier": FREE})
    serve_without_slack(web)
    slack = mac.serve(rate_limits=False)

    slack.mention("ask site: add a free tier", files=[slack.file("prices.csv", b"free,0")])

    assert web.wait_for_job(1).state == "succeeded"
    (file,) = (Path(line) for line in web.agent_calls[0]["prompt"].splitlines() if line.startswith("/"))
    assert (file.is_relative_to(web.home), file.read_bytes()) == (True, b"free,0")


def test_a_pull_request_and_ci_are_watched_by_their_own_host_and_told_of_by_another(mac, web):
    site = web.project("site", TWO_PAGES)
    forge = web.forge(site)
    site.configure_agent({"": FREE}, forge=forge.settings, dotenv=forge.dotenv, poll="0.1s", protected=True)
    serve_without_slack(web)
    slack = mac.serve(rate_limits=False)
    slack.mention("ask site mention the free tier")
    slack.tap(slack.message_with("✅ #1"), "Propose")
    slack.message_with("✅ #2", "opened PR 1")

    forge.set_check(forge.pull(1).head, event="pull_request")
    slack.tap(slack.message_with("PR 1", "CI is green on"), "Merge and deploy")
    slack.message_with("#3", "waiting for CI")
    forge.set_check(wait_for(lambda: mac.store.jobs[3].progress.commit))

    assert (mac.wait_for_job(3).state, web.host.page) == ("succeeded", site.published() + "\n")
    slack.message_with("close change 1", "PR 1 was merged")
    assert {job.host for job in mac.store.jobs.all()} == {"web"}
