"""Whether git can commit, fetch and push in a project's folder, with nobody there to answer it."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping

from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault, warning
from onelane.jobs.config.schema import Project
from onelane.jobs.git.command import Git, GitError
from onelane.jobs.git.discovery import folder_fault
from onelane.jobs.git.repository import Caller, Repository
from onelane.jobs.model.steps import Clone
from onelane.jobs.process.executor import Call, DirectExecutor
from onelane.jobs.secrets.mask import Masker

_PATIENCE = 20
_CREDENTIALS = (
    "Give git a credential that needs no typing: a key without a passphrase, with the host in known_hosts, "
    "or a credential helper."
)
_IDENTITY = ("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
# Anyone may fetch from a public remote, so only this shows that git can sign in.
_TRIAL_PUSH = ("push", "--dry-run", "--no-verify", "--no-follow-tags", "--recurse-submodules=no", "--end-of-options")


def check(project: Project, env: ServiceEnvironment) -> Iterator[Finding]:
    if unusable := folder_fault(project.path):
        yield fault(unusable)
        return
    if not shutil.which("git", path=env.variables["PATH"]):
        yield fault("git is not on the bot's PATH. Install it, and run `onelane service install` again.")
        return
    folder, secrets = project.path, {name: env.secret(name) for name in project.secrets}
    if folder.stat().st_uid != os.getuid():
        typed = shlex.quote(str(folder))
        yield warning(f'{folder} belongs to another user. Make it yours: sudo chown -R "$USER" {typed}')
    executor = DirectExecutor(env.variables)
    caller = Caller(secrets=secrets, mask=Masker(filter(None, secrets.values())).mask)
    version = executor.capture(Call(["git", "version"], "/")).stdout.decode().strip().removeprefix("git version ")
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
