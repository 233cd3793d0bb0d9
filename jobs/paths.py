"""Every place in onelane's home. Nothing is created here, and little is imported, since `onelane lock` loads it."""

from pathlib import Path

CONFIG, ENV, STORE = "onelane.toml", ".env", "onelane.db"


def config(home: Path) -> Path:
    return home / CONFIG


def env(home: Path) -> Path:
    return home / ENV


def store(home: Path) -> Path:
    return home / STORE


def joined(home: Path) -> Path:
    """It exists once the home's store is in PostgreSQL, and holds the host's name and the home's random ID."""
    return home / "joined"


def joining(home: Path) -> Path:
    """What a `join` that has not finished was doing."""
    return home / "joining"


def locks(home: Path) -> Path:
    """The tickets of jobs and users. It is where `Lock` puts them by default."""
    return home / "locks"


def run(home: Path) -> Path:
    """The bot's own tickets and the tags of running steps: apart from users' keys, which may be any string."""
    return home / "run"


def reservations(home: Path) -> Path:
    """Where it is noted which agents outside onelane are in which lanes."""
    return run(home) / "reservations"


def stubs(home: Path) -> Path:
    """Where it is noted which places this machine has in other hosts' queues."""
    return run(home) / "places"


def frozen(home: Path) -> Path:
    """Where a host's `serve` notes the freezes in force, so that `onelane lock` needs no database to warn of them."""
    return run(home) / "frozen.json"


def logs(home: Path) -> Path:
    return home / "logs"


def log(home: Path, job: int, suffix: str = ".log") -> str:
    """The first file of a job's log, or with another suffix one of the files beside it.

    It is no `Path`, since that interns each name, and the bot would grow with every job.
    """
    return f"{logs(home)}/{job}{suffix}"


def worktree(home: Path, change: int) -> Path:
    return home / "worktrees" / str(change)


def fetched(home: Path) -> Path:
    """The files and threads that were sent to agents, in a folder for each change."""
    return home / "fetched"


def checkouts(home: Path, project: str) -> Path:
    """Where a project's mirror is, its checkout for checks, and the checkouts of targets that have no `path`."""
    return home / "checkouts" / project


def mirror(home: Path, project: str) -> Path:
    return checkouts(home, project) / "mirror.git"


def pairing_code(home: Path, code: str) -> Path:
    return home / f"code-{code}"
