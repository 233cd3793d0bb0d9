"""Commit everything in the folder, or leave the folder and its index as they were."""

from onelane.jobs.model.steps import Commit
from onelane.jobs.steps.context import Context
from onelane.jobs.steps.git import scan, submodules
from onelane.jobs.steps.git.folder import return_to_branch
from onelane.jobs.steps.git.index import ScratchIndex, scratch_index
from onelane.jobs.steps.git.repository import Repository, Unreachable, complaint, counted, listed, short
from onelane.jobs.steps.halts import Failure


def commit(step: Commit, context: Context) -> None:
    with context.mark("commit") as mark:
        repository = Repository(step.checkout, context)
        _return_to_branch(repository)
        before = repository.head()
        with scratch_index(repository) as index:
            files = _stage(repository, index, before)
            if files:
                _commit(repository, index, before, with_trailers(step.message or f"Update {listed(files)}", context))
            else:
                index.install()  # a change of line endings alone looks uncommitted until it is staged
                context.progress.done.append("nothing to commit")
        head = context.progress.commit = repository.head()
        mark.note = f"{short(head)}, {counted(len(files), 'file')}" if head and files else "nothing new"
        if inside := submodules.edited(repository):
            context.progress.notes.append(f"Edits inside the submodule {listed(inside)} were not committed.")


def with_trailers(message: str, context: Context) -> bytes:
    """A commit message that says who asked for it, for git's stdin."""
    requester = context.job.requester
    name = " ".join(requester.name.split()) + (f" ({requester.id})" if requester.via == "slack" else "")
    text = f"{message.strip()}\n\nRequested-by: {name}\nOnelane-Job: {context.job.id}\n"
    return context.masker.mask(text).replace("\0", "").encode(errors="replace")


def _return_to_branch(repository: Repository) -> None:
    try:
        return_to_branch(repository)
    except Unreachable:  # only the remote knows its default branch, and a commit should not need the network
        if repository.current_branch() != repository.branch_known_here():
            raise


def _stage(repository: Repository, index: ScratchIndex, before: str | None) -> list[str]:
    """Stage everything, and return the paths that a commit would change."""
    unstaged = index.modified() + index.untracked()
    if nested := [path for path in unstaged if path.endswith("/")]:
        raise Failure(
            f"Nothing was committed: {listed(nested)} is a git repository of its own, so a commit would hold none of "
            "its files. Add it to .gitignore, or make it a submodule."
        )
    scan.refuse_huge(repository, unstaged)
    submodules.refuse_behind(repository, unstaged)
    index.add_all()
    tree = index.tree()
    if files := repository.changed(before, tree):
        scan.refuse_in_tree(repository, tree, before)
    return files


def _commit(repository: Repository, index: ScratchIndex, before: str | None, message: bytes) -> None:
    scanned, result = index.tree(), None
    try:
        result = repository.attempt("commit", "--cleanup=whitespace", "--file=-", env=index.env, stdin=message)
    finally:
        with repository.context.undoing():
            made = repository.head()
            # A job can be stopped in a post-commit hook, with the commit made. A person can commit meanwhile, too.
            if made and made != before and (result.code == 0 if result else _is_this_jobs(repository, made)):
                _keep(repository, index, before, made, scanned)
    if result.code:
        raise Failure(f"Nothing was committed, and your edits are still in the folder. {complaint(result)}")


def _is_this_jobs(repository: Repository, made: str) -> bool:
    message = repository.read("log", "-1", "--format=%B", made, "--")
    return f"Onelane-Job: {repository.context.job.id}" in message.splitlines()


def _keep(repository: Repository, index: ScratchIndex, before: str | None, made: str, scanned: str) -> None:
    """Accept a new commit, unless a hook has added something to it that the scan refuses."""
    if repository.changed(scanned, made):
        try:
            scan.refuse_in_tree(repository, made, before)
        except Failure:
            repository.run("update-ref", *(("HEAD", before) if before else ("-d", "HEAD")), made)
            raise
    index.install()
    progress = repository.context.progress
    progress.commit, progress.changed = made, True
    progress.done.append(f"committed {short(made)}")
