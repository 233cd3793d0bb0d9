"""Places in onelane's home."""

from pathlib import Path


def checkouts_of(home: Path, project: str) -> Path:
    """Where a project's mirror is, its checkout for checks, and the checkouts of targets that have no `path`."""
    return home / "checkouts" / project


def mirror_of(home: Path, project: str) -> Path:
    return checkouts_of(home, project) / "mirror.git"
