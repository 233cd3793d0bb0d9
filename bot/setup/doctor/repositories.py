"""Whether git can commit, fetch and push in a project's folder, with nobody there to answer it."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from onelane.bot.setup.doctor.environment import Finding, ServiceEnvironment, fault, warning
from onelane.jobs.config.schema import Project
from onelane.jobs.git.reader import RepoError, folder_fault
from onelane.jobs.git.repository import choose_remote
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.text import listed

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
    secrets = {name: env.secret(name) for name in project.secrets}
    yield from _Checkout(project.path, env, secrets).check(project.branch)


class _Checkout:
    def __init__(self, folder: Path, env: ServiceEnvironment, secrets: Mapping[str, str]) -> None:
        self._folder = folder
        self._around = env
        self._secrets = secrets

    def check(self, branch: str | None) -> Iterator[Finding]:
        folder, typed = self._folder, shlex.quote(str(self._folder))
        if folder.stat().st_uid != os.getuid():
            yield warning(f'{folder} belongs to another user. Make it yours: sudo chown -R "$USER" {typed}')
        try:
            self._git("rev-parse", "--git-dir")
        except RepoError as error:
            yield fault(f"Git will not work in {folder}. It says: {error}")
            return
        version = self._git("version").removeprefix("git version ")
        if [int(number) for number in re.findall(r"\d+", version)[:2]] < [2, 38]:
            yield fault(f"onelane needs git 2.38 or newer, and the bot's PATH has {version}. Upgrade it.")
        remedy = 'Run: git config --global user.name "Your Name" && git config --global user.email you@example.com'
        yield from self._attempt(f"Git has no identity to commit with in {folder}", remedy, _IDENTITY, quote=False)

        if not (remotes := self._git("remote").splitlines()):
            yield warning(f"{folder} has no remote, so nothing is pushed. Add one with `git remote add origin URL`.")
            return
        branch = branch or self._git("branch", "--show-current")
        if not (remote := choose_remote(remotes, self._git("config", "--default=", f"branch.{branch}.remote"))):
            remedy = "Choose one there, with `git push --set-upstream`."
            yield fault(f"{folder} has the remotes {listed(remotes)}, and its branch follows none of them. {remedy}")
            return
        fetch = ("ls-remote", "--end-of-options", remote, "HEAD")
        yield from (unreachable := self._attempt(f"Git cannot fetch from {remote} in {folder}", _CREDENTIALS, fetch))
        if not unreachable and self._git("rev-list", "--ignore-missing", "--max-count=1", "HEAD"):
            push = (*_TRIAL_PUSH, remote, "HEAD:refs/heads/onelane-doctor")
            yield from self._attempt(f"Git cannot push to {remote} in {folder}", _CREDENTIALS, push)

    def _attempt(self, failure: str, remedy: str, arguments: tuple[str, ...], *, quote: bool = True) -> list[Finding]:
        try:
            self._git(*arguments, patience=_PATIENCE)
            return []
        except RepoError as error:
            said = f" It says: {error}" if quote else ""
        try:
            terminal = {name: value for name, value in os.environ.items() if not name.startswith("SLACK_")}
            self._git(*arguments, variables=terminal, patience=_PATIENCE)
        except RepoError:
            return [fault(f"{failure}. {remedy}{said}")]
        lacking = "without this terminal's ssh-agent (SSH_AUTH_SOCK) and variables, which a service lacks"
        return [self._around.only_here(f"{failure} {lacking}. {remedy}")]

    def _git(self, *arguments: str, variables: Mapping[str, str] | None = None, patience: float | None = None) -> str:
        """As in a job, it has no terminal, so a prompt fails."""
        with subprocess.Popen(
            ["git", *arguments],
            cwd=self._folder,
            env={**(variables or self._around.variables), **self._secrets, "GIT_TERMINAL_PROMPT": "0"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as git:
            try:
                output, complaint = git.communicate(timeout=patience)
            except subprocess.TimeoutExpired:
                raise RepoError(f"nothing, for {patience} seconds.") from None
            finally:
                if git.poll() is None:
                    os.killpg(git.pid, signal.SIGTERM)
        if git.returncode:
            raise RepoError(" ".join(Masker(filter(None, self._secrets.values())).mask(complaint).split()))
        return str(output).strip()
