"""What every step is given: the job's progress, secrets and approvals, and the means to run programs and git."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import singledispatch
from pathlib import Path
from typing import NoReturn

from msgspec.structs import asdict

from onelane.jobs import paths
from onelane.jobs.config.env import value_of
from onelane.jobs.errors import StoreError
from onelane.jobs.git.leftovers import clear_leftovers
from onelane.jobs.git.repository import Caller, Repository
from onelane.jobs.model import Activity, Clone, Deferral, Gate, Question, Step
from onelane.jobs.model.events import Names, Note, NoteKind
from onelane.jobs.secrets.known import KnownSecrets
from onelane.jobs.secrets.mask import Masker
from onelane.jobs.steps.executor import JobExecutor
from onelane.jobs.steps.stopping import Deferred, NeedsAnswer, StepFailed, Turn


class Context:
    """What a step works with during a job's turn. `write` adds text to the job's log."""

    def __init__(self, turn: Turn, write: Callable[[str], None]) -> None:
        self.home = turn.home
        self.store = turn.store
        self.job = turn.job
        self.progress = turn.job.progress
        self.record = self.progress.events.append
        self.plan_step = 0  # which step is running, counted through all stages
        self.handed_on: tuple[int, Repository] | None = None  # a step, and a folder that is already open for it
        self.known = KnownSecrets(turn.home, turn.job.plan.withheld)
        self.turn = turn
        self.executor = JobExecutor(turn, self.known, write)
        self.log = self.executor.log
        self.retry_store = self.executor.retry_store

    @property
    def masker(self) -> Masker:
        self.known.learn_pending()
        return self.known.masker

    def mask(self, text: str) -> str:
        """Text without its secrets, and fit to be stored: a file's name need not be UTF-8."""
        return self.masker.mask(text.encode(errors="replace").decode())

    def learn_secrets(self, *folders: str) -> None:
        """Mask from now on what is secret in onelane's `.env`, the environment and these folders' `.env*` files."""
        self.known.learn(map(Path, folders))

    def secrets(self, names: Sequence[str], *, required: bool = True) -> dict[str, str]:
        """The values of listed secrets. The real environment wins over `.env`."""
        found = {name: value for name in names if (value := value_of(name, self.known.stored))}
        if required and (missing := [name for name in names if name not in found]):
            remedy = self.known.env_error or f"Add it to {paths.env(self.home)}."
            raise StepFailed(f"The secret {', '.join(missing)} is not set. {remedy}")
        return found

    def secret_values(self, folder: str) -> Mapping[str, str]:
        """The values that are surely secret, with their origins. `folder` is read again, since a step may add some."""
        self.learn_secrets(folder)
        return self.known.sure

    @contextmanager
    def activity(self, name: str) -> Iterator[Activity]:
        """Show a piece of work on the card. It is ticked off unless the block raises."""
        activity = Activity(name, time.time())
        self.progress.activities.append(activity)
        self.log(f"▸ {name}")
        self.save()
        try:
            yield activity
        except (NeedsAnswer, Deferred):  # the step will start again
            self.progress.activities.pop()
            raise
        activity.ended_at = time.time()

    def note(self, kind: NoteKind, *names: str, folder: str = "") -> None:
        self.record(Note(kind, Names.of(names), folder))

    def save(self) -> None:
        """Let the card catch up. A store that cannot be written is no reason to stop a deploy halfway."""
        progress = self.progress.masked(self.mask)
        if self.turn.lookout:
            self.turn.lookout.save(progress)
            return
        with suppress(StoreError):
            self.store.jobs.set_progress(self.job.id, progress)

    def store_soon(self, write: Callable[[], object]) -> None:
        """Make a write that must not be lost. A host that is cut off goes on, and makes such writes later, in order."""
        if self.turn.lookout:
            self.turn.lookout.write(write)
        else:
            self.retry_store(write)

    def require_stored(self) -> None:
        """Raise a StoreError while one of those is still to be made."""
        if self.turn.lookout:
            self.turn.lookout.require_written()

    def confirm(self, gate: Gate | None, pin: str, text: str, details: Sequence[str] = ()) -> None:
        """Return if there is no gate, or it was answered for this very pin. Otherwise ask."""
        agreed = {(approval.question.subject, approval.question.pin) for approval in self.job.approvals}
        if gate and (gate.subject, pin) not in agreed:
            if any(subject == gate.subject for subject, _ in agreed):
                text = f"It changed after it was approved. {text}"
            text, details = self.mask(text), tuple(map(self.mask, details))
            raise NeedsAnswer(Question(pin=pin, text=text, details=details, asked_at=time.time(), **asdict(gate)))

    def note_last_deploy(self) -> None:
        """Whatever is deployed from now on is newer than this job, which must not undo it unasked."""
        if self.progress.last_deploy is None:
            self.progress.last_deploy = self.store.deploys.last_id()

    def defer(self, deferral: Deferral) -> NoReturn:
        """Wait with no lock."""
        self.note_last_deploy()
        raise Deferred(deferral)


def open_repository(clone: Clone, context: Context) -> Repository:
    """A project's folder, with git running as part of the job."""
    if context.handed_on:
        (plan_step, opened), context.handed_on = context.handed_on, None
        if (plan_step, opened.clone) == (context.plan_step, clone):
            return opened
    job, secrets = context.job, context.secrets(clone.secrets, required=False)
    caller = Caller(job.id, job.label, secrets, context.record, context.log, context.mask)
    repository = Repository(clone, context.executor, caller)
    clear_leftovers(repository)
    return repository


@singledispatch
def perform(step: Step, context: Context) -> None:
    """Carry out a step, by the function that is registered for its class. Raise unless the step has succeeded."""
    raise NotImplementedError(step)
