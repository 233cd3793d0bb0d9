"""Wait for a condition, for another thread, or for a signal to stop."""

import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress


def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    """Look until a condition holds or the time is up, and return whether it holds."""
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return met


class Wakeup:
    """Like `threading.Event`, for a thread that sleeps in `poll`: it can be read from `set` until `clear`."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()  # not a pipe: a late `set` must not reach a reused descriptor
        self._reader.setblocking(False)
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def set(self) -> None:
        with suppress(OSError):  # it is full, and so set already, or closed
            self._writer.send(b".")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            self._reader.recv(1 << 16)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()


def catch_signals() -> list[int]:
    """Collect the signals that ask this process to stop, so that it can stop its step and record why first."""
    caught: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, lambda number, _: caught.append(number))
    return caught
