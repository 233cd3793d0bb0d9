"""Stop a step whose supervisor has died, and keep its locks held until it has stopped.

The step's own copies of the tickets are not enough: its shell may die before a child that has closed them. So beside
each program sleeps a shell that has the tickets too. It turns into this module when the supervisor's end of its
standard input closes.
"""

import os
import sys
import threading

from onelane.jobs.process import kill
from onelane.jobs.process.tags import Tag


def _take_over(leader: str, stdout: str, stderr: str, tag_id: str = "", tag_file: str = "") -> None:
    """Stop the step. Guards from before an upgrade call this too, so arguments are only ever added, with defaults."""
    for pipe in (stdout, stderr):
        threading.Thread(target=_discard, args=(int(pipe),), daemon=True).start()
    kill.stop_session(int(leader), tag_id)
    Tag(tag_id, tag_file).remove()


def _discard(pipe: int) -> None:
    """Read a pipe to its end, so that a step that prints while it cleans up finds it neither closed nor full."""
    while os.read(pipe, 1 << 16):
        pass


if __name__ == "__main__":
    _take_over(*sys.argv[1:])
