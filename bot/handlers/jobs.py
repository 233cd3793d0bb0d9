"""Commands on a job that exists: cancel it, or answer its question."""

import time

from onelane.bot import notify
from onelane.bot.handlers.access import Request, job_numbered, plan_today
from onelane.bot.reply import NOT_NOW, Output, Reply, Text, buttons
from onelane.bot.topics import StaticReply, Topic
from onelane.bot.views.events import outcome
from onelane.jobs.config.schema import Config
from onelane.jobs.model.command import Command, Offer, Refusal
from onelane.jobs.model.job import QUESTION_LASTS, Approval, Job, Plan, Question, State
from onelane.jobs.store import Store


def cancel(command: Command, request: Request, config: Config, store: Store) -> Topic:
    job = job_numbered(command.job, store) if command.job is not None else _only_unfinished(request, store)
    request.require(plan_today(job, config).users, f"cancel {job.label}")
    if job.finished:
        return _too_late(job)
    store.jobs.cancel(job, request.person.name)
    return StaticReply(Reply(f"{'Stopping' if job.state is State.RUNNING else 'Cancelled'} {job.label}."))


def answer(command: Command, request: Request, config: Config, store: Store) -> Topic:
    """`approve` and `decline`."""
    job = job_numbered(command.job, store)
    question = job.question
    if job.state is not State.ASKING or not question:
        return _too_late(job)
    approving = command.verb == "approve"
    if approving and request.person.borrowed:
        raise Refusal(f"A program that a job started cannot approve. A person must answer {job.label}.")
    own = request.person.role == "slack" and request.person.id == job.requester.id
    today = plan_today(job, config)
    approvers = _approvers(today, question)
    if approvers and approving and own:
        raise Refusal(f"You asked for {job.label}, so one of its other approvers must approve it.")
    if approving or not own:
        request.require([approvers] if approvers else today.users, f"{command.verb} {job.label}")
    if time.time() > question.asked_at + QUESTION_LASTS:
        return StaticReply(Reply(f"The question of {job.label} is over an hour old, so nothing was done.", code=1))
    if command.ref and not question.ref.startswith(command.ref):
        return StaticReply(Reply(f"That answers an older question. {job.label} now asks: {question.text}", code=1))
    if approving and approvers and request.person.via != "slack":
        if request.overrides != question.name:
            return _ask_to_override(job, question)
        notify.report_override(job, question, approvers, request.person, config, store)
    if approving:
        store.jobs.approve(job, Approval(question, request.person))
        return StaticReply(Reply(f"Approved {job.label}."))
    explanation = f"{request.person.name} declined it."
    store.jobs.skip(job, "declined", explanation)
    return StaticReply(Reply(f"Declined {job.label}."))


def _approvers(plan: Plan, question: Question) -> tuple[str, ...]:
    steps = [step for stage in plan.stages for step in stage.steps]
    gates = [gate for step in steps for gate in (getattr(step, "gate", None), *getattr(step, "task_gates", ()))]
    return next((gate.approvers for gate in gates if gate and gate.subject == question.subject), question.approvers)


def _ask_to_override(job: Job, question: Question) -> Topic:
    headline = f"{job.label} needs one of its approvers, in Slack. Only a person at a keyboard can override them."
    details = [Output("\n".join(question.details))] if question.details else []
    yes = buttons(Offer("At a keyboard", Command("approve", job=job.id, ref=question.ref)))
    return StaticReply(
        Reply(headline, (Text(question.text), *details, *yes), asks=True, override=question.name, code=NOT_NOW)
    )


def _only_unfinished(request: Request, store: Store) -> Job:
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
        return StaticReply(Reply(f"{job.label} has already ended: {outcome(job)}", code=1))
    if job.approvals:
        return StaticReply(
            Reply(f"{job.approvals[-1].by.name} has already approved {job.label}. It is {job.state}.", code=1)
        )
    return StaticReply(Reply(f"{job.label} is {job.state}, and has no question.", code=1))
