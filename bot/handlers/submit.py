"""Store a new job, unless it repeats another or passes a limit."""

import time
from pathlib import Path

from msgspec.structs import replace

from onelane.bot import notify
from onelane.bot.handlers import changes
from onelane.bot.handlers.access import Request, job_numbered, require_listed
from onelane.bot.reply import Reply, buttons
from onelane.bot.topics import Card, StaticReply, Topic
from onelane.bot.views.events import outcome
from onelane.jobs.commands import VERBS, line, offer, parse, plan, title
from onelane.jobs.config.schema import Config
from onelane.jobs.git.repository import folder_fault
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.job import Job, State
from onelane.jobs.store import Store

MOST_IN_A_LANE = 200
MOST_IN_ALL = 2000
_DOUBLE_TAP = 10


def start(command: Command, request: Request, config: Config, store: Store) -> Topic:
    job = _draft(command, request, config, store)
    require_listed(request, job.plan.users, job.title)
    if not job.plan.passes_freeze and (freeze := store.freezes.blocking(job.plan.projects, request.person)):
        explanation = freeze.describe(job.created_at)
        job = replace(job, state=State.SKIPPED, reason="frozen", explanation=explanation, ended_at=job.created_at)
    if twin := _tapped_twice(job, request, store) or _repeated(job, store):
        return _point_to(twin, request, config, store)
    if _spent(request, store):
        raise Refusal("That button has been used already, so nothing was done.", offer(command))
    if not job.finished:
        _require_folders(job)
        _keep_limits(job, store)
    job = store.jobs.add(job)
    if VERBS[command.verb].change == "opens":
        changes.begin(job, command, config, store)
    return Card(job.id)


def retry(command: Command, request: Request, config: Config, store: Store) -> Topic:
    job = job_numbered(command.job, store)
    if not job.finished:
        return StaticReply(Reply(f"{job.label} is still {job.state}, so there is nothing to retry.", code=1))
    if job.retried_as:
        again = store.jobs[job.retried_as]
        offers = [Offer(f"Retry #{again.id}", Command("retry", job=again.id))] if again.finished else []
        return StaticReply(
            Reply(f"{job.label} was already retried as #{again.id}: {_state(again)}", buttons(*offers), code=1)
        )
    # An answer that was given to the first job does not carry over.
    same = replace(parse(job.command, config), yes=command.yes, reentrant=command.reentrant)
    answer = start(same, replace(request, tap=None), config, store)
    if isinstance(answer, Card):
        store.jobs.set_retry(job.id, answer.job)
        if card := store.messages.card(job.id):
            store.messages.redraw(card)
    return answer


def _draft(command: Command, request: Request, config: Config, store: Store) -> Job:
    now = time.time()
    change = changes.acted_on(command, config, store, now)
    planned = (
        changes.plan_on(change, command, request, config, store) if change else plan(command, config, request.person)
    )
    project = config.projects.get(command.project or "")
    goes_without_saying = project and len(project.targets) == 1
    return Job(
        id=0,
        command=line(command),
        title=title(replace(command, target=None) if goes_without_saying else command),
        verb=command.verb,
        project=change.project if change else command.project,
        target=command.target,
        change=change.id if change else None,
        requester=request.person,
        runner=request.runner,
        schedule=request.schedule,
        plan=planned,
        lane=next(iter(planned.stages[0].locks), None),
        state=State.WAITING,
        created_at=now,
        ready_at=now,
    )


def _tapped_twice(job: Job, request: Request, store: Store) -> Job | None:
    """The job of a double tap's first half. After a cancellation, a no or a change of freeze, a tap is meant."""
    for other in store.jobs.made_since(job.created_at - _DOUBLE_TAP) if request.tap else ():
        if (other.command, other.requester.id) == (job.command, job.requester.id):
            return other if not other.cancelled_by and other.reason in (job.reason, "busy") else None
    return None


def _repeated(job: Job, store: Store) -> Job | None:
    """The waiting job that this one repeats.

    Only the last in the queue counts, since a job between the two could change the result.
    """
    if job.finished or VERBS[job.verb].repeatable:
        return None
    last = store.jobs.last_waiting(job.lane)
    if last and last.command == job.command and last.requester.via == job.requester.via == "slack":
        return None if last.turn or store.freezes.blocking(last.plan.projects, last.requester) else last
    return None


def _spent(request: Request, store: Store) -> bool:
    """Whether the request is a tap on a used button, which Slack shows until its message has been updated."""
    tap = request.tap
    return bool(tap and (message := store.messages.get(tap.message or 0)) and tap.row in message.spent)


def _point_to(twin: Job, request: Request, config: Config, store: Store) -> Topic:
    """Answer with the job that the request repeats."""
    card = store.messages.card(twin.id)
    double_tap = request.tap and twin.requester.id == request.person.id
    wanted = notify.card_address(twin.project, request.address, config, reports=request.reports)
    if card and not double_tap and not (wanted and wanted.channel == card.address.channel):
        return Card(twin.id)  # this channel must learn the outcome too
    return StaticReply(Reply(f"That is {twin.label} ({twin.requester.name}) already: {_state(twin)}"))


def _state(job: Job) -> str:
    return outcome(job) if job.finished else f"it is {job.state}."


def _require_folders(job: Job) -> None:
    for project, folder in job.plan.folders.items():
        if fault := folder_fault(Path(folder)):
            raise Refusal(f"Nothing was done, because {project} cannot be worked on. {fault}")


def _keep_limits(job: Job, store: Store) -> None:
    in_lane, in_all = store.jobs.count_waiting(job.lane)
    if in_lane >= MOST_IN_A_LANE:
        raise Refusal(f"{MOST_IN_A_LANE} jobs already wait for {job.lane}, which is the limit. Try again later.")
    if in_all >= MOST_IN_ALL:
        raise Refusal(f"{MOST_IN_ALL:,} jobs are already waiting, which is the limit. Try again later.")
