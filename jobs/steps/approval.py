"""Ask before a task runs or a commit is released, and keep the job to the commits that a yes covers."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import dropwhile
from pathlib import Path

from msgspec.structs import replace

from onelane.jobs.checkouts.mirror import FolderStatus, Mirror
from onelane.jobs.git.remote import fetch
from onelane.jobs.git.repository import Repository, stamp
from onelane.jobs.model import (
    DESPITE_CI,
    AnyStep,
    Clone,
    Commit,
    Confirm,
    Deploy,
    Gate,
    Pull,
    Push,
    Release,
    Shell,
    Shelve,
    describe_all,
)
from onelane.jobs.steps.barriers import passed_by
from onelane.jobs.steps.comparison import against_last_deploy, commit_list, elsewhere
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.deploy.release import mirror_for, target_folder
from onelane.jobs.steps.deploy.replacing import newer_commit, newer_deploy
from onelane.jobs.steps.forge import links
from onelane.jobs.steps.stopping import FAILURES
from onelane.jobs.text import checksum, counted, listed, short, span


@perform.register
def confirm(step: Confirm, context: Context) -> None:
    """Ask before a task runs, naming the code that it would run with, push or deploy, in every project."""
    text = step.gate.subject[:1].upper() + step.gate.subject[1:]
    conditions: list[str] = []
    details: list[str] = []
    tips: list[tuple[Repository, str]] = []
    for clone, steps in (clones := _clones(step, context)).items():
        context.learn_secrets(clone.path)
        deploys = [each for each in steps if isinstance(each, Deploy)]
        if len(deploys) == len(steps):  # the folder has no part in it
            if deploys and (tip := (mirror := mirror_for(deploys[0], context)).fetch()):
                tip = (context.job.plan.when and pinned_commit(mirror, context)) or tip  # it was fixed in advance
                conditions.append(tip)
                tips.append((mirror, tip))
                details.append(f"It deploys {mirror.describe(tip)} of {clone.project}.")
            continue
        repository = open_repository(clone, context)
        if head := repository.head():
            conditions.append(head)
            if clone == step.clone:
                text += f" at {repository.describe(head)}"
            else:
                details.append(f"{clone.path} is at {repository.describe(head)}.")
        if any(not isinstance(each, Commit | Shell) for each in steps) and (tip := fetch(repository) or head):
            tips.append((repository, tip))
            if tip != head and not any(isinstance(each, Pull | Push | Shelve) for each in steps):
                details.append(f"It deploys {repository.describe(tip)} of {clone.project}.")
            if incoming := commit_list(repository, head, tip, "It brings in", f"from {repository.remote}"):
                conditions.append(tip)
                details += incoming
        # Untracked files count only if the task commits them. A log that keeps growing would have it ask for ever.
        stamps, sentences = _edits(repository, untracked=any(isinstance(each, Commit) for each in steps))
        conditions += stamps
        details += sentences
    with ExitStack() as linked:
        for repository, tip in tips:
            deploy = next((each for each in clones.get(repository.clone, ()) if isinstance(each, Deploy)), None)
            if deploy and deploy.clone.forge and (mirror := mirror_for(deploy, context)).contains(mirror.fetch(), tip):
                linked.enter_context(links.in_question(deploy, mirror, tip, context))
        context.confirm(step.gate, _fingerprint(next(iter(conditions), "task"), conditions), f"{text}?", details)
    for repository, tip in tips:
        require_approved(repository, tip, step.task_gates, context)
        pin_commit(repository, tip, context)


def _clones(step: Confirm, context: Context) -> dict[Clone, list[AnyStep]]:
    """The folders that the question covers, the task's own first, each with the steps to come there."""
    found: dict[Clone, list[AnyStep]] = {step.clone: []} if step.clone else {}
    for later in dropwhile(lambda each: each is not step, context.job.plan.steps):
        if isinstance(later, Commit | Pull | Push | Shelve) or (isinstance(later, Deploy) and later.follows_branch):
            found.setdefault(later.clone, []).append(later)
        elif isinstance(later, Shell) and step.clone and later.folder == step.clone.path:
            found[step.clone].append(later)
    return found


def ask_to_release(step: Release, mirror: Mirror, commit: str, context: Context) -> None:
    """Ask about releasing a commit, unless no question is needed or this very one has been answered."""
    project, where = step.clone.project, step.scope
    undone = context.store.deploys.rollback_of(project, step.target, commit) if isinstance(step, Deploy) else None
    passed = passed_by(step, context)
    unasked = passed if context.job.plan.passes_freeze else []  # any other job has had a question of its own for them
    own = step.gate or (Gate(f"rollback {where}") if unasked else None)
    later = newer_commit(step, mirror, commit, context) if isinstance(step, Deploy) else None
    if later or (undone and isinstance(step, Deploy) and not step.insists):
        own = own or Gate(f"deploy {where}")
    if newer := newer_deploy(step, mirror, commit, context) if isinstance(step, Deploy) else None:
        own = replace(own or Gate(f"deploy {where}"), takes_yes=False)
    if not (gates := [gate for gate in (*step.task_gates, own) if gate]):
        return
    what = mirror.describe(commit)
    text = f"Deploy {what} to {where}?" if isinstance(step, Deploy) else f"Roll {where} back to {what}?"
    if later and not newer:
        lost = counted(mirror.count(f"{commit}..{later}"), "commit")
        text = f"{where} has {short(later)}, which is {lost} newer. Go back to {what}?"
    conditions = []
    current = context.store.deploys.current(project, step.target)
    details = against_last_deploy(step, mirror, commit, current)
    details += elsewhere(step, mirror, commit, context.store) if isinstance(step, Deploy) else ()
    asked = context.progress.as_asked(commit)
    if current and mirror.resolve(current.commit) and not mirror.is_ancestor(current.commit, asked):
        conditions.append(current.commit)  # a yes from before another deploy went out is no yes to undoing that one
    if passed:
        text = f"{text} That passes the freeze. {describe_all(passed, time.time())}"
        conditions += [barrier.pin for barrier in unasked]
    if undone:
        text = f"#{undone.job} rolled {short(commit)} back {span(time.time() - undone.at)} ago. {text}"
        conditions.append(str(undone.id))
    if newer:
        did = "rolled back to" if newer.rolled_back_from else "deployed"
        text = f"While it waited, #{newer.job} {did} {short(newer.commit)}. This would undo that. {text}"
        conditions.append(f"after {newer.id}")
    if isinstance(step, Deploy) and step.ci and (overruled := _overruled(commit, context)):
        text = f"{text} That overrides CI."
        conditions.append(overruled[-1])  # a yes from while it ran is no yes to a check that has failed since
    context.progress.commit = commit
    for gate in gates:
        context.confirm(gate, _fingerprint(asked, conditions), text, details)


def ask_about_folder(step: Release, mirror: Mirror, context: Context) -> None:
    """Ask if the last deploy ran in another folder. A service may still run from that one, with its data."""
    name, folder = step.scope, target_folder(step, mirror)
    if not (last := context.store.deploys.latest(step.clone.project, step.target)):
        return
    old = last.folder or step.path or step.clone.path
    if os.path.realpath(old) == os.path.realpath(folder):
        return
    try:
        left = FolderStatus(mirror.project.open(old)).ignored
    except FAILURES:
        left = []
    details = ["A service that runs from the old folder goes on running from there."]
    details += [f"Ignored files that stay behind: {listed(left, 20)}."] if left else []
    remedy = "To stay there, decline, and make it the target's `path`."
    if os.path.realpath(old) == os.path.realpath(step.clone.path):
        remedy += " The project then needs a new clone as its own `path`, since the two cannot share a folder."
    details += [f"{remedy} `copy` brings ignored files along."]
    text = f"{name} last ran in {old}. Run it in {folder} from now on?"
    context.confirm(Gate(f"move {name}", takes_yes=False), _fingerprint("folder", [old, str(folder)]), text, details)


def pinned_commit(repository: Repository, context: Context) -> str | None:
    """The commit that the job keeps to, if any. What it has just pushed holds for the project's every branch."""
    return context.progress.pushed.get(repository.clone.project) or context.progress.pinned.get(_key(repository))


def pin_commit(repository: Repository, commit: str, context: Context) -> None:
    context.progress.pushed.pop(repository.clone.project, None)
    context.progress.pinned[_key(repository)] = commit


def require_approved(repository: Repository, theirs: str, gates: Sequence[Gate], context: Context) -> None:
    """Ask a task's questions again if they did not cover the remote's commit. Call it before that enters the folder."""
    if not (agreed := pinned_commit(repository, context)):
        return
    if gates and not repository.is_ancestor(theirs, agreed):
        head = repository.head() or agreed  # the job holds no lock while it asks, so the answer covers the folder too
        stamps, edited = _edits(repository, untracked=False)
        local = commit_list(repository, theirs, head, "The folder has", "of its own")
        incoming = commit_list(repository, agreed, theirs, "It brings in", f"from {repository.remote}")
        for gate in gates:
            text = f"Go on with {gate.subject} at {repository.describe(theirs)}?"
            context.confirm(gate, _fingerprint(theirs, [head, *stamps]), text, incoming + local + edited)
    pin_commit(repository, theirs, context)


def _overruled(commit: str, context: Context) -> list[str]:
    """The verdicts of CI on a commit that the job has been told to go past."""
    questions = (approval.question for approval in context.job.approvals)
    return [each.pin for each in questions if each.subject == DESPITE_CI and each.pin.startswith(commit)]


def _fingerprint(commit: str, conditions: Iterable[str]) -> str:
    """What a yes agrees to. An answer may give only its start, so no whole one is the start of another."""
    return f"{commit}-{checksum(list(conditions))}"


def _edits(repository: Repository, *, untracked: bool) -> tuple[list[str], list[str]]:
    """Uncommitted work, as conditions for a fingerprint and as lines for a question."""
    paths = repository.uncommitted(untracked=untracked)
    stamps = [f"{path} {stamp(Path(repository.root, path))}" for path in paths]
    return stamps, [f"The folder has uncommitted work in {listed(paths)}."] if paths else []


def _key(repository: Repository) -> str:
    return f"{repository.clone.project} {repository.branch}"
