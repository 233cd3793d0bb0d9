"""Whatever Slack does, jobs go on and every outcome arrives."""

import subprocess
import time

import pytest

from tests.support.harm import FULL_SIZE, database
from tests.support.processes import wait_for
from tests.support.world import World


@pytest.fixture
def tasks(world):
    world.configure(f"""
        tasks.slow = {{ locks = ["lane"], steps = "{world.gate("slow")}" }}
        tasks.quick = {{ locks = ["lane"], steps = "true" }}
        tasks.apart.steps = "true"
    """)


def answered_privately(slack, user):
    return [message for message in slack.messages() if message.visible_to == user]


def test_429_and_500_delay_a_card_and_neither_lose_nor_repeat_it(world, tasks):
    slack = world.serve()
    for method in ("chat.postMessage", "chat.update"):
        slack.fail(method, 429, retry_after=2)
        slack.fail(method, 500, times=2)

    slack.command("run slow")
    card = slack.message_with("⏳ #1 run slow")
    world.open("slow")

    assert slack.message_with("✅ #1 run slow") is card
    assert slack.messages() == [card]
    refused, retried, *_ = (call for call in slack.calls if call.method == "chat.postMessage")
    assert retried.at - refused.at >= 2
    assert slack.throttled == 0


def test_a_rate_limit_that_comes_without_a_429_only_delays_a_card(world, tasks):
    slack = world.serve()
    slack.fail("chat.postMessage", "rate_limited", times=2)

    slack.command("run slow")

    card = slack.message_with("⏳ #1 run slow", channel="C0DEPLOYS")
    assert "Cancel" in card.buttons
    assert "cannot keep a card up to date" not in card.content


def test_a_post_whose_answer_is_lost_is_made_again_and_a_tap_puts_its_first_copy_right(world, tasks):
    slack = world.serve()
    slack.lose_answer("chat.postMessage")
    slack.lose_answer("chat.update")

    slack.command("run slow")
    stale, card = slack.wait_for(lambda: slack.messages()[1:] and slack.messages())
    world.open("slow")

    assert slack.message_with("✅ #1 run slow") is card
    slack.tap(stale, "Cancel")
    slack.message_with("#1 run slow has already ended: done.")
    assert slack.message_with("This copy was out of date") is stale
    assert not stale.buttons
    assert "✅" in card.text
    assert [job.state for job in world.store.jobs.history(None, 10)] == ["succeeded"]


def test_the_bot_comes_back_from_a_renewed_a_dropped_and_a_silent_connection(world, tasks):
    slack = world.serve()

    for number, fault in enumerate([slack.refresh, slack.drop_socket, slack.go_silent], 1):
        fault()
        wait_for(lambda: slack.connections)
        assert slack.command("run quick").acknowledged
        slack.message_with(f"✅ #{number} run quick")

    assert "Slack counts more" not in world.bot_log


@pytest.mark.timeout(400)
def test_outcomes_and_a_lock_held_warning_outlast_an_outage(world, tasks):
    slack = world.serve()
    slack.command("run slow")
    card = slack.message_with("⏳ #1 run slow")
    wait_for(lambda: world.store.messages.card(1).ts)

    slack.away()
    back_at = time.monotonic() + (180 if FULL_SIZE else 0)
    terminal = world.start("run quick")
    wait_for(lambda: (job := world.store.jobs.get(2)) and job.blocker)
    world.open("slow")
    assert terminal.wait(60) == 0
    wait_for(lambda: "Slack cannot be reached" in world.bot_log)
    wait_for(lambda: time.monotonic() > back_at, 200)
    slack.back()

    assert slack.message_with("✅ #1 run slow") is card
    slack.message_with("✅ #2 run quick", "⚠️ lane was held by #1 run slow")
    assert slack.command("status").acknowledged
    assert world.bot_log.count("Slack cannot be reached") < 5
    assert "#1 run slow (Ann): succeeded." in world.bot_log


def test_a_bot_that_starts_while_slack_is_away_runs_jobs_and_reports_them_later(world, tasks):
    slack = world.serve(wait=False, away=True)
    wait_for(lambda: "Slack cannot be reached" in world.bot_log)

    assert world.job("run quick")["state"] == "succeeded"
    slack.back()

    slack.message_with("✅ #1 run quick", channel="C0DEPLOYS")


def test_a_deleted_card_blocks_nothing_and_its_outcome_is_posted_anew(world, tasks):
    slack = world.serve()
    slack.command("run slow")
    slack.delete(slack.message_with("⏳ #1 run slow"))
    slack.wait_for(lambda: any(call.error == "message_not_found" for call in slack.calls))

    slack.command("run apart")
    slack.message_with("✅ #2 run apart")
    world.open("slow")

    slack.message_with("✅ #1 run slow", channel="C0DEPLOYS")
    assert len(slack.messages()) == 2


def test_outcomes_for_an_archived_channel_go_to_who_asked_or_else_to_the_next_best_place(world):
    world.configure(f"""
        projects.site = {{ path = "{world.project()}", channel = "C0SITE" }}
        tasks.slow = {{ project = "site", steps = "{world.gate("slow")}" }}
    """)
    slack = world.serve()
    slack.command("run slow", user="U0BOB", channel="C0SITE")
    slack.message_with("⏳ #1 run slow")

    slack.archive("C0SITE")
    world.open("slow")
    slack.message_with("✅ #1 run slow", channel="D0BOB")

    world.job("run slow")
    moved = slack.message_with("✅ #2 run slow", channel="C0DEPLOYS")
    assert "cannot write to C0SITE (is_archived)" in moved.versions[0].content

    slack.archive("C0DEPLOYS")
    world.job("run slow")
    slack.message_with("✅ #3 run slow", channel="D0ANN")


def test_trouble_with_one_persons_response_url_holds_up_nobody_else(world, tasks):
    slack = world.serve()
    slack.fail("response_url", 429, retry_after=3600)
    slack.command("whoami")
    slack.wait_for(lambda: any(call.error == "ratelimited" for call in slack.calls))

    slack.command("whoami", user="U0BOB")
    slack.wait_for(lambda: answered_privately(slack, "U0BOB"))

    slack.fail("response_url", 500, times=1000)
    slack.command("history", user="U0BOB")
    slack.message_with("No job has run", channel="D0BOB")
    assert not answered_privately(slack, "U0ANN")


def test_an_unlisted_users_flood_neither_fills_the_store_nor_holds_up_others(world, tasks):
    slack = world.serve()

    for _ in range(200):
        slack.command("run quick", user="U0EVE")
    slack.command("run quick")

    slack.message_with("✅ #1 run quick")
    assert "U0EVE" in slack.wait_for(lambda: answered_privately(slack, "U0EVE"))[0].content
    with database(world) as store:
        assert store.execute("SELECT count(*) FROM messages").fetchone()[0] < 60


def test_revoked_tokens_are_reported_though_nothing_is_being_sent_and_jobs_go_on(world, tasks):
    slack = world.serve()

    slack.revoke_tokens()

    for token in ("SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"):
        wait_for(lambda token=token: f"Slack refuses {token} (token_revoked)" in world.bot_log)
    assert world.job("run quick")["state"] == "succeeded"
    assert world.bot.poll() is None


def test_the_channel_learns_of_a_revoked_app_token(world, tasks):
    slack = world.serve()
    slack.fail("apps.connections.open", "token_revoked")

    slack.drop_socket()

    slack.message_with("can take no commands", "Slack refuses SLACK_APP_TOKEN", channel="C0DEPLOYS")


def test_whoever_asks_learns_of_a_revoked_bot_token_and_the_outcome_waits_for_a_new_one(world, tasks):
    slack = world.serve()
    slack.fail("chat.postMessage", "token_revoked", times=1000)

    slack.command("run quick")
    assert slack.message_with("Slack refuses SLACK_BOT_TOKEN", ".env").visible_to == "U0ANN"

    world.stop_bot()
    slack.mend()
    world.serve()
    slack.message_with("✅ #1 run quick")


def test_both_copies_of_a_bot_on_one_app_report_the_other(world, tasks, tmp_path_factory):
    slack = world.serve()
    with World(tmp_path_factory.mktemp("second")) as second:
        second.configure('[slack]\nchannel = "C0SITE"\nusers = ["U0ANN"]')
        second.start("serve", env=slack.env, stderr=subprocess.DEVNULL)
        slack.message_with("also runs elsewhere", channel="C0SITE")

        # Slack counts connections only in its greeting, so the first copy learns when its own is renewed.
        slack.refresh(only=0)
        slack.message_with("also runs elsewhere", channel="C0DEPLOYS")
