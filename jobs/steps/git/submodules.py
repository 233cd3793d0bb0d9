"""Keep submodules in step with the commit that is checked out."""

from pathlib import Path

from onelane.jobs.steps.git.repository import Repository

_GITLINK = "160000 commit "


def recorded(repository: Repository, tree: str | None) -> dict[str, str]:
    """The commit that a tree records for each repository inside it, by path."""
    if not tree or repository.find("rev-parse", "--quiet", "--verify", f"{tree}:.gitmodules") is None:
        return {}
    entries = repository.entries("ls-tree", "-r", "-d", "-z", tree)
    links = (entry.removeprefix(_GITLINK).split("\t", 1) for entry in entries if entry.startswith(_GITLINK))
    return {path: commit for commit, path in links}


def to_update(repository: Repository, before: str | None, after: str) -> list[str]:
    """The submodules that should follow a move. One that someone has put on another commit stays there."""
    if not (new := recorded(repository, after)):
        return []
    old = recorded(repository, before)
    return [
        path
        for path, commit in new.items()
        if commit != old.get(path) and _checked_out(repository, path) in (None, old.get(path))
    ]


def update(repository: Repository, paths: list[str]) -> None:
    if paths:
        literal = [f":(literal){path}" for path in paths]
        repository.run("submodule", "update", "--init", "--recursive", "--checkout", "--", *literal)


def _checked_out(repository: Repository, path: str) -> str | None:
    folder = Path(repository.root, path)
    return (
        Repository(repository.checkout, repository.context, str(folder)).head() if (folder / ".git").exists() else None
    )
