"""A file system of a few megabytes, which a test can really fill."""

import os
import shutil
import subprocess
from contextlib import contextmanager, suppress
from functools import cache
from tempfile import TemporaryDirectory

import pytest


@cache
def can_mount():
    with TemporaryDirectory() as folder:
        probe = ["sh", "-c", 'mount -t tmpfs none "$0" && umount "$0"', folder]
        return subprocess.run(probe, capture_output=True).returncode == 0


needs_mount = pytest.mark.skipif(not can_mount(), reason="needs the right to run mount")


@contextmanager
def small_disk(folder, megabytes=16):
    """Put a folder, with what it holds, on one."""
    aside = folder.with_name(f"{folder.name}.aside")
    folder.rename(aside)
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "none", folder], check=True)
    try:
        shutil.copytree(aside, folder, symlinks=True, dirs_exist_ok=True)
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def nearly_full(folder, free):
    """Leave only so many bytes. The ballast has no name, so no program sees it."""
    ballast = os.open(folder, os.O_TMPFILE | os.O_WRONLY)
    try:
        with suppress(OSError):
            os.posix_fallocate(ballast, 0, shutil.disk_usage(folder).free - free)
        yield
    finally:
        os.close(ballast)
