"""Commands on a job that exists: cancel it, or answer its question."""

import time

from onelane.bot import notify
from onelane.bot.handlers import freezes
from onelane.bot.handlers.access import Call
from onelane.bot.handlers.plans import approvers_of, current_plan
from onelane.bot.reply import NOT_NOW, Output, Reply, Text, buttons
from onelane.bot.views.events import outcome
from onelane.jobs.config.schema import Config
from onelane.jobs.model import (
    DESPITE_CI,
    DESPITE_FREEZE,
    QUESTION_LASTS,
    Approval,
    Command,
    Job,
    Offer,
    Question,
    Refusal,
    Right,
    State,
)

_Users = tuple[str, ...]


def cancel(call: Call) -> Reply:
    job = call.job()
    if job.requester.id != call.sender.id and not call.sender.may(Right.STEER):
        raise call.only_for_people("cancel someone else's job")
    if job.finished:
        return _too_late(job)
    call.store.jobs.cancel(job, call.sender.name)
    return Reply(f"{'Stopping' if job.state is State.RUNNING else 'Cancelled'} {job.label}.")


def approve(call: Call) -> Reply:
    job = call.job()
    if job.state is not State.ASKING or not (question := job.question):
        return _too_late(job)
    if question.subject in (DESPITE_FREEZE, DESPITE_CI) and call.request.unattended:
        raise Refusal(f"Only a person can let {job.label} {question.subject}. Answer in Slack, or at a keyboard.")
    approvers, lists = _who_may_answer(job, question, call.config)
    if approvers and job.requester.id in call.sender.slack_ids:  # only Slack tells one person from another
        raise Refusal(f"You asked for {job.label}, so one of its other approvers must approve it.")
    call.require_listed(lists, f"approve {job.label}")
    if outdated := _outdated(call.command, job, question):
        return outdated
    if approvers and call.sender.may(Right.SKIP_LISTS):
        if call.request.overrides != question.name:
            return _ask_to_override(job, question)
        notify.report_override(job, question, approvers, call.sender, call.config, call.store)
    freezes.tell_owners(call, job, question)
    call.store.jobs.approve(job, Approval(question, call.sender))
    return Reply(f"Approved {job.label}.")


def decline(call: Call) -> Reply:
    job = call.job()
    if job.state is not State.ASKING or not (question := job.question):
        return _too_late(job)
    if job.requester.id not in call.sender.slack_ids:
        _, lists = _who_may_answer(job, question, call.config)
        call.require_listed(lists, f"decline {job.label}")
    if outdated := _outdated(call.command, job, question):
        return outdated
    call.store.jobs.skip(job, "declined", f"{call.sender.name} declined it.")
    return Reply(f"Declined {job.label}.")


def _who_may_answer(job: Job, question: Question, config: Config) -> tuple[_Users, tuple[_Users, ...]]:
    """A question's approvers today, and the lists that an answer's sender must be on: theirs, or else the job's."""
    approvers = approvers_of(plan := current_plan(job, config), question)
    return approvers, (approvers,) if approvers else plan.users


def _outdated(answer: Command, job: Job, question: Question) -> Reply | None:
    """What to say to an answer that comes too late, or is for an earlier question."""
    if time.time() > question.asked_at + QUESTION_LASTS:
        return Reply(f"The question of {job.label} is over an hour old, so nothing was done.", code=1)
    if answer.ref and not question.token.startswith(answer.ref):
        return Reply(f"That answers an older question. {job.label} now asks: {question.text}", code=1)
    return None


def _ask_to_override(job: Job, question: Question) -> Reply:
    headline = f"{job.label} needs one of its approvers, in Slack. Only a person at a keyboard can override them."
    details = [Output("\n".join(question.details))] if question.details else []
    yes = buttons(Offer("At a keyboard", Command("approve", job=job.id, ref=question.token)))
    return Reply(headline, (Text(question.text), *details, *yes), asks=True, override=question.name, code=NOT_NOW)


def _too_late(job: Job) -> Reply:
    if job.finished:
        return Reply(f"{job.label} has already ended: {outcome(job)}", code=1)
    if job.approvals:
        return Reply(f"{job.approvals[-1].by.name} has already approved {job.label}. It is {job.state}.", code=1)
    return Reply(f"{job.label} is {job.state}, and has no question.", code=1)
