"""Whose jobs a freeze stops, and who may lift it."""

from datetime import datetime
from zoneinfo import ZoneInfo

from tests.bot.handlers.test_handle import answer_to, buttons, say
from tests.support.project import FREE, toml


def test_a_freeze_stops_a_job_that_was_already_waiting_and_lets_its_owner_through(world, site):
    site.configure(site.target(), f"[tasks.hold]\n{toml(project='site', steps=world.gate('hold'))}")
    slack = world.serve(rate_limits=False)
    slack.command("run hold")
    world.wait_at("hold")
    slack.command("deploy site", user="U0BOB")
    slack.command("freeze site for 2h: the launch")
    world.open("hold")

    assert world.wait_for_job(2).reason == "frozen"
    slack.message_with("#2", "frozen by Ann", "the launch")
    assert world.onelane("deploy site --yes").returncode == 75
    assert world.host.deployed == []

    slack.command("deploy site")
    assert (world.wait_for_job(4).state, world.host.deployed) == ("succeeded", [site.head])
    assert world.store.freezes.get("site").reason == "the launch"


def test_a_freeze_stops_a_job_that_was_asking(world, site):
    site.configure(site.target(confirm=True))
    slack = world.serve(rate_limits=False)
    slack.command("deploy site")
    card = world.wait_for_question(1)
    slack.command("freeze site", user="U0BOB")
    slack.tap(card, "Confirm")
    assert (world.wait_for_job(1).reason, world.host.deployed) == ("frozen", [])


def test_lifting_someone_elses_freeze_asks_first_and_tells_them(world, site):
    site.configure(site.target())
    slack = world.serve(rate_limits=False)
    slack.command("freeze site: the launch")
    slack.command("unfreeze site", user="U0BOB")
    question = slack.message_with("Lift it?", "the launch")
    assert world.store.freezes.get("site")

    slack.tap(question, "Lift it", user="U0BOB")
    slack.message_with("Bob lifted Ann's freeze on site", channel="D0ANN")
    assert world.store.freezes.get("site") is None


def frozen(world):
    return [freeze.scope for freeze in world.store.freezes.all()]


def test_unfreeze_lifts_one_targets_freeze_or_all_of_a_projects(world, site):
    site.configure(site.target(), site.target("staging"))
    for line in ("freeze site", "freeze site staging"):
        say(world, line)
    say(world, "freeze production: the audit", "U0BOB")

    lifted = answer_to(world, "unfreeze site staging")
    assert (frozen(world), buttons(lifted)) == (["site", "site production"], ["unfreeze site"])
    assert "all of site is frozen" in say(world, "unfreeze site staging")

    (outdated,) = buttons(answer_to(world, "unfreeze site"))
    say(world, "freeze site staging", "U0BOB")
    (current,) = buttons(answer_to(world, outdated))
    assert len(frozen(world)) == 3
    assert (answer_to(world, current).mention, frozen(world)) == (("U0BOB",), [])


def test_a_project_with_one_target_is_frozen_whole_unless_that_is_named(world, site):
    site.configure(site.target())
    say(world, "freeze site")

    assert frozen(world) == ["site"]


def test_a_freeze_ends_at_the_time_that_it_was_given(world, site):
    site.configure(site.target())
    world.configure('timezone = "Europe/Berlin"\n' + (world.home / "onelane.toml").read_text())

    said = say(world, "freeze site production until monday 9:00: nobody is on call")

    freeze = world.store.freezes.get("site production")
    end = datetime.fromtimestamp(freeze.until, ZoneInfo("Europe/Berlin"))
    assert (f"{end:%A %H:%M}", freeze.reason) == ("Monday 09:00", "nobody is on call")
    assert f"until Mon {end.day}" in said
    assert world.store.freezes.of("site", at=freeze.until) == []


def test_no_freeze_stops_an_agents_work_until_it_lands(world, site):
    site.configure_agent({"free": FREE})
    world.output("freeze site")

    for line in ("ask site free", "revise 1 again", "propose 2", "ask site free", "land 4", "discard 4"):
        assert world.job(line)["state"] == ("skipped" if line == "land 4" else "succeeded")
