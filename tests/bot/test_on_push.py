"""Deploy on push. Most tests make each look themselves, at a time that they choose, and run its job in this process."""

import time
from datetime import datetime

import pytest

from onelane.bot.config import examine, load
from onelane.bot.on_push.poller import ProjectPoller, forget_others
from onelane.bot.topics import decode
from onelane.bot.views import on_push
from onelane.jobs.model import PUSHER, Right, State
from onelane.jobs.run import host
from tests.support.processes import wait_for
from tests.support.repository import state


class Pushes:
    """The bot's part: `look` polls once, and `serve` has a real bot run the jobs that it has sent."""

    def __init__(self, world, site):
        self.world, self.site, self.colleague = world, site, site.colleague()
        self.ahead = 0  # of the real clock

    def set_up(self, *tables, target=None, **project):
        self.site.configure(self.site.target(**{"on_push": True} | (target or {})), *tables, **project)
        self.restart()

    def restart(self):
        self.config = load(self.world.home)
        forget_others(self.config, self.world.store)
        self.poller = ProjectPoller("site", self.config, self.world.store, lambda: None, reports=True)
        return self.look() if self.config.on_push() else []

    def push(self, page, file="index.html"):
        return self.colleague.commit({file: page}, f"Say {page}", push=True)

    def look(self, later=0, now=None):
        """Return the commits of the jobs that a look has sent."""
        self.ahead += later
        before = len(self.jobs())
        self.poller.look(now or time.time() + self.ahead)
        return [job.plan.steps[0].ref for job in self.jobs()[before:]]

    def jobs(self):
        return [job for job in self.world.store.jobs.all() if job.requester == PUSHER]

    def end(self, outcome=State.SUCCEEDED, reason=None):
        self.world.store.jobs.end(self.jobs()[-1], outcome, reason=reason)

    def why(self, target="production"):
        return on_push.data("site", target, self.config, self.world.store)["reason"]

    def notices(self):
        messages = map(self.world.store.messages.get, self.world.store.messages.pending())
        return [decode(message.topic).reply for message in messages if not message.job]


@pytest.fixture
def pushes(world, site, monkeypatch):
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(host, "serving", lambda home: True)
    return Pushes(world, site)


@pytest.fixture
def gated(pushes, forge):
    return lambda **target: pushes.set_up(target=target, forge=forge.settings, dotenv=forge.dotenv)


@pytest.mark.both_engines
def test_a_week_of_pushes_through_the_real_bot(world, site):
    steps = [f"! grep -q slow index.html || {{ {world.gate('slow')}; }}", "! grep -q bad index.html"]
    steps.append(f"echo $(cat index.html) >> {world.root}/deployed")
    site.configure(site.target(on_push=True, steps=steps), poll="1s")
    colleague = site.colleague()

    def push(page):
        return colleague.commit({"index.html": page}, f"Say {page}", push=True)

    def standing(saying):
        wait_for(lambda: saying in world.json("status site")["projects"][0]["targets"][0]["on_push"]["reason"])

    standing("the bot is not running")
    slack = world.serve()
    standing("was there before `on_push`")
    assert slack.messages() == []

    slow = push("slow")
    world.wait_at("slow")
    push("two"), push("three")
    standing("#1 is running")
    world.open("slow")
    assert world.wait_for_job(2).state == "succeeded"
    slack.message_with(f"deployed {slow[:7]}", "deploy on push", channel="C0DEPLOYS")

    push("bad")
    assert world.wait_for_job(3).state == "failed"
    world.stop_bot(kill=True)
    world.serve()
    standing("was tried by #3, which failed")
    world.stop_bot()
    push("fixed")
    world.serve()
    assert world.wait_for_job(4).state == "succeeded"
    assert (world.lines("deployed"), len(world.store.jobs.all())) == (["slow", "three", "fixed"], 4)
    slack.command("status site")
    slack.message_with("On push: ")


def test_approvers_are_asked_and_a_declined_commit_is_not_asked_about_again(world, site, forge):
    site.configure(
        site.target(on_push=True, approvers=["U0BOB"], ci="test"), poll="1s", forge=forge.settings, dotenv=forge.dotenv
    )
    slack = world.serve()
    wait_for(world.store.watches.all)
    forge.set_check(declined := site.push("two"))
    slack.tap(world.wait_for_question(1), "Decline", user="U0BOB")
    wait_for(lambda: world.store.watches.all()[0].settled == declined)

    forge.set_check(site.push("three"))
    slack.tap(world.wait_for_question(2), "Approve", user="U0BOB")

    assert (world.wait_for_job(2).state, world.host.page) == ("succeeded", "three")


def test_it_needs_no_slack(world, site):
    site.configure(site.target(on_push=True), poll="1s")
    world.start("serve")
    wait_for(world.store.watches.all)

    site.push("two")

    assert (world.wait_for_job(1).state, world.store.messages.pending()) == ("succeeded", {})


def test_it_has_a_schedules_rights():
    assert not any(map(PUSHER.may, (Right.APPROVE, Right.INSIST, Right.OVERRULE, Right.PASS_OWN_FREEZE)))


def test_no_backlog_is_deployed_when_it_is_turned_on_again_or_given_another_branch(pushes):
    pushes.set_up()
    pushes.set_up(target={"on_push": False})
    pushes.push("two")
    pushes.set_up()
    pushes.colleague.git("switch", "-q", "-c", "release/1")
    pushes.push("three")
    pushes.set_up(target={"branch": "release/1"})
    assert pushes.jobs() == []

    commit = pushes.push("four")

    assert pushes.look() == [commit]


def test_the_projects_folder_is_left_as_it_is(pushes, site):
    pushes.set_up()
    site.write("index.html", "unsaved work")
    before = state(site), site.git("rev-parse", "origin/main")
    commit = pushes.push("two")

    assert pushes.look() == [commit]
    assert (state(site), site.git("rev-parse", "origin/main")) == before


@pytest.mark.parametrize("outcome", [State.FAILED, State.CANCELLED, State.TIMED_OUT, State.INTERRUPTED])
def test_a_commit_is_tried_once_even_across_a_restart(pushes, outcome):
    pushes.set_up()
    pushes.push("two"), pushes.push("three")
    assert len(pushes.look()) == 1 and pushes.restart() == []

    pushes.end(outcome)

    assert pushes.restart() == pushes.look() == []


def test_a_job_that_never_had_its_turn_is_sent_again_once_the_lock_is_free(pushes, world):
    pushes.set_up()
    commit = pushes.push("two")
    pushes.look()
    pushes.end(State.SKIPPED, "expired")
    assert pushes.look() == [commit]

    pushes.end(State.SKIPPED, "busy")
    holder = world.start("lock", "site", "--", "sh", "-c", world.gate("held"))
    world.wait_at("held")
    assert pushes.look() == [] and "until the lock site is free" in pushes.why()
    world.open("held")
    holder.wait()
    assert pushes.look() == [commit]


def test_what_a_person_has_shipped_failed_with_or_rolled_back_is_left_alone(pushes, world, site):
    pushes.set_up(check="! grep -q unfit index.html")
    site.release("two")
    assert pushes.look() == []
    site.push("unfit")
    world.fails("deploy site", saying="grep")
    assert pushes.look() == [] and "tried by #2" in pushes.why()

    site.push("three")
    world.succeeds(f"deploy site at {site.head}")
    world.succeeds("rollback site")
    world.output("unfreeze site --yes")
    assert pushes.look() == [] and "was rolled back in #4" in pushes.why()

    commit = site.push("fixed")
    assert pushes.look() == [commit]


def test_a_branch_that_was_tried_out_and_replaced_goes_out_when_it_is_merged(pushes, world):
    pushes.set_up()
    pushes.colleague.git("switch", "-q", "-c", "feature")
    commit = pushes.push("feature")
    world.succeeds("deploy site at feature")
    world.succeeds("deploy site --yes")

    pushes.colleague.git("push", "-q", "origin", "HEAD:main")

    assert pushes.look() == [commit]


def test_a_pull_request_that_was_tried_out_and_replaced_goes_out_when_it_is_merged(pushes, gated, world, forge):
    gated(ci=False)
    pushes.colleague.git("switch", "-q", "-c", "feature")
    commit = pushes.push("feature")
    forge.open("feature", "Feature")
    world.succeeds("deploy site pr 1")
    world.succeeds("deploy site --yes")

    pushes.colleague.git("push", "-q", "origin", "HEAD:main")

    assert pushes.look() == [commit]


def test_it_does_not_undo_a_deploy_that_goes_out_while_it_looks(pushes, world, site, monkeypatch):
    pushes.set_up()
    site.push("two")
    ask = pushes.poller._ask_remote
    with monkeypatch.context() as patch:
        patch.setattr(pushes.poller, "_ask_remote", lambda: (ask(), site.release("three"))[0])
        assert pushes.look() == []

    assert pushes.look() == [] and world.host.page == "three"


def test_a_branch_that_is_moved_back_deploys_nothing_until_it_moves_on(pushes):
    pushes.push("two")
    pushes.set_up()
    pushes.colleague.git("reset", "-q", "--hard", "HEAD^")
    pushes.colleague.git("push", "-q", "--force")
    assert pushes.look() == [] and "moved back" in pushes.why()

    commit = pushes.push("other")

    assert pushes.look() == [commit]


def test_a_freeze_and_closed_hours_hold_it_back_in_silence_and_with_no_call_to_the_forge(pushes, gated, world, forge):
    gated(ci="test", hours="* * * * 1-5")
    monday, saturday = (datetime(2031, 1, day, 12).timestamp() for day in (6, 4))
    world.output("freeze site production: the demo")
    pushes.push("two")
    forge.set_check(commit := pushes.push("three"))
    assert pushes.look(now=monday) == [] and "the demo" in pushes.why()
    world.output("unfreeze site")
    assert pushes.look(now=saturday) == [] and world.store.watches.all()[0].hold.kind == "frozen"
    assert (forge.calls, pushes.notices()) == ([], [])

    assert pushes.look(now=monday) == [commit]


def test_only_a_push_under_its_paths_is_deployed_and_another_is_no_reason_to_repeat_a_failure(pushes):
    pushes.set_up(target={"paths": ["/web/"]})
    pushes.push("api", "api/main.py")
    assert pushes.look() == [] and "nothing under its `paths`" in pushes.why()

    pushes.push("web", "web/index.html")
    commit = pushes.push("more api", "api/main.py")
    assert pushes.look() == [commit]

    pushes.end(State.FAILED)
    pushes.push("yet more", "api/main.py")
    assert pushes.look() == []


def test_after_takes_the_newest_commit_that_was_good_there(pushes, world, site):
    pushes.set_up(site.target("staging"), target={"after": "staging"})
    good = pushes.push("two")
    assert pushes.look() == [] and "until it has been good on staging" in pushes.why()
    world.succeeds("deploy site to staging")
    pushes.push("three")
    world.succeeds("deploy site to staging")
    world.succeeds("rollback site staging")

    assert pushes.look() == [good]


def test_the_newest_green_commit_goes_out_and_the_forge_is_asked_only_while_one_waits(pushes, gated, forge):
    gated(ci="test")
    assert (pushes.look(), forge.calls) == ([], [])
    older, green, red, running = map(pushes.push, ("one", "two", "three", "four"))
    for commit, result in {older: "success", green: "success", red: "failure", running: "pending"}.items():
        forge.set_check(commit, "test", result)
    assert pushes.look() == [green]

    pushes.end()
    assert pushes.look() == [] and pushes.why() == f"CI is still running on {running[:7]}."
    forge.set_check(running, "test")
    assert pushes.look() == [running]

    pushes.end()
    forge.calls.clear()
    assert (pushes.look(), pushes.look(), forge.calls, pushes.notices()) == ([], [], [], [])


def test_a_red_commit_is_read_less_and_less_often_and_goes_out_if_it_turns_green(pushes, gated, forge):
    gated(ci="test")
    forge.set_check(commit := pushes.push("two"), "test", "failure")
    assert pushes.look() == pushes.look(later=86400) == [] and "CI is red" in pushes.why()
    forge.calls.clear()
    forge.set_check(commit, "test")

    assert (pushes.look(later=800), forge.calls) == ([], [])
    assert pushes.look(later=101) == [commit]


def test_a_new_commit_gets_time_to_show_all_of_its_checks(pushes, gated, forge):
    gated()
    forge.set_status(commit := pushes.push("two"), "from its branch")
    assert pushes.look() == []
    forge.set_check(commit, "slow", "pending")
    assert pushes.look(later=11) == []

    forge.set_check(commit, "slow")

    assert pushes.look() == [commit]


def test_a_commit_whose_ci_stopped_a_person_goes_out_when_it_turns_green(pushes, gated, world, forge):
    gated(ci="test")
    forge.set_check(commit := pushes.push("two"), "test", "failure")
    world.fails("deploy site", saying="CI is red")

    forge.set_check(commit, "test")

    assert pushes.look() == [commit]


def test_a_wrong_token_is_told_once_and_nothing_goes_out(pushes, forge):
    pushes.set_up(target={"ci": "test"}, forge=forge.settings, dotenv={"GITHUB_TOKEN": "wrong-token-0123456789"})
    forge.set_check(commit := pushes.push("two"))

    assert pushes.look() == pushes.look() == pushes.restart() == []
    (notice,) = pushes.notices()
    assert "GITHUB_TOKEN" in notice.parts[0].text == pushes.why()

    pushes.set_up(target={"ci": "test"}, forge=forge.settings, dotenv=forge.dotenv)
    assert [job.plan.steps[0].ref for job in pushes.jobs()] == [commit]


@pytest.mark.parametrize("away", ["forge", "remote", "folder"])
def test_an_outage_is_told_only_when_it_has_lasted_and_loses_no_push(pushes, gated, site, forge, away):
    gated(ci="test")
    forge.set_check(commit := pushes.push("two"))
    folder = {"remote": site.remote.path, "folder": site.path}.get(away)
    folder.rename(f"{folder}.away") if folder else forge.fail("", 503)

    assert (pushes.look(), pushes.look(later=500), pushes.notices()) == ([], [], [])
    assert (pushes.look(later=101), pushes.look(later=600), len(pushes.notices())) == ([], [], 1)
    assert pushes.why() == pushes.notices()[0].parts[0].text

    folder.with_name(f"{folder.name}.away").rename(folder) if folder else forge.mend()
    assert pushes.look() == [commit]


def test_status_names_a_missing_branch_or_remote_and_the_first_push_goes_out(pushes, site):
    pushes.set_up(target={"branch": "live"})
    assert "has no branch live" in pushes.why()
    pushes.colleague.git("push", "-q", "origin", "HEAD:live")
    assert pushes.look() == [site.head]

    site.git("remote", "remove", "origin")
    pushes.restart()
    assert "has no remote" in pushes.why()


def test_on_push_is_true_or_false(world, site):
    site.configure(site.target(on_push="main"))

    assert "on_push: must be true or false" in examine(world.home).faults[0][1]


def test_a_fetch_that_was_killed_holds_up_no_later_push(pushes, site):
    pushes.set_up()
    site.write(".git/refs/onelane/watched/main.lock", "")
    commit = pushes.push("second")

    assert pushes.look() == [commit]
