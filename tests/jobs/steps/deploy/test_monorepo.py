"""Targets that share a repository: their own `check` and `paths`, `--if-changed`, and one commit for several."""

import pytest

from onelane.bot.views.events import notes, outcome
from tests.support.world import offers
from tests.system.test_docs import examples


@pytest.fixture
def mono(world):
    return world.project("site", {"web/a": "1", "api/a": "1"})


def part(world, mono, name, *then, **settings):
    steps = [f'echo "{name} $ONELANE_COMMIT" >> {world.root}/ran', *then]
    return mono.target(name, **{"steps": steps, "paths": f"/{name}/"} | settings)


def test_a_targets_own_check_takes_the_place_of_the_projects_before_a_deploy(world, mono):
    def say(what):
        return f'echo "{what}" >> {world.root}/checked'

    own = {"web": say("own $ONELANE_TARGET"), "api": "false", "docs": []}
    mono.configure(
        *(part(world, mono, name, check=own[name]) for name in own), part(world, mono, "db"), check=say("all")
    )
    mono.write("web/a", "2")

    world.succeeds("ship site to db and web and docs")
    assert world.lines("checked") == ["all", "own web"]
    world.succeeds("deploy site to docs and web")
    assert world.lines("checked")[2:] == ["own web"]
    world.fails("ship site to api", saying="The check failed")
    assert f"api {mono.head}" not in world.lines("ran")


def test_if_changed_runs_no_steps_and_asks_nobody_where_nothing_differs(world, mono):
    broken = world.root / "broken"
    mono.configure(part(world, mono, "web", f"test ! -e {broken}"), part(world, mono, "api", confirm=True))
    first = mono.head
    world.succeeds("deploy site to web and api --if-changed --yes")
    again = world.succeeds("deploy site to api --if-changed")
    assert (outcome(again), again.progress.changed) == (f"api already has {first[:7]}.", False)

    second = mono.commit({"web/a": "2"}, push=True)
    job = world.succeeds("deploy site to api and web --if-changed")
    assert outcome(job) == f"nothing for api has changed since {first[:7]}, deployed {second[:7]} to web."
    assert world.lines("ran") == [f"web {first}", f"api {first}", f"web {second}"]

    # After steps that stopped halfway, nobody knows what the target has.
    broken.touch()
    mono.commit({"web/a": "3"}, push=True)
    world.fails("deploy site to web --if-changed", saying="exited with 1")
    broken.unlink()
    undone = mono.commit({"web/a": "2"}, push=True)
    assert outcome(world.succeeds("deploy site to web --if-changed")) == f"deployed {undone[:7]} to web."


def test_if_changed_does_not_skip_for_ever_because_paths_are_misspelt(world, mono):
    mono.configure(part(world, mono, "web", paths="/wbe/"))
    world.succeeds("deploy site")
    mono.commit({"web/a": "2"}, push=True)
    world.fails("deploy site --if-changed", saying="/wbe/")


@pytest.mark.parametrize("ref", ["", " at main"])
def test_several_targets_get_one_commit_in_order_although_the_branch_moves(world, mono, ref):
    mono.configure(
        part(world, mono, "api", "echo https://api.example.com"),
        part(world, mono, "web", world.gate("web"), "echo https://web.example.com"),
    )
    commit, deploying = mono.head, world.start(f"deploy site to web and api{ref}")
    world.wait_at("web")
    mono.commit({"api/a": "2"}, push=True)
    world.open("web")

    shown = deploying.communicate(timeout=60)[0].partition("#1 deploy")[2]
    assert world.lines("ran") == [f"web {commit}", f"api {commit}"]
    assert ("https://web.example.com" in shown, "https://api.example.com" in shown) == (True, True)


def test_several_targets_stop_at_the_first_failure(world, mono):
    mono.configure(part(world, mono, "web"), part(world, mono, "api", steps="false"), part(world, mono, "db"))
    job = world.fails("deploy site to web and api and db", saying="false exited with 1")
    assert outcome(job).startswith(f"deployed {mono.head[:7]} to web, but not deployed to api")
    assert (world.lines("ran"), notes(job)) == ([f"web {mono.head}"], ["It did not go on to db."])
    unknown = world.fails("deploy site to web and api and db at nothing", saying="no branch")
    assert (outcome(unknown).partition(".")[0], notes(unknown)) == ("not deployed to web, api or db", [])


def test_the_way_past_ci_keeps_all_that_was_asked_for(world, mono):
    forge = world.forge(mono)
    tables = part(world, mono, "staging", ci=False), part(world, mono, "web"), part(world, mono, "api")
    mono.configure(*tables, forge=forge.settings, dotenv=forge.dotenv)
    forge.set_check(mono.head, "test", "failure")
    world.succeeds("deploy site to staging")

    job = world.fails("promote site staging to web and api --if-changed", saying="test")

    assert offers(job) == [f"promote site staging to web and api at {mono.head} --despite-ci --if-changed"]


def test_each_of_several_targets_keeps_its_own_users_and_locks(world, mono):
    mono.configure(part(world, mono, "web"), part(world, mono, "api", users=["U0BOB"], locks=["db"], time_limit="3h"))
    slack = world.serve(rate_limits=False)
    slack.command("deploy site to web and api")
    slack.message_with("You may not")
    slack.command("deploy site to web and api", user="U0BOB")
    job = world.wait_for_job(1, "succeeded")
    assert (job.locks, job.plan.time_limit) == (("site", "db"), 3 * 3600)


def test_a_protected_ship_to_several_targets_ends_at_the_pull_request(world, mono):
    mono.configure(part(world, mono, "web"), part(world, mono, "api"), protected=True)
    mono.write("web/a", "2")
    assert offers(world.succeeds("ship site to web and api")) == ["deploy site to web and api"]
    assert world.lines("ran") == []


def test_the_documented_monorepo_deploys_only_what_has_changed(world):
    rule = f"test:\ndeploy:\n\tbasename $(CURDIR) >> {world.root}/ran\n"
    shop = world.project("shop", {"Makefile": "lint:\n", "web/Makefile": rule, "api/Makefile": rule})
    world.configure(examples("docs/targets.md", "toml")[0].replace("~/code/shop", str(shop)))
    for changed in ("shared/a", "web/README.md", "api/a"):
        shop.commit({changed: "new"}, push=True)
        world.succeeds("deploy shop to web and api --if-changed")
    assert world.lines("ran") == ["web", "api", "api"]
