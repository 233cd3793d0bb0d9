"""A real Gitea on loopback, with the stand-ins' means of playing people and CI. `make check-gitea` installs it."""

import os
import platform
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import httpx

from tests.support.processes import wait_for

PROGRAM = os.environ.get("ONELANE_TEST_GITEA")
_PASSWORD = "only-on-loopback-1"
_SETTINGS = """\
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[repository]
DISABLE_MIGRATIONS = true
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[indexer]
ISSUE_INDEXER_TYPE = db
[oauth2]
JWT_SIGNING_ALGORITHM = HS256
"""


@contextmanager
def running():
    """Start Gitea with the users ann and bob. Gitea refuses to run as root, so root lends it to nobody."""
    with tempfile.TemporaryDirectory(prefix="gitea-") as name, socket.create_server(("127.0.0.1", 0)) as reserved:
        folder, port = Path(name), reserved.getsockname()[1]
        (folder / "custom/conf").mkdir(parents=True)
        (folder / "custom/conf/app.ini").write_text(_SETTINGS.format(port=port))
        options = {"env": {"PATH": os.environ["PATH"], "HOME": name, "GITEA_WORK_DIR": name}, "cwd": folder}
        program = _install(folder)
        if os.geteuid() == 0:
            subprocess.run(["chown", "-R", "nobody:", folder], check=True)
            options |= {"user": "nobody", "group": folder.stat().st_gid, "extra_groups": []}
        reserved.close()
        log = folder / "output"
        with log.open("w") as output:
            process = subprocess.Popen([program, "web"], stdout=output, stderr=output, process_group=0, **options)
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as http:
                wait_for(lambda: process.poll() is not None or _is_up(http), 300, log.read_text)
                assert process.poll() is None, log.read_text()
                user = f"--username ann --password {_PASSWORD} --email ann@example.com --must-change-password=false"
                subprocess.run([program, "admin", "user", "create", "--admin", *user.split()], check=True, **options)
                yield Server(http)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _install(folder):
    """Copy the program to where nobody can read it. conda-forge's is for x86-64, and so is emulated on Arm."""
    binary = shutil.copy(PROGRAM, folder / "gitea.bin")
    if (platform.system(), platform.machine()) != ("Linux", "aarch64"):
        return binary
    # With -0, the git hooks that Gitea writes name this script.
    script = folder / "gitea"
    script.write_text(f'#!/bin/sh\nexec qemu-x86_64 -L /usr/x86_64-linux-gnu -0 "$0" {shlex.quote(str(binary))} "$@"\n')
    script.chmod(0o755)
    return script


def _is_up(http):
    with suppress(httpx.TransportError):
        return http.get("/api/healthz").is_success


class Server:
    def __init__(self, http):
        self.url = str(http.base_url).rstrip("/")
        self._http, self._numbers = http, count(1)
        self.tokens = {"ann": self.token_for("ann", "all")}
        bob = {"username": "bob", "password": _PASSWORD, "email": "bob@example.com", "must_change_password": False}
        self.call("POST", "/admin/users", bob)
        self.call("POST", "/orgs", {"username": "acme"})
        self.tokens["bob"] = self.token_for("bob", "all")

    def token_for(self, user, scope):
        fields = {"name": f"token-{next(self._numbers)}", "scopes": [scope]}
        answer = self._http.post(f"/api/v1/users/{user}/tokens", json=fields, auth=(user, _PASSWORD))
        return answer.raise_for_status().json()["sha1"]

    def call(self, method, path, fields=None, user="ann"):
        headers = {"Authorization": f"token {self.tokens[user]}"}
        answer = self._http.request(method, f"/api/v1{path}", json=fields, headers=headers)
        assert answer.is_success, answer.text
        return answer.json() if answer.content else None

    def remote(self, repository, user="ann"):
        return f"{self.url.replace('//', f'//{user}:{self.tokens[user]}@')}/{repository}.git"

    def host(self, project):
        return RealGitea(self, project, f"site{next(self._numbers)}")


class RealGitea:
    """A new repository, which becomes the project's remote. So its address is worked out as a user's would be."""

    kind = "gitea"

    def __init__(self, server, project, name):
        self.server, self._project, self.repository = server, project, f"acme/{name}"
        self._root = f"/repos/{self.repository}"
        self.page = f"{server.url}/{self.repository}"
        self.settings = {"kind": "gitea"}
        self.dotenv = {"GITEA_TOKEN": server.token_for("ann", "write:repository")}
        server.call("POST", "/orgs/acme/repos", {"name": name, "default_branch": "main"})
        project.git("remote", "set-url", "origin", server.remote(self.repository))
        project.git("push", "-q", "origin", "main")
        wait_for(lambda: not server.call("GET", self._root)["empty"])

    def set_status(self, commit, name, state="success", *, description="", url=""):
        fields = {"context": name, "state": state, "description": description, "target_url": url}
        self.server.call("POST", f"{self._root}/statuses/{commit}", fields)

    def protect(self, branch="main", **rules):
        fields = {"rule_name": branch, "enable_push": False, **rules}
        self.server.call("POST", f"{self._root}/branch_protections", fields)

    def allow_only(self, method):
        styles = ("merge_commits", "squash_merge", "rebase", "rebase_explicit", "fast_forward_only_merge")
        allowed = {f"allow_{style}": style.partition("_")[0] == method for style in styles}
        self.server.call("PATCH", self._root, {"has_pull_requests": True, **allowed})

    def open(self, branch, title="New prices", *, fork=False, draft=False):
        if fork:
            self.server.call("POST", f"{self._root}/forks", {}, "bob")
        fields = {"head": f"bob:{branch}" if fork else branch, "base": "main", "title": "WIP: " * draft + title}
        return self.server.call("POST", f"{self._root}/pulls", fields, "bob" if fork else "ann")["number"]

    def close(self, number):
        self.server.call("PATCH", f"{self._root}/pulls/{number}", {"state": "closed"})

    @property
    def deploys(self):
        self._project.git("fetch", "-q")
        found = [
            (status["created_at"], status["id"], commit, status["context"].removeprefix("onelane/"), status["status"])
            for commit in self._project.git("rev-list", "--remotes").split()
            for status in self.server.call("GET", f"{self._root}/statuses/{commit}")
            if status["context"].startswith("onelane/")
        ]
        return [record[2:] for record in sorted(found)]
