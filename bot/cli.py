"""The `onelane` program. It loads only what the command needs, since `lock` and `hook` must start fast."""

import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from onelane.jobs import paths
from onelane.locking.directory import home

_HELP = ("-h", "--help")


def main() -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a locale that is not UTF-8 has no ✓
    arguments = sys.argv[1:]
    if arguments[:1] == ["lock"]:
        from onelane.bot.terminal import lock

        return lock.main(arguments[1:])
    if arguments[:1] == ["hook"]:
        from onelane.bot.outside import hook

        return hook.main(arguments[1:])

    with _loading():
        from onelane.bot.terminal.output import print_error
        from onelane.jobs.errors import EXPECTED, ConfigError, explained

    try:
        if for_click := _for_click(arguments):
            from onelane.bot.admin import program

            program.main(for_click, "onelane")

        with _loading():
            from onelane.bot.terminal import run

        return run.main(arguments)
    except EXPECTED as error:
        print_error(explained(error))
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130


@contextmanager
def _loading() -> Iterator[None]:
    """Keep the garbage collector from searching what this block imports, now or at the exit. None of it is garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _for_click(arguments: list[str]) -> list[str] | None:
    """Return the arguments for click, or None for a command that Slack takes too, which onelane's parser reads."""
    from onelane.bot.terminal.argv import take_options
    from onelane.jobs.commands.verbs import TERMINAL_ONLY, VERBS
    from onelane.jobs.text import nearest

    names = [*VERBS, *TERMINAL_ONLY, "lock"]
    match arguments:
        case []:
            return ["--help"]
        case ["help"] if not os.path.exists(paths.config(home())):
            return ["--help"]
        case ["help", name] if name in names:
            return [name, "--help"]
        case [first, *_] if first in (*_HELP, "--version") or nearest(first, names) in TERMINAL_ONLY:
            return arguments
        case [first, *_] if take_options(arguments, _HELP)[0]:
            return [first, "--help"]
    return None


if __name__ == "__main__":
    sys.exit(main())
