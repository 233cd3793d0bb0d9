"""The `onelane` program."""

import sys


def main() -> int:
    from onelane.bot.terminal import lock

    return lock.main(sys.argv[2:])
