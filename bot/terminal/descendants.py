"""Find and stop all that a program started, when it has no session or process group of its own to go by."""

import ctypes
import sys
import time
from contextlib import suppress

import psutil

from onelane.locking.ticket import HELD

_GRACE = 5.0
_PR_SET_CHILD_SUBREAPER = 36


class Descendants:
    """Every process that this one starts from now on, and those that they start."""

    def __init__(self, ticket_ids: set[str]) -> None:
        self._ticket_ids = ticket_ids
        # `bash -c 'server & onelane lock …'` becomes this process, and leaves it a child that is none of its business.
        self._strangers = psutil.Process().children()
        if sys.platform == "linux":
            # An orphan then becomes this process's child, and can still be traced.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def stop(self) -> None:
        """SIGTERM, then SIGKILL after a grace. Returns only when none is left."""
        kill_at = time.monotonic() + _GRACE
        known: set[psutil.Process] = set()
        while running := set(filter(_runs, known | self._by_parent() | self._by_environment())):
            for process in running:
                with suppress(psutil.Error):
                    if time.monotonic() >= kill_at:
                        process.kill()
                    elif not known:  # Later ones get the grace, because a clean-up may have started them.
                        process.terminate()
                        process.resume()
            known |= running
            time.sleep(0.02)

    def _by_parent(self) -> set[psutil.Process]:
        found = set(psutil.Process().children(recursive=True)).difference(self._strangers)
        for stranger in self._strangers:
            with suppress(psutil.NoSuchProcess):
                found.difference_update(stranger.children(recursive=True))
        return found

    def _by_environment(self) -> set[psutil.Process]:
        """On macOS, an orphan can only be told by the tickets that it inherited."""
        return {
            process
            for process in psutil.process_iter(["environ"])
            if self._ticket_ids.intersection((process.info["environ"] or {}).get(HELD, "").split())
        }


def _runs(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
