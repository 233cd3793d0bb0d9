"""Changes as someone with a phone meets them: cards, threads and buttons."""

import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from onelane import Lock
from onelane.bot import scheduler
from onelane.bot.config import load
from onelane.jobs import paths
from onelane.jobs.model import State
from onelane.jobs.run.queue import JobQueue
from tests.support.processes import wait_for
from tests.support.project import FREE

TOKEN = "tok-9f8e7d6c5b4a"


@pytest.mark.both_engines
def test_a_sentence_becomes_a_reviewed_and_deployed_change_across_a_restart(world, site):
    turns = {
        "free tier": FREE | {"shell": world.gate("agent"), "answer": "I added **one line**."},
        "push the button": {"write": {"index.html": "Free tier.\n"}},
    }
    site.configure_agent(turns, check="test -s index.html", production={"confirm": True})
    slack, first_commit = world.serve(), site.head

    slack.mention("ask site mention the free tier")
    first = slack.message_with("⏳ #1 ask site", "▸ claude", "Edit index.html")
    world.output("deploy site --yes")
    world.stop_bot(kill=True)
    world.open("agent")
    world.serve()
    slack.message_with("✅ #1", "I added *one line*.", "index.html  +1 -1", "+There is a free tier.", "$0.04")
    assert list(first.buttons) == ["Land", "Land and deploy", "Propose", "Discard", "Log"]
    assert "must mention the bot" in first.content
    assert (site.read("index.html"), site.git("branch")) == ("first\n", "* main")

    slack.mention("push the button lower", thread=first.thread_ts)
    second = slack.message_with("✅ #3 revise 1", "+Free tier.")
    slack.message_with("✅ #1", "#3 shows this change as it is now")
    assert (second.thread_ts, list(first.buttons)) == (first.thread_ts, ["Log"])
    asked, revised = world.agent_calls
    assert (asked["prompt"], revised["prompt"]) == ("mention the free tier", "push the button lower")
    assert asked["folder"] == revised["folder"] == str(world.worktree())
    assert f"claude --resume {revised['arguments'][-1].removeprefix('--resume=')}" in second.content

    slack.tap(second, "Land and deploy")
    question = slack.message_with("❓ #4", "So far: landed")
    landed = site.remote.head
    site.colleague().commit({"later.txt": "not approved\n"}, push=True)
    slack.tap(question, "Confirm")
    slack.message_with("✅ #4", f"deployed {landed[:7]}")
    assert (world.host.deployed, site.published()) == ([first_commit, landed], "Free tier.")
    slack.message_with("✅ #3", f"was landed as {landed[:7]}")
    assert list(second.buttons) == ["Log"]

    slack.mention("thanks!", thread=first.thread_ts)
    assert list(slack.message_with("was landed", "Nothing was done").buttons) == ["Ask the agent"]
    assert (len(world.agent_calls), world.worktree().path.exists()) == (2, False)


def test_a_later_job_on_a_change_leaves_the_queue_for_an_earlier_one_that_is_approved_behind_it(world, site):
    site.configure_agent({"": FREE}, production={"steps": "true", "confirm": True})
    world.succeeds("ask site free")
    slack = world.serve(rate_limits=False)
    slack.command("land 1 to production")
    question = world.wait_for_question(2)

    with Lock("site", directory=paths.locks(world.home)):
        slack.command("land 1 to production")
        wait_for(lambda: world.store.jobs[3].queued)
        slack.tap(question, "Confirm")
        world.wait_for_job(2, "waiting")

    assert world.wait_for_job(2).state == "succeeded"
    wait_for(lambda: world.store.jobs[3].started_at)


def test_a_job_fails_at_once_if_its_own_caller_keeps_an_earlier_one_on_its_change_waiting(world, site):
    site.configure_agent({"": FREE})
    world.succeeds("ask site free")
    inside = f"{world.gate('held')}; onelane discard 1 --reentrant"
    holder = world.start("lock", "site", "--", "sh", "-c", inside)
    world.wait_at("held")
    world.start("land", "1")
    wait_for(lambda: (job := world.store.jobs.get(2)) and job.queued)

    world.open("held")

    assert "#2 land 1 comes first on this change, and needs site" in world.wait_for_job(3).explanation
    assert (holder.wait(), world.wait_for_job(2).state) == (1, "succeeded")


def test_a_job_that_waits_for_its_change_does_not_hold_up_its_lane(world, site):
    site.configure_agent({"free": FREE, "more": {}})
    world.succeeds("ask site free")
    pulled = world.succeeds("pull site")
    with Lock("change:1", directory=paths.locks(world.home)):
        world.start("revise", "1", "more")
        wait_for(lambda: (job := world.store.jobs.get(3)) and job.queued)
        world.start("discard", "1")
        waiting = wait_for(lambda: world.store.jobs.get(4))
        pull = world.store.jobs.add(replace(pulled, id=0, state=State.WAITING, run_by="bot", ready_at=waiting.ready_at))

        with closing(JobQueue(world.home, world.store, lambda job: job.id == pull.id)) as queue:
            ((started, tickets),) = queue.tick(waiting.ready_at)
        tickets[0].release()

        assert (started.id, world.store.jobs[waiting.id].state) == (pull.id, "waiting")


def test_messages_to_a_change_go_in_order_and_only_its_first_waits_for_a_deploy(world, site):
    site.configure_agent({"": {}}, production={"steps": world.gate("deploy$ONELANE_JOB")})
    slack = world.serve(rate_limits=False)
    slack.command("deploy")
    world.wait_at("deploy1")

    slack.direct("ask what is here?")
    # A person is slower than the bot's note of its own post, and a test is not.
    thread = wait_for(lambda: world.store.messages.card(2).ts)
    replies = ["ask for the email first", "revise 20 of the headings", "ask for the email first"]
    for reply in replies:
        slack.direct(reply, thread=thread)
    slack.message_with("#5 revise 2", "starts when #4 revise 2 has ended")
    slack.command("deploy")
    world.open("deploy1")
    world.wait_at("deploy6")

    assert world.wait_for_job(5).state == "succeeded"
    assert [call["prompt"] for call in world.agent_calls] == ["what is here?", *replies]
    slack.direct("status", thread=thread)
    assert slack.message_with("site is held by #6 deploy site.").thread_ts == thread


def test_in_its_thread_a_change_needs_no_number_and_nothing_else_goes_out_in_its_place(world, site):
    turns = {"free": FREE, "shorter": {"write": {"index.html": "Free tier.\n"}}}
    site.configure_agent(turns, site.target("staging", steps="echo staging $ONELANE_COMMIT >> $TEST_WORLD/staged"))
    slack = world.serve(rate_limits=False)
    slack.mention("ask site mention the free tier")
    thread = slack.message_with("✅ #1").thread_ts
    slack.mention("looks good, but shorter", thread=thread)
    slack.message_with("✅ #2 revise 1")
    site.write("draft.html", "half written\n")

    slack.mention("ship", thread=thread)
    assert slack.message_with("Nothing was started").buttons["Land"] == "land 2"
    slack.mention("diff", thread=thread)
    diff = slack.message_with("Change #1, as #2 showed it", "+Free tier.")
    assert (diff.thread_ts, "draft.html" in diff.content) == (thread, False)
    (site.path / "draft.html").unlink()
    slack.mention("land to staging: Say it is free", thread=thread)

    slack.message_with("✅ #3 land 2 to staging")
    landed = site.remote.head
    assert (world.root / "staged").read_text() == f"staging {landed}\n"
    assert (site.remote.git("log", "-1", "--format=%s"), site.published()) == ("Say it is free", "Free tier.")
    slack.mention("deploy to production", thread=thread)
    offered = slack.message_with("Nothing was started", "was landed").buttons
    assert offered[f"Deploy {landed[:7]} to production"] == "land 2 to production"
    assert (len(world.agent_calls), world.host.deployed) == (2, [])


def test_plain_words_start_no_agent_until_asked_and_a_question_leaves_nothing_to_review(world, site):
    answer = "## Plans\n- See [the docs](https://example.com/a?b&c), <!channel> <@U0BOB>"
    site.configure_agent({"plans": {"answer": answer}, "free": FREE}, setup="echo x > left; echo y >> index.html")
    slack = world.serve(rate_limits=False)

    slack.mention("which plans are there?")
    offer = slack.message_with("is not a command")
    assert world.store.jobs.get(1) is None
    slack.tap(offer, "Ask the agent")
    card = slack.message_with("✅ #1 ask site: answered.", "*Plans*", "• See <https://example.com/a?b&c|the docs>")
    assert (list(card.buttons), card.mentions, world.json("changes")) == (["Log"], set(), [])

    slack.mention("then say that one is free", thread=card.thread_ts)
    assert "left" not in slack.message_with("✅ #2 revise 1: changed 1 file.").content
    slack.command("status")
    slack.tap(slack.message_with("1 open change"), "Changes")
    slack.tap(slack.message_with("#1 which plans are there?"), "Land")
    slack.message_with("✅ #3 land 2")
    assert site.remote.git("ls-tree", "--name-only", "main") == "index.html"


def test_a_huge_answer_and_diff_arrive_whole_and_masked_as_files_and_a_binary_file_is_named(world, site):
    huge = f"{'A line of some length, with <b>markup</b> in it.' * 2}\n" * 52_000 + f"{TOKEN} ends it\n"
    turn = {"write": {"big.txt": huge}, "answer": huge, "shell": r"printf 'PNG\0\1' > logo.png"}
    site.configure_agent({"": turn}, secrets=["DEPLOY_TOKEN"], dotenv={"DEPLOY_TOKEN": TOKEN})
    slack = world.serve(rate_limits=False)

    slack.command("ask write a lot")

    world.wait_for_job(1)
    card = slack.message_with("✅ #1", "big.txt  +52001 -0", "logo.png  binary", "The whole answer and diff follow")
    slack.wait_for(lambda: len(slack.files) == 2)
    files = {file.name: file for file in slack.files}
    assert files["1.md"].content == huge.replace(TOKEN, "[secret]")
    assert "+[secret] ends it\n" in files["1.diff"].content
    assert {file.thread for file in slack.files} == {card.ts}
    assert "Land" in card.buttons
    assert len(repr(world.store.jobs[1])) < 20_000


def test_agents_work_side_by_side_and_a_cancelled_one_keeps_its_work_for_review(world, site):
    site.configure_agent({name: {"write": {name: "half\n"}, "shell": world.gate(name)} for name in ("one", "two")})
    slack = world.serve(rate_limits=False)
    slack.command("ask one")
    slack.command("ask two")
    world.wait_at("one"), world.wait_at("two")

    slack.tap(slack.message_with("⏳ #1 ask site", "▸ claude"), "Cancel")
    slack.tap(slack.message_with("🚫 #1", "changed 1 file", "+half"), "Land")
    slack.message_with("✅ #3 land 1")
    world.open("two")
    slack.tap(slack.message_with("✅ #2", "+half"), "Land")

    slack.message_with("✅ #4 land 2")
    assert site.remote.git("log", "--format=%s", "--name-only", "-2").split() == ["two", "two", "one", "one"]


def test_a_schedule_offers_a_change_which_is_discarded_when_idle_and_later_removed_each_under_the_lock(world, site):
    turns, schedule = {"": FREE}, '[schedules.tidy]\ncron = "* * * * *"\ncommand = "ask site tidy up"'
    site.configure_agent(turns, f'[tasks.hold]\nproject = "site"\nsteps = "{world.gate("hold")}"\n{schedule}')
    store, config = world.store, load(world.home)
    scheduler.run_due(config, store, time.time() - 61, reports=True)
    scheduler.run_due(config, store, time.time(), reports=True)
    store.schedules.put(replace(store.schedules.get("tidy"), paused=True))
    slack = world.serve(rate_limits=False)
    card = slack.message_with("✅ #1 ask site", "+There is a free tier.")
    assert "Land" in card.buttons

    def after(days):
        store.changes.put(replace(store.changes[1], touched_at=time.time() - days * 86400))
        scheduler.expire_changes(config, store, time.time(), reports=True)

    def a_day_later(number):
        world.wait_for_job(number)
        world.edit_job(number, created_at=time.time() - 86401)

    a_day_later(1)
    after(13)
    slack.command("run hold")
    world.wait_at("hold")
    after(14)
    slack.message_with("site is held by #2 run hold", "#3 discard 1")
    world.open("hold")
    slack.message_with("✅ #3", "idle for 14 days", "kept for 30 days")
    slack.wait_for(lambda: list(card.buttons) == ["Log"])
    assert site.git("show", "refs/onelane/changes/1:index.html") == "There is a free tier."

    a_day_later(3)
    after(29)
    assert store.jobs.get(4) is None
    after(30)
    removal = world.wait_for_job(4)
    assert (removal.state, removal.lane, store.messages.card(4)) == ("succeeded", "site", None)
    assert (site.git("for-each-ref", "refs/onelane"), site.published()) == ("", "first")
