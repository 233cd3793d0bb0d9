"""Which project a folder belongs to."""

from pathlib import Path

from onelane.jobs.config.settings import Config
from onelane.jobs.repo import RepoError, common_directory


def project_of(folder: Path, config: Config) -> str | None:
    """A project's folder, its targets' own checkouts, their subfolders, and every worktree of them name it."""
    try:
        here = folder.resolve()
        checkouts = [place for place in (here, *here.parents) if (place / ".git").exists()]
    except OSError:  # the current folder may have been removed
        return None
    for checkout in checkouts:  # the nearest may be a submodule of a project's
        try:
            repository = common_directory(checkout)
        except RepoError:
            continue
        for name, project in config.projects.items():
            paths = [project.path, *(target.path for target in project.targets.values() if target.path)]
            if repository in map(common_directory, paths):
                return name
    return None
