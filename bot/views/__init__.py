"""Stored facts as replies. Nothing here writes."""

from onelane.bot.reply import Reply
from onelane.bot.topics import Card, Document, LockWait, Query, StaticReply, Topic
from onelane.bot.views import card, changes, history
from onelane.bot.views.diff import diff
from onelane.bot.views.help import help_for, whoami
from onelane.bot.views.queues import program_waits
from onelane.bot.views.schedules import schedules as list_schedules
from onelane.bot.views.status import status as show_status
from onelane.jobs.config.schema import Config
from onelane.jobs.store import Store


def show(topic: Topic, config: Config, store: Store, now: float) -> Reply:
    match topic:
        case StaticReply():
            return topic.reply
        case Card():
            return card.card(store.jobs[topic.job], config, store, now)
        case Document():
            return changes.document(topic, store)
        case LockWait():
            return program_waits(topic, store, now)
        case Query():
            return _look(topic, config, store, now)


def _look(look: Query, config: Config, store: Store, now: float) -> Reply:
    command = look.command
    if command.project and command.project not in config.projects:
        return Reply(f"{command.project} is no longer in the configuration.")
    match command.verb:
        case "status":
            return show_status(command.project, config, store, now)
        case "diff" if command.job:
            return changes.last_diff(store.jobs[command.job], config, store)
        case "diff":
            return diff(command.project or "", config, store, now)
        case "changes":
            return changes.listing(command.project, config, store, now)
        case "history":
            return history.history(command.project, command.limit, store, now)
        case "logs":
            return history.log(store.jobs[command.job or 0], store, now)
        case "schedules":
            return list_schedules(command.start, config, store, now)
        case "whoami":
            return whoami(look.person)
    return help_for(config)
