"""A program that asks the address on its stdin once. It exits with 0 for a 2xx answer, or prints what went wrong."""

import signal
import sys
from base64 import b64encode
from string import punctuation
from urllib.error import HTTPError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen


def fault(url: str) -> str | None:
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    path, query = quote(parts.path, safe=punctuation), quote(parts.query, safe=punctuation)
    # Some firewalls turn away Python's own name.
    request = Request(parts._replace(netloc=host, path=path, query=query).geturl(), headers={"User-Agent": "onelane"})
    if credentials:
        request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote(credentials).encode()).decode()}")
    try:
        urlopen(request).close()
    except HTTPError as error:
        return f"answered {error.code}"
    except Exception as error:
        reason = getattr(error, "reason", error)
        return f"could not be reached ({str(getattr(reason, 'strerror', None) or reason).strip()[:200]})"
    return None


if __name__ == "__main__":
    signal.alarm(int(sys.argv[1]))  # unlike a socket's time-out, this also ends a slow look-up or a dripping answer
    if found := fault(sys.stdin.buffer.read().decode()):
        print(found)
        sys.exit(1)
