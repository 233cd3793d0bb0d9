"""A job's events in words: its outcome, and the notes on its card."""

import re
from itertools import takewhile
from typing import assert_never

from onelane.jobs.git.command import LARGE, over
from onelane.jobs.model import IDLE_DAYS, KEPT_DAYS, Activity, Job, State
from onelane.jobs.model import events as e
from onelane.jobs.model.steps import AnyStep, Deploy, Discard, Land, Merge, Propose, Push, Release, Revert, Rollback
from onelane.jobs.run import logs
from onelane.jobs.text import counted, listed, short

_NOTES: dict[e.NoteKind, str] = {
    "files": "Saved as `{ref}` in {folder}: {names}.",
    "commits": "Saved as `{ref}` in {folder}: commits that were made there.",
    "staged": "Saved as `{ref}` in {folder}: what was staged in {names}.",
    "earlier save": "Saved as `{ref}` in {folder}: an earlier save of {names}.",
    "late edits": "Saved as `{ref}` in {folder}: what was written in the worktree meanwhile, {names}.",
    "tags": "Saved under `{ref}` in {folder}: the local tag {names}.",
    "set aside": "Moved to {folder}, out of the deploy's way: {names}.",
    "submodule": "Edits inside the submodule {names} were not committed.",
    "repository": "Left out, as a git repository of its own: {names}. Edits there end with the worktree.",
    "unshelved": "Left in the folder, uncommitted: {names}.",
    "foreign": "Left in {folder}, as it is a repository of its own, or another user's: {names}.",
    "stuck": "Left in {folder}, as it could not be removed: {names}.",
    "in use": "Something is still writing there, so it stays, as {names}.",
    "just saved": "What was saved in {names} just now stays there.",
    "folder behind": "The project's folder has work of its own, so it was left as it is. Sync brings the change in.",
    "awaits merge": "It is not deployed yet. Deploy {names} once the pull request is merged.",
    "on shelf": "The work is on the local branch {names}, and was not pushed.",
    "already landed": "{names} already had all of this change.",
    "target moved": "{folder} has the files of {names}.",
    "frozen": "{names} was frozen for everyone. A rollback's freeze lasts until someone unfreezes it.",
    "no way back": "{names} was not rolled back, as it has no earlier good deploy. Ship a fix.",
    "conversation lost": (
        "The agent no longer had this conversation, so it started afresh, with the earlier messages and files."
    ),
    "newer head": "{names} has newer commits, which came after this job began and were left out.",
    "behind base": "{names}.",
    "updated": "It merged {names}, which was behind.",
    "left on forge": "{names} was left as it is on the forge.",
    "review unread": "The agent was not told how its pull request stands. {names}",
    "title kept": "The pull request still has its earlier title. {names}",
    "unrecorded": "It was not recorded on the forge. {names}",
    "files given": "The agent was given {names}.",
    "files masked": "Secrets were masked in {names}.",
    "thread unread": "⚠️ The thread was not read, because {names}.",
    "preview": "This is a preview of change #{names}. Nothing was pushed.",
    "tools denied": "The agent was refused {names}.",
    "not in diff": (
        "⚠️ More would land than the diff shows, in {names}, so Land will ask. It leaves out binary files, "
        f"files {over(LARGE)}, secrets and the files that keep them, and anything past {logs.KEPT // logs.PART} MB."
    ),
}


def outcome(job: Job) -> str:
    """How far a finished job got, and why no further: `pushed 3f2a9c1, but not deployed. vercel exited with 1.`"""
    done, undone = ", ".join(results(job)), shortfall(job)
    if job.state is State.SUCCEEDED:
        return re.sub(r"pushed (\w+), deployed \1", r"pushed and deployed \1", done or "done") + "."
    how_far = f"{done}, but {undone or 'did not finish'}" if done else undone
    if job.state is State.FAILED:
        return f"{how_far or 'failed'}. {job.explanation}"
    state = job.state.replace("_", " ")
    return f"{state}{f'; {how_far}' if how_far else ''}. {job.explanation}"


def results(job: Job) -> list[str]:
    """A phrase for each thing that the job has done. A push is the greater news, so it hides its commit."""
    shown: list[e.Result] = []
    for event in takewhile(lambda event: not isinstance(event, e.AutoRollback), job.progress.events):
        if isinstance(event, e.Pushed) and event.commit:
            shown = [each for each in shown if not (isinstance(each, e.Committed) and each.project == event.project)]
        if isinstance(event, e.Result):
            shown.append(event)
    phrases = (_in_project(_result(event, job), getattr(event, "project", None), job) for event in shown)
    return [*job.progress.done, *filter(None, phrases)]


def shortfall(job: Job) -> str:
    """What follows "but" if the job has stopped early."""
    for index, first in enumerate(job.progress.events):
        if isinstance(first, e.AutoRollback):
            ran = any(isinstance(later, e.RolledBack) for later in job.progress.events[index:])
            return _rolled_back(first.commit, ran, job.progress.shortfall)
    match event := job.progress.shortfall:
        case None | str():
            return event or ""
        case e.StepsLeft(step):
            aims = list(dict.fromkeys(filter(None, (_aim(each, job) for each in job.plan.steps[step:]))))
            for index in range(len(aims) - 1, 0, -1):
                if aims[index - 1].startswith("deployed to "):
                    aims[index] = aims[index].removeprefix("deployed to ")
            return f"not {listed(aims, len(aims), joiner='or')}" if aims else ""
        case e.PartlyReleased(step, done):
            aim = _aim(release := job.plan.steps[step], job)
            if done and isinstance(release, Release):
                return f"perhaps only partly {aim}: {done} of its {len(release.script.lines)} steps ran"
            return f"not {aim}" if done == 0 else f"perhaps only partly {aim}"
        case e.NoPullRequest():
            return "no pull request was opened"
        case e.Health(known_bad):
            return "unhealthy" if known_bad else "its health is not known"


def notes(job: Job) -> list[str]:
    """What else people should know, in sentences. What was recorded several times is said once."""
    sentences = (_note(event, job) for event in job.progress.events if isinstance(event, e.Noteworthy))
    return list(dict.fromkeys([*job.progress.notes, *filter(None, [*sentences, _not_reached(job)])]))


def detail(activity: Activity, job: Job) -> str:
    """What stands beside an activity's name: `3f2a9c1, 2 files`."""
    return ", ".join(filter(None, (activity.commit and _present_id(activity.commit, job), activity.note)))


def _result(event: e.Result, job: Job) -> str:
    match event:
        case e.Committed(_, commit):
            return f"committed {_present_id(commit, job)}" if commit else "nothing to commit"
        case e.Rebased() | e.AutoRollback():
            return ""
        case e.Pulled(_, None):
            return "nothing to pull"
        case e.Pulled(_, count):
            return f"pulled {counted(count, 'commit')}" if count else "already up to date"
        case e.Pushed(_, None, str(branch)):
            return f"already pushed to {branch}"
        case e.Pushed(_, commit, branch):
            return f"pushed {short(commit)}{f' to {branch}' if branch else ''}" if commit else "nothing to push"
        case e.NoRemote(_, pushing):
            return "no remote to push to" if pushing else "no remote to pull from"
        case e.Shelved(_, shelf):
            return f"shelved on {shelf}" if shelf else "nothing to shelve"
        case e.Reverted(_, old, commit):
            return f"reverted {short(old)}" if commit else f"nothing of {short(old)} is left to revert"
        case e.Deployed(_, target, commit):
            return f"deployed {short(commit)} to {target}"
        case e.Unchanged(_, target, commit, True):
            return f"{target} already has {short(commit)}"
        case e.Unchanged(_, target, commit):
            return f"nothing for {target} has changed since {short(commit)}"
        case e.RolledBack(_, target, commit, by_job):
            return f"{f'#{by_job} has already ' if by_job else ''}rolled {target} back to {short(commit)}"
        case e.Evicted(key, holder, vouched=True):
            return f"freed {key} from {holder}"
        case e.Evicted(key, holder):
            return f"stopped {holder}" if holder else f"nobody holds {key}"
        case e.AgentWorked(0):
            return "answered" if job.progress.answer else "changed no file"
        case e.AgentWorked(files):
            return f"changed {counted(files, 'file')}"
        case e.Landed(commit, branch):
            return f"landed {short(commit)} on {branch}"
        case e.Discarded(title, idle):
            return f'discarded "{title}"' + (f", which was idle for {IDLE_DAYS} days" if idle else "")
        case e.Proposed(_, number, _, how):
            return f"{how} PR {number}" if how in ("opened", "updated") else f"PR {number} is {how}"
        case e.Merged(_, number, commit, branch, already):
            did = f"PR {number} was already merged" if already else f"merged PR {number}"
            return f"{did} into {branch} as {short(commit)}"
        case e.ReviewEnded(number, commit):
            return f"PR {number} was {f'merged as {short(commit)}' if commit else 'closed'}, so the change has ended"
        case e.Expired():
            return f"removed the work that was discarded {KEPT_DAYS} days ago"
    assert_never(event)


def _note(event: e.Noteworthy, job: Job) -> str:
    match event:
        case e.Note(kind, names, folder, ref):
            return _NOTES[kind].format(
                names=_names(names, 10 if kind in ("not in diff", "files given") else 3), folder=folder, ref=ref
            )
        case e.FileLeftOut(name, why):
            return f"⚠️ The agent did not get {name}, because {why}."
        case e.ThreadRead(messages, left_out):
            rest = f": the first and the latest, but not the {left_out:,} between" if left_out else ""
            return f"The agent was given {counted(messages, 'message')} of this thread{rest}."
        case e.Pushed(protected=branch):
            return f"{branch} is protected, so the work reaches it by a pull request." if branch else ""
        case e.Shelved(_, _, branch, commit):
            return f"The folder is on {branch} at {short(commit)}."
        case e.LocalWorkLeftOut(project, paths, commits, has_remote, branch, on_own_branch):
            work = [f"uncommitted work in {_names(paths)}"] if paths.total else []
            work += [counted(commits, "unpushed commit" if has_remote else "unmerged commit")] if commits else []
            where = "" if on_own_branch else f", which is on {f'the branch {branch}' if branch else 'no branch'}"
            return f"Left out: {', and '.join(work)}, in the folder of {project}{where}."
        case e.Replaced(_, target, branch, owner, number):
            return f"It went over {owner}'s branch {branch}, which #{number} had put on {target}."
        case e.Discarded(kept_as=ref) | e.ReviewEnded(kept_as=ref):
            kept = f"The work is kept for {KEPT_DAYS} days. `revise {job.change} TEXT` brings it back"
            return f"{kept}, and in the project's folder it is `{ref}`." if ref else ""
    assert_never(event)


def _not_reached(job: Job) -> str:
    """Name the targets that come after one whose steps or health have stopped the job."""
    stop, steps = job.progress.shortfall, job.plan.steps
    if not job.finished or job.state is State.SUCCEEDED or isinstance(stop, e.StepsLeft):  # the outcome names them
        return ""
    done = {event.target for event in job.progress.events if isinstance(event, e.Deployed | e.Unchanged)}
    after = steps[stop.step + 1 :] if isinstance(stop, e.PartlyReleased) else steps if done else []
    left = [step.target for step in after if isinstance(step, Deploy) and step.target not in done]
    return f"It did not go on to {listed(left, joiner='or')}." if left else ""


def _rolled_back(commit: str, ran: bool, left: e.Shortfall | str | None) -> str:
    """How far the automatic rollback of an unhealthy deploy got. `ran`: its steps came to their end."""
    back = f"rolled back to {short(commit)}"
    if not ran:
        begun = isinstance(left, e.PartlyReleased) and left.lines_done != 0
        return f"unhealthy, and {'perhaps only partly' if begun else 'not'} {back}"
    if not isinstance(left, e.Health):
        return f"unhealthy, so it was {back}"
    return f"unhealthy, so it was {back}, {'which is unhealthy too' if left.known_bad else 'whose health is not known'}"


def _aim(step: AnyStep, job: Job) -> str:
    """What completes "but not …" for a step. Among several alike, it says which."""
    match step:
        case Release():
            aim, where = ("rolled back", "on") if isinstance(step, Rollback) else ("deployed", "to")
            several = sum(isinstance(each, Release) for each in job.plan.steps) > 1
            return _in_project(f"{aim} {where} {step.target}" if several else aim, step.clone.project, job)
        case Push():
            return _in_project("pushed", step.clone.project, job)
        case Revert():
            return "reverted"
        case Merge():
            return "merged"
        case Land():
            return "landed"
        case Propose():
            return "proposed"
        case Discard():
            return "discarded"
    return ""


def _in_project(phrase: str, project: str | None, job: Job) -> str:
    return f"{phrase} in {project}" if project and job.plan.projects[1:] else phrase


def _present_id(commit: str, job: Job) -> str:
    """A commit's short ID, after any rebases."""
    for event in job.progress.events:
        if isinstance(event, e.Rebased) and event.old_commit == commit:
            commit = event.commit
    return short(commit)


def _names(names: e.Names, most: int = 3) -> str:
    return listed(names.first, most, total=names.total)
