"""`onelane doctor`: every fault in one run, each with its remedy. It changes nothing."""

import os
import re
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

from onelane.bot.config import examine
from onelane.bot.setup.doctor import database, forge, http, outside, projects, slack
from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault
from onelane.bot.terminal.output import Printer
from onelane.jobs import paths
from onelane.jobs.config.env import DATABASE
from onelane.jobs.git.repository import folder_fault
from onelane.jobs.text import counted

_COLOURS = {"ok": "green", "warning": "yellow", "FAULT": "red"}
_NETWORK = re.compile(r"nfs\d?|cifs|smb\w*|afp?fs|afs|webdav|9p|ceph|lustre|vboxsf|fuse\.(sshfs|rclone|s3fs|glusterfs)")
# The permissions that each must not give, and a mode that does not.
_MODES = {".": (0o077, "700"), paths.ENV: (0o077, "600"), paths.CONFIG: (0o002, "600"), paths.STORE: (0o002, "600")}


def main(home: Path) -> int:
    printer, counts = Printer(sys.stdout), Counter[str]()
    for heading, findings, if_none in _sections(home):
        printer.say(heading, "bold")
        for finding in dict.fromkeys(findings) or [Finding(if_none)]:
            printer.say(f"  {finding.level:<7}  {finding.text}", _COLOURS[finding.level])
            counts[finding.level] += 1
    printer.say(f"\n{counted(counts['FAULT'], 'fault')}, {counted(counts['warning'], 'warning')}.", "bold")
    return 1 if counts["FAULT"] else 0


def _sections(home: Path) -> Iterator[tuple[str, Iterable[Finding], str]]:
    """Each heading of the report, its findings, and what to say if there are none."""
    loaded, env = examine(home), ServiceEnvironment(home)
    if env.secret(DATABASE) and not paths.config(home).exists():
        yield "Database, as a guest", database.check(env, guest=True), ""
        return
    config, faults = loaded.config, [fault(message) for _, message in loaded.faults]
    yield "Configuration", [*faults, *env.check_file()], f"{paths.config(home)} is valid."
    if home.is_dir():
        yield "Home", _check_home(home), f"{home} is private, and on a local disk."
    if config.host or paths.joined(home).exists():
        yield "Database", database.check(env, guest=False), f"There is none: `host` counts only with {DATABASE}."
    elif env.secret(DATABASE):
        yield "Database, as a guest", database.check(env, guest=True), ""
    if env.has_tokens or not env.error:  # a `.env` that cannot be read may well have them
        yield "Slack", slack.check(loaded, env), "The tokens work, with every scope, and the bot is in its channels."
    for name, project in config.projects.items():
        findings = projects.check(project, env)
        yield f"Project {name}", findings, "Git can commit, fetch and push, and steps have their programs and secrets."
        if project.forge and not folder_fault(project.path):
            findings = forge.check(config, name, project.forge.settings.token, env)
            yield f"Forge of {name}", findings, "The token can read CI, use pull requests and record deploys."
        if integrated := list(outside.check(home, name, project.path)):
            yield f"Agents outside onelane, in {name}", integrated, ""
    for name, task in config.tasks.items():
        its_project = config.projects.get(task.project or "")
        if not (its_project and folder_fault(its_project.path)):
            findings = projects.check_task(task, its_project, env)
            yield f"Task {name}", findings, "Its steps have their programs and secrets."
    if config.http.listen or config.webhooks:
        yield (
            "Port",
            http.check(config, env),
            "It can be opened, only on this machine, and each webhook has its secret.",
        )
    yield "Bot", env.check_bot(config.folders()), "It is running."


def _check_home(home: Path) -> Iterator[Finding]:
    """Check the home's owner, modes and disk."""
    for name, (forbidden, mode) in _MODES.items():
        if not os.path.exists(file := home / name):
            continue
        status, quoted = file.stat(), shlex.quote(str(file))
        if status.st_uid != os.getuid():
            yield fault(f'{file} belongs to another user. Run onelane as that user, or: sudo chown -R "$USER" {quoted}')
        elif status.st_mode & forbidden:
            yield fault(f"{file} is open to other users (mode {status.st_mode & 0o777:o}). Run: chmod {mode} {quoted}")

    disks = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    kind = next((disks[folder] for folder in (home.resolve(), *home.resolve().parents) if folder in disks), "")
    if _NETWORK.fullmatch(kind):
        yield fault(
            f"{home} is on a network disk ({kind}), where locks and the database cannot be trusted. "
            "Move it to a local disk, and leave a link to it in its place."
        )
