"""Turn stored facts into replies for people. Nothing here writes."""

from collections.abc import Callable

from onelane.bot.reply import NOT_NOW, Reply, buttons
from onelane.bot.topics import Card, Document, LockWait, Query, StaticReply, Topic
from onelane.bot.views import card, changes, diff, help, history, lock_held, schedules, status
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ReadFailed
from onelane.jobs.model import Command, Offer
from onelane.jobs.store import Store


def _diff(query: Query, config: Config, store: Store, now: float) -> Reply:
    if number := query.command.job:  # in a change's thread
        return changes.last_diff(store.jobs[number], config, store)
    name = query.command.project or ""
    return diff.diff(config.owner("projects", name), config, store, name, query.command.target)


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
            return changes.document(topic, config, store)
        case LockWait():
            return lock_held.program_waits(topic, config, store, now)
        case Query(command) if command.project and command.project not in config.projects:
            return Reply(f"{command.project} is no longer in the configuration.")
        case Query(Command(project=str(name), target=str(target))) if target not in config.projects[name].targets:
            return Reply(f"{name} {target} is no longer in the configuration.")
        case Query():
            try:
                return VIEWS[topic.command.verb](topic, config.seen_by(topic.person), store, now)
            except ReadFailed as error:
                again = () if topic.command.job and topic.command.project else (Offer("Try again", topic.command),)
                return Reply(str(error), buttons(*again), code=NOT_NOW)
