"""`onelane lock`: run any program in the same queue as the jobs, as if nothing stood between it and the shell.

The program stays in this process's group, so the terminal, pipelines and job control work as they would without a lock.
The command must start within 7 times a bare Python. Each import inside a function here would alone take it past that.
"""

import argparse
import json
import os
import re
import signal
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING, NoReturn

from onelane.jobs import paths
from onelane.jobs.process import tags
from onelane.jobs.text import seconds, span
from onelane.locking.agent import SharingTicket
from onelane.locking.directory import home, queue
from onelane.locking.errors import LockTimeout, OnelaneError
from onelane.locking.keepers import HERE, asks_as_guest, keeper_of, text_of
from onelane.locking.ticket import HELD, Place, Ticket, held_above, held_variable
from onelane.locking.waiting import wait

if TYPE_CHECKING:
    from onelane.bot.terminal.lock_project import Projects

FAILED, MISUSED, BUSY, TIMED_OUT, CANNOT_RUN, NOT_FOUND = 1, 2, 75, 124, 126, 127
_RECOVER_EVERY = 2
_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_FORWARDED = {*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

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
        key = _key_for(options.key)
    except ValueError as error:
        return _fail(str(error), MISUSED)
    try:
        key, elsewhere = _locate(key)
        return _run_locked(key, options, elsewhere)
    except LockTimeout as error:
        waited = f"Gave up after {span(options.wait)}, so" if options.wait else "So"
        return _fail(f"{_held_by(error.holder)} {waited} {options.command[0]} was not run.", BUSY)
    except OnelaneError as error:
        return _fail(str(error), MISUSED if getattr(error, "code", None) == "unknown_key" else FAILED)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


class _Parser(argparse.ArgumentParser):
    def format_help(self) -> str:
        return f"{HELP}\n"

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}\nUsage: {USAGE}")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(allow_abbrev=False)
    parser.add_argument("key", nargs="?")
    parser.add_argument("--wait")
    parser.add_argument("--time-limit")
    parser.add_argument("--label")
    parser.add_argument("--reentrant", action="store_true")
    split = argv.index("--") if "--" in argv else len(argv)
    options, extra = parser.parse_known_args(argv[:split])
    options.command = argv[split + 1 :]
    if not options.command or not options.command[0]:
        parser.error("Put the program to run after --.")
    if extra:
        parser.error(f'"{extra[0]}" is not an option of lock, and there can be only one KEY.')
    if options.key == "":
        parser.error("KEY is empty. Give a name, or leave it out to lock this folder's project.")
    options.wait = None if options.wait is None else seconds(options.wait)
    options.time_limit = None if options.time_limit is None else seconds(options.time_limit)
    if options.time_limit == 0:
        parser.error("--time-limit must be more than 0s. Leave it out for no limit.")
    return options


def _key_for(word: str | None) -> str:
    """Return the key to lock. Commands match names in any case, so `Site` must be the lock of the project `site`."""
    if word is None:
        return _projects().of_this_folder()
    text = _config_text()
    spellings = set(re.findall(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text, re.I))
    return word if spellings <= {word} else _projects().spelling_of(word, text)


def _locate(key: str) -> tuple[str, bool]:
    """Return the key as its keeper spells it, and whether that is another machine."""
    if not paths.joined(home()).exists():
        return key, asks_as_guest(paths.locks(home()), key)
    if not _serving():  # then the note may be old, and another host may have begun to keep the lock
        from onelane.bot.terminal.lock_elsewhere import learn_keepers

        learn_keepers(home())
    key, keeper = keeper_of(paths.locks(home()), key) or (key, HERE)
    return key, keeper != HERE


def _serving() -> bool:
    """Whether `serve` runs here. On a host, it keeps notes of all that this command would ask the database."""
    return bool(queue(paths.run(home()), "serve"))


def _run_locked(key: str, options: argparse.Namespace, elsewhere: bool) -> int:
    if above := held_above(paths.locks(home()), key):
        if options.reentrant:
            return _run(options.command, None, options.time_limit)
        reason = f"{key} is held by {above}, which started this program, so waiting would never end."
        return _fail(f"{reason} Add --reentrant to share it.", MISUSED)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))  # Exiting, unlike dying, leaves no ticket.
    label = options.label or os.path.basename(options.command[0])
    wait_for_turn = partial(_wait_for_turn, label=label, timeout=inf if options.wait is None else options.wait)
    with ExitStack() as stack:
        if elsewhere:
            from onelane.bot.terminal.lock_elsewhere import holding

            ticket = stack.enter_context(holding(home(), key, label, wait_for_turn, _say))
        else:
            ticket = SharingTicket.join(paths.locks(home()), key, label=label)
            stack.callback(ticket.release)
            wait_for_turn(ticket)
            _warn_of_freeze(key)
        code = _run(options.command, ticket, options.time_limit)
        if not ticket.intact():
            _say(f"The ticket for {key} was removed while {label} ran, so others may have run at the same time.")
        return code


def _wait_for_turn(ticket: Ticket, label: str, timeout: float) -> None:
    """Wait, and say for whom. A job that holds the lock is recovered if it has died, since no bot may be running."""
    deadline = time.monotonic() + timeout
    try:
        return wait(ticket, 0)
    except LockTimeout as busy:
        if timeout:
            _say(f"{_held_by(busy.holder)} Waiting.")
        if busy.holder and ticket.key in _config_text():
            _projects().announce_wait(ticket, label, busy.holder)
    while True:
        left = max(0, deadline - time.monotonic())
        try:
            return wait(ticket, min(left, _RECOVER_EVERY))
        except LockTimeout as busy:
            if busy.holder and busy.holder.job and busy.holder.pid:
                _projects().recover_job(busy.holder.job)
            if left <= _RECOVER_EVERY:
                return wait(ticket, 0)


def _warn_of_freeze(key: str) -> None:
    if paths.joined(home()).exists() and _serving():
        for sentence in json.loads(text_of(paths.frozen(home())) or "{}").get(key, ()):
            _say(sentence)
    elif key in _config_text() and (paths.store(home()).exists() or paths.joined(home()).exists()):
        from onelane.jobs.store import Store  # Not by way of `_projects`, which loads far more for every project's key.

        with suppress(OnelaneError):
            for freeze in Store(home(), timeout=1).freezes.of(key):
                _say(freeze.describe(time.time()))


def _projects() -> "Projects":
    from onelane.bot.terminal.lock_project import Projects

    return Projects(home())


def _config_text() -> str:
    """Read the configuration without parsing it. A key that is not in the text is no project's."""
    return text_of(paths.config(home()))


def _run(command: list[str], ticket: Ticket | None, time_limit: float | None) -> int:
    """Run the program, and return its exit code. Without a ticket, it is under an ancestor's lock."""
    # Tagged with its ticket's ID, which is all that `evict` has to go by.
    tag = tags.Tag(ticket.id, ticket.tag_file) if ticket else tags.in_home(home())
    try:
        return _supervise(command, ticket, tag, time_limit)
    except FileNotFoundError:
        return _fail(f"There is no program named {command[0]}. For a shell line, use: -- sh -c '…'", NOT_FOUND)
    except OSError as error:
        return _fail(f"{command[0]} cannot be run: {error.strerror}. Is it executable, with a #! line?", CANNOT_RUN)
    finally:
        tag.remove()


def _supervise(command: list[str], ticket: Ticket | None, tag: tags.Tag, time_limit: float | None) -> int:
    """Start the program, stop it at the time limit, and return its exit code as a shell would."""
    timed_out = False

    def expire(number: int, frame: object) -> None:
        nonlocal timed_out
        timed_out = True
        kill.stop(family.find(), family.find, report=_say)

    if time_limit:  # Before the program starts, since it may upgrade them.
        import psutil

        from onelane.jobs.process import kill
    pid = _spawn(command, ticket, tag)
    if time_limit:
        family = kill.Family(tag.id, members=[psutil.Process(pid)])
        signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, time_limit)
    if ticket:
        ticket.note_program(pid)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    signal.setitimer(signal.ITIMER_REAL, 0)
    if time_limit and timed_out:
        return _fail(f"{command[0]} passed its time limit of {span(time_limit)}, and was stopped.", TIMED_OUT)
    return code if code >= 0 else 128 - code


def _spawn(command: list[str], ticket: Ticket | None, tag: tags.Tag) -> int:
    """Start the program with the ticket and the tag, forward signals to it from now on, and return its pid."""

    def forward(number: int, frame: object) -> None:
        # The terminal sends Ctrl-C to the whole group, and many programs take a second one as "skip the clean-up".
        if number not in _FROM_KEYBOARD or not _in_foreground():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the caller ignores it, the exit code would be thrown away.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _FORWARDED)  # until there is a program to forward them to
    try:
        environment = {**os.environ, HELD: f"{held_variable(())} {tag.id}".lstrip()}
        with tag.passed_on() as tagged:
            for descriptor in (*tagged, *(ticket.descriptors() if ticket else ())):
                os.set_inheritable(descriptor, True)
            # Unlike `pass_fds`, this keeps what the shell opened for the program, such as `<(…)`.
            pid = os.posix_spawnp(command[0], command, environment, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)
        for number in _FORWARDED:
            signal.signal(number, forward)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return pid


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _held_by(holder: Place | None) -> str:
    assert holder
    pid = f"pid {holder.pid}, " if holder.pid else ""
    return f"{holder.key} is held by {holder.label} ({pid}{span(time.time() - holder.since)})."


def _say(message: str) -> None:
    with suppress(OSError):  # A closed pipe must not end the holding while the program still runs.
        print(f"onelane: {message}", file=sys.stderr)


def _fail(message: str, code: int) -> int:
    _say(message)
    return code
