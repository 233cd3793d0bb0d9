"""`onelane serve`: Slack, the schedules and the runner, in one process for each home."""

import asyncio
import logging
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from apscheduler.schedulers.asyncio import AsyncIOScheduler

from onelane.bot import housekeeping, scheduler
from onelane.bot.config import LiveConfig, StaleConfig
from onelane.bot.reply import Reply, Text
from onelane.bot.slack import app
from onelane.bot.slack.api import SlackTokens, read_tokens
from onelane.bot.topics import announce
from onelane.bot.views.help import out_of_order
from onelane.jobs import paths
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError, LogOnce, StoreError
from onelane.jobs.run import host
from onelane.jobs.run.runner import Runner
from onelane.jobs.store import Store

logger = logging.getLogger(__name__)

_STORE_PATIENCE = 1.0  # a command that meets a locked store must still be answered within Slack's three seconds
_LOOK_FOR_EDITS_EVERY = 1
_ROUNDS_EVERY = 10  # APScheduler sleeps on when the machine wakes or the clock is set
_CLEAR_OUT_EVERY = 86400


def main(home: Path, misconfigured_exit: int) -> NoReturn:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    logging.getLogger("onelane").setLevel(logging.INFO)
    for chatty in ("slack_sdk", "slack_bolt", "apscheduler"):  # onelane says in its own words what they report
        logging.getLogger(chatty).setLevel(logging.CRITICAL)
    bot = Bot(home)
    code = asyncio.new_event_loop().run_until_complete(bot.run())
    if not code:
        logger.info("Stopped. Running jobs go on, and waiting jobs keep their order for the next start.")
    # Everything is in the store, so a thread that is still reading a slow repository need not be waited for.
    os._exit(misconfigured_exit if code == 2 else code)


class Bot:
    def __init__(self, home: Path) -> None:
        self._current = LiveConfig(home, self._complain)
        self._access = _access(home, self._current.config)
        self._store = Store(home, patience=_STORE_PATIENCE)
        self._tickets = host.become_bot(home, reports=bool(self._access))
        self._runner = Runner(self._store, self._current.config.workers)
        self._due = asyncio.Event()
        self._log_once = LogOnce()

    async def run(self) -> int:
        loop, stopping = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stopping.set)
        config = self._current.config
        logger.info("Serving %s, with %s workers.", ", ".join(config.projects) or "no project", config.workers)
        parts = [stopping.wait(), asyncio.to_thread(self._runner.run), self._keep_time()]
        if self._access:
            parts.append(app.run(self._access, self._current, self._store, self._runner.wake))
        tasks = [asyncio.ensure_future(part) for part in parts]
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self._runner.stop()
        for task in tasks[2:]:
            task.cancel()
        await asyncio.wait(tasks[1:], timeout=1)
        return max(_exit_code(task.exception()) for task in ended)

    async def _keep_time(self) -> None:
        async def ring() -> None:
            self._due.set()

        clock = AsyncIOScheduler(timezone="UTC")
        clock.start()
        wound, rounds_at, cleared_at = None, 0.0, 0.0
        while True:
            if self._current.edited():
                await asyncio.to_thread(self._current.refresh)
            config, now = self._current.config, time.time()
            if config is not wound:
                scheduler.wind(clock, config, ring)
                self._runner.workers = config.workers
            if config is not wound or self._due.is_set() or abs(now - rounds_at) >= _ROUNDS_EVERY:
                self._due.clear()
                wound, rounds_at = config, now
                clock.wakeup()
                await self._attempt(lambda: self._make_rounds(self._current.config))
            if abs(now - cleared_at) >= _CLEAR_OUT_EVERY:
                cleared_at = now
                await self._attempt(lambda: housekeeping.clear_out(self._store, time.time()))
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_FOR_EDITS_EVERY):
                    await self._due.wait()

    def _make_rounds(self, config: Config) -> None:
        scheduler.run_due(config, self._store, time.time(), reports=bool(self._access))
        housekeeping.tend_changes(config, self._store, time.time(), reports=bool(self._access))
        self._runner.wake()
        housekeeping.tend_freezes(config, self._store, time.time(), reports=bool(self._access))

    async def _attempt(self, work: Callable[[], None]) -> None:
        """What fails now is still due at the next round."""
        try:
            await asyncio.to_thread(work)
            self._log_once.reset()
        except Exception as error:
            self._log_once.exception("Schedules and reminders must wait.", error)

    def _complain(self, kept: Config, error: ConfigError) -> None:
        if isinstance(kept, StaleConfig):
            reply = out_of_order(kept.fault)
        else:
            reply = Reply("⚠️ The edited .env has a fault.", (Text(str(error)),))
        logger.error("%s %s", reply.headline, error)
        with suppress(StoreError):
            announce(self._store, f"configuration:{time.time()}", reply, kept.channel if self._access else None)


def _access(home: Path, config: Config) -> SlackTokens | None:
    access = read_tokens(home)
    # Supervisors, and git's hooks and filters, inherit this environment.
    for name in [name for name in os.environ if name.startswith("SLACK_")]:
        del os.environ[name]
    if not access and not config.schedules:
        raise ConfigError(
            f"SLACK_BOT_TOKEN and SLACK_APP_TOKEN are not set, and there is no schedule to run without them. "
            f"Add them to {paths.env(home)}, or run `onelane init`."
        )
    if not access:
        logger.warning(
            "SLACK_BOT_TOKEN and SLACK_APP_TOKEN are not set, so only schedules run, and nothing is reported."
        )
    elif not config.users:
        logger.warning("slack.users lists nobody, so no command from Slack is obeyed. Send `whoami` to see an ID.")
    return access


def _exit_code(error: BaseException | None) -> int:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConfigError):
        print(f"onelane: {error}", file=sys.stderr, flush=True)
        return 2
    if error:
        logger.error("onelane stops because of a fault of its own.", exc_info=error)
    return 1 if error else 0
