"""What `onelane lock` does about projects and jobs. It loads much of onelane, so it is imported only when needed."""

import tomllib
from contextlib import closing, suppress
from pathlib import Path

from onelane.bot.terminal.identity import project_for_path
from onelane.bot.topics import LockWait, enqueue
from onelane.jobs.config.load import read_config
from onelane.jobs.errors import EXPECTED, ConfigError
from onelane.jobs.model import Address, Blocker
from onelane.jobs.run.host import reporting
from onelane.jobs.run.recovery import recover
from onelane.jobs.store import Store
from onelane.locking.ticket import Place, Ticket


class Projects:
    """A home's projects and jobs. A named lock works without them, so what cannot be read is passed over."""

    def __init__(self, home: Path) -> None:
        self._home = home

    def of_this_folder(self) -> str:
        try:
            project = project_for_path(Path(), read_config(self._home))
        except ConfigError as error:
            raise ValueError(f"No KEY was given, and this folder's project cannot be looked up. {error}") from error
        if not project:
            raise ValueError("This folder belongs to no project. Name a lock: onelane lock KEY -- COMMAND")
        return project

    def spelling_of(self, word: str, config_text: str) -> str:
        """Return the name of the project or task that differs from `word` only in case, or else `word`."""
        with suppress(tomllib.TOMLDecodeError, TypeError):
            tables = tomllib.loads(config_text)
            names = [*tables.get("projects", ()), *tables.get("tasks", ())]
            return next((name for name in names if str(name).lower() == word.lower()), word)
        return word

    def announce_wait(self, ticket: Ticket, label: str, holder: Place) -> None:
        """Have a running bot post the lock-held warning in the project's channel."""
        with suppress(*EXPECTED):
            config = read_config(self._home)
            if reporting(self._home) and ticket.key in config.projects and (channel := config.channel_for(ticket.key)):
                topic = LockWait(ticket.id, label, Blocker(ticket.key, holder.label, holder.since, holder.job))
                enqueue(Store(self._home, timeout=1), f"ticket:{ticket.id}", topic, Address(channel=channel))

    def recover_job(self, number: int) -> None:
        """Stop what is left of a job whose owner has died, or continue an owner that is stopped."""
        with suppress(*EXPECTED), closing(Store(self._home, timeout=1)) as store:
            if job := store.jobs.get(number):
                recover(self._home, store, [job])
