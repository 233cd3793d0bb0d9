"""Deploying over someone else's branch asks first and tells them, for as long as that branch is not merged."""

import pytest

from onelane.bot.views.events import notes


@pytest.fixture
def anns_branch(world, site):
    """Staging has Ann's feature/x, by job 1. Return her clone."""
    site.configure(site.target("staging"))
    ann = site.colleague()
    ann.git("checkout", "-q", "-b", "feature/x")
    ann.commit({"index.html": "Ann's"}, push=True)
    world.serve(rate_limits=False).command("deploy feature/x to staging")
    world.wait_for_job(1, "succeeded")
    return ann


def test_it_asks_even_with_at_and_tells_the_owner_only_once_it_has_happened(world, site, anns_branch):
    slack = world.slack
    slack.command("deploy staging at main", user="U0BOB")
    question = world.wait_for_question(2)
    assert "site staging has Ann's branch feature/x, which is not merged (#1," in question.content
    assert world.host.page == "Ann's"

    slack.tap(question, "Confirm", user="U0BOB")
    told = slack.message_with("Bob deployed over your branch feature/x on site staging")
    assert (told.channel.startswith("D"), world.host.page) == (True, "first\n")

    world.edit_job(1, created_at=0)  # or the tap would count as a repeat of it
    slack.tap(told, "Deploy it again")
    assert (world.wait_for_job(3).state, world.host.page) == ("succeeded", "Ann's")
    slack.command("deploy staging")
    assert notes(world.wait_for_job(4, "succeeded")) == []


def test_a_terminal_can_answer_in_advance_and_the_owner_hears_when_the_bot_is_back(world, site, anns_branch):
    world.stop_bot()
    assert world.run_job("deploy staging").reason == "declined"
    assert "Ann's branch feature/x" in notes(world.succeeds("deploy staging --yes"))[0]
    world.serve().message_with("deployed over your branch feature/x")


def test_a_rollback_to_the_branch_does_not_make_it_someone_elses(world, site, anns_branch):
    world.stop_bot()
    world.succeeds("deploy staging --yes")
    world.succeeds("rollback staging")
    world.output("unfreeze site")
    site.push("newer")
    assert world.run_job("deploy staging").reason == "declined"


@pytest.mark.parametrize("fate", ["merged", "squashed", "deleted", "built on", "rewritten"])
def test_it_does_not_ask_once_nothing_of_theirs_is_at_stake(world, site, anns_branch, fate):
    world.stop_bot()
    ann, ref = anns_branch, "main"
    if fate == "merged":
        ann.git("push", "-q", "origin", "HEAD:main")
    elif fate == "squashed":
        ann.commit({"index.html": "Ann's, after review"}, push=True)
        site.push("Ann's, after review")
    elif fate == "deleted":
        ann.git("push", "-q", "origin", ":feature/x")
    elif fate == "built on":
        ann.git("checkout", "-q", "-b", ref := "feature/y")
        ann.commit({"more.html": "more"}, push=True)
    else:
        ann.git("commit", "-q", "--amend", "-m", "Reworded")
        ann.git("push", "-q", "--force", "origin", ref := "feature/x")
    assert notes(world.succeeds(f"deploy staging at {ref}")) == []


def test_a_branch_that_an_automatic_rollback_has_restored_is_not_said_to_be_replaced(world, site, anns_branch):
    world.stop_bot()
    site.configure(site.target("staging", health=f"{world.host.url}/healthz", health_wait="1s", auto_rollback=True))
    site.push("broken")
    job = world.fails("deploy staging --yes", saying="answered 503")
    assert (world.host.page, [note for note in notes(job) if "Ann" in note]) == ("Ann's", [])
