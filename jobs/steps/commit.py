"""Put the folder's work in a commit: on its branch, or with `shelve` on one that stays on this machine."""

import re
from contextlib import suppress
from os.path import basename

from msgspec.structs import replace

from onelane.jobs.git import scan, submodules
from onelane.jobs.git.command import HUGE, Unreachable, Variables, over, stderr_summary
from onelane.jobs.git.folder import refuse_half_shelved, require_branch, reset, shelving
from onelane.jobs.git.index import ScratchIndex, scratch_index, wait_for_index
from onelane.jobs.git.move import Overtaken, move, refuse_overtaken
from onelane.jobs.git.remote import fetch
from onelane.jobs.git.repository import Repository
from onelane.jobs.model import Activity, Commit, Shelve, events
from onelane.jobs.secrets.known import is_env_file
from onelane.jobs.steps import approval
from onelane.jobs.steps.context import Context, open_repository, perform
from onelane.jobs.steps.stopping import StepFailed, reworded
from onelane.jobs.text import counted, listed

HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")

_ATTEMPTS = 3
_NOTHING = "Nothing was committed, and your edits are still in the folder."


@perform.register
def commit(step: Commit, context: Context) -> None:
    with context.activity("commit") as activity:
        repository = open_repository(step.clone, context)
        for _ in range(_ATTEMPTS):
            with suppress(Overtaken):
                _attempt(repository, step.message, activity, context)
                break
        else:
            raise StepFailed(f"{_NOTHING} Someone kept using git there meanwhile. Try again when it is quieter.")
        if inside := submodules.edited(repository):
            context.note("submodule", *inside)
    context.handed_on = (context.plan_step + 1, repository)  # to the push of a `sync`


def _attempt(repository: Repository, message: str | None, activity: Activity, context: Context) -> None:
    """Commit once. The parent is the commit that was scanned against, whatever anyone commits meanwhile."""
    try:
        require_branch(repository)
    except Unreachable:  # only the remote knows its default branch, and a commit should not need the network
        repository.clone = replace(repository.clone, branch=repository.current_branch())
    branch, before = repository.branch, repository.local_tip()
    made, has_hooks = before, False
    with scratch_index(repository) as index:
        tree = _stage(repository, index, before)
        if files := scan.refuse_in_tree(repository, context.secret_values, tree, before):
            text = with_trailers(message or f"Update {listed(files)}", context)
            with reworded(_NOTHING):
                if has_hooks := repository.may_have_hooks(*HOOKS, "post-commit"):
                    tree, text = _run_hooks(index, tree, before, text, context)
                made = write_commit(repository, tree, before, text)
        move(index, branch, before, made, None)  # also without files: a change of line endings alone must be staged
    context.progress.commit = made
    context.record(events.Committed(repository.clone.project, made if files else None))
    activity.commit, activity.note = (made, counted(len(files), "file")) if files else (None, "nothing new")
    if files:
        context.progress.changed = True
    if has_hooks:
        repository.run_hook("post-commit")


def _stage(repository: Repository, index: ScratchIndex, before: str | None) -> str:
    """Stage everything, and return the tree."""
    unstaged = index.unstaged()
    scan.refuse_dependencies(repository, unstaged, before, "committed")  # before git copies them all
    if nested := [path for path in unstaged if path.endswith("/")]:
        raise StepFailed(
            f"Nothing was committed: {listed(nested)} is a git repository of its own, so a commit would hold none of "
            "its files. Add it to .gitignore, or make it a submodule."
        )
    scan.refuse_huge(repository, unstaged)
    submodules.refuse_behind(repository, unstaged)
    for _ in range(_ATTEMPTS):  # a file that has changed since git read it may have been in the middle of a save
        index.add_all()
        wait_for_index(repository)
        if not index.modified():
            break
    refuse_overtaken(repository, repository.branch, before)  # or these files could be another branch's
    refuse_half_shelved(index, unstaged)
    return index.tree()


def _run_hooks(
    index: ScratchIndex, scanned: str, parent: str | None, message: bytes, context: Context
) -> tuple[str, bytes]:
    """The tree and the message as the hooks leave them. What they have changed is scanned again."""
    repository = index.repository
    require_hook(repository, "pre-commit", env=index.env)
    message = edited_message(repository, message, index.env)
    if (tree := index.tree()) != scanned:
        scan.refuse_in_tree(repository, context.secret_values, tree, parent)
    return tree, message


def with_trailers(message: str, context: Context) -> bytes:
    """A commit message that says who asked for it, for git's stdin."""
    requester = context.job.requester
    name = " ".join(requester.name.split()) + (f" ({requester.id})" if requester.role == "slack" else "")
    text = f"{message.strip()}\n\nRequested-by: {name}\nOnelane-Job: {context.job.id}\n"
    return context.masker.mask(text).replace("\0", "").encode(errors="replace")


def require_hook(repository: Repository, name: str, *arguments: str, env: Variables = None) -> None:
    """Run one of HOOKS as `git commit` would, and fail if it does."""
    result = repository.run_hook(name, *arguments, env={"GIT_EDITOR": ":", **(env or {})})
    if result.code:
        raise StepFailed(f"The {name} hook refused it{f': {words}' if (words := stderr_summary(result)) else ''}.")


def edited_message(repository: Repository, message: bytes, env: Variables = None) -> bytes:
    """A message as the hooks leave it."""
    draft = repository.git_directory / "ONELANE_EDITMSG"  # a person's editor may have COMMIT_EDITMSG open
    draft.write_bytes(message)
    require_hook(repository, "prepare-commit-msg", str(draft), "message", env=env)
    require_hook(repository, "commit-msg", str(draft), env=env)
    return draft.read_bytes()


def write_commit(repository: Repository, tree: str, parent: str | None, message: bytes) -> str:
    """Make a commit as `git commit` would, without moving a branch."""
    if not (text := tidied(message)):
        raise StepFailed("A hook left its message empty.")
    options = [*repository.signing(), *(["-p", parent] if parent else [])]
    return repository.output("commit-tree", *options, tree, stdin=text)


def tidied(message: bytes) -> bytes:
    """A message as `git stripspace` leaves it: with no space at the end of a line, and no needless empty line."""
    text = b"\n".join(line.rstrip(b" \t\r") for line in message.split(b"\n")).strip(b"\n")
    return text and re.sub(rb"\n{3,}", b"\n\n", text) + b"\n"


@perform.register
def shelve(step: Shelve, context: Context) -> None:
    with context.activity("shelve") as activity:
        repository = open_repository(step.clone, context)
        require_branch(repository)
        # Git would copy it and then write out the earlier version, which it cannot always do in pieces.
        if huge := scan.huge_among(repository, repository.uncommitted(untracked=False)):
            raise StepFailed(
                f"{listed(huge)} is {over(HUGE)} and has uncommitted edits, so nothing was shelved. Move it out of the "
                "folder, and shelve again. To shelve it too, give it the attribute `onelane-allow` in .gitattributes."
            )
        theirs, ours = fetch(repository, accept_rewrite=True), repository.local_tip()
        if not (goal := theirs or ours):
            raise StepFailed(f"{repository.branch} has no commit to go back to, so the folder was left as it is.")
        approval.require_approved(repository, goal, step.task_gates, context)
        with scratch_index(repository) as index:
            work = _snapshot(repository, index, ours, context)
            shelf = _make_shelf(repository, work, goal) if work and not repository.is_ancestor(work, goal) else None
            activity.note = shelf or "nothing"
            if shelf:  # said at once, since it stays true if the folder then cannot move
                context.note("on shelf", shelf)
            if work != goal:
                with shelving(repository, ours, work, goal):
                    reset(index, ours, goal, holding=work)
                context.progress.changed = True
        context.record(events.Shelved(step.clone.project, shelf, repository.branch, goal))
        context.progress.commit = goal
        if left := repository.uncommitted():
            context.note("unshelved", *left)


def _snapshot(repository: Repository, index: ScratchIndex, tip: str | None, context: Context) -> str | None:
    """A commit with all that is in the folder. No hook, signing key or scan can stand in the way of keeping work."""
    staged = index.tree()
    # No commit can hold a repository, and a service may be running on that `.env`. Both stay where they are.
    index.add_edits([path for path in index.untracked() if not path.endswith("/") and not is_env_file(basename(path))])
    # What was staged and then edited again exists nowhere but in the index.
    for tree, subject in ((staged, "Shelve staged work"), (index.tree(), "Shelve uncommitted work")):
        if repository.changed(tip, tree):
            parent, message = ("-p", tip) if tip else (), with_trailers(subject, context)
            tip = repository.output("commit-tree", "--no-gpg-sign", *parent, tree, stdin=message)
    return tip


def _make_shelf(repository: Repository, commit: str, goal: str) -> str:
    """Put a commit on a new branch. A name may be taken: a task can shelve twice, and job numbers can repeat."""
    name = first = f"onelane/shelf-{repository.caller.number}"
    number = 1
    while repository.resolve(f"refs/heads/{name}") not in (None, commit):
        number += 1
        name = f"{first}-{number}"
    repository.run("update-ref", f"refs/heads/{name}", commit)
    submodules.keep_on_branch(repository, name, commit, goal)
    return name
