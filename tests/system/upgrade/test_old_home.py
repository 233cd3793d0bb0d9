"""A home that 0.1.0 made goes on working under today's bot, with the buttons that 0.1.0 posted."""

from onelane import Lock
from tests.support.host import COPY
from tests.support.processes import wait_for
from tests.support.project import FREE, toml
from tests.support.terminal import Terminal


def accept_new_folder(slack):
    """0.1.0 deployed from the project's folder, so a target that it deployed asks once about its own checkout."""
    slack.tap(slack.message_with("last ran in", "Decline"), "Confirm")


def test_waiting_jobs_run_in_their_order(world, site, old):
    note = "echo $ONELANE_JOB >> $TEST_WORLD/order"
    site.configure(
        site.target(steps=[COPY, note], rollback=[COPY, "echo undone >> $TEST_WORLD/order"]),
        site.target("staging", steps=note),
        f"[tasks.note]\n{toml(project='site', steps=note)}",
    )
    good, bad = old.release(site, "good"), old.release(site, "bad")
    slack = old.serve()

    with Lock("site", directory=world.home / "locks"):
        for line in ("deploy site staging", "run note", "run note", "rollback site production"):
            slack.command(line)
        cards = [old.posted(f"#{number} ", "Cancel") for number in (3, 4, 5, 6)]
        old.upgrade()
        slack.tap(cards[2], "Cancel")
        assert world.wait_for_job(5).state == "cancelled"
    accept_new_folder(slack)

    assert slack.message_with("✅ #3", f"deployed {bad[:7]} to staging").ts == cards[0].ts
    assert slack.message_with("✅ #6", f"rolled production back to {good[:7]}").ts == cards[3].ts
    assert (world.lines("order"), world.host.page) == (["1", "2", "3", "4", "undone"], "good")


def test_an_asking_deploy_needs_its_approver_and_then_goes_out(world, site, old):
    site.configure(site.target(approvers=["U0BOB"]))
    asked = site.push("asked about")
    slack = old.serve()
    slack.command("deploy site")
    question = old.posted("❓ #1", asked[:7])

    old.upgrade()
    slack.tap(question, "Approve", user="U0ANN")
    slack.message_with("one of its other approvers must approve it")
    slack.tap(question, "Approve", user="U0BOB")

    assert slack.message_with("✅ #1", f"deployed {asked[:7]} to production").ts == question.ts
    assert (world.host.deployed, world.host.page) == ([asked], "asked about")


def test_an_asking_rollback_goes_back_and_freezes(world, site, old):
    site.configure(site.target(confirm=True))
    good, bad = old.release(site, "good"), old.release(site, "bad")
    slack = old.serve()
    slack.command("rollback site")
    question = old.posted("❓ #3", good[:7])

    old.upgrade()
    slack.tap(question, "Confirm")
    accept_new_folder(slack)

    assert slack.message_with("✅ #3", f"rolled production back to {good[:7]}").ts == question.ts
    assert (world.host.deployed, world.host.page) == ([good, bad, good], "good")
    assert world.store.freezes.get("site production")


def test_asking_tasks_go_on_from_their_question_or_are_declined(world, site, old):
    note = "echo $ONELANE_JOB >> $TEST_WORLD/ran"
    site.configure(
        site.target(confirm=True),
        f"[tasks.careful]\n{toml(confirm=True, steps=note)}",
        f"[tasks.release]\n{toml(project='site', steps=[note, {'do': 'sync'}, {'do': 'deploy'}])}",
    )
    site.write("index.html", "second")
    slack = old.serve()
    for line in ("run careful", "run careful", "run release"):
        slack.command(line)
    confirmed, declined, halfway = (old.posted(f"❓ #{number}") for number in (1, 2, 3))

    old.upgrade()
    slack.tap(confirmed, "Confirm")
    slack.message_with("✅ #1 run careful")
    slack.tap(declined, "Decline")
    slack.tap(halfway, "Confirm")

    commit = site.head[:7]
    slack.message_with("✅ #3 run release", f"pushed and deployed {commit} to production")
    assert world.wait_for_job(2).reason == "declined"
    assert (world.lines("ran"), world.host.page) == (["3", "1"], "second")


def test_messages_that_were_not_sent_yet_are_delivered_once(world, site, old):
    site.configure(site.target(steps=[world.gate("deploy"), COPY]), '[tasks.fail]\nsteps = "echo no room; exit 3"')
    slack = old.serve()
    slack.command("deploy site")
    running = old.posted("⏳ #1")
    slack.away()
    world.open("deploy")
    assert world.job("run fail", env=old.env)["state"] == "failed"
    assert world.onelane("freeze site: an audit", env=old.env).returncode == 0
    wait_for(lambda: "#1 deploy site (Ann): succeeded" in world.bot_log)
    world.stop_bot(kill=True)
    slack.back()
    assert [message.ts for message in slack.messages()] == [running.ts]

    world.serve()

    assert slack.message_with("✅ #1", f"deployed {site.head[:7]} to production").ts == running.ts
    assert "Retry" in slack.message_with("❌ #2 run fail", "no room").buttons
    slack.message_with("froze site: an audit")
    assert len(slack.messages()) == 3


def test_a_freeze_binds_until_its_button_lifts_it(world, site, old):
    site.configure(site.target())
    slack = old.serve()
    slack.command("freeze site: an audit", user="U0BOB")
    frozen = old.posted("an audit", "Unfreeze")

    old.upgrade()
    refused = world.run_job("deploy site")
    assert (refused.reason, "an audit" in refused.explanation, world.host.deployed) == ("frozen", True, [])
    slack.tap(frozen, "Unfreeze", user="U0BOB")
    wait_for(lambda: not world.store.freezes.get("site"), explain=slack.transcript)

    world.succeeds("deploy site")
    assert world.host.deployed == [site.head]


def test_open_changes_are_landed_by_their_button_and_revised_in_their_thread(world, site, old):
    turns = {
        "free": FREE,
        "footer": {"write": {"end.html": "long\n"}},
        "shorter": {"write": {"end.html": "ok\n"}},
    }
    site.configure_agent(turns)
    site.configure(site.target(), agent="claude")  # 0.1.0 has no sandbox to turn off
    slack = old.serve()
    slack.mention("ask site mention the free tier")
    free = old.posted("✅ #1", "+There is a free tier.")
    slack.mention("ask site add a footer")
    footer = old.posted("✅ #2", "+long")

    site.configure_agent(turns)
    old.upgrade()
    slack.tap(free, "Land and deploy")
    slack.message_with("✅ #3", "deployed")
    slack.mention("make it shorter", thread=footer.thread_ts)
    slack.tap(slack.message_with("✅ #4 revise 2", "+ok"), "Land")
    slack.message_with("✅ #5")

    assert (world.host.page, site.published("end.html")) == ("There is a free tier.\n", "ok")
    assert world.agent_calls[-1]["arguments"][-1].startswith("--resume=")
    assert not world.worktree(1).path.exists()


def test_a_failed_deploy_is_rolled_back_by_its_button(world, site, old):
    site.configure(site.target(steps=[COPY, "test ! -e ~/broken || { echo no room; false; }"]))
    old.release(site, "good")
    site.push("new")
    (world.user / "broken").touch()
    slack = old.serve()
    slack.command("deploy site")
    failed = old.posted("❌ #2")

    old.upgrade()
    (world.user / "broken").unlink()
    slack.tap(failed, "Rollback")
    accept_new_folder(slack)

    assert (world.wait_for_job(3).state, world.host.page) == ("succeeded", "good")


def test_a_question_is_overridden_by_the_name_of_its_target(world, site, old):
    site.configure(site.target(approvers=["U0BOB"]))
    old.serve().command("deploy site")
    old.posted("❓ #1")
    old.upgrade()

    with Terminal(world) as terminal:
        terminal.start("approve 1")
        terminal.answer("type production", "production")
        assert terminal.finish() == 0
    assert world.wait_for_job(1).state == "succeeded"


def test_its_deploys_show_with_their_subjects_and_how_far_behind_they_are(world, site, old):
    site.configure(site.target())
    one, two = old.release(site, "one"), old.release(site, "two")
    site.push("three")

    (target,) = world.json("status")["projects"][0]["targets"]
    assert [target[key] for key in ("commit", "subject", "branch", "behind")] == [two, "Say two", "main", 1]
    history = [(each["commit"], each["subject"], each["approved_by"]) for each in world.json("history production")]
    assert history == [(two, "Say two", []), (one, "Say one", [])]
