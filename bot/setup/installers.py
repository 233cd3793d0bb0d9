"""The line that installs a project's packages, judged by its lock file."""

from pathlib import Path

_VIRTUALENV = "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt"
_BY_LOCK_FILE = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    **dict.fromkeys(("bun.lock", "bun.lockb"), "bun install --frozen-lockfile"),
    "package-lock.json": "npm ci",
    "uv.lock": "uv sync --locked",
    "poetry.lock": "poetry install",
    "Pipfile.lock": "pipenv sync --dev",
    "Gemfile.lock": "bundle install",
    "composer.lock": "composer install",
    "mix.lock": "mix deps.get",
    "requirements.txt": _VIRTUALENV,
}


def installer(folder: Path) -> tuple[str, str] | None:
    """The lock file at the top of a folder, and the line for it."""
    return next(((name, line) for name, line in _BY_LOCK_FILE.items() if (folder / name).is_file()), None)
