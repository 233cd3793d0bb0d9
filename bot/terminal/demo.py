"""`onelane demo`: the real program, in a scratch home, with jobs that compete for one repository."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from onelane.bot.terminal.output import Printer
from onelane.jobs.errors import OnelaneError
from onelane.jobs.git.command import Git, GitError
from onelane.jobs.process.executor import DirectExecutor
from onelane.jobs.text import short

_CONFIGURATION = """\
[projects.site]
path = "~/site"
check = "grep -q footer index.html"

[projects.site.targets.production]
steps = ["echo uploading; sleep 1", "cp index.html ~/www/ && echo $ONELANE_COMMIT > ~/www/VERSION"]

[tasks.backup]
steps = "echo this task has a lock of its own, so it waits for nobody"
"""
_AGENT = """
echo "editing index.html, and it is half written"
printf '<h1>Hello</h1>\\n<foo' > index.html
read -r _
printf 'ter>Made by an agent</footer>\\n' >> index.html
echo "done editing"
"""
_COLOURS = {"agent": "magenta", "ship": "green", "deploy": "cyan", "backup": "yellow", "status": "blue"}


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="onelane-demo-") as scratch, ExitStack() as started:
        try:
            _run(_Demo(Path(scratch).resolve(), started))
        except GitError as error:
            raise OnelaneError(f"The demo needs git, and could not use it: {error}") from None


def _run(demo: "_Demo") -> None:
    demo.set_up()
    demo.narrate("An agent takes the lock of the project `site`, and starts to edit it.")
    agent = demo.start("agent", ["lock", "site", "--label", "agent", "--", "sh", "-c", _AGENT], "lock site -- agent.sh")
    agent.show_lines(until="half written")
    demo.narrate("A ship and a deploy arrive. Without the lock, they would publish half a file.")
    ship = demo.start("ship", ["ship", "site:", "add", "a", "footer"])
    ship.show_lines(until="is next")
    deploy = demo.start("deploy", ["deploy", "site"])
    deploy.show_lines(until="in line")
    demo.narrate("Other work goes on meanwhile, and anyone can see the queue.")
    codes = [demo.start("backup", ["run", "backup"]).finish(), demo.start("status", ["status"]).finish()]
    demo.narrate("The agent finishes. Each job then starts by itself, in order of arrival.")
    codes += [agent.finish(), ship.finish(), deploy.finish()]
    if any(codes):
        raise OnelaneError("A command in the demo failed. Its lines above say why.")
    demo.show_result()


class _Demo:
    """A scratch home with one project, in which commands are started and narrated."""

    def __init__(self, root: Path, started: ExitStack) -> None:
        self._root = root
        self._started = started
        self.say = Printer(sys.stdout).say
        # With a home of its own, neither onelane nor git reads or writes anything of the user's.
        self._env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ}
        self._env |= {"HOME": str(root), "LOGNAME": "demo", "GIT_CONFIG_NOSYSTEM": "1", "PYTHONUTF8": "1"}
        self._git = Git(DirectExecutor(self._env), str(root / "site")).output

    def set_up(self) -> None:
        for folder in ("site", "www", ".onelane"):
            (self._root / folder).mkdir(mode=0o700)
        (self._root / ".onelane" / "onelane.toml").write_text(_CONFIGURATION)
        (self._root / ".gitconfig").write_text("[user]\nname = Demo\nemail = demo@example.com\n")
        (self._root / "site" / "index.html").write_text("<h1>Hello</h1>\n")
        self._git("init", "--bare", "--initial-branch=main", "../remote.git")
        self._git("init", "--initial-branch=main")
        self._git("add", "index.html")
        self._git("commit", "--message=Start the site")
        self._git("remote", "add", "origin", "../remote.git")
        self._git("push", "--set-upstream", "origin", "main")

    def narrate(self, text: str) -> None:
        self.say(f"\n{text}\n", "bold")

    def start(self, name: str, arguments: list[str], shown_as: str | None = None) -> "_RunningCommand":
        self.say(f"{name:>6} $ onelane {shown_as or ' '.join(arguments)}", _COLOURS[name])
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "onelane.bot.cli", *arguments],
            cwd=self._root / "site",
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        self._started.enter_context(process)
        self._started.callback(process.send_signal, signal.SIGINT)  # after Ctrl-C, nothing outlives its scratch home
        return _RunningCommand(name, process, self)

    def show_result(self) -> None:
        version = (self._root / "www" / "VERSION").read_text().strip()
        pushed = self._git("--git-dir=../remote.git", "rev-parse", "main")
        self.narrate(f"Deployed: {self._git('log', '-1', '--format=%h %s', version)}")
        self.say((self._root / "www" / "index.html").read_text())
        if version != pushed:
            raise OnelaneError(f"The remote is at {short(pushed)}, which is not what was deployed.")
        self.say("That is the remote's latest commit, with the whole edit. To use onelane yourself: onelane init")


class _RunningCommand(NamedTuple):
    """A process of the demo. Only one has anything to say at a time, so each is read when its turn comes."""

    name: str
    process: subprocess.Popen[str]
    demo: _Demo

    def show_lines(self, until: str | None = None) -> None:
        """Show its lines under its name, up to the one that holds `until`, or else to their end."""
        for line in self.process.stdout or ():
            self.demo.say(f"{self.name:>6} │ {line.rstrip()}", _COLOURS[self.name])
            if until and until in line:
                return

    def finish(self) -> int:
        assert self.process.stdin
        self.process.stdin.close()
        self.show_lines()
        return self.process.wait()
