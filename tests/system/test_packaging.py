"""What users install: a wheel, or a git URL. Each must work far from this checkout, beside modules of like names."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

SHIPPED = ("pyproject.toml", "README.md", "bot", "jobs", "locking", "src")

pytestmark = pytest.mark.timeout(900)


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(world):
    """A repository that holds the source as it is now, committed or not."""
    repository = world.project("source")
    for name in SHIPPED:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, repository.path / name, symlinks=True, ignore=shutil.ignore_patterns("*.pyc"))
        else:
            shutil.copy(ROOT / name, repository.path)
    repository.git("add", "--all")
    repository.git("commit", "-q", "-m", "Source")
    return repository.path


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installation_passes_the_demo_and_touches_nothing_of_the_users(world, source, way):
    pip = (sys.executable, "-m", "pip", "--quiet")
    wanted = f"git+file://{source}"
    if way == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", world.root / "dist", source)
        (wanted,) = (world.root / "dist").glob("*.whl")
    environment = world.root / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(*pip, "--python", environment / "bin/python", "install", "--no-compile", "-c", ROOT / "constraints.txt", wanted)
    shutil.rmtree(source)
    for name in ("jobs", "bot", "locking", "onelane"):
        (world.user / f"{name}.py").write_text("raise SystemExit('the wrong module was imported')\n")
    (scratch := world.root / "scratch").mkdir()
    before = sorted(world.user.rglob("*"))

    shown = run(environment / "bin/onelane", "demo", cwd=world.user, env=world.env | {"TMPDIR": str(scratch)})

    turns = [
        "site is held by agent",
        "is next",
        "2nd in line",
        "done editing",
        "✅ #1 ship",
        "✅ #2 deploy",
        "Deployed:",
    ]
    assert sorted(turns, key=shown.index) == turns
    assert "<footer>Made by an agent</footer>" in shown
    assert (sorted(world.user.rglob("*")), os.listdir(scratch)) == (before, [])
