"""`onelane doctor` finds each fault, and names its remedy."""

import os
import platform
import shutil
import subprocess
from types import SimpleNamespace

import psutil
import pytest

from onelane.bot.setup.doctor import environment, projects
from onelane.jobs.process.shell_lines import programs
from tests.support.processes import wait_for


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
        agent = {{ command = "no-such-agent", sandbox = false }}
        targets.bad = {{ steps = "true", wait = "soon" }}
        targets.live = {{ steps = "true || vercel --prod", secrets = ["VERCEL_TOKEN"], copy = ".env" }}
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
        *("workers:", "There is no folder", "targets.bad.wait:", "schedules.nightly.cron:", "chmod 700", "chmod 600"),
        *("refuses SLACK_APP_TOKEN", "lacks files:write", "not in #other", "is archived", "U0TYPO"),
        *("no identity", "cannot fetch", "plain.sh is not executable", "no-such-agent is not on the PATH"),
        *("VERCEL_TOKEN is not set", "would upload .env", "not linked to a Vercel project", "absent.sh"),
    )


def test_files_that_cannot_be_read_do_not_end_the_examination(world, onelane):
    world.configure("[slack")
    (world.home / ".env").write_text("not a setting")
    (world.home / ".env").chmod(0o644)
    assert_exactly(found(onelane("doctor"), "FAULT"), "onelane.toml: Expected", ".env, line 1", "chmod 600")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[slack", "Expected"),
        ('slack.users = "sam"', "not a user"),
        ('slack.user = "U0ANN"', 'mean "users"'),
        ('slak.users = "U0ANN"', 'mean "slack"'),
    ],
)
def test_users_that_do_not_load_are_not_also_said_to_be_missing(world, onelane, connected, text, cause):
    (world.home / "onelane.toml").write_text(text)
    assert_exactly(found(onelane("doctor"), "FAULT"), cause)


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
        monkeypatch.setattr(projects, "_PATIENCE", 1)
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


def test_a_running_bot_must_be_connected(world, onelane, connected, monkeypatch):
    world.configure("")
    world.serve()
    assert "It is running, and connected to Slack." in found(onelane("doctor"), "ok")

    monkeypatch.setattr(environment, "_TIME_TO_CONNECT", 0.1)
    connected.lingering = 10
    connected.drop_socket()
    wait_for(lambda: "ten connections" in world.bot_log)
    assert_exactly(found(onelane("doctor"), "FAULT"), "not connected to Slack")


def test_a_bot_that_was_started_before_it_had_tokens_must_be_restarted(world, onelane, slack, monkeypatch):
    monkeypatch.setattr(environment, "_TIME_TO_CONNECT", 0.1)
    world.configure('tasks.tidy.steps = "true"\nschedules.yearly = { cron = "@yearly", command = "run tidy" }')
    world.start("serve")
    wait_for(lambda: "It is running, without Slack." in found(onelane("doctor"), "ok"))
    assert_exactly(found(onelane("doctor", env=slack.env), "FAULT"), "started without Slack's tokens")


def test_an_installed_service_needs_lingering(world, onelane, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    world.configure("")
    unit = world.user / ".config/systemd/user/onelane.service"
    unit.parent.mkdir(parents=True)
    unit.touch()
    assert "loginctl enable-linger" in onelane("doctor").stdout
    subprocess.run(["loginctl", "enable-linger"], env=world.env, check=True)
    assert "linger" not in onelane("doctor").stdout.replace(str(world.root), "")


@pytest.mark.parametrize(
    ("system", "folder", "protected"),
    [("Darwin", "documents/code", True), ("Darwin", "Documents-old", False), ("Linux", "Documents", False)],
)
def test_a_project_in_a_folder_that_macos_protects(world, onelane, monkeypatch, system, folder, protected):
    monkeypatch.setattr(platform, "system", lambda: system)
    (world.user / folder).mkdir(parents=True)
    (world.user / "link").symlink_to(world.project().path.rename(world.user / folder / "site"))
    world.configure('projects.site.path = "~/link"')
    assert ("Full Disk Access" in onelane("doctor").stdout) == protected


def test_network_settings_must_be_in_dot_env_and_usable(world, onelane):
    site = world.project()
    site.git("config", "remote.origin.uploadpack", 'test -n "$no_proxy" && git-upload-pack')
    world.configure(f'projects.site.path = "{site}"', {"no_proxy": "*", "SSL_CERT_FILE": "~/ca.pem"})
    (world.home / ".env").chmod(0o600)
    done = onelane("doctor", env={"SSL_CERT_DIR": str(world.root)})
    assert_exactly(found(done, "FAULT"), "not the full path of a file")
    assert_exactly(found(done, "warning"), "this terminal's SSL_CERT_DIR.", "no tokens", "not running")


@pytest.mark.parametrize(
    ("follows", "branch", "said"),
    [({"main": "work"}, None, None), ({"live": "work"}, "live", None), ({}, None, "follows none of them")],
)
def test_it_takes_the_remote_that_jobs_take(world, onelane, follows, branch, said):
    site = world.project()
    site.git("branch", "--unset-upstream")
    site.git("push", "-q", "origin", "HEAD:live")
    site.git("remote", "rename", "origin", "work")
    site.git("remote", "add", "fork", world.root / "gone")
    if branch:
        site.git("switch", "-qc", branch)
    for name, remote in follows.items():
        site.git("branch", f"--set-upstream-to={remote}/{name}", name)
    world.configure(f'[projects.site]\npath = "{site}"\n' + (f'branch = "{branch}"' if branch else ""))
    assert_exactly(found(onelane("doctor"), "FAULT"), *filter(None, [said]))
    assert world.job("pull site")["state"] == ("failed" if said else "succeeded")


def test_a_git_that_is_too_old_is_a_fault(world, onelane):
    site = world.project()
    world.configure(f'projects.site.path = "{site}"')
    old = f'#!/bin/sh\n[ "$1" = version ] && echo git version 2.34.1 || exec {shutil.which("git")} "$@"\n'
    world.env["PATH"] = f"{site.write('.git/bin/git', old, executable=True).parent}:{world.env['PATH']}"

    assert any("needs git 2.38" in finding and "2.34.1" in finding for finding in found(onelane("doctor"), "FAULT"))


def test_it_names_what_a_checkout_will_lack(world, onelane, connected):
    site = world.project("site", {"package-lock.json": "{}", ".gitignore": ".venv\n*.local\n.env\n.vercel\n"})
    for name in (".venv/pyvenv.cfg", ".venv/bin/pytest", "deploy.local", ".env", ".vercel/project.json"):
        site.write(name, "", executable=True)
    project = f'[projects.site]\npath = "{site}"\ncheck = ".venv/bin/pytest"\ntargets.live.steps = "./deploy.local"\n'
    world.configure(f'{project}copy = "gone"')
    done = onelane("doctor")
    assert_exactly(found(done, "FAULT"), "`copy` lists gone")
    lacking = ('setup = "npm ci"', "uses the virtualenv", "deploy.local is not committed")
    assert_exactly(found(done, "warning"), *lacking, "It is not running")

    world.configure(f'{project}copy = "deploy.local"\nsetup = "true"')
    assert_exactly(found(done := onelane("doctor"), "warning"), "It is not running")
    assert done.returncode == 0


def test_a_token_of_the_wrong_kind_is_a_fault_without_asking_slack(world, onelane, connected):
    world.configure("")
    done = onelane("doctor", env={"SLACK_BOT_TOKEN": connected.env["SLACK_APP_TOKEN"]})
    assert_exactly(found(done, "FAULT"), "starts with xoxb-")


def test_a_bad_line_in_dot_env_hides_no_fault_in_slack_and_invents_none(world, onelane, connected):
    world.configure("")
    connected.scopes.remove("files:write")
    file = world.home / ".env"
    file.write_text(f"not a setting\n{file.read_text()}")
    assert_exactly(found(onelane("doctor"), "FAULT"), ".env, line 1", "lacks files:write")

    file.write_bytes(b"\xff")
    done = onelane("doctor")
    assert_exactly(found(done, "FAULT"), "not UTF-8")
    assert "tokens" not in done.stdout
