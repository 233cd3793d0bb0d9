"""`revert` undoes one commit on the remote's branch, and leaves alone what people have in the folder."""

import pytest

from onelane.bot.views.events import notes, outcome
from tests.support.repository import branches, state
from tests.support.world import offers


def tip(site):
    return site.remote.git("rev-parse", "main")


def test_it_pushes_a_checked_revert_and_a_clean_folder_follows(world, site):
    checked = f'echo "$ONELANE_COMMIT $(cat index.html)" >> {world.root}/checked'
    site.configure(site.target("staging"), site.target(after="staging"), check=checked)
    bad = site.push("bad")
    site.colleague().commit({"later.html": "later"}, push=True)

    job = world.succeeds(f"revert site {bad[:7]}")

    assert (site.published(), site.published("later.html"), site.head) == ("first", "later", tip(site))
    assert world.lines("checked") == [f"{tip(site)} first"]
    assert site.git("log", "-1", "--format=%B").startswith(f'Revert "Say bad"\n\nThis reverts commit {bad}.\n\nReq')
    assert outcome(job) == f"reverted {bad[:7]}, pushed {tip(site)[:7]}."
    assert offers(job) == ["deploy site to staging"]

    assert "is left to revert" in outcome(world.succeeds(f"revert site {bad}"))
    assert tip(site) == job.progress.commit


@pytest.mark.parametrize("work", ["edit", "commit", "branch"])
def test_work_in_the_folder_is_neither_touched_nor_pushed(world, site, work):
    site.configure()
    bad = site.push("bad")
    if work == "branch":
        site.git("checkout", "-q", "-b", "feature")
    if work != "edit":
        site.commit({"mine.html": "mine"})
    site.write("index.html", "half done")
    files, head = state(site)[0], site.head

    job = world.succeeds("revert", "site", f"{bad[:9]}:", "It broke the page")

    assert (state(site)[0], site.head) == (files, head)
    assert site.remote.git("log", "--format=%s", "main").split("\n") == ["It broke the page", "Say bad", "First"]
    assert "mine.html" not in site.remote.git("ls-tree", "main")
    assert bool(notes(job)) == (work != "branch")


def test_a_merge_is_reverted_towards_the_branch_and_one_into_another_branch_is_refused(world, site):
    site.configure()
    site.git("branch", "feature")
    site.commit({"main.html": "main"})
    site.git("checkout", "-q", "feature")
    site.commit({"feature.html": "feature"})
    site.git("merge", "-q", "main", "-m", "Catch up")
    inner = site.head
    site.git("checkout", "-q", "main")
    site.git("merge", "-q", "--no-ff", "feature", "-m", "Merge feature")
    site.git("push", "-q")

    world.fails(f"revert site {inner}", saying="a merge into another branch")
    world.succeeds(f"revert site {site.head}")

    assert site.remote.git("ls-tree", "--name-only", "main").split() == ["index.html", "main.html"]


def test_what_cannot_be_reverted_changes_nothing(world, site):
    site.configure(check="test -e needed.html")
    first, bad, worse = site.head, site.push("bad"), site.push("worse")
    needed = site.commit({"needed.html": "1"}, push=True)
    unpushed = site.commit({"mine.html": "mine"})
    site.git("branch", "abcdef1", worse)
    before = state(site)

    world.fails(f"revert site {bad}", saying=f'conflicts in index.html with {worse[:7]} "Say worse"')
    world.fails(f"revert site {needed}", saying="The check failed")
    world.fails(f"revert site {unpushed}", saying="is not on main on origin")
    world.fails(f"revert site {first}", saying="is a first commit")
    world.fails("revert site abcdef1", saying="No single commit of main has the ID abcdef1")

    assert (state(site), tip(site)) == (before, needed)


def test_it_does_not_bring_back_a_file_of_secrets(world, site):
    site.configure()
    site.commit({".env": "PASSWORD=a-made-up-value\n"})
    site.git("rm", "-q", ".env")
    removal = site.commit({"index.html": "clean"}, push=True)

    world.fails(f"revert site {removal}", saying=".env")
    assert tip(site) == removal


def test_a_shallow_clone_does_not_take_its_oldest_commit_for_the_whole_project(world, site):
    bad = site.push("bad")
    site.git("clone", "-q", "--depth=1", f"file://{site.remote}", world.root / "shallow")
    site.configure(path=str(world.root / "shallow"))

    world.fails(f"revert site {bad}", saying="--unshallow")
    assert tip(site) == bad


def test_it_starts_again_if_someone_pushes_during_the_check(world, site):
    site.configure(check=world.gate("check"))
    bad = site.push("bad")
    reverting = world.start(f"revert site {bad}")
    world.wait_at("check")
    theirs = site.colleague().commit({"theirs.html": "1"}, push=True)
    world.open("check")

    assert reverting.wait(60) == 0
    assert (site.published(), site.remote.git("rev-parse", "main^")) == ("first", theirs)


def test_a_protected_project_gets_a_branch_for_a_pull_request(world, site):
    site.configure(site.target(), protected=True)
    bad = site.push("bad")

    job = world.succeeds(f"revert site {bad}")

    (branch,) = set(branches(site.remote)) - {"main"}
    assert (tip(site), site.head, site.remote.git("show", f"{branch}:index.html")) == (bad, bad, "first")
    assert (f"to {branch}" in outcome(job), offers(job)) == (True, [])


def test_without_a_remote_it_commits_in_the_folder_unless_that_would_overwrite_an_edit(world, site):
    site.configure()
    site.git("remote", "remove", "origin")
    bad = site.commit({"index.html": "bad"})
    site.write("index.html", "half done")

    world.fails(f"revert site {bad}", saying="would overwrite uncommitted work")
    assert (site.read("index.html"), site.head) == ("half done", bad)
    site.write("index.html", "bad")
    world.succeeds(f"revert site {bad}")
    assert site.read("index.html") == "first\n"


def test_with_a_forge_it_opens_the_pull_request_and_offers_to_merge_it(world, site, forge):
    site.configure(forge=forge.settings, dotenv=forge.dotenv, protected=True)
    bad = site.push("bad")

    job = world.succeeds(f"revert site {bad}")

    assert (forge.pull(1).title, site.published()) == ('Revert "Say bad"', "bad")
    again = world.succeeds(f"revert site {bad[:8]}")
    assert ("PR 1 is open" in outcome(again), offers(again)) == (True, offers(job))
    forge.set_check(job.progress.commit, "test", "success", event="pull_request")
    world.succeeds(*offers(job)[0].split(), "--yes")
    assert site.published() == "first"

    site.git("pull", "-q")
    site.push("bad")
    assert "opened PR 2" in outcome(world.succeeds(f"revert site {bad}"))
