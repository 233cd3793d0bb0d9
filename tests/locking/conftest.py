"""A scratch lock directory, and child processes that end with the test."""

import os
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.locking.no_hang_up import sitecustomize
from tests.support import ROOT


@pytest.fixture(autouse=True)
def locks(tmp_path, monkeypatch):
    """The lock directory of a scratch home."""
    monkeypatch.setenv("ONELANE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("ONELANE_HELD", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home" / "locks"


@pytest.fixture(params=["hang-up", "no hang-up"])
def either_system(request, locks, monkeypatch):
    """Run a test twice: with pipes as they are, and as on macOS, here and in every Python child."""
    if request.param == "no hang-up":
        monkeypatch.setattr(os, "open", sitecustomize.open_without_hang_up)
        monkeypatch.setenv("PYTHONPATH", os.path.dirname(sitecustomize.__file__), prepend=os.pathsep)


@pytest.fixture
def spawn():
    """Start a program in a process group of its own, which is killed after the test."""
    started = []

    def start(*command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, **{**pipes, "text": True, "process_group": 0, **options}))
        return started[-1]

    yield start
    for process in started:
        with process, suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
