"""Going back: where to, past what, and the freeze that it leaves."""

import re
import time

import pytest

from onelane.bot.views import events
from onelane.jobs.model import Deployment, ScheduleState
from tests.support.host import COPY
from tests.support.project import toml


def test_a_bad_deploy_is_caught_rolled_back_and_fixed_from_slack(world, site):
    site.configure(
        site.target(steps=[COPY, f"echo {world.host.url}"], health=f"{world.host.url}/healthz", health_wait="0s")
    )
    slack = world.serve(rate_limits=False)

    site.write("index.html", "good")
    slack.command("ship site: a good page")
    good = world.wait_for_job(1).progress.commit
    slack.message_with("#1", f"deployed {good[:7]} to production", world.host.url)
    assert world.host.page == "good"

    site.write("index.html", "broken")
    slack.command("ship site: a bad page", user="U0BOB")
    bad = world.wait_for_job(2).progress.commit
    card = slack.message_with(f"deployed {bad[:7]} to production, but unhealthy", "answered 503", "Rollback")
    assert world.host.page == "broken"

    slack.tap(card, "Rollback")
    card = slack.message_with(f"rolled production back to {good[:7]}", "frozen for everyone")
    assert (world.host.page, site.head) == ("good", bad)
    assert "Rollback" not in card.buttons

    slack.command("deploy site")
    assert world.wait_for_job(4).reason == "frozen"

    slack.tap(card, "Unfreeze production")
    slack.message_with("Ann lifted the freeze on site production")
    site.colleague().commit({"index.html": "fixed"}, push=True)
    slack.command("deploy site")
    assert world.wait_for_job(5).state == "succeeded"
    assert (world.host.page, site.git("branch", "--show-current")) == ("fixed", "main")
    assert world.host.deployed == [good, bad, good, site.remote.head]


def test_the_rollback_button_of_an_old_card_leaves_a_later_deploy_alone(world, site):
    site.configure(site.target(steps=[COPY], health=f"{world.host.url}/healthz", health_wait="0s"))
    slack = world.serve(rate_limits=False)
    for number, page in enumerate(("good", "broken", "fixed"), 1):
        site.write("index.html", page)
        slack.command("ship site")
        world.wait_for_job(number)

    slack.tap(slack.message_with("❌ #2", "Rollback"), "Rollback")

    slack.message_with("#4", "#3 has deployed", "Roll back #3")
    assert (world.host.page, world.store.freezes.all()) == ("fixed", [])


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("a", None),
        ("a b", "a"),
        ("a b b b", "a"),
        ("a b:unhealthy c:unchecked d", "a"),
        ("a b c:unhealthy", "b"),
        ("a b c:unfinished", "b"),
        ("a b b:unfinished", "b"),
        ("a b b:unhealthy", "a"),
        ("a b c b<c", "a"),
        ("a b c b<c a<b", None),
        ("a b a<b c", "a"),
        ("a b a<b b c", "b"),
        ("a b a<b b:unhealthy c", "a"),
        ("a b a<b b a<b c", "a"),
        ("a b a<b b c b<c", "a"),
        ("a b c b<c:unfinished", "b"),
        ("a b c b<c:unhealthy", "a"),
        ("a b b:unfinished b<b c", "b"),
    ],
)
@pytest.mark.both_engines
def test_the_way_back(world, history, expected):
    """`b<c` is a rollback to b from c. An attempt with no state is good."""
    deploys = world.store.deploys
    for attempt in history.split():
        commits, _, state = attempt.partition(":")
        facts = {"id": 0, "project": "site", "job": 1, "at": 0}
        left = commits[2:] or None
        deploys.put(Deployment(target="live", commit=commits[0], rolled_back_from=left, state=state or "good", **facts))
        deploys.put(Deployment(target="other", commit="z", rolled_back_from="a", state="good", **facts))
    found = deploys.last_good_before(deploys.latest("site", "live"))
    assert (found and found.commit) == expected


def test_rollbacks_go_further_back_without_the_remote_or_the_check(world, site):
    site.configure(site.target())
    assert "nothing to go back to" in world.output("rollback site", code=1)
    one, two, three = map(site.release, ["one", "two", "three"])
    site.configure(site.target(), check="false")
    site.remote.path.rename(world.root / "away")

    assert world.job("rollback site")["commit"] == two
    assert world.job("rollback site --yes")["commit"] == one
    assert f"no good deploy before {one[:7]}" in world.output("rollback site --yes", code=1)
    assert world.host.deployed == [one, two, three, two, one]
    assert site.git("rev-parse", "main") == three


def test_a_rollback_that_fails_leaves_the_freeze_and_aims_at_the_same_commit_again(world, site):
    undo = 'test -e "$LIVE/ready" && echo "$ONELANE_PREVIOUS_COMMIT $ONELANE_COMMIT" > "$LIVE/undone"'
    site.configure(site.target(rollback=undo))
    _, two, three = map(site.release, ["one", "two", "three"])

    assert "not rolled back" in world.output("rollback site", code=1).lower()
    assert world.store.freezes.get("site production").binds_owner
    (world.host.folder / "ready").touch()
    assert world.job("rollback site --yes")["state"] == "succeeded"
    assert (world.host.folder / "undone").read_text().split() == [three, two]


def test_no_rollback_is_offered_where_there_can_be_none(world, site):
    site.configure(site.target(steps="false"))
    assert "rollback site" not in world.output("deploy site", code=1)
    site.configure(site.target())
    site.release("one")
    site.configure(site.target(steps="false", rollback=False))
    assert "rollback site" not in world.output("deploy site", code=1)


def test_a_task_rolls_back_two_targets_and_freezes_each(world, site):
    back = toml(project="site", steps=[{"do": "rollback staging"}, {"do": "rollback production"}])
    out = toml(project="site", steps=[{"do": "deploy staging"}, {"do": "deploy production"}])
    site.configure(site.target(), site.target("staging"), f"[tasks.back]\n{back}[tasks.out]\n{out}")
    one = site.head
    world.job("run out")
    site.push("two")
    world.job("run out")
    done = world.onelane("run back")
    assert (done.returncode, world.host.deployed[4:]) == (0, [one, one])
    assert (done.stdout + done.stderr).count("frozen for everyone") == 2


def test_an_approval_from_before_a_freeze_does_not_pass_it(world, site):
    site.configure(site.target())
    one, two = map(site.release, ["one", "two"])
    site.configure(site.target(approvers=["U0BOB"]))
    slack = world.serve(rate_limits=False)
    slack.command("rollback site")
    before = world.wait_for_question(3).versions[-1]
    assert "takes 1 commit off" in before.content

    slack.command("freeze site production: the audit", user="U0BOB")
    slack.tap(before, "Approve", user="U0BOB")
    card = world.wait_for_question(3, times=2)
    assert "frozen by Bob" in card.content
    assert "passes the freeze" in card.content
    slack.tap(before, "Approve", user="U0BOB")
    slack.tap(card, "Approve", user="U0ANN")
    assert (world.store.jobs[3].state, world.host.deployed) == ("asking", [one, two])

    slack.tap(card, "Approve", user="U0BOB")
    assert world.wait_for_job(3).state == "succeeded"
    freeze = world.store.freezes.get("site production")
    assert (freeze.by.name, freeze.binds_owner, world.host.page) == ("Bob", True, "one")
    assert freeze.reason.startswith("the audit; ")


def test_a_rollback_asks_about_a_freeze_when_nothing_else_would_ask(world, site):
    site.configure(site.target())
    site.release("one")
    site.release("two")
    slack = world.serve(rate_limits=False)
    slack.command("freeze site", user="U0BOB")
    slack.command("rollback site")
    card = world.wait_for_question(3)
    assert world.host.page == "two"
    slack.tap(card, "Confirm")
    assert (world.wait_for_job(3).state, world.host.page) == ("succeeded", "one")


def test_a_rollback_undoes_what_was_live_when_it_was_sent_and_only_once(world, site):
    site.configure(
        site.target(), site.target("staging"), f"[tasks.busy]\n{toml(project='site', steps=world.gate('busy'))}"
    )
    _, good, bad = map(site.release, ["older", "good", "bad"])
    third = site.push("third")
    slack = world.serve(rate_limits=False)
    lines = ("run busy", "deploy site production", "deploy site staging", "rollback site production", "pull site")
    for line in (*lines, "rollback site production"):
        slack.command(line)
    world.wait_at("busy")
    assert world.store.freezes.all() == []
    world.open("busy")

    again = world.wait_for_job(9)
    skipped = world.store.jobs[5]
    assert (skipped.state, skipped.explanation[:11]) == ("skipped", "#7 rollback")
    assert (again.state, events.results(again)) == (
        "succeeded",
        [f"#7 has already rolled production back to {good[:7]}"],
    )
    assert (world.host.deployed[2:], world.host.page) == ([bad, third, good], "good")


def test_a_deploy_that_is_still_being_checked_gives_way_to_a_rollback(world, site):
    site.configure(site.target())
    good, bad = map(site.release, ["good", "bad"])
    site.configure(site.target(), check=world.gate("check"))
    site.push("third")
    slack = world.serve(rate_limits=False)
    slack.command("deploy site")
    world.wait_at("check")
    slack.command("rollback site")
    world.open("check")

    assert (world.wait_for_job(4).state, world.store.jobs[3].state) == ("succeeded", "skipped")
    assert world.host.deployed == [good, bad, good]


def test_a_deploy_that_goes_out_while_a_rollback_asks_is_left_alone(world, site):
    site.configure(site.target(confirm=True))
    site.release("good"), site.release("bad")
    slack = world.serve(rate_limits=False)
    slack.command("rollback site")
    card = world.wait_for_question(3)
    site.release("fixed")

    slack.tap(card, "Confirm")

    assert "#4 has deployed" in world.wait_for_job(3).explanation
    assert (world.host.page, world.store.freezes.all()) == ("fixed", [])


@pytest.mark.parametrize("answer", ["deploy site --yes", "deploy site at main"])
def test_a_commit_that_was_rolled_back_goes_out_again_only_on_purpose(world, site, answer):
    configured = toml(project="site", steps=[{"do": "deploy --yes"}])
    site.configure(site.target(), f"[tasks.release]\n{configured}")
    _, bad = map(site.release, ["good", "bad"])
    world.job("rollback site"), world.onelane("unfreeze site")

    for line in ("deploy site", "run release"):
        asked = world.onelane(line)
        assert (asked.returncode, world.host.page) == (75, "good")
        assert re.search(rf"#3 rolled {bad[:7]} back .* ago\. Deploy {bad[:7]}", asked.stderr)

    assert [world.job(line)["state"] for line in (answer, "deploy site")] == ["succeeded"] * 2


def test_a_schedules_yes_does_not_send_out_what_was_rolled_back(world, site):
    site.configure(site.target(), f"[schedules.often]\n{toml(cron='* * * * *', command='deploy site --yes')}")
    world.configure('timezone = "UTC"\n' + (world.home / "onelane.toml").read_text())
    site.release("good"), site.release("bad")
    world.job("rollback site"), world.onelane("unfreeze site")
    world.store.schedules.put(ScheduleState(name="often", timing="* * * * * UTC", slot=time.time() - 60))
    world.serve(rate_limits=False)
    assert "#3 rolled" in world.wait_for_question(4).content
    assert world.host.page == "good"
