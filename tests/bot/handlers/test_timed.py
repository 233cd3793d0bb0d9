"""Jobs that are given a time: settled now, started then by the bot, and never late or over a newer deploy unasked."""

import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from onelane.bot.config import load
from onelane.bot.handlers import Request, handle, submit, timed
from onelane.bot.scheduler import run_due
from onelane.jobs.model import Person
from onelane.jobs.text import full_time
from tests.support.processes import wait_for
from tests.support.project import toml

ANN = Person("U0ANN", "Ann", "slack")


def its_time_comes(world, number, ago=0):
    world.edit_job(number, ready_at=time.time() - ago)


def send(world, line, person=ANN):
    return handle(Request(text=line, person=person, key=str(time.monotonic())), load(world.home), world.store)


@pytest.mark.both_engines
def test_a_deploy_is_fixed_and_approved_now_and_goes_out_at_its_time_after_a_restart(world, site):
    site.configure(site.target(approvers=["U0BOB"]))
    file = world.home / "onelane.toml"
    file.write_text('timezone = "Asia/Tokyo"\n' + file.read_text())
    due = (datetime.now(ZoneInfo("Asia/Tokyo")) + timedelta(2)).replace(hour=9, minute=0)
    fixed = site.push("fixed")
    slack = world.serve(rate_limits=False)

    slack.command(f"deploy site on {due:%A} 9:00")
    question = world.wait_for_question(1)
    assert full_time(due) in question.content
    slack.tap(question, "Approve", user="U0BOB")
    card = slack.message_with(f'will deploy {fixed[:7]} "Say fixed" to site production')
    assert (full_time(due) in card.content, list(card.buttons)) == (True, ["Cancel"])
    assert world.onelane("lock site --wait 10s -- true").returncode == 0
    assert full_time(due) in world.output("schedules")
    assert full_time(due) in world.output("status")

    site.push("pushed since")
    world.stop_bot(kill=True)
    world.serve()
    assert (world.store.jobs[1].state, world.host.deployed) == ("deferred", [])
    its_time_comes(world, 1)
    slack.wait_for(lambda: f"deployed {fixed[:7]}" in card.content)
    assert (world.host.deployed, len(world.store.jobs[1].approvals)) == ([fixed], 1)


def test_a_terminal_hands_its_job_to_the_bot_and_says_when_there_is_none(world, site):
    site.configure(site.target())
    site.git("push", "-q", "origin", "main:feature")
    fixed = site.head

    said = world.output("deploy site at feature in 2 hours")
    job = world.json("history")[0]
    site.push("newer")
    site.git("push", "-q", "origin", "main:feature")

    assert "No bot is running" in said
    assert (job["state"], job["commit"]) == ("deferred", fixed)
    assert [(each["job"], each["next"]) for each in world.json("schedules")] == [(1, [job["due_at"]])]
    assert world.json("deploy site in 3 hours")["state"] == "deferred"
    world.output("cancel 2")
    slack = world.serve(rate_limits=False)
    for number in (1, 2):
        its_time_comes(world, number)
    slack.message_with(f"deployed {fixed[:7]}")
    assert (world.host.deployed, world.store.jobs[2].state) == ([fixed], "cancelled")


def test_it_asks_before_it_undoes_a_newer_deploy_whatever_was_said_in_advance(world, site):
    site.configure(site.target(confirm=True))
    older = site.push("older")
    world.output("deploy site in 1 hour --yes")
    newer = site.release("newer")
    newest = site.push("newest")
    world.output("deploy site in 2 hours --yes")
    world.succeeds(f"deploy site at {newer} --yes")
    slack = world.serve(rate_limits=False)

    its_time_comes(world, 3)
    assert world.wait_for_job(3).state == "succeeded"  # it has all that went out meanwhile
    its_time_comes(world, 1)
    question = world.wait_for_question(1)
    assert f"#3 deployed {newest[:7]}. This would undo that." in question.content
    assert world.host.deployed[-1] == newest
    slack.tap(question, "Confirm")
    assert (world.wait_for_job(1).state, world.host.deployed[-1]) == ("succeeded", older)


def test_it_asks_before_it_brings_back_what_was_rolled_back_meanwhile(world, site):
    site.configure(site.target())
    site.release("good")
    site.release("bad")
    site.push("on top of bad")
    world.output("deploy site in 1 hour --yes")
    world.succeeds("rollback site")
    world.output("unfreeze site --yes")
    world.serve(rate_limits=False)

    its_time_comes(world, 3)

    assert "#4 rolled back to" in world.wait_for_question(3).content


def test_a_job_that_the_bot_was_down_for_is_skipped_aloud_and_retry_sends_its_commit_now(world, site):
    site.configure(site.target())
    fixed = site.push("fixed")
    world.output("deploy site in 2s")
    site.push("pushed since")
    its_time_comes(world, 1, ago=3600)
    due = datetime.fromisoformat(world.store.jobs[1].plan.when).timestamp()

    slack = world.serve(rate_limits=False)
    card = slack.message_with("onelane was down or asleep")
    assert (world.store.jobs[1].reason, world.host.deployed) == ("expired", [])
    slack.wait_for(lambda: time.time() > due)
    slack.tap(card, "Retry")

    assert (world.wait_for_job(2).state, world.host.deployed) == ("succeeded", [fixed])
    assert world.store.jobs[2].progress.last_deploy == 0  # so it would have asked before undoing a newer one


def test_retry_before_its_time_keeps_the_time(world, site):
    site.configure(site.target())
    first = world.json("deploy site in 2 hours")
    world.output("cancel 1")

    again = world.json("retry 1")

    assert (again["state"], again["due_at"]) == ("deferred", first["due_at"])


def test_a_freeze_is_judged_at_its_time(world, site):
    site.configure(site.target())
    world.output("freeze site: an audit")
    assert "an audit" in world.output("deploy site in 1 hour")
    world.output("deploy site in 2 hours")
    world.serve(rate_limits=False)

    its_time_comes(world, 1)
    assert world.wait_for_job(1).reason == "frozen"
    world.output("unfreeze site")
    its_time_comes(world, 2)
    assert world.wait_for_job(2).state == "succeeded"


def test_hours_that_are_closed_at_its_time_are_said_at_once(world, site):
    site.configure(site.target(hours="* 9-16 * * *"))

    assert [world.json(f"deploy site on tomorrow {hour}")["state"] for hour in ("8:59", "9:00")] == [
        "skipped",
        "deferred",
    ]


def test_a_task_is_confirmed_once_for_the_commit_that_it_has_now(world, site):
    steps = [{"do": "deploy site"}, "echo $ONELANE_PARAM_WHY >> $TEST_WORLD/ran"]
    site.configure(site.target(), "[tasks.launch]\n" + toml(confirm=True, steps=steps, params={"why": "text"}))
    fixed = site.push("fixed")
    slack = world.serve(rate_limits=False)

    slack.command("run launch why=news in 2 hours")
    slack.tap(world.wait_for_question(1), "Confirm")
    world.wait_for_job(1, "deferred")
    site.colleague().commit({"index.html": "newer"}, push=True)
    assert world.lines("ran") == []
    its_time_comes(world, 1)

    assert world.wait_for_job(1, "succeeded", "asking", "failed").state == "succeeded"
    assert (world.host.deployed, world.lines("ran")) == ([fixed], ["news"])


def test_a_task_with_no_commit_to_fix_does_not_wait_for_its_lock_now(world, site):
    site.configure("[tasks.slow]\n" + toml(project="site", steps=world.gate("slow")))
    world.start("run slow")
    world.wait_at("slow")

    assert world.json("run slow in 1 hour")["state"] == "deferred"


def test_a_step_of_a_task_takes_no_time(world, site):
    site.configure(site.target(), "[tasks.late]\n" + toml(steps=[{"do": "deploy site at 17:00"}]))

    assert "a `do` takes no time" in world.output("status", code=2)


class TestTheConfigurationOfItsDay:
    @pytest.fixture
    def start_with(self, world, site):
        """Start Ann's confirmed job at its time, once its target has been given these settings."""
        site.configure(site.target(confirm=True))
        world.serve(rate_limits=False)
        send(world, "deploy site in 1 hour")
        world.wait_for_job(1, "asking")
        send(world, "approve 1")
        due = world.wait_for_job(1, "deferred").ready_at
        world.stop_bot()

        def start_with(**settings):
            site.configure(site.target(**settings))
            timed.start_due(load(world.home), world.store, due)
            return world.store.jobs[1]

        return start_with

    def test_it_takes_edited_steps_and_keeps_its_yes(self, start_with):
        job = start_with(steps="./new.sh", confirm=True)

        assert (job.state, job.plan.steps[1].script.lines, len(job.approvals)) == ("waiting", ("./new.sh",), 1)

    def test_new_approvers_are_asked(self, start_with):
        job = start_with(approvers=["U0ANN", "U0BOB"])

        assert (job.plan.steps[1].gate.approvers, job.approvals) == (("U0ANN", "U0BOB"), ())

    @pytest.mark.parametrize("edit", [{"users": ["U0BOB"]}, {"name": "renamed"}], ids=str)
    def test_it_is_skipped_if_it_could_no_longer_be_sent(self, start_with, edit):
        job = start_with(**edit)

        assert (job.state, job.reason) == ("skipped", "outdated")


def test_a_promotion_to_two_targets_keeps_the_commit_that_its_source_had(world, site):
    site.configure(site.target("staging", steps="true"), site.target("web"), site.target("api"))
    promoted = site.push("promoted")
    world.succeeds("deploy site staging")
    world.output("promote site staging to web and api in 1 hour")
    site.push("newer")
    world.succeeds("deploy site staging")
    world.serve(rate_limits=False)

    its_time_comes(world, 2)

    assert (world.wait_for_job(2).state, world.host.deployed) == ("succeeded", [promoted] * 2)


def test_a_schedule_announces_its_timed_job_so_that_it_can_be_cancelled(world, site):
    site.configure(site.target(), "[schedules.train]\n" + toml(cron="@yearly", command="deploy site in 2 hours"))
    config = load(world.home)
    slot = next(config.slots_after("train", time.time())).timestamp()
    for now in (slot - 1, slot):
        run_due(config, world.store, now, reports=True)
    slack = world.serve(rate_limits=False)

    slack.tap(slack.message_with("schedule train", "starts on"), "Cancel")

    slack.message_with("#1 deploy site: cancelled")


def test_with_no_channel_a_terminals_job_reports_to_the_first_listed_user(world, site):
    site.configure(site.target(), '[slack]\nusers = ["U0BOB"]')

    world.output("deploy site in 1 hour")

    assert world.store.messages.card(1).address.channel == "U0BOB"


def test_it_starts_by_the_clock_and_not_before(world, site):
    site.configure(site.target())
    slack = world.serve(rate_limits=False)

    slack.command("deploy site in 3s")

    job = world.wait_for_job(1)
    assert (job.state, job.started_at >= datetime.fromisoformat(job.plan.when).timestamp()) == ("succeeded", True)


def test_at_its_time_it_waits_for_ci_if_that_is_still_running(world, site, forge):
    site.configure(site.target(), forge=forge.settings, poll="0.1s", dotenv=forge.dotenv)
    fixed = site.push("fixed")
    forge.set_check(fixed, "test", "pending")
    world.output("deploy site in 1 hour")
    site.push("pushed since")
    world.serve(rate_limits=False)

    its_time_comes(world, 1)
    wait_for(lambda: world.store.jobs[1].awaits_ci)
    forge.set_check(fixed, "test")

    assert (world.wait_for_job(1).state, world.host.deployed) == ("succeeded", [fixed])


def test_past_the_limit_a_timed_job_is_refused(world, site, monkeypatch):
    site.configure(site.target())
    world.output("deploy site in 1 hour")
    monkeypatch.setattr(submit, "MOST_TIMED", 1)

    assert "which is the limit" in send(world, "deploy site in 2 hours").reply.headline
    assert send(world, "deploy site").job == 2
