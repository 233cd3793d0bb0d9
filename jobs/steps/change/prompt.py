"""Give the agent one message, and show what it has made of the change, even if it is stopped halfway."""

import re

from onelane.jobs.model import events
from onelane.jobs.model.change import Prompt
from onelane.jobs.steps.change.agent import Agent, ConversationGone, require_sandbox
from onelane.jobs.steps.change.review import show_answer, show_diff
from onelane.jobs.steps.change.worktree import Worktree
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.text import listed, short

_RECALLED = 10
_CONVERSATION = re.compile(r"\w[\w-]{0,99}")  # it becomes an argument, and part of a line to paste into a shell


@perform.register
def prompt(step: Prompt, context: Context) -> None:
    worktree = Worktree(step.clone, context)
    worktree.refuse_ended()
    require_sandbox(step, context)
    if not worktree.ready:
        worktree.set_up(step.setup)
    context.learn_secrets(worktree.folder)
    # If the machine goes down, `changes` lists the work.
    context.retry_store(context.store.changes.set_open, worktree.number)
    agent = Agent(step, worktree)
    try:
        # An agent takes a message that starts with one of these for a command to its own program.
        message = f"Request: {step.text}" if step.text.startswith(("/", "!")) else step.text
        message += _failed_landing(worktree)
        with context.activity(step.preset or "agent") as activity:
            _send(agent, worktree, message)
            activity.note = agent.report.cost and f"{agent.report.cost} so far"
        context.retry_store(context.store.changes.set_setback, worktree.number, None)
    finally:
        with context.monitor.uncancellable():
            _show(agent, worktree)
    if not context.progress.done:
        context.progress.done.append(events.AgentWorked(files=0))


def _send(agent: Agent, worktree: Worktree, message: str) -> None:
    if agent.preset and (conversation := worktree.change.conversation):
        try:
            agent.take_turn(message, conversation)
            return
        except ConversationGone:
            worktree.context.retry_store(worktree.context.store.changes.set_conversation, worktree.number, None, "")
            worktree.context.progress.note(events.ConversationLost())
    agent.take_turn(_recap(worktree, message) + message)


def _recap(worktree: Worktree, message: str) -> str:
    """What an agent with no memory of the change must know. A message that is being retried is not said twice."""
    context = worktree.context
    exchanges = [
        f"Request: {step.text}\n\nYour answer: {job.progress.answer or '(none)'}\n\n"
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
    context, report, changes = worktree.context, agent.report, worktree.context.store.changes
    if agent.preset and report.conversation and _CONVERSATION.fullmatch(report.conversation):
        resume = f"{agent.preset.resume} {report.conversation}"
        context.retry_store(changes.set_conversation, worktree.number, report.conversation, resume)
    if report.denied:
        context.progress.note(events.ToolsDenied(events.Names.of(report.denied)))
    context.learn_secrets(worktree.folder)
    show_answer(context, report.answer)
    if files := show_diff(worktree, worktree.snapshot()):
        context.progress.done.append(events.AgentWorked(files))
