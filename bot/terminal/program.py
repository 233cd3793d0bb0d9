"""Run the program of an `onelane lock` as if nothing stood between it and the shell.

It stays in this process's group, so the terminal, pipelines and job control work as they would without a lock.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from onelane.jobs.process import tags
from onelane.locking.home import home
from onelane.locking.ticket import HELD, Ticket, held_variable

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_PASSED_ON = {*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)


def run(
    command: list[str], tickets: list[Ticket], time_limit: float | None, tell: Callable[[str], object]
) -> int | None:
    """The exit code as a shell would give it, or None if the time limit stopped the program."""
    # Tagged with its ticket's ID, which is all that `evict` has to go by.
    tag = tags.Tag(tickets[0].id, tickets[0].tag_file) if tickets else tags.in_home(home())
    try:
        return _run(command, tickets, tag, time_limit, tell)
    finally:
        tag.remove()


def _run(
    command: list[str], tickets: list[Ticket], tag: tags.Tag, time_limit: float | None, tell: Callable[[str], object]
) -> int | None:
    timed_out = False

    def pass_on(number: int, frame: object) -> None:
        # The terminal sends Ctrl-C to the whole group, and many programs take a second one as "skip the clean-up".
        if number not in _FROM_KEYBOARD or not _in_foreground():
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def expire(number: int, frame: object) -> None:
        nonlocal timed_out
        timed_out = True
        kill.stop(family.find(), family.find, tell=tell)

    if time_limit:  # Slow to import, and the program may upgrade them.
        import psutil

        from onelane.jobs.process import kill
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If the caller ignores it, the exit code would be thrown away.
    # Signals are held back until there is a program to pass them to.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        environment = {**os.environ, HELD: f"{held_variable(())} {tag.id}".lstrip()}
        with tag.passed_on() as tagged:
            for descriptor in (*tagged, *(each for ticket in tickets for each in ticket.descriptors())):
                os.set_inheritable(descriptor, True)
            # Unlike `pass_fds`, this keeps what the shell opened for the program, such as `<(…)`.
            pid = os.posix_spawnp(command[0], command, environment, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON)
        for number in _PASSED_ON:
            signal.signal(number, pass_on)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if time_limit:
        family = kill.Family(tag.id, members=[psutil.Process(pid)])
        signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, time_limit)
    for ticket in tickets:
        ticket.note_program(pid)
    _, status = os.waitpid(pid, 0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    code = os.waitstatus_to_exitcode(status)
    return None if timed_out else code if code >= 0 else 128 - code


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
