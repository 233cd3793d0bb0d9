import asyncio

from onelane.bot.slack.api import Access, open_session, web_client
from onelane.bot.slack.connection import Connection, bolt_app


def test_a_connection_ends_at_whatever_moment_of_its_opening_it_is_cancelled(world, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    env = world.open_slack(rate_limits=False).env
    access = Access(env["SLACK_BOT_TOKEN"], env["SLACK_APP_TOKEN"], env["SLACK_API_URL"])

    async def ends(session, turns):
        app = bolt_app(web_client(access, session, with_token=False))
        task = asyncio.create_task(Connection(app, access.app_token, print).run())
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task], timeout=20)
        return task.done()

    async def sweep():
        async with open_session() as session:
            for turns in range(300):
                assert await ends(session, turns)

    asyncio.run(sweep())
