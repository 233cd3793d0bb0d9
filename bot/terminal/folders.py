"""Which project a folder belongs to."""

from pathlib import Path

from onelane.jobs.config.schema import Config
from onelane.jobs.git.reader import RepoError, common_directory
from onelane.jobs.paths import checkouts_of
from onelane.locking.home import home


def project_of(folder: Path, config: Config) -> str | None:
    """A project's folder, its checkouts, their subfolders, and every worktree of them name it."""
    try:
        here = folder.resolve()
        checkouts = [place for place in (here, *here.parents) if (place / ".git").exists()]
    except OSError:  # the current folder may have been removed
        return None
    for name in config.projects:
        if here.is_relative_to(checkouts_of(home(), name).resolve()):
            return name
    for checkout in checkouts:  # the nearest may be a submodule of a project's
        try:
            repository = common_directory(checkout)
        except RepoError:
            continue
        for name, project in config.projects.items():
            paths = [project.path, *(target.path for target in project.targets.values() if target.path)]
            if repository in (common_directory(path) for path in paths if (path / ".git").exists()):
                return name
    return None
