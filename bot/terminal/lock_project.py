"""What `onelane lock` does about projects and jobs. It must start fast, so the rest of onelane is loaded late.

The lock works without any of this, so a configuration or a store that cannot be read is passed over.
"""

from contextlib import closing, suppress
from pathlib import Path

from onelane.jobs import paths
from onelane.locking.home import home
from onelane.locking.ticket import Place


def project_here() -> str:
    from onelane.bot.terminal.caller import project_for_path
    from onelane.jobs.config.load import read_config
    from onelane.jobs.errors import ConfigError

    try:
        project = project_for_path(Path(), read_config(home()))
    except ConfigError as error:
        raise ValueError(f"No KEY was given, and this folder's project cannot be looked up. {error}") from error
    if not project:
        raise ValueError("This folder belongs to no project. Name a lock: onelane lock KEY -- COMMAND")
    return project


def key_named(word: str) -> str:
    """Commands match names in any case, so `Site` must not be another lock than the project `site`."""
    text = _configuration()
    if text.lower().count(word.lower()) == text.count(word):  # no other spelling is there, so spare the parsing
        return word
    import tomllib

    with suppress(tomllib.TOMLDecodeError, TypeError):
        tables = tomllib.loads(text)
        names = [*tables.get("projects", ()), *tables.get("tasks", ())]
        return next((name for name in names if str(name).lower() == word.lower()), word)
    return word


def freeze_warning(key: str) -> str | None:
    if key not in _configuration() or not paths.store(home()).exists():
        return None
    import time

    from onelane.jobs.errors import StoreError
    from onelane.jobs.store import Store

    with suppress(StoreError):
        if freeze := Store(home(), patience=1).freezes.get(key):
            return freeze.describe(time.time())
    return None


def announce_wait(key: str, ticket_id: str, label: str, holder: Place) -> None:
    """Have a running bot post the lock-held warning."""
    if key not in _configuration():
        return
    from onelane.bot.topics import LockWait, enqueue
    from onelane.jobs.config.load import read_config
    from onelane.jobs.errors import ConfigError, StoreError
    from onelane.jobs.model.job import Blocker
    from onelane.jobs.model.records import Address
    from onelane.jobs.run.host import reporting
    from onelane.jobs.store import Store

    with suppress(ConfigError, StoreError):
        if reporting(home()) and key in (config := read_config(home())).projects and (to := config.channel_for(key)):
            topic = LockWait(ticket_id, label, Blocker(key, holder.label, holder.since, holder.job))
            enqueue(Store(home(), patience=1), f"ticket:{ticket_id}", topic, Address(channel=to))


def recover_job(number: int) -> None:
    """Stop what is left of a job whose owner has died, or continue an owner that is stopped."""
    import time

    from onelane.jobs.errors import StoreError
    from onelane.jobs.run.recovery import recover
    from onelane.jobs.store import Store

    with suppress(StoreError, OSError), closing(Store(home(), patience=1)) as store:
        if job := store.jobs.get(number):
            for thread in recover(store, [job], time.time()):
                thread.join()


def _configuration() -> str:
    try:
        return paths.config(home()).read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""
