"""The Socket Mode connection: renewed, silent, crowded and cancelled."""

import asyncio
import threading
from contextlib import suppress

import aiohttp
import pytest

from onelane.bot.slack import connection
from onelane.bot.slack.api import SlackTokens, open_client
from tests.support.processes import wait_for


@pytest.fixture
def slack(world, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    return world.open_slack()


async def acknowledge(ack):
    await ack()


async def keep_connected(slack, warn, listener=acknowledge):
    access = SlackTokens(*slack.env.values())
    async with open_client(access) as client:
        app = connection.bolt_app(client)
        app.command("/onelane")(listener)
        await connection.Connection(app, access.app_token, warn).run()


@pytest.fixture
def connect(slack, monkeypatch):
    """Start a connection that is quick to notice silence, and return the list of its warnings."""
    monkeypatch.setattr(connection, "_PING_EVERY", 2)
    loop, warnings = asyncio.new_event_loop(), []
    running = loop.create_task(keep_connected(slack, warnings.append))

    def run():
        with suppress(asyncio.CancelledError):
            loop.run_until_complete(running)

    thread = threading.Thread(target=run)
    yield lambda: thread.start() or warnings
    loop.call_soon_threadsafe(running.cancel)
    thread.join()
    loop.close()


def attempts(slack):
    return [call.at for call in slack.calls if call.method == "apps.connections.open"]


def test_a_renewal_is_no_cause_for_a_warning(slack, connect):
    warnings = connect()
    for _ in range(3):
        assert slack.command("status").acknowledged
        slack.refresh()
    assert slack.command("status").acknowledged
    assert (warnings, len(attempts(slack))) == ([], 4)


def test_a_silent_connection_is_not_taken_for_another_copy_and_is_closed_once_the_network_is_back(slack, connect):
    warnings = connect()
    assert slack.command("status").acknowledged

    slack.go_silent(linger=True)

    (warning,) = wait_for(lambda: warnings)
    assert "was dropped" in warning and "send it again" in warning and "elsewhere" not in warning
    slack.hear_again()
    wait_for(lambda: not slack.lingering)
    assert all(slack.command("status").acknowledged for _ in range(2))


def test_connections_from_before_the_start_are_reported_once_with_both_causes(slack, connect):
    slack.lingering = 3
    warnings = connect()
    wait_for(lambda: warnings)
    slack.refresh()
    wait_for(lambda: slack.connections)
    slack.lingering = 0
    assert slack.command("status").acknowledged
    (warning,) = warnings
    assert "dropped earlier" in warning and "runs elsewhere" in warning


def test_when_slack_has_too_many_connections_it_says_so_and_waits(slack, connect):
    slack.lingering = 10
    warnings = connect()
    assert "ten connections" in wait_for(lambda: warnings)[0]
    slack.lingering = 0
    assert slack.command("status").acknowledged
    first, second = attempts(slack)
    assert second - first >= 5


def test_when_socket_mode_is_turned_off_it_says_so_and_takes_commands_once_it_is_on(slack, connect):
    warnings = connect()
    assert slack.command("status").acknowledged

    slack.disconnect("link_disabled")

    assert slack.command("status").acknowledged
    (warning,) = warnings
    assert "Socket Mode was turned off" in warning


def test_a_command_that_is_being_answered_does_not_keep_a_stopping_bot_from_saying_goodbye(slack):
    async def never_answer():
        busy.set()
        await asyncio.Future()

    async def stop_while_busy():
        running = asyncio.create_task(keep_connected(slack, print, listener=never_answer))
        await asyncio.to_thread(slack.command, "status", wait=False)
        await busy.wait()
        running.cancel()
        await asyncio.wait([running])

    busy = asyncio.Event()
    asyncio.run(stop_while_busy())
    wait_for(lambda: not slack.connections)
    assert slack.goodbyes == 1


def test_a_connection_that_is_cancelled_just_as_it_opens_ends(slack, monkeypatch):
    ws_connect = aiohttp.ClientSession.ws_connect

    async def cancelled():
        async def connect_and_cancel(*arguments, **options):
            socket = await ws_connect(*arguments, **options)
            asyncio.get_running_loop().call_soon(running.cancel)
            return socket

        monkeypatch.setattr(aiohttp.ClientSession, "ws_connect", connect_and_cancel)
        running = asyncio.create_task(keep_connected(slack, print))
        await asyncio.wait([running], timeout=20)
        return running.cancelled()

    assert asyncio.run(cancelled())
    wait_for(lambda: not slack.connections)
