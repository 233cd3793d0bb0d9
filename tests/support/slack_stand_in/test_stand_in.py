"""The stand-in against Slack's own clients: each limit can fail, and each fault can be felt."""

import asyncio
import json
import os
import threading
from contextlib import contextmanager
from http.client import RemoteDisconnected
from types import SimpleNamespace
from urllib.error import URLError

import pytest
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.async_app import AsyncApp
from slack_bolt.authorization import AuthorizeResult
from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient

from tests.support.slack_stand_in import Slack

SITE = "C0SITE"


def mrkdwn(text):
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def plain(text):
    return {"type": "plain_text", "text": text}


def section(text):
    return {"type": "section", "text": mrkdwn(text)}


def button(label="Retry", value="retry 1", action_id="command"):
    return {"type": "button", "text": plain(label), "value": value, "action_id": action_id}


def actions(*elements):
    return {"type": "actions", "elements": list(elements)}


def rich(*elements):
    return {"type": "rich_text", "elements": [{"type": "rich_text_preformatted", "elements": list(elements)}]}


def refusal(call, **args):
    with pytest.raises(SlackApiError) as caught:
        call(**args)
    return caught.value.response


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def slack():
    with Slack() as slack:
        yield slack


def client_of(slack, kind=WebClient):
    return kind(slack.env["SLACK_BOT_TOKEN"], base_url=slack.env["SLACK_API_URL"], retry_handlers=[])


@pytest.fixture
def client(slack):
    return client_of(slack)


@contextmanager
def bolt(slack, ping_interval=30):
    """A real Bolt app in a thread. It acknowledges everything, and notes what it heard.

    Bolt connects again when it has heard no pong for four intervals, so a short one is only for tests of that.
    """
    bot, stop = SimpleNamespace(heard=[], hellos=[]), threading.Event()

    async def hear(ack, body):
        bot.heard.append(body)
        if body.get("text") == "dawdle":
            slack.deliveries[-1].sent_at -= 4  # Four seconds pass, without the wait.
        await ack("pong" if body.get("text") == "ping" else "")

    async def note_hello(frame):
        if count := json.loads(frame.data).get("num_connections"):
            bot.hellos.append(count)

    async def serve():
        client = client_of(slack, AsyncWebClient)
        identity = AuthorizeResult.from_auth_test_response(auth_test_response=await client.auth_test())

        async def authorize():  # Bolt's own would call `auth.test` for each payload of a first burst
            return identity

        app = AsyncApp(client=client, authorize=authorize)
        app.command("/onelane")(hear)
        app.action("command")(hear)
        for event in ("app_mention", "message", "app_home_opened"):
            app.event(event)(hear)
        handler = AsyncSocketModeHandler(app, slack.env["SLACK_APP_TOKEN"], ping_interval=ping_interval)
        handler.client.on_message_listeners.append(note_hello)
        await handler.connect_async()
        await asyncio.to_thread(stop.wait)
        await handler.close_async()

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        slack.wait_for(lambda: bot.hellos)
        yield bot
    finally:
        stop.set()
        thread.join()


@pytest.fixture
def bot(slack):
    with bolt(slack) as bot:
        yield bot


def test_an_ephemeral_message_shows_only_in_a_thread_that_has_replies(slack, client):
    ts = client.chat_postMessage(channel=SITE, text="card")["ts"]
    client.chat_postEphemeral(channel=SITE, user="U0ANN", text="unseen", thread_ts=ts)
    client.chat_postMessage(channel=SITE, text="reply", thread_ts=ts)
    client.chat_postEphemeral(channel=SITE, user="U0ANN", text="seen", thread_ts=ts)

    assert [message.text for message in slack.messages()] == ["card", "reply", "seen"]
    assert "has no replies" in slack.violations.pop()


def test_a_message_reads_as_its_newest_version(slack, client):
    metadata = {"event_type": "job", "event_payload": {"id": 1}}
    blocks = [section("<@U0BOB> a &lt;!here&gt; &amp;amp;"), actions(button())]
    ts = client.chat_postMessage(channel=SITE, text="failed", blocks=blocks, metadata=metadata)["ts"]
    client.chat_postMessage(channel=SITE, text="reply", thread_ts=ts, reply_broadcast=True)
    client.chat_update(channel=SITE, ts=ts, text="done")
    client.chat_postEphemeral(channel=SITE, user="U0ANN", text="psst")

    card, reply, whisper = slack.messages(SITE)
    first = card.versions[0]
    assert first.content == "failed\n<@U0BOB> a <!here> &amp;\nRetry"
    assert (first.buttons, first.mentions) == ({"Retry": "retry 1"}, {"U0BOB"})
    assert (card.content, card.blocks, card.metadata) == ("done", [], metadata)
    assert (reply.thread_ts, reply.broadcast, whisper.visible_to) == (ts, True, "U0ANN")
    assert first.sequence < reply.sequence < card.sequence
    assert slack.violations == []
    with pytest.raises(AssertionError, match=r"(?s)a message with \['absent'\].*only for U0ANN\] psst"):
        slack.message_with("absent", timeout=0)


@pytest.mark.parametrize(
    ("limit", "blocks"),
    [
        (50, lambda n: [section("x")] * n),
        (3000, lambda n: [section("x" * n)]),
        (150, lambda n: [{"type": "header", "text": plain("x" * n)}]),
        (75, lambda n: [actions(button(label="x" * n))]),
        (2000, lambda n: [actions(button(value="x" * n))]),
        (25, lambda n: [actions(*(button(action_id=str(i)) for i in range(n)))]),
        (10, lambda n: [{"type": "context", "elements": [mrkdwn("x")] * n}]),
        (10, lambda n: [{"type": "section", "fields": [mrkdwn("x")] * n}]),
        (2000, lambda n: [{"type": "section", "fields": [mrkdwn("x" * n)]}]),
        (1, lambda n: [actions(*[button()] * n)]),
        (1, lambda n: [section("x") | {"block_id": "same"}] * n),
        (0, lambda n: [section("" if n else "x")]),
        (0, lambda n: [rich({"type": "text", "text": "" if n else "x"})]),
    ],
)
def test_blocks_pass_at_a_limit_and_fail_past_it(slack, client, limit, blocks):
    client.chat_postMessage(channel=SITE, text="x", blocks=blocks(limit))
    assert (
        refusal(client.chat_postMessage, channel=SITE, text="x", blocks=blocks(limit + 1))["error"] == "invalid_blocks"
    )
    assert len(slack.messages()) == len(slack.violations) == 1


def test_home_takes_a_hundred_blocks(slack, client):
    client.views_publish(user_id="U0ANN", view={"type": "home", "blocks": [section("x")] * 100})
    view = {"type": "home", "blocks": [section("x")] * 101}
    assert refusal(client.views_publish, user_id="U0ANN", view=view)["error"] == "invalid_arguments"
    assert (len(slack.home("U0ANN").blocks), len(slack.violations)) == (100, 1)


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ({"text": "x" * 4001}, "msg_too_long"),
        ({"text": "x", "blocks": [rich({"type": "text", "text": "x"})]}, "block_mismatch"),
        ({"text": "x", "channel": "U0ANN"}, "channel_not_found"),
        ({"text": "x", "metadata": {"event_type": "job"}}, "invalid_metadata_format"),
    ],
)
def test_a_bad_update_is_refused(slack, client, args, error):
    posted = client.chat_postMessage(channel="U0ANN", text="x")
    assert refusal(client.chat_update, **{"channel": posted["channel"], "ts": posted["ts"]} | args)["error"] == error
    assert len(slack.messages("D0ANN")[0].versions) == len(slack.violations) == 1


@pytest.mark.parametrize(
    "args",
    [
        {"text": "<!channel>"},
        {"text": "<!subteam^S0ONCALL|oncall>"},
        {"blocks": [section("<!here|here>")]},
        {"blocks": [{"type": "context", "elements": [mrkdwn("<!everyone>")]}]},
        {"blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "not verbatim"}}]},
        {"blocks": [rich({"type": "broadcast", "range": "here"})]},
    ],
)
def test_a_ping_is_posted_but_is_a_violation(slack, client, args):
    client.chat_postMessage(channel=SITE, **{"text": "x"} | args)
    assert len(slack.messages()) == len(slack.violations) == 1


def test_places_that_cannot_be_written_to_are_no_violation(slack, client):
    ts = client.chat_postMessage(channel=SITE, text="x")["ts"]
    slack.delete(slack.message_with("x"))
    assert refusal(client.chat_update, channel=SITE, ts=ts, text="y")["error"] == "message_not_found"
    slack.archive(SITE)
    for channel, error in {SITE: "is_archived", "C0OTHER": "not_in_channel", "C0NONE": "channel_not_found"}.items():
        assert refusal(client.chat_postMessage, channel=channel, text="x")["error"] == error
    assert slack.messages() == slack.violations == []


def test_tokens_and_scopes_are_checked(slack, client):
    slack.groups["S0ONCALL"] = ["U0BOB"]
    assert client.usergroups_users_list(usergroup="S0ONCALL")["users"] == ["U0BOB"]
    slack.scopes = {"commands"}
    assert client.auth_test().headers["x-oauth-scopes"] == "commands"
    assert refusal(client.users_info, user="U0ANN")["needed"] == "users:read"
    assert refusal(client.auth_test, token="wrong")["error"] == "invalid_auth"
    assert refusal(client.apps_connections_open, app_token=client.token)["error"] == "not_allowed_token_type"
    slack.revoke_tokens()
    assert refusal(client.auth_test)["error"] == "token_revoked"


def test_an_upload_needs_a_conversation(slack, client):
    client.files_upload_v2(filename="1.log", content="é\n", channel=SITE, thread_ts="1.2")
    assert (
        refusal(client.files_upload_v2, filename="2.log", content="x", channel="U0ANN")["error"] == "channel_not_found"
    )
    assert [(f.name, f.content, f.channel, f.thread) for f in slack.files] == [("1.log", "é\n", SITE, "1.2")]


@pytest.mark.parametrize(
    ("method", "allowed"),
    [
        ("chat.postMessage", 5),
        ("chat.update", 50),
        ("usergroups.users.list", 20),
        ("views.publish", 100),
        ("users.info", 100),
    ],
)
def test_too_many_calls_earn_a_429_until_retry_after(slack, client, method, allowed):
    ts = client.chat_postMessage(channel="C0DEPLOYS", text="x")["ts"]
    args = {"channel": "C0DEPLOYS" if method == "chat.update" else SITE, "ts": ts, "text": "x", "usergroup": "S0ONCALL"}
    args |= {"user": "U0ANN", "user_id": "U0ANN", "view": {"type": "home", "blocks": []}}
    slack._workspace.now = lambda: slack._workspace.skipped  # A slow machine must not refill the bucket.
    for _ in range(allowed):
        client.api_call(method, json=args)
    answer = refusal(client.api_call, api_method=method, json=args)
    assert (answer.status_code, slack.throttled) == (429, 1)
    slack.skip(int(answer.headers["Retry-After"]))
    assert client.api_call(method, json=args)["ok"]


def test_rate_limits_can_be_turned_off():
    with Slack(rate_limits=False) as unlimited:
        assert all(client_of(unlimited).chat_postMessage(channel=SITE, text="x")["ok"] for _ in range(20))


def test_injected_faults_come_in_order_and_run_out(slack, client):
    slack.fail("chat.postMessage", 429, retry_after=7)
    slack.fail("chat.postMessage", "fatal_error", times=2)
    slack.fail(None, 500)
    slack.lose_answer("chat.postMessage")
    answers = [refusal(client.chat_postMessage, channel=SITE, text="x") for _ in range(4)]
    assert [answer.status_code for answer in answers] == [429, 200, 200, 500]
    assert (answers[0].headers["Retry-After"], answers[1]["error"], slack.throttled) == ("7", "fatal_error", 0)
    with pytest.raises((RemoteDisconnected, ConnectionResetError)):
        client.chat_postMessage(channel=SITE, text="lost")
    client.chat_postMessage(channel=SITE, text="fine")
    assert [message.text for message in slack.messages()] == ["lost", "fine"]


def test_slack_can_be_away_from_the_start():
    with Slack(away=True) as late:
        with pytest.raises(URLError):
            client_of(late).auth_test()
        late.back()
        assert client_of(late).auth_test()["user_id"] == "U0BOT"


def test_a_command_is_answered_by_its_acknowledgement_and_five_responses(slack, bot):
    delivery = slack.command("ping", user="U0BOB", channel="C0OTHER")
    assert (delivery.acknowledged, delivery.ack_payload) == (True, {"text": "pong"})
    hook = WebhookClient(bot.heard[0]["response_url"])
    assert [hook.send(text="x", response_type="in_channel").status_code for _ in range(6)] == [200] * 5 + [404]
    assert [message.visible_to for message in slack.messages("C0OTHER")] == ["U0BOB"] + [None] * 5
    slack.skip(30 * 60)
    assert hook.send(text="x").body == "expired_url"
    assert len(slack.violations) == 2


def test_a_late_acknowledgement_is_a_violation(slack, bot):
    assert slack.command("dawdle").latency > 3
    assert len(slack.violations) == 1


def test_a_response_to_a_tap_replaces_the_message_unless_told_not_to(slack, client, bot):
    client.chat_postMessage(channel=SITE, text="card", blocks=[actions(button())], thread_ts="1.2")
    card = slack.message_with("card")
    slack.tap(card, "Retry", user="U0BOB")
    hook = WebhookClient(bot.heard[0]["response_url"])
    hook.send(text="aside", blocks=[actions(button())], replace_original=False)
    hook.send(text="replaced")
    assert [(m.text, m.visible_to) for m in slack.messages()] == [("replaced", None), ("aside", "U0BOB")]

    slack.tap(card.versions[0], "Retry")
    slack.tap(slack.message_with("aside"), "Retry")
    first, stale, ephemeral = bot.heard
    assert (stale["message"]["thread_ts"], stale["actions"][0]["value"]) == ("1.2", "retry 1")
    assert stale["trigger_id"] != first["trigger_id"]
    assert ephemeral["container"]["is_ephemeral"] and "message" not in ephemeral
    WebhookClient(ephemeral["response_url"]).send(delete_original=True)
    assert slack.messages() == [card]


def test_a_tap_on_home_has_no_channel_and_no_response_url(slack, client, bot):
    client.views_publish(user_id="U0BOB", view={"type": "home", "blocks": [actions(button())]})
    assert slack.tap(slack.home("U0BOB"), "Retry").acknowledged
    assert bot.heard[0]["user"]["id"] == "U0BOB"
    assert not {"channel", "response_url"} & set(bot.heard[0])


def test_every_kind_of_event_reaches_bolt(slack, bot):
    mention, direct = slack.mention("status", age=600, retry=True), slack.direct("help", thread="1.2")
    others = [slack.edit(mention, "help"), slack.preview_link(direct), slack.direct("beep", bot=True)]
    others += [slack.redeliver(mention), slack.open_home("U0EVE")]
    slack.wait_for(lambda: len(bot.heard) == 7)
    assert all(delivery.acknowledged for delivery in [mention, direct, *others])
    late, threaded, edited, preview, robot, again, home = (body["event"] for body in bot.heard)
    assert (late["text"], late) == ("<@U0BOT> status", again)
    assert float(threaded["ts"]) - float(late["ts"]) >= 600
    assert (threaded["channel"], threaded["thread_ts"]) == ("D0ANN", "1.2")
    assert (edited["ts"], edited["edited"]["user"]) == (mention.ts, "U0ANN")
    assert (preview["subtype"], robot["bot_id"], home["tab"]) == ("message_changed", "B0OTHERBOT", "home")


def test_two_connections_share_a_burst(slack, bot):
    with bolt(slack) as second:
        deliveries = [slack.command(str(n), wait=False) for n in range(100)]
        assert all(delivery.wait(30) for delivery in deliveries)
    assert (second.hellos, len(bot.heard), len(second.heard)) == ([2], 50, 50)


@pytest.mark.parametrize("fault", ["refresh", "drop_socket", "go_silent", "away"])
def test_bolt_connects_again_after(slack, fault):
    with bolt(slack, ping_interval=0.5) as bot:
        getattr(slack, fault)()
        slack.back()
        assert slack.command("ping").acknowledged
    assert len(bot.hellos) > 1
