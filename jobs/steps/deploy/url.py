"""Find the address of a deploy in what its steps printed."""

import re
from collections.abc import Iterator, Sequence

from onelane.jobs.masking import MASK
from onelane.jobs.steps.context import Finished

_URL = re.compile(r"""https?://[^\s<>|"'`\\]{1,2000}""")
_ANNOUNCES = re.compile(r"\b(?:deploy\w*|live|production|preview|published|url|visit|available|website)\b", re.I)
# Build tools advertise these, and git names its remote.
_ASIDE = re.compile(r"//(?:docs\.|github\.com/|[\w.]*npmjs\.)|/(?:docs|telemetry)\b|\.git$")


def printed_url(results: Sequence[Finished]) -> str | None:
    """The last address on a line of its own, else the last on a line that announces it, else the last on stdout."""
    return max(_candidates(results), default=(0, 0, None))[2]


def _candidates(results: Sequence[Finished]) -> Iterator[tuple[int, int, str]]:
    streams = [(text, is_stdout) for result in results for text, is_stdout in ((result.stderr, 0), (result.stdout, 1))]
    lines = ((line.strip(), is_stdout) for text, is_stdout in streams for line in text.splitlines())
    for position, (line, is_stdout) in enumerate(lines):
        found = _URL.search(line)
        if not found or MASK in found[0] or _ASIDE.search(url := found[0].rstrip(".,;:!?)]}")):
            continue
        if is_stdout and line == url:
            yield 3, position, url
        elif _ANNOUNCES.search(line[: found.start()]):
            yield 2, position, url
        elif is_stdout:
            yield 1, position, url
