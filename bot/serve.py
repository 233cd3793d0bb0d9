"""`onelane serve`: wire Slack, the port, the schedules and the runner together, in one process for each home."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from onelane.bot import scheduler
from onelane.bot.config import ConfigSource, LiveConfig, StaleConfig, has_work_without_slack
from onelane.bot.hosts.keeper import Keeper
from onelane.bot.hosts.leader import Leader, Term
from onelane.bot.hosts.presence import Presence
from onelane.bot.reply import Reply, Text
from onelane.bot.slack import api
from onelane.bot.slack.api import SlackTokens
from onelane.bot.slack.connection import Connection, bolt_app
from onelane.bot.slack.fetcher import Fetcher
from onelane.bot.slack.home_tab import HomeTab
from onelane.bot.slack.listeners import Inbox, Listeners
from onelane.bot.slack.publisher import Publisher
from onelane.bot.slack.sender import MessageSender
from onelane.bot.slack.users import UserDirectory
from onelane.bot.topics import announce
from onelane.bot.views.help import out_of_order
from onelane.jobs import paths
from onelane.jobs.config.env import read_env
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError, StoreError
from onelane.jobs.hosts.asker import joiner
from onelane.jobs.run import host
from onelane.jobs.run.runner import Runner
from onelane.jobs.store import Store, require_joined

logger = logging.getLogger(__name__)

_LOOK_FOR_EDITS = 1
_STORE_TIMEOUT = 1.0  # a command that meets a locked store must still be answered within Slack's three seconds


def main(home: Path, misconfigured_exit: int) -> NoReturn:
    """Run the bot, and end the process."""
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("onelane").setLevel(logging.INFO)
    for chatty in ("slack_sdk", "slack_bolt", "apscheduler"):  # onelane says in its own words what they report
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    try:
        code = asyncio.new_event_loop().run_until_complete(_serve(home))
    except ConfigError as error:
        code = _exit_code(error)
    if not code:
        logger.info("Stopped. Running jobs go on, and waiting jobs keep their order for the next start.")
    # Everything is in the store, so no thread is waited for: one may be watching a job, or reading a slow repository.
    os._exit(misconfigured_exit if code == 2 else code)


async def _serve(home: Path) -> int:
    """Wire the long-running parts together, run them until a signal comes or one fails, and return the exit code."""

    def report_fault(kept: Config, error: ConfigError) -> None:
        if isinstance(kept, StaleConfig):
            reply = out_of_order(kept.fault)
        else:
            reply = Reply("⚠️ The edited .env has a fault.", (Text(str(error)),))
        if store.host:
            reply = replace(reply, headline=f"{reply.headline} That is on the host {store.host}.")
        logger.error("%s %s", reply.headline, error)
        with suppress(StoreError):
            announce(store, f"configuration:{time.time()}", reply, kept.slack.channel if reports else None)

    def warn(text: str) -> None:
        logger.error("%s", text)
        with suppress(StoreError):
            announce(
                store, f"warning:{time.time()}", Reply(f"⚠️ {text}"), live.config.slack.channel if reports else None
            )

    live = LiveConfig(home, report_fault)
    tokens = _take_tokens(home, live.config)
    require_joined(home)
    store = Store(home, timeout=_STORE_TIMEOUT)
    reports = bool(tokens or store.host)  # another host may send them
    host.become_bot(home, reports=reports)
    presence = Presence(live, store, warn, slack=bool(tokens)) if store.host else None
    keeper = Keeper(store, lambda: live.config, lambda: presence.hosts) if presence else None
    for_hosts = (presence.replan, joiner(home, store)) if presence else (None, None)
    runner = Runner(home, store, lambda: live.config.workers, *for_hosts)
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    logger.info("Serving %s, with %s workers.", ", ".join(live.config.projects) or "no project", live.config.workers)
    clock = scheduler.start(live, store, runner.wake, reports=reports)
    running = asyncio.create_task(asyncio.to_thread(runner.run))
    others: list[asyncio.Task[object]] = [asyncio.create_task(stopping.wait())]
    others.append(asyncio.create_task(_serve_http(live, store, runner.wake, warn, reports=reports)))
    if tokens:
        talk = partial(_serve_slack, tokens, live, store, runner.wake, warn)
        others.append(asyncio.create_task(Leader(live, store, presence, warn).run(talk) if presence else talk()))
    beating = [asyncio.create_task(asyncio.to_thread(part.run)) for part in (presence, keeper) if part]
    ended, _ = await asyncio.wait([running, *beating, *others], return_when=asyncio.FIRST_COMPLETED)

    clock.shutdown(wait=False)
    runner.stop()
    if presence and keeper:
        presence.stop()
        keeper.stop()
    for task in others:
        task.cancel()
    await asyncio.wait([running, *beating, *others], timeout=1.5 if presence else 1)  # a leader also gives up its lease
    return max(_exit_code(task.exception()) for task in ended)


async def _serve_slack(
    tokens: SlackTokens,
    live: ConfigSource,
    store: Store,
    wake_runner: Callable[[], None],
    warn: Callable[[str], None],
    term: Term | None = None,
) -> None:
    """Take commands and send messages until cancelled. A token that is wrong from the start is a ConfigError.

    One of several hosts does so for them all, during a `term` as their leader.
    """
    live, leads, drops = (term.config, term.lasts, term.lapses) if term else (live, lambda: True, [])

    def wake() -> None:
        wake_runner()
        publisher.wake()
        fetcher.wake()

    api.use_network_settings(read_env(live.home))
    async with api.open_client(tokens) as client, asyncio.TaskGroup() as tasks:
        sender = MessageSender(client, live)
        await sender.identify_bot()
        publisher = Publisher(store, sender, live, leads)
        users, inbox = UserDirectory(client), Inbox(store, wake)
        home_tab = HomeTab(client, store, users, live)
        fetcher = Fetcher(client, store, users, live, sender.bot_user)
        app = bolt_app(client, leads)
        Listeners(live, inbox, users, home_tab, sender).register(app)
        connection = Connection(app, tokens.app_token, warn, lambda: host.shown_as_connected(live.home), drops)
        # A fault in one part is no reason to stop taking commands, or running schedules.
        for part in (publisher.run, inbox.run, fetcher.run, home_tab.run, lambda: sender.watch_token(connection.lost)):
            tasks.create_task(api.keep_trying(part, Exception, "A part of the bot failed, and starts again."))
        tasks.create_task(connection.run())


async def _serve_http(
    live: LiveConfig, store: Store, wake_runner: Callable[[], None], warn: Callable[[str], None], *, reports: bool
) -> None:
    """Keep open the port that is configured, if any. One that cannot be opened is no reason to stop the rest."""
    refused = None
    while True:
        if address := live.config.http.listen:
            from onelane.bot.http.server import Server  # late, as most bots have no port

            try:
                async with Server(live, store, wake_runner, reports=reports).listening(address):
                    logger.info("Listening on %s, port %s.", *address)
                    refused = None
                    while live.config.http.listen == address:  # noqa: ASYNC110
                        await asyncio.sleep(_LOOK_FOR_EDITS)
            except (OSError, UnicodeError) as error:
                if address != refused:
                    remedy = "onelane keeps trying. Free it, or change `http.listen`."
                    await asyncio.to_thread(
                        warn, f"Port {address[1]} of {address[0]} cannot be opened: {error}. {remedy}"
                    )
                refused = address
        await asyncio.sleep(_LOOK_FOR_EDITS)


def _take_tokens(home: Path, config: Config) -> SlackTokens | None:
    """Read Slack's tokens, and remove them from the environment. None if the bot is to run without Slack."""
    tokens = api.read_tokens(home)
    # Supervisors, and git's hooks and filters, inherit this environment.
    for name in [name for name in os.environ if name.startswith("SLACK_")]:
        del os.environ[name]
    if not tokens and not has_work_without_slack(config):
        raise ConfigError(
            f"SLACK_BOT_TOKEN and SLACK_APP_TOKEN are not set, and there is no schedule to run without them. "
            f"Add them to {paths.env(home)}, or run `onelane init`."
        )
    if not tokens and paths.joined(home).exists():
        logger.info("SLACK_BOT_TOKEN and SLACK_APP_TOKEN are not set, so Slack is left to the other hosts.")
    elif not tokens:
        logger.warning(
            "SLACK_BOT_TOKEN and SLACK_APP_TOKEN are not set, so only schedules, timed jobs, deploys on push "
            "and webhooks run, and nothing is reported."
        )
    elif not config.slack.users:
        logger.warning("slack.users lists nobody, so no command from Slack is obeyed. Send `whoami` to see an ID.")
    return tokens


def _exit_code(error: BaseException | None) -> int:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConfigError):
        print(f"onelane: {error}", file=sys.stderr, flush=True)
        return 2
    if error:
        logger.error("onelane stops because of a fault of its own.", exc_info=error)
    return 1 if error else 0
