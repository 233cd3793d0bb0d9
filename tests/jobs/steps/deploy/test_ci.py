"""The CI gate, with real jobs against a forge's stand-in. `tests/jobs/forges/test_verdict.py` has the rule itself."""

import time

import pytest
from msgspec.structs import replace

from onelane.bot.config import examine, load
from onelane.jobs.commands import line, parse, plan
from onelane.jobs.model import DESPITE_CI, Person, Refusal
from onelane.jobs.run import host
from onelane.jobs.run.ci_watch import CiWatch
from tests.support.processes import wait_for
from tests.support.world import offers


@pytest.fixture
def gated(site, forge):
    def configure(*tables, dotenv=None, **target):
        settings = {"forge": forge.settings, "poll": "0.1s", "dotenv": forge.dotenv | (dotenv or {})}
        site.configure(site.target(**target), *tables, **settings)

    configure()
    return configure


def looks(forge, times=2):
    """Wait until CI has been read some more times."""

    def reads():
        return sum(call.path.endswith("/status") for call in list(forge.calls))

    before = reads()
    wait_for(lambda: reads() >= before + times)


def test_ship_pushes_waits_with_no_lock_and_deploys_its_own_commit_across_a_restart(world, site, forge, gated):
    gated(ci=["test", "build"])
    slack = world.serve()
    site.write("index.html", "second\n")
    slack.command("ship site")
    commit = world.wait_for_job(1, "deferred").progress.commit
    card = slack.message_with("waiting for CI", "CI has not begun", "pushed")
    assert commit == site.remote.head and "Cancel" in card.buttons

    forge.set_check(commit, "test")
    forge.set_check(commit, "build", "pending")
    slack.message_with("waiting for CI", "✓ test", "▸ build")
    world.succeeds("pull site")
    looks(forge)
    assert world.store.jobs[1].turn == 0 and not host.lock_queues(world.home)

    world.stop_bot(kill=True)
    site.push("third")
    forge.set_check(commit, "build")
    world.serve()
    assert world.wait_for_job(1).state == "succeeded"
    assert world.host.page == "second\n"
    slack.message_with("pushed and deployed", "CI is green")


def test_red_is_refused_with_a_link_and_a_person_overrides_it_before_the_approvers(world, site, forge, gated):
    gated(approvers=["U0BOB"])
    forge.set_check(site.head, "lint")
    forge.set_status(site.head, "<!channel> *test*", "failure", description="<@U0BOB>", url=f"{forge.url}/runs/7")
    slack = world.serve()
    slack.command("deploy site")
    card = slack.message_with("CI is red", "✓ lint")
    assert world.store.jobs[1].question is None
    assert f"{forge.url}/runs/7" in str(card.blocks)

    red = site.head
    site.push("later")
    slack.tap(card, "Deploy despite CI")
    slack.tap(world.wait_for_question(2), "Confirm")
    approval = world.wait_for_question(2, times=2)
    assert "That overrides CI" in approval.text
    slack.tap(approval, "Approve", user="U0BOB")

    job = world.wait_for_job(2)
    assert (job.state, job.progress.commit) == ("succeeded", red)
    assert (job.approvals[0].question.subject, job.approvals[0].by.id) == (DESPITE_CI, "U0ANN")
    slack.message_with("deployed", "Ann overrode CI")


def test_an_override_stays_on_the_card_when_a_later_step_needs_none(world, site, forge, gated):
    gated(site.target("staging"), ci=False)
    forge.set_check(site.head, "test", "failure")
    slack = world.serve()
    slack.command("deploy site to staging and production --despite-ci")
    slack.tap(world.wait_for_question(1), "Confirm")

    slack.message_with("✅ #1", f"Ann overrode CI on {site.head[:7]}")


def test_yes_never_answers_the_override_and_a_yes_while_ci_ran_does_not_cover_a_failure(world, site, forge, gated):
    forge.set_check(site.head, "test", "pending")
    assert world.job("deploy site --despite-ci --yes")["reason"] == "declined"

    slack = world.serve()
    slack.command("deploy site --despite-ci --yes")
    asked = world.wait_for_question(2)
    forge.set_check(site.head, "test", "failure")
    slack.tap(asked, "Confirm")
    again = world.wait_for_question(2, times=2)
    assert "CI is red" in again.text and not world.store.deploys.all()

    forge.set_check(site.head, "test")
    slack.command("deploy site --despite-ci", user="U0BOB")
    assert world.wait_for_job(3).state == "succeeded"  # green needs no question


@pytest.mark.parametrize(
    "sender", [Person("schedule:x", "x", "schedule"), Person("U0ANN", "Ann", "terminal", borrowed="slack")]
)
def test_only_a_person_can_ask_to_override(world, gated, sender):
    config = load(world.home)

    with pytest.raises(Refusal, match="Only a person can use `--despite-ci`"):
        plan(parse("deploy site --despite-ci", config), config, sender)


def test_ci_is_read_again_under_the_lock(world, site, forge, gated):
    gated(f'[tasks.busy]\nproject = "site"\nsteps = "{world.gate("busy")}"')
    forge.set_check(site.head, "test", "pending")
    deploy = world.start("deploy site")
    world.wait_for_job(1, "deferred")
    world.start("run busy")
    world.wait_at("busy")
    forge.set_check(site.head, "test")
    world.wait_for_job(1, "waiting")

    forge.set_check(site.head, "test", "failure")
    world.open("busy")

    assert "CI is red" in deploy.communicate()[0] and deploy.returncode == 1
    assert not world.store.deploys.all()


def test_a_deploy_that_waited_asks_before_it_undoes_a_newer_one(world, site, forge, gated):
    old = site.head
    forge.set_check(old, "test", "pending")
    slack = world.serve()
    slack.command("deploy site --yes")
    world.wait_for_job(1, "deferred")
    forge.set_check(site.push("newer"), "test")
    world.succeeds("deploy site")

    forge.set_check(old, "test")

    assert "#2 deployed" in world.wait_for_question(1).text
    assert world.host.page == "newer"


def test_a_late_yes_to_the_override_is_no_yes_to_undoing_a_newer_deploy(world, site, forge, gated):
    forge.set_check(site.head, "test", "failure")
    slack = world.serve()
    slack.command(f"deploy site at {site.head} --despite-ci")
    asked = world.wait_for_question(1)
    forge.set_check(site.push("fixed"), "test")
    world.succeeds("deploy site")

    slack.tap(asked, "Confirm")

    assert "#2 deployed" in world.wait_for_question(1, times=2).text
    assert world.host.page == "fixed"


def test_the_button_keeps_the_targets_and_the_time_that_were_asked_for(world, site, forge, gated):
    gated(site.target("staging"))
    forge.set_check(site.head, "test", "failure")

    job = world.fails("deploy site to staging and production in 2 hours", saying="CI is red")

    (button,) = (offer.command for offer in job.progress.offers)
    assert (button.targets, button.ref, button.when) == (("staging", "production"), site.head, job.plan.when)
    assert parse(line(button), load(world.home)).despite_ci


def test_a_timed_deploy_is_booked_while_ci_runs_and_waits_for_it_at_its_time(world, site, forge, gated):
    forge.set_check(site.head, "test", "pending")
    world.serve().command("deploy site in 2 hours")
    assert world.wait_for_job(1, "deferred").postponed
    world.edit_job(1, ready_at=time.time())
    wait_for(lambda: world.store.jobs[1].awaits_ci)

    forge.set_check(site.head, "test")

    assert world.wait_for_job(1).state == "succeeded"


def test_a_task_keeps_its_locks_while_it_waits(world, site, forge, gated):
    gated('[tasks.release]\nproject = "site"\nsteps = [{ do = "deploy" }]')
    forge.set_check(site.head, "test", "pending")
    world.start("run release")
    looks(forge, 3)
    assert [place.job for place in host.lock_queue(world.home, "site")] == [1]

    forge.set_check(site.head, "test", "failure")
    assert offers(world.wait_for_job(1)) == ["retry 1 --despite-ci"]
    assert "go on" in world.output("retry 1 --despite-ci", code=75).lower()

    forge.set_check(site.head, "test", "pending")
    world.start("run release")
    looks(forge, 3)
    forge.set_check(site.head, "test")
    job = world.wait_for_job(3)
    assert (job.state, job.turn) == ("succeeded", 0)


def test_a_rollback_is_exempt_and_so_is_a_target_without_a_gate(world, site, forge, gated):
    gated(ci=False)
    site.release("second"), site.release("third")
    gated()
    forge.fail("GET .*", 503)

    world.succeeds("rollback site")

    assert world.host.page == "second"
    assert not [call for call in forge.calls if call.path.endswith("/status")]


def test_a_forge_that_cannot_be_read_refuses_with_the_remedy(world, site, forge, gated):
    forge.set_check(site.head, "test")
    gated(dotenv={"GITHUB_TOKEN": "wrong-token-0123456789"})
    assert "wrong-token" not in world.fails("deploy site", saying="GITHUB_TOKEN").explanation

    gated()
    forge.fail("GET .*", 503)
    job = world.fails("deploy site", saying="could not be read")

    assert offers(job) == [f"deploy site to production at {site.head} --despite-ci"]
    assert not world.store.deploys.all()


def test_a_job_that_is_waiting_outlasts_an_outage(world, site, forge, gated):
    forge.set_check(site.head, "test", "pending")
    world.start("deploy site")
    world.wait_for_job(1, "deferred")

    forge.fail("GET .*", 503)
    wait_for(lambda: world.store.jobs[1].progress.ci.kind == "unreachable")
    forge.set_check(site.head, "test")
    forge.mend()

    assert world.wait_for_job(1).state == "succeeded"


def test_waiting_ends_for_a_first_check_for_a_slow_one_and_after_a_long_sleep(world, site, forge, gated):
    slack = world.serve()

    def waiting(number):
        slack.command("deploy site")
        return world.wait_for_job(number, "deferred")

    job = waiting(1)
    world.stop_bot()
    query = replace(job.progress.ci_query, since=time.time() - 121)
    world.edit_job(1, progress=replace(job.progress, ci_query=query))
    world.serve()
    assert "No CI has run" in world.wait_for_job(1).explanation

    forge.set_check(site.head, "test", "pending")
    world.edit_job(2, deferral=replace(waiting(2).deferral, deadline=time.time()))
    assert "onelane waited 1h" in world.wait_for_job(2).explanation

    job = waiting(3)
    world.stop_bot()
    forge.set_check(site.head, "test")
    CiWatch(world.home, world.store).look(job, time.time() + 86400)
    assert (world.store.jobs[3].reason, world.store.deploys.all()) == ("expired", [])


def test_a_commit_is_judged_by_its_runs_on_the_branch_that_it_is_deployed_from(world, site, forge, gated):
    site.git("switch", "-q", "-c", "feature/x")
    commit = site.push("feature")
    forge.set_check(commit, "test", branch="feature/x")
    world.succeeds("deploy feature/x to production")
    world.succeeds(f"deploy site at {commit}")

    site.git("push", "-q", "origin", "HEAD:main")
    forge.set_check(commit, "smoke", "failure", workflow="Main", branch="main")
    forge.set_check(commit, "smoke", workflow="Main", branch="feature/x")
    world.fails("deploy site", saying="smoke failed")
    world.fails(f"deploy site at {commit}", saying="smoke failed")


def test_a_secret_that_ci_prints_is_masked_while_the_job_waits_and_after(world, site, forge, gated):
    secret = "s3cr3t-V4lue-0f-the-project"
    gated(dotenv={"API_TOKEN": secret})
    forge.set_check(site.head, "test", "pending")
    deploy = world.start("deploy site --json")
    world.wait_for_job(1, "deferred")
    forge.set_status(site.head, f"scan {secret}", "pending", description=secret)
    wait_for(lambda: world.store.jobs[1].progress.ci.total == 2)
    assert secret not in str(world.store.jobs[1])

    forge.set_status(site.head, f"{'long ' * 10}{secret}", "failure", description=secret)

    assert secret[:8] not in "".join(deploy.communicate()) + str(world.store.jobs[1])


@pytest.mark.parametrize(
    ("project", "target", "fault"),
    [
        ({}, {"ci": True}, "production.ci: CI is read from a forge"),
        ({}, {"ci": ["test"]}, "production.ci: CI is read from a forge"),
        ({"ci_ignore": "lint"}, {}, "site.ci_ignore: CI is read from a forge"),
        ({"forge": "github"}, {"ci": []}, "must be true for all checks"),
        ({"forge": "github"}, {"ci": "false"}, "without quotes"),
        ({"forge": "github"}, {"ci": [1]}, "must be text"),
        ({"forge": "github"}, {"ci_ignore": [""]}, "is empty"),
        ({"forge": "github", "ci_ignore": "Test"}, {"ci": "test"}, '"test" is required, and is also in `ci_ignore`'),
    ],
)
def test_a_gate_that_could_not_work_is_a_configuration_error(world, site, project, target, fault):
    site.configure(site.target(**target), **project)

    assert [fault in message for _, message in examine(world.home).faults] == [True]


def test_a_target_has_the_projects_gate_unless_it_sets_its_own(world, site):
    own = site.target("staging", ci="smoke", ci_ignore=[]), site.target("preview", ci=False), site.target()
    site.configure(*own, forge="github", ci=["test"], ci_ignore="lint")

    rules = [load(world.home).ci_rule("site", name) for name in ("staging", "preview", "production", None)]

    assert [rule and (rule.names, rule.ignore) for rule in rules] == [
        (("smoke",), ()),
        None,
        *[(("test",), ("lint",))] * 2,
    ]
