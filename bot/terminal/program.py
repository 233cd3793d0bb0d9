"""Run the program of an `onelane lock` as if nothing stood between it and the shell.

It stays in this process's group, so the terminal, pipelines and job control work as they would without a lock.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from onelane.locking.ticket import HELD, Ticket, held_variable

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = {*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def run(
    command: list[str], tickets: list[Ticket], time_limit: float | None, tell: Callable[[str], object]
) -> int | None:
    """The exit code as a shell would give it, or None if the time limit stopped the program."""
    timed_out = False

    def pass_on(number: int, frame: object) -> None:
        # The terminal sends Ctrl-C to the whole group, and many programs take a second one as "skip the clean-up".
        if number not in _FROM_KEYBOARD or not _in_foreground():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def expire(number: int, frame: object) -> None:
        nonlocal timed_out
        timed_out = True
        descendants.stop(tell)

    if time_limit:
        from onelane.bot.terminal.descendants import Descendants  # psutil is slow to import.

        descendants = Descendants({ticket.id for ticket in tickets})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the caller ignores it, the exit code would be thrown away.
    # Signals are held back until there is a program to pass them to.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        for ticket in tickets:
            for descriptor in ticket.descriptors():
                os.set_inheritable(descriptor, True)
        environment = {**os.environ, HELD: held_variable(tickets)}
        # Unlike `pass_fds`, this keeps what the shell opened for the program, such as `<(…)`.
        pid = os.posix_spawnp(command[0], command, environment, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)
        for number in _PASSED_ON:
            signal.signal(number, pass_on)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if time_limit:
        signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, time_limit)
    for ticket in tickets:
        ticket.note_program(pid)
    ended, status = os.wait()
    while ended != pid:
        ended, status = os.wait()
    signal.setitimer(signal.ITIMER_REAL, 0)
    code = os.waitstatus_to_exitcode(status)
    return None if timed_out else code if code >= 0 else 128 - code


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
