"""Stream a job's output to a reader that may stop reading, as a paused pager does."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from onelane.bot.terminal.screen import Screen

_PATIENCE = 0.5


class Echo:
    """A write cannot be given up halfway, so a thread does it while the job keeps watch."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="echo")
        self._given_up = False

    def write(self, text: str, must_stop: Callable[[], object]) -> None:
        """Wait for the reader, unless the job must stop. From then on, only the log gets its output."""
        if self._given_up:
            return
        writing = self._thread.submit(self._screen.write, text)
        while not wait([writing], _PATIENCE).done:
            if must_stop():
                self._given_up = True
                return
        writing.result()

    def close(self) -> None:
        """Wait for the last write, so that the outcome comes after it."""
        self._thread.shutdown()
