"""Check that git works in each project with nobody there, that steps have what they need, and agents their sandbox."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault, warning
from onelane.bot.setup.init import INSTALLS, lock_file_in
from onelane.jobs.agents import sandbox
from onelane.jobs.checkouts import vercel
from onelane.jobs.config.schema import Agent, Project, Target, Task
from onelane.jobs.git.command import Git, GitError
from onelane.jobs.git.repository import Caller, Repository, folder_fault
from onelane.jobs.model import Clone
from onelane.jobs.process import shell_lines
from onelane.jobs.process.executor import DirectExecutor, ProgramCall
from onelane.jobs.secrets.mask import Masker

_PATIENCE = 20
_CREDENTIALS = (
    "Give git a credential that needs no typing: a key without a passphrase, with the host in known_hosts, "
    "or a credential helper."
)
_IDENTITY = ("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
# Anyone may fetch from a public remote, so only this shows that git can sign in.
_TRIAL_PUSH = ("push", "--dry-run", "--no-verify", "--no-follow-tags", "--recurse-submodules=no", "--end-of-options")
_INSTALLING = re.compile(r"\b(?:install|npm ci|sync|deps\.get|uv run|tox|nox|docker)\b")


def check(project: Project, env: ServiceEnvironment) -> Iterator[Finding]:
    agent = project.agent
    if unusable := folder_fault(project.path):
        yield fault(unusable)
    else:
        yield from _check_git(project, env)
        yield from _check_script(project.setup + project.check, project.path, {}, project.secrets, env)
        if agent:
            yield from _check_script([agent.preset or agent.command or ""], project.path, {}, agent.secrets, env)
        yield from _check_checkouts(project, env)
        for name, target in project.targets.items():
            yield from _check_script(target.check or (), project.path, {}, (), env)
            yield from _check_target(name, target, project, env)
    if agent:
        yield from _check_sandbox(agent, env)


def _check_git(project: Project, env: ServiceEnvironment) -> Iterator[Finding]:
    if not shutil.which("git", path=env.variables["PATH"]):
        yield fault("git is not on the bot's PATH. Install it, and run `onelane service install` again.")
        return
    folder, secrets = project.path, {name: env.secret(name) for name in project.secrets}
    if folder.stat().st_uid != os.getuid():
        typed = shlex.quote(str(folder))
        yield warning(f'{folder} belongs to another user. Make it yours: sudo chown -R "$USER" {typed}')
    executor = DirectExecutor(env.variables)
    caller = Caller(secrets=secrets, mask=Masker(filter(None, secrets.values())).mask)
    version = executor.capture(ProgramCall(["git", "version"], "/")).stdout.strip().removeprefix("git version ")
    if version and [int(number) for number in re.findall(r"\d+", version)[:2]] < [2, 38]:
        yield fault(f"onelane needs git 2.38 or newer, and the bot's PATH has {version}. Upgrade it.")
    try:
        yield from _check_repository(Repository(Clone("It", str(folder), project.branch), executor, caller), env)
    except GitError as error:
        yield fault(f"Git will not work in {folder}. {caller.mask(str(error))}")


def _check_repository(repository: Repository, env: ServiceEnvironment) -> Iterator[Finding]:
    folder = repository.clone.path

    def attempt(failure: str, remedy: str, arguments: tuple[str, ...], *, quote: bool = True) -> list[Finding]:
        """Run a command as the service would and, if that fails, with this terminal's variables."""
        if (reason := _failure(repository, env.variables, arguments)) is None:
            return []
        if _failure(repository, os.environ, arguments) is not None:
            return [fault(f"{failure}. {remedy}" + (f" It says: {reason}" if quote else ""))]
        lacking = "without this terminal's ssh-agent (SSH_AUTH_SOCK) and variables, which a service lacks"
        return [env.only_here(f"{failure} {lacking}. {remedy}")]

    remedy = 'Run: git config --global user.name "Your Name" && git config --global user.email you@example.com'
    yield from attempt(f"Git has no identity to commit with in {folder}", remedy, _IDENTITY, quote=False)
    if not (remote := repository.remote):
        yield warning(f"{folder} has no remote, so nothing is pushed. Add one with `git remote add origin URL`.")
        return
    fetch = ("ls-remote", "--end-of-options", remote, "HEAD")
    yield from (unreachable := attempt(f"Git cannot fetch from {remote} in {folder}", _CREDENTIALS, fetch))
    if not unreachable and repository.head():
        push = (*_TRIAL_PUSH, remote, "HEAD:refs/heads/onelane-doctor")
        yield from attempt(f"Git cannot push to {remote} in {folder}", _CREDENTIALS, push)


def _failure(repository: Repository, variables: Mapping[str, str], arguments: tuple[str, ...]) -> str | None:
    """What git says if a command fails with these variables. None if it works."""
    try:
        result = Git(DirectExecutor(variables, _PATIENCE), repository.root, repository.env).try_run(*arguments)
    except TimeoutError:
        return f"nothing, for {_PATIENCE} seconds."
    return " ".join(repository.caller.mask(result.stderr).split()) if result.code else None


def check_task(task: Task, project: Project | None, env: ServiceEnvironment) -> Iterator[Finding]:
    folder, secrets = (project.path, project.secrets) if project else (Path.home(), ())
    lines = [step for step in task.steps if isinstance(step, str)]
    yield from _check_script(lines, folder, task.env, secrets + task.secrets, env)


def _check_script(
    lines: Sequence[str], folder: Path, own: Mapping[str, str], secrets: Sequence[str], env: ServiceEnvironment
) -> Iterator[Finding]:
    """Check that shell lines have their secrets and programs. `own` is their `env` setting."""
    for name in secrets:
        yield from env.check_secret(name)
    variables = {**env.variables, **own, **{name: env.secret(name) for name in secrets}}
    if lines and not shutil.which("bash", path=variables["PATH"]):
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
        elif _unknown_to_bash(program, folder, variables):
            if env.installed and shutil.which(program):
                yield fault(f"{program} is on your PATH, but not the service's. Run `onelane service install` again.")
            else:
                again = ", and run `onelane service install` again" if env.installed else ""
                yield fault(f"{program} is not on the PATH. Install it{again}, or give its full path in the step.")


def _unknown_to_bash(program: str, folder: Path, env: Mapping[str, str]) -> bool:
    """Whether bash finds no such command. `shutil.which` would miss its built-ins."""
    look_up = ["bash", "-c", 'command -v -- "$0"', program]
    return DirectExecutor(env).capture(ProgramCall(look_up, str(folder))).code != 0


def _check_checkouts(project: Project, env: ServiceEnvironment) -> Iterator[Finding]:
    """Check that checks and deploys will find what they need in a checkout, which has no ignored files."""
    for entry in (*project.copy, *(entry for target in project.targets.values() for entry in target.copy)):
        if not (project.path / entry).exists():
            yield fault(f"`copy` lists {entry}, which {project.path} does not have. Put it there, or unlist it.")
    lines = "\n".join([*project.check, *(line for target in project.targets.values() for line in target.check or ())])
    if lines and not project.setup and not _INSTALLING.search(lines) and (lock_file := lock_file_in(project.path)):
        yield warning(
            f"It has {lock_file} and no `setup`, and `check` runs in a checkout with nothing installed. "
            f'Add setup = "{INSTALLS[lock_file]}".'
        )
    if lines:
        yield from _check_virtualenvs(project, lines, env.variables["PATH"])


def _check_virtualenvs(project: Project, lines: str, search_path: str) -> Iterator[Finding]:
    """Warn if `check` uses a virtualenv in the project's folder, which may import that code and not the commit's."""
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


def _check_target(name: str, target: Target, project: Project, env: ServiceEnvironment) -> Iterator[Finding]:
    def in_checkout(file: Path) -> bool:
        """Whether the checkout gets a file of the folder."""
        if any(file.is_relative_to(project.path / entry) for entry in project.copy + target.copy):
            return True
        return Git(DirectExecutor(), str(project.path)).tracks(file)

    secrets = project.secrets + target.secrets
    variables = target.env | {secret: env.secret(secret) for secret in secrets}
    linked = target.path if target.path and vercel.link_files(target.path, ()) else None
    for lines in (target.steps, target.rollback) if isinstance(target.rollback, tuple) else (target.steps,):
        yield from _check_script(lines, project.path, target.env, secrets, env)
        faults = vercel.faults(linked or project.path, lines, variables, counts=Path.exists if linked else in_checkout)
        yield from map(fault, faults)
        first = next((program for line in lines for program in shell_lines.programs(line)), "")
        file = project.path / first
        if "/" in first and first[0] not in "/~" and not target.path and file.exists() and not in_checkout(file):
            yield warning(
                f"{first} is not committed, so the checkout of {name} lacks it. "
                "Commit it, install it in an earlier step, or list it in `copy`."
            )


def _check_sandbox(agent: Agent, env: ServiceEnvironment) -> Iterator[Finding]:
    """Check that the agent is confined, by starting a program in its sandbox."""
    if not agent.sandbox:
        yield warning("Its agent has `sandbox = false`, so whoever may `ask` can do all that the machine's user can.")
    elif found := sandbox.fault(agent.preset, agent.allow, env.home, DirectExecutor(env.variables)):
        yield fault(found)
