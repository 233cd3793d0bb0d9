"""Commit everything in the folder, or leave the folder and its index as they were."""

from contextlib import suppress

from msgspec.structs import replace

from onelane.jobs.git import scan, submodules
from onelane.jobs.git.dependencies import refuse_dependencies
from onelane.jobs.git.folder import refuse_half_shelved, require_branch
from onelane.jobs.git.index import ScratchIndex, scratch_index
from onelane.jobs.git.move import Overtaken, move, refuse_overtaken
from onelane.jobs.git.repository import Repository, Unreachable, Variables, said
from onelane.jobs.model import events
from onelane.jobs.model.events import Names
from onelane.jobs.model.job import Activity
from onelane.jobs.model.steps import Commit
from onelane.jobs.steps.context import Context, perform
from onelane.jobs.steps.errors import StepFailed
from onelane.jobs.text import counted, listed

HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")

_ATTEMPTS = 3
_NOTHING = "Nothing was committed, and your edits are still in the folder."


@perform.register
def commit(step: Commit, context: Context) -> None:
    with context.activity("commit") as activity:
        repository = Repository(step.clone, context)
        for _ in range(_ATTEMPTS):
            with suppress(Overtaken):
                _attempt(repository, step.message, activity)
                break
        else:
            raise StepFailed(f"{_NOTHING} Someone kept using git there meanwhile. Try again when it is quieter.")
        if inside := submodules.edited(repository):
            context.progress.note(events.SubmoduleEditsLeft(Names.of(inside)))


def _attempt(repository: Repository, message: str | None, activity: Activity) -> None:
    """The commit's parent is the one that was scanned against, whatever anyone commits meanwhile."""
    progress = repository.context.progress
    try:
        require_branch(repository)
    except Unreachable:  # only the remote knows its default branch, and a commit should not need the network
        repository.clone = replace(repository.clone, branch=repository.current_branch())
    branch, before = repository.branch, repository.local_tip()
    with scratch_index(repository) as index:
        files = _stage(repository, index, before)
        made = _make(index, before, message or f"Update {listed(files)}") if files else before
        move(index, branch, before, made, None)  # also without files: a change of line endings alone must be staged
    progress.commit = made
    progress.done.append(events.Committed(repository.clone.project, made if files else None))
    activity.commit, activity.note = (made, counted(len(files), "file")) if files else (None, "nothing new")
    if files:
        progress.changed = True
        repository.hook("post-commit")


def _stage(repository: Repository, index: ScratchIndex, before: str | None) -> list[str]:
    """Stage everything, and return the paths that a commit would change."""
    unstaged = index.modified() + index.untracked()
    refuse_dependencies(repository, unstaged, before, "committed")  # before git copies them all
    if nested := [path for path in unstaged if path.endswith("/")]:
        raise StepFailed(
            f"Nothing was committed: {listed(nested)} is a git repository of its own, so a commit would hold none of "
            "its files. Add it to .gitignore, or make it a submodule."
        )
    scan.refuse_huge(repository, unstaged)
    submodules.refuse_behind(repository, unstaged)
    for _ in range(_ATTEMPTS):  # a file that has changed since git read it may have been in the middle of a save
        index.add_all()
        repository.wait_for_index()
        if not index.modified():
            break
    refuse_overtaken(repository, repository.branch, before)  # or these files could be another branch's
    refuse_half_shelved(index, unstaged)
    return refuse_unfit(repository, index.tree(), before)


def refuse_unfit(repository: Repository, tree: str, base: str | None) -> list[str]:
    """Fail if a tree adds to `base` what must not be committed. Return the paths in which they differ."""
    if files := repository.changed(base, tree):
        refuse_dependencies(repository, files, base, "committed")
        scan.refuse_in_tree(repository, tree, base)
    return files


def _make(index: ScratchIndex, parent: str | None, message: str) -> str:
    repository, scanned = index.repository, index.tree()
    try:
        run_hook(repository, "pre-commit", env=index.env)
        text = edited_message(repository, with_trailers(message, repository.context), index.env)
        if (tree := index.tree()) != scanned:
            refuse_unfit(repository, tree, parent)
        return write_commit(repository, tree, parent, text)
    except StepFailed as failure:
        raise StepFailed(f"{_NOTHING} {failure}") from failure


def with_trailers(message: str, context: Context) -> bytes:
    """A commit message that says who asked for it, for git's stdin."""
    requester = context.job.requester
    name = " ".join(requester.name.split()) + (f" ({requester.id})" if requester.role == "slack" else "")
    text = f"{message.strip()}\n\nRequested-by: {name}\nOnelane-Job: {context.job.id}\n"
    return context.masker.mask(text).replace("\0", "").encode(errors="replace")


def run_hook(repository: Repository, name: str, *arguments: str, env: Variables = None) -> None:
    """Run one of HOOKS as `git commit` would, and fail if it does."""
    variables = {"GIT_EDITOR": ":", **(env or {})}
    result = repository.attempt("hook", "run", "--ignore-missing", name, "--", *arguments, env=variables)
    if result.code:
        raise StepFailed(f"The {name} hook refused it{f': {words}' if (words := said(result)) else ''}.")


def edited_message(repository: Repository, message: bytes, env: Variables = None) -> bytes:
    """A message as the hooks leave it."""
    draft = repository.git_directory / "ONELANE_EDITMSG"  # a person's editor may have COMMIT_EDITMSG open
    draft.write_bytes(message)
    run_hook(repository, "prepare-commit-msg", str(draft), "message", env=env)
    run_hook(repository, "commit-msg", str(draft), env=env)
    return draft.read_bytes()


def write_commit(repository: Repository, tree: str, parent: str | None, message: bytes) -> str:
    """Make a commit as `git commit` would, without moving a branch."""
    signing = ["--gpg-sign"] if repository.find("config", "--type=bool", "commit.gpgSign") == "true" else []
    if not (text := repository.capture("stripspace", stdin=message).stdout):
        raise StepFailed("A hook left its message empty.")
    return repository.read("commit-tree", *signing, *(["-p", parent] if parent else []), tree, stdin=text)
