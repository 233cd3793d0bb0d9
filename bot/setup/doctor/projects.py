"""Whether steps have their programs and secrets."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault, warning
from onelane.bot.setup.installers import installer
from onelane.jobs.agents import sandbox
from onelane.jobs.checkouts import vercel
from onelane.jobs.config.schema import Agent, Config, Project, Target, Task
from onelane.jobs.git import reader
from onelane.jobs.process import shell_lines


def of_project(project: Project, around: ServiceEnvironment) -> Iterator[Finding]:
    agent = project.agent
    agent_lines = [agent.preset or agent.command or ""] if agent else []
    yield from _script(project.setup + project.check, project.path, {}, project.secrets, around)
    yield from _script(agent_lines, project.path, {}, agent.secrets if agent else (), around)
    for target in project.targets.values():
        for lines in (target.steps, target.rollback if isinstance(target.rollback, tuple) else ()):
            yield from _script(lines, project.path, target.env, project.secrets + target.secrets, around)


def of_task(task: Task, config: Config, around: ServiceEnvironment) -> Iterator[Finding]:
    project = config.projects.get(task.project or "")
    folder, secrets = (project.path, project.secrets) if project else (Path.home(), ())
    lines = [step for step in task.steps if isinstance(step, str)]
    yield from _script(lines, folder, task.env, secrets + task.secrets, around)


def _script(
    lines: Sequence[str], folder: Path, env: Mapping[str, str], secrets: Sequence[str], around: ServiceEnvironment
) -> Iterator[Finding]:
    for name in secrets:
        yield from around.check_secret(name)
    variables = {**around.variables, **env, **{name: around.secret(name) for name in secrets}}
    yield from _programs(lines, folder, variables, installed=around.installed)


def _programs(lines: Sequence[str], folder: Path, env: Mapping[str, str], *, installed: bool) -> Iterator[Finding]:
    if lines and not shutil.which("bash", path=env["PATH"]):
        yield fault("bash, which runs every step, is not on the PATH that steps get. Install it, or add its folder.")
        return
    for position, program in enumerate(program for line in lines for program in shell_lines.programs(line)):
        if "/" in program:
            file = folder / os.path.expanduser(program)
            if not os.path.exists(file):
                missing = f"There is no {file}. Correct the step"
                yield warning(f"{missing}, unless an earlier one makes it.") if position else fault(f"{missing}.")
            elif not shutil.which(file):
                yield fault(f"{file} is not executable. Run `chmod +x` on it, and commit that.")
        elif _unknown_to_bash(program, folder, env):
            if installed and shutil.which(program):
                yield fault(f"{program} is on your PATH, but not the service's. Run `onelane service install` again.")
            else:
                again = ", and run `onelane service install` again" if installed else ""
                yield fault(f"{program} is not on the PATH. Install it{again}, or give its full path in the step.")


def _unknown_to_bash(program: str, folder: Path, env: Mapping[str, str]) -> bool:
    """Only bash knows its built-ins."""
    look_up = ["bash", "-c", 'command -v -- "$0"', program]
    return subprocess.run(look_up, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True).returncode != 0


_INSTALLS = re.compile(r"\b(?:install|npm ci|sync|deps\.get|uv run|tox|nox|docker)\b")


def check(project: Project, around: ServiceEnvironment) -> Iterator[Finding]:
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


def _target(name: str, target: Target, project: Project, around: ServiceEnvironment) -> Iterator[Finding]:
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


def check_agent(agent: Agent | None, around: ServiceEnvironment) -> Iterator[Finding]:
    def run(probe: list[str]) -> tuple[int, bytes, str]:
        done = subprocess.run(probe, cwd="/", env=around.variables, stdin=subprocess.DEVNULL, capture_output=True)
        return done.returncode, done.stdout, done.stderr.decode(errors="replace")

    if not agent:
        return
    if not agent.sandbox:
        yield warning("Its agent has `sandbox = false`, so whoever may `ask` can do all that the machine's user can.")
    elif found := sandbox.fault(agent.preset, agent.allow, around.home, around.variables, run):
        yield fault(found)
