"""One connection to PostgreSQL: a safe address, a deadline on every call, and errors with their remedies.

No error here ever shows the address, which holds a password.
"""

import re
import select
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Any

from onelane.jobs.config.env import DATABASE
from onelane.jobs.errors import StoreError

try:
    import psycopg2
    from psycopg2.extensions import POLL_OK, POLL_READ, parse_dsn
except ImportError:
    raise StoreError(
        f"{DATABASE} is set, but PostgreSQL's driver is not installed. "
        "Add it with `pipx install --force '/path/to/onelane[postgres]'`."
    ) from None

DEADLINE = 5  # seconds of silence from the server, after which a connection is given up

_FORM = "postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
_URL = re.compile(r"postgres(?:ql)?://(?:[^@/]*@)?[^@]*")  # with a further @, part of a password would be the host

# libpq gives a failure to connect no code, so those are known by their words.
_REMEDIES = {
    "password|authentication|role .* (does not exist|is not permitted)": f"Check the user and password in {DATABASE}.",
    "database .* does not exist": f"Create it, or correct its name in {DATABASE}.",
    "pg_hba.conf": "Allow this machine in the server's pg_hba.conf.",
    "not support SSL": "Turn on `ssl` in the server's settings.",
    "certificate": f"Add `sslrootcert=FILE` to {DATABASE}, and use the host name that is in the server's certificate.",
    "too many|connection slots": "Raise the server's `max_connections`.",
    "": f"Check that the server is running, and that this machine can reach the host and port in {DATABASE}.",
}
_REFUSALS = {
    "25006": f"Point {DATABASE} at the primary server, and not at a replica.",
    "42501": "A host needs the login that owns the database. A guest's can only take locks.",
    "42P01": f"Check the name in {DATABASE}, or run `onelane join` if the database is new.",
    "42883": f"Check the name in {DATABASE}. If it is right, run `onelane join` on a host first.",
    "42P07": "Give onelane an empty database of its own.",
    "53100": "Free some space on the server's disk, then try again.",
}


class Lost(StoreError):
    """There is no connection, or no longer one. `silent` says that the deadline has been waited out."""

    silent = False


class Refused(StoreError):
    """The server answered a statement with an error. `code` is its SQLSTATE, and `detail` its own words."""

    code = detail = ""


class DatabaseAddress:
    """Where the database is. Beyond this machine, the server must prove who it is."""

    def __init__(self, url: str) -> None:
        try:
            settings = parse_dsn(url) if _URL.fullmatch(url) else {}
        except (psycopg2.Error, ValueError):
            settings = {}
        ports = settings.get("port", "")
        if not settings.get("host") or not settings.get("dbname") or not re.fullmatch(r"[0-9,]*", ports):
            raise StoreError(
                f"{DATABASE} is not an address like {_FORM}. In a password, write @ as %40, / as %2F and % as %25."
            )
        self.name = f"{settings['dbname']} at {settings['host']}{ports and ':'}{ports}"
        self.local = all(map(_is_local, settings.get("hostaddr", settings["host"]).split(",")))
        if not self.local and settings.setdefault("sslmode", "verify-full") != "verify-full":
            raise StoreError(
                f"The database {self.name} is on another machine, and whoever can pose as it can run jobs here. Set "
                f"`sslmode=verify-full` in {DATABASE}, with `sslrootcert=FILE` for the authority of its certificate."
            )
        self.settings = {"application_name": "onelane", **settings, "client_encoding": "UTF8"}


def _is_local(host: str) -> bool:
    try:
        return host == "localhost" or host.startswith("/") or ip_address(host).is_loopback
    except ValueError:
        return False


class Connection:
    """It is asynchronous only so that a wait can end: a blocking call to a silent server would last for hours."""

    def __init__(self, address: DatabaseAddress) -> None:
        self._name = address.name
        try:
            self._raw = psycopg2.connect(async_=True, **address.settings)
        except psycopg2.Error as error:
            raise self._lost(error) from None
        with self._explained():
            self._wait()

    @property
    def closed(self) -> bool:
        return bool(self._raw.closed)

    @property
    def tls(self) -> str | None:
        """The version of TLS that is in use, if any."""
        version: str | None = self._raw.info.ssl_attribute("protocol")
        return version

    def fill(self, sql: str, values: Mapping[str, object] | None) -> str:
        """A statement with its values quoted in it."""
        with self._explained():
            return str(self._raw.cursor().mogrify(sql, values), "utf-8")

    def run(self, sql: str, values: Mapping[str, object] | None = None) -> list[Any]:
        """Send statements in one round trip, and return the rows of the last."""
        with self._explained():
            cursor = self._raw.cursor()
            cursor.execute(sql, values)
            self._wait()
            return [] if cursor.description is None else cursor.fetchall()

    def round_trip(self) -> float:
        """Ask the server for nothing, and return how many seconds that took."""
        started = time.perf_counter()
        self.run("SELECT")
        return time.perf_counter() - started

    def notifications(self, timeout: float) -> list[str]:
        """Wait for notifications, and return their payloads. After a quiet wait, check that the server is there."""
        if not self._raw.notifies and not self._ready(select.POLLIN, timeout):
            self.round_trip()
        with self._explained():
            self._wait()
        heard, self._raw.notifies = self._raw.notifies, []
        return [notification.payload for notification in heard]

    def close(self) -> None:
        self._raw.close()

    def _wait(self) -> None:
        try:
            while (state := self._raw.poll()) != POLL_OK:
                if not self._ready(select.POLLIN if state == POLL_READ else select.POLLOUT, DEADLINE):
                    raise TimeoutError(f"no answer in {DEADLINE} s")
        except psycopg2.Error:
            raise
        except BaseException:  # such as Ctrl-C. The answer that is still to come would be taken for the next one's.
            self.close()
            raise

    def _ready(self, event: int, timeout: float) -> bool:
        poller = select.poll()
        poller.register(self._raw.fileno(), event)
        return bool(poller.poll(1000 * timeout))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (psycopg2.Error, TimeoutError) as error:
            if isinstance(error, psycopg2.Error) and error.pgcode and not self.closed:
                raise self._refused(error.pgcode, error.diag.message_primary or "") from None
            self.close()
            raise self._lost(error) from None

    def _refused(self, code: str, detail: str) -> Refused:
        remedy = _REFUSALS.get(code, "The server's log has the details.")
        refused = Refused(f"The database {self._name} refused a statement ({detail}). {remedy}")
        refused.code, refused.detail = code, detail
        return refused

    def _lost(self, error: Exception) -> Lost:
        detail = re.sub(r"^connection to server .*? failed: |FATAL: +", "", str(error).strip()).partition("\n")[0]
        remedy = next(remedy for words, remedy in _REMEDIES.items() if re.search(words, detail))
        lost = Lost(f"The database {self._name} cannot be reached ({detail.rstrip('.')}). {remedy}")
        lost.silent = isinstance(error, TimeoutError)
        return lost
