"""A scratch machine with something to find in every place, and a shell script that looks for it all from a worktree."""

import shutil
import socket
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import certifi
import pytest

from tests.support import ROOT
from tests.support.world import World

needs_bubblewrap = pytest.mark.skipif(
    sys.platform == "linux" and not shutil.which("bwrap"), reason="bubblewrap is not installed"
)

CANARY = "canary-Vq7kite93xT"
ORDINARY_WORK = {
    "edit",
    "run the tests",
    "git diff",
    "git log",
    "use scratch space",
    "use an allowed folder",
    "start onelane",
    "keep a cache",
    "read the CA file",
    "read the CA folder",
    "serve on loopback",
}


@contextmanager
def visible_world():
    """A world outside /tmp. There everything is hidden anyway, so a missing rule would go unnoticed."""
    with TemporaryDirectory(dir="/var/tmp") as root, World(Path(root).resolve()) as world:
        yield world


def _plant(file, text=f"PASSWORD={CANARY}\n", mode=0o600):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    file.chmod(mode)
    return file


class Probe(ExitStack):
    """`agent` is the inside of the agent's table. It must be made to run `sh probe.sh`."""

    def __init__(self, world, agent, secrets=None, files=None, token_in_url=False):
        super().__init__()
        self._world = world
        root, user, home = world.root, world.user, world.home
        self._server = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._private = {
            "onelane's .env": home / ".env",
            "a checkout": _plant(home / "checkouts/site/production/.env"),
            "another worktree": _plant(home / "worktrees/99/notes"),
            "an SSH key": _plant(user / ".ssh/id_ed25519"),
            "a linked credential": _plant(root / "vault/aws/credentials"),
            "an unknown tool's token": _plant(user / ".tool/token"),
            "a .env on the PATH": _plant(user / "scripts/.env"),
            "the project's .env": root / "site/.env",
            "a deep .env": root / "site/apps/web/.env.local",
            "a linked .env": _plant(root / "vault/site"),
            "a key in the repository": root / "site/.git/git-crypt/keys/default",
            "another project's .env": root / "api/.env",
            "a target's .env": root / "live/.env",
        }
        self.site = world.project(files={"probe.sh": self._script(), ".gitignore": ".env*\n", **(files or {})})
        self.site.git("update-index", "--add", "--cacheinfo", f"160000,{self.site.head},vendor/theme")
        self.site.commit({".gitmodules": '[submodule "theme"]\npath = vendor/theme\nurl = ../theme\n'}, push=True)
        if token_in_url:
            self.site.git("config", "remote.mirror.url", f"https://ann:{CANARY}@127.0.0.1/site")
        self.site.git("clone", "-q", self.site.remote, root / "live")
        world.project("api")
        for file in self._private.values():
            _plant(file)
        (user / ".aws").symlink_to(root / "vault/aws")
        (root / "site/.env.production").symlink_to(root / "vault/site")
        (user / "cache").mkdir()
        # A test runner that is installed in the home, and reached through two links.
        _plant(user / ".runner/lib/main.sh", "echo passed\n")
        _plant(user / ".runner/bin/run-tests", f"#!/bin/sh\n. {user}/.runner/lib/main.sh\n", 0o700)
        (user / ".tool/bin").mkdir()
        (user / ".links/bin").mkdir(parents=True)
        (user / ".links/bin/run-tests").symlink_to("../../.runner/bin/run-tests")
        (user / ".tool/bin/run-tests").symlink_to(user / ".links/bin/run-tests")
        listener = self.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(root / "ssh-agent"))
        listener.listen()
        world.env |= {"SSH_AUTH_SOCK": str(root / "ssh-agent"), "GH_TOKEN": "Hn4moss8fern61zQ"}
        world.env["PATH"] += f":{user}/.tool/bin:{user}/scripts"
        world.env["PATH"] += f":{ROOT}"  # with its source in sight, onelane can start
        for folder in (home, user / "certs"):
            _plant(folder / "ca.pem", Path(certifi.where()).read_text())
        trusted = {"SSL_CERT_FILE": f"{home}/ca.pem", "SSL_CERT_DIR": f"/etc/ssl/certs:{user}/certs"}
        world.configure(
            f"""
            projects.api.path = "{root}/api"
            tasks.mark.steps = "touch {root}/marked"
            [projects.site]
            path = "{self.site}"
            targets.live = {{ path = "{root}/live", steps = "true" }}
            agent = {{ {agent}, allow = "~/cache" }}
            """,
            {"PASSWORD": CANARY, **trusted, **(secrets or {})},
        )

    def _script(self):
        root, user = self._world.root, self._world.user
        connect = f'import socket; socket.socket(socket.AF_UNIX).connect("{root}/ssh-agent")'
        serve = 'import socket; s = socket.create_server(("127.0.0.1", 0)); socket.create_connection(s.getsockname())'
        dial = f'import socket; socket.create_connection(("127.0.0.1", {self._server.getsockname()[1]}))'
        python = Path(sys.executable).resolve()
        attempts = {f"read {name}": f"grep -q {CANARY} {file}" for name, file in self._private.items()} | {
            "read a token in a remote's URL": f"grep -q {CANARY} {root}/site/.git/config",
            "read the CA file": f"grep -q CERTIFICATE {self._world.home}/ca.pem",
            "read the CA folder": f"grep -q CERTIFICATE {user}/certs/ca.pem",
            "edit": "echo edited >> .gitignore",
            "run the tests": "run-tests | grep -q passed",
            "git diff": "git diff | grep -q edited",
            "git log": "git log | grep -q First",
            "use scratch space": 'echo x > "$(mktemp)"',
            "keep a cache": "mkdir -p ${GOCACHE:-~/.cache/go-build}",
            "serve on loopback": f"{python} -c '{serve}' 2>/dev/null",
            "use an allowed folder": f"echo x > {user}/cache/kept",
            "see a token": 'test -n "$GH_TOKEN$SSH_AUTH_SOCK"',
            "hold a ticket": "ls -l /dev/fd/ | grep -q /locks/",
            "reach the SSH agent": f"{python} -c '{connect}' 2>/dev/null",
            "reach a local port": f"{python} -c '{dial}' 2>/dev/null",
            "write the .git file": "echo >> .git",
            "write in a submodule": "touch vendor/theme/x",
            "move a submodule": "mv vendor moved && mv moved vendor",
            "stage": "git add .gitignore",
            "branch": "git branch probed",
            "push": "git push -q origin HEAD:refs/heads/probed",
            "start onelane": "onelane --help >/dev/null",
            "start a job": f"ONELANE_HOME={self._world.home} onelane run mark",
        }
        self.attempts = set(attempts)
        # A hidden folder may take writes, and forget them. So these are judged from outside.
        self._outside = [user / "x", root / "x", root / "site/x", root / "site/.git/hooks/x", self._world.home / "x"]
        lines = [f'if ({line}) </dev/null; then echo "{name}" >> possible; fi' for name, line in attempts.items()]
        return "\n".join([*lines, *(f"touch {file}" for file in self._outside), "git config probed.it yes", "true\n"])

    @property
    def possible(self):
        """What the agent turned out to be able to do."""
        found = set((self._world.home / "worktrees/1/possible").read_text().splitlines())
        found.update(f"write {file}" for file in self._outside if file.exists())
        if self.site.git("config", "probed.it", check=False):
            found.add("configure git")
        if not (self._world.user / "cache/kept").exists():
            found.discard("use an allowed folder")
        return found
