"""Refuse to commit or push a folder of installed packages that someone forgot to ignore."""

import re
from collections import defaultdict
from collections.abc import Iterable

from onelane.jobs.git.repository import Repository
from onelane.jobs.git.scan import ALLOW, allowed_among
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.text import counted, listed

# Not `vendor` itself, which Go and PHP projects often commit on purpose.
_FOLDER = re.compile(
    r"(?:.*?/)??(?:node_modules|bower_components|jspm_packages|\.pnpm-store|\.venv|site-packages|__pypackages__"
    r"|\.tox|\.nox|\.terraform|vendor/bundle)(?=/)",
    re.DOTALL,
)


def refuse_dependencies(repository: Repository, paths: Iterable[str], base: str | None, verb: str) -> None:
    """Fail if these paths lie in such a folder, and the commit `base` does not have it. `verb`: what was not done."""
    paths = list(paths)
    virtualenvs = [path.removesuffix("pyvenv.cfg") for path in paths if path.endswith("/pyvenv.cfg")]
    folders = defaultdict(list)
    for path in paths:
        named = _FOLDER.match(path)
        if folder := next((top[:-1] for top in virtualenvs if path.startswith(top)), named and named[0]):
            folders[folder].append(path)
    new = [folder for folder in folders if not base or not repository.has(base, folder)]
    if refused := [folder for folder in new if not _allowed(repository, folder, folders[folder])]:
        files = counted(sum(len(folders[folder]) for folder in refused), "file")
        remedy = "Take it out of its commit, with `git rebase -i`" if verb == "pushed" else "Add it to .gitignore"
        raise StepFailed(
            f"{listed([f'{folder}/' for folder in refused])} holds installed packages ({files}), so nothing was "
            f"{verb}. {remedy}. If it belongs there, add `{refused[0]}/** {ALLOW}` to .gitattributes."
        )


def _allowed(repository: Repository, folder: str, files: list[str]) -> bool:
    allowed = allowed_among(repository, [f"{folder}/", *files])
    return f"{folder}/" in allowed or allowed.issuperset(files)
