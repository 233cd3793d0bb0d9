"""The home's owner, modes and disk."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

import psutil

from onelane.bot.setup.doctor.environment import Finding, fault

_NETWORK = re.compile(r"nfs\d?|cifs|smb\w*|afp?fs|afs|webdav|9p|ceph|lustre|vboxsf|fuse\.(sshfs|rclone|s3fs|glusterfs)")
# The permissions that each must not give, and a mode that does not.
_MODES = {".": (0o077, "700"), ".env": (0o077, "600"), "onelane.toml": (0o002, "600"), "onelane.db": (0o002, "600")}


def check(home: Path) -> Iterator[Finding]:
    for name, (forbidden, mode) in _MODES.items():
        if not os.path.exists(file := home / name):
            continue
        status, typed = file.stat(), shlex.quote(str(file))
        if status.st_uid != os.getuid():
            yield fault(f'{file} belongs to another user. Run onelane as that user, or: sudo chown -R "$USER" {typed}')
        elif status.st_mode & forbidden:
            yield fault(f"{file} is open to other users (mode {status.st_mode & 0o777:o}). Run: chmod {mode} {typed}")

    disks = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    kind = next((disks[folder] for folder in (home.resolve(), *home.resolve().parents) if folder in disks), "")
    if _NETWORK.fullmatch(kind):
        yield fault(
            f"{home} is on a network disk ({kind}), where locks and the database cannot be trusted. "
            "Move it to a local disk, and leave a link to it in its place."
        )
