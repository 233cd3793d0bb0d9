"""Put an agent in its sandbox: which paths are its own, and what it still inherits."""

import os
import re
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from onelane.jobs.agents import access, sandbox
from onelane.jobs.agents.presets import Sandbox
from onelane.jobs.git import submodules
from onelane.jobs.model.change import Prompt
from onelane.jobs.process import shell_lines
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.errors import StepFailed

# These lead to programs that hand out credentials, or that start others outside the sandbox.
_DOORS = re.compile(r"SSH_.*|GPG_.*|GIT_(ASKPASS|SSH.*|CONFIG.*)|DBUS_.*|(WAYLAND_)?DISPLAY|XAUTHORITY|TMUX|DOCKER_.*")
_KEPT = re.compile(r"PATH|HOME|USER|LOGNAME|\w+_PROXY", re.I)  # even with a password in them
# Whoever has a ticket's descriptor can give up its lock. So a shell outside keeps them, and the agent gets none.
_WITHOUT_TICKETS = '(for fd in /dev/fd/*; do fd=${fd##*/}; ((fd > 2)) && eval "exec $fd>&-"; done; exec "$@"); exit'
_CACHES = ("GOCACHE", "UV_CACHE_DIR")  # of the tools that do not run without one
# In place of the user's own, which may hold tokens. aider does not start without an identity.
_GIT_SETTINGS = "[user]\nname = Agent\nemail = agent@localhost\n"


class Confinement(NamedTuple):
    launcher: Sequence[str] = ()  # goes before the agent's arguments
    sandbox: Sandbox | None = None


def require_sandbox(step: Prompt, context: Context) -> None:
    if not step.sandbox:
        return
    run = partial(context.read, folder="/")
    if fault := sandbox.fault(step.preset, map(Path, step.allow), context.store.home, context.inherited(), run):
        raise StepFailed(fault)


@contextmanager
def confine(step: Prompt, worktree: Worktree, given: Container[str]) -> Iterator[Confinement]:
    """For one turn, with scratch space that ends with it. `given` names the secrets that the agent is meant to have."""
    if not step.sandbox:
        yield Confinement()
        return
    context = worktree.context
    withheld = [
        name
        for name, value in context.inherited().items()
        if name not in given and not _KEPT.fullmatch(name)
        if _DOORS.fullmatch(name) or context.masker.mask(value) != value
    ]
    with TemporaryDirectory(prefix="onelane-", ignore_cleanup_errors=True) as temporary:
        scratch, git_settings = Path(temporary, "tmp"), Path(temporary, "gitconfig")
        scratch.mkdir()
        git_settings.write_text(_GIT_SETTINGS)
        rules = _rules(step, worktree, scratch, git_settings)
        launcher = ["bash", "-c", _WITHOUT_TICKETS, "onelane", "env", *(f"-u{name}" for name in withheld)]
        launcher += [f"TMPDIR={scratch}", f"GIT_CONFIG_GLOBAL={git_settings}"]
        launcher += [f"{name}={scratch / name}" for name in _CACHES if name not in context.inherited()]
        if step.preset:
            yield Confinement(launcher, Sandbox(rules, Path(temporary)))
        else:
            yield Confinement(launcher + sandbox.launcher(rules))


def _rules(step: Prompt, worktree: Worktree, scratch: Path, git_settings: Path) -> access.Rules:
    """onelane's own git runs in the worktree, outside the sandbox. So whatever can configure it is read-only."""
    repository, folder = worktree.repository, Path(worktree.folder).resolve()
    history, private = access.split_repository(repository.common_directory)
    inner = [folder / name for name in submodules.recorded(repository, "HEAD")]
    inner = [path for path in inner if os.path.realpath(path) == str(path)]  # a link could lead anywhere
    pinned = [parent for path in inner for parent in path.parents if parent.is_relative_to(folder)]
    programs = [step.preset] if step.preset else list(shell_lines.programs(step.command or ""))
    return access.decide(
        hidden=[worktree.context.store.home, *private, *map(Path, (step.clone.path, *step.hidden))],
        read=[git_settings, *history, repository.git_directory, folder / ".git", *inner],
        write=[folder, *pinned, scratch, *map(Path, step.allow), *access.own_settings(programs)],
        programs=programs,
        env=worktree.context.inherited(),
    )
