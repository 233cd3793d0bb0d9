"""Whether steps have their programs and secrets."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from onelane.bot.setup.doctor.finding import Finding, fault, warning
from onelane.bot.setup.doctor.surroundings import Surroundings
from onelane.jobs.config.schema import Config, Project, Task
from onelane.jobs.process import shell_lines


def of_project(project: Project, around: Surroundings) -> Iterator[Finding]:
    agent = project.agent
    agent_lines = [agent.preset or agent.command or ""] if agent else []
    yield from _script(project.setup + project.check, project.path, {}, project.secrets, around)
    yield from _script(agent_lines, project.path, {}, agent.secrets if agent else (), around)
    for target in project.targets.values():
        for lines in (target.steps, target.rollback if isinstance(target.rollback, tuple) else ()):
            yield from _script(lines, project.path, target.env, project.secrets + target.secrets, around)


def of_task(task: Task, config: Config, around: Surroundings) -> Iterator[Finding]:
    project = config.projects.get(task.project or "")
    folder, secrets = (project.path, project.secrets) if project else (Path.home(), ())
    lines = [step for step in task.steps if isinstance(step, str)]
    yield from _script(lines, folder, task.env, secrets + task.secrets, around)


def _script(
    lines: Sequence[str], folder: Path, env: Mapping[str, str], secrets: Sequence[str], around: Surroundings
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
