"""`onelane service`, under systemd and launchd."""

import platform
import plistlib
import subprocess
import sys
from unittest import mock

import psutil
import pytest

from onelane.bot.setup import service as service_module
from onelane.bot.setup.service import Systemd, service_of
from tests.support.processes import alive, wait_for
from tests.support.skips import needs

SCHEDULE = '[tasks.tidy]\nsteps = "true"\n[schedules.yearly]\ncron = "@yearly"\ncommand = "run tidy"\n'


@pytest.mark.parametrize("system", ["Linux", "Darwin"])
def test_the_service_runs_the_bot_with_this_path_and_home(world, onelane, manager, connected, monkeypatch, system):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setenv("HOME", str(world.user))
    world.configure("")
    home = world.home.rename(world.user / "100% of $HOME")
    path = f"/my %h/$tools:{world.env['PATH']}"
    env = connected.env | {"ONELANE_HOME": str(home), "PATH": f".:{path}"}
    assert onelane("service status", env=env).returncode == 1

    done, service = onelane("service install", env=env), service_of(home)
    assert done.returncode == 0, done
    assert all(advice in done.stdout for advice in ("sleep", "SSH_AUTH_SOCK", "log"))
    first, started_with = manager.pid, psutil.Process(manager.pid).environ()
    assert started_with["ONELANE_HOME"] == str(home)
    assert started_with["PATH"] == service.path() and service.path().split(":") == [*dict.fromkeys(path.split(":"))]
    assert "xoxb" not in service.file.read_text() and "xapp" not in service.file.read_text()
    assert "No service is installed" in onelane("service uninstall").stdout  # that is another home

    assert onelane("service install", env=env).returncode == 0 and manager.pid != first
    assert f"process {manager.pid}" in onelane("service status", env=env).stdout
    second = manager.pid
    assert onelane("service uninstall", env=env).returncode == 0
    wait_for(lambda: not alive(first) and not alive(second))
    assert not service.file.exists() and (home / ".env").exists()


@needs("systemd-analyze")
def test_systemd_reads_the_unit_as_it_was_meant(world, monkeypatch):
    monkeypatch.setenv("HOME", str(world.user))
    service, odd = Systemd("onelane"), """/a b/100%h/$X/${Y}/it's/"q"/back\\slash/é"""
    with mock.patch.object(service_module, "_run"):
        service.install([f"{odd}/python", "serve"], {"PATH": odd})
    assert service.path() == odd

    def verify(**env):
        env |= world.env | {"XDG_RUNTIME_DIR": str(world.root)}
        command = ["systemd-analyze", "--user", "verify", service.file]
        return subprocess.run(command, env=env, capture_output=True, text=True)

    assert (done := verify()).returncode == 0 and "onelane" not in done.stderr, done.stderr
    understood = [line.strip() for line in verify(SYSTEMD_LOG_LEVEL="debug").stdout.splitlines()]
    assert {f"Environment: PATH={odd}", "KillMode: process", "Restart: always"} <= set(understood)
    assert any(line.startswith("Command Line:") and "/a b/100%h/" in line for line in understood)
    assert "RestartPreventExitStatus=2" in service.file.read_text().splitlines()


def test_under_launchd_jobs_outlive_the_bot_and_a_bad_set_up_does_not_loop(world, onelane, manager, slack, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(service_module, "_TIMEOUT", 0)
    manager.replace("launchctl", 'test "$1" = bootstrap')
    world.configure(SCHEDULE)
    done = onelane("service install")
    assert done.returncode == 1 and "has not started. See why: tail" in done.stderr

    agent = plistlib.loads((world.user / "Library/LaunchAgents/onelane.plist").read_bytes())
    assert agent["AbandonProcessGroup"] and agent["KeepAlive"] == {"SuccessfulExit": False}
    assert agent["ProgramArguments"][0] == sys.executable
    for fault in ({"SLACK_BOT_TOKEN": "xoxb-wrong"}, {"ONELANE_HOME": str(world.root / "none")}):
        ended = subprocess.run(agent["ProgramArguments"], env=world.env | slack.env | fault, capture_output=True)
        assert ended.returncode == 0 and b"onelane init" in ended.stderr


def test_nothing_is_installed_that_could_not_run(world, onelane, manager, slack):
    world.configure("")
    done = onelane("service install", env=slack.env)
    assert done.returncode == 2 and "lacks Slack's tokens" in done.stderr

    world.configure(SCHEDULE)
    manager.replace("systemctl", "echo Failed to connect to bus >&2; exit 1")
    done = onelane("service install")
    assert done.returncode == 1 and "Failed to connect to bus" in done.stderr and "log in directly" in done.stderr

    world.serve()
    done = onelane("service install")
    assert done.returncode == 2 and f"process {world.bot.pid}" in done.stderr
    assert not (world.user / ".config").exists()
