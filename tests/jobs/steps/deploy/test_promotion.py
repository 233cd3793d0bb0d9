"""`promote` takes exactly the commit that was meant, and `after` lets no route past."""

import time

import pytest

from onelane.bot.views.events import outcome
from onelane.jobs.model import Deployment, ScheduleState
from tests.support.project import FREE, toml
from tests.support.world import offers

RULE = "production takes only commits that were good on staging"


def staging(site, **settings):
    return site.target("staging", **{"steps": "true"} | settings)


def stage(world, site, page):
    commit = site.push(page)
    world.succeeds("deploy site to staging")
    return commit


@pytest.mark.parametrize(
    ("history", "good"),
    [
        ("a:good", True),
        ("a:good b:good", True),
        ("a:unhealthy a:good", True),
        ("a:good a:unfinished", True),
        ("a:good b:unhealthy a<b:good", True),
        ("a:good a:unfinished a<a:good", True),
        ("b:good", False),
        ("a:unchecked", False),
        ("a:unfinished", False),
        ("a:good a:unhealthy", False),
        ("b:good a:good b<a:good", False),
        ("b:good a:good b<a:unfinished", False),
        ("b:good a:good b<a:good a:unchecked", False),
    ],
)
def test_a_commit_was_good_on_a_target_if_that_is_how_it_last_fared_there(world, history, good):
    """`b<a` is a rollback to b from a."""
    deploys, facts = world.store.deploys, {"project": "site", "job": 1, "id": 0, "at": 0}
    for commits, state in (entry.split(":") for entry in history.split()):
        commit, _, left = commits.partition("<")
        deploys.put(Deployment(target="staging", commit=commit, rolled_back_from=left or None, state=state, **facts))
    deploys.put(Deployment(target="other", commit="a", state="unhealthy" if good else "good", **facts))
    assert bool(deploys.good_on("site", "staging", "a")) == good


def test_a_promotion_takes_what_staging_had_when_it_was_sent_and_a_button_that_of_its_card(world, site):
    site.configure(
        staging(site), site.target(after="staging"), f"[tasks.slow]\n{toml(project='site', steps=world.gate('slow'))}"
    )
    slack = world.serve(rate_limits=False)
    one = site.push("one")
    slack.command("deploy staging")
    old_card = slack.message_with(f"deployed {one[:7]} to staging")
    two = stage(world, site, "two")

    site.push("three")
    for line in ("run slow", "deploy staging", "promote to production"):
        slack.command(line)
    world.wait_for_job(5, "waiting")
    world.open("slow")
    assert (world.wait_for_job(5).title, world.host.deployed) == ("promote site staging to production", [two])

    slack.tap(old_card, "Promote")
    question = world.wait_for_question(6)
    assert f"production has {two[:7]}, which is 1 commit newer. Go back to {one[:7]}" in question.content
    slack.tap(question, "Confirm")
    assert (world.wait_for_job(6).state, world.host.deployed) == ("succeeded", [two, one])


def test_after_holds_by_every_route_but_a_rollback(world, site):
    task = f"[tasks.out]\n{toml(project='site', steps=[{'do': 'deploy to production'}])}"
    site.configure_agent({"free tier": FREE}, staging(site), task, production={"after": "staging"})
    world.fails("deploy production", saying=f"{RULE}, and {site.head[:7]} has not been.")
    assert "nothing to promote" in world.output("promote site to production", 2)
    one = stage(world, site, "one")
    world.succeeds("deploy production")
    two = stage(world, site, "two")

    new = site.push("new")
    refused = world.fails("deploy production --yes", saying=RULE)
    assert offers(refused) == [f"promote site staging to production at {two}", f"deploy site to staging at {new}"]
    site.write("more.html", "more")
    change = world.succeeds("ask site: add a free tier").id
    for line in (f"deploy production at {new}", "run out"):
        world.fails(line, saying=RULE)
    for line in ("ship site to", f"land {change} to"):
        said = world.output(f"{line} production", 2)
        assert (RULE in said, f"{line} staging" in said, site.remote.head) == (True, True, new)
    world.fails(f"promote site to production at {new}", saying=RULE)
    assert world.host.deployed == [one]

    world.succeeds(offers(refused)[0])
    world.succeeds("rollback site staging")
    world.succeeds("rollback site production")
    world.output("unfreeze site")
    rolled_back = world.fails(offers(refused)[0], saying=f"{two[:7]} was rolled back there")
    assert (offers(rolled_back), world.host.deployed) == ([], [one, two, one])


def test_a_promotion_needs_no_after_but_a_good_commit_and_keeps_its_branch_when_that_is_deleted(world, site):
    site.configure(
        site.target("staging", health=f"{world.host.url}/healthz", health_wait="1s"), site.target(steps="true")
    )
    site.push("broken")
    assert offers(world.run_job("deploy staging")) == []
    world.fails("promote site staging to production", saying="was unhealthy there in #1")

    site.git("checkout", "-q", "-b", "feature/x")
    fixed = site.push("fixed")
    world.succeeds("deploy feature/x to staging")
    site.git("push", "-q", "origin", ":feature/x")
    world.succeeds("promote site staging to production")

    promoted = world.store.deploys.current("site", "production")
    assert (promoted.commit, promoted.ref) == (fixed, "feature/x")


def test_a_promotion_asks_about_a_commit_that_production_rolled_back(world, site):
    site.configure(staging(site), site.target(after="staging"))
    for page in ("one", "bad"):
        stage(world, site, page)
        world.succeeds("promote site to production")
    world.succeeds("rollback site production")
    world.output("unfreeze site")

    assert (world.run_job("promote site to production").reason, world.host.page) == ("declined", "one")
    world.succeeds("promote site to production --yes")


def test_a_task_promotes_what_it_has_just_staged_and_offers_no_button(world, site):
    steps = [{"do": "deploy to staging"}, {"do": "promote to production"}]
    site.configure(staging(site), site.target(after="staging"), f"[tasks.out]\n{toml(project='site', steps=steps)}")
    stage(world, site, "old")
    new = site.push("new")

    job = world.succeeds("run out")

    assert outcome(job) == f"deployed {new[:7]} to staging, deployed {new[:7]} to production."
    assert offers(job) == []


def test_a_schedule_is_held_to_after_and_can_promote(world, site):
    commands = {"deploy": "deploy site to production --yes", "promote": "promote site to production"}
    schedules = [f"[schedules.{name}]\n{toml(cron='* * * * *', command=line)}" for name, line in commands.items()]
    site.configure(staging(site), site.target(after="staging"), *schedules)
    world.configure('timezone = "UTC"\n' + (world.home / "onelane.toml").read_text())
    staged = stage(world, site, "staged")
    site.push("untried")
    for name in commands:
        world.store.schedules.put(ScheduleState(name=name, timing="* * * * * UTC", slot=time.time() - 60))
    world.serve()

    states = {job.schedule: job.state for job in map(world.wait_for_job, (2, 3))}
    assert (states, set(world.host.deployed)) == ({"deploy": "failed", "promote": "succeeded"}, {staged})


def test_a_landed_change_is_offered_to_staging_and_from_there_to_each_target_that_follows(world, site):
    tables = staging(site), site.target("eu", after="staging")
    site.configure_agent({"": FREE}, *tables, production={"after": "staging"})
    slack = world.serve(rate_limits=False)
    slack.command("ask site: add a free tier")
    review = slack.message_with("changed 1 file")
    assert [label for label in review.buttons if "deploy" in label] == ["Land and deploy to staging"]

    slack.tap(review, "Land and deploy to staging")
    card = slack.wait_for(lambda: next((each for each in slack.messages() if "Promote to eu" in each.buttons), None))
    slack.tap(card, "Promote to eu")
    slack.wait_for(lambda: "Promote to eu" not in card.buttons)
    slack.tap(card, "Promote to production")
    assert [world.wait_for_job(number).target for number in (3, 4)] == ["eu", "production"]
    assert world.host.deployed == [site.remote.head] * 2


def test_a_timed_deploy_is_held_to_after_when_it_is_sent_and_again_at_its_time(world, site):
    site.configure(staging(site), site.target(after="staging"))
    stage(world, site, "one")
    stage(world, site, "bad")
    world.output("promote site to production in 1 hour")
    world.succeeds("rollback site staging")
    world.output("unfreeze site")
    fixed = site.push("fixed")
    world.fails("deploy site to production in 1 hour", saying=RULE)
    world.output("deploy site to staging and production in 1 hour")
    site.push("pushed since")

    world.serve()
    for number, state in ((3, "failed"), (6, "succeeded")):
        world.edit_job(number, ready_at=time.time())
        assert world.wait_for_job(number).state == state
    assert world.host.deployed == [fixed]
