"""This installation's names, for the shell's Tab key."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from onelane.bot.terminal.caller import project_for_path
from onelane.jobs.commands import VERBS
from onelane.jobs.config.load import read_config
from onelane.jobs.config.names import find
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError
from onelane.locking.home import home


def after_verb(verb: str, context: click.Context, _argument: click.Parameter, start: str) -> list[CompletionItem]:
    return _offer(VERBS[verb].takes, context.params["words"] or (), start)


def after_lock(context: click.Context, _argument: click.Parameter, start: str) -> list[CompletionItem]:
    return [CompletionItem(start, type="file")] if context.params["words"] else _offer(("lock",), (), start)


def _offer(takes: Sequence[str], words: Sequence[str], start: str) -> list[CompletionItem]:
    with suppress(ConfigError):  # Tab is no place for an error
        names = dict.fromkeys(_next_words(takes, words, read_config(home())))
        return [CompletionItem(name) for name in names if name.casefold().startswith(start.casefold())]
    return []


def _next_words(takes: Sequence[str], words: Sequence[str], config: Config) -> Iterable[str]:
    match takes, words:
        case ["schedule"], []:
            return config.schedules
        case ["lock"], []:
            work = [*config.tasks.values(), *(it for of in config.projects.values() for it in of.targets.values())]
            own = [name for name, task in config.tasks.items() if not task.project]
            return [*config.projects, *own, *(key for rules in work for key in rules.locks)]
        case ["task", *_], []:
            return config.tasks
        case ["task", *_], [name, *given] if task := find(name, config.tasks):
            open_params = config.tasks[task].params.keys() - {word.partition("=")[0] for word in given}
            return [f"{key}={it}" for key in sorted(open_params) for it in config.tasks[task].params[key] or [""]]
        case ["project", "target", *_], []:
            return [*config.projects, *_targets(project_for_path(Path(), config), config)]
        case ["project", *_], []:
            return config.projects
        case ["project", "target", *_], ["to"]:
            return _targets(project_for_path(Path(), config), config)
        case ["project", "target", *_], [name] | [name, "to"]:
            return _targets(find(name, config.projects), config)
        case ["job", "target", *_], [_, "to"]:
            return [target for project in config.projects.values() for target in project.targets]
    return ()


def _targets(project: str | None, config: Config) -> Iterable[str]:
    return config.projects[project].targets if project else ()
