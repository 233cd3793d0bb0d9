"""A freeze of one target, Deploy anyway, and a target's hours."""

import time
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from onelane.bot.config import load
from onelane.bot.handlers import Request, handle
from onelane.bot.handlers.freezes import follow_renames
from onelane.bot.views.events import outcome
from onelane.bot.views.freezes import ways_past
from onelane.jobs.commands import parse, plan
from onelane.jobs.errors import ConfigError
from onelane.jobs.model import Command, Freeze, Hours, Job, Person, Progress, Refusal
from onelane.jobs.run.barriers import barriers, before_job_at, opening
from tests.support.project import FREE, toml
from tests.support.terminal import Terminal

ANN, BOB = Person("U0ANN", "Ann", "slack"), Person("U0BOB", "Bob", "slack")
OFFICE = "* 9-16 * * 1-4"
WITHIN_A_DAY = (datetime.now(UTC) + timedelta(hours=6)).replace(minute=0, second=0, microsecond=0)
CLOSED_NOW = f"* {WITHIN_A_DAY.hour} * * *"


def configure(world, site, *tables, **settings):
    site.configure(*tables, **settings)
    world.configure('timezone = "UTC"\n' + (world.home / "onelane.toml").read_text())


def freeze(world, scope, **facts):
    now = time.time()
    world.store.freezes.put(Freeze(scope=scope, reason="the audit", by=BOB, since=now, reminded_at=now, **facts))


def planned(world, line, person=ANN):
    config = load(world.home)
    return plan(parse(line, config), config, person)


def job_of(world, line, person=ANN):
    config = load(world.home)
    made = plan(replace(parse(line, config), project="site"), config, person)
    facts = {"plan": made, "requester": person, "stage": 0, "step": 0, "progress": Progress(), "id": 1}
    return Job(**dict.fromkeys(Job.__struct_fields__) | facts)


def moment(text):
    return datetime.fromisoformat(text).timestamp()


def test_a_targets_freeze_keeps_out_exactly_what_would_deploy_there(world, site):
    both = toml(project="site", steps=[{"do": "deploy staging"}, {"do": "deploy production"}])
    site.configure(site.target(), site.target("staging"), f"[tasks.both]\n{both}", agent="claude")
    freeze(world, "site production")

    def kept_out(line, person=ANN):
        return [each.scope for each in before_job_at(world.store, job_of(world, line, person), time.time())]

    others = "deploy site to staging and production", "promote site staging to production", "land 1 to production"
    for line in ("deploy site production", "ship site production", "run both", *others):
        assert (kept_out(line), kept_out(line, BOB)) == (["site production"], [])
    assert not any(map(kept_out, ["ship site staging", "sync site", "rollback site production"]))
    assert kept_out("rollback site production", Person("schedule:x", "x", "schedule")) == ["site production"]

    freeze(world, "site")
    assert (kept_out("sync site"), kept_out("run both")) == (["site"], ["site", "site production"])
    assert not kept_out("ask site: why?", Person("schedule:x", "x", "schedule"))


@pytest.mark.parametrize(
    ("expression", "at", "opens"),
    [
        (OFFICE, "2027-01-04T08:59:59+01:00", "2027-01-04T09:00+01:00"),
        (OFFICE, "2027-01-04T09:00:00+01:00", None),
        (OFFICE, "2027-01-07T16:59:59+01:00", None),
        (OFFICE, "2027-01-07T17:00:00+01:00", "2027-01-11T09:00+01:00"),
        (OFFICE, "2027-03-26T12:00:00+01:00", "2027-03-29T09:00+02:00"),  # the clocks go forward between
        ("0-30 2 * * *", "2027-03-28T01:00:00+01:00", "2027-03-29T02:00+02:00"),  # that night has no such hour
        ("0-30 2 * * *", "2027-10-31T02:10:00+01:00", None),  # and this one has it twice
    ],
)
def test_hours_are_the_minutes_that_the_clock_shows(world, expression, at, opens):
    found = barriers(world.store, "site", "production", Hours(expression, "Europe/Berlin"), at=moment(at))

    assert [each.until for each in found] == ([moment(opens)] if opens else [])


def test_a_job_opens_when_all_of_its_targets_do_and_no_freeze_is_left(world, site):
    both = toml(project="site", steps=[{"do": "deploy staging"}, {"do": "deploy production"}])
    tables = site.target(hours=OFFICE), site.target("staging", hours="* 15-20 * * *"), f"[tasks.both]\n{both}"
    configure(world, site, *tables)
    job = job_of(world, "run both")
    friday = moment("2037-01-02T12:00Z")

    assert opening(world.store, job, friday) == moment("2037-01-05T15:00Z")
    freeze(world, "site staging", until=moment("2037-01-05T17:30Z"))
    assert opening(world.store, job, friday) == moment("2037-01-06T15:00Z")
    freeze(world, "site")
    assert opening(world.store, job, friday) is None


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"hours": "* * 30 2 *"}, 'hours: "* * 30 2 *" would never open'),
        ({"hours": "9-17"}, '"9-17" is not a cron expression'),
        ({"auto_rollback": True}, "Add health"),
        ({"auto_rollback": True, "health": "https://example.com", "rollback": False}, "Take one of them out"),
    ],
)
def test_settings_that_could_never_work_are_errors(world, site, settings, fault):
    site.configure(site.target(**settings))
    with pytest.raises(ConfigError) as error:
        load(world.home)
    assert fault in str(error.value)


def test_only_a_person_can_go_on_despite_a_freeze(world, site):
    site.configure(site.target())
    line = "deploy site --despite-freeze"
    with pytest.raises(Refusal, match="Only a person"):
        planned(world, line, ANN.lent_to(1))
    for table in (
        f"[schedules.nightly]\n{toml(cron='@daily', command=line)}",
        f"[tasks.out]\n{toml(steps=[{'do': line}])}",
    ):
        site.configure(site.target(), table)
        with pytest.raises(ConfigError, match="Only a person"):
            load(world.home)


def test_deploy_anyway_asks_tells_the_owner_needs_the_approvers_and_leaves_the_freeze(world, site):
    site.configure(site.target(approvers=["U0BOB"]), site.target("staging", steps="true"))
    slack = world.serve(rate_limits=False)
    slack.command("freeze site production: the audit", user="U0BOB")
    slack.command("deploy site to staging")
    assert world.wait_for_job(1).state == "succeeded"
    slack.command("deploy site to production")
    slack.tap(slack.message_with("#2", "site production is frozen by Bob", "Deploy anyway"), "Deploy anyway")

    card = world.wait_for_question(3)
    assert "the audit" in card.content
    slack.tap(card, "Confirm")
    slack.message_with("Ann let #3", "Bob's freeze on site production", channel="D0BOB")
    card = world.wait_for_question(3, times=2)
    assert "passes the freeze" in card.content

    slack.command("freeze site: the move", user="U0BOB")
    slack.tap(card, "Approve", user="U0BOB")
    card = world.wait_for_question(3, times=3)
    assert ("the move" in card.content, world.host.deployed) == (True, [])
    slack.tap(card, "Confirm")
    assert (world.wait_for_job(3).state, world.host.deployed) == ("succeeded", [site.head])
    assert [each.scope for each in world.store.freezes.of("site")] == ["site", "site production"]


def test_yes_does_not_answer_for_a_person_and_nothing_is_pushed_before_the_answer(world, site):
    site.configure(site.target())
    site.write("index.html", "new")
    before = site.head
    freeze(world, "site production")

    assert world.job("ship site --despite-freeze --yes")["reason"] == "declined"
    assert (site.head, world.host.deployed) == (before, [])
    world.output("unfreeze site --yes")
    world.succeeds("ship site --despite-freeze")


def test_a_freeze_that_comes_while_a_job_runs_stops_its_deploy_and_the_offers_keep_to_its_commit(world, site):
    configure(world, site, site.target(), check=world.gate("check"))
    site.write("index.html", "new")
    world.start("ship site")
    world.wait_at("check")
    freeze(world, "site production", until=moment("2037-01-05T17:29:10Z"))
    world.open("check")

    job = world.wait_for_job(1)
    assert (job.reason, world.host.deployed) == ("frozen", [])
    assert f"pushed {site.head[:7]}, but not deployed" in outcome(job)
    later, anyway = (offer.command for offer in ways_past(job, load(world.home), world.store, time.time()))
    rest = Command("deploy", "site", "production", ref=site.head)
    assert (later, anyway) == (replace(rest, when="2037-01-05T17:30:00+00:00"), replace(rest, despite_freeze=True))


def test_a_task_is_not_stopped_by_its_own_freeze_or_by_one_on_a_target_that_is_behind_it(world, site):
    steps = ["onelane freeze site production", {"do": "deploy staging"}, {"do": "deploy production"}]
    site.configure(
        site.target(confirm=True), site.target("staging"), f"[tasks.out]\n{toml(project='site', steps=steps)}"
    )
    world.serve(rate_limits=False)
    world.start("run out")
    card = world.wait_for_question(1)
    freeze(world, "site staging")
    world.slack.tap(card, "Confirm")

    assert (world.wait_for_job(1).state, len(world.host.deployed)) == ("succeeded", 2)


def test_outside_its_hours_a_target_offers_to_wait_or_to_go_on_and_still_rolls_back(world, site):
    site.configure(site.target())
    one, two = map(site.release, ["one", "two"])
    configure(world, site, site.target(hours=CLOSED_NOW))
    slack = world.serve(rate_limits=False)
    slack.command("deploy site")
    card = slack.message_with("#3", "site production is outside its hours until", f"{WITHIN_A_DAY:%H:%M} UTC")
    assert world.store.jobs[3].reason == "frozen"

    slack.tap(card, "Deploy when it opens")
    assert moment(world.wait_for_job(4, "deferred").plan.when) == WITHIN_A_DAY.timestamp()
    slack.command("deploy site in 2 hours")
    slack.tap(slack.message_with("#5", "At that time, site production is outside its hours"), "Deploy anyway")
    slack.tap(world.wait_for_question(6), "Confirm")
    world.wait_for_job(6, "deferred")

    slack.command("deploy site --despite-freeze")
    slack.tap(world.wait_for_question(7), "Confirm")
    assert world.wait_for_job(7).state == "succeeded"
    world.succeeds("rollback site")
    assert world.host.deployed == [one, two, two, one]
    history = world.output("history site production")
    assert (history.count("outside its hours"), "freeze" in history) == (1, False)


def test_a_frozen_target_stops_a_land_and_several_targets_whole_until_a_person_says_yes(world, site):
    site.configure_agent({"": FREE}, site.target("staging"))
    world.succeeds("ask site: add a free tier")
    before = site.remote.head
    freeze(world, "site production")
    for line in ("land 1 to production", "deploy site to staging and production"):
        assert world.run_job(line).reason == "frozen"
    assert (site.remote.head, world.host.deployed) == (before, [])

    world.serve(rate_limits=False).command("retry 2 --despite-freeze")
    world.wait_for_question(4)
    assert "Only a person" in world.output("approve 4", 2)
    with Terminal(world) as terminal:
        terminal.start("approve 4")
        assert terminal.finish() == 0
    assert world.wait_for_job(4).state == "succeeded"
    assert world.host.deployed == [site.remote.head] != [before]


def test_a_timed_job_asks_about_a_freeze_now_and_at_its_time_only_about_a_new_one(world, site):
    site.configure(site.target())
    freeze(world, "site production")
    slack = world.serve(rate_limits=False)
    for number in (1, 2):
        slack.command(f"deploy site in {number} hours --despite-freeze")
        slack.tap(world.wait_for_question(number), "Confirm")
        world.wait_for_job(number, "deferred")
    slack.message_with("Ann let #1", channel="D0BOB")
    assert world.host.deployed == []

    world.edit_job(1, ready_at=time.time())
    assert world.wait_for_job(1, "succeeded", "asking", "skipped").state == "succeeded"
    slack.command("freeze site: the move", user="U0BOB")
    slack.message_with("#2", "starts on", "the move")
    world.edit_job(2, ready_at=time.time())
    assert ("the move" in world.wait_for_question(2, times=2).content, len(world.host.deployed)) == (True, 1)


def test_a_freeze_stops_its_owners_earlier_timed_job_whose_button_does_not_undo_the_fix_unasked(world, site):
    site.configure(site.target())
    old = site.head
    slack = world.serve(rate_limits=False)
    slack.command("deploy site in 1 hour")
    world.wait_for_job(1, "deferred")
    slack.command("freeze site production: an incident")
    slack.message_with("#1", "starts on", "an incident")
    fix = site.push("fix")
    slack.command("deploy site in 2 hours")
    world.wait_for_job(2, "deferred")
    world.edit_job(2, ready_at=time.time())
    assert world.wait_for_job(2).state == "succeeded"
    world.edit_job(1, ready_at=time.time())
    assert world.wait_for_job(1).reason == "frozen"

    slack.tap(slack.message_with("#1", "Deploy anyway"), "Deploy anyway")

    assert f"has {fix[:7]}, which is 1 commit newer. Go back to {old[:7]}" in world.wait_for_question(3).content
    assert world.host.deployed == [fix]


@pytest.mark.parametrize(
    ("scope", "name", "target", "frozen"),
    [
        ("site", "shop", "production", "shop"),
        ("site production", "shop", "production", "shop production"),
        ("site production", "site", "live", "site"),
    ],
)
def test_a_freeze_follows_a_project_or_a_target_that_is_renamed(world, site, scope, name, target, frozen):
    site.configure(site.target(), site.target("staging"))
    world.job("deploy site to staging")
    freeze(world, scope)

    written = (world.home / "onelane.toml").read_text()
    world.configure(written.replace("projects.site", f"projects.{name}").replace(".production", f".{target}"))

    assert "the audit" in world.output(f"status {name}")
    assert world.job(f"deploy {name} to {target}")["state"] == "skipped"
    assert [each.scope for each in world.store.freezes.all()] == [frozen]


def test_a_frozen_target_that_is_taken_out_and_put_back_is_still_frozen(world, site):
    site.configure(site.target(), site.target("staging"))
    whole = (world.home / "onelane.toml").read_text()
    freeze(world, "site production")

    site.configure(site.target("staging"))
    assert "on production, which has left onelane.toml" in world.output("status site")
    world.configure(whole)

    assert world.job("deploy site to production")["state"] == "skipped"


def test_a_process_with_an_older_configuration_leaves_a_new_targets_freeze_alone(world, site):
    site.configure(site.target())
    older = load(world.home)
    site.configure(site.target(), site.target("staging"))
    freeze(world, "site staging")

    follow_renames(older, world.store)

    assert [each.scope for each in world.store.freezes.all()] == ["site staging"]


def test_a_renamed_targets_freeze_joins_the_projects_and_still_binds_that_ones_owner(world, site):
    site.configure(site.target("live"))
    freeze(world, "site production")
    now = time.time()
    world.store.freezes.put(Freeze(scope="site", reason="a demo", by=ANN, since=now, until=now + 60, reminded_at=now))

    follow_renames(load(world.home), world.store)

    (joined,) = world.store.freezes.all()
    assert (joined.scope, joined.until, joined.binds(ANN)) == ("site", None, True)
    assert "a demo; the audit" in joined.reason


def test_a_job_that_waits_under_a_projects_old_name_does_not_get_past_its_freeze(world, site):
    site.configure(site.target())
    handle(Request(text="deploy site", person=ANN, key="test:1"), load(world.home), world.store)
    freeze(world, "site")
    world.configure((world.home / "onelane.toml").read_text().replace("projects.site", "projects.shop"))

    follow_renames(load(world.home), world.store)

    assert (world.store.jobs[1].state, world.store.jobs[1].reason) == ("skipped", "frozen")
