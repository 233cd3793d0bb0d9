"""The commands that click does not run, described to it for `--help` and completion."""

import sys
from functools import partial
from typing import Any

import click

from onelane.bot.terminal import completion, lock
from onelane.jobs.commands import VERBS

_OPTIONS = {
    "yes": click.Option(["--yes", "-y"], is_flag=True, help="Confirm in advance. This never answers for approvers."),
    "reentrant": click.Option(["--reentrant"], is_flag=True, help="Share a lock that the calling program holds."),
    "limit": click.Option(["--limit"], metavar="N", help="How many jobs to list."),
    "from": click.Option(["--from"], metavar="ISO-TIME", help="Count from this time instead of now."),
}
_MESSAGE = click.Option(["--message", "-m"], help="The same as the text after a colon.")
_JSON = click.Option(["--json"], is_flag=True, help="Print one JSON value on stdout, and all else on stderr.")


def examples(*lines: str) -> str:
    """Click leaves the lines of a paragraph alone if it starts with a backspace."""
    return "\n".join(["\b", "Examples:", *(f"  onelane {line}".rstrip() for line in lines)])


def commands() -> list[click.Command]:
    return [_Lock(), *map(_Verb, VERBS)]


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


class _Verb(click.Command):
    def __init__(self, name: str) -> None:
        self._verb = VERBS[name]
        words = click.Argument(["words"], nargs=-1, shell_complete=partial(completion.after_verb, name))
        options = [_OPTIONS[option] for option in self._verb.all_options]
        super().__init__(
            name,
            params=[words, *([_MESSAGE] if "message" in self._verb.takes else []), *options, _JSON],
            help=self._verb.summary,
            epilog=examples(*(f"{name} {rest}" for rest in self._verb.examples)),
        )

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return self._verb.usage.split()[1:]


class _Lock(click.Command):
    def __init__(self) -> None:
        options = [click.Option([name]) for name in ("--wait", "--time-limit", "--label")]
        words = click.Argument(["words"], nargs=-1, shell_complete=completion.after_lock)
        summary = "Run any program in the same queue as the jobs."
        super().__init__("lock", params=[words, *options, _OPTIONS["reentrant"]], help=summary)

    def get_help(self, ctx: click.Context) -> str:
        return lock.HELP
