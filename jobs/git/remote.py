"""Fetch from the remote and push to it, without ever rewinding it or undoing someone else's rewinding."""

import re
from typing import NamedTuple

from onelane.jobs.git.command import GitError, Unreachable, error_message
from onelane.jobs.git.repository import LocalWorkError, Repository
from onelane.jobs.text import short

_ADDRESS = re.compile(
    r"(?:(?P<web>https?)://(?:[^/]*@)?(?P<site>[\w.-]+(?::\d+)?)/"
    r"|ssh://(?:[^/]*@)?(?P<host>[\w.-]+)(?::\d+)?/"
    r"|(?:[^/:]*@)?(?P<alias>[\w.-]+):(?!//)/?)"
    r"(?P<path>[\w./~%-]+?)(?:\.git)?/?"
)


class WebAddress(NamedTuple):
    site: str  # https://github.com
    path: str  # acme/site
    guessed: bool = False  # its host looks like a name from ~/.ssh/config, which could stand for any other


class Moved(GitError):
    """The remote's branch has commits that the pushed one lacks. Fetching and rebasing would help."""


class Refused(GitError):
    """The remote, or a pre-push hook, said no. Trying again would not help."""


def web_address(address: str) -> WebAddress | None:
    """Where a browser would find a remote, without any credentials. None for one that is on no host."""
    if not (found := _ADDRESS.fullmatch(address)):
        return None
    if found["web"]:
        host = re.sub(r"^www\.(?=(github|gitlab)\.com$)", "", found["site"].lower())
        return WebAddress(f"{found['web']}://{host}", found["path"])
    name = re.sub(r"^(alt)?ssh\.", "", (found["host"] or found["alias"]).lower())
    # `github-work`, `github.work` and `github.com-work` are names from ~/.ssh/config. Only the last says where it is.
    host = re.sub(r"^(?:www\.)?(github|gitlab)(\.com)?([-_]\w+)?$", r"\1.com", name)
    guessed = re.fullmatch(r"[\w-]+|(github|gitlab)\.(?!com([-_]\w+)?$)[\w-]+", name)
    return WebAddress(f"https://{host}", found["path"], bool(guessed))


def fetch(repository: Repository, *, accept_rewrite: bool = False) -> str | None:
    """Fetch the project's branch, and return its latest commit. None if there is no remote, or no such branch on it.

    It fails for as long as the local branch holds commits that were removed from the remote's, whoever fetched first.
    """
    remote, branch = repository.remote, repository.branch
    if not remote:
        return None
    tracking = f"refs/remotes/{remote}/{branch}"
    only_this = ("--refmap=", "--no-prune", "--no-recurse-submodules", "--end-of-options")
    command = ("-c", "core.logAllRefUpdates=true", "fetch", "--quiet", "--progress", *only_this, remote)
    result = repository.try_remote(remote, *command, f"+refs/heads/{branch}:{tracking}")
    if result.code and "cannot lock ref" in result.stderr:  # someone else fetched or pushed from the folder just then
        result = repository.try_remote(remote, *command, f"+refs/heads/{branch}:{tracking}")
    if result.code:
        if remote_commit(repository, branch):
            raise Unreachable(f"{branch} could not be fetched from {remote}. {error_message(result)}")
        if repository.resolve(tracking):
            raise GitError(
                f"{branch} is gone from {remote}. If it was renamed, set the project's `branch` in onelane.toml. "
                "To bring it back, push it once from a terminal."
            )
        return None
    return (
        repository.output("rev-parse", "--verify", tracking)
        if accept_rewrite
        else _unless_rewritten(repository, tracking)
    )


def _unless_rewritten(repository: Repository, tracking: str) -> str:
    """The remote's latest commit. It fails if the folder has one that was dropped, perhaps to purge a secret."""
    # The reflog knows where the remote has been, and forgets after a month. `removed_ref` does not.
    local_ref, removed_ref = f"refs/heads/{repository.branch}", f"refs/onelane/removed/{repository.branch}"
    refs = repository.refs(tracking, local_ref, removed_ref)
    if not (latest := refs.get(tracking)):
        raise GitError(f"Someone deleted {tracking} just after it was fetched. Try again.")
    if not (local := refs.get(local_ref)) or repository.is_ancestor(local, latest):
        return latest
    earlier = repository.output("rev-list", "--walk-reflogs", "--max-count=1000", tracking, "--").split()
    # A clone writes no entry, so the commit that it began with is only the "before" of the oldest one.
    first = repository.capture("rev-parse", "--quiet", "--verify", f"{tracking}@{{{len(earlier)}}}").stdout
    published = {latest, *earlier, *first.split(), refs.get(removed_ref, latest)}
    for shared in (repository.output_or_none("merge-base", "--all", local, *published) or "").split():
        if not repository.is_ancestor(shared, latest):
            repository.run("update-ref", removed_ref, shared)
            raise LocalWorkError(
                repository.clone.project,
                f"The history of {repository.branch} on {repository.remote} was rewritten: it no longer has "
                f"{short(shared)}, which the folder still holds. Going on could bring back what was removed. "
                "Shelve keeps the folder's work on a branch, and matches the remote.",
            )
    return latest


def remote_commit(repository: Repository, branch: str) -> str | None:
    """Where a branch is on the remote right now. The commit may not have been fetched."""
    ref = f"refs/heads/{branch}"
    found = re.search(rf"^([0-9a-f]+)\t{re.escape(ref)}$", repository.ls_remote(ref), re.MULTILINE)
    return found[1] if found else None


def push_commit(repository: Repository, commit: str, branch: str) -> str:
    """Push a commit to a branch, and nothing else. Scan and check it first. Return what the remote printed.

    It raises Moved, Refused or Unreachable.
    """
    remote = repository.remote
    if not remote:
        raise GitError(f"{repository.clone.project} has no remote. Add one in its folder, with `git remote add`.")
    result = repository.try_remote(
        remote,
        *("-c", f"remote.{remote}.mirror=false", "-c", "core.logAllRefUpdates=true"),
        *("push", "--porcelain", "--progress", "--no-follow-tags", "--recurse-submodules=check"),
        *("--end-of-options", remote, f"{commit}:refs/heads/{branch}"),
    )
    if result.code == 0:
        return result.stderr
    # Servers word a lost race in many ways, so look at where the branch is.
    theirs = remote_commit(repository, branch)
    if theirs and not (repository.resolve(theirs) and repository.is_ancestor(theirs, commit)):
        raise Moved(f"{branch} on {remote} has newer commits.")
    refusal = f"The push to {branch} on {remote} was refused. {error_message(result)}"
    if "[remote rejected]" in result.stdout and branch == repository.branch:
        refusal += " If it takes only pull requests, set `protected = true` in onelane.toml."
    raise Refused(refusal)
