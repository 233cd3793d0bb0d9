"""`deploy pr 123` deploys the head that was named, and only one that a member of the repository has pushed."""

from onelane.bot.views import events
from tests.support.world import offers


def test_a_pull_request_is_deployed_by_its_number_or_link_and_recorded(world, site, team, forge):
    team.configure(site.target("staging"))
    head = team.send("prices", {"index.html": "new prices"})

    shown = world.output("deploy pr 1 to staging")

    assert (world.host.page, forge.deploys) == ("new prices", [(head, "staging", "success")])
    assert world.store.deploys.current("site", "staging").ref == "prices"
    assert f"{forge.page}/commit/{head}" in shown and f"merge site pr 1 at {head}" in shown
    newer = team.push("prices", {"index.html": "newer prices"})
    job = world.succeeds(f"deploy {forge.page}/pull/1/files to staging")
    assert f"{forge.page}/compare/{head}...{newer}" in [link.url for link in job.progress.links]
    assert world.host.deployed == [head, newer]


def test_a_promoted_head_is_still_judged_by_the_runs_of_its_pull_request(world, site, team, forge):
    team.configure(site.target("staging"), site.target("canary", ci=False), site.target())
    head = team.send("prices", {"index.html": "new prices"})
    forge.set_check(head, "lint", branch="prices")
    world.succeeds("deploy pr 1 to staging")
    world.succeeds("promote site staging to canary")
    forge.set_check(head, "test", "failure", event="pull_request")

    world.fails("promote site canary to production", saying="test failed")


def test_a_late_tap_on_the_override_deploys_no_other_head(world, site, team):
    team.configure(site.target())
    team.send("prices", {"index.html": "red"}, ci="failure")
    [anyway] = offers(world.fails("deploy pr 1", saying="CI is red"))
    newer = team.push("prices", {"index.html": "unseen"})

    [instead] = offers(world.fails(anyway, saying="is no longer at"))

    assert world.host.deployed == []
    assert world.succeeds(instead).progress.commit == newer


def test_deploy_anyway_keeps_to_the_head_that_a_freeze_stopped(world, site, team):
    team.configure(site.target(), check=world.gate("check"))
    head = team.send("prices", {"index.html": "new prices"})
    slack = world.serve()
    slack.command("deploy pr 1")
    world.wait_at("check")
    world.output("freeze site production")
    world.open("check")

    card = slack.message_with("#1", "skipped")
    assert f"deploy site pr 1 to production at {head} --despite-freeze" in str(card.blocks)


def test_what_is_not_an_open_green_pull_request_of_this_repository_deploys_nothing(world, site, team, forge):
    team.configure(site.target("staging"), site.target(branch="main"))
    forked = team.send("theirs", {"index.html": "fork"}, fork=True)
    team.send("dropped", {"a": "1"})
    team.send("done", {"b": "1"})
    team.send("red", {"c": "1"}, ci="failure")
    team.send("unbranched", {"d": "1"})
    team.send("fine", {"e": "1"})
    forge.close(2)
    merged = forge.merge(3)
    site.remote.git("update-ref", "-d", "refs/heads/unbranched")  # as with Gitea's AGit, open to anyone who can read

    world.fails("deploy pr 1 to staging", saying="comes from a fork")
    world.fails(f"deploy to staging at {forked}", saying="has no branch, tag or commit")
    world.fails("deploy pr 2 to staging", saying="has been closed")
    assert offers(world.fails("deploy pr 3 to staging", saying="merged")) == [f"deploy site to staging at {merged}"]
    world.fails("deploy pr 4 to staging", saying="CI is red")
    world.fails("deploy pr 5 to staging", saying="has no branch unbranched")
    world.fails("deploy pr 6 to production", saying="takes only commits of main")
    world.fails("deploy pr 99 to staging", saying="has no PR 99")
    world.fails(f"deploy {forge.url}/acme/other/pull/6 to staging", saying="not to a pull request of site")
    assert world.host.deployed == []

    site.configure(site.target())
    assert "has no forge" in world.output("deploy pr 6", code=2)


def test_the_head_that_the_question_named_goes_out_and_the_forges_words_stay_text(world, site, team, forge):
    team.configure(site.target(approvers=["U0BOB"]))
    title = "<!channel> <@U0EVE> *now* <https://evil.example|x>"
    named = team.send("prices", {"index.html": "approved"}, title, author="<@U0EVE>")
    slack = world.serve(rate_limits=False)

    slack.command("deploy pr 1")
    card = world.wait_for_question(1)
    assert f"Deploy {named[:7]}" in card.content and f"<{forge.page}/pull/1|PR 1" in card.content
    assert "CI green" in card.content and "<https://evil" not in str(card.blocks)
    team.push("prices", {"index.html": "slipped in"})
    slack.tap(card, "Approve", user="U0BOB")

    slack.message_with("✅ #1", "PR 1 has newer commits")
    assert world.host.deployed == [named]
    assert not any("U0EVE" in message.mentions for message in slack.messages())

    slack.command("deploy pr 1")
    card = world.wait_for_question(2)
    site.remote.git("update-ref", "refs/heads/prices", named)
    slack.tap(card, "Approve", user="U0BOB")
    assert "has been rewritten" in world.wait_for_job(2).explanation


def test_a_pull_request_that_is_behind_asks_before_it_undoes_newer_work(world, site, team):
    team.configure(site.target())
    head = team.send("prices", {"pricing.html": "new"})
    newer = team.push("main", {"index.html": "newer"})
    assert "PR 1 lacks the latest commits of main" in events.notes(world.succeeds("deploy pr 1"))[0]
    world.succeeds("deploy")

    assert "lacks 1 commit of main that production has" in world.output("deploy pr 1", code=75)
    assert world.host.deployed == [head, newer]
    world.succeeds("deploy pr 1 --yes")
