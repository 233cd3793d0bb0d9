"""The `onelane` program. It loads only what the command needs, since `onelane lock` must start fast."""

import os
import sys

_TERMINAL_ONLY = ("init", "doctor", "serve", "service", "demo", "completion")


def main() -> int:
    arguments = sys.argv[1:]
    if arguments[:1] == ["lock"]:
        from onelane.bot.terminal import lock

        return lock.main(arguments[1:])

    from onelane.bot.terminal.screen import complain
    from onelane.jobs.config.settings import ConfigError
    from onelane.jobs.store import StoreError
    from onelane.locking.errors import LockError

    try:
        return _dispatch(arguments)
    except ConfigError as error:
        complain(error)
        return 2
    except (StoreError, LockError, OSError) as error:
        complain(error)
        return 1
    except KeyboardInterrupt:
        return 130


def _dispatch(arguments: list[str]) -> int:
    asks_about_the_program = {"-h", "--help", "--version"}.intersection(arguments[:2]) or not arguments
    if asks_about_the_program or arguments[0] in _TERMINAL_ONLY or "_ONELANE_COMPLETE" in os.environ:
        from onelane.bot.program import program

        program.main(arguments, "onelane")

    from onelane.bot.terminal import commands

    return commands.main(arguments)


if __name__ == "__main__":
    sys.exit(main())
