"""`--help` and the Tab key. Click provides both, so the commands that it does not run are described to it here."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from onelane.bot.terminal import lock
from onelane.bot.terminal.identity import project_for_path
from onelane.jobs.commands.verbs import OPTIONS, VERBS, Verb
from onelane.jobs.config.load import read_config
from onelane.jobs.config.schema import Config
from onelane.jobs.errors import ConfigError
from onelane.jobs.text import find
from onelane.locking.directory import home

_OPTIONS = {
    name: click.Option([f"--{name}", *it.short], is_flag=not it.value, metavar=it.value or None, help=it.help)
    for name, it in OPTIONS.items()
}
_MESSAGE = click.Option(["--message", "-m"], help="The same as the text after a colon.")
_JSON = click.Option(["--json"], is_flag=True, help="Print one JSON value on stdout, and all else on stderr.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")  # for those that click runs


def examples(*lines: str) -> str:
    """Click leaves the lines of a paragraph alone if it starts with a backspace."""
    return "\n".join(["\b", "Examples:", *(f"  onelane {line}".rstrip() for line in lines)])


def commands() -> list[click.Command]:
    return [_Lock(), *map(_described, VERBS.values())]


class Program(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        own = [(name, it.get_short_help_str(80)) for name, it in self.commands.items() if name not in VERBS]
        with formatter.section("In a terminal"):
            formatter.write_dl(own)
        with formatter.section("In a terminal and in Slack"):
            formatter.write_dl([(name, verb.summary) for name, verb in VERBS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:  # click would exit with 1
            sys.exit(130)


def _described(verb: Verb) -> click.Command:
    words = click.Argument(["words"], nargs=-1, metavar="", shell_complete=partial(_complete, verb.takes))
    options = [_OPTIONS[option] for option in verb.all_options]
    return click.Command(
        verb.name,
        params=[words, *([_MESSAGE] if "message" in verb.takes else []), *options, _JSON],
        help=f"{verb.summary}\n\n{verb.details}",
        epilog=examples(*(f"{verb.name} {rest}" for rest in verb.examples)),
        options_metavar=verb.usage.partition(" ")[2],
    )


class _Lock(click.Command):
    def __init__(self) -> None:
        options = [click.Option([name]) for name in ("--wait", "--time-limit", "--label")]
        words = click.Argument(["words"], nargs=-1, shell_complete=_complete_lock)
        summary = "Run any program in the same queue as the jobs."
        super().__init__("lock", params=[words, *options, _OPTIONS["reentrant"]], help=summary)

    def get_help(self, ctx: click.Context) -> str:
        return lock.HELP


def _complete(takes: Sequence[str], context: click.Context, _argument: object, start: str) -> list[CompletionItem]:
    """What Tab offers for the word that begins with `start`."""
    with suppress(ConfigError):  # Tab is no place for an error
        names = dict.fromkeys(_next_words(takes, context.params.get("words") or (), read_config(home())))
        return [CompletionItem(name) for name in names if name.casefold().startswith(start.casefold())]
    return []


def complete_project(context: click.Context, argument: object, start: str) -> list[CompletionItem]:
    return _complete(("project",), context, argument, start)


def _complete_lock(context: click.Context, argument: object, start: str) -> list[CompletionItem]:
    if context.params["words"]:
        return [CompletionItem(start, type="file")]
    return _complete(("lock",), context, argument, start)


def _next_words(takes: Sequence[str], words: Sequence[str], config: Config) -> Iterable[str]:
    match takes, words:
        case ["schedule"], []:
            return config.schedules
        case ["lock"], []:
            return [*config.kept_locks(), *config.used_locks()]
        case ["verb"], []:
            return VERBS
        case ["task", *_], []:
            return config.tasks
        case ["task", *_], [name, *given] if task := find(name, config.tasks):
            open_params = config.tasks[task].params.keys() - {word.partition("=")[0] for word in given}
            return [f"{key}={it}" for key in sorted(open_params) for it in config.tasks[task].params[key] or [""]]
        case ["project", "target", *_], []:
            return [*config.projects, *(_targets(project_for_path(Path(), config), config) or config.target_names())]
        case ["project", *_], []:
            return config.projects
        case ["project", "target", *_], [name] if find(name, config.projects):
            return _targets(find(name, config.projects), config)
        case ["project", "target", *_], [*before, "to" | "and"]:
            project = find("".join(before[:1]), config.projects) or project_for_path(Path(), config)
            return _targets(project, config) or config.target_names()
        case _, [*_, source] if "source" in takes and "to" not in words and find(source, config.target_names()):
            return ["to"]
        case ["job", "target", *_], [_, "to"]:
            return config.target_names()
    return ()


def _targets(project: str | None, config: Config) -> Iterable[str]:
    return config.projects[project].targets if project else ()
