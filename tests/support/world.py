"""The tests' driver: a scratch machine with a home, the real program, and stand-ins on loopback for what it talks to.

    def test_something(world, site):                  # site.remote is bare, and site.colleague() clones it
        site.configure(site.target(), check="true")   # or world.configure(text); both list Ann and Bob as users
        site.write("index.html", "new")
        world.succeeds("ship site")                   # the real program, in a terminal
        assert world.host.page == "new"
        slack = world.serve()                         # the real bot, and the stand-in that it talks to

A step that must stay busy runs `world.gate("name")`, and goes on at `world.open("name")`.
"""

import json
import os
import shlex
import subprocess
import textwrap
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

import psutil

from onelane.jobs.commands import line
from onelane.jobs.store import Store
from tests.support.forge_stand_in import STAND_INS
from tests.support.host import Host, serving
from tests.support.processes import ONELANE, wait_for
from tests.support.project import ONE_PAGE, Project
from tests.support.repository import Repository
from tests.support.slack_stand_in import Slack

SLACK_TABLE = '\n[slack]\nchannel = "C0DEPLOYS"\nusers = ["U0ANN", "U0BOB"]\n'


def offers(job):
    """The commands that a job's buttons hold."""
    return [line(offer.command) for offer in job.progress.offers]


class World:
    def __init__(self, root):
        self.root = root
        self.user = root / "user"
        self.home = self.user / ".onelane"
        self.home.mkdir(parents=True, mode=0o700)
        (self.user / ".gitconfig").write_text(
            "[user]\nname = Machine\nemail = machine@example.com\n[init]\ndefaultBranch = main\n"
        )
        self.env = {
            "PATH": f"{Path(ONELANE).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.user),
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
            "TEST_WORLD": str(root),  # inherited by everything that this test starts
        }
        self.slack = None
        self.bot = None
        self._started = []
        self._store = None
        self._stack = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, failed, *_):
        with self._stack:
            self._end_processes()
            if self._store:
                self._store.close()
        print(self.bot_log)
        if not failed:
            assert "Traceback" not in self.bot_log
            assert not self.slack or self.slack.violations == []

    def project(self, name="site", files=None, folder=None):
        """Make a project whose first commit is on its bare remote."""
        return Project(self, name, self.root / (folder or name), files or ONE_PAGE)

    def install(self, name, script):
        """Put a shell script on the PATH."""
        file = self.root / "bin" / name
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
        self.env["PATH"] = f"{file.parent}{os.pathsep}{self.env['PATH']}"

    def configure(self, text, secrets=None):
        text = textwrap.dedent(text)
        draft = self.home / "draft"
        draft.write_text(text if "[slack]" in text else text + SLACK_TABLE)
        if secrets:
            (self.home / ".env").write_text(
                "".join(f"{name}={shlex.quote(value)}\n" for name, value in secrets.items())
            )
        draft.replace(self.home / "onelane.toml")

    def start(self, *arguments, env=None, cwd=None, through=(), **options):
        """Start the program, perhaps `through` a launcher. A single argument is split at its spaces."""
        words = arguments[0].split() if len(arguments) == 1 else [str(argument) for argument in arguments]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = pipes | {"text": True, "start_new_session": True} | options
        self._started.append(
            subprocess.Popen([*through, ONELANE, *words], env=self.env | (env or {}), cwd=cwd or self.user, **options)
        )
        return self._started[-1]

    def onelane(self, *arguments, **options):
        """Run the program to its end."""
        process = self.start(*arguments, **options)
        stdout, stderr = process.communicate(timeout=120)
        assert "Traceback" not in stdout + stderr, stdout + stderr
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def json(self, *arguments, **options):
        words = arguments[0].split() if len(arguments) == 1 else arguments
        done = self.onelane(words[0], "--json", *words[1:], **options)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    job = json

    def output(self, command, code=0):
        """Run a command that must end with this exit code, and return all that it printed."""
        done = self.onelane(command)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def run_job(self, *arguments, **options):
        """Run a command, and return its job as the store has it."""
        return self.store.jobs[self.job(*arguments, **options)["id"]]

    def succeeds(self, *arguments, **options):
        job = self.run_job(*arguments, **options)
        assert job.state == "succeeded", job.explanation
        return job

    def fails(self, *arguments, saying, **options):
        job = self.run_job(*arguments, **options)
        assert job.state == "failed", job.progress
        assert saying in job.explanation
        return job

    @cached_property
    def host(self):
        return self._stack.enter_context(serving(Host(self.root / "live")))

    def forge(self, project, kind="github"):
        """Start a stand-in for a forge that has a project's remote."""
        return self._stack.enter_context(serving(STAND_INS[kind](project.remote)))

    def worktree(self, change=1):
        return Repository(self.home / "worktrees" / str(change), self.env)

    @property
    def agent_calls(self):
        """How the agent stand-in was started, each time."""
        return [json.loads(call) for call in self.lines("calls")]

    def lines(self, name):
        """The lines that steps have written to a file in the root, if any."""
        file = self.root / name
        return file.read_text().splitlines() if file.exists() else []

    def open_slack(self, **options):
        self.slack = self.slack or self._stack.enter_context(Slack(**options))
        return self.slack

    def serve(self, *, wait=True, env=None, through=(), **options):
        """Start the bot, or start it again. Options go to the stand-in, the first time."""
        slack = self.open_slack(**options)
        connected = self.bot_log.count("Connected to Slack")
        with (self.root / "serve.log").open("a") as log:
            self.bot = self.start("serve", env=slack.env | (env or {}), through=through, stdout=log, stderr=log)
        if wait:
            wait_for(lambda: self.bot_log.count("Connected to Slack") > connected or self.bot.poll() is not None)
            assert self.bot.poll() is None, self.bot_log
        return slack

    def stop_bot(self, kill=False):
        self.bot.kill() if kill else self.bot.terminate()
        self.bot.wait(30)

    @property
    def bot_log(self):
        log = self.root / "serve.log"
        return log.read_text() if log.exists() else ""

    @property
    def store(self):
        self._store = self._store or Store(self.home)
        return self._store

    def edit_job(self, number, **columns):
        """Change a job's row as no transition would, such as to make it older."""
        self.store.jobs._update("id = ?", number, **columns)

    def wait_for_job(self, number, *states):
        """Wait until a job is in one of the states or, without any, has ended. Return its record."""

        def reached():
            job = self.store.jobs.get(number)
            return job if job and (job.state in states if states else job.finished) else None

        return wait_for(reached, explain=lambda: f"{self.store.jobs.get(number)}\n{self.bot_log}")

    def wait_for_question(self, number, times=1):
        """Wait until a job has asked so many times, and return its card."""
        wait_for(
            lambda: (job := self.store.jobs.get(number)) and (job.finished or len(job.approvals) == times - 1),
            explain=self.slack.transcript,
        )
        job = self.wait_for_job(number, "asking", "succeeded", "failed", "skipped")
        assert job.state == "asking", job

        def card():
            asking = (card for card in self.slack.messages() if "Decline" in card.buttons)
            return next((card for card in asking if card.buttons["Decline"].endswith(job.question.token)), None)

        return self.slack.wait_for(card)

    def gate(self, name):
        """A shell line that says it has arrived, and waits until the gate is opened."""
        return f"echo $$ > {self.root}/{name}.at; until [ -e {self.root}/{name}.open ]; do sleep 0.05; done"

    def wait_at(self, name):
        """Wait until a step is at the gate, and return its shell's process ID."""
        file = self.root / f"{name}.at"
        return int(wait_for(lambda: file.exists() and file.read_text(), explain=lambda: self.bot_log))

    def open(self, name):
        (self.root / f"{name}.open").touch()

    def processes(self):
        """Every live process that this test started, at any remove."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_WORLD") == str(self.root):
                    found.append(process)
        return found

    def _end_processes(self):
        for process in self._started:
            process.kill()
        while left := self.processes():
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
        for process in self._started:
            with process:
                pass
