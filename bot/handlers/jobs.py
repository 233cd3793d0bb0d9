"""Commands on a job that exists: cancel it, or answer its question."""

import time

from onelane.bot import notify
from onelane.bot.handlers.access import Request, current_plan, job_numbered, require_listed
from onelane.bot.reply import NOT_NOW, Output, Reply, Text, buttons
from onelane.bot.topics import StaticReply, Topic
from onelane.bot.views.events import outcome
from onelane.jobs.config.schema import Config
from onelane.jobs.model.access import Right
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.job import QUESTION_LASTS, Approval, Job, Plan, Question, State
from onelane.jobs.store import Store


def cancel(command: Command, request: Request, config: Config, store: Store) -> Topic:
    job = job_numbered(command.job, store)
    if job.finished:
        return _too_late(job)
    store.jobs.cancel(job, request.person.name)
    return StaticReply(Reply(f"{'Stopping' if job.state is State.RUNNING else 'Cancelled'} {job.label}."))


def approve(command: Command, request: Request, config: Config, store: Store) -> Topic:
    job = job_numbered(command.job, store)
    if job.state is not State.ASKING or not (question := job.question):
        return _too_late(job)
    approvers = _approvers(plan := current_plan(job, config), question)
    if approvers and _is_requester(request, job):
        raise Refusal(f"You asked for {job.label}, so one of its other approvers must approve it.")
    require_listed(request, [approvers] if approvers else plan.users, f"approve {job.label}")
    if outdated := _outdated(command, job, question):
        return outdated
    if approvers and request.person.may(Right.SKIP_LISTS):
        if request.overrides != question.name:
            return _ask_to_override(job, question)
        notify.report_override(job, question, approvers, request.person, config, store)
    store.jobs.approve(job, Approval(question, request.person))
    return StaticReply(Reply(f"Approved {job.label}."))


def decline(command: Command, request: Request, config: Config, store: Store) -> Topic:
    job = job_numbered(command.job, store)
    if job.state is not State.ASKING or not (question := job.question):
        return _too_late(job)
    if not _is_requester(request, job):
        approvers = _approvers(plan := current_plan(job, config), question)
        require_listed(request, [approvers] if approvers else plan.users, f"decline {job.label}")
    if outdated := _outdated(command, job, question):
        return outdated
    store.jobs.skip(job, "declined", f"{request.person.name} declined it.")
    return StaticReply(Reply(f"Declined {job.label}."))


def _is_requester(request: Request, job: Job) -> bool:
    """Whether the sender asked for the job. Only Slack tells one person from another."""
    return job.requester.id in request.person.slack_ids


def _outdated(answer: Command, job: Job, question: Question) -> Topic | None:
    """What to say to an answer that comes too late, or is for an earlier question."""
    if time.time() > question.asked_at + QUESTION_LASTS:
        return _cannot(f"The question of {job.label} is over an hour old, so nothing was done.")
    if answer.ref and not question.ref.startswith(answer.ref):
        return _cannot(f"That answers an older question. {job.label} now asks: {question.text}")
    return None


def _approvers(plan: Plan, question: Question) -> tuple[str, ...]:
    """Who may answer a question by this plan, which may be newer than the question."""
    gates = [gate for step in plan.steps for gate in (getattr(step, "gate", None), *getattr(step, "task_gates", ()))]
    return next((gate.approvers for gate in gates if gate and gate.subject == question.subject), question.approvers)


def _ask_to_override(job: Job, question: Question) -> Topic:
    headline = f"{job.label} needs one of its approvers, in Slack. Only a person at a keyboard can override them."
    details = [Output("\n".join(question.details))] if question.details else []
    yes = buttons(Offer("At a keyboard", Command("approve", job=job.id, ref=question.ref)))
    return StaticReply(
        Reply(headline, (Text(question.text), *details, *yes), asks=True, override=question.name, code=NOT_NOW)
    )


def only_unfinished(request: Request, store: Store) -> Job:
    """The job that is meant when its number is left out."""
    mine = [job for job in store.jobs.unfinished() if job.requester.id == request.person.id]
    if not mine:
        raise Refusal(
            "You have no unfinished job. To cancel someone else's, give its number.", Offer("Status", Command("status"))
        )
    if mine[1:]:
        raise Refusal("Cancel which job?", *(Offer(job.label, Command("cancel", job=job.id)) for job in mine[:20]))
    return mine[0]


def _too_late(job: Job) -> Topic:
    if job.finished:
        return _cannot(f"{job.label} has already ended: {outcome(job)}")
    if job.approvals:
        return _cannot(f"{job.approvals[-1].by.name} has already approved {job.label}. It is {job.state}.")
    return _cannot(f"{job.label} is {job.state}, and has no question.")


def _cannot(reason: str) -> Topic:
    return StaticReply(Reply(reason, code=1))
