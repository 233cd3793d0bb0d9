"""A preview puts a change on a target without landing it, and vouches for nothing."""

from tests.support.project import FREE


def configure(site, turns=None, staging=None, **settings):
    staging = site.target("staging", **{"preview": True} | (staging or {}))
    site.configure_agent(turns or {"": FREE}, staging, **settings)


def test_a_preview_is_what_would_land_and_goes_no_further(world, site):
    configure(site, production={"after": "staging"})
    world.succeeds("deploy site staging")
    world.succeeds("ask site mention the free tier")
    tip = site.colleague().commit({"later.txt": "1\n"}, push=True)

    job = world.succeeds("preview 2")

    commit = job.progress.commit
    assert (world.host.page, job.progress.offers) == ("There is a free tier.\n", [])
    assert site.git("rev-parse", f"{commit}^") == site.remote.git("rev-parse", "main") == tip
    assert world.store.changes[2].state == "open"
    for view in ("status site", "history site staging"):
        assert "a preview of change #2" in (shown := world.output(view)) and "promote" not in shown
    assert world.store.deploys.good_on("site", "staging", commit) is None
    world.fails("promote site staging to production", saying="only a preview")
    world.fails(f"deploy site production at {commit}", saying="has no branch, tag or commit")
    assert "production does not have `preview = true`" in world.output("preview 2 to production", code=2)
    world.succeeds("land 2")
    world.fails("deploy site production", saying="has not been")
    assert "was landed" in world.output("preview 2", code=2)


def test_no_rollback_goes_back_to_a_preview_and_if_changed_replaces_one(world, site):
    configure(site, {"": {"write": {"draft.txt": "1\n"}}}, staging={"paths": ["index.html"]})
    first = world.succeeds("deploy site staging").progress.commit
    world.succeeds("ask site draft")
    world.succeeds("preview 2")
    second = site.colleague().commit({"later.txt": "1\n"}, push=True)

    world.succeeds("deploy site staging --if-changed")
    assert world.store.deploys.current("site", "staging").commit == second
    assert world.succeeds("rollback site staging").progress.commit == first


def test_a_preview_is_no_newer_work_and_its_rollback_freezes_nothing(world, site):
    configure(site, production={"preview": True})
    first = world.succeeds("deploy site staging").progress.commit
    world.succeeds("ask site draft")
    world.succeeds("preview 2 to production")

    world.succeeds("promote site staging to production")

    world.succeeds("preview 2 to staging")
    assert world.succeeds("rollback site staging").progress.commit == first
    world.succeeds("preview 2 to staging")


def test_a_preview_skips_ci_and_the_forge_but_no_freeze_or_approver(world, site, forge):
    configure(site, staging={"approvers": ["U0BOB"]}, forge=forge.settings, dotenv=forge.dotenv)
    slack = world.serve(rate_limits=False)
    slack.mention("ask site mention the free tier")
    asked = slack.message_with("✅ #1")
    world.output("freeze site staging")
    slack.tap(asked, "Preview")
    assert world.wait_for_job(2).reason == "frozen"
    world.output("unfreeze site staging")

    slack.mention("preview", thread=asked.thread_ts)
    question = world.wait_for_question(3)
    slack.tap(question, "Approve", user="U0BOB")

    done = slack.message_with("✅ #3 preview 1 to staging", "a preview of change #1")
    assert "Land" in asked.buttons and "Land" in done.buttons
    assert world.host.deployed == [world.store.jobs[3].approvals[0].question.pin.partition("-")[0]]
    assert forge.calls == [] and forge.page not in slack.transcript()


def test_a_preview_has_no_secret_and_nothing_unread(world, site):
    secret = "tok-9f8e7d6c5b4a"
    turns = {"leak": {"write": {"index.html": secret}}, "binary": {"shell": "head -c 999 /dev/zero > blob"}}
    configure(site, turns, dotenv={"API_TOKEN": secret})
    world.succeeds("ask site leak")
    world.fails("preview 1", saying="API_TOKEN")
    world.succeeds("ask site binary")
    assert world.run_job("preview 3").reason == "declined"
    world.worktree(3).write("index.html", "edited")
    world.fails("preview 3 --yes", saying="The work has changed")
    assert world.host.deployed == []
