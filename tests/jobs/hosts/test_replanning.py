"""A host runs only what its own onelane.toml says, for those whom that lists."""

import time

import pytest
from msgspec.structs import replace

from onelane.bot.config import StaleConfig, load
from onelane.bot.hosts.replan import replan
from onelane.jobs.agents import fetched
from onelane.jobs.hosts import parcels
from onelane.jobs.model import Approval, Attachment, Fetched, Refusal, Sources
from onelane.jobs.run.queue import JobQueue
from tests.support.hosts import ANN, published, send, serve_without_slack, task
from tests.support.processes import wait_for
from tests.support.project import FREE

SECRET = "k7Qw93mZx1Lp0aVd"


def on(world, job, config=None):
    return replan(job, config or load(world.home), world.store.hosts.all(), world.store)


def test_a_shell_line_that_is_written_into_a_waiting_job_is_not_run(team, mac, web):
    web.configure(task("build", f"echo own >> {web.root}/ran; {web.gate('first')}"))
    serve_without_slack(web)
    send("run build", taken_by=mac, owner=web)
    web.wait_at("first")
    job = send("run build", taken_by=mac, owner=web)
    wait_for(lambda: mac.store.jobs[job.id].queued)

    changed = team.query(f"UPDATE jobs SET plan = replace(plan, '…', 'echo other >> {web.root}/ran') RETURNING plan")
    assert "echo other" in str(changed)
    web.open("first")

    assert (mac.wait_for_job(job.id).state, web.lines("ran")) == ("succeeded", ["own", "own"])


@pytest.mark.parametrize(
    ("edited", "why"),
    [
        (task("build", "true") + "[slack]\nusers = ['U0BOB']", "Ann may no longer run it"),
        (task("build", "true", users=["U0BOB"]), "Ann may no longer run it"),
        (task("other", "true"), "no task"),
    ],
)
def test_a_job_that_the_hosts_own_file_does_not_allow_is_refused(mac, web, edited, why):
    web.configure(task("build", "true"))
    published(web)
    job = send("run build", taken_by=mac, owner=web)
    web.configure(edited)

    JobQueue(web.home, web.store, lambda _: True, lambda job: on(web, job)).tick(time.time())

    job = mac.store.jobs[job.id]
    assert (job.state, job.reason) == ("skipped", "refused")
    assert job.explanation.startswith("Its host, web, has refused it.")
    assert why in job.explanation


def test_a_host_whose_file_does_not_load_starts_nothing_from_slack(mac, web):
    web.configure(task("build", "true"))
    config = published(web)
    stale = StaleConfig(**{name: getattr(config, name) for name in config.__struct_fields__}, fault="A bad line.")

    with pytest.raises(Refusal, match=r"does not load.*A bad line"):
        on(web, send("run build", taken_by=mac, owner=web), stale)


def test_a_job_is_planned_again_before_each_turn(mac, web):
    web.configure(task("build", "true", confirm=True))
    serve_without_slack(web)
    job = mac.wait_for_job(send("run build", taken_by=mac, owner=web).id, "asking")

    web.configure(task("build", "true", "true", confirm=True))
    mac.store.jobs.approve(job, Approval(job.question, ANN))

    assert "It would now take other steps" in mac.wait_for_job(job.id).explanation


@pytest.mark.parametrize("text", ["ask site: use {}", "sync site: {}", "run note key={}", "deploy site at {}"])
def test_a_secret_that_only_the_jobs_host_knows_refuses_it_and_leaves_the_store(team, mac, web, text):
    site = web.project("site")
    site.configure_agent({}, "[tasks.note]\nsteps = 'true'\nparams.key = 'text'", dotenv={"API_TOKEN": SECRET})
    published(web)
    job = send(text.format(SECRET), taken_by=mac, owner=web)

    with pytest.raises(Refusal, match="API_TOKEN"):
        on(web, job)

    assert mac.store.jobs[job.id].state == "skipped"
    assert "held a secret" in web.output("retry 1", 2)
    assert SECRET not in str([team.query(f"SELECT * FROM {table}") for table in ("jobs", "changes", "messages")])


def test_every_host_takes_projects_locks_first_whoever_has_the_project(mac, web):
    web.project("site").configure(task("theirs", "true", project="site", locks=["api"]))
    mac.configure('keeps = ["api"]\n' + task("ours", "true", locks=["api", "site"]))
    published(mac), published(web)
    ours, theirs = send("run ours", taken_by=web, owner=mac), send("run theirs", taken_by=mac, owner=web)

    assert (on(mac, ours).locks, on(web, theirs).locks) == (("site", "api", "ours"), ("site", "api"))


def test_a_lane_keeps_its_order_when_the_host_that_took_a_command_has_a_slow_clock(mac, web):
    web.configure(f"[tasks.note]\nsteps = 'echo $ONELANE_PARAM_N >> {web.root}/ran'\nparams.n = 'text'")
    published(web)
    for number in (1, 2, 3):
        job = send(f"run note n={number}", taken_by=mac, owner=web)
        mac.edit_job(job.id, ready_at=job.ready_at - 60 * number)

    serve_without_slack(web)

    mac.wait_for_job(3)
    assert web.lines("ran") == ["1", "2", "3"]


def test_an_agent_gets_the_files_that_another_host_fetched_and_a_revision_needs_only_its_change(team, mac, web):
    web.project("site").configure_agent({"free tier": FREE})
    published(web)
    job = send("ask site: add a free tier", taken_by=mac, owner=web)
    mac.edit_job(job.id, plan=replace(job.plan, sources=Sources((Attachment("shot.png"),))))
    serve_without_slack(web)
    (file := fetched.downloads_folder(mac.home, job.id) / "1-1" / "shot.png").parent.mkdir(parents=True)
    file.write_bytes(bytes(range(256)))

    parcels.send(mac.home, mac.store, job, Fetched(files=["1-1/shot.png"]))

    assert mac.wait_for_job(job.id).state == "succeeded"
    assert (fetched.files_folder(web.home, job.id) / "1-1" / "shot.png").read_bytes() == bytes(range(256))
    assert "1-1/shot.png" in str(web.agent_calls)
    assert team.query("SELECT job FROM parcels") == []
    revision = mac.wait_for_job(send("revise 1: shorter", taken_by=mac, owner=web).id)
    assert (revision.state, [stage.locks for stage in revision.plan.stages]) == ("succeeded", [("change:1",)])
