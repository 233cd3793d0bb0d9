"""`auto_rollback`: going back at once from an unhealthy deploy, and each way in which that can fall short."""

from onelane.bot.views.events import notes, outcome
from tests.support.host import COPY
from tests.support.project import toml
from tests.support.world import offers


def configure(world, site, *tables, **settings):
    health = {"health": f"{world.host.url}/healthz", "health_wait": "0s", "auto_rollback": True}
    site.configure(site.target(**health | settings), *tables)


def test_it_goes_back_on_one_approval_before_the_next_job_and_says_both_things(world, site):
    configure(world, site)
    older, good = map(site.release, ["older", "good"])
    bad = site.push("broken")
    look = toml(project="site", steps=f"cp {world.host.folder}/index.html {world.root}/seen")
    configure(world, site, f"[tasks.look]\n{look}", approvers=["U0BOB"], steps=[COPY, world.gate("out")])
    slack = world.serve(rate_limits=False)
    slack.command("deploy site")
    slack.tap(world.wait_for_question(3), "Approve", user="U0BOB")
    world.wait_at("out")
    for line in ("run look", "rollback site"):
        slack.command(line)
    world.open("out")

    said = f"deployed {bad[:7]} to production, but unhealthy, so it was rolled back to {good[:7]}."
    card = slack.message_with(said, "answered 503", "site production was frozen for everyone")
    assert "Unfreeze production" in card.buttons and "Rollback" not in card.buttons
    assert "#3 has already rolled" in outcome(world.wait_for_job(5))
    assert (world.host.deployed, world.lines("seen")) == ([older, good, bad, good], ["good"])
    assert (world.store.jobs[3].state, len(world.store.jobs[3].approvals)) == ("failed", 1)

    configure(world, site)
    assert world.job("rollback site --yes")["commit"] == older


def test_with_nothing_to_go_back_to_it_says_so_and_freezes_nothing(world, site):
    configure(world, site)
    site.push("broken")
    job = world.fails("deploy site", saying="answered 503")

    assert "no earlier good deploy" in notes(job)[0]
    assert (offers(job), world.store.freezes.all(), world.host.page) == ([], [], "broken")


def test_a_rollback_that_fails_says_so_and_its_button_aims_at_the_same_commit(world, site):
    configure(world, site, rollback=f'test -e "$LIVE/ready" && {COPY}')
    _, good = map(site.release, ["older", "good"])
    site.push("broken")
    job = world.fails("deploy site", saying="answered 503")

    assert f"but unhealthy, and not rolled back to {good[:7]}." in outcome(job)
    assert offers(job) == ["rollback site production from 3", "unfreeze site production"]
    (world.host.folder / "ready").touch()
    world.succeeds(f"{offers(job)[0]} --yes")
    assert world.host.page == "good"


def test_it_goes_back_only_once_if_the_good_commit_is_unhealthy_too(world, site):
    configure(world, site, rollback='echo "$ONELANE_COMMIT" >> "$LIVE/commits"')
    older, good = map(site.release, ["older", "good"])
    bad = site.push("broken")
    job = world.fails("deploy site", saying="In the rollback")

    assert f"rolled back to {good[:7]}, which is unhealthy too" in outcome(job)
    assert (world.host.deployed, offers(job)[0]) == ([older, good, bad, good], "rollback site production from 3")


def test_a_cancel_stops_the_rollback_and_leaves_the_freeze_and_the_button(world, site):
    configure(world, site, rollback=world.gate("back"))
    good = site.release("good")
    site.push("broken")
    world.start("deploy site")
    world.wait_at("back")
    world.output("cancel 2")

    job = world.wait_for_job(2)
    assert job.state == "cancelled"
    assert f"unhealthy, and perhaps only partly rolled back to {good[:7]}" in outcome(job)
    assert offers(job) == ["rollback site production from 2", "unfreeze site production"]


def test_steps_that_fail_are_left_to_a_person(world, site):
    configure(world, site, steps=[COPY, "! grep broken index.html"])
    site.release("good")
    site.push("broken")

    assert offers(world.fails("deploy site", saying="exited")) == ["rollback site production from 2"]
    assert (world.host.page, world.store.freezes.all()) == ("broken", [])
