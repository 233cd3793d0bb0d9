"""Notice that a remote has gone silent. Git itself would wait for ever, and hold the project's lock."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

PATIENCE = 60.0  # seconds without progress

_METER = re.compile(
    rb"(?:remote: )?(?:[A-Z][a-z]+ing (?:objects|deltas|connectivity):|Delta compression|Total \d)[^\r\n]*[\r\n]"
)
_LOCAL_WORK = ("maintenance", "gc", "rev-list")


class Silence:
    """Follows git's traces, which show each packet over any transport, and each hook's start and end."""

    def __init__(self, folder: Path) -> None:
        self._packets, self._events = folder / "packets", folder / "events"
        self._packets.touch()
        self._events.touch()
        self.variables = dict.fromkeys(("GIT_TRACE_PACKET", "GIT_TRACE_PACKFILE"), str(self._packets))
        self.variables["GIT_TRACE2_EVENT"] = str(self._events)
        self.gave_up = False
        self._last = time.monotonic()
        self._read = 0
        self._working: set[tuple[str, int]] = set()  # hooks, filters and clean-ups, which may take their time

    def hear(self, stderr: bytes) -> bytes:
        """Return it without git's progress meters. They are the only sign that an upload is going on."""
        if _METER.search(stderr):
            self._last = time.monotonic()
        return _METER.sub(b"", stderr)

    def too_long(self) -> bool:
        self._follow_events()
        if self._working or self._packets.stat().st_size:
            os.truncate(self._packets, 0)
            self._last = time.monotonic()
        self.gave_up = time.monotonic() - self._last > PATIENCE
        return self.gave_up

    def _follow_events(self) -> None:
        with self._events.open("rb") as file:
            file.seek(self._read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        for line in lines:
            with suppress(ValueError):  # a full disk can cut a line
                event = json.loads(line.decode(errors="replace"))
                if event["event"] == "child_start":
                    if event["child_class"] in ("hook", "subprocess") or set(event["argv"][:2]) & set(_LOCAL_WORK):
                        self._working.add((event["sid"], event["child_id"]))
                elif event["event"] == "child_exit":
                    self._working.discard((event["sid"], event["child_id"]))
                elif event["event"] == "atexit":
                    self._working = {child for child in self._working if child[0] != event["sid"]}


@contextmanager
def watched() -> Iterator[Silence]:
    with TemporaryDirectory(prefix="onelane-") as folder:
        yield Silence(Path(folder))
