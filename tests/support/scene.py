"""A project whose agent is the stand-in program."""

import json
import os
import shlex
import sys
from pathlib import Path

from tests.support.world import Repository

FREE = {"write": {"index.html": "There is a free tier.\n"}}


def install(world, name, start):
    """Put a program on the PATH. `start` is a shell line, which is given its arguments."""
    file = world.root / "bin" / name
    file.parent.mkdir(exist_ok=True)
    file.write_text(f'#!/bin/sh\n{start} "$@"\n')
    file.chmod(0o755)
    world.env["PATH"] = f"{file.parent}{os.pathsep}{world.env['PATH']}"


class Scene:
    """`turns` is the stand-in's script, and `settings` goes into the project's table.

    The stand-in keeps its records outside the worktree, so it has no sandbox.
    """

    def __init__(self, world, turns, settings="", *, agent="claude", secrets=None, files=None):
        self._world = world
        self.site = world.project(files=files)
        stand_in = Path(__file__).with_name("agent_stand_in.py")
        install(world, agent, f"exec {shlex.join([sys.executable, '-IS', str(stand_in), agent])}")
        (world.root / "agent.json").write_text(json.dumps(turns))
        chosen = f'{{ {"command" if agent == "plain" else "preset"} = "{agent}", sandbox = false }}'
        deploy = 'targets.production.steps = "echo $ONELANE_COMMIT >> $TEST_WORLD/deployed"'
        deploy = "" if "production.steps" in settings else deploy
        world.configure(f'[projects.site]\npath = "{self.site}"\nagent = {chosen}\n{deploy}\n{settings}\n', secrets)

    def worktree(self, change=1):
        return Repository(self._world.home / "worktrees" / str(change), self._world.env)

    @property
    def calls(self):
        """How the agent was started, each time."""
        return [json.loads(line) for line in self._lines("calls")]

    @property
    def deployed(self):
        return self._lines("deployed")

    def published(self, name="index.html"):
        return self.site.remote.git("show", f"main:{name}")

    def run(self, line, code=0):
        """What a terminal prints for a command that ends with this exit code."""
        done = self._world.onelane(line)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def _lines(self, name):
        file = self._world.root / name
        return file.read_text().splitlines() if file.exists() else []
