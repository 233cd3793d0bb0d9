"""The real program on a pseudo-terminal, with someone who reads and types."""

import os
import re
import signal
from contextlib import suppress

from tests.support.processes import wait_for


class Terminal:
    def __init__(self, world):
        self._world = world
        self._ours, self._theirs = os.openpty()
        os.set_blocking(self._ours, False)
        self._shown = b""
        self._read_to = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._ours)
        os.close(self._theirs)

    def start(self, line, **options):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs)
        self.process = self._world.start(line, preexec_fn=_heed_ctrl_c, **streams, **options)

    @property
    def screen(self):
        with suppress(BlockingIOError):
            while True:
                self._shown += os.read(self._ours, 65536)
        return self._shown.decode(errors="replace")

    def expect(self, pattern):
        found = wait_for(lambda: re.compile(pattern).search(self.screen, self._read_to), explain=lambda: self.screen)
        self._read_to = found.end()
        return found[0]

    def answer(self, question, text=""):
        self.expect(question)
        os.write(self._ours, f"{text}\n".encode())

    def code(self, command="/onelane"):
        return self.expect(rf"(?<={command} )[A-Z]{{4}}-[A-Z]{{4}}")

    def finish(self):
        wait_for(lambda: self.screen is not None and self.process.poll() is not None, explain=lambda: self.screen)
        assert "Traceback" not in self.screen, self.screen
        return self.process.returncode


def _heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background inherits it ignored
