"""Whose jobs a freeze stops, and who may lift it."""

from tests.support.project import toml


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
