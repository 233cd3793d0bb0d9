import os
import shutil
from types import SimpleNamespace

import psutil
import pytest

from onelane.bot.setup.doctor import repositories
from onelane.jobs.shell_lines import programs


def found(done, level):
    return [line.split(maxsplit=1)[1] for line in done.stdout.splitlines() if line.startswith(f"  {level}")]


def assert_exactly(findings, *fragments):
    assert [part for part in fragments if not any(part in finding for finding in findings)] == [], findings
    assert len(findings) == len(fragments), findings


def test_a_sound_set_up_passes_and_nothing_is_changed(world, onelane, connected):
    site = world.project()
    site.commit({"new": "not pushed"})
    world.configure(f'[projects.site]\npath = "{site}"\ncheck = "cd . && git status | cat"')

    def files():
        return {file: file.read_bytes() for file in world.root.rglob("*") if file.is_file()}

    before, done = files(), onelane("doctor")
    assert done.returncode == 0
    assert_exactly(found(done, "warning"), "It is not running")
    assert files() == before and connected.messages() == [] and connected.connections == 0


def test_every_fault_is_reported_in_one_run(world, onelane, connected):
    site = world.project(files={"plain.sh": "", ".gitignore": ".env"})
    site.write(".env", "A=b")
    site.git("remote", "set-url", "origin", world.root / "gone")
    (world.user / ".gitconfig").write_text("")
    world.configure(f"""
        workers = 0
        [slack]
        channel = "C0OTHER"
        users = ["U0ANN", "U0TYPO"]
        [projects.lost]
        path = "~/lost"
        targets.live.steps = "true"
        [projects.site]
        path = "{site}"
        channel = "C0SITE"
        check = "./plain.sh"
        agent = {{ command = "no-such-agent" }}
        targets.bad = {{ steps = "true", wait = "soon" }}
        targets.live = {{ steps = "true || vercel --prod", secrets = ["VERCEL_TOKEN"] }}
        [tasks]
        first = {{ steps = [{{ do = "run second" }}] }}
        second = {{ steps = "./absent.sh" }}
        third = {{ steps = "true", project = "lost" }}
        [schedules.nightly]
        cron = "never"
        command = "sync site"
    """)
    (world.root / "manager/vercel").symlink_to(shutil.which("true"))
    world.home.chmod(0o755)
    (world.home / ".env").chmod(0o644)
    connected.scopes.remove("files:write")
    connected.archive("C0SITE")
    done = onelane("doctor", env={"SLACK_APP_TOKEN": "xapp-wrong"})
    assert done.returncode == 1
    assert_exactly(
        found(done, "FAULT"),
        *("workers:", "projects.lost.path:", "targets.bad.wait:", "schedules.nightly.cron:", "chmod 700", "chmod 600"),
        *("refuses SLACK_APP_TOKEN", "lacks files:write", "not in #other", "is archived", "U0TYPO"),
        *("no identity", "cannot fetch", "plain.sh is not executable", "no-such-agent is not on the PATH"),
        *("VERCEL_TOKEN is not set", "would upload .env", "not linked to a Vercel project", "absent.sh"),
    )


def test_files_that_cannot_be_read_do_not_end_the_examination(world, onelane):
    world.configure("[slack")
    (world.home / ".env").write_text("not a setting")
    (world.home / ".env").chmod(0o644)
    assert_exactly(found(onelane("doctor"), "FAULT"), "onelane.toml: Expected", ".env, line 1", "chmod 600")


def test_it_warns_of_unlisted_approvers_and_of_jobs_with_no_channel(world, onelane, connected):
    connected.groups["S0ONCALL"] = ["U0BOB"]
    world.configure(f"""
        [slack]
        users = ["U0ANN", "S0ONCALL"]
        [projects.site]
        path = "{world.project()}"
        targets.live = {{ steps = "true", approvers = ["U0BOB", "U0EVE"] }}
        [schedules.nightly]
        cron = "@daily"
        command = "sync"
    """)
    done = onelane("doctor")
    assert done.returncode == 0
    assert_exactly(found(done, "warning"), "U0EVE cannot approve", "jobs on site, the schedule nightly", "not running")
    assert "U0BOB" not in done.stdout


def test_slack_being_away_is_one_fault(world, onelane, connected):
    world.configure("")
    connected.away()
    assert_exactly(found(onelane("doctor"), "FAULT"), "Slack did not answer")


def test_it_looks_through_the_eyes_of_the_installed_service(world, onelane):
    site = world.project()
    site.git("config", "remote.origin.uploadpack", 'test -n "$SSH_AUTH_SOCK" && git-upload-pack')
    world.configure(f'[projects.site]\npath = "{site}"\ncheck = "mine"\nsecrets = ["KEY"]')
    (world.root / "manager/mine").symlink_to(shutil.which("true"))
    shell = {"KEY": "in the shell", "SSH_AUTH_SOCK": str(world.root / "agent")}
    assert onelane("doctor", env=shell).returncode == 0

    unit = world.user / ".config/systemd/user/onelane.service"
    unit.parent.mkdir(parents=True)
    unit.write_text(f'Environment="PATH={os.environ["PATH"]}"\n')
    faults = found(onelane("doctor", env=shell), "FAULT")
    assert_exactly(faults, "but not the service's", "KEY is set only in this terminal", "SSH_AUTH_SOCK", "not running")


@pytest.mark.parametrize(
    ("setting", "program", "said"),
    [
        ("receivepack", "echo denied to https://me:hunter2hunter2@host >&2; false", "cannot push"),
        ("uploadpack", "sleep 100;", "It says: nothing, for"),
    ],
)
def test_a_remote_that_refuses_pushes_or_hangs(world, onelane, monkeypatch, setting, program, said):
    site = world.project()
    site.git("config", f"remote.origin.{setting}", program)
    world.configure(f'[projects.site]\npath = "{site}"')
    if "sleep" in program:
        monkeypatch.setattr(repositories, "_PATIENCE", 1)
    done = onelane("doctor")
    assert done.returncode == 1 and said in done.stdout and "hunter2" not in done.stdout


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a folder away")
def test_a_repository_of_another_owner(world, onelane):
    site = world.project()
    world.configure(f'[projects.site]\npath = "{site}"')
    os.chown(site.path, 12345, -1)
    done = onelane("doctor")
    assert_exactly(found(done, "FAULT"), "safe.directory")
    assert "belongs to another user" in done.stdout


@pytest.mark.parametrize(("above", "nearest", "faults"), [("ext4", "nfs4", ["network disk"]), ("nfs4", "ext4", [])])
def test_the_nearest_mount_says_whether_the_home_is_on_the_network(world, onelane, monkeypatch, above, nearest, faults):
    disks = [SimpleNamespace(mountpoint=str(at), fstype=kind) for at, kind in ((world.user, nearest), ("/", above))]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: disks)
    world.configure("")
    assert_exactly(found(onelane("doctor"), "FAULT"), *faults)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("CI=1 npm test 2>&1 | tee log", ["npm", "tee"]),
        ('echo "a; b" $(date) done', ["echo", "date"]),
        ("url=$(vercel --prod) && $TOOL $url", ["vercel"]),
        ("if test -f x; then make; fi", ["test", "make", "fi"]),
        ("cd app && ./build.sh && npm ci", ["cd", "npm"]),
        (". ~/.nvm/nvm.sh; nvm use", []),
        ("source venv/bin/activate && pytest", []),
        ("PATH=/opt/bin:$PATH tool", []),
        ("psql <<SQL\nvacuum;\nSQL", ["psql"]),
        ("go() { make; }; go", []),
    ],
)
def test_the_programs_that_a_line_is_sure_to_need(line, expected):
    assert list(programs(line)) == expected


def test_a_git_that_is_too_old_is_a_fault(world, onelane):
    site = world.project()
    world.configure(f'projects.site.path = "{site}"')
    old = f'#!/bin/sh\n[ "$1" = version ] && echo git version 2.34.1 || exec {shutil.which("git")} "$@"\n'
    world.env["PATH"] = f"{site.write('.git/bin/git', old, executable=True).parent}:{world.env['PATH']}"

    assert any("needs git 2.38" in finding and "2.34.1" in finding for finding in found(onelane("doctor"), "FAULT"))
