"""A real PostgreSQL of the tests' own, on a free port of loopback. It has no Unix socket, and asks for a password."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import closing, suppress
from contextvars import Context
from itertools import count
from pathlib import Path

import psutil

from onelane.jobs.errors import StoreError
from onelane.jobs.process.kill import running
from onelane.jobs.store.postgres import Postgres
from tests.support.processes import wait_for

# Debian keeps the server's programs off the PATH.
_DEBIAN = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda folder: float(folder.parent.name), reverse=True)
INITDB = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *map(str, _DEBIAN)]))
MISSING = "needs PostgreSQL's server programs (initdb and postgres)"


def _free_port():
    """One below those that the system gives out, or another connection could take it while the server is stopped."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", 20_000 + secrets.randbelow(12_000))) as free:
            return free.getsockname()[1]


class Server:
    """Use it in a `with`. Settings are the server's own. Without `fsync="on"` it outlasts a crash, but no power cut."""

    def __init__(self, **settings):
        self.password = secrets.token_hex(12)
        self.folder = Path(tempfile.mkdtemp(prefix="onelane-postgres-"))  # another user cannot enter pytest's
        self._settings = {"fsync": "off", "max_connections": 300, "shared_buffers": "32MB"}
        # A server that is stopping waits this long for a client that has connected over a cut link.
        self._settings |= {"authentication_timeout": 6} | settings
        self._numbers = count(1)
        self._process = None
        self._user = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
        self.port = _free_port()

    def __enter__(self):
        password = self.keep("password", self.password.encode())
        options = ["--username=onelane", f"--pwfile={password}", "--auth=scram-sha-256", "--encoding=UTF8"]
        assert self._run("initdb", *options, "--no-locale", "--no-sync").wait() == 0, self.log
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def start(self, **settings):
        assert not self._process or self._process.poll() is not None, (
            "It is running, and a second would take its place."
        )
        self._settings |= settings
        own = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        self._process = self._run("postgres", *(f"--{name}={value}" for name, value in (self._settings | own).items()))

        def ready():
            assert self._process.poll() is None, self.log
            with suppress(StoreError):
                return Context().run(self.query, "SELECT 1")  # apart from any `waiting_for_store` around the caller

        wait_for(ready, explain=lambda: self.log)

    def stop(self, crash=False):
        """After a crash, the next start recovers from the write-ahead log."""
        if self._process.poll() is None:
            children = psutil.Process(self._process.pid).children()
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(60)
            wait_for(lambda: not any(map(running, children)), explain=lambda: self.log)  # not by ID: those are reused

    def url(self, database, port=None):
        """A database's address, or its address by way of a proxy's port."""
        return f"postgresql://onelane:{self.password}@127.0.0.1:{port or self.port}/{database}"

    def create(self):
        """Make an empty database, and return its name."""
        name = f"test_{next(self._numbers)}"
        self.query(f"CREATE DATABASE {name}")
        return name

    def drop(self, database):
        if self._process.poll() is None:  # or this error would hide the one that left the server stopped
            self.query(f"DROP DATABASE {database} WITH (FORCE)")

    def query(self, sql, values=(), database="postgres"):
        with closing(Postgres(self.url(database))) as connection:
            return connection.query(sql, values)

    def keep(self, name, content):
        """Write a file that only the server may read, and return its path."""
        file = self.folder / name
        file.write_bytes(content)
        file.chmod(0o600)
        os.chown(file, self.folder.stat().st_uid, -1)
        return file

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _run(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [Path(INITDB).resolve().with_name(program), "-D", self.folder / "data", *arguments]
            env = {"PATH": os.defpath, "LC_ALL": "C"}
            return subprocess.Popen(command, cwd=self.folder, env=env, stdout=log, stderr=log, **self._user)
