"""Turn stored facts into replies for people. Nothing here writes."""

from collections.abc import Callable

from onelane.bot.reply import Reply
from onelane.bot.topics import Card, Document, LockWait, Query, StaticReply, Topic
from onelane.bot.views import card, changes, diff, help, history, schedules, status
from onelane.jobs.config.schema import Config
from onelane.jobs.model import Command
from onelane.jobs.store import Store


def _diff(query: Query, config: Config, store: Store, now: float) -> Reply:
    if number := query.command.job:  # in a change's thread
        return changes.last_diff(store.jobs[number], config, store)
    return diff.diff(query.command.project or "", query.command.target, config, store, now)


# For the commands that only read.
VIEWS: dict[str, Callable[[Query, Config, Store, float], Reply]] = {
    "status": status.status,
    "diff": _diff,
    "changes": changes.open_changes,
    "history": history.history,
    "logs": history.log,
    "schedules": schedules.schedules,
    "help": lambda query, config, store, now: help.answer(query.command.name, config),
    "whoami": lambda query, config, store, now: help.whoami(query.person),
}


def show(topic: Topic, config: Config, store: Store, now: float) -> Reply:
    """Draw a stored message as things stand now."""
    match topic:
        case StaticReply():
            return topic.reply
        case Card():
            return card.card(store.jobs[topic.job], config, store, now)
        case Document():
            return changes.document(topic, config)
        case LockWait():
            return card.program_waits(topic, config, store, now)
        case Query(command) if command.project and command.project not in config.projects:
            return Reply(f"{command.project} is no longer in the configuration.")
        case Query(Command(project=str(name), target=str(target))) if target not in config.projects[name].targets:
            return Reply(f"{name} {target} is no longer in the configuration.")
        case Query():
            return VIEWS[topic.command.verb](topic, config, store, now)
