"""Whether checks and deploys will find what they need in a checkout, which has none of the folder's ignored files."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from onelane.bot.setup.doctor.finding import Finding, fault, warning
from onelane.bot.setup.doctor.surroundings import Surroundings
from onelane.bot.setup.installers import installer
from onelane.jobs.checkouts import vercel
from onelane.jobs.config.schema import Project, Target
from onelane.jobs.git import reader
from onelane.jobs.process import shell_lines

_INSTALLS = re.compile(r"\b(?:install|npm ci|sync|deps\.get|uv run|tox|nox|docker)\b")


def check(project: Project, around: Surroundings) -> Iterator[Finding]:
    if reader.folder_fault(project.path):
        return
    for entry in (*project.copy, *(entry for target in project.targets.values() for entry in target.copy)):
        if not (project.path / entry).exists():
            yield fault(f"`copy` lists {entry}, which {project.path} does not have. Put it there, or unlist it.")
    lines = "\n".join(project.check)
    if lines and not project.setup and not _INSTALLS.search(lines) and (found := installer(project.path)):
        yield warning(
            f"It has {found[0]} and no `setup`, and `check` runs in a checkout with nothing installed. "
            f'Add setup = "{found[1]}".'
        )
    if lines:
        yield from _virtualenvs(project, lines, around.variables["PATH"])
    for name, target in project.targets.items():
        yield from _target(name, target, project, around)


def _virtualenvs(project: Project, lines: str, search_path: str) -> Iterator[Finding]:
    """One in the project's folder may import the folder's code, so a check that uses it does not test the commit."""
    spelled_out = re.sub(r"~(?=/)|\$HOME\b|\$\{HOME\}", lambda _: str(Path.home()), lines)
    for marker in (*project.path.glob("*/pyvenv.cfg"), *project.path.glob("*/*/pyvenv.cfg")):
        folder, name = marker.parent, str(marker.parent.relative_to(project.path))
        named = re.search(rf"(?<![\w.-]){re.escape(name)}/bin/", lines) and not project.setup
        on_path = str(folder / "bin") in search_path.split(os.pathsep)
        if named or on_path or str(folder) in spelled_out or name in project.copy:
            yield warning(
                f"`check` uses the virtualenv {folder}, which is the folder's, and may test its files in place of the "
                f"commit's. Have `setup` make {name} in the checkout, and name it by that relative path."
            )


def _target(name: str, target: Target, project: Project, around: Surroundings) -> Iterator[Finding]:
    def arrives(file: Path) -> bool:
        """Whether the checkout gets a file of the folder."""
        if any(file.is_relative_to(project.path / entry) for entry in project.copy + target.copy):
            return True
        with suppress(reader.RepoError):
            return bool(reader.read(project.path, "--literal-pathspecs", "ls-files", "--", str(file)))
        return False

    variables = target.env | {secret: around.secret(secret) for secret in project.secrets + target.secrets}
    linked = target.path if target.path and vercel.link_files(target.path, ()) else None
    for lines in (target.steps, target.rollback if isinstance(target.rollback, tuple) else ()):
        if lines:
            traps = vercel.traps(linked or project.path, lines, variables, counts=Path.exists if linked else arrives)
            yield from map(fault, traps)
        first = next((program for line in lines for program in shell_lines.programs(line)), "")
        file = project.path / first
        if "/" in first and first[0] not in "/~" and not target.path and file.exists() and not arrives(file):
            yield warning(
                f"{first} is not committed, so the checkout of {name} lacks it. "
                "Commit it, install it in an earlier step, or list it in `copy`."
            )
