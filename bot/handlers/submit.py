"""Store a new job, unless it repeats another or passes a limit."""

import time
from pathlib import Path

from msgspec.structs import replace

from onelane.bot import notify
from onelane.bot.handlers import changes, sources, timed
from onelane.bot.handlers.access import Call
from onelane.bot.reply import Reply, buttons
from onelane.bot.topics import Card
from onelane.bot.views.events import outcome
from onelane.jobs.commands import VERBS, line, offer, parse, plan, title
from onelane.jobs.git.repository import folder_fault
from onelane.jobs.model import Command, Job, Offer, Refusal, State
from onelane.jobs.run.barriers import kept_out
from onelane.jobs.store import Store
from onelane.jobs.text import listed

MOST_IN_A_LANE = 200
MOST_IN_ALL = 2000
MOST_TIMED = 200
_DOUBLE_TAP = 10


def start(call: Call) -> Card | Reply:
    store = call.store
    job = _draft(call)
    if job.host != store.host and call.sender.via != "slack":
        remedy = f"Send it in Slack, or run it there: ssh {job.host} onelane {job.title}"
        raise Refusal(f"{job.title} runs on the host {job.host}, and this is {store.host}. {remedy}")
    call.require_listed(job.plan.users, job.title)
    if explanation := kept_out(store, job, job.created_at):
        job = replace(job, state=State.SKIPPED, reason="frozen", explanation=explanation, ended_at=job.created_at)
    tap = call.request.tap
    if twin := (tap and _tapped_twice(job, store)) or _repeated(job, store):
        return _point_to(call, twin)
    # Slack shows a used button until its message has been updated.
    if tap and (message := store.messages.get(tap.message or 0)) and tap.row in message.spent:
        raise Refusal("That button has been used already, so nothing was done.", offer(call.command))
    if not job.finished:
        _require_runnable(job, store)
    job = store.jobs.add(job)
    if VERBS[job.verb].change == "opens":
        changes.begin(call, job)
    return Card(job.id)


def retry(call: Call) -> Card | Reply:
    job, store = call.job(), call.store
    if not job.finished:
        return Reply(f"{job.label} is still {job.state}, so there is nothing to retry.", code=1)
    if job.retried_as:
        again = store.jobs[job.retried_as]
        offers = [Offer(f"Retry #{again.id}", Command("retry", job=again.id))] if again.finished else []
        return Reply(f"{job.label} was already retried as #{again.id}: {_state(again)}", buttons(*offers), code=1)
    if job.reason == "secret":
        raise Refusal(f"{job.label} held a secret, so its words were not kept. Send it again without.")
    # An answer that was given to the first job does not carry over.
    same = replace(parse(job.command, call.config), yes=call.command.yes, reentrant=call.command.reentrant)
    same = replace(same, despite_freeze=call.command.despite_freeze and "despite-freeze" in VERBS[job.verb].all_options)
    same = replace(same, despite_ci=call.command.despite_ci and "despite-ci" in VERBS[job.verb].all_options)
    same = timed.command_to_retry(job, same, time.time())
    answer = start(replace(call, command=same, request=replace(call.request, tap=None, retries=job)))
    if isinstance(answer, Card):
        store.jobs.set_retry(job.id, answer.job)
        if job.plan.when and not same.when:
            timed.carry_over(job, store.jobs[answer.job], store)
        if card := store.messages.card(job.id):
            store.messages.redraw(card)
    return answer


def _draft(call: Call) -> Job:
    command, now = _with_promoted_commit(call.command, call.store), time.time()
    change = changes.acted_on(call, now) if VERBS[command.verb].on_a_change else None
    if change:
        command = changes.completed(command, change, call.config)
        planned = changes.plan_on(replace(call, command=command), change)
    else:
        planned = plan(command, call.config, call.sender)
    project = call.config.projects.get(command.project or "")
    goes_without_saying = project and len(project.targets) == 1 and not VERBS[command.verb].optional_target
    named = replace(command, ref=None) if command.source or command.pr else command  # so that they have a usual time
    return Job(
        id=0,
        command=line(command),
        title=call.request.title or title(replace(named, target=None) if goes_without_saying else named),
        verb=command.verb,
        project=change.project if change else command.project,
        target=command.target,
        change=change.id if change else None,
        requester=call.sender,
        run_by=call.request.run_by,
        host=_host_for(replace(command, project=change.project) if change else command, call),
        schedule=call.request.schedule,
        plan=replace(planned, sources=sources.of(call, change)),
        lane=next((key for stage in planned.stages for key in stage.locks), None),
        state=State.WAITING,
        created_at=now,
        ready_at=now,
    )


def _host_for(command: Command, call: Call) -> str:
    """The host that has a command's project or task, or its lock's queue. A terminal evicts from where it is."""
    if "lock" in VERBS[command.verb].takes and call.sender.via == "slack":
        return call.config.keeper(command.name) or _holding_host(command.name or "", call.store)
    task = command.name if "task" in VERBS[command.verb].takes else None
    return call.config.owner("projects", command.project) or call.config.owner("tasks", task) or call.store.host


def _holding_host(key: str, store: Store) -> str:
    """The host on which a lock that no configuration names is held. Each host may have one of that name."""
    found = [host.name for host in store.hosts.all() if not host.away and host.queues.get(key)]
    if found[1:]:
        remedy = f"Run `onelane evict {key}` on the one that you mean."
        raise Refusal(f"The hosts {listed(found)} each have a lock named {key}, so nothing was done. {remedy}")
    return found[0] if found else store.host


def _with_promoted_commit(command: Command, store: Store) -> Command:
    """Give a promotion the commit that its source has now, which is the one that its sender has seen."""
    if not command.source or command.ref:
        return command
    if current := store.deploys.current(command.project or "", command.source):
        return replace(command, ref=current.commit)
    deploy = Offer(f"Deploy to {command.source}", Command("deploy", command.project, command.source))
    raise Refusal(f"onelane has not deployed to {command.source} yet, so there is nothing to promote.", deploy)


def _tapped_twice(job: Job, store: Store) -> Job | None:
    """The same person's identical job of a moment ago, unless it was cancelled or declined, or a freeze changed."""
    for other in store.jobs.made_since(job.created_at - _DOUBLE_TAP):
        if (other.command, other.requester.id) == (job.command, job.requester.id):
            return other if not other.cancelled_by and other.reason in (job.reason, "busy") else None
    return None


def _repeated(job: Job, store: Store) -> Job | None:
    """The waiting job that this one repeats.

    Only the last in the queue counts, since a job between the two could change the result.
    """
    if job.finished or VERBS[job.verb].repeatable or job.plan.sources:
        return None
    last = store.jobs.last_waiting(job.lane)
    if last and last.command == job.command and last.requester.via == job.requester.via == "slack":
        return None if last.turn or kept_out(store, last, job.created_at) else last
    return None


def _point_to(call: Call, twin: Job) -> Card | Reply:
    """Answer with the job that the request repeats."""
    request, card = call.request, call.store.messages.card(twin.id)
    double_tap = request.tap and twin.requester.id == call.sender.id
    wanted = notify.card_address(twin.project, request.address, call.config, reports=request.reports)
    if card and not double_tap and not (wanted and wanted.channel == card.address.channel):
        return Card(twin.id)  # this channel must learn the outcome too
    return Reply(f"That is {twin.label} ({twin.requester.name}) already: {_state(twin)}")


def _state(job: Job) -> str:
    return outcome(job) if job.finished else f"it is {job.state}."


def _require_runnable(job: Job, store: Store) -> None:
    """Refuse a job whose folder cannot be worked in, or whose queue is full."""
    for project, folder in job.plan.folders.items() if job.host == store.host else ():
        if fault := folder_fault(Path(folder)):
            raise Refusal(f"Nothing was done, because {project} cannot be worked on. {fault}")
    if job.plan.when and len(store.jobs.timed()) >= MOST_TIMED:
        raise Refusal(f"{MOST_TIMED} jobs already wait for their time, which is the limit.", Offer.to("schedules"))
    in_lane, in_all = store.jobs.count_waiting(job.lane)
    if in_lane >= MOST_IN_A_LANE:
        raise Refusal(f"{MOST_IN_A_LANE} jobs already wait for {job.lane}, which is the limit. Try again later.")
    if in_all >= MOST_IN_ALL:
        raise Refusal(f"{MOST_IN_ALL:,} jobs are already waiting, which is the limit. Try again later.")
