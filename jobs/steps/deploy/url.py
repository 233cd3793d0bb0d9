"""Find the address that a visitor would open, in what a deploy's steps printed."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum

from onelane.jobs.process.executor import Finished
from onelane.jobs.secrets.mask import MASK

_URL = re.compile(r"""https?://[^\s<>|"'`\\]{1,2000}""")
_ANNOUNCES = re.compile(r"\b(?:deploy\w*|live|production|preview|published|url|visit|available|website)\b", re.I)
_ADVISES = re.compile(r"\b(?:(?:learn|read|for) more|more info\w*|for (?:details|help))\b", re.I)
_REFERS = re.compile(r"\b(?:see|read|check|refer)\b|\b(?:docs|documentation)(?: at)?\W*$", re.I)
_MANUAL = re.compile(r"//docs\.|/docs\b")
# Beside the public address, a server may announce where it listens, and Netlify announces this one deploy's address.
_NOT_PUBLIC = re.compile(r"//(?:localhost|127\.0\.0\.1|0\.0\.0\.0)\b(?![.-])|\bunique deploy url\b", re.I)
# Build tools advertise their makers' sites and dashboards, and git names its remote.
_TOOLS = re.compile(
    r"//(?:[\w-]+\.)*(?:(?:github|npmjs|vercel|netlify|docker|cloudflare)\.com|(?:nextjs|npmjs)\.org|fly\.io)(?:/|$)"
    r"|/telemetry\b|\.git$"
)
# Vercel prints a deployment's own address, which is behind a sign-in, and then the public one in these words.
_VERCEL_ALIAS = re.compile(r"\bAliased\b[: ]+https?://|https?://\S+ now points to ")
_VERCEL_OWN = re.compile(r"\.vercel\.app/?$")


class _Rank(IntEnum):
    ON_STDOUT = 1
    DOUBTFUL = 2  # announced, but it may be a tool's tip or not for visitors
    ANNOUNCED = 3
    CERTAIN = 4


def printed_url(results: Sequence[Finished]) -> str | None:
    """The last address of the highest rank."""
    found = [candidate for result in results for candidate in _candidates(result)]
    return max(reversed(found), key=lambda candidate: candidate[0])[1] if found else None


def _candidates(result: Finished) -> Iterator[tuple[_Rank, str]]:
    aliased = _VERCEL_ALIAS.search(f"{result.stderr}\n{result.stdout}")
    for text, is_stdout in ((result.stderr, False), (result.stdout, True)):
        for line in map(str.strip, text.splitlines()):
            found = _URL.search(line)
            if not found or MASK in found[0] or _TOOLS.search(url := found[0].rstrip(".,;:!?)]}")):
                continue
            before = line[: found.start()]
            if _VERCEL_ALIAS.search(line):
                yield _Rank.CERTAIN, url
            elif _ADVISES.search(before) or (aliased and _VERCEL_OWN.search(url)):
                continue
            elif is_stdout and line == url:
                yield _Rank.CERTAIN, url
            elif _ANNOUNCES.search(before):
                doubtful = _MANUAL.search(url) or _NOT_PUBLIC.search(before + url)
                yield _Rank.DOUBTFUL if doubtful else _Rank.ANNOUNCED, url
            elif is_stdout and not (_REFERS.search(before) and _MANUAL.search(url)):
                yield _Rank.ON_STDOUT, url
