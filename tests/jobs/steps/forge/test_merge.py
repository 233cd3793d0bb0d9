"""`merge` merges only what CI has passed with all of its base, and never for a deploy that is not allowed."""

import pytest

from onelane.bot.views import events
from tests.jobs.steps.forge.conftest import Team
from tests.support.processes import wait_for
from tests.support.world import offers


def test_a_merge_deploys_the_merged_commit_once_its_own_ci_is_green(world, site, any_forge):
    team, first = Team(site, any_forge), site.head
    team.configure(site.target())
    any_forge.methods = ["squash"]
    team.send("prices", {"index.html": "new prices"})

    world.start("merge pr 1 to production")
    merged = team.moved("main", first)
    world.wait_for_job(1, "deferred")
    assert world.host.deployed == []
    any_forge.set_check(merged)

    job = world.wait_for_job(1)
    assert events.outcome(job) == f"merged PR 1 into main as {merged[:7]}, deployed {merged[:7]} to production."
    assert (world.host.deployed, any_forge.deploys) == ([merged], [(merged, "production", "success")])


def test_merges_queue_and_each_is_tested_on_top_of_the_one_before(world, site, team, forge):
    team.configure()
    heads = [team.send(name, {name: "1"}, ci="pending" if name == "a" else "success") for name in "abc"]
    slack = world.serve(rate_limits=False)
    for number in (1, 2, 3):
        slack.command(f"merge pr {number}")
        world.wait_for_job(number, "deferred")
    slack.message_with("#2 merge", "waiting for #1 merge site pr 1")
    assert world.onelane("lock site --wait 10s -- true").returncode == 0

    forge.set_check(heads[0], event="pull_request")
    updated = team.moved("b", heads[1])
    assert site.remote.git("log", "-1", "--format=%P", updated).split() == [heads[1], forge.pull(1).merged_as]
    wait_for(lambda: (ci := world.store.jobs[2].progress.ci) and ci.commit == updated)
    assert (forge.pull(2).state, forge.tip("c")) == ("open", heads[2])
    forge.set_check(updated, event="pull_request")
    broken = team.moved("c", heads[2])
    forge.set_check(broken, "test", "failure", event="pull_request")

    assert "CI is red" in world.wait_for_job(3).explanation
    assert [forge.pull(number).state for number in (1, 2, 3)] == ["merged", "merged", "open"]
    forge.set_check(broken, event="pull_request")
    world.succeeds(f"merge pr 3 at {heads[2]}")  # an old button: it has gained only its base since


def test_what_cannot_be_merged_is_left_as_it_is_with_the_reason(world, site, team, forge):
    team.configure(check="test ! -e bad")
    team.send("conflict", {"index.html": "theirs"})
    main = team.push("main", {"index.html": "ours"})
    team.send("draft", {"a": "1"}, draft=True)
    team.send("fork", {"b": "1"}, fork=True)
    team.send("red", {"c": "1"}, ci="failure")
    team.send("unchecked", {"bad": "1"})
    seen = team.send("fine", {"d": "1"})

    world.fails("merge pr 1", saying="index.html conflicts with")
    assert not any(call.method == "PUT" for call in forge.calls)
    world.fails("merge pr 2", saying="is a draft")
    world.fails("merge pr 3", saying="comes from a fork")
    red = world.fails("merge pr 4 --yes", saying="CI is red")
    assert [offer.label for offer in red.progress.offers] == ["Merge despite CI"]
    assert "anyway?" in world.output("merge pr 4 --despite-ci --yes", code=75)
    world.fails("merge pr 5", saying="The check failed")
    forge.refusal = "At least 1 approving review is required"
    world.fails("merge pr 6", saying=forge.refusal)
    forge.refusal = None
    newer = team.push("fine", {"d": "unseen"})
    assert offers(world.fails(f"merge pr 6 at {seen}", saying="has other work")) == [f"merge site pr 6 at {newer}"]
    forge.fail("GET .*/status", 503)
    world.fails("merge pr 6", saying="could not be read")
    assert forge.tip("main") == main


def test_a_pull_request_from_the_projects_own_branch_never_pushes_to_that(world, site, team, forge):
    team.configure()
    site.git("push", "-q", "origin", "main:release")
    for number in (1, 2):  # after the first, `release` has a merge commit that `main` lacks
        team.send("main", {"a": str(number)}, base="release")
        world.succeeds(f"merge pr {number}")
    team.push("release", {"hotfix": "1"})
    main = team.send("main", {"a": "3"}, base="release")

    world.fails("merge pr 3", saying="release has work that main lacks")
    assert forge.tip("main") == main


def test_merging_a_targets_branch_back_never_releases_its_base(world, site, team, forge):
    team.configure(site.target(branch="release"))
    hotfix = team.send("release", {"hotfix": "1"})
    team.push("main", {"unreleased": "1"})

    world.fails("merge pr 1", saying="main has work that release lacks")
    assert forge.tip("release") == hotfix


@pytest.mark.parametrize("waiting", [True, False], ids=["a waiting job", "an old button"])
def test_work_that_someone_else_has_added_and_merged_is_not_deployed(world, site, team, forge, waiting):
    team.configure(site.target(ci=False))
    seen = team.send("prices", {"a": "1"}, ci="pending")
    if waiting:
        world.start("merge pr 1 to production")
        world.wait_for_job(1, "deferred")
    team.push("prices", {"a": "unseen"})
    forge.merge(1, "squash")
    forge.set_check(seen, event="pull_request")

    if not waiting:
        world.onelane(f"merge pr 1 to production at {seen}")

    job = world.wait_for_job(1)
    assert "had other work" in job.explanation and offers(job) == ["deploy site to production"]
    assert world.host.deployed == []


def test_a_head_that_moves_in_the_moment_of_merging_is_not_merged(world, site, team, forge):
    team.configure()
    team.send("prices", {"a": "1"})
    merge = forge.merge
    forge.merge = lambda *arguments, **options: team.push("prices", {"a": "2"}) and merge(*arguments, **options)

    world.fails("merge pr 1", saying="has other work")


def test_work_that_is_pushed_while_a_merge_waits_is_not_merged(world, site, team, forge):
    team.configure()
    head = team.send("prices", {"a": "1"}, ci="pending")
    world.start("merge pr 1")
    world.wait_for_job(1, "deferred")

    team.push("prices", {"a": "slipped in"})
    forge.set_check(head, event="pull_request")

    assert "has other work" in world.wait_for_job(1).explanation
    assert forge.pull(1).state == "open"


@pytest.mark.parametrize(
    ("target", "saying"),
    [
        ({"after": "staging"}, "merge site pr 1 to staging and production"),
        ({"branch": "release"}, "deploys from release"),
        ({"secrets": ["DEPLOY_KEY"]}, "DEPLOY_KEY is not set"),
        ({"copy": ["absent.local"]}, "absent.local"),
        ({"check": "false"}, "The check failed"),
        ({"hours": "0 0 29 2 *"}, "skipped"),
        ({"confirm": True}, "PR 1 is merged first"),
        ({}, "frozen"),
    ],
)
def test_nothing_is_merged_for_a_deploy_that_would_not_go_out(world, site, team, forge, target, saying):
    team.configure(site.target("staging"), site.target(**target))
    team.send("prices", {"index.html": "new prices"})
    if not target:
        world.output("freeze site production")

    done = world.onelane("merge pr 1 to production")

    assert done.returncode and saying in done.stdout + done.stderr
    assert (forge.pull(1).state, world.host.deployed) == ("open", [])


def test_one_approval_before_the_merge_covers_the_squashed_commit(world, site, team, forge):
    team.configure(site.target(approvers=["U0BOB"], users=["U0ANN"], ci=False))
    forge.methods = ["squash"]
    head = team.send("prices", {"index.html": "new prices"})
    slack = world.serve(rate_limits=False)
    slack.command("merge pr 1 to production", user="U0BOB")
    slack.message_with("You may not")
    slack.command("deploy pr 1")
    slack.tap(world.wait_for_question(1), "Approve", user="U0BOB")
    world.wait_for_job(1)

    slack.command("merge pr 1 to production")
    card = world.wait_for_question(2)
    assert forge.pull(1).state == "open"
    slack.tap(card, "Approve", user="U0BOB")

    assert world.wait_for_job(2, "succeeded", "failed").state == "succeeded"
    assert world.host.deployed == [head, forge.pull(1).merged_as]


def test_a_push_that_slips_in_just_before_the_merge_is_not_covered_by_the_approval(world, site, team, forge):
    team.configure(site.target(confirm=True, ci=False))
    team.send("prices", {"index.html": "new prices"})
    merge = forge.merge
    forge.merge = lambda *arguments, **options: team.push("main", {"unseen": "1"}) and merge(*arguments, **options)
    slack = world.serve(rate_limits=False)

    slack.command("merge pr 1 to production")
    slack.tap(world.wait_for_question(1), "Confirm")

    assert "It changed after it was approved" in world.wait_for_question(1, times=2).content
    assert world.host.deployed == []


def test_a_lost_answer_merges_once_and_a_retry_only_deploys(world, site, team, forge):
    team.configure(site.target(steps=f"test -e {world.root}/mended", ci=False))
    team.send("prices", {"index.html": "new prices"})
    forge.fail("PUT .*/merge", 0, after=True, times=1)

    job = world.fails("merge pr 1 to production", saying="exited with 1")
    merged = forge.pull(1).merged_as
    assert events.outcome(job).startswith(f"merged PR 1 into main as {merged[:7]}, but not deployed.")
    (world.root / "mended").touch()
    assert world.succeeds("retry 1").progress.commit == merged

    team.push("main", {"later": "1"})
    assert offers(world.fails("merge pr 1 to production", saying="has moved on")) == ["deploy site to production"]
    assert world.job("merge pr 1")["pull_request"] == 1
