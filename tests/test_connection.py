import asyncio

from slack_sdk.socket_mode.aiohttp import SocketModeClient

from onelane.bot.slack.api import Access, open_session, web_client
from onelane.bot.slack.connection import Connection, bolt_app


def test_a_connection_that_is_cancelled_just_as_it_opens_ends(world, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    env = world.open_slack().env
    access = Access(env["SLACK_BOT_TOKEN"], env["SLACK_APP_TOKEN"], env["SLACK_API_URL"])
    connect = SocketModeClient.connect

    async def cancelled():
        async def connect_and_cancel(client):
            await connect(client)
            asyncio.get_running_loop().call_soon(running.cancel)

        monkeypatch.setattr(SocketModeClient, "connect", connect_and_cancel)
        async with open_session() as session:
            app = bolt_app(web_client(access, session, with_token=False))
            running = asyncio.create_task(Connection(app, access.app_token, print).run())
            await asyncio.wait([running], timeout=20)
            return running.cancelled()

    assert asyncio.run(cancelled())
