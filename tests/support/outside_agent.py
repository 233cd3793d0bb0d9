"""A stand-in for Claude Code or Codex in someone's terminal: it runs onelane's hooks, and commands, as they do."""

import json
import subprocess
import sys

from onelane.bot.setup.integrate import hooks

_PROGRAM = """
import json, subprocess, sys
for line in sys.stdin:
    command, given = json.loads(line)
    done = subprocess.run(command, shell=True, input=given, text=True, capture_output=True, start_new_session=True)
    print(json.dumps([done.returncode, done.stdout + done.stderr]), flush=True)
"""


class OutsideAgent:
    """Its calls return an exit code and the output. It has no variable that gives it away, unless `env` has."""

    def __init__(self, world, folder, tool="claude", *, wait=0, idle=300, env=None):
        self.hooks = hooks.wanted(tool, world.home, "site", folder, wait, idle)
        self.event = {"session_id": "first", "cwd": str(folder), "tool_input": {"command": "true"}}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        self.process = subprocess.Popen(
            [sys.executable, "-IS", "-c", _PROGRAM], cwd=folder, env=world.env | (env or {}), **pipes
        )
        world._started.append(self.process)

    def start(self, command, given=""):
        print(json.dumps([command, given]), file=self.process.stdin)

    def result(self):
        return tuple(json.loads(self.process.stdout.readline()))

    def run(self, command, given=""):
        self.start(command, given)
        return self.result()

    def line(self, event="PreToolUse"):
        return self.hooks[event][0]["hooks"][0]["command"]

    def start_edit(self, **event):
        self.start(self.line(), json.dumps(self.event | event))

    def edit(self, **event):
        self.start_edit(**event)
        return self.result()

    def end_turn(self, **event):
        assert self.run(self.line("Stop"), json.dumps(self.event | event)) == (0, "")
