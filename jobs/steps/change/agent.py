"""Run an agent's program for one turn in its sandbox, log what it is doing, and say why if it fails."""

import json
import os
import re
import time
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from onelane.jobs.agents import access, fetched, sandbox
from onelane.jobs.agents.presets import PRESETS, Options, Report, Sandbox, images_among
from onelane.jobs.git import submodules
from onelane.jobs.model import Prompt
from onelane.jobs.process import shell_lines
from onelane.jobs.process.executor import Finished, ProgramCall
from onelane.jobs.run import logs
from onelane.jobs.steps.change import subject
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.shell import BASH, exit_sentence, program_of
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.text import excerpt

_EXITS_WITHIN = 3  # seconds after its result: claude has been seen never to exit
_LEAST_BUDGET = 0.001
_LONGEST_EVENT = 3 * logs.KEPT
_GONE = re.compile(r"no (conversation|rollout|saved session) found|(session|thread) not found|is not a UUID", re.I)
_TOO_OLD = re.compile(r"^error: (unknown option|unexpected argument) '--", re.M)
_SIGNED_OUT = re.compile(
    r"/login|not (logged|signed) in|(invalid|missing).{0,40}api.key|authenticat|unauthorized", re.I
)
# These lead to programs that hand out credentials, or that start others outside the sandbox.
_WAYS_OUT = re.compile(
    r"SSH_.*|GPG_.*|GIT_(ASKPASS|SSH.*|CONFIG.*)|DBUS_.*|(WAYLAND_)?DISPLAY|XAUTHORITY|TMUX|DOCKER_.*"
)
_KEPT = re.compile(r"PATH|HOME|USER|LOGNAME|\w+_PROXY", re.I)  # even with a password in them
# Whoever has a ticket's descriptor can give up its lock. So a shell outside keeps them, and the agent gets none.
_WITHOUT_TICKETS = '(for fd in /dev/fd/*; do fd=${fd##*/}; ((fd > 2)) && eval "exec $fd>&-"; done; exec "$@"); exit'
_CACHES = ("GOCACHE", "UV_CACHE_DIR")  # of the tools that do not run without one
# In place of the user's own, which may hold tokens. aider does not start without an identity.
_GIT_SETTINGS = "[user]\nname = Agent\nemail = agent@localhost\n"


class ConversationGone(StepFailed):
    """The agent no longer has the conversation that it was to take up."""


class Agent:
    """An agent at work on one prompt. `report` holds what it has said, however its turn ends."""

    def __init__(self, step: Prompt, worktree: Worktree) -> None:
        self.preset = PRESETS.get(step.preset or "")
        self.report = Report()
        self._step = step
        self._name = step.preset or program_of(step.command or "")
        self._worktree = worktree
        self._folder = worktree.folder
        self._context = worktree.context
        self._stream = worktree.context.masker.stream()
        self._unread = bytearray()
        self._last_event = 0.0

    def take_turn(self, prompt: str, files: Sequence[Path], conversation: str | None = None) -> None:
        step, context, preset = self._step, self._context, self.preset
        keys = [key for key in preset.keys if key not in step.withheld] if preset else []
        self.report = Report()
        sent = fetched.files_folder(context.home, self._worktree.number).resolve()
        readable = sent if sent.exists() else None
        options = Options(conversation, step.model, self._budget_left(), subject.BRIEF, readable, images_among(files))
        secrets = context.secrets(keys, required=False) | context.secrets(step.secrets)
        try:
            with _confine(step, self._worktree, secrets) as (launcher, confined):
                call = ProgramCall(
                    [*launcher, *(preset.arguments(options, confined) if preset else [*BASH, step.command or ""])],
                    folder=self._folder,
                    env=secrets,
                    stdin=(preset.stdin(prompt, options) if preset else prompt).encode(errors="replace"),
                    listen=self._on_events if preset else self._on_answer,
                    until=lambda: self.report.over and time.monotonic() > self._last_event + _EXITS_WITHIN,
                    leave_background=False,
                    interrupt_first=bool(step.budget),  # only so does claude say what a stopped turn has cost
                )
                finished = context.executor.run(call)
        finally:
            if preset:
                self._on_events(b"\n")
            else:
                self.report.answer = self._unread.decode(errors="replace")
            self._log(self._stream.close())
            if self.report.dollars:
                context.progress.spent[self.report.conversation or ""] = self.report.dollars
        if self.report.error or (not self.report.over if preset else finished.code):
            raise self._failure(finished, resuming=bool(conversation))

    def _budget_left(self) -> float | None:
        """What this run may spend. claude holds only the run to its cap, but reports its whole conversation's cost."""
        if not (budget := self._step.budget):
            return None
        jobs = self._context.store.jobs.of_change(self._worktree.number)
        spent = {conversation: cost for job in jobs for conversation, cost in job.progress.spent.items()}
        if (left := budget - sum(spent.values())) < _LEAST_BUDGET:
            raise self._over_budget()
        return left

    def _over_budget(self) -> StepFailed:
        return StepFailed(
            f"Change #{self._worktree.number} has used up its budget of ${self._step.budget or 0:.2f}. "
            "Its work so far is kept. To go on, raise `agent.budget` in onelane.toml."
        )

    def _on_answer(self, data: bytes) -> None:
        self._log(self._stream.feed(data))
        if len(self._unread) <= 2 * logs.KEPT:  # well past where it will be cut, so that no secret is cut in half
            self._unread += data

    def _on_events(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._unread += end
            line, self._unread = self._unread.decode(errors="replace"), bytearray()
            if line.strip():
                self._on_event(line)
        if len(self._unread) < _LONGEST_EVENT:
            self._unread += rest

    def _on_event(self, line: str) -> None:
        assert self.preset
        self._last_event = time.monotonic()
        try:
            actions = list(self.preset.read(json.loads(line), self.report))
        except (ValueError, LookupError, TypeError, RecursionError):  # a warning, or an event of an unknown shape
            self._log(self._stream.feed(f"{line}\n".encode()))
        else:
            for action in filter(None, map(self._gist, actions)):
                self._context.log(action)

    def _log(self, text: str) -> None:
        if text:
            self._context.log(text.removesuffix("\n"))

    def _gist(self, text: str) -> str:
        """One short line. It is masked before it is shortened, since half a secret would not be recognised."""
        masker = self._context.masker
        return excerpt(masker.mask(text[: 2 * masker.reach]).replace(f"{self._folder}/", ""), 200)

    def _failure(self, finished: Finished, *, resuming: bool) -> StepFailed:
        name, preset, error = self._name, self.preset, self._gist(self.report.error)
        output = error or finished.stderr[-2000:]
        if resuming and _GONE.search(output) and not self.report.answer:
            return ConversationGone(output)
        if self.report.over_budget:
            return self._over_budget()
        if preset and finished.code == 127:
            return StepFailed(f"{name} was not found on the PATH. Install it with `npm install -g {preset.package}`.")
        if preset and _TOO_OLD.search(output):
            return StepFailed(f"This {name} is too old for onelane. Update it with `npm install -g {preset.package}`.")
        if preset and _SIGNED_OUT.search(output):
            key = preset.keys[0]
            where = "to the agent's own `secrets`" if key in self._step.withheld else "to onelane's .env"
            return StepFailed(f"{name} is not signed in. Run `{preset.sign_in}` on the machine, or add {key} {where}.")
        if error:
            return StepFailed(f"{name} says: {error.rstrip('.')}.")
        return StepFailed(exit_sentence(name, finished.code) if finished.code else f"{name} ended without a result.")


@contextmanager
def _confine(step: Prompt, worktree: Worktree, given: Container[str]) -> Iterator[tuple[list[str], Sandbox | None]]:
    """Yield the arguments that go before the agent's, and a preset's sandbox. `given` names the agent's own secrets."""
    if not step.sandbox:
        yield [], None
        return
    context = worktree.context
    withheld = [
        name
        for name, value in context.executor.environment().items()
        if name not in given and not _KEPT.fullmatch(name)
        if _WAYS_OUT.fullmatch(name) or context.masker.mask(value) != value
    ]
    with TemporaryDirectory(prefix="onelane-", ignore_cleanup_errors=True) as temporary:
        scratch, git_settings = Path(temporary, "tmp"), Path(temporary, "gitconfig")
        scratch.mkdir()
        git_settings.write_text(_GIT_SETTINGS)
        rules = _rules(step, worktree, scratch, git_settings)
        launcher = ["bash", "-c", _WITHOUT_TICKETS, "onelane", "env", *(f"-u{name}" for name in withheld)]
        launcher += [f"TMPDIR={scratch}", f"GIT_CONFIG_GLOBAL={git_settings}"]
        launcher += [f"{name}={scratch / name}" for name in _CACHES if name not in context.executor.environment()]
        if step.preset:
            yield launcher, Sandbox(rules, Path(temporary))
        else:
            yield launcher + sandbox.launcher(rules), None


def _rules(step: Prompt, worktree: Worktree, scratch: Path, git_settings: Path) -> access.Rules:
    """What the agent may read and write. Whatever can configure git is read-only, since onelane's runs unconfined."""
    repository, folder = worktree.repository, Path(worktree.folder).resolve()
    history, private = access.split_repository(repository.common_directory)
    inner = [folder / name for name in submodules.recorded(repository, "HEAD")]
    inner = [path for path in inner if os.path.realpath(path) == str(path)]  # a link could lead anywhere
    pinned = [parent for path in inner for parent in path.parents if parent.is_relative_to(folder)]
    programs = [step.preset] if step.preset else list(shell_lines.programs(step.command or ""))
    sent = fetched.files_folder(worktree.context.home, worktree.number)
    return access.decide(
        hidden=[worktree.context.home, *private, *map(Path, (step.clone.path, *step.hidden))],
        read=[git_settings, sent, *history, repository.git_directory, folder / ".git", *inner],
        write=[folder, *pinned, scratch, *map(Path, step.allow), *access.own_settings(programs)],
        programs=programs,
        env=worktree.context.executor.environment(),
    )
