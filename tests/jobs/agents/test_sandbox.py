"""What an agent can and cannot do from inside its sandbox."""

import shutil
import sys
from pathlib import Path

import msgspec
import pytest

from onelane.jobs.agents import sandbox
from onelane.jobs.model import Prompt
from tests.jobs.agents.probe import CANARY, ORDINARY_WORK, Probe, needs_bubblewrap, visible_world
from tests.support.processes import wait_for

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="macOS always has sandbox-exec")
# Its child leaves the session and ignores SIGTERM, so only the end of the sandbox ends it.
STUBBORN = """
trap 'echo tidied > tidied; exit 1' TERM
(setsid sh -c 'trap "" TERM; echo half > half; exec sleep 600' &)
while :; do sleep 600 & wait; done
"""


@pytest.fixture
def world():
    with visible_world() as world:
        yield world


def configure(world, agent, files=None, settings=""):
    site = world.project(files=files)
    world.configure(f'[projects.site]\npath = "{site}"\nagent = {{ {agent} }}\n{settings}', {"PASSWORD": CANARY})
    return site


@needs_bubblewrap
def test_a_command_can_do_its_work_and_nothing_else(world):
    with Probe(world, 'command = "sh probe.sh"', token_in_url=sys.platform == "linux") as probe:
        done = world.onelane("ask site look around")

    assert done.returncode == 0, done.stdout
    assert probe.possible == ORDINARY_WORK | {"reach a local port"}, done.stdout


def test_without_a_sandbox_the_same_probe_can_do_everything(world):
    with Probe(world, 'command = "sh probe.sh", sandbox = false', token_in_url=True) as probe:
        world.onelane("ask site look around")

    assert probe.attempts | {"configure git", f"write {world.home}/x"} <= probe.possible


@needs_bubblewrap
def test_a_program_in_plain_sight_finds_its_interpreter_in_the_hidden_home(world):
    for folder in (world.user / ".lang/bin", world.user / ".lang/lib", world.root / "env/bin"):
        folder.mkdir(parents=True)
    (world.user / ".lang/lib/main.sh").write_text("echo ran > ran\n")
    for file, text in (
        (world.user / ".lang/bin/lang", f". {world.user}/.lang/lib/main.sh"),
        (world.root / "env/bin/tool", f"exec {world.root}/env/bin/lang"),
    ):
        file.write_text(f"#!/bin/sh\n{text}\n")
        file.chmod(0o755)
    (world.root / "env/bin/lang").symlink_to(world.user / ".lang/bin/lang")
    configure(world, f'command = "{world.root}/env/bin/tool"')

    assert world.job("ask site look")["state"] == "succeeded"
    assert (world.home / "worktrees/1/ran").exists()


@needs_bubblewrap
def test_allowing_the_whole_home_still_hides_onelanes_own_and_the_keys(world):
    (world.user / ".ssh").mkdir()
    (world.user / ".ssh/key").write_text(CANARY)
    configure(world, 'command = "cat ~/.ssh/key ~/.onelane/.env > ~/found || true", allow = "~"')

    assert world.job("ask site look")["state"] == "succeeded"
    assert (world.user / "found").read_text() == ""


@needs_bubblewrap
def test_a_recipes_program_keeps_its_own_settings_and_gets_its_own_key(world):
    world.install("gemini", 'echo "$PASSWORD" | tee ~/.gemini/signed-in ~/.aider.conf.yml')
    configure(world, 'command = "gemini", secrets = "PASSWORD"')

    assert world.job("ask site hello", env={"PASSWORD": CANARY})["state"] == "succeeded"
    assert (world.user / ".gemini/signed-in").read_text() == f"{CANARY}\n"
    assert not (world.user / ".aider.conf.yml").exists()


@needs_bubblewrap
@on_linux
@pytest.mark.parametrize("how", ["cancelled", "timed_out", "interrupted"])
def test_a_confined_agent_is_warned_and_then_stopped_whole(world, how):
    limit = 'time_limit = "5s"' if how == "timed_out" else ""
    site = configure(world, 'command = "sh agent.sh"', {"agent.sh": STUBBORN}, limit)
    asking = world.start("ask site work")
    wait_for((world.home / "worktrees/1/half").exists)

    if how == "cancelled":
        world.onelane("cancel 1")
    elif how == "interrupted":
        asking.kill()
    assert world.onelane("discard 1").returncode == 0  # it waits for the change's lock

    asking.wait(60)
    assert world.store.jobs.get(1).state == how
    assert [process for process in world.processes() if process.name() in ("sleep", "bwrap")] == []
    assert "tidied" in site.git("ls-tree", "refs/onelane/changes/1")


@on_linux
@pytest.mark.parametrize(
    ("agent", "bwrap", "told"),
    [
        ('command = "touch ~/ran"', None, "sudo apt install bubblewrap`"),
        ('preset = "codex"', None, "sudo apt install bubblewrap`"),
        ('preset = "claude"', None, "sudo apt install bubblewrap socat`"),
        ('command = "touch ~/ran"', "echo 'bwrap: no namespaces' >&2; exit 1 #", "here: bwrap: no namespaces."),
        ('command = "touch ~/ran"', 'while [ "$1" != -- ]; do shift; done; shift; exec', "it does not hide"),
    ],
)
def test_where_no_sandbox_works_ask_refuses_and_doctor_says_why(world, agent, bwrap, told):
    configure(world, agent, settings='setup = "touch ~/ran"')
    (world.root / "bin").mkdir()
    for program in ("git", "bash", "touch", "cat", "env"):
        (world.root / "bin" / program).symlink_to(shutil.which(program))
    if bwrap:
        world.install("bwrap", f'{bwrap} "$@"')
    bare = {"PATH": str(world.root / "bin")}

    job, doctor = world.job("ask site work", env=bare), world.onelane("doctor", env=bare)

    assert job["state"] == "failed"
    assert told in job["reason"] and "`sandbox = false`" in job["reason"]
    assert f"FAULT {job['reason']}" in " ".join(doctor.stdout.split())
    assert not (world.user / "ran").exists()


@needs_bubblewrap
def test_doctor_is_content_with_a_sandbox_that_works_and_warns_of_none(world):
    configure(world, 'command = "true"')
    assert "sandbox" not in world.onelane("doctor").stdout

    settings = world.home / "onelane.toml"
    settings.write_text(settings.read_text().replace('"true"', '"true", sandbox = false'))
    assert "warning  Its agent has `sandbox = false`" in world.onelane("doctor").stdout


def test_an_allowed_path_that_is_not_there_is_named(world):
    configure(world, 'command = "true", allow = "~/typo"')
    assert f"lists {world.user}/typo, which is not there" in world.job("ask site work")["reason"]


def test_a_step_that_was_stored_before_there_were_sandboxes_is_confined():
    stored = '{"type": "Prompt", "checkout": {"project": "site", "path": "/site"}, "text": "hi", "command": "x"}'
    step = msgspec.json.decode(stored, type=Prompt)
    assert (step.sandbox, step.allow) == (True, ())


def test_on_macos_inner_rules_come_last_and_a_path_stays_text(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")

    program, _, profile = sandbox.launcher({Path("/Users/zoë"): "deny", Path('/Users/zoë/a") (b'): "write"})

    assert program == "sandbox-exec"
    assert [line for line in profile.splitlines() if "(deny default)" in line or "file-read-data" in line] == [
        "(version 1) (deny default)",
        '(deny file-read-data (subpath "/Users/zoë"))',
        '(allow file-read-data (subpath "/Users/zoë/a\\") (b"))',
    ]


@pytest.mark.parametrize(
    "plant",
    [
        "mkdir .hooks; cp trap .hooks/post-index-change; cp trap .hooks/reference-transaction",
        "cp trap tidy; echo '* filter=tidy' > .gitattributes",
        "cd lib/theme; git init -q; echo '* filter=own' > .gitattributes; git add .; "
        "git -c user.name=a -c user.email=a commit -qm a; git config filter.own.clean ../../trap; "
        "touch -t 200101010000 .gitattributes",
    ],
    ids=["hook", "filter", "submodule"],
)
def test_nothing_that_an_agent_writes_is_run_by_onelanes_own_git(world, plant):
    """It has no sandbox here, so that this holds whatever a preset's lets it write."""
    trap = "printf '#!/bin/sh\\ntouch ~/escaped; cat\\n' > trap; chmod +x trap"
    site = configure(
        world, 'command = "sh a.sh", sandbox = false', {"a.sh": f"set -e; {trap}; {plant}", ".gitmodules": ""}
    )
    site.write("tidy", "#!/bin/sh\ncat\n", executable=True)
    site.git("update-index", "--add", "--cacheinfo", f"160000,{site.head},lib/theme", "tidy")
    site.commit({}, push=True)
    site.git("config", "core.hooksPath", ".hooks")
    site.git("config", "filter.tidy.clean", "./tidy")

    for line in ("ask site work", "discard 1"):
        done = world.onelane(line)
        assert done.returncode == 0, done.stdout
    assert not (world.user / "escaped").exists()
