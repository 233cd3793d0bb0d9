"""Run an agent's program for one turn, log what it is doing, and say why if it fails."""

import json
import re
import time

from onelane.jobs.agents.presets import PRESETS, Report
from onelane.jobs.model.change import Prompt
from onelane.jobs.run import logs
from onelane.jobs.steps.change.confinement import confine
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.context import Finished
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.steps.shell import BASH, exit_sentence, program_of

_EXITS_WITHIN = 3  # seconds after its result: claude has been seen never to exit
_LONGEST_EVENT = 3 * logs.KEPT
_STALE = re.compile(r"no (conversation|rollout|saved session) found|(session|thread) not found|is not a UUID", re.I)
_TOO_OLD = re.compile(r"^error: (unknown option|unexpected argument) '--", re.M)
_SIGNED_OUT = re.compile(
    r"/login|not (logged|signed) in|(invalid|missing).{0,40}api.key|authenticat|unauthorized", re.I
)


class Stale(StepFailed):
    """The agent no longer has the conversation that it was to take up."""


class Agent:
    """`report` holds what it has said, however its turn ends."""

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

    def take_turn(self, prompt: str, conversation: str | None = None) -> None:
        step, context, preset = self._step, self._context, self.preset
        keys = [key for key in preset.keys if key not in step.withheld] if preset else []
        self.report = Report()
        secrets = context.secrets(keys, required=False) | context.secrets(step.secrets)
        try:
            with confine(step, self._worktree, secrets) as (launcher, sandbox):
                finished = context.run(
                    [*launcher, *(preset.arguments(conversation, sandbox) if preset else [*BASH, step.command or ""])],
                    folder=self._folder,
                    env=secrets,
                    stdin=prompt.encode(errors="replace"),
                    listen=self._hear_events if preset else self._hear_answer,
                    until=lambda: self.report.over and time.monotonic() > self._last_event + _EXITS_WITHIN,
                    leave_background=False,
                )
        finally:
            if preset:
                self._hear_events(b"\n")
            else:
                self.report.answer = self._unread.decode(errors="replace")
            self._log(self._stream.close())
        if self.report.error or (not self.report.over if preset else finished.code):
            raise self._failure(finished, resuming=bool(conversation))

    def _hear_answer(self, data: bytes) -> None:
        self._log(self._stream.feed(data))
        if len(self._unread) <= 2 * logs.KEPT:  # well past where it will be cut, so that no secret is cut in half
            self._unread += data

    def _hear_events(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._unread += end
            line, self._unread = self._unread.decode(errors="replace"), bytearray()
            if line.strip():
                self._hear_event(line)
        if len(self._unread) < _LONGEST_EVENT:
            self._unread += rest

    def _hear_event(self, line: str) -> None:
        assert self.preset
        self._last_event = time.monotonic()
        try:
            doings = list(self.preset.read(json.loads(line), self.report))
        except (ValueError, LookupError, TypeError, RecursionError):  # a warning, or an event of an unknown shape
            self._log(self._stream.feed(f"{line}\n".encode()))
        else:
            for doing in filter(None, map(self._gist, doings)):
                self._context.log(doing)

    def _log(self, text: str) -> None:
        if text:
            self._context.log(text.removesuffix("\n"))

    def _gist(self, text: str) -> str:
        """One short line. It is masked before it is shortened, since half a secret would not be recognised."""
        masker = self._context.masker
        line = " ".join(masker.mask(text[: 2 * masker.reach]).replace(f"{self._folder}/", "").split())
        return line if len(line) <= 200 else f"{line[:199]}…"

    def _failure(self, finished: Finished, *, resuming: bool) -> StepFailed:
        name, preset, error = self._name, self.preset, self._gist(self.report.error)
        said = error or finished.stderr[-2000:]
        if resuming and _STALE.search(said) and not self.report.answer:
            return Stale(said)
        if preset and finished.code == 127:
            return StepFailed(f"{name} was not found on the PATH. Install it with `npm install -g {preset.package}`.")
        if preset and _TOO_OLD.search(said):
            return StepFailed(f"This {name} is too old for onelane. Update it with `npm install -g {preset.package}`.")
        if preset and _SIGNED_OUT.search(said):
            key = preset.keys[0]
            where = "to the agent's own `secrets`" if key in self._step.withheld else "to onelane's .env"
            return StepFailed(f"{name} is not signed in. Run `{preset.sign_in}` on the machine, or add {key} {where}.")
        if error:
            return StepFailed(f"{name} says: {error.rstrip('.')}.")
        return StepFailed(exit_sentence(name, finished.code) if finished.code else f"{name} ended without a result.")
