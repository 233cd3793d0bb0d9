"""Proxy and certificate settings. A service has no shell to set them, so they may be in `.env`."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import ssl

CA_FILES = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
_NAMES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_DIR", *CA_FILES)


def settings(stored: Mapping[str, str], real: Mapping[str, str]) -> dict[str, str]:
    """The network settings in `.env` (`stored`) and in the real environment, which wins whatever a name's case."""
    overruled = {name.upper() for name, value in real.items() if value and stored.get(name) != value}
    given = [*((name, value) for name, value in stored.items() if name.upper() not in overruled), *real.items()]
    return {name: value for name, value in given if value and name.upper() in _NAMES}


def trust(variables: Mapping[str, str] = os.environ) -> "ssl.SSLContext":
    """The system's certificate authorities, those that the environment names, and the public ones.

    Without certifi, python.org's Python for macOS would have none, and SSL_CERT_FILE would replace them.
    """
    import ssl  # late, since every job reads the settings above and few connect to anything

    import certifi

    context = ssl.create_default_context()
    for file in filter(None, (certifi.where(), *map(variables.get, CA_FILES))):
        with suppress(OSError):  # it may be meant for another tool. `doctor` reports it.
            context.load_verify_locations(file)
    return context


def proxy_for(scheme: str, proxies: Mapping[str, str]) -> str | None:
    """The proxy's address, from settings as urllib names them. As for curl, it may be written without `http://`."""
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def reason(error: Exception) -> str:
    """Why a connection failed, without the numbers that mean nothing to people."""
    return re.sub(r"\[Errno -?\d+\] | \(_ssl\.c:\d+\)", "", str(error)).strip() or type(error).__name__
