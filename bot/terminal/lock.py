"""`onelane lock`: run any program in the same queue as the jobs.

It starts many times a day, so it loads neither click nor the library's `Lock`.
"""

import argparse
import os
import signal
import sys
import time
from contextlib import suppress
from math import inf
from typing import NoReturn

from onelane.bot.terminal import lock_project, program
from onelane.jobs.text import seconds, span
from onelane.locking.errors import LockError, LockTimeout
from onelane.locking.home import lock_directory
from onelane.locking.ticket import Place, Ticket, held_above
from onelane.locking.waiting import wait

FAILED, MISUSED, BUSY, TIMED_OUT, CANNOT_RUN, NOT_FOUND = 1, 2, 75, 124, 126, 127
_RECOVER_EVERY = 2

USAGE = "onelane lock [KEY] [--wait 30s] [--time-limit 10m] [--label TEXT] [--reentrant] -- COMMAND…"
HELP = f"""\
Usage: {USAGE}

Run a program when its turn comes, in the same queue as the jobs.

  KEY                Any name. Without it, the project that this folder belongs to.
  --wait TIME        Give up after this long. 0s does not wait. Default: as long as it takes.
  --time-limit TIME  Stop the program and all its children after this long.
  --label TEXT       What others see in the queue. Default: the program's name.
  --reentrant        If the program that started this one holds the lock, share it.

Examples:
  onelane lock -- git pull                          in a project's folder
  onelane lock backup --wait 0s -- ./backup.sh      from cron: skip if the last one still runs
  onelane lock site --time-limit 10m -- sh -c 'make && make deploy'

Exits with the program's code, or 75 if busy, 124 past the time limit, 2 for a bad command."""


def main(argv: list[str]) -> int:
    """Take the words after `lock`, and return the exit code."""
    try:
        options = _parse(argv)
        if options.help:
            print(HELP)
            return 0
        key = lock_project.project_here() if options.key is None else lock_project.key_named(options.key)
    except ValueError as error:
        return _refuse(str(error), MISUSED)
    try:
        return _lock(key, options)
    except LockTimeout as error:
        assert error.holder
        waited = f"Gave up after {span(options.wait)}, so" if options.wait else "So"
        return _refuse(f"{_held_by(error.holder)} {waited} {options.command[0]} was not run.", BUSY)
    except LockError as error:
        return _refuse(error.reason, FAILED)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _lock(key: str, options: argparse.Namespace) -> int:
    directory = lock_directory()
    if above := held_above(directory, key):
        if options.reentrant:
            return _run(options, [])
        reason = f"{key} is held by {above}, which started this program, so waiting would never end."
        return _refuse(f"{reason} Add --reentrant to share it.", MISUSED)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))  # Exiting, unlike dying, leaves no ticket.
    label = options.label or os.path.basename(options.command[0])
    deadline = inf if options.wait is None else time.monotonic() + options.wait
    ticket = Ticket.join(directory, key, label=label)
    try:
        try:
            wait(ticket, 0)
        except LockTimeout as busy:
            assert busy.holder
            if options.wait != 0:
                _say(f"{_held_by(busy.holder)} Waiting.")
            lock_project.announce_wait(key, ticket.id, label, busy.holder)
            _wait_until(deadline, ticket)
        if warning := lock_project.freeze_warning(key):
            _say(warning)
        code = _run(options, [ticket])
        if not ticket.intact():
            _say(f"The ticket for {key} was removed while {label} ran, so others may have run at the same time.")
        return code
    finally:
        ticket.release()


def _wait_until(deadline: float, ticket: Ticket) -> None:
    """Wait, and look after a job that holds the lock. If its processes have died, there may be no bot to notice."""
    while True:
        left = max(0, deadline - time.monotonic())
        try:
            return wait(ticket, min(left, _RECOVER_EVERY))
        except LockTimeout as busy:
            if busy.holder and busy.holder.job:
                lock_project.recover_job(busy.holder.job)
            if left <= _RECOVER_EVERY:
                return wait(ticket, 0)


def _run(options: argparse.Namespace, tickets: list[Ticket]) -> int:
    name = options.command[0]
    try:
        code = program.run(options.command, tickets, options.time_limit, _say)
    except FileNotFoundError:
        return _refuse(f"There is no program named {name}. For a shell line, use: -- sh -c '…'", NOT_FOUND)
    except OSError as error:
        return _refuse(f"{name} cannot be run: {error.strerror}. Is it executable, with a #! line?", CANNOT_RUN)
    if code is None:
        return _refuse(f"{name} passed its time limit of {span(options.time_limit)}, and was stopped.", TIMED_OUT)
    return code


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}\nUsage: {USAGE}")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("key", nargs="?")
    parser.add_argument("--wait")
    parser.add_argument("--time-limit")
    parser.add_argument("--label")
    parser.add_argument("--reentrant", action="store_true")
    parser.add_argument("--help", "-h", action="store_true")
    split = argv.index("--") if "--" in argv else len(argv)
    options, extra = parser.parse_known_args(argv[:split])
    options.command = argv[split + 1 :]
    if options.help:
        return options
    if not options.command or not options.command[0]:
        parser.error("Put the program to run after --.")
    if extra:
        parser.error(f'"{extra[0]}" is not an option of lock, and there can be only one KEY.')
    if options.key == "":
        parser.error("KEY is empty. Give a name, or leave it out to lock this folder's project.")
    options.wait, options.time_limit = (
        None if it is None else seconds(it) for it in (options.wait, options.time_limit)
    )
    if options.time_limit == 0:
        parser.error("--time-limit must be more than 0s. Leave it out for no limit.")
    return options


def _held_by(holder: Place) -> str:
    return f"{holder.key} is held by {holder.label} (pid {holder.pid}, {span(time.time() - holder.since)})."


def _say(message: str) -> None:
    with suppress(OSError):  # A closed pipe must not end the holding while the program still runs.
        print(f"onelane: {message}", file=sys.stderr)


def _refuse(message: str, code: int) -> int:
    _say(message)
    return code
