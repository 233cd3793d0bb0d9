"""Stand-ins for `systemctl`, `loginctl` and `launchctl`, which really start what the installed file says."""

import os
import plistlib
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


class ServiceManager:
    def __init__(self, world):
        self.folder = world.root / "manager"
        self.folder.mkdir()
        for name in ("systemctl", "loginctl", "launchctl"):
            self.replace(name, f'exec {shlex.join([sys.executable, "-IS", __file__, str(self.folder)])} "$@"')
        world.env["PATH"] = f"{self.folder}{os.pathsep}{world.env['PATH']}"

    def replace(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    @property
    def pid(self):
        return int((self.folder / "pid").read_text())


def _act(folder, verb, *arguments):
    running, enabled = folder / "pid", folder / "enabled"
    if verb in ("stop", "restart", "bootout") and running.exists():
        with suppress(ProcessLookupError):
            os.kill(int(running.read_text()), signal.SIGTERM)
        running.unlink()
    match verb:
        case "enable":
            enabled.write_text(arguments[0])
        case "disable":
            enabled.unlink()
        case "restart":
            unit = Path(enabled.read_text()).read_text().replace("%%", "%")
            variables = [shlex.split(line)[0].split("=", 1) for line in re.findall(r"(?m)^Environment=(.*)", unit)]
            _start(folder, shlex.split(re.search(r"(?m)^ExecStart=:(.*)", unit)[1]), dict(variables))
        case "bootstrap":
            assert not running.exists(), "Bootstrap failed: 5: Input/output error"
            agent = plistlib.loads(Path(arguments[1]).read_bytes())
            _start(folder, agent["ProgramArguments"], agent["EnvironmentVariables"])
        case "is-active" | "print" | "list":
            print(f'"PID" = {running.read_text()};') if running.exists() else sys.exit(3)
        case "enable-linger":
            (folder / "linger").touch()
        case "show-user":
            print(f"Linger={'yes' if (folder / 'linger').exists() else 'no'}")
        case _:
            assert verb in ("daemon-reload", "stop", "bootout"), verb


def _start(folder, command, variables):
    env = {name: os.environ[name] for name in ("HOME", "TEST_WORLD")} | variables
    with (folder.parent / "serve.log").open("a") as log:
        bot = subprocess.Popen(command, env=env, cwd="/", stdout=log, stderr=log, start_new_session=True)
    (folder / "pid").write_text(str(bot.pid))


if __name__ == "__main__":
    _act(Path(sys.argv[1]), *(word for word in sys.argv[2:] if word != "--user"))
