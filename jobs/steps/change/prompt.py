"""Give the agent one message, with all that it must know of its change, and show its answer and diff."""

import re
from pathlib import Path

from onelane.jobs.agents import sandbox
from onelane.jobs.model import Prompt, events
from onelane.jobs.run import logs
from onelane.jobs.steps.change import review, sources, subject
from onelane.jobs.steps.change.agent import Agent, ConversationGone
from onelane.jobs.steps.change.diff import CUT, show_diff, store_document
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.stopping import StepFailed
from onelane.jobs.store.records import Changes
from onelane.jobs.text import listed, short

_RECALLED = 10
_CONVERSATION = re.compile(r"\w[\w-]{0,99}")  # it becomes an argument, and part of a line to paste into a shell


@perform.register
def prompt(step: Prompt, context: Context) -> None:
    worktree = Worktree(step.clone, context)
    worktree.refuse_ended()
    if step.sandbox and (fault := sandbox.fault(step.preset, step.allow, context.home, context.executor)):
        raise StepFailed(fault)
    if not worktree.ready:
        worktree.set_up(step.setup)
    context.learn_secrets(worktree.folder)
    worktree.update(Changes.set_open)  # so that `changes` lists the work if the machine goes down
    agent = Agent(step, worktree)
    try:
        files = sources.receive(context)
        # An agent takes a message that starts with one of these for a command to its own program.
        message = f"Request: {step.text}" if step.text.startswith(("/", "!")) else step.text
        message += review.news(worktree, step.ci) + _failed_landing(worktree)
        with context.activity(step.preset or "agent") as activity:
            _send(agent, worktree, message, files)
            activity.note = agent.report.cost and f"{agent.report.cost} so far"
        worktree.update(Changes.set_setback, None)
    finally:
        with context.turn.uncancellable():
            _show(agent, worktree)
    if not context.progress.review:
        context.record(events.AgentWorked(files=0))


def _send(agent: Agent, worktree: Worktree, message: str, files: list[Path]) -> None:
    whole = message + sources.describe(worktree.context.job, worktree.context)
    if agent.preset and (conversation := worktree.change.conversation):
        try:
            agent.take_turn(whole, files, conversation)
            return
        except ConversationGone:
            worktree.update(Changes.set_conversation, None, "")
            worktree.context.note("conversation lost")
    prompt = _recap(worktree, message) + whole
    # A command gets a first request as it is, which then describes the change well enough.
    agent.take_turn(prompt if agent.preset or prompt == message else f"{subject.BRIEF}\n\n{prompt}", files)


def _recap(worktree: Worktree, message: str) -> str:
    """What an agent with no memory of the change must know. A message that is being retried is not said twice."""
    context = worktree.context
    exchanges = [
        f"Request: {step.text}{sources.describe(job, context)}\n\nYour answer: {job.progress.answer or '(none)'}\n\n"
        for job in context.store.jobs.of_change(worktree.number)
        if job.id < context.job.id and (job.started_at or job.id == job.change)
        if isinstance(step := job.plan.stages[-1].steps[0], Prompt) and step.text != message
    ]
    del exchanges[1:-_RECALLED]
    opening = "This continues earlier work, and the files here hold your edits so far.\n\n"
    return f"{opening}{''.join(exchanges)}The new request: " if exchanges else ""


def _failed_landing(worktree: Worktree) -> str:
    """What to tell the agent of a failed landing. It cannot rebase, so the work is moved onto newer commits for it."""
    change = worktree.change
    if not change.setback:
        return ""
    news = f"\n\nThe last attempt to publish this work failed. {change.setback}"
    work, onto = worktree.snapshot(), worktree.project.resolve(change.upstream)
    if onto and onto != work.base:
        news += f"\nThe files here have now been moved onto the branch's latest commit, {short(onto)}."
        if conflicts := worktree.catch_up(work, onto):
            news += f" Resolve the conflicts in {listed(conflicts, 50)}, and remove their markers."
    return news


def _show(agent: Agent, worktree: Worktree) -> None:
    context, report = worktree.context, agent.report
    if agent.preset and report.conversation and _CONVERSATION.fullmatch(report.conversation):
        worktree.update(Changes.set_conversation, report.conversation, f"{agent.preset.resume} {report.conversation}")
    if report.denied:
        context.note("tools denied", *report.denied)
    context.learn_secrets(worktree.folder)
    answer, said = subject.split(context.masker.mask(report.answer))
    shown = answer if len(answer) <= logs.KEPT else answer[: logs.KEPT] + CUT
    context.progress.answer = store_document(context, logs.ANSWER, shown).strip()
    if files := show_diff(worktree, worktree.snapshot(), said):
        context.record(events.AgentWorked(files))
