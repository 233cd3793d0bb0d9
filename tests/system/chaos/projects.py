"""A storm's projects, and all that works on them beside onelane: an editor, a colleague, CI and the git server.

No kill reaches these. Every line that is written is new, so that its loss would show, and a whole file ends in `end`.
"""

import random
import subprocess
import time
from socketserver import BaseRequestHandler, ThreadingTCPServer

from tests.support.repository import Repository

OURS = [f"ours/{number}.txt" for number in range(4)]  # the editor's. The colleague writes in the first one too.
THEIRS = [f"theirs/{number}.txt" for number in range(8)]
COPIES = 5  # of each of the colleague's lines, in as many of those files
BLANK = "first\nsecond\nthird\nend\n"


class GitServer(ThreadingTCPServer):
    """Serves the remotes on loopback. Reached by its path, a remote would be half of onelane's `git push`, and die."""

    def __init__(self, world):
        super().__init__(("127.0.0.1", 0), _GitDaemon)
        self.url = f"git://127.0.0.1:{self.server_address[1]}"
        self.root = world.root
        self.env = {name: value for name, value in world.env.items() if name != "TEST_WORLD"}


class _GitDaemon(BaseRequestHandler):
    def handle(self):
        options = ["--inetd", "--export-all", "--enable=receive-pack", "--log-destination=none"]
        daemon = ["git", "daemon", *options, f"--base-path={self.server.root}"]
        subprocess.run(daemon, stdin=self.request, stdout=self.request, env=self.server.env)


class BusyProject:
    def __init__(self, world, name, server, forge_kind):
        made = world.project(name, dict.fromkeys(OURS + THEIRS, BLANK))
        self.name, self.forge = name, world.forge(made, forge_kind)
        self.remote = Repository(made.remote.path, server.env)
        self.folder = Repository(made.path, server.env, self.remote)
        self.remote.git("config", "core.logAllRefUpdates", "true")
        self.remote.git("config", "receive.autogc", "false")
        self.folder.git("remote", "set-url", "origin", f"{server.url}/{name}.git")
        self.editor, self.colleague, self.ci = Editor(self.folder), Colleague(self.folder.colleague()), Ci(self.forge)
        self.red = self.colleague.push()
        self.ci.finish(self.red, "failure")
        self.ci.finish(self.colleague.push(), "success")

    def tips(self):
        """Each commit that the remote's branch has been at, in order."""
        return [line.split()[1] for line in self.remote.read("logs/refs/heads/main").split("\n")[:-1]]


class Editor:
    """Saves and commits in the project's folder, and takes no lock.

    It reads a file afresh for each save, since a copy in a buffer would bring back a line that had been lost.
    """

    def __init__(self, folder):
        self.saved, self.committed = [], []  # lines, and the subjects of commits
        self._folder = folder
        self._resting = False

    def work(self):
        if random.random() < (0.05 if self._resting else 0.15):  # or no job that replaces its files could ever succeed
            self._resting = not self._resting
        if self._resting:
            return
        name = self.save()
        if random.random() < 0.05 or not self.committed:
            self._folder.git("add", name, check=False)  # onelane may have the index
            if self._folder.git("commit", "-m", subject := f"Keep {self.saved[-1]}", check=False).startswith("["):
                self.committed.append(subject)

    def save(self):
        name, line = random.choice(OURS), f"saved-{len(self.saved)}"
        draft = self._folder.write(".git/draft", self._folder.read(name).removesuffix("end\n") + f"{line}\nend\n")
        draft.replace(self._folder.path / name)
        self.saved.append(line)
        return name


class Colleague:
    """Pushes to several files at once, so that a kill can fall between them as onelane updates the folder."""

    def __init__(self, clone):
        self.pushed = []  # lines
        self._clone = clone

    def push(self):
        clone, line = self._clone, f"pushed-{len(self.pushed)}"
        names = random.sample(THEIRS, COPIES) + OURS[: random.random() < 0.3]
        while True:
            clone.git("fetch")
            clone.git("reset", "--hard", "origin/main")
            commit = clone.commit({name: f"{line}\n{clone.read(name)}" for name in names}, f"Add {line}")
            if "\n!" not in clone.git("push", "--porcelain", check=False):  # or else onelane's push came first
                self.pushed.append(line)
                return commit


class Ci:
    """Runs on each push. Until it is `calm` some runs fail, and half of those pass when they are run again.

    A run is long enough for a queued job to meet it, and ends soon once one waits for it.
    """

    def __init__(self, forge):
        self.green_at = {}  # by commit. None turns red again, so a deploy is right if it began after this.
        self.calm = False
        self._forge = forge
        self._seen = set()
        self._running = {}  # by commit: when its run ends

    def work(self, tips, awaited):
        now = time.monotonic()
        for commit in set(tips) - self._seen:
            self._seen.add(commit)
            self._forge.set_check(commit, state="pending")
            self._running[commit] = now + random.uniform(1, 4 if self.calm else 20)
        for commit in self._running.keys() & awaited:
            self._running[commit] = min(self._running[commit], now + 1)
        for commit in [commit for commit, end in self._running.items() if end < now]:
            del self._running[commit]
            fails = not self.calm and random.random() < 0.2
            self.finish(commit, "failure" if fails else "success")
            if fails and random.random() < 0.5:
                self._running[commit] = now + random.uniform(2, 6)

    def finish(self, commit, state):
        self._seen.add(commit)
        if state == "success":
            self.green_at[commit] = time.time()
        self._forge.set_check(commit, state=state)
