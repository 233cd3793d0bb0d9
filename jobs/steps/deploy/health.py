"""Poll a target's health address until it answers well, or the time is up."""

import sys
import time
from pathlib import Path

from onelane.jobs.durations import span
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.halts import Failure

_PROBE = str(Path(__file__).with_name("probe.py"))
_LONGEST_PAUSE = 2.0
_LONGEST_TRY, _SHORTEST_TRY = 10, 2


def await_health(url: str, wait: float, context: Context) -> None:
    deadline, pause = time.monotonic() + wait, 0.25
    shown = url.partition("?")[0]  # a query may hold a key
    with context.mark("health"):
        said = None
        while fault := _probe(url, deadline - time.monotonic(), context):
            if fault != said:
                context.log(f"{shown} {fault}")
            said = fault
            if (left := deadline - time.monotonic()) <= 0:
                raise Failure(f"{shown} {fault}, after {span(wait)} of trying.")
            context.sleep(min(pause, left))
            pause = min(2 * pause, _LONGEST_PAUSE)


def _probe(url: str, left: float, context: Context) -> str:
    """What is wrong, if anything. A process of its own can be stopped anywhere, and keeps TLS out of the supervisor."""
    seconds = max(_SHORTEST_TRY, min(_LONGEST_TRY, round(left)))
    result = context.read([sys.executable, "-I", "-S", _PROBE, str(seconds)], folder="/", stdin=url.encode())
    if result.code == 0:
        return ""
    return result.stdout.decode(errors="replace").strip() or f"did not answer within {span(seconds)}"
