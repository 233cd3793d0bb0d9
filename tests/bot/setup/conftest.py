"""Stand-ins for the service manager and Slack, and ways to run the commands that set onelane up."""

import os
import sys
from subprocess import CompletedProcess
from unittest import mock

import pytest

from onelane.bot import cli
from tests.bot.setup.service_manager import ServiceManager
from tests.support.terminal import Terminal


@pytest.fixture(autouse=True)
def manager(world):
    """A stand-in service manager. Every test has it, so that none can reach this machine's own."""
    return ServiceManager(world)


@pytest.fixture
def onelane(world, capsys, monkeypatch):
    """Run the program in this process, which saves importing Slack's libraries each time."""

    def run(*arguments, env=None, cwd=None):
        words = arguments[0].split() if len(arguments) == 1 else list(map(str, arguments))
        monkeypatch.chdir(str(cwd or world.user))
        monkeypatch.setattr(sys, "argv", ["onelane", *words])
        capsys.readouterr()
        with mock.patch.dict(os.environ, world.env | (env or {}), clear=True), pytest.raises(SystemExit) as ended:
            sys.exit(cli.main())
        return CompletedProcess(words, ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def slack(world):
    slack = world.open_slack(rate_limits=False)
    world.env["SLACK_API_URL"] = slack.env["SLACK_API_URL"]
    return slack


@pytest.fixture
def connected(world, slack):
    """A home whose `.env` has the tokens."""
    (world.home / ".env").write_text("".join(f"{name}={value}\n" for name, value in slack.env.items()))
    (world.home / ".env").chmod(0o600)
    return slack


@pytest.fixture
def terminal(world):
    with Terminal(world) as terminal:
        yield terminal
